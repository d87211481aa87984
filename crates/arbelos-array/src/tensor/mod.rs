//! Traced arrays as values with operators, in which Rust models, solvers and derivative rules are
//! written. The crate `arbelos` offers them to users, but for the items that are hidden.
//!
//! A [`TracedArray`] lies beneath each. It shares writes with its views and returns each error at
//! once, as Python needs.

mod functions;
mod groups;
mod numbers;
mod operators;
mod subscript;
pub mod tables;
mod transforms;

use std::fmt;
use std::panic::Location;

use arbelos_ir::{Error, Fault, Result, Val};
pub(crate) use functions::all_axes;
pub use groups::{Tensors, tensors, unwrap, wrap};
pub use numbers::{Array, Scalar};
pub use subscript::{NewAxis, Subscript};
pub use transforms::{
    cond, grad, hess, jac, jvp, scan, select, switch, trace, value_and_grad, vjp, vmap, while_loop,
};

use crate::{Dtype, TracedArray, elementwise};

/// An array whose values are not known yet, or the first mistake made on the way to it.
///
/// Tensors are values: nothing changes one in place. An `f64` or `i64` literal takes the type of
/// the tensor beside it, as a Python number does in NumPy.
#[derive(Clone)]
pub struct Tensor(Result<TracedArray>);

/// A tolerance, and what takes its place in source code that computes in single precision.
#[derive(Clone, Copy, Debug)]
pub struct Threshold(pub f64, pub f64);

/// Adds the caller's line to a new error, unless that line is in one of this crate's siblings.
#[track_caller]
pub fn located<T>(outcome: Result<T>) -> Result<T> {
    let place = Location::caller();
    outcome.map_err(|error| match file!().rsplit_once("array") {
        Some((siblings, _)) if place.file().starts_with(siblings) => error,
        _ => Error::new(error.kind(), format!("{error}\n  at {place}")),
    })
}

/// The way down to [`TracedArray`] and the IR.
#[doc(hidden)]
impl Tensor {
    /// Applies `operation`, unless an operand is a mistake already.
    #[track_caller]
    pub fn derive<const N: usize, T>(
        operands: [&Tensor; N],
        operation: impl FnOnce([&TracedArray; N]) -> Result<T>,
    ) -> Result<T> {
        operands.iter().try_for_each(|operand| operand.array().map(drop))?;
        located(operation(operands.map(|operand| operand.0.as_ref().expect("none is a mistake"))))
    }

    /// As [`derive`](Self::derive), from any number of tensors to one.
    #[track_caller]
    pub(crate) fn derive_all(
        operands: &[Tensor],
        operation: impl FnOnce(&[TracedArray]) -> Result<TracedArray>,
    ) -> Tensor {
        match unwrap(operands) {
            Ok(operands) => Tensor(located(operation(&operands))),
            Err(mistake) => Tensor(Err(mistake)),
        }
    }

    /// As [`derive`](Self::derive), from one tensor to another.
    #[track_caller]
    pub fn then(&self, operation: impl FnOnce(&TracedArray) -> Result<TracedArray>) -> Tensor {
        Tensor(Tensor::derive([self], |[x]| operation(x)))
    }

    pub fn array(&self) -> Result<&TracedArray> {
        self.0.as_ref().map_err(Error::clone)
    }

    pub fn into_array(self) -> Result<TracedArray> {
        self.0
    }

    /// A `float64` formula of the elements of tensors that broadcast together, in the IR's own terms.
    pub fn formula(inputs: &[&Tensor], formula: impl for<'b> Fn(&[Val<'b>]) -> Val<'b>) -> Tensor {
        let inputs: Result<Vec<_>> = inputs.iter().map(|input| input.array()).collect();
        Tensor(inputs.and_then(|inputs| elementwise(&inputs, Dtype::F64, formula)))
    }

    /// This tensor, or a failure of the run unless the boolean `holds`.
    pub fn require(&self, holds: &Tensor, fault: Fault) -> Tensor {
        Tensor(Tensor::derive([self, holds], |operands| {
            elementwise(&operands, operands[0].dtype, |x| x[0].require(x[1], fault))
        }))
    }

    /// As [`require`](Self::require), for a failure whose message quotes a scalar.
    pub fn require_quoting(&self, holds: &Tensor, fault: Fault, quoted: &Tensor) -> Tensor {
        holds.select(self, quoted.require(holds, fault))
    }
}

impl Tensor {
    /// A tensor of `f64` zeros.
    #[track_caller]
    pub fn zeros(shape: &[usize]) -> Tensor {
        Tensor::full(shape, 0.0)
    }

    /// A tensor of equal `f64` elements.
    #[track_caller]
    pub fn full(shape: &[usize], value: f64) -> Tensor {
        Tensor(located(TracedArray::full(shape, Dtype::F64, value)))
    }

    /// The integers below `len`.
    #[track_caller]
    pub fn arange(len: usize) -> Tensor {
        Tensor(located(TracedArray::arange(len)))
    }

    /// The identity matrix.
    #[track_caller]
    pub fn eye(len: usize) -> Tensor {
        let positions = Tensor::arange(len);
        positions.reshape(&[len as isize, 1]).equal(&positions).cast(Dtype::F64)
    }

    /// The literal `double`, or `single` in exported C that computes in single precision.
    pub fn threshold(double: f64, single: f64) -> Tensor {
        let chosen = Tensor::formula(&[&double.into()], |x| x[0].threshold(double, single));
        chosen.then(|x| Ok(x.clone().with_weak(true)))
    }

    /// The distance from 1 to the next number, as a [`threshold`](Self::threshold).
    pub fn epsilon() -> Tensor {
        Tensor::threshold(f64::EPSILON, f32::EPSILON.into())
    }

    /// The length of each axis.
    pub fn shape(&self) -> Result<&[usize]> {
        Ok(self.array()?.shape())
    }

    /// The number of elements.
    pub fn size(&self) -> Result<usize> {
        Ok(self.array()?.size())
    }

    /// The type of the elements.
    pub fn dtype(&self) -> Result<Dtype> {
        Ok(self.array()?.dtype())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Ok(array) => write!(out, "Tensor({})", array.spec()),
            Err(error) => write!(out, "Tensor(error: {error})"),
        }
    }
}

macro_rules! conversions {
    ($([$($generics:tt)*] $type:ty: |$value:ident| $tensor:expr;)*) => {$(
        impl<$($generics)*> From<$type> for Tensor {
            fn from($value: $type) -> Tensor {
                $tensor
            }
        }
    )*};
}

conversions! {
    [] &Tensor: |tensor| tensor.clone();
    [] f64: |literal| Tensor(TracedArray::float(literal));
    [] i64: |literal| Tensor(TracedArray::int(literal));
    [] bool: |truth| Array::from(truth).into();
    [] Threshold: |both| Tensor::threshold(both.0, both.1);
    [] Array: |constant| Tensor(TracedArray::constant(&constant.spec.shape, constant.spec.dtype, constant.data));
    [] &Array: |constant| constant.clone().into();
    [T: Scalar, const N: usize] [T; N]: |constants| Array::from(&constants[..]).into();
    [T: Scalar] Vec<T>: |constants| Array::from(constants).into();
    [] TracedArray: |array| Tensor(Ok(array));
    [] &TracedArray: |array| array.clone().into();
    [T: Into<Tensor>] Result<T>: |outcome| outcome.map_or_else(|error| Tensor(Err(error)), T::into);
}
