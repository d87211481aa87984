//! Fixed groups of tensors: what a traced function returns, and what a loop carries.

use arbelos_ir::{Error, ErrorKind, Result};

use super::{Array, Tensor};
use crate::TracedArray;

/// A [`Tensor`], an array of them, or a struct that [`carry!`](crate::carry) has declared.
pub trait Tensors: Sized {
    /// The same group of [`Array`]s.
    type Arrays;
    /// The number of tensors.
    const LEN: usize;
    /// The tensors, in a fixed order.
    fn members(&self) -> Vec<Tensor>;
    /// The group of the next tensors, in that order.
    fn tensors(next: &mut dyn FnMut() -> Tensor) -> Self;
    /// The group of the next arrays, in that order.
    fn arrays(next: &mut dyn FnMut() -> Array) -> Self::Arrays;
}

impl Tensors for Tensor {
    type Arrays = Array;
    const LEN: usize = 1;
    fn members(&self) -> Vec<Tensor> {
        vec![self.clone()]
    }
    fn tensors(next: &mut dyn FnMut() -> Tensor) -> Self {
        next()
    }
    fn arrays(next: &mut dyn FnMut() -> Array) -> Array {
        next()
    }
}

impl<const N: usize> Tensors for [Tensor; N] {
    type Arrays = [Array; N];
    const LEN: usize = N;
    fn members(&self) -> Vec<Tensor> {
        self.to_vec()
    }
    fn tensors(next: &mut dyn FnMut() -> Tensor) -> Self {
        std::array::from_fn(|_| next())
    }
    fn arrays(next: &mut dyn FnMut() -> Array) -> [Array; N] {
        std::array::from_fn(|_| next())
    }
}

/// Declares structs that loops can carry and branches can return.
///
/// `carry! { struct Search { point, fraction, bracket: [Tensor; 2] } }` has three fields. One without
/// a type is a tensor. As the result of a compiled function, such a struct is a `Vec` of arrays.
#[macro_export]
macro_rules! carry {
    (@type) => { $crate::tensor::Tensor };
    (@type $type:ty) => { $type };
    ($($(#[$doc:meta])* $vis:vis struct $name:ident {
        $($(#[$field_doc:meta])* $field:ident $(: $type:ty)?),+ $(,)?
    })+) => {$(
        $(#[$doc])*
        #[derive(Clone)]
        $vis struct $name {
            $($(#[$field_doc])* $vis $field: $crate::carry!(@type $($type)?),)+
        }

        impl $crate::tensor::Tensors for $name {
            type Arrays = Vec<$crate::tensor::Array>;
            const LEN: usize =
                0 $(+ <$crate::carry!(@type $($type)?) as $crate::tensor::Tensors>::LEN)+;
            fn members(&self) -> Vec<$crate::tensor::Tensor> {
                [$($crate::tensor::Tensors::members(&self.$field)),+].concat()
            }
            fn tensors(next: &mut dyn FnMut() -> $crate::tensor::Tensor) -> Self {
                $name { $($field: $crate::tensor::Tensors::tensors(next)),+ }
            }
            fn arrays(next: &mut dyn FnMut() -> $crate::tensor::Array) -> Self::Arrays {
                std::iter::repeat_with(next).take(<Self as $crate::tensor::Tensors>::LEN).collect()
            }
        }
    )+};
}

/// The arrays behind tensors, or the first mistake among them.
pub fn unwrap(tensors: &[Tensor]) -> Result<Vec<TracedArray>> {
    tensors.iter().map(|tensor| tensor.0.clone()).collect()
}

/// Undoes [`unwrap`].
pub fn tensors(arrays: &[TracedArray]) -> Vec<Tensor> {
    arrays.iter().map(Tensor::from).collect()
}

/// The first of some arrays or tensors as a group. After a mistake, each member carries it.
pub fn wrap<T: Tensors>(all: Result<impl IntoIterator<Item: Into<Tensor>>>) -> T {
    let mut all = all.map(IntoIterator::into_iter);
    let missing = || Error::new(ErrorKind::Signature, "a function has too few results");
    T::tensors(&mut || match &mut all {
        Ok(all) => all.next().ok_or_else(missing).into(),
        Err(error) => Tensor(Err(error.clone())),
    })
}
