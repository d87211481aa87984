//! The functions of tensors: elementwise, shapes and reductions.

use super::{Tensor, wrap};
use crate::{Dtype, TracedArray, Ufunc};

macro_rules! methods {
    (unary: $($unary:ident $unary_ufunc:ident),*;
     binary: $($binary:ident $binary_ufunc:ident),*;
     reductions: $($all:ident $along:ident $reducer:ident $what:literal),*) => {
        $(#[doc = concat!("`", stringify!($unary), "` of each element.")]
        #[track_caller]
        pub fn $unary(&self) -> Tensor {
            Tensor::apply(Ufunc::$unary_ufunc, [self])
        })*

        $(#[doc = concat!("`", stringify!($binary), "` of each pair of elements.")]
        #[track_caller]
        pub fn $binary(&self, other: impl Into<Tensor>) -> Tensor {
            Tensor::apply(Ufunc::$binary_ufunc, [self, &other.into()])
        })*

        $(#[doc = concat!($what, " of all elements.")]
        #[track_caller]
        pub fn $all(&self) -> Tensor {
            self.then(|x| x.reduce(Ufunc::$reducer, &all_axes(x), false))
        }

        #[doc = concat!($what, " along an axis.")]
        #[track_caller]
        pub fn $along(&self, axis: isize) -> Tensor {
            self.then(|x| x.reduce(Ufunc::$reducer, &[axis], false))
        })*
    };
}

pub(crate) fn all_axes(x: &TracedArray) -> Vec<isize> {
    (0..x.ndim() as isize).collect()
}

impl Tensor {
    methods! {
        unary: abs Absolute, sign Sign, square Square, sqrt Sqrt, cbrt Cbrt, exp Exp, exp2 Exp2,
            exp_m1 Expm1, ln Log, log2 Log2, log10 Log10, ln_1p Log1p, sin Sin, cos Cos, tan Tan,
            asin Arcsin, acos Arccos, atan Arctan, sinh Sinh, cosh Cosh, tanh Tanh, asinh Arcsinh,
            acosh Arccosh, atanh Arctanh, erf Erf, erfc Erfc, ln_gamma Gammaln, expit Expit,
            floor Floor, ceil Ceil, trunc Trunc, round_ties_even Rint, is_nan IsNan,
            is_finite IsFinite;
        binary: pow Power, atan2 Arctan2, hypot Hypot, copysign Copysign, maximum Maximum,
            minimum Minimum, floor_divide FloorDivide, remainder Remainder, less Less,
            less_equal LessEqual, greater Greater, greater_equal GreaterEqual, equal Equal,
            not_equal NotEqual;
        reductions: sum sum_along Add "The sum", product product_along Multiply "The product",
            max max_along Maximum "The largest", min min_along Minimum "The smallest",
            any any_along LogicalOr "The logical or", all all_along LogicalAnd "The logical and"
    }

    /// `yes` where this tensor is true and `no` elsewhere. The other has no effect on derivatives.
    #[track_caller]
    pub fn select(&self, yes: impl Into<Tensor>, no: impl Into<Tensor>) -> Tensor {
        Tensor(Tensor::derive([self, &yes.into(), &no.into()], |[x, yes, no]| x.select(yes, no)))
    }

    /// Each element, kept between two bounds.
    #[track_caller]
    pub fn clamp(&self, low: impl Into<Tensor>, high: impl Into<Tensor>) -> Tensor {
        self.maximum(low).minimum(high)
    }

    /// `floor` where an element is below it. Unlike [`maximum`](Self::maximum), it ignores a NaN there.
    #[track_caller]
    pub fn at_least(&self, floor: impl Into<Tensor>) -> Tensor {
        let floor = floor.into();
        self.less(&floor).select(floor, self)
    }

    /// `ceiling` where an element is above it. Unlike [`minimum`](Self::minimum), it ignores a NaN there.
    #[track_caller]
    pub fn at_most(&self, ceiling: impl Into<Tensor>) -> Tensor {
        let ceiling = ceiling.into();
        self.greater(&ceiling).select(ceiling, self)
    }

    /// The largest magnitude. It is NaN if any element is, and zero if there is none.
    #[track_caller]
    pub fn max_abs(&self) -> Tensor {
        if matches!(self.size(), Ok(0)) { self.sum() } else { self.abs().max() }
    }

    /// A tensor of this shape and type, whose elements are all `value`.
    #[track_caller]
    pub fn full_like(&self, value: f64) -> Tensor {
        self.then(|x| TracedArray::full(x.shape(), x.dtype, value))
    }

    /// The elements, converted to another type.
    #[track_caller]
    pub fn cast(&self, dtype: Dtype) -> Tensor {
        self.then(|x| x.astype(dtype))
    }

    /// The same values, with no derivative.
    #[track_caller]
    pub fn stop_gradient(&self) -> Tensor {
        self.then(TracedArray::stop_gradient)
    }

    /// The same elements in another shape, where one length may be -1.
    #[track_caller]
    pub fn reshape(&self, shape: &[isize]) -> Tensor {
        self.then(|x| x.reshape(shape))
    }

    /// As [`reshape`](Self::reshape), to a shape that is known in full.
    #[track_caller]
    pub fn with_shape(&self, shape: &[usize]) -> Tensor {
        self.reshape(&Vec::from_iter(shape.iter().map(|&len| len as isize)))
    }

    /// The diagonal of each matrix.
    #[track_caller]
    pub fn diagonal(&self) -> Tensor {
        self.then(|x| x.diagonal(0, -2, -1))
    }

    /// The axes in reverse order.
    #[track_caller]
    pub fn t(&self) -> Tensor {
        self.then(|x| Ok(x.transpose()))
    }

    /// The axes in the given order.
    #[track_caller]
    pub fn permute(&self, axes: &[isize]) -> Tensor {
        self.then(|x| x.permute(axes))
    }

    /// The elements, repeated to fill a shape.
    #[track_caller]
    pub fn broadcast_to(&self, shape: &[usize]) -> Tensor {
        self.then(|x| x.broadcast_to(shape))
    }

    /// Tensors of one shape, side by side along a new axis.
    #[track_caller]
    pub fn stack(parts: &[Tensor], axis: isize) -> Tensor {
        Tensor::derive_all(parts, |parts| crate::stack(parts, axis))
    }

    /// Tensors one after another along an axis that they have.
    #[track_caller]
    pub fn concatenate(parts: &[Tensor], axis: isize) -> Tensor {
        Tensor::derive_all(parts, |parts| crate::concatenate(parts, axis))
    }

    /// The running sum along an axis.
    #[track_caller]
    pub fn cumsum(&self, axis: isize) -> Tensor {
        self.then(|x| x.accumulate(Ufunc::Add, axis))
    }

    /// The elements in ascending order along an axis, and the positions that they came from.
    #[track_caller]
    pub fn sort(&self, axis: isize) -> [Tensor; 2] {
        wrap(Tensor::derive([self], |[x]| x.sort(axis).map(<[TracedArray; 2]>::from)))
    }
}
