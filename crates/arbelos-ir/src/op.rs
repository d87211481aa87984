//! The table of scalar operations: each one's name, type, meaning and partial derivatives.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, LOG10_E};
use std::sync::{Arc, OnceLock};

use crate::{Builder, Element, Function, Id, Type, Val, elementary, interpreter};

/// The operand and result types of an operation. All operands share one type, except in `Select`.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// Floats or integers, to the same.
    Number,
    /// Floats, to the same.
    Float,
    /// Integers or booleans, to the same.
    Logic,
    /// Integers, to the same.
    Integer,
    /// Anything, to the same.
    Any,
    /// Floats or integers, to a boolean.
    Compare,
    /// A boolean and two of anything, to the latter.
    Choose,
    /// From one of the listed types to another.
    Convert(&'static [Element], Element),
}

/// What an operation computes.
enum Meaning {
    /// A function of the operands' type and bits.
    Bits(fn(Element, [u64; 3]) -> u64),
    /// A formula over `f64` in simpler operations. An `f32` is widened, and the result rounded.
    Formula(for<'b> fn(&[Val<'b>]) -> Val<'b>),
    /// The first operand. The others only serve derivatives.
    Marker,
}

/// The factor by which a change in an operand changes the result.
#[derive(Clone, Copy, Debug)]
pub enum Factor {
    /// One, after conversion to the other type if the operation converts.
    One,
    /// This value.
    Times(Id),
}

/// A partial derivative that is not structurally zero.
#[derive(Clone, Copy, Debug)]
pub struct Partial {
    /// The derivative where `when` holds.
    pub factor: Factor,
    /// Where this is false the operand has no effect at all, whatever the factor.
    pub when: Option<Id>,
}

const ONE: Option<Partial> = Some(Partial { factor: Factor::One, when: None });

fn times(factor: Val) -> Option<Partial> {
    Some(Partial { factor: Factor::Times(factor.id), when: None })
}

fn times_where(condition: Val, factor: Val) -> Option<Partial> {
    Some(Partial { factor: Factor::Times(factor.id), when: Some(condition.id) })
}

/// A float operation, in the precision of the operands, and optionally its integer form.
macro_rules! number {
    (|$($x:ident),*| $float:expr $(, $integer:expr)?) => {
        Meaning::Bits(|element, bits| match element {
            Element::F64 => {
                let [$($x),*, ..] = bits.map(f64::from_bits);
                f64::to_bits($float)
            }
            Element::F32 => {
                let [$($x),*, ..] = bits.map(|bits| f32::from_bits(bits as u32));
                f32::to_bits($float).into()
            }
            _ => number!(@integer bits, $($integer)?),
        })
    };
    (@integer $bits:ident, $integer:expr) => { $integer($bits[0] as i64, $bits[1] as i64) as u64 };
    (@integer $bits:ident,) => { unreachable!("the verifier admits floats alone") };
}

macro_rules! compare {
    ($relation:tt) => {
        Meaning::Bits(|element, [a, b, _]| match element {
            Element::I64 => ((a as i64) $relation (b as i64)).into(),
            _ => (element.decode(a) $relation element.decode(b)).into(),
        })
    };
}

macro_rules! formula {
    ($name:ident $($operand:literal)*) => { Meaning::Formula(|x| elementary::$name($(x[$operand]),*)) };
}

macro_rules! operations {
    (|$x:ident, $y:ident, $k:ident| $(
        $(#[$doc:meta])* $variant:ident $name:literal $arity:literal $class:expr, $meaning:expr, $partial:expr;
    )*) => {
        /// A scalar operation.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Op { $($(#[$doc])* $variant,)* }

        impl Op {
            /// Every operation, in the order of its discriminant.
            pub const ALL: &[Op] = &[$(Op::$variant),*];

            /// The name in the text form.
            pub fn name(self) -> &'static str {
                match self { $(Op::$variant => $name,)* }
            }

            /// The number of operands.
            #[inline]
            pub fn arity(self) -> usize {
                [$($arity as u8),*][self as usize].into()
            }

            #[inline]
            fn class(self) -> &'static Class {
                use Class::*;
                use Element::*;
                static CLASSES: &[Class] = &[$($class),*];
                &CLASSES[self as usize]
            }

            #[inline]
            fn meaning(self) -> &'static Meaning {
                use Meaning::{Bits, Marker};
                static MEANINGS: &[Meaning] = &[$($meaning),*];
                &MEANINGS[self as usize]
            }

            /// The derivative of the float result `y` in the float operand `x[k]`.
            pub fn partial<'b>(self, $x: &[Val<'b>], $y: Val<'b>, $k: usize) -> Option<Partial> {
                match self { $(Op::$variant => $partial,)* }
            }
        }
    };
}

operations! { |x, y, k|
    /// `a + b`.
    Add "add" 2 Number, number!(|a, b| a + b, i64::wrapping_add), ONE;
    /// `a - b`.
    Sub "sub" 2 Number, number!(|a, b| a - b, i64::wrapping_sub),
        if k == 0 { ONE } else { times(y.like(-1.0)) };
    /// `a * b`.
    Mul "mul" 2 Number, number!(|a, b| a * b, i64::wrapping_mul), times(x[1 - k]);
    /// `a / b`. An integer quotient is truncated, and is 0 where `b` is.
    Div "div" 2 Number, number!(|a, b| a / b, |a: i64, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
        times(if k == 0 { 1.0 / x[1] } else { -(y / x[1]) });
    /// `-a`.
    Neg "neg" 1 Number, number!(|a| -a, |a: i64, _| a.wrapping_neg()), times(y.like(-1.0));
    /// `|a|`, with derivative 0 at 0.
    Abs "abs" 1 Float, number!(|a| a.abs()), times(x[0].sign());
    /// The square root.
    Sqrt "sqrt" 1 Float, number!(|a| a.sqrt()), times(0.5 / y);
    /// `a * b + c` with one rounding.
    Fma "fma" 3 Float, number!(|a, b, c| a.mul_add(b, c)), if k == 2 { ONE } else { times(x[1 - k]) };
    /// The magnitude of `a` with the sign of `b`.
    CopySign "copysign" 2 Float, number!(|a, b| a.copysign(b)),
        if k == 0 { times(x[0].sign() * y.like(1.0).copysign(x[1])) } else { None };
    /// Rounds down.
    Floor "floor" 1 Float, number!(|a| a.floor()), None;
    /// Rounds up.
    Ceil "ceil" 1 Float, number!(|a| a.ceil()), None;
    /// Rounds towards zero.
    Trunc "trunc" 1 Float, number!(|a| a.trunc()), None;
    /// Rounds to the nearest, and ties to even.
    Rint "rint" 1 Float, number!(|a| a.round_ties_even()), None;

    /// `a < b`.
    Lt "lt" 2 Compare, compare!(<), None;
    /// `a <= b`.
    Le "le" 2 Compare, compare!(<=), None;
    /// `a == b`.
    Eq "eq" 2 Compare, compare!(==), None;
    /// `a != b`, which holds for a NaN.
    Ne "ne" 2 Compare, compare!(!=), None;
    /// `b` if `a`, else `c`.
    Select "select" 3 Choose, Bits(|_, [a, b, c]| if a != 0 { b } else { c }),
        Some(Partial { factor: Factor::One, when: Some(if k == 1 { x[0] } else { !x[0] }.id) });

    /// Bitwise and.
    And "and" 2 Logic, Bits(|_, [a, b, _]| a & b), None;
    /// Bitwise or.
    Or "or" 2 Logic, Bits(|_, [a, b, _]| a | b), None;
    /// Bitwise exclusive or.
    Xor "xor" 2 Logic, Bits(|_, [a, b, _]| a ^ b), None;
    /// Bitwise or logical negation.
    Not "not" 1 Logic, Bits(|element, [a, ..]| if element == Element::Bool { a ^ 1 } else { !a }), None;
    /// Shifts left; a count outside `0..64` gives 0.
    Shl "shl" 2 Integer, Bits(|_, [a, b, _]| if b < 64 { a << b } else { 0 }), None;
    /// Shifts right, filling with zeros; a count outside `0..64` gives 0.
    Shr "shr" 2 Integer, Bits(|_, [a, b, _]| if b < 64 { a >> b } else { 0 }), None;

    /// Converts to `f64`.
    ToF64 "to_f64" 1 Convert(&[F32, I64], F64), Bits(|from, [a, ..]| from.decode(a).to_bits()), ONE;
    /// Rounds to `f32`.
    ToF32 "to_f32" 1 Convert(&[F64], F32), Bits(|from, [a, ..]| Element::F32.encode(from.decode(a))), ONE;
    /// Truncates to an integer; a NaN or a value out of range gives the lowest.
    ToI64 "to_i64" 1 Convert(&[F64], I64),
        Bits(|from, [a, ..]| if from.decode(a) < 2f64.powi(63) { from.decode(a) as i64 } else { i64::MIN } as u64),
        None;
    /// The bits of a float.
    ToBits "to_bits" 1 Convert(&[F64], I64), Bits(|_, [a, ..]| a), None;
    /// The float with these bits.
    FromBits "from_bits" 1 Convert(&[I64], F64), Bits(|_, [a, ..]| a), None;
    /// `a`, with no derivative.
    Detach "detach" 1 Any, Bits(|_, [a, ..]| a), None;

    /// `a`, or `b` in source code that computes in single precision. It lets an algorithm state its
    /// thresholds for both.
    ByPrecision "by_precision" 2 Any, Bits(|_, [a, ..]| a),
        if k == 0 { ONE } else { None };

    /// As `fmod`, by long division. Back ends call out for it, so it is slow.
    LongFmod "long_fmod" 2 Float, number!(|a, b| a % b), None;
    /// Part `b` of the angle `a` reduced by multiples of π/2, at any magnitude: 0 gives the
    /// quadrant, 1 the remainder and 2 the remainder's rounding error. Back ends call out for it.
    LongReduce "long_reduce" 2 Convert(&[F64], F64),
        Bits(|_, [a, b, _]| elementary::long_reduce(f64::from_bits(a), f64::from_bits(b)).to_bits()), None;

    /// The exact remainder of `a / b`, with the sign of `a`.
    Fmod "fmod" 2 Float, formula!(fmod 0 1), if k == 0 { ONE } else { times(-((x[0] - y) / x[1]).rint()) };
    /// `e` to the power `a`.
    Exp "exp" 1 Float, formula!(exp 0), times(y);
    /// 2 to the power `a`.
    Exp2 "exp2" 1 Float, formula!(exp2 0), times(y * LN_2);
    /// `exp(a) - 1`.
    Expm1 "expm1" 1 Float, formula!(expm1 0), times(x[0].apply(Op::Exp));
    /// The natural logarithm.
    Log "log" 1 Float, formula!(log 0), times(1.0 / x[0]);
    /// The logarithm to base 2.
    Log2 "log2" 1 Float, formula!(log2 0), times(LOG2_E / x[0]);
    /// The logarithm to base 10.
    Log10 "log10" 1 Float, formula!(log10 0), times(LOG10_E / x[0]);
    /// `log(1 + a)`.
    Log1p "log1p" 1 Float, formula!(log1p 0), times(1.0 / (x[0] + 1.0));
    /// `a` to the power `b`. Where `b` is 0 it does not vary with `a`, nor with `b` where it is 0.
    Pow "pow" 2 Float, formula!(pow 0 1), if k == 0 {
        times_where(x[0].ne(0.0) | x[1].ne(0.0), x[1] * x[0].pow(x[1] - 1.0))
    } else {
        times_where(y.ne(0.0), y * x[0].apply(Op::Log))
    };
    /// The cube root.
    Cbrt "cbrt" 1 Float, formula!(cbrt 0), times(1.0 / (3.0 * y * y));
    /// `sqrt(a² + b²)` without overflow, with derivative 0 at the origin.
    Hypot "hypot" 2 Float, formula!(hypot 0 1), times_where(y.ne(0.0), x[k] / y);
    /// The sine.
    Sin "sin" 1 Float, formula!(sin 0), times(x[0].apply(Op::Cos));
    /// The cosine.
    Cos "cos" 1 Float, formula!(cos 0), times(-x[0].apply(Op::Sin));
    /// The tangent.
    Tan "tan" 1 Float, formula!(tan 0), times(y * y + 1.0);
    /// The inverse sine.
    Asin "asin" 1 Float, formula!(asin 0), times(1.0 / (-x[0]).fma(x[0], 1.0).sqrt());
    /// The inverse cosine.
    Acos "acos" 1 Float, formula!(acos 0), times(-1.0 / (-x[0]).fma(x[0], 1.0).sqrt());
    /// The inverse tangent.
    Atan "atan" 1 Float, formula!(atan 0), times(1.0 / (x[0] * x[0] + 1.0));
    /// The angle of the point `(b, a)`, with derivative 0 at the origin.
    Atan2 "atan2" 2 Float, formula!(atan2 0 1), {
        let radius = x[0].apply2(Op::Hypot, x[1]);
        times_where(radius.ne(0.0), if k == 0 { x[1] } else { -x[0] } / radius / radius)
    };
    /// The hyperbolic sine.
    Sinh "sinh" 1 Float, formula!(sinh 0), times(x[0].apply(Op::Cosh));
    /// The hyperbolic cosine.
    Cosh "cosh" 1 Float, formula!(cosh 0), times(x[0].apply(Op::Sinh));
    /// The hyperbolic tangent.
    Tanh "tanh" 1 Float, formula!(tanh 0), times(x[0].apply(Op::Sech2));
    /// `1 / cosh(a)²`, which keeps its digits where `1 - tanh(a)²` cancels.
    Sech2 "sech2" 1 Float, formula!(sech2 0), times(-2.0 * y * x[0].apply(Op::Tanh));
    /// The inverse hyperbolic sine.
    Asinh "asinh" 1 Float, formula!(asinh 0), times(1.0 / x[0].apply2(Op::Hypot, 1.0));
    /// The inverse hyperbolic cosine.
    Acosh "acosh" 1 Float, formula!(acosh 0), times(1.0 / ((x[0] - 1.0).sqrt() * (x[0] + 1.0).sqrt()));
    /// The inverse hyperbolic tangent.
    Atanh "atanh" 1 Float, formula!(atanh 0), times(1.0 / (-x[0]).fma(x[0], 1.0));
    /// The error function.
    Erf "erf" 1 Float, formula!(erf 0), times(FRAC_2_SQRT_PI * (-(x[0] * x[0])).apply(Op::Exp));
    /// `1 - erf(a)`.
    Erfc "erfc" 1 Float, formula!(erfc 0), times(-FRAC_2_SQRT_PI * (-(x[0] * x[0])).apply(Op::Exp));
    /// The logarithm of the magnitude of the gamma function.
    LogGamma "log_gamma" 1 Float, formula!(log_gamma 0), times(x[0].apply2(Op::Polygamma, 0.0));
    /// Derivative number `b` of the digamma function at `a`.
    Polygamma "polygamma" 2 Float, formula!(polygamma 0 1),
        if k == 0 { times(x[0].apply2(Op::Polygamma, x[1] + 1.0)) } else { None };

    /// `a`, which is the larger of `b` and `c`. Where they tie, each takes half of the slope.
    Larger "larger" 3 Float, Marker, extreme(x, k);
    /// `a`, which is the smaller of `b` and `c`. Where they tie, each takes half of the slope.
    Smaller "smaller" 3 Float, Marker, extreme(x, k);
    /// `a`, which is the square root of `b`, with derivative 0 at 0.
    Norm "norm" 2 Float, Marker, if k == 1 { times_where(x[1].ne(0.0), 0.5 / y) } else { None };
    /// `a`, with no derivative where `b >= c`.
    Saturated "saturated" 3 Float, Marker,
        (k == 0).then(|| Partial { factor: Factor::One, when: Some((!x[1].ge(x[2])).id) });
    /// `a`, which is a stored copy of `b`, with the derivative of `b`.
    Recorded "recorded" 2 Float, Marker, if k == 1 { ONE } else { None };
    /// `a`, the result of a kink. Where `b` is not 0 the kink's gap is closed, and `a` moves at the
    /// rate `b` as it opens.
    Gap "gap" 2 Float, Marker, first(k);
    /// As `Gap`, for a kink whose limits a first derivative already needs.
    Cusp "cusp" 2 Float, Marker, first(k);
    /// `a`, or `b` once the limits at closed gaps are taken.
    Limit "limit" 2 Float, Marker, first(k);
    /// As `Limit`, for the slope of a `Cusp`.
    CuspLimit "cusp_limit" 2 Float, Marker, first(k);
    /// `a`, or once limits are taken the rate at which `b` moves as the closed gaps open.
    GapRate "gap_rate" 2 Float, Marker, first(k);
    /// `a`, or once limits are taken the rate at which `b` moves as eigenvalues spread apart.
    SpreadRate "spread_rate" 2 Float, Marker, first(k);
    /// `a`, to which `b` divided by a closed gap is added where `c` is not 0.
    Residue "residue" 3 Float, Marker, first(k);
    /// `a`, whose derivative is only known along directions in which `b` does not move.
    Stationary "stationary" 2 Float, Marker, ONE;
    /// `a`, which stands for the gap `|b|` wherever a limit needs the rate at which that opens.
    Opening "opening" 2 Float, Marker, first(k);
    /// As `Opening`, for the gap `sqrt(|b|)`.
    RootOpening "root_opening" 2 Float, Marker, first(k);
    /// `a`, whose derivative is NaN wherever `b` has one.
    Unknown "unknown" 2 Float, Marker, if k == 0 { ONE } else { times(y.like(f64::NAN)) };
    /// `a`, with no derivative in the sweep that is under way. The next one removes it.
    Sealed "sealed" 1 Float, Marker, None;
    /// `a`, which is `b` with its switches held, with the derivative of `b`.
    Held "held" 2 Float, Marker, if k == 1 { ONE } else { None };
}

fn first(k: usize) -> Option<Partial> {
    if k == 0 { ONE } else { None }
}

/// The derivative of `x[0]`, which is one of `x[1]` and `x[2]`, or a NaN.
fn extreme(x: &[Val], k: usize) -> Option<Partial> {
    if k == 0 {
        return None;
    }
    times_where(x[0].eq(x[k]) | x[0].ne(x[0]), x[1].eq(x[2]).select(x[0].like(0.5), 1.0))
}

impl Op {
    /// The type of the result, given that of the last operand.
    #[inline]
    pub fn result(self, last: Element) -> Element {
        match *self.class() {
            Class::Compare => Element::Bool,
            Class::Convert(_, to) => to,
            _ => last,
        }
    }

    /// Whether the operation is defined on operands of these types.
    pub fn accepts(self, operands: &[Element]) -> bool {
        let shared = match (self.class(), operands) {
            _ if operands.len() != self.arity() => return false,
            (Class::Choose, [Element::Bool, rest @ ..]) => rest,
            (Class::Choose, _) => return false,
            _ => operands,
        };
        let element = shared[0];
        shared.iter().all(|&other| other == element)
            && match *self.class() {
                Class::Number | Class::Compare => element != Element::Bool,
                Class::Float => element.is_float(),
                Class::Logic => !element.is_float(),
                Class::Integer => element == Element::I64,
                Class::Any | Class::Choose => true,
                Class::Convert(from, _) => from.contains(&element),
            }
    }

    /// Whether the operation is defined by an [`expansion`](Self::expansion).
    #[inline]
    pub fn is_elementary(self) -> bool {
        matches!(self.meaning(), Meaning::Formula(_))
    }

    /// Whether the operation is its first operand, and exists to guide derivatives. No back end
    /// sees one.
    #[inline]
    pub fn is_marker(self) -> bool {
        matches!(self.meaning(), Meaning::Marker)
    }

    /// An elementary function on floats of the given type, written in other operations.
    pub fn expansion(self, element: Element) -> Option<&'static Arc<Function>> {
        static EXPANSIONS: [[OnceLock<Arc<Function>>; 2]; Op::ALL.len()] =
            [const { [const { OnceLock::new() }; 2] }; Op::ALL.len()];
        let Meaning::Formula(formula) = self.meaning() else { return None };
        Some(EXPANSIONS[self as usize][usize::from(element == Element::F32)].get_or_init(|| {
            let b = Builder::new();
            let widen = |_| b.val(b.param(Type::scalar(element))).cast(Element::F64);
            let operands: Vec<Val> = (0..self.arity()).map(widen).collect();
            b.finish(&[formula(&operands).cast(element).id])
        }))
    }

    /// Computes the operation on scalars; `last` is the type of the last operand.
    #[inline]
    pub fn evaluate(self, last: Element, operands: [u64; 3]) -> u64 {
        match self.meaning() {
            Meaning::Bits(meaning) => meaning(last, operands),
            Meaning::Marker => operands[0],
            Meaning::Formula(_) => {
                let expansion = self.expansion(last).expect("a formula has an expansion");
                interpreter::evaluate_formula(expansion, &operands[..self.arity()])
            }
        }
    }
}
