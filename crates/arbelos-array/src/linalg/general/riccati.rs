//! Algebraic Riccati equations: structure-preserving doubling, and then Newton's method.
//!
//! Doubling gives a solution whose closed loop is stable, though it may have lost digits. Newton's
//! steps restore those, and each of them also proves that the closed loop is stable. So a result is
//! returned only if it is both accurate and stabilising.

use arbelos_ir::{Fault, Result, fail};

use super::precise::Precise;
use super::{
    MatrixRule, Time, divide, lyapunov, one_norm, plus_diagonal, product, rows, scalar,
    symmetric_part,
};
use crate::linalg::matrix::{down, positions};
use crate::linalg::stack::{dimensions, each, order};
use crate::tensor::{Tensor, Threshold, while_loop, wrap};
use crate::{TracedArray, carry, display_shape};

/// A loop that has not decayed after this many doublings is stable by no more than rounding error.
const MAX_DOUBLINGS: Threshold = Threshold(50.0, 24.0);
/// One that has decayed after this many is stable by a wide margin.
const FEW_DOUBLINGS: Threshold = Threshold(20.0, 10.0);
/// What is left of a sum is quadratic in a power of the closed loop that is this small.
const DECAYED: Threshold = Threshold(1e-8, 1e-4);
const MAX_NEWTON_STEPS: f64 = 40.0;
/// Newton's method stops at a relative step of this size, and fails if its last is above the next.
const TOLERANCE: Threshold = Threshold(1e-10, 1e-5);
const ACCEPTABLE: Threshold = Threshold(1e-7, 1e-3);
const MAX_BALANCING_SWEEPS: f64 = 40.0;

carry! {
    pub(super) struct Problem { a, b, q, r, s }
    struct Balancing { exponents, change, sweeps }
    struct Doubling { a, g, h, count }
    struct Series { sum, power, count }
    struct Newton { x, error, doublings, is_stable, is_steady, steps }
    struct Attempt { x, is_solved, count }
}

/// The stabilising solution, from `a`, `b`, `q`, `r` and `s` as SciPy names them. Only the symmetric
/// parts of `q` and `r` count. Having none is a failure if it `must_exist`, and otherwise gives NaN.
pub fn solve_riccati(
    time: Time,
    matrices: [&TracedArray; 5],
    must_exist: bool,
) -> Result<TracedArray> {
    let (n, [_, m]) = (order(matrices[0])?, dimensions(matrices[1])?);
    let wanted = [("b", [n, m]), ("q", [n, n]), ("r", [m, m]), ("s", [n, m])];
    for (matrix, (name, shape)) in matrices[1..].iter().zip(wanted) {
        if dimensions(matrix)? != shape {
            let [shape, given] = [&shape[..], matrix.shape()].map(display_shape);
            fail!(Value, "{name} of the Riccati equation must have the shape {shape}, not {given}");
        }
    }
    if n * m == 0 {
        fail!(Value, "a Riccati equation needs at least one state and one input");
    }
    let body = |args: &[Tensor]| Ok(vec![wrap::<Problem>(Ok(args)).solution(time, must_exist)]);
    let [x] = each(matrices, |[a, b, q, r, s]| {
        let args = [a.clone(), b.clone(), symmetric_part(q), symmetric_part(r), s.clone()];
        wrap(MatrixRule::Riccati(time).step(&args, body))
    })?;
    Ok(x)
}

/// The residual is stationary in the gain, so the solution moves as the cost of the closed loop does.
pub(super) fn tangent(time: Time, at: Problem, x: &Tensor, change: Problem) -> Tensor {
    let k = &at.gain(time, x);
    let closed = &at.a - at.b.times(k);
    let left = if time == Time::Discrete { closed.t().times(x) } else { x.clone() };
    let half = left.times(change.a - change.b.times(k)) - change.s.times(k);
    let source = 2.0 * half + change.q + k.t().times(change.r.times(k));
    // Where there is no solution the source is NaN, and any stable loop passes that on.
    let closed = x.is_finite().all().select(closed, -0.5 * Tensor::eye(rows(x)));
    symmetric_part(&lyapunov::solve(time, &closed.t(), &symmetric_part(&source)))
}

impl Problem {
    /// The weight of the inputs, for the cost to go `x`.
    fn weight(&self, time: Time, x: &Tensor) -> Tensor {
        match time {
            Time::Continuous => self.r.clone(),
            Time::Discrete => &self.r + product(&product(&self.b.t(), x), &self.b),
        }
    }

    /// The weight of the products of inputs and states.
    fn coupling(&self, time: Time, x: &Tensor) -> Tensor {
        let moved = product(&self.b.t(), x);
        self.s.t() + if time == Time::Discrete { product(&moved, &self.a) } else { moved }
    }

    fn gain(&self, time: Time, x: &Tensor) -> Tensor {
        divide(&self.weight(time, x), &self.coupling(time, x))
    }

    /// The matrix of the quadratic term, in the equation for a correction to `x`.
    fn reach(&self, time: Time, x: &Tensor) -> Tensor {
        product(&self.b, &divide(&self.weight(time, x), &self.b.t()))
    }

    fn solution(&self, time: Time, must_exist: bool) -> Tensor {
        let reach = self.reach(time, &self.q);
        let units = balancing(&self.a, &reach, &self.q);
        let (column, areas) = (down(&units), down(&units) * &units);
        let balanced = Problem {
            a: &self.a * (&units / &column),
            b: &self.b / &column,
            q: &self.q * &areas,
            r: self.r.clone(),
            s: &self.s * &column,
        };
        // Doubling from zero fails if `r` is singular, or if an unstable mode has no cost. It
        // succeeds from any positive definite start, which is best of the solution's own size.
        let (reach, cost) = ((reach / &areas).max_abs(), balanced.q.max_abs());
        let or_zero = |size: Tensor| size.is_finite().select(size, 0.0);
        let of_cost = if time == Time::Discrete { cost } else { (cost / &reach).sqrt() };
        let size = or_zero(balanced.a.max_abs() / reach) + or_zero(of_cost);
        let size = size.greater(0.0).select(size, 1.0);
        let zero = self.a.full_like(0.0);
        let attempt = |old: Attempt| {
            let start = plus_diagonal(&zero, &old.count * &size);
            let end = balanced.refined(time, balanced.doubled(time, &start));
            let is_solved = end.is_stable & end.is_steady & end.error.less(ACCEPTABLE);
            Attempt { x: end.x, is_solved, count: old.count + 1.0 }
        };
        let start = Attempt { x: zero.clone(), is_solved: false.into(), count: scalar(0.0) };
        let end = while_loop(start, None, |old| !old.is_solved & old.count.less(2.0), attempt);
        let one = match must_exist {
            true => scalar(1.0).require(&end.is_solved, Fault::Riccati),
            false => end.is_solved.select(1.0, f64::NAN),
        };
        end.x / (areas * one)
    }

    /// The limit of the Riccati recursion from `start`. Each iteration doubles the horizon.
    fn doubled(&self, time: Time, start: &Tensor) -> Tensor {
        let (k, moved) = (self.gain(time, start), product(start, &self.a));
        let drift = match time {
            Time::Continuous => &moved + moved.t(),
            Time::Discrete => product(&self.a.t(), &moved) - start,
        };
        let h = drift + &self.q - product(&self.coupling(time, start).t(), &k);
        let (a, g) = (&self.a - product(&self.b, &k), self.reach(time, start));
        let given = Doubling { a, g, h, count: scalar(0.0) };
        let identity = Tensor::eye(rows(&self.a));
        let double = |Doubling { a, g, h, count }| {
            let inverse = divide(&plus_diagonal(&product(&g, &h), 1.0), &identity);
            let (left, right) = (product(&a, &inverse), product(&inverse, &a));
            Doubling {
                g: product(&product(&left, &g), &a.t()) + g,
                h: product(&a.t(), &product(&h, &right)) + h,
                a: product(&left, &a),
                count: count + 1.0,
            }
        };
        let first = if time == Time::Discrete { given } else { given.in_discrete_time() };
        let goes_on = |old: Doubling| is_decaying(&old.a, &old.count);
        start + symmetric_part(&while_loop(first, None, goes_on, double).h)
    }

    /// The closed loop for the cost to go `x`, and the equation's residual.
    fn defect(&self, time: Time, x: &Tensor) -> [Tensor; 2] {
        let k = self.gain(time, x);
        let closed = Precise::from(&self.b).times(&-&k) + &self.a;
        let moved = Precise::from(x).times(closed.clone());
        let drift = match time {
            Time::Continuous => moved.t() + moved,
            Time::Discrete => closed.t().times(moved) + &-x,
        };
        let effort = (Precise::from(&k.t()).times(&self.r) + &(-2.0 * &self.s)).times(&k);
        let residual = drift + &self.q + effort;
        [closed.rounded(), 0.5 * (residual.t() + residual).rounded()]
    }

    fn refined(&self, time: Time, x: Tensor) -> Newton {
        let step = |old: Newton| {
            let [closed, residual] = self.defect(time, &old.x);
            let series = cost_of_loop(time, &closed, &residual);
            let x = old.x + symmetric_part(&series.sum);
            let change = series.sum.max_abs();
            Newton {
                error: change.equal(0.0).select(0.0, change / x.max_abs()),
                is_stable: one_norm(&series.power).less_equal(DECAYED),
                // On the way to a solution at the edge of stability, each step halves the margin.
                is_steady: series.count.less_equal(old.doublings.at_least(FEW_DOUBLINGS)),
                doublings: series.count,
                steps: old.steps + 1.0,
                x,
            }
        };
        let start = Newton {
            x,
            error: scalar(f64::INFINITY),
            doublings: scalar(0.0),
            is_stable: true.into(),
            is_steady: false.into(),
            steps: scalar(0.0),
        };
        let goes_on = |old: Newton| {
            let is_done = old.is_steady & old.error.less(TOLERANCE);
            old.is_stable & !is_done & old.steps.less(MAX_NEWTON_STEPS)
        };
        while_loop(start, None, goes_on, step)
    }
}

impl Doubling {
    /// The discrete equation with the same solution, by a Cayley transform.
    fn in_discrete_time(self) -> Doubling {
        let Doubling { a, g, h, count } = self;
        // A shift beyond all the eigenvalues keeps both inverses well conditioned.
        let shift = 1.25 * (one_norm(&a) + one_norm(&g).sqrt() * one_norm(&h).sqrt());
        let (shifted, identity) = (plus_diagonal(&a, -&shift), Tensor::eye(rows(&a)));
        let inverse = divide(&shifted, &identity);
        let g = product(&inverse, &g);
        let w = 2.0 * shift * divide(&(shifted.t() + product(&h, &g)), &identity);
        let h = product(&w, &product(&h, &inverse));
        Doubling { a: plus_diagonal(&w.t(), 1.0), g: product(&g, &w), h, count }
    }
}

fn is_decaying(power: &Tensor, count: &Tensor) -> Tensor {
    one_norm(power).greater(DECAYED) & count.less(MAX_DOUBLINGS)
}

/// The cost that a stable loop runs up at the rate `source`, by Smith's doubling of its series.
fn cost_of_loop(time: Time, closed: &Tensor, source: &Tensor) -> Series {
    let congruent = |x: &Tensor, by: &Tensor| product(&by.t(), &product(x, by));
    let (sum, power) = match time {
        Time::Discrete => (source.clone(), closed.clone()),
        Time::Continuous => {
            // The geometric mean of the eigenvalues serves the fast and the slow ones alike.
            let shift = (&closed.slogdet()[1] / rows(closed) as f64).exp();
            let inverse = divide(&plus_diagonal(&-closed, &shift), &Tensor::eye(rows(closed)));
            let twice = 2.0 * shift;
            (congruent(source, &inverse) * &twice, plus_diagonal(&(inverse * twice), -1.0))
        }
    };
    let double = |Series { sum, power, count }| Series {
        sum: congruent(&sum, &power) + sum,
        power: product(&power, &power),
        count: count + 1.0,
    };
    let start = Series { sum, power, count: scalar(0.0) };
    while_loop(start, None, |old| is_decaying(&old.power, &old.count), double)
}

/// A power of two for each state, in whose units the rows and columns of the Hamiltonian matrix
/// `[[a, -g], [-q, -aᵀ]]` are of like sizes.
fn balancing(a: &Tensor, g: &Tensor, q: &Tensor) -> Tensor {
    let [i, j] = positions(a);
    let (a, g, q) = (i.equal(j).select(0.0, a.abs()), g.abs(), q.abs());
    let sweep = |old: Balancing| {
        let units = old.exponents.exp2();
        let reciprocals = 1.0 / &units;
        let growing = (reciprocals.times(&a) + units.times(&q)) * &units;
        let shrinking = (a.times(&units) + reciprocals.times(&g)) * reciprocals;
        let step = 0.25 * (shrinking.log2() - growing.log2());
        let step = step.is_finite().select(step, 0.0);
        Balancing {
            change: step.max_abs(),
            exponents: old.exponents + step,
            sweeps: old.sweeps + 1.0,
        }
    };
    let exponents = Tensor::zeros(&[rows(&a)]);
    let start = Balancing { exponents, change: scalar(1.0), sweeps: scalar(0.0) };
    let goes_on = |old: Balancing| old.change.greater(0.25) & old.sweeps.less(MAX_BALANCING_SWEEPS);
    while_loop(start, None, goes_on, sweep).exponents.round_ties_even().exp2()
}
