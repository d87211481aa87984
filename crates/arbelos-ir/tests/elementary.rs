//! The elementary functions against the standard library, C99's Annex F and mpmath.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI};

use arbelos_ir::Op::*;
use arbelos_ir::{Builder, Element, Op, Type};
use fastrand::Rng;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

type Reference = fn(f64, f64) -> f64;

/// The functions that the standard library takes from C. Its inverse hyperbolic functions are its
/// own, and less accurate.
const STANDARD: &[(Op, Reference)] = &[
    (Exp, |x, _| x.exp()),
    (Exp2, |x, _| x.exp2()),
    (Expm1, |x, _| x.exp_m1()),
    (Log, |x, _| x.ln()),
    (Log2, |x, _| x.log2()),
    (Log10, |x, _| x.log10()),
    (Log1p, |x, _| x.ln_1p()),
    (Pow, f64::powf),
    (Cbrt, |x, _| x.cbrt()),
    (Hypot, f64::hypot),
    (Fmod, |x, y| x % y),
    (Sin, |x, _| x.sin()),
    (Cos, |x, _| x.cos()),
    (Tan, |x, _| x.tan()),
    (Asin, |x, _| x.asin()),
    (Acos, |x, _| x.acos()),
    (Atan, |x, _| x.atan()),
    (Atan2, f64::atan2),
    (Sinh, |x, _| x.sinh()),
    (Cosh, |x, _| x.cosh()),
    (Tanh, |x, _| x.tanh()),
];

fn evaluate_as(element: Element, op: Op, operands: &[f64]) -> f64 {
    let bits = std::array::from_fn(|k| operands.get(k).map_or(0, |&x| element.encode(x)));
    element.decode(op.evaluate(element, bits))
}

fn evaluate(op: Op, operands: &[f64]) -> f64 {
    evaluate_as(Element::F64, op, operands)
}

/// The steps from one float to another; the most possible if they differ in sign or in kind.
fn distance(a: f64, b: f64) -> u64 {
    match (a.is_nan(), b.is_nan()) {
        (true, true) => 0,
        _ if a.is_finite() != b.is_finite() || a.is_nan() || b.is_nan() => u64::MAX,
        _ if a.is_sign_negative() != b.is_sign_negative() => u64::MAX,
        _ => a.to_bits().abs_diff(b.to_bits()),
    }
}

#[track_caller]
fn assert_within(steps: u64, op: Op, operands: &[f64], expected: f64) {
    let found = evaluate(op, operands);
    assert!(
        distance(found, expected) <= steps,
        "{op:?}{operands:?} is {found:e}, not {expected:e}"
    );
}

/// Our error and the C library's together. Some libraries' cube roots are 3 ulp out.
fn tolerance(op: Op) -> u64 {
    match op {
        Fmod => 0,
        Cbrt => 4,
        Sinh | Cosh | Tanh | Log10 => 3,
        _ => 2,
    }
}

/// A float of either sign: any at all, one of ordinary size, or one close to 1.
fn sample(rng: &mut Rng) -> f64 {
    let magnitude = match rng.u8(..6) {
        0 => f64::from_bits(rng.u64(..INF.to_bits())),
        1 => f64::from_bits(rng.u64(..1 << 53)),
        2 => (rng.f64() * 110.0 - 60.0).exp2(),
        3 => 1.0 + (rng.f64() - 0.5) * (rng.f64() * -52.0).exp2(),
        4 => rng.f64() * 800.0,
        _ => rng.f64() * 4.0,
    };
    if rng.bool() { magnitude } else { -magnitude }
}

#[test]
fn results_agree_with_the_standard_library() {
    let mut rng = Rng::with_seed(1);
    for &(op, reference) in STANDARD {
        for _ in 0..20_000 {
            let (x, y) = (sample(&mut rng), sample(&mut rng));
            assert_within(tolerance(op), op, &[x, y], reference(x, y));
        }
    }
}

#[test]
fn edges_of_the_range_agree_with_the_standard_library() {
    let odd = 2f64.powi(53) - 1.0;
    let edges = [0.0, 5e-324, f64::MIN_POSITIVE, 0.5, 1.0, 2.0, 2.5, 3.0, odd, odd + 1.0, 1e300];
    let edges = edges.into_iter().chain([f64::MAX, INF, NAN]).flat_map(|x| [x, -x]);
    for &(op, reference) in STANDARD {
        for (x, y) in edges.clone().flat_map(|x| edges.clone().map(move |y| (x, y))) {
            let expected = reference(x, y);
            let steps = if expected == 0.0 || expected.abs() == 1.0 { 0 } else { tolerance(op) };
            assert_within(steps, op, &[x, y], expected);
        }
    }
}

#[test]
fn pow_is_accurate_up_to_overflow_and_underflow() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..20_000 {
        let x = sample(&mut rng);
        let y = (rng.f64() * 1460.0 - 748.0) / x.abs().ln();
        let y = if x < 0.0 { y.round() } else { y };
        assert_within(2, Pow, &[x, y], x.powf(y));
    }
}

#[test]
fn angles_near_a_multiple_of_a_right_angle_keep_their_digits() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..10_000 {
        let x = (rng.f64() * 44.0).exp2().round() * FRAC_PI_2;
        assert_within(2, Sin, &[x], x.sin());
        assert_within(2, Cos, &[x], x.cos());
        assert_within(2, Tan, &[x], x.tan());
    }
}

#[test]
fn fmod_is_exact_where_the_quotient_rounds_up() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..10_000 {
        let y = sample(&mut rng);
        let multiple = y * (rng.f64() * 56.0).exp2().round();
        for x in [multiple.next_down(), multiple, multiple.next_up()] {
            assert_within(0, Fmod, &[x, y], x % y);
        }
    }
}

#[test]
fn special_values_are_those_of_annex_f_and_scipy() {
    let cases: &[(Op, &[[f64; 2]])] = &[
        (Asinh, &[[0.0, 0.0], [-0.0, -0.0], [-5e-324, -5e-324], [INF, INF], [-INF, -INF]]),
        (Acosh, &[[1.0, 0.0], [INF, INF], [0.5, NAN], [0.0, NAN], [-2.0, NAN], [-INF, NAN]]),
        (Atanh, &[[0.0, 0.0], [-0.0, -0.0], [1.0, INF], [-1.0, -INF], [1.5, NAN], [-INF, NAN]]),
        (Sech2, &[[0.0, 1.0], [-0.0, 1.0], [400.0, 0.0], [-1e300, 0.0], [INF, 0.0], [-INF, 0.0]]),
        (Erf, &[[0.0, 0.0], [-0.0, -0.0], [6.0, 1.0], [INF, 1.0], [-INF, -1.0]]),
        (Erfc, &[[0.0, 1.0], [-0.0, 1.0], [28.0, 0.0], [INF, 0.0], [-INF, 2.0]]),
        (LogGamma, &[[1.0, 0.0], [2.0, 0.0], [0.0, INF], [-0.0, INF], [-3.0, INF]]),
        (LogGamma, &[[f64::MAX, INF], [-1e300, INF], [INF, INF], [-INF, INF]]),
        (Acos, &[[1.0, 0.0], [0.0, FRAC_PI_2], [-1.0, PI]]),
        (Asin, &[[1.0, FRAC_PI_2], [-1.0, -FRAC_PI_2]]),
        (Atan, &[[1.0, FRAC_PI_4], [INF, FRAC_PI_2], [-INF, -FRAC_PI_2]]),
    ];
    for &(op, pairs) in cases {
        pairs.iter().for_each(|&[x, expected]| assert_within(0, op, &[x], expected));
    }
    let binary: &[(Op, &[[f64; 3]])] = &[
        (Atan2, &[[0.0, -0.0, PI], [-0.0, 0.0, -0.0], [-1.0, 0.0, -FRAC_PI_2], [-1.0, -INF, -PI]]),
        (Atan2, &[[INF, INF, FRAC_PI_4], [INF, -INF, 3.0 * FRAC_PI_4]]),
        (Hypot, &[[INF, NAN, INF], [NAN, -INF, INF], [-0.0, -0.0, 0.0]]),
        (Pow, &[[NAN, 0.0, 1.0], [1.0, NAN, 1.0], [-1.0, INF, 1.0], [-0.0, -3.0, -INF]]),
        (Polygamma, &[[0.0, 0.0, -INF], [-0.0, 0.0, INF], [-2.0, 0.0, NAN], [INF, 0.0, INF]]),
        (Polygamma, &[[0.0, 1.0, INF], [-0.0, 2.0, -INF], [-2.0, 1.0, INF], [-2.0, 2.0, -INF]]),
        (Polygamma, &[[INF, 1.0, 0.0], [-INF, 0.0, NAN], [-INF, 1.0, NAN]]),
        (Polygamma, &[[1.0, -1.0, NAN], [1.0, 0.5, NAN], [1.0, 31.0, NAN], [1.0, NAN, NAN]]),
    ];
    for &(op, triples) in binary {
        triples.iter().for_each(|&[x, y, expected]| assert_within(0, op, &[x, y], expected));
    }
}

#[test]
fn a_nan_gives_a_nan_whatever_its_sign_and_payload() {
    for &op in Op::ALL.iter().filter(|op| op.is_elementary()) {
        for nan in [NAN, -NAN, f64::from_bits(u64::MAX), f64::from_bits(NAN.to_bits() | 0x7ff)] {
            assert_within(0, op, &[nan, 2.0], NAN);
        }
    }
}

#[test]
fn results_that_are_floats_are_exact() {
    let mut power = 5e-324;
    for k in (-1074..1024).map(f64::from) {
        assert_within(0, Exp2, &[k], power);
        assert_within(0, Pow, &[2.0, k], power);
        assert_within(0, Log2, &[power], k);
        power *= 2.0;
    }
    for k in -307..=308 {
        let power = format!("1e{k}").parse().unwrap();
        assert_within(0, Log10, &[power], k.into());
        assert_within((!(0..=22).contains(&k)).into(), Pow, &[10.0, k.into()], power);
    }
    for base in (-1000..=1000i64).filter(|base| base.abs() > 1) {
        let x = base as f64;
        for k in 0..=(1i64 << 53).ilog(base.abs()) {
            assert_within(0, Pow, &[x, k.into()], base.pow(k) as f64);
        }
        assert_within(0, Pow, &[x * x, 0.5], x.abs());
        assert_within(0, Cbrt, &[x * x * x], x);
        assert_within(0, Hypot, &[x * x - 1.0, 2.0 * x], x * x + 1.0);
    }
    let mut rng = Rng::with_seed(5);
    for x in std::iter::repeat_with(|| sample(&mut rng)).take(20_000) {
        assert_within(0, Pow, &[x, 1.0], x);
        assert_within(0, Hypot, &[x, 0.0], x.abs());
    }
}

#[test]
fn hard_cases_have_mpmaths_values() {
    let cases: &[(Op, &[f64], f64)] = &[
        (Exp, &[709.78], 1.7928227943945155e308),
        (Exp, &[-740.0], 4.2e-322),
        (Expm1, &[709.78], 1.7928227943945155e308),
        (Expm1, &[1e-15], 1.0000000000000007e-15),
        (Log, &[1e-310], -713.8013788281542),
        (Log, &[1.0000000000000002], 2.2204460492503128e-16),
        (Log1p, &[1.2e-16], 1.2e-16),
        (Pow, &[1.0000000000000002, 3e18], 1.98719262165461e289),
        (Pow, &[1.41, 2000.5], 3.257128308228427e298),
        (Pow, &[1e-310, -0.99], 7.943282347242788e306),
        (Pow, &[-0.7, 2001.0], -1.09945654393257e-310),
        (Cbrt, &[5e-324], 1.7031839360032603e-108),
        (Hypot, &[1e308, 1e308], 1.4142135623730951e308),
        (Hypot, &[3e-320, 5e-320], 5.831e-320),
        (Sin, &[1e22], -0.8522008497671888),
        (Sin, &[1.7976931348623157e308], 0.004961954789184062),
        (Cos, &[5.319372648326541e255], -4.687165924254628e-19),
        (Tan, &[5.319372648326541e255], -2.133485385753704e18),
        (Sin, &[45.553093477052], 1.0),
        (Cos, &[45.553093477052], -6.189806365883577e-19),
        (Sin, &[462757653.44890815], -5.435212255675521e-17),
        (Cos, &[462757653.44890815], 1.0),
        (Sin, &[563416747700.2246], 1.0),
        (Cos, &[563416747700.2246], 1.5011223641895818e-17),
        (Acos, &[0.9999999999999999], 1.4901161193847656e-08),
        (Atan2, &[1e-320, 3e-320], 0.3217505543966422),
        (Atan2, &[1.7e308, -1.6e308], 2.32590073027357),
        (Sinh, &[710.4], 1.6663642832806496e308),
        (Cosh, &[-710.4], 1.6663642832806496e308),
        (Tanh, &[18.4], 0.9999999999999998),
        (Sech2, &[0.3], 0.9151369618266292),
        (Sech2, &[-15.0], 3.743049187535369e-13),
        (Sech2, &[25.0], 7.714999391855671e-22),
        (Sech2, &[370.0], 1.675e-321),
        (Asinh, &[1e-07], 9.999999999999982e-08),
        (Asinh, &[-0.7], -0.6526665660823557),
        (Asinh, &[1.7e308], 710.4199840737882),
        (Acosh, &[1.0000000000000002], 2.1073424255447014e-08),
        (Acosh, &[2.5], 1.566799236972411),
        (Acosh, &[1.7e308], 710.4199840737882),
        (Atanh, &[1e-07], 1.0000000000000033e-07),
        (Atanh, &[-0.4], -0.42364893019360184),
        (Atanh, &[0.9999999999999999], 18.714973875118524),
        (Erf, &[1e-310], 1.1283791670955e-310),
        (Erf, &[0.3], 0.3286267594591274),
        (Erf, &[-0.99], -0.8385080695553698),
        (Erf, &[1.01], 0.8468104962282768),
        (Erf, &[4.0], 0.9999999845827421),
        (Erfc, &[-1.5], 1.9661051464753108),
        (Erfc, &[0.5], 0.4795001221869535),
        (Erfc, &[3.0], 2.209049699858544e-05),
        (Erfc, &[12.0], 1.3562611692059042e-64),
        (Erfc, &[26.0], 5.663192408856143e-296),
        (Erfc, &[27.0], 5.23705e-319),
        (LogGamma, &[1e-310], 713.8013788281542),
        (LogGamma, &[0.5], 0.5723649429247001),
        (LogGamma, &[1.0000001], -5.772155829918507e-08),
        (LogGamma, &[1.3], -0.10817480950786047),
        (LogGamma, &[1.9999999], -4.2278430309861296e-08),
        (LogGamma, &[2.6], 0.35741186354897986),
        (LogGamma, &[6.9], 6.3927444564055955),
        (LogGamma, &[7.0], 6.579251212010101),
        (LogGamma, &[1e305], 7.012884533631839e307),
        (LogGamma, &[-1e-310], 713.8013788281542),
        (LogGamma, &[-0.5], 1.2655121234846454),
        (LogGamma, &[-170.3], -706.7582817976472),
        (Polygamma, &[1e-300, 0.0], -9.999999999999999e299),
        (Polygamma, &[1.0, 0.0], -0.5772156649015329),
        (Polygamma, &[1.4616321449683622, 0.0], -9.241265521729427e-17),
        (Polygamma, &[7.9, 0.0], 2.002238487563571),
        (Polygamma, &[8.0, 0.0], 2.01564147795561),
        (Polygamma, &[1e300, 0.0], 690.7755278982137),
        (Polygamma, &[-0.3, 0.0], 2.113309779635399),
        (Polygamma, &[1.0, 1.0], 1.6449340668482264),
        (Polygamma, &[10000000000.0, 1.0], 1.00000000005e-10),
        (Polygamma, &[-7.25, 1.0], 19.61035453929327),
        (Polygamma, &[0.5, 2.0], -16.82879664423432),
        (Polygamma, &[-0.5, 2.0], -0.82879664423432),
        (Polygamma, &[-2.1, 3.0], 60014.1456082538),
        (Polygamma, &[12.0, 6.0], -5.120348656417772e-05),
        (Polygamma, &[25.0, 30.0], -1.7540147589844975e-11),
    ];
    for &(op, operands, expected) in cases {
        let steps = match op {
            Polygamma => 7 + 2 * operands[1] as u64,
            Sech2 | Erfc | LogGamma => 4,
            _ => 1,
        };
        assert_within(steps, op, operands, expected);
    }
}

#[test]
fn inverse_hyperbolic_functions_invert() {
    let mut rng = Rng::with_seed(6);
    for _ in 0..10_000 {
        let x = sample(&mut rng) % 700.0;
        assert_within(3, Asinh, &[x.sinh()], x);
        assert_within(3, Acosh, &[(x.abs() + 1.0).cosh()], x.abs() + 1.0);
        assert_within(4, Atanh, &[(x % 0.5).tanh()], x % 0.5);
    }
}

#[test]
fn gamma_functions_obey_their_recurrences() {
    let mut rng = Rng::with_seed(7);
    for _ in 0..2_000 {
        // These have few enough bits that adding 1 is exact.
        let x = (f64::from(rng.i32(-20_000..20_000)) + 0.5) / 1024.0;
        let check = |op: Op, n: f64, step: f64| {
            let (here, next) = (evaluate(op, &[x, n]), evaluate(op, &[x + 1.0, n]));
            let scale = here.abs().max(next.abs()).max(if x < 0.0 { 10.0 } else { 0.0 });
            assert!((next - here - step).abs() <= 1e-14 * scale, "{op:?}({x}, {n})");
        };
        check(LogGamma, 0.0, x.abs().ln());
        let mut step = 1.0 / x;
        for n in (0..4).map(f64::from) {
            check(Polygamma, n, step);
            step *= -(n + 1.0) / x;
        }
    }
}

#[test]
fn long_reduction_is_total() {
    let parts = |x: f64| [0.0, 1.0, 2.0].map(|part| evaluate(LongReduce, &[x, part]));
    assert_eq!(parts(-0.5), [0.0, -0.5, 0.0]);
    assert_eq!(parts(-FRAC_PI_2)[..2], [3.0, FRAC_PI_2.cos()]);
    assert!([INF, -INF, NAN].into_iter().flat_map(parts).all(f64::is_nan));
    for x in (0..2047).map(|exponent| f64::from_bits(exponent << 52 | 0xb_cdef_0123_4567)) {
        let [quadrant, r, low] = parts(x);
        let sine = [r.sin(), r.cos(), -r.sin(), -r.cos()][quadrant as usize];
        assert!(r.abs() <= FRAC_PI_4 && r + low == r && distance(sine, x.sin()) <= 2, "{x:e}");
    }
}

#[test]
fn single_precision_is_the_rounded_double() {
    let mut rng = Rng::with_seed(8);
    for &(op, reference) in STANDARD {
        for _ in 0..2_000 {
            let [x, y] = [(); 2].map(|_| f64::from(sample(&mut rng) as f32));
            let (found, expected) =
                (evaluate_as(Element::F32, op, &[x, y]), reference(x, y) as f32);
            assert_eq!(distance(found, expected.into()), 0, "{op:?}({x:e}, {y:e})");
        }
    }
}

#[test]
fn a_function_shares_work_with_its_derivative() {
    let count = |ops: &[Op]| {
        let b = Builder::new();
        let x = b.param(Type::scalar(Element::F64));
        let inline = |op: &Op| b.inline(op.expansion(Element::F64).unwrap(), &[x])[0];
        b.finish(&ops.iter().map(inline).collect::<Vec<_>>()).node_count()
    };
    for pair in [[Sin, Cos], [Tanh, Sech2], [Sinh, Cosh]] {
        assert!(count(&pair) < count(&pair[..1]) + 20, "{pair:?}");
    }
}
