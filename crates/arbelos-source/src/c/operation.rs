//! Each scalar operation in C.

use arbelos_ir::{Element, Op, Result, fail};

use super::code::words;
use super::scalar::{Level, Range, Scalar, c_type};

/// The functions that operations call. `REAL` and `F` stand for a type and its suffix.
const HELPERS: &[(&str, &str)] = &[
    (
        "ab_is_absentF",
        "/* A derivative that is absent, as on a branch not taken, is -0. */\nstatic bool ab_is_absentF(REAL x) { return x == 0 && signbit(x); }",
    ),
    ("ab_sech2F", "static REAL ab_sech2F(REAL x) { const REAL s = 1 / coshF(x); return s * s; }"),
    (
        "ab_truncateF",
        "static int64_t ab_truncateF(REAL x) { return fabsF(x) < 9223372036854775808.0F ? (int64_t)x : INT64_MIN; }",
    ),
    (
        "ab_polygammaF",
        "static REAL ab_polygammaF(REAL x, REAL order)\n{\n    /* The recurrence moves x to where the asymptotic series holds. */\n    static const REAL bernoulli[7] = {1.0F / 6, -1.0F / 30, 1.0F / 42, -1.0F / 30, 5.0F / 66, -691.0F / 2730, 7.0F / 6};\n    REAL sum = 0, factorial = 1, term;\n    int k;\n    if (x < -1e6F) return (REAL)NAN;\n    for (; x < 20; x += 1) sum += powF(x, -order - 1);\n    for (k = 2; k <= order; k++) factorial *= (REAL)k;\n    term = powF(x, -order);\n    sum += term / (2 * x) + (order > 0 ? term / order : -logF(x));\n    for (k = 1; k <= 7; k++) {\n        const REAL twice = (REAL)(2 * k);\n        term *= (k > 1 ? order + twice - 2 : 1) * (order + twice - 1) / ((twice - 1) * twice * x * x);\n        sum += bernoulli[k - 1] * term;\n    }\n    return fmodF(order, 2) == 0 ? -factorial * sum : factorial * sum;\n}",
    ),
    (
        "ab_divide",
        "static int64_t ab_divide(int64_t a, int64_t b) { return b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b; }",
    ),
    (
        "ab_shift_left",
        "static int64_t ab_shift_left(int64_t a, int64_t b) { return (uint64_t)b < 64 ? (int64_t)((uint64_t)a << b) : 0; }",
    ),
    (
        "ab_shift_right",
        "static int64_t ab_shift_right(int64_t a, int64_t b) { return (uint64_t)b < 64 ? (int64_t)((uint64_t)a >> b) : 0; }",
    ),
    (
        "ab_to_bits",
        "static int64_t ab_to_bits(double x) { union { double x; int64_t bits; } both; both.x = x; return both.bits; }",
    ),
    (
        "ab_from_bits",
        "static double ab_from_bits(int64_t bits) { union { double x; int64_t bits; } both; both.bits = bits; return both.x; }",
    ),
];

/// The definitions of the helpers that `code` calls.
pub(super) fn helpers(code: &str) -> String {
    let called: rustc_hash::FxHashSet<&str> =
        words(code).filter(|word| word.starts_with("ab_")).collect();
    let mut text = String::new();
    for (name, definition) in HELPERS {
        for (real, suffix) in
            [("double", ""), ("float", "f")].into_iter().take(1 + usize::from(name.ends_with('F')))
        {
            if called.contains(&name.replace('F', suffix)[..]) {
                text += &format!("{}\n\n", definition.replace("REAL", real).replace('F', suffix));
            }
        }
    }
    text
}

fn infix(x: &[Scalar], symbol: &str, level: Level, element: Element) -> Scalar {
    let levels = match level {
        Level::Product => [Level::Product, Level::Prefix],
        Level::Sum => [Level::Sum, Level::Product],
        _ => [Level::Sum; 2],
    };
    Scalar::new(format!("{} {symbol} {}", x[0].at(levels[0]), x[1].at(levels[1])), level, element)
}

fn call(name: &str, x: &[Scalar], element: Element) -> Scalar {
    let args: Vec<&str> = x.iter().map(|x| &x.text[..]).collect();
    Scalar::new(format!("{name}({})", args.join(", ")), Level::Call, element)
}

/// `value`, whose C type is wide if any of `x` is, in the type that suits `range`.
fn ranged(value: Scalar, x: &[Scalar], range: Range) -> Scalar {
    match (range.is_narrow(), x.iter().all(|x| x.range.is_narrow())) {
        (true, false) => {
            Scalar::integer(format!("(int32_t){}", value.at(Level::Prefix)), Level::Prefix, range)
        }
        _ => Scalar { range, ..value },
    }
}

fn arithmetic(x: &[Scalar], symbol: &str, level: Level, exact: fn(i128, i128) -> i128) -> Scalar {
    let (Range(a, b), Range(c, d)) = (x[0].range, x[1].range);
    let range = Range::of([exact(a, c), exact(a, d), exact(b, c), exact(b, d)]);
    if !range.is_within(Range::ALL) {
        let [a, b] = [0, 1].map(|k| x[k].at(Level::Prefix));
        return Scalar::integer(
            format!("(int64_t)((uint64_t){a} {symbol} (uint64_t){b})"),
            Level::Prefix,
            Range::ALL,
        );
    }
    if range.is_narrow() || !x[1].range.is_narrow() {
        return ranged(infix(x, symbol, level, Element::I64), x, range);
    }
    let first = Scalar::integer(
        x[0].wide(level),
        if x[0].range.is_narrow() { Level::Prefix } else { x[0].level.min(level) },
        Range::ALL,
    );
    Scalar { range, ..infix(&[first, x[1].clone()], symbol, level, Element::I64) }
}

fn bitwise(op: Op, x: &[Scalar]) -> Scalar {
    let symbol = if op == Op::And {
        "&"
    } else if op == Op::Or {
        "|"
    } else {
        "^"
    };
    let text = format!("{} {symbol} {}", x[0].at(Level::Prefix), x[1].at(Level::Prefix));
    let masks = x.iter().filter(|x| op == Op::And && x.range.0 >= 0).map(|x| Range(0, x.range.1));
    let all = if x.iter().all(|x| x.range.is_narrow()) {
        Range(i32::MIN.into(), i32::MAX.into())
    } else {
        Range::ALL
    };
    ranged(
        Scalar::integer(text, Level::Loose, all),
        x,
        masks
            .min_by_key(|range| range.1)
            .filter(|mask| mask.is_narrow() || !all.is_narrow())
            .unwrap_or(all),
    )
}

fn truth(holds: bool) -> Scalar {
    Scalar::new(holds.to_string(), Level::Atom, Element::Bool)
}

fn comparison(op: Op, symbol: &str, x: &[Scalar], is_double: bool) -> Scalar {
    let (Range(a, b), Range(c, d)) = (x[0].range, x[1].range);
    let suffix = if is_double { "" } else { "f" };
    let of_bits = |first: usize, constant: i128| {
        x[first].bits_of.as_deref().filter(|_| x[1 - first].range == Range(constant, constant))
    };
    match (op, of_bits(0, 0), of_bits(0, Range::ALL.0).or(of_bits(1, Range::ALL.0))) {
        (Op::Lt, Some(float), _) => {
            Scalar::new(format!("signbit({}) != 0", float.text), Level::Loose, Element::Bool)
        }
        (Op::Ne, _, Some(float)) => Scalar::new(
            format!("!ab_is_absent{suffix}({})", float.text),
            Level::Prefix,
            Element::Bool,
        ),
        _ if x[0].element.is_float() => infix(x, symbol, Level::Loose, Element::Bool),
        // Compilers warn of a comparison whose result is plain.
        _ if x[0].text == x[1].text => truth(matches!(op, Op::Le | Op::Eq)),
        _ if b < c || (b == c && op == Op::Le) => truth(op != Op::Eq),
        _ if a > d || (a == d && op == Op::Lt) => truth(op == Op::Ne),
        _ => infix(x, symbol, Level::Loose, Element::Bool),
    }
}

/// The operation on these operands. A select is lazy, and nothing else has an effect.
pub(super) fn print(op: Op, x: &[Scalar], is_double: bool) -> Result<Scalar> {
    let last = x[x.len() - 1].element;
    let (element, is_integer) = (op.result(last), last == Element::I64);
    let suffix = if c_type(last, Range::ALL, is_double) == "float" { "f" } else { "" };
    let libm = |name: &str| call(&format!("{name}{suffix}"), x, element);
    let prefix = |symbol: &str| {
        Scalar::new(format!("{symbol}{}", x[0].at(Level::Call)), Level::Prefix, element)
    };
    let inexpressible = || {
        fail!(
            Codegen,
            "`{}` works on the bits of a double, so it cannot be exported in single precision",
            op.name()
        )
    };
    let found = match op {
        Op::Add if is_integer => arithmetic(x, "+", Level::Sum, |a, b| a + b),
        Op::Sub if is_integer => arithmetic(x, "-", Level::Sum, |a, b| a - b),
        Op::Mul if is_integer => arithmetic(x, "*", Level::Product, |a, b| a * b),
        Op::Neg if is_integer => {
            arithmetic(&[Scalar::count(0), x[0].clone()], "-", Level::Sum, |a, b| a - b)
        }
        Op::Div if is_integer && x[1].range.0 > 0 => {
            arithmetic(x, "/", Level::Product, |a, b| a / b)
        }
        Op::Div if is_integer => call("ab_divide", x, element),
        Op::Add => infix(x, "+", Level::Sum, element),
        Op::Sub => infix(x, "-", Level::Sum, element),
        Op::Mul => infix(x, "*", Level::Product, element),
        Op::Div => infix(x, "/", Level::Product, element),
        Op::Neg => prefix("-"),
        Op::Lt => comparison(op, "<", x, is_double),
        Op::Le => comparison(op, "<=", x, is_double),
        Op::Eq => comparison(op, "==", x, is_double),
        Op::Ne => comparison(op, "!=", x, is_double),
        Op::Select => {
            let [holds, yes, no] = [0, 1, 2].map(|k| x[k].at(Level::Sum));
            Scalar {
                range: x[1].range.join(x[2].range),
                ..Scalar::new(format!("{holds} ? {yes} : {no}"), Level::Loose, element)
            }
        }
        Op::And | Op::Or | Op::Xor if is_integer => bitwise(op, x),
        Op::And => infix(x, "&&", Level::Loose, element),
        Op::Or => infix(x, "||", Level::Loose, element),
        Op::Xor if x[0].text == x[1].text => truth(false),
        Op::Xor => Scalar::new(
            format!("{} != {}", x[0].at(Level::Call), x[1].at(Level::Call)),
            Level::Loose,
            element,
        ),
        Op::Not if is_integer => {
            Scalar { range: Range(!x[0].range.1, !x[0].range.0), ..prefix("~") }
        }
        Op::Not => prefix("!"),
        Op::Shl => call("ab_shift_left", x, element),
        Op::Shr => call("ab_shift_right", x, element),
        Op::ToF64 | Op::ToF32 if !is_double && !is_integer => Scalar { element, ..x[0].clone() },
        Op::ToF64 | Op::ToF32 => prefix(&format!("({})", c_type(element, Range::ALL, is_double))),
        Op::ToI64 => libm("ab_truncate"),
        Op::ToBits => {
            Scalar { bits_of: Some(Box::new(x[0].clone())), ..call("ab_to_bits", x, element) }
        }
        Op::FromBits if is_double => call("ab_from_bits", x, element),
        Op::FromBits => return inexpressible(),
        // Only an expanded sine has it, and so only a GPU's kernel.
        Op::LongReduce => call("ab_long_reduce", x, element),
        Op::Detach
        | Op::ByPrecision
        | Op::Larger
        | Op::Smaller
        | Op::Norm
        | Op::Saturated
        | Op::Recorded
        | Op::Gap
        | Op::Cusp
        | Op::Limit
        | Op::CuspLimit
        | Op::GapRate
        | Op::SpreadRate
        | Op::Residue
        | Op::Stationary
        | Op::Opening
        | Op::RootOpening
        | Op::Unknown
        | Op::Sealed
        | Op::Held => x[0].clone(),
        Op::Abs => libm("fabs"),
        Op::LongFmod => libm("fmod"),
        Op::LogGamma => libm("lgamma"),
        Op::Sech2 => libm("ab_sech2"),
        Op::Polygamma => libm("ab_polygamma"),
        Op::Sqrt
        | Op::Fma
        | Op::CopySign
        | Op::Floor
        | Op::Ceil
        | Op::Trunc
        | Op::Rint
        | Op::Fmod
        | Op::Exp
        | Op::Exp2
        | Op::Expm1
        | Op::Log
        | Op::Log2
        | Op::Log10
        | Op::Log1p
        | Op::Pow
        | Op::Cbrt
        | Op::Hypot
        | Op::Sin
        | Op::Cos
        | Op::Tan
        | Op::Asin
        | Op::Acos
        | Op::Atan
        | Op::Atan2
        | Op::Sinh
        | Op::Cosh
        | Op::Tanh
        | Op::Asinh
        | Op::Acosh
        | Op::Atanh
        | Op::Erf
        | Op::Erfc => libm(op.name()),
    };
    if !is_double && op != Op::ToBits && found.text.contains("ab_to_bits") {
        return inexpressible();
    }
    Ok(found)
}
