//! Arithmetic on tensors, references to them, and literals.

use std::ops;

use super::Tensor;
use crate::Ufunc;

impl Tensor {
    #[track_caller]
    pub(crate) fn apply<const N: usize>(ufunc: Ufunc, operands: [&Tensor; N]) -> Tensor {
        Tensor(Tensor::derive(operands, |operands| ufunc.operate(&operands)))
    }
}

macro_rules! binary {
    ($($trait:ident $method:ident $assign_trait:ident $assign:ident $ufunc:ident;)*) => {$(
        binary!(@left $trait $method $ufunc: Tensor, &Tensor);
        binary!(@right $trait $method $ufunc: Tensor, &Tensor);
        impl<T: Into<Tensor>> ops::$assign_trait<T> for Tensor {
            #[track_caller]
            fn $assign(&mut self, other: T) {
                *self = Tensor::apply(Ufunc::$ufunc, [self, &other.into()]);
            }
        }
    )*};
    (@left $trait:ident $method:ident $ufunc:ident: $($left:ty),*) => {$(
        impl<T: Into<Tensor>> ops::$trait<T> for $left {
            type Output = Tensor;
            #[track_caller]
            fn $method(self, other: T) -> Tensor {
                Tensor::apply(Ufunc::$ufunc, [&self.into(), &other.into()])
            }
        }
    )*};
    (@right $trait:ident $method:ident $ufunc:ident: $($right:ty),*) => {$(
        impl ops::$trait<$right> for f64 {
            type Output = Tensor;
            #[track_caller]
            fn $method(self, other: $right) -> Tensor {
                Tensor::apply(Ufunc::$ufunc, [&self.into(), &other.into()])
            }
        }
    )*};
}

binary! {
    Add add AddAssign add_assign Add;
    Sub sub SubAssign sub_assign Subtract;
    Mul mul MulAssign mul_assign Multiply;
    Div div DivAssign div_assign Divide;
    // As for Rust's numbers, the result has the sign of the dividend.
    Rem rem RemAssign rem_assign Fmod;
    BitAnd bitand BitAndAssign bitand_assign BitwiseAnd;
    BitOr bitor BitOrAssign bitor_assign BitwiseOr;
    BitXor bitxor BitXorAssign bitxor_assign BitwiseXor;
}

macro_rules! unary {
    ($($trait:ident $method:ident $ufunc:ident $operand:ty;)*) => {$(
        impl ops::$trait for $operand {
            type Output = Tensor;
            #[track_caller]
            fn $method(self) -> Tensor {
                Tensor::apply(Ufunc::$ufunc, [&self.into()])
            }
        }
    )*};
}

unary! {
    Neg neg Negative Tensor;
    Neg neg Negative &Tensor;
    Not not Invert Tensor;
    Not not Invert &Tensor;
}
