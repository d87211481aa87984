//! Operators on nodes, so that a formula reads as one.

use std::ops;

use crate::{Builder, Element, Fault, Id, Op, Scope, Step, StepKind, Type, Write};

/// A node together with its builder.
#[derive(Clone, Copy)]
pub struct Val<'b> {
    /// The builder that holds the node.
    pub builder: &'b Builder,
    /// The node.
    pub id: Id,
}

/// A node, or a literal that takes the type of the value beside it.
pub trait Operand<'b>: Copy {
    /// This operand as a node, with the type of `other` if it is a literal.
    fn beside(self, other: Val<'b>) -> Val<'b>;
}

impl<'b> Operand<'b> for Val<'b> {
    fn beside(self, _: Val<'b>) -> Val<'b> {
        self
    }
}

impl<'b> Operand<'b> for f64 {
    fn beside(self, other: Val<'b>) -> Val<'b> {
        other.like(self)
    }
}

impl<'b> Operand<'b> for i64 {
    fn beside(self, other: Val<'b>) -> Val<'b> {
        match other.element() {
            Element::I64 => other.with(other.builder.int(self)),
            _ => other.like(self as f64),
        }
    }
}

macro_rules! methods {
    (unary: $($unary:ident $unary_op:ident),*; binary: $($binary:ident $binary_op:ident),*) => {
        $(#[doc = concat!("[`Op::", stringify!($unary_op), "`].")]
        pub fn $unary(self) -> Self { self.apply(Op::$unary_op) })*
        $(#[doc = concat!("[`Op::", stringify!($binary_op), "`].")]
        pub fn $binary(self, other: impl Operand<'b>) -> Self { self.apply2(Op::$binary_op, other) })*
    };
}

impl<'b> Val<'b> {
    /// Another node of the same builder.
    pub fn with(self, id: Id) -> Self {
        Val { builder: self.builder, id }
    }

    /// The type of this scalar, or of this array's elements.
    pub fn element(self) -> Element {
        self.builder.ty(self.id).element
    }

    /// A constant of this value's type.
    pub fn like(self, number: f64) -> Self {
        self.with(self.builder.number(self.element(), number))
    }

    /// Applies an operation of one operand.
    pub fn apply(self, op: Op) -> Self {
        self.with(self.builder.op(op, &[self.id]))
    }

    /// Applies an operation of two operands.
    pub fn apply2(self, op: Op, other: impl Operand<'b>) -> Self {
        self.with(self.builder.op(op, &[self.id, other.beside(self).id]))
    }

    methods! {
        unary: abs Abs, sqrt Sqrt, floor Floor, trunc Trunc, rint Rint, bits ToBits,
            reinterpret FromBits, detach Detach;
        binary: lt Lt, le Le, eq Eq, ne Ne, copysign CopySign, pow Pow
    }

    /// The first number, or the second in source code that computes in single precision.
    pub fn threshold(self, double: f64, single: f64) -> Self {
        self.like(double).apply2(Op::ByPrecision, single)
    }

    /// The distance from 1 to the next number, as a [`threshold`](Self::threshold).
    pub fn epsilon(self) -> Self {
        self.threshold(f64::EPSILON, f32::EPSILON.into())
    }

    /// `self > other`.
    pub fn gt(self, other: impl Operand<'b>) -> Self {
        other.beside(self).lt(self)
    }

    /// `self >= other`.
    pub fn ge(self, other: impl Operand<'b>) -> Self {
        other.beside(self).le(self)
    }

    /// `self * factor + term` with one rounding.
    pub fn fma(self, factor: impl Operand<'b>, term: impl Operand<'b>) -> Self {
        let operands = [self, factor.beside(self), term.beside(self)];
        self.with(self.builder.op(Op::Fma, &operands.map(|x| x.id)))
    }

    /// `yes` where this condition holds, and `no` elsewhere.
    pub fn select(self, yes: Self, no: impl Operand<'b>) -> Self {
        self.with(self.builder.op(Op::Select, &[self.id, yes.id, no.beside(yes).id]))
    }

    /// The smaller value, and `self` if they tie or either is a NaN.
    pub fn min(self, other: impl Operand<'b>) -> Self {
        self.gt(other).select(other.beside(self), self)
    }

    /// The larger value, and `self` if they tie or either is a NaN.
    pub fn max(self, other: impl Operand<'b>) -> Self {
        self.lt(other).select(other.beside(self), self)
    }

    /// -1, 0 or 1, or a NaN for a NaN.
    pub fn sign(self) -> Self {
        let level = self.eq(0.0).select(self.like(0.0), self.detach());
        self.gt(0.0).select(self.like(1.0), self.lt(0.0).select(self.like(-1.0), level))
    }

    /// Converts to another type, as C does.
    pub fn cast(self, to: Element) -> Self {
        match (self.element(), to) {
            (from, _) if from == to => self,
            (_, Element::Bool) => self.ne(0.0),
            (Element::Bool, _) => self.select(self.with(self.builder.number(to, 1.0)), 0.0),
            (_, Element::F64) => self.apply(Op::ToF64),
            (_, Element::F32) => self.cast(Element::F64).apply(Op::ToF32),
            (_, Element::I64) => self.cast(Element::F64).apply(Op::ToI64),
        }
    }

    /// This value, or a failure where `condition` is false.
    pub fn require(self, condition: Self, fault: Fault) -> Self {
        self.with(self.builder.check(fault, self.id, condition.id))
    }

    /// An element of this array.
    pub fn load(self, index: Self) -> Self {
        self.with(self.builder.load(self.id, index.id))
    }

    /// This array with one element changed.
    pub fn write(self, mode: Write, index: Self, value: Self) -> Self {
        self.with(self.builder.write(mode, self.id, index.id, value.id))
    }

    /// `usual`, except where this condition holds: there, what `rare` makes of `operands`. Unlike a
    /// select it costs next to nothing where the condition is false.
    pub fn patch<const N: usize>(
        self,
        usual: [Self; N],
        operands: &[Self],
        rare: impl for<'s> FnOnce(&[Val<'s>]) -> [Val<'s>; N],
    ) -> [Self; N] {
        let inputs: Vec<Id> =
            [&[self], &usual[..], operands].concat().iter().map(|v| v.id).collect();
        let types: Vec<Type> = inputs.iter().map(|&id| self.builder.ty(id)).collect();
        let (yes, no) = (Builder::new(), Builder::new());
        let params: Vec<Val> = yes.params(&types).into_iter().map(|id| yes.val(id)).collect();
        let yes = yes.finish(&rare(&params[1 + N..]).map(|result| result.id));
        let no = no.finish(&no.params(&types)[1..1 + N]);
        let outputs =
            self.builder.step(Step { kind: StepKind::Branch, bodies: vec![yes, no] }, &inputs);
        std::array::from_fn(|position| self.with(outputs[position]))
    }

    /// This value as seen from inside a scope of its builder.
    pub fn within<'s>(self, scope: &'s Scope) -> Val<'s> {
        scope.val(scope.import(self.id))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<'b, T: Operand<'b>> ops::$trait<T> for Val<'b> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.apply2(operators!(@op $trait), other)
            }
        }

        impl<'b> ops::$trait<Val<'b>> for f64 {
            type Output = Val<'b>;
            fn $method(self, other: Val<'b>) -> Val<'b> {
                other.like(self).apply2(operators!(@op $trait), other)
            }
        }
    )*};
    (@op BitAnd) => { Op::And };
    (@op BitOr) => { Op::Or };
    (@op BitXor) => { Op::Xor };
    (@op $same:ident) => { Op::$same };
}

operators!(Add add, Sub sub, Mul mul, Div div, BitAnd bitand, BitOr bitor, BitXor bitxor, Shl shl, Shr shr);

impl ops::Neg for Val<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.apply(Op::Neg)
    }
}

impl ops::Not for Val<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.apply(Op::Not)
    }
}
