//! Arrays that hold numbers: the arguments and results of compiled functions.

use std::fmt;

use arbelos_ir::{Buffer, Result, fail};

use crate::{Dtype, Spec, display_shape};

mod sealed {
    pub trait Bits: Copy {
        const DTYPE: super::Dtype;
        fn to_bits(self) -> u64;
        fn from_bits(bits: u64) -> Self;
    }
}

/// The types that an [`Array`] is made from and read as: `f64`, `f32`, `i64` and `bool`.
pub trait Scalar: sealed::Bits {}

macro_rules! scalars {
    ($($type:ty: $dtype:ident, $to:expr, $from:expr;)*) => {$(
        impl sealed::Bits for $type {
            const DTYPE: Dtype = Dtype::$dtype;
            fn to_bits(self) -> u64 {
                $to(self)
            }
            fn from_bits(bits: u64) -> Self {
                $from(bits)
            }
        }
        impl Scalar for $type {}
        impl From<$type> for Array {
            fn from(value: $type) -> Array {
                Array::of(&[], &[value])
            }
        }
        impl<const N: usize> From<[$type; N]> for Array {
            fn from(elements: [$type; N]) -> Array {
                Array::of(&[N], &elements)
            }
        }
        impl<const M: usize, const N: usize> From<[[$type; N]; M]> for Array {
            fn from(rows: [[$type; N]; M]) -> Array {
                Array::of(&[M, N], rows.as_flattened())
            }
        }
    )*};
}

scalars! {
    f64: F64, f64::to_bits, f64::from_bits;
    f32: F32, |x: f32| x.to_bits().into(), |bits| f32::from_bits(bits as u32);
    i64: I64, |x| x as u64, |bits| bits as i64;
    bool: Bool, u64::from, |bits| bits != 0;
}

/// Numbers in row-major order, with a shape. A clone shares their memory.
#[derive(Clone)]
pub struct Array {
    #[doc(hidden)]
    pub spec: Spec,
    #[doc(hidden)]
    pub data: Buffer<'static>,
}

impl Array {
    fn of<T: Scalar>(shape: &[usize], elements: &[T]) -> Array {
        let bits = elements.iter().map(|element| element.to_bits());
        Array { spec: Spec::new(shape, T::DTYPE), data: Buffer::collect(T::DTYPE.element(), bits) }
    }

    /// An array of the given shape, from its elements in row-major order.
    pub fn new<T: Scalar>(shape: &[usize], elements: &[T]) -> Result<Array> {
        if Spec::new(shape, T::DTYPE).size() != elements.len() {
            let (count, shape) = (elements.len(), display_shape(shape));
            fail!(Value, "{count} values do not fill the shape {shape}");
        }
        Ok(Array::of(shape, elements))
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.spec.shape
    }

    /// The type of the elements.
    pub fn dtype(&self) -> Dtype {
        self.spec.dtype
    }

    /// The elements in row-major order. Any integer type is read as `i64`.
    pub fn to_vec<T: Scalar>(&self) -> Result<Vec<T>> {
        if self.dtype().element() != T::DTYPE.element() {
            fail!(Type, "an array of {} cannot be read as {}", self.dtype(), T::DTYPE);
        }
        Ok(self.data.iter().map(T::from_bits).collect())
    }

    /// The only element.
    pub fn item<T: Scalar>(&self) -> Result<T> {
        if self.spec.size() != 1 {
            fail!(Value, "{} is not one number", self.spec);
        }
        Ok(self.to_vec()?[0])
    }
}

impl<T: Scalar> From<&[T]> for Array {
    fn from(elements: &[T]) -> Array {
        Array::of(&[elements.len()], elements)
    }
}

impl<T: Scalar> From<Vec<T>> for Array {
    fn from(elements: Vec<T>) -> Array {
        elements.as_slice().into()
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let elements = self.data.iter().map(|bits| self.data.element().display(bits));
        write!(out, "{}: [{}]", self.spec, elements.collect::<Vec<_>>().join(", "))
    }
}
