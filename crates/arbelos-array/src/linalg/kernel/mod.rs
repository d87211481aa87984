//! The routines as scalar IR, for small matrices. Nothing here is ever differentiated.

mod elimination;
mod householder;
mod jacobi;
pub(super) mod looped;

use arbelos_ir::{Op, Val};

use super::routine::Routine;

/// A matrix as its rows or as its columns.
type Lines<'b> = Vec<Vec<Val<'b>>>;

/// The elements of a routine's results, from those of its arguments, which start with a matrix of
/// `m` rows.
pub(super) fn build<'b>(routine: Routine, m: usize, args: &[Vec<Val<'b>>]) -> Vec<Val<'b>> {
    let a = split(&args[0], m);
    match (routine, args) {
        (Routine::Lu, _) => elimination::lu(a),
        (Routine::Cholesky | Routine::UncheckedCholesky, _) => {
            elimination::cholesky(a, routine == Routine::Cholesky).concat()
        }
        (Routine::Solve(system), [_, factors, swaps, b]) => {
            elimination::solve_lu(system, split(factors, m), swaps, split(b, m)).concat()
        }
        (Routine::Solve(system), [_, b]) => {
            elimination::solve_lower(system, &a, split(b, m)).concat()
        }
        (Routine::Qr(kept), _) => {
            let (q, r) = householder::qr(transposed(&a), kept);
            [transposed(&q).concat(), transposed(&r)[..kept].concat()].concat()
        }
        (Routine::Eigh, _) => {
            let (values, vectors) = jacobi::eigh(&a);
            [values, transposed(&vectors).concat()].concat()
        }
        (Routine::Svd(kept), _) => {
            let (u, s, v) = jacobi::svd(&transposed(&a), kept);
            [transposed(&u).concat(), s, transposed(&v).concat()].concat()
        }
        _ => unreachable!("{routine:?} is for large matrices"),
    }
}

fn split<'b>(elements: &[Val<'b>], lines: usize) -> Lines<'b> {
    elements.chunks(elements.len() / lines).map(<[Val]>::to_vec).collect()
}

fn transposed<'b>(lines: &Lines<'b>) -> Lines<'b> {
    (0..lines[0].len()).map(|k| lines.iter().map(|line| line[k]).collect()).collect()
}

/// The first `count` columns of the identity, as constants beside `any` float.
fn identity(any: Val<'_>, len: usize, count: usize) -> Lines<'_> {
    (0..count).map(|j| (0..len).map(|i| any.like(f64::from(i == j))).collect()).collect()
}

/// Combines values in pairs, which keeps the chain of dependent operations short.
fn combine<'b>(
    values: impl Iterator<Item = Val<'b>>,
    with: fn(Val<'b>, Val<'b>) -> Val<'b>,
) -> Val<'b> {
    let mut values: Vec<Val> = values.collect();
    while values.len() > 1 {
        values = values.chunks(2).filter_map(|pair| pair.iter().copied().reduce(with)).collect();
    }
    values[0]
}

fn dot<'b>(x: &[Val<'b>], y: &[Val<'b>]) -> Val<'b> {
    combine(x.iter().zip(y).map(|(&x, &y)| x * y), |a, b| a + b)
}

/// A power of two near the largest magnitude, and its reciprocal. Scaling by them is exact. Single
/// precision has other bits, and takes the magnitude itself.
pub(super) fn magnitude<'b>(values: &[Val<'b>]) -> (Val<'b>, Val<'b>) {
    let largest = combine(values.iter().map(|value| value.abs()), Val::max);
    // Unlike `max`, the comparison turns a NaN into a number.
    let least = largest.threshold(1e-300, 1e-36);
    let bounded = largest.gt(least).select(largest, least).min(largest.threshold(1e300, 1e36));
    let exponent = bounded.bits() & f64::INFINITY.to_bits() as i64;
    let twice_bias = exponent.with(exponent.builder.int(2 * 1f64.to_bits() as i64));
    let (scale, reciprocal) = (exponent.reinterpret(), (twice_bias - exponent).reinterpret());
    (scale.apply2(Op::ByPrecision, bounded), reciprocal.apply2(Op::ByPrecision, 1.0 / bounded))
}

fn scaled<'b>(values: &[Val<'b>], factor: Val<'b>) -> Vec<Val<'b>> {
    values.iter().map(|&value| value * factor).collect()
}

/// Exchanges two lines from position `from` on, where `condition` holds.
fn exchange<'b>(lines: &mut Lines<'b>, [p, q]: [usize; 2], from: usize, condition: Val<'b>) {
    for k in from..lines[p].len() {
        let (first, second) = (lines[p][k], lines[q][k]);
        (lines[p][k], lines[q][k]) =
            (condition.select(second, first), condition.select(first, second));
    }
}
