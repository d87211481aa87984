//! Reading and replacing parts of a tensor.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use arbelos_ir::Result;

use super::Tensor;
use crate::Index;

/// In a subscript, a new axis of length one.
#[derive(Clone, Copy, Debug)]
pub struct NewAxis;

mod sealed {
    pub trait Entries {
        fn entries(self) -> super::Result<Vec<super::Index>>;
    }
}

use sealed::Entries;

/// A position, a range, [`NewAxis`], a [`Tensor`] of positions, or a tuple of up to four of those.
/// A negative position counts from the end.
pub trait Subscript: Entries {}

impl<T: Entries> Subscript for T {}

macro_rules! entries {
    (integers $($type:ty),*) => {$(
        entries! {
            $type: |position| Index::At(wide(position));
            Range<$type>: |range| Index::Slice(Some(wide(range.start)), Some(wide(range.end)), None);
            RangeFrom<$type>: |range| Index::Slice(Some(wide(range.start)), None, None);
            RangeTo<$type>: |range| Index::Slice(None, Some(wide(range.end)), None);
        }
    )*};
    (tuples $(($($name:ident $position:tt),*))*) => {$(
        impl<$($name: Entries),*> Entries for ($($name,)*) {
            fn entries(self) -> Result<Vec<Index>> {
                Ok([$(self.$position.entries()?),*].concat())
            }
        }
    )*};
    ($($type:ty: |$entry:pat_param| $index:expr;)*) => {$(
        impl Entries for $type {
            fn entries(self) -> Result<Vec<Index>> {
                let $entry = self;
                Ok(vec![$index])
            }
        }
    )*};
}

fn wide(position: impl TryInto<i64>) -> i64 {
    position.try_into().unwrap_or(i64::MAX)
}

entries! {
    RangeFull: |_| Index::ALL;
    NewAxis: |_| Index::NewAxis;
    Tensor: |positions| Index::Array(positions.0?);
    &Tensor: |positions| Index::Array(positions.0.clone()?);
}
entries!(integers i32, usize);
entries!(tuples(A 0, B 1)(A 0, B 1, C 2)(A 0, B 1, C 2, D 3));

impl Tensor {
    /// The elements at a subscript: `x.at(0)`, `x.at(1..4)`, `m.at((.., -1))`.
    #[track_caller]
    pub fn at(&self, subscript: impl Subscript) -> Tensor {
        match subscript.entries() {
            Ok(indices) => self.then(|x| x.get(&indices)),
            Err(error) => Tensor(Err(error)),
        }
    }

    /// This tensor with the elements at a subscript replaced.
    #[track_caller]
    pub fn with(&self, subscript: impl Subscript, value: impl Into<Tensor>) -> Tensor {
        let indices = match subscript.entries() {
            Ok(indices) => indices,
            Err(error) => return Tensor(Err(error)),
        };
        Tensor(Tensor::derive([self, &value.into()], |[x, value]| {
            let changed = x.copy()?;
            changed.set(&indices, value)?;
            Ok(changed)
        }))
    }
}
