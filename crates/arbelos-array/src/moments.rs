//! Means, variances and standard deviations.

use arbelos_ir::Result;

use crate::tensor::{Tensor, all_axes};
use crate::{Dtype, Ufunc, layout};

/// The elements that a moment is taken over.
pub struct Sample {
    /// The axes along which they lie.
    pub axes: Vec<isize>,
    /// Whether those stay, with length one.
    pub keepdims: bool,
    /// Where this is false, an element does not count.
    pub mask: Option<Tensor>,
}

impl Sample {
    /// The sum of the elements, and their number.
    fn total(&self, x: &Tensor, keepdims: bool) -> Result<[Tensor; 2]> {
        let (shape, dtype) = (x.shape()?, x.dtype()?);
        let sum = |x: &Tensor| x.then(|x| x.reduce(Ufunc::Add, &self.axes, keepdims));
        let Some(mask) = &self.mask else {
            let lens = layout::axes(&self.axes, shape.len())?.into_iter().map(|axis| shape[axis]);
            return Ok([sum(x), (lens.product::<usize>() as i64).into()]);
        };
        let mask = mask.cast(Dtype::Bool).broadcast_to(shape);
        Ok([sum(&mask.select(x, Tensor::zeros(&[]).cast(dtype))), sum(&mask).cast(dtype)])
    }

    /// The mean.
    pub fn mean(&self, x: &Tensor) -> Result<Tensor> {
        self.total(x, self.keepdims).map(|[sum, count]| sum / count)
    }

    /// The variance, with `ddof` fewer degrees of freedom than elements.
    pub fn var(&self, x: &Tensor, ddof: &Tensor) -> Result<Tensor> {
        let [sum, count] = self.total(x, true)?;
        let [squares, count] = self.total(&(x - sum / count).square(), self.keepdims)?;
        Ok(&squares / (count - ddof).cast(squares.dtype()?).maximum(0))
    }

    /// The standard deviation. As for a norm, its derivative at zero is zero.
    pub fn std(&self, x: &Tensor, ddof: &Tensor) -> Result<Tensor> {
        self.var(x, ddof).map(|variance| variance.equal(0).select(0, variance.sqrt()))
    }
}

macro_rules! moments {
    ($($all:ident $along:ident($($ddof:ident)?) $what:literal),*) => {$(
        #[doc = concat!($what, " of all elements.")]
        $(#[doc = concat!("It has `", stringify!($ddof), "` fewer degrees of freedom than those.")])?
        #[track_caller]
        pub fn $all(&self $(, $ddof: f64)?) -> Tensor {
            self.moment(None, |sample, x| sample.$all(x $(, &$ddof.into())?))
        }

        #[doc = concat!($what, " along an axis.")]
        #[track_caller]
        pub fn $along(&self, axis: isize $(, $ddof: f64)?) -> Tensor {
            self.moment(Some(axis), |sample, x| sample.$all(x $(, &$ddof.into())?))
        }
    )*};
}

impl Tensor {
    #[track_caller]
    fn moment(
        &self,
        axis: Option<isize>,
        of: impl Fn(Sample, &Tensor) -> Result<Tensor>,
    ) -> Tensor {
        self.then(|x| {
            let axes = axis.map_or_else(|| all_axes(x), |axis| vec![axis]);
            let x = self.cast(if x.dtype.is_float() { x.dtype } else { Dtype::F64 });
            of(Sample { axes, keepdims: false, mask: None }, &x)?.into_array()
        })
    }

    moments! {
        mean mean_along() "The mean",
        var var_along(ddof) "The variance",
        std std_along(ddof) "The standard deviation"
    }
}
