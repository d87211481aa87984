//! Traced arrays, and groups of them.

use std::fmt;
use std::panic::Location;

use arbelos_array::{Dtype, TracedArray};
use arbelos_ir::{Error, Result};

use crate::{Array, Scalar};

/// An array whose values are not known yet, or the first mistake made on the way to it.
///
/// Tensors are values: nothing changes one in place. An `f64` or `i64` literal takes the type of
/// the tensor beside it, as a Python number does in NumPy.
#[derive(Clone)]
pub struct Tensor(pub(crate) Result<TracedArray>);

/// Adds the caller's line to a new error.
#[track_caller]
pub(crate) fn located<T>(outcome: Result<T>) -> Result<T> {
    let place = Location::caller();
    outcome.map_err(|error| Error::new(error.kind(), format!("{error}\n  at {place}")))
}

impl Tensor {
    /// Applies `operation`, unless an operand is a mistake already.
    #[track_caller]
    pub(crate) fn derive<const N: usize, T>(
        operands: [&Tensor; N],
        operation: impl FnOnce([&TracedArray; N]) -> Result<T>,
    ) -> Result<T> {
        let arrays = operands.iter().map(|operand| operand.array()).collect::<Result<Vec<_>>>()?;
        located(operation(std::array::from_fn(|k| arrays[k])))
    }

    #[track_caller]
    pub(crate) fn then(
        &self,
        operation: impl FnOnce(&TracedArray) -> Result<TracedArray>,
    ) -> Tensor {
        Tensor(Tensor::derive([self], |[x]| operation(x)))
    }

    pub(crate) fn array(&self) -> Result<&TracedArray> {
        self.0.as_ref().map_err(Error::clone)
    }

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

    /// The length of each axis.
    pub fn shape(&self) -> Result<&[usize]> {
        Ok(self.array()?.shape())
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

impl From<&Tensor> for Tensor {
    fn from(tensor: &Tensor) -> Tensor {
        tensor.clone()
    }
}

impl From<f64> for Tensor {
    fn from(literal: f64) -> Tensor {
        Tensor(TracedArray::float(literal))
    }
}

impl From<i64> for Tensor {
    fn from(literal: i64) -> Tensor {
        Tensor(TracedArray::int(literal))
    }
}

impl From<&Array> for Tensor {
    fn from(constant: &Array) -> Tensor {
        Tensor(TracedArray::constant(constant.shape(), constant.dtype(), constant.data.clone()))
    }
}

impl From<Array> for Tensor {
    fn from(constant: Array) -> Tensor {
        (&constant).into()
    }
}

impl<T: Scalar, const N: usize> From<[T; N]> for Tensor {
    fn from(constants: [T; N]) -> Tensor {
        Array::from(&constants[..]).into()
    }
}

pub(crate) mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Tensor {}
    impl<const N: usize> Sealed for [super::Tensor; N] {}
}

/// What a traced function returns: a [`Tensor`], or a fixed number of them.
pub trait Tensors: Sized + sealed::Sealed {
    /// The same group of [`Array`]s.
    type Arrays;
    #[doc(hidden)]
    fn members(&self) -> &[Tensor];
    #[doc(hidden)]
    fn tensors(member: impl FnMut(usize) -> Tensor) -> Self;
    #[doc(hidden)]
    fn arrays(member: impl FnMut(usize) -> Array) -> Self::Arrays;
}

impl Tensors for Tensor {
    type Arrays = Array;
    fn members(&self) -> &[Tensor] {
        std::slice::from_ref(self)
    }
    fn tensors(mut member: impl FnMut(usize) -> Tensor) -> Self {
        member(0)
    }
    fn arrays(mut member: impl FnMut(usize) -> Array) -> Array {
        member(0)
    }
}

impl<const N: usize> Tensors for [Tensor; N] {
    type Arrays = [Array; N];
    fn members(&self) -> &[Tensor] {
        self
    }
    fn tensors(member: impl FnMut(usize) -> Tensor) -> Self {
        std::array::from_fn(member)
    }
    fn arrays(member: impl FnMut(usize) -> Array) -> [Array; N] {
        std::array::from_fn(member)
    }
}

/// The arrays behind tensors, or the first mistake among them.
pub(crate) fn unwrap(tensors: &[Tensor]) -> Result<Vec<TracedArray>> {
    tensors.iter().map(|tensor| tensor.0.clone()).collect()
}

/// The first of `arrays` as a group. After a mistake, each member carries it.
pub(crate) fn wrap<T: Tensors>(arrays: Result<impl AsRef<[TracedArray]>>) -> T {
    let member = |k: usize| arrays.as_ref().map(|all| all.as_ref()[k].clone());
    T::tensors(|k| Tensor(member(k).map_err(Error::clone)))
}
