//! The matrix exponential, by scaling, a Taylor polynomial and squaring.
//!
//! The polynomial needs products alone, which are quicker than a Padé approximant's solve. The
//! scaling follows from the norms of powers, as Al-Mohy and Higham advise. While it is squared, each
//! entry of the diagonal is held as its distance from 1 for as long as it is near 1. So a slow mode
//! keeps its digits however many squarings a fast one needs.

use arbelos_ir::Result;

use super::{MatrixRule, blocks, one_norm, plus_diagonal, product, rows, scalar};
use crate::TracedArray;
use crate::linalg::matrix::down;
use crate::linalg::stack::{each, order};
use crate::tensor::{Tensor, Tensors, Threshold, while_loop, wrap};

/// The polynomial is one of degree `STAGES` in the power `POWERS` of the matrix.
const POWERS: usize = 5;
const STAGES: usize = 4;
/// Up to this radius, the polynomial's backward error is below the unit roundoff.
const RADIUS: f64 = 1.4;
/// The powers of a matrix with entries up to this cannot overflow.
const MAX_ENTRY: Threshold = Threshold(1e55, 1e5);
/// This many halvings bring any finite matrix within that.
const MAX_HALVINGS: f64 = 900.0;

/// The exponential of each matrix.
pub fn expm(a: &TracedArray) -> Result<TracedArray> {
    let is_empty = order(a)? == 0;
    let body = |a: &[Tensor]| Ok(exponential([a[0].clone()]).to_vec());
    let [found] = each([a], |[a]| match is_empty {
        true => [a.clone()],
        false => wrap(MatrixRule::Exponential.step(std::slice::from_ref(a), body)),
    })?;
    Ok(found)
}

/// The derivative of the exponential at `a` in the direction `e`.
pub(super) fn frechet(a: &Tensor, e: &Tensor) -> Tensor {
    MatrixRule::Frechet.linear_step(std::slice::from_ref(a), e, |a, e| {
        Ok(exponential([a[0].clone(), e.clone()])[1].clone())
    })
}

/// [`frechet`] is the upper right block of the exponential of `[[a, e], [0, a]]`.
pub(super) fn frechet_tangent(
    a: &Tensor,
    e: &Tensor,
    [da, de]: [&Option<Tensor>; 2],
) -> Result<Tensor> {
    let (n, zero) = (rows(a), &a.full_like(0.0));
    let in_a = da.as_ref().map(|da| {
        frechet(&blocks([[a, e], [zero, a]]), &blocks([[da, zero], [zero, da]])).at((..n, n..))
    });
    let parts = in_a.into_iter().chain(de.as_ref().map(|de| frechet(a, de)));
    Ok(parts.reduce(|a, b| a + b).unwrap_or_else(|| zero.clone()))
}

/// A matrix, followed by its derivative in one direction if `N` is 2.
type Jet<const N: usize> = [Tensor; N];

fn times<const N: usize>(a: &Jet<N>, b: &Jet<N>) -> Jet<N> {
    std::array::from_fn(|k| match k {
        0 => product(&a[0], &b[0]),
        _ => product(&a[0], &b[k]) + product(&a[k], &b[0]),
    })
}

/// How often a matrix must be halved for the `norms` of its two `powers` to be within `limit`, and
/// the factor that this comes to. The few iterations take less time than a logarithm does.
fn halvings(norms: [Tensor; 2], powers: [usize; 2], limit: [Tensor; 2]) -> [Tensor; 2] {
    let [low, high] = norms;
    let goes_on = |[count, _, low, high]: [Tensor; 4]| {
        (low.greater(&limit[0]) | high.greater(&limit[1])) & count.less(MAX_HALVINGS)
    };
    let [of_low, of_high] = powers.map(|power| 0.5f64.powi(power as i32));
    let halve = |[count, factor, low, high]: [Tensor; 4]| {
        [count + 1.0, 0.5 * factor, of_low * low, of_high * high]
    };
    let [count, factor, ..] =
        while_loop([scalar(0.0), scalar(1.0), low, high], None, goes_on, halve);
    [count, factor]
}

fn exponential<const N: usize>(a: Jet<N>) -> Jet<N> {
    let (size, most) = (a[0].max_abs(), Tensor::from(MAX_ENTRY));
    let [first, shrink] = halvings([size.clone(), size], [1, 1], [most.clone(), most]);
    let mut powers = vec![a.map(|part| part * &shrink)];
    for k in 1..POWERS {
        powers.push(times(&powers[k / 2], &powers[(k - 1) / 2]));
    }
    let highest = [POWERS - 1, POWERS];
    let norms = highest.map(|k| one_norm(&powers[k - 1][0]));
    let [second, shrink] = halvings(norms, highest, highest.map(|k| scalar(RADIUS.powi(k as i32))));
    let mut factor = scalar(1.0);
    for power in &mut powers {
        factor *= &shrink;
        *power = power.each_ref().map(|part| part * &factor);
    }
    squared(polynomial(&powers), first + second)
}

/// The Taylor polynomial without its constant term, by the scheme of Paterson and Stockmeyer.
fn polynomial<const N: usize>(powers: &[Jet<N>]) -> Jet<N> {
    let coefficient = |degree: usize| 1.0 / (1..=degree).map(|k| k as f64).product::<f64>();
    let highest = &powers[POWERS - 1];
    let mut sum = highest.each_ref().map(|part| part * coefficient(POWERS * STAGES));
    for stage in (0..STAGES).rev() {
        for k in (1..POWERS).rev() {
            let weight = coefficient(stage * POWERS + k);
            sum = std::array::from_fn(|part| &sum[part] + &powers[k - 1][part] * weight);
        }
        if stage > 0 {
            sum[0] = plus_diagonal(&sum[0], coefficient(stage * POWERS));
            sum = times(&sum, highest);
        }
    }
    sum
}

/// The matrix `diag(ones) + rest`, which is still to be squared `left` times.
struct Squaring<const N: usize> {
    ones: Tensor,
    left: Tensor,
    rest: Jet<N>,
}

impl<const N: usize> Tensors for Squaring<N> {
    type Arrays = ();
    const LEN: usize = N + 2;
    fn members(&self) -> Vec<Tensor> {
        [&self.ones, &self.left].into_iter().chain(&self.rest).cloned().collect()
    }
    fn tensors(next: &mut dyn FnMut() -> Tensor) -> Self {
        Squaring { ones: next(), left: next(), rest: Tensors::tensors(next) }
    }
    fn arrays(_: &mut dyn FnMut() -> crate::tensor::Array) {}
}

/// `I + rest`, squared `count` times.
fn squared<const N: usize>(rest: Jet<N>, count: Tensor) -> Jet<N> {
    let start = Squaring { ones: Tensor::full(&[rows(&rest[0])], 1.0), left: count, rest };
    let square = |Squaring { ones, left, mut rest }: Squaring<N>| {
        let moved = rest[0].diagonal().less(-0.5).select(&ones, 0.0);
        rest[0] = plus_diagonal(&rest[0], &moved);
        let ones = ones - moved;
        let (products, weights) = (times(&rest, &rest), down(&ones) + &ones);
        let term = |part: &Tensor| weights.equal(0.0).select(0.0, &weights * part);
        let rest = std::array::from_fn(|k| &products[k] + term(&rest[k]));
        Squaring { ones, left: left - 1.0, rest }
    };
    let Squaring { ones, mut rest, .. } =
        while_loop(start, None, |state| state.left.greater(0.0), square);
    rest[0] = plus_diagonal(&rest[0], ones);
    rest
}
