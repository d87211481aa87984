//! Lyapunov equations, by the method of Bartels and Stewart with iterative refinement.
//!
//! The Schur form is an argument of the step that solves, so all derivatives share one.

use arbelos_ir::{Fault, Result, fail};

use super::complex::Complex;
use super::precise::Precise;
use super::schur::schur;
use super::workspace::{Workspace, index};
use super::{MatrixRule, Time, rows, scalar};
use crate::linalg::matrix::down;
use crate::linalg::stack::{each, order};
use crate::tensor::{Tensor, Tensors, Threshold, while_loop, wrap};
use crate::{Index, TracedArray, carry};

const MAX_REFINEMENTS: f64 = 20.0;
/// Refinement stops at a relative step of this size, and fails if its last is above the next.
const TOLERANCE: Threshold = Threshold(1e-10, 1e-5);
const ACCEPTABLE: Threshold = Threshold(1e-7, 1e-3);

carry! {
    /// A matrix `a`, and the parts of the factors of `diag(units)⁻¹ a diag(units) = z t zᴴ`.
    struct Factored { a, units, t: [Tensor; 2], z: [Tensor; 2] }
    struct Refinement { x, residual, error, steps }
}

/// The `x` for which `a x + x aᵀ + q`, or in discrete time `a x aᵀ - x + q`, is zero.
pub fn solve_lyapunov(time: Time, a: &TracedArray, q: &TracedArray) -> Result<TracedArray> {
    let n = order(a)?;
    if order(q)? != n {
        fail!(Value, "the matrices of a Lyapunov equation differ: {} and {}", a.spec(), q.spec());
    }
    let [x] = each([a, q], |[a, q]| [if n == 0 { q.clone() } else { solve(time, a, q) }])?;
    Ok(x)
}

pub(super) fn solve(time: Time, a: &Tensor, q: &Tensor) -> Tensor {
    let form = schur(&a.stop_gradient().into(), true);
    let (t, z) = ((form.triangle * form.magnitude).parts(), form.unitary.parts());
    step(time, &Factored { a: a.clone(), units: form.units, t, z }.members(), q)
}

fn step(time: Time, factored: &[Tensor], q: &Tensor) -> Tensor {
    MatrixRule::Lyapunov(time)
        .linear_step(factored, q, |all, q| Ok(wrap::<Factored>(Ok(all)).solution(time, q)))
}

pub(super) fn tangent(
    time: Time,
    factored: &[Tensor],
    x: &Tensor,
    [da, dq]: [&Tensor; 2],
) -> Tensor {
    let [left, right] = match time {
        Time::Continuous => [x.clone(), x.clone()],
        Time::Discrete => [factored[0].times(x), x.times(factored[0].t())],
    };
    step(time, factored, &(dq + da.times(right) + left.times(da.t())))
}

/// Solves with the transposed matrix, whose triangle is upper again when its order is reversed.
pub(super) fn cotangent(time: Time, factored: &[Tensor], c: &Tensor) -> Tensor {
    let Factored { a, units, t: [re, im], z } = wrap(Ok(factored));
    let back = || Index::Slice(None, None, Some(-1));
    let t = [re, -im].map(|part| part.t().then(|part| part.get(&[back(), back()])));
    let z = z.map(|part| part.then(|part| part.get(&[Index::ALL, back()])));
    step(time, &Factored { a: a.t(), units: 1.0 / units, t, z }.members(), c)
}

impl Factored {
    fn solution(self, time: Time, q: &Tensor) -> Tensor {
        let [t, z] = [self.t, self.z].map(|[re, im]| Complex::new(re, im));
        let areas = down(&self.units) * &self.units;
        let (a, q) = (self.a * (&self.units / down(&self.units)), q / &areas);
        let refine = |old: Refinement| {
            let source = z.adjoint().matmul(&old.residual.into()).matmul(&z);
            let change = z.matmul(&substituted(time, &t, &source)).matmul(&z.adjoint()).re;
            let (x, size) = (old.x + &change, change.max_abs());
            let moved = Precise::from(&a).times(&x);
            let drift = match time {
                Time::Continuous => moved + Precise::from(&x).times(&a.t()),
                Time::Discrete => moved.times(&a.t()) + &-&x,
            };
            let error = size.equal(0.0).select(0.0, size / x.max_abs());
            Refinement { x, residual: (drift + &q).rounded(), error, steps: old.steps + 1.0 }
        };
        let (x, error) = (q.full_like(0.0), scalar(f64::INFINITY));
        let start = Refinement { x, residual: q.clone(), error, steps: scalar(0.0) };
        let goes_on =
            |old: Refinement| old.error.greater(TOLERANCE) & old.steps.less(MAX_REFINEMENTS);
        let end = while_loop(start, None, goes_on, refine);
        let is_solved = end.error.less(ACCEPTABLE) | !q.is_finite().all();
        end.x * (areas * scalar(1.0).require(&is_solved, Fault::Lyapunov))
    }
}

/// The solution `y` for an upper triangular matrix, one column at a time from the last.
fn substituted(time: Time, triangle: &Complex, source: &Complex) -> Complex {
    let (space, n) = (Workspace::new(), rows(&source.re));
    let (t, y) = (space.matrix(triangle), space.matrix(source));
    // The column that `t` multiplies from the left: that of `y`, or in discrete time of `y tᴴ`.
    let column = space.matrix(&Complex::from(Tensor::zeros(&[n, 1])).widened());
    let all @ [first, end] = [&index(0), &index(n)];
    space.each_back(all, &|j| {
        space.each_back(all, &|i| {
            let add_right = |k: &Tensor, sum: Complex| sum + y.get(i, k) * t.get(j, k).conj();
            let right = space.fold([&(j + 1), end], Complex::from(0.0).widened(), &add_right);
            let add_below = |k: &Tensor, sum: Complex| sum + t.get(i, k) * column.get(k, first);
            let known = space.fold([&(i + 1), end], y.get(i, j), &add_below);
            let (own, other) = (t.get(i, i), t.get(j, j).conj());
            let entry = match time {
                Time::Continuous => (known + &right) / ((own + &other) * -1.0),
                Time::Discrete => (known + &own * &right) / (Complex::from(1.0) - own * &other),
            };
            y.set(i, j, &entry);
            column.set(
                i,
                first,
                if time == Time::Discrete { entry * other + right } else { entry },
            );
        });
    });
    y.value()
}
