//! NumPy's universal functions: each one's name, type rule and formula.

use std::f64::consts::{LN_2, LOG2_E, PI};

use arbelos_ir::{Element, Fault, Node, Op, Result, Val, fail};
use smallvec::SmallVec;

use crate::elementwise::{convert, elementwise};
use crate::layout::{broadcast_shapes, size};
use crate::{Dtype, MAX_UNROLLED, TracedArray};

/// The type in which a function computes, and the type that it returns.
#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// The operands' common type.
    Same,
    /// The common type, which must not be boolean.
    Number,
    /// The common type, with `int8` for booleans.
    Counting,
    /// The common type, which must not be a float.
    Bits,
    /// The common type, which must not be a float, with `int8` for booleans.
    Shift,
    /// The narrowest float that holds the operands.
    Float,
    /// The common type if it is a float, and otherwise `float64`.
    Quotient,
    /// `float64`.
    Double,
    /// The common type, returning a boolean.
    Compare,
    /// Booleans.
    Logical,
}

/// A way to find the truncated quotient of two integers, which is 0 where the divisor is.
type Divide = for<'b> fn(Val<'b>, Val<'b>) -> Val<'b>;

macro_rules! ufuncs {
    (|$x:ident, $divide:ident| $($variant:ident $name:literal $arity:literal $rule:ident $formula:expr;)*) => {
        /// An elementwise function, named as in NumPy or `scipy.special`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Ufunc { $(#[doc = concat!("`", $name, "`.")] $variant,)* }

        impl Ufunc {
            /// Every function.
            pub const ALL: &[Ufunc] = &[$(Ufunc::$variant),*];

            /// Its name in Python.
            pub fn name(self) -> &'static str {
                match self { $(Ufunc::$variant => $name,)* }
            }

            /// The number of operands.
            pub fn arity(self) -> usize {
                match self { $(Ufunc::$variant => $arity,)* }
            }

            fn rule(self) -> Rule {
                match self { $(Ufunc::$variant => Rule::$rule,)* }
            }

            /// The result for operands that already have the type in which it computes.
            pub(crate) fn formula<'b>(self, x: &[Val<'b>]) -> Val<'b> {
                self.formula_with(x, |a, b| a / b)
            }

            fn formula_with<'b>(self, $x: &[Val<'b>], $divide: Divide) -> Val<'b> {
                match self { $(Ufunc::$variant => $formula,)* }
            }
        }
    };
}

ufuncs! { |x, divide|
    Add "add" 2 Same if is_bool(x[0]) { x[0] | x[1] } else { x[0] + x[1] };
    Subtract "subtract" 2 Number x[0] - x[1];
    Multiply "multiply" 2 Same if is_bool(x[0]) { x[0] & x[1] } else { x[0] * x[1] };
    Divide "divide" 2 Quotient x[0] / x[1];
    FloorDivide "floor_divide" 2 Counting divmod(x[0], x[1], divide).0;
    Remainder "remainder" 2 Counting divmod(x[0], x[1], divide).1;
    Fmod "fmod" 2 Counting fmod(x[0], x[1], divide);
    Power "power" 2 Counting power(x[0], x[1]);
    FloatPower "float_power" 2 Double power(x[0], x[1]);
    Negative "negative" 1 Number -x[0];
    Positive "positive" 1 Number x[0];
    Conjugate "conjugate" 1 Counting x[0];
    Absolute "absolute" 1 Same absolute(x[0]);
    Fabs "fabs" 1 Float x[0].abs();
    Sign "sign" 1 Number x[0].sign();
    Square "square" 1 Counting x[0] * x[0];
    Reciprocal "reciprocal" 1 Counting 1.0 / x[0];
    Sqrt "sqrt" 1 Float x[0].sqrt();
    Cbrt "cbrt" 1 Float x[0].apply(Op::Cbrt);
    Hypot "hypot" 2 Float x[0].apply2(Op::Hypot, x[1]);
    Gcd "gcd" 2 Bits gcd(x[0], x[1], divide);
    Lcm "lcm" 2 Bits absolute(divide(x[0], gcd(x[0], x[1], divide))) * absolute(x[1]);

    Exp "exp" 1 Float x[0].apply(Op::Exp);
    Exp2 "exp2" 1 Float x[0].apply(Op::Exp2);
    Expm1 "expm1" 1 Float x[0].apply(Op::Expm1);
    Log "log" 1 Float x[0].apply(Op::Log);
    Log2 "log2" 1 Float x[0].apply(Op::Log2);
    Log10 "log10" 1 Float x[0].apply(Op::Log10);
    Log1p "log1p" 1 Float x[0].apply(Op::Log1p);
    LogAddExp "logaddexp" 2 Float log_add_exp(x[0], x[1], Op::Exp, 1.0);
    LogAddExp2 "logaddexp2" 2 Float log_add_exp(x[0], x[1], Op::Exp2, LOG2_E);
    Sin "sin" 1 Float x[0].apply(Op::Sin);
    Cos "cos" 1 Float x[0].apply(Op::Cos);
    Tan "tan" 1 Float x[0].apply(Op::Tan);
    Arcsin "arcsin" 1 Float x[0].apply(Op::Asin);
    Arccos "arccos" 1 Float x[0].apply(Op::Acos);
    Arctan "arctan" 1 Float x[0].apply(Op::Atan);
    Arctan2 "arctan2" 2 Float x[0].apply2(Op::Atan2, x[1]);
    Sinh "sinh" 1 Float x[0].apply(Op::Sinh);
    Cosh "cosh" 1 Float x[0].apply(Op::Cosh);
    Tanh "tanh" 1 Float x[0].apply(Op::Tanh);
    Arcsinh "arcsinh" 1 Float x[0].apply(Op::Asinh);
    Arccosh "arccosh" 1 Float x[0].apply(Op::Acosh);
    Arctanh "arctanh" 1 Float x[0].apply(Op::Atanh);
    Deg2rad "deg2rad" 1 Float x[0] * (PI / 180.0);
    Radians "radians" 1 Float x[0] * (PI / 180.0);
    Rad2deg "rad2deg" 1 Float x[0] * (180.0 / PI);
    Degrees "degrees" 1 Float x[0] * (180.0 / PI);

    Erf "erf" 1 Quotient x[0].apply(Op::Erf);
    Erfc "erfc" 1 Quotient x[0].apply(Op::Erfc);
    Ndtr "ndtr" 1 Quotient 0.5 * (x[0] * -std::f64::consts::FRAC_1_SQRT_2).apply(Op::Erfc);
    Gammaln "gammaln" 1 Quotient x[0].eq(f64::NEG_INFINITY).select(x[0], x[0].apply(Op::LogGamma));
    Psi "psi" 1 Quotient x[0].apply2(Op::Polygamma, 0.0);
    Expit "expit" 1 Quotient expit(x[0]);
    LogExpit "log_expit" 1 Quotient -log_add_exp(x[0].like(0.0), -x[0], Op::Exp, 1.0);
    Logit "logit" 1 Quotient logit(x[0]);
    Xlogy "xlogy" 2 Quotient xlogy(x[0], x[1]);

    Floor "floor" 1 Same whole(Op::Floor, x[0]);
    Ceil "ceil" 1 Same whole(Op::Ceil, x[0]);
    Trunc "trunc" 1 Same whole(Op::Trunc, x[0]);
    Rint "rint" 1 Float x[0].rint();
    Copysign "copysign" 2 Float x[0].copysign(x[1]);
    Heaviside "heaviside" 2 Float x[0].eq(0.0).select(x[1], (x[0].sign() + 1.0) * 0.5);
    Nextafter "nextafter" 2 Float moving_with(x[0], next_after(x[0], x[1]));
    Spacing "spacing" 1 Float spacing(x[0]);
    Maximum "maximum" 2 Same if is_bool(x[0]) { x[0] | x[1] } else { or_nan(x[0].lt(x[1]), x[1]).select(x[1], x[0]) };
    Minimum "minimum" 2 Same if is_bool(x[0]) { x[0] & x[1] } else { or_nan(x[0].gt(x[1]), x[1]).select(x[1], x[0]) };
    Fmax "fmax" 2 Same if is_bool(x[0]) { x[0] | x[1] } else { or_nan(x[0].lt(x[1]), x[0]).select(x[1], x[0]) };
    Fmin "fmin" 2 Same if is_bool(x[0]) { x[0] & x[1] } else { or_nan(x[0].gt(x[1]), x[0]).select(x[1], x[0]) };

    Less "less" 2 Compare x[0].lt(x[1]);
    LessEqual "less_equal" 2 Compare x[0].le(x[1]);
    Greater "greater" 2 Compare x[0].gt(x[1]);
    GreaterEqual "greater_equal" 2 Compare x[0].ge(x[1]);
    Equal "equal" 2 Compare if is_bool(x[0]) { !(x[0] ^ x[1]) } else { x[0].eq(x[1]) };
    NotEqual "not_equal" 2 Compare if is_bool(x[0]) { x[0] ^ x[1] } else { x[0].ne(x[1]) };
    IsNan "isnan" 1 Compare x[0].ne(x[0]);
    IsInf "isinf" 1 Compare x[0].cast(Element::F64).abs().eq(f64::INFINITY);
    IsFinite "isfinite" 1 Compare x[0].cast(Element::F64).abs().lt(f64::INFINITY);
    Signbit "signbit" 1 Compare sign_bit(x[0].cast(Element::F64));

    LogicalAnd "logical_and" 2 Logical x[0] & x[1];
    LogicalOr "logical_or" 2 Logical x[0] | x[1];
    LogicalXor "logical_xor" 2 Logical x[0] ^ x[1];
    LogicalNot "logical_not" 1 Logical !x[0];
    BitwiseAnd "bitwise_and" 2 Bits x[0] & x[1];
    BitwiseOr "bitwise_or" 2 Bits x[0] | x[1];
    BitwiseXor "bitwise_xor" 2 Bits x[0] ^ x[1];
    Invert "invert" 1 Bits !x[0];
    LeftShift "left_shift" 2 Shift x[0] << x[1];
    RightShift "right_shift" 2 Shift x[0].lt(0).select(!(!x[0] >> x[1]), x[0] >> x[1]);
}

impl Ufunc {
    /// The type in which the function computes on these operands, and the type that it returns.
    pub(crate) fn resolve(self, operands: &[&TracedArray]) -> Result<(Dtype, Dtype)> {
        let common = Dtype::common(operands.iter().map(|operand| (operand.dtype, operand.weak)));
        let inner = match (self.rule(), common) {
            (Rule::Number, Dtype::Bool) => {
                fail!(Type, "{} is not defined on booleans; use the logical functions", self.name())
            }
            (Rule::Bits | Rule::Shift, Dtype::F32 | Dtype::F64) => {
                fail!(Type, "{} is not defined on {common}", self.name())
            }
            (Rule::Bits, Dtype::Bool) if matches!(self, Ufunc::Gcd | Ufunc::Lcm) => {
                fail!(Type, "{} is not defined on booleans", self.name())
            }
            (Rule::Counting | Rule::Shift, Dtype::Bool) => Dtype::I8,
            (Rule::Float, _) if !common.is_float() => {
                let narrowest = |operand: &&TracedArray| {
                    if operand.weak && operands.iter().any(|other| !other.weak) {
                        common
                    } else {
                        operand.dtype
                    }
                };
                let widest = operands.iter().map(narrowest).max_by_key(|&dtype| dtype as u8);
                widest.unwrap_or(common).to_float(self.name())?
            }
            (Rule::Quotient, _) if !common.is_float() => Dtype::F64,
            (Rule::Double, _) => Dtype::F64,
            (Rule::Compare, Dtype::Bool) if matches!(self, Ufunc::Equal | Ufunc::NotEqual) => {
                common
            }
            (Rule::Compare, _) => {
                return Ok((if common.is_float() { common } else { Dtype::I64 }, Dtype::Bool));
            }
            (Rule::Logical, _) => Dtype::Bool,
            _ => common,
        };
        Ok((inner, inner))
    }

    /// Applies the function, broadcasting the operands.
    pub fn apply(self, operands: &[&TracedArray]) -> Result<TracedArray> {
        if operands.len() != self.arity() {
            fail!(Type, "{} takes {} operands, not {}", self.name(), self.arity(), operands.len());
        }
        let (inner, outer) = self.resolve(operands)?;
        let divide: Divide = match !inner.is_float() && self.divides_many(operands)? {
            true => divide_as_floats,
            false => |a, b| a / b,
        };
        elementwise(operands, outer, |x| {
            let x: SmallVec<[Val; 2]> =
                x.iter().zip(operands).map(|(&x, operand)| convert(x, operand, inner)).collect();
            outer.wrap(self.sharing_ties(self.formula_with(&x, divide), &x))
        })
    }

    /// Whether this divides a large array at run time. Other quotients stay plain, so that they fold.
    fn divides_many(self, operands: &[&TracedArray]) -> Result<bool> {
        use Ufunc::*;
        Ok(matches!(self, FloorDivide | Remainder | Fmod | Gcd | Lcm)
            && size(&broadcast_shapes(operands.iter().map(|x| x.shape()))?) > MAX_UNROLLED
            && !(operands[0].is_constant()? && operands[1].is_constant()?))
    }

    /// The `result` of a maximum or a minimum, with half of its slope for each side of a tie. A
    /// reduction has no such halves, since one element after another would take less.
    pub(crate) fn sharing_ties<'b>(self, result: Val<'b>, x: &[Val<'b>]) -> Val<'b> {
        let op = match self {
            _ if !result.element().is_float() => return result,
            Ufunc::Maximum | Ufunc::Fmax => Op::Larger,
            Ufunc::Minimum | Ufunc::Fmin => Op::Smaller,
            _ => return result,
        };
        result.with(result.builder.op(op, &[result.id, x[0].id, x[1].id]))
    }

    /// Applies the function as a Python operator does. On Python scalars alone the result is one
    /// too, and booleans count as integers. A division by zero is then a failure, and so is an
    /// integer that Python would widen.
    pub fn operate(self, operands: &[&TracedArray]) -> Result<TracedArray> {
        if !operands.iter().all(|operand| operand.weak) {
            return self.apply(operands);
        }
        let is_logic = self.rule() == Rule::Bits && self != Ufunc::Invert;
        let reciprocal = self == Ufunc::Power
            && operands[1].known()?.is_some_and(|power| power.iter().any(|bits| (bits as i64) < 0));
        let widen = |operand: &&TracedArray| match operand.dtype {
            _ if reciprocal => operand.astype(Dtype::F64),
            Dtype::Bool if !is_logic => operand.astype(Dtype::I64),
            dtype => operand.astype(dtype),
        };
        let widened: SmallVec<[TracedArray; 2]> =
            operands.iter().map(widen).collect::<Result<_>>()?;
        let result = self.apply(&widened.iter().collect::<SmallVec<[&TracedArray; 2]>>())?;
        let divides = matches!(self, Ufunc::Divide | Ufunc::FloorDivide | Ufunc::Remainder);
        if result.dtype != Dtype::I64 && !divides {
            return Ok(result.with_weak(true));
        }
        let range = self.unbounded_range(&widened)?;
        let fitted = |end: i128| end.clamp(i64::MIN.into(), i64::MAX.into());
        if range.is_some_and(|(low, high)| (fitted(low), fitted(high)) == (low, high)) {
            return Ok(result.with_weak(true));
        }
        let operands: Vec<&TracedArray> = widened.iter().chain([&result]).collect();
        let checked = elementwise(&operands, result.dtype, |x| {
            let (result, real) = (x[x.len() - 1], |k: usize| x[k].cast(Element::F64));
            let fits = |estimate: Val| estimate.abs().lt(2f64.powi(63)).id;
            let fits = match self {
                _ if divides => return result.require(x[1].ne(0), Fault::ZeroDivision),
                // A sum has wrapped around if its sign is that of neither term.
                Ufunc::Add => ((x[0] ^ result) & (x[1] ^ result)).ge(0).id,
                Ufunc::Subtract => ((x[0] ^ x[1]) & (x[0] ^ result)).ge(0).id,
                Ufunc::Multiply | Ufunc::Power => fits(self.formula(&[real(0), real(1)])),
                Ufunc::LeftShift => fits(real(0) * real(1).min(64.0).apply(Op::Exp2)),
                _ => return result,
            };
            result.require(result.with(fits), Fault::WideInteger)
        })?;
        if let (Some((low, high)), Ufunc::Add | Ufunc::Subtract) = (range, self) {
            checked.promise_range(fitted(low) as i64, fitted(high) as i64)?;
        }
        Ok(checked.with_weak(true))
    }
}

fn is_bool(x: Val) -> bool {
    x.element() == Element::Bool
}

fn constant(x: Val) -> Option<f64> {
    if let Node::Const(element, bits) = x.builder.node(x.id) {
        Some(element.decode(bits))
    } else {
        None
    }
}

fn or_nan<'b>(condition: Val<'b>, x: Val<'b>) -> Val<'b> {
    if x.element().is_float() { condition | x.ne(x) } else { condition }
}

/// By `copysign`, which an integrator sees as a switch.
fn sign_bit(x: Val) -> Val {
    x.like(1.0).copysign(x).lt(0.0)
}

fn whole(rounding: Op, x: Val) -> Val {
    if x.element().is_float() { x.apply(rounding) } else { x }
}

fn absolute(x: Val) -> Val {
    match x.element() {
        Element::Bool => x,
        Element::I64 => x.max(-x),
        _ => x.abs(),
    }
}

/// Processors divide floats across lanes, but integers one by one. Where the dividend fits a float's
/// significand, rounding cannot carry the quotient to the next integer.
fn divide_as_floats<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    let (top, bottom) = (a.cast(Element::F64), b.cast(Element::F64));
    let is_rare = top.abs().ge(top.threshold(2f64.powi(53), 2f64.powi(24))) | b.eq(0);
    let usual = is_rare.select(top.like(0.0), top / bottom).cast(Element::I64);
    is_rare.patch([usual], &[a, b], |x| [x[0] / x[1]])[0]
}

fn fmod<'b>(a: Val<'b>, b: Val<'b>, divide: Divide) -> Val<'b> {
    if a.element().is_float() {
        a.apply2(Op::Fmod, b)
    } else {
        b.eq(0).select(b, a - divide(a, b) * b)
    }
}

/// The quotient rounded down, and the remainder with the sign of the divisor.
fn divmod<'b>(a: Val<'b>, b: Val<'b>, divide: Divide) -> (Val<'b>, Val<'b>) {
    let whole = (!a.element().is_float()).then(|| divide(a, b));
    let truncated = whole.map_or_else(|| a.apply2(Op::Fmod, b), |q| b.eq(0).select(b, a - q * b));
    let overshot = truncated.ne(0) & (truncated.lt(0) ^ b.lt(0));
    let remainder = overshot.select(truncated + b, truncated);
    if let Some(whole) = whole {
        return (whole - overshot.cast(Element::I64), remainder);
    }
    let quotient = ((a - truncated) / b - overshot.cast(a.element())).rint();
    let quotient =
        b.eq(0).select(a / b, quotient.eq(0).select(a.like(0.0).copysign(a / b), quotient));
    // A zero remainder takes the divisor's sign too, by additions that keep its derivative.
    (quotient.detach(), b.lt(0).select(-(0.0 - remainder), remainder + 0.0))
}

fn power<'b>(base: Val<'b>, exponent: Val<'b>) -> Val<'b> {
    let by_squaring = |count: u64| {
        let square = |product: Val<'b>, bit: u32| {
            if count >> bit & 1 == 1 { product * product * base } else { product * product }
        };
        (0..u64::BITS - count.leading_zeros()).rev().fold(base.like(1.0), square)
    };
    match (base.element().is_float(), constant(exponent)) {
        (true, Some(0.5)) => base.sqrt(),
        (true, Some(count @ 0.0..=8.0)) if count.fract() == 0.0 => by_squaring(count as u64),
        (true, Some(count @ -4.0..0.0)) if count.fract() == 0.0 => 1.0 / by_squaring(-count as u64),
        (true, _) => base.pow(exponent),
        (false, Some(count @ 0.0..1e15)) => by_squaring(count as u64),
        (false, _) => {
            let square = |product: Val<'b>, bit: i64| {
                product * product * (exponent >> bit & 1).ne(0).select(base, 1)
            };
            (0..63).rev().fold(base.like(1.0), square).require(exponent.ge(0), Fault::NegativePower)
        }
    }
}

fn gcd<'b>(a: Val<'b>, b: Val<'b>, divide: Divide) -> Val<'b> {
    let scope = arbelos_ir::Scope::new(a.builder);
    let [_, larger, smaller] = [b.ne(0), a, b].map(|start| scope.val(scope.bind(start.id)));
    let remainder = fmod(larger, smaller, divide);
    let next = [remainder.ne(0).id, smaller.id, remainder.id];
    absolute(a.with(scope.close(arbelos_ir::StepKind::While, &next)[1]))
}

fn log_add_exp<'b>(a: Val<'b>, b: Val<'b>, exp: Op, scale: f64) -> Val<'b> {
    // A detached comparison is no switch to an integrator, and the function is smooth.
    let is_less = a.detach().lt(b.detach());
    let (high, low) = (is_less.select(b, a), is_less.select(a, b));
    // Equal infinities have no difference.
    let is_infinite = a.eq(b) & a.detach().abs().eq(f64::INFINITY);
    is_infinite.select(a + LN_2, high + (low - high).apply(exp).apply(Op::Log1p) * scale)
}

/// Written so that neither the value nor its derivative overflows.
fn expit(x: Val) -> Val {
    let is_negative = x.detach().lt(0.0);
    let small = is_negative.select(x, -x).apply(Op::Exp);
    is_negative.select(small, 1.0) / (small + 1.0)
}

fn logit(p: Val) -> Val {
    (p.detach() - 0.5)
        .abs()
        .lt(0.2)
        .select(2.0 * (2.0 * (p - 0.5)).apply(Op::Atanh), (p / (1.0 - p)).apply(Op::Log))
}

fn xlogy<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let log = y.apply(Op::Log);
    (x.eq(0.0) & y.eq(y) & !log.abs().lt(f64::INFINITY)).select(x.like(0.0), x * log)
}

/// `value`, with the derivative of `x` where that is finite.
fn moving_with<'b>(x: Val<'b>, value: Val<'b>) -> Val<'b> {
    value.detach() - x.abs().lt(f64::INFINITY).select(x.detach() - x, 0.0)
}

fn next_after<'b>(x: Val<'b>, towards: Val<'b>) -> Val<'b> {
    // The gap beside a normal number is in its last place; below that it is the smallest number.
    let (last_place, smallest) = match x.element() {
        Element::F32 => (1 << 29, f32::from_bits(1).into()),
        _ => (1, f64::from_bits(1)),
    };
    let (wide, target) = (x.cast(Element::F64), towards.cast(Element::F64));
    let step = (wide.lt(target) ^ wide.lt(0.0))
        .select(wide.bits() + last_place, wide.bits() - last_place)
        .reinterpret();
    let largest =
        wide.like(if last_place == 1 { f64::MAX } else { f32::MAX.into() }).copysign(wide);
    let tiny = (wide + wide.like(smallest).copysign(target - wide))
        .copysign(wide.eq(0.0).select(target, wide));
    let moved = wide
        .abs()
        .eq(f64::INFINITY)
        .select(largest, (wide.ne(0.0) & (step - wide).abs().ge(smallest)).select(step, tiny));
    (x.ne(x) | towards.ne(towards))
        .select(x + towards, x.eq(towards).select(towards, moved.cast(x.element())))
        .detach()
}

fn spacing(x: Val) -> Val {
    (next_after(x, x.lt(0.0).select(x.like(f64::NEG_INFINITY), f64::INFINITY)) - x).detach()
}
