//! Preconditioned conjugate gradients.

use arbelos_ir::{Poll, Result, fail};

use super::jacobi::Jacobi;
use super::operator::{Operator, dot};
use super::{Goal, Progress};

/// The vectors of an iteration, kept between solves.
#[derive(Default)]
pub(super) struct Pcg {
    residual: Vec<f64>,
    direction: Vec<f64>,
    /// The Hessian times the direction, and then the preconditioned residual.
    work: Vec<f64>,
}

impl Pcg {
    /// Moves `x` so far along the direction. Returns `r · r` and `r · z` there.
    fn advance(
        &mut self,
        (a, jacobi): (&Operator, &Jacobi),
        x: &mut [f64],
        length: f64,
        poll: Poll,
    ) -> Result<[f64; 2]> {
        let mut sums = vec![[0.0; 2]; a.spans.len()];
        a.for_each(
            [x, &mut self.residual, &mut self.work],
            &mut sums,
            poll,
            |share, mut vectors, sums| {
                for (span, sums) in a.spans[share.spans.clone()].iter().zip(sums) {
                    let own = span.start - share.range.start..span.end - share.range.start;
                    let [x, r, work] = vectors.each_mut().map(|vector| &mut vector[own.clone()]);
                    x.iter_mut()
                        .zip(&self.direction[span.clone()])
                        .for_each(|(x, p)| *x += length * p);
                    r.iter_mut().zip(&*work).for_each(|(r, q)| *r -= length * q);
                    jacobi.apply(a.unknowns, span.clone(), r, work);
                    *sums = [dot(r, r), dot(r, work)];
                }
            },
        )?;
        Ok([0, 1].map(|k| sums.iter().map(|each| each[k]).sum()))
    }

    /// Improves `x`, which starts as zero.
    pub fn solve(
        &mut self,
        (a, jacobi): (&Operator, &Jacobi),
        goal: &Goal,
        (x, progress): (&mut [f64], &mut Progress),
        poll: Poll,
    ) -> Result<()> {
        self.residual.clear();
        self.residual.extend(goal.rhs);
        // The recurrence drifts from the true residual. Where that matters, we start again from it.
        loop {
            for vector in [&mut self.direction, &mut self.work] {
                vector.clear();
                vector.resize(x.len(), 0.0);
            }
            let ([_, mut along], mut kept) = (self.advance((a, jacobi), x, 0.0, poll)?, 0.0);
            let before = progress.residual;
            while progress.iterations < goal.max_iterations && progress.residual > goal.rtol {
                poll()?;
                a.for_each([&mut self.direction], &mut [(); 0], poll, |share, [p], _| {
                    p.iter_mut()
                        .zip(&self.work[share.range.clone()])
                        .for_each(|(p, z)| *p = z + kept * *p);
                })?;
                let curvature = a.multiply(&self.direction, &mut self.work, poll)?;
                if !(curvature > 0.0 && (along / curvature).is_finite()) {
                    fail!(
                        Solver,
                        "conjugate gradients broke down after {} iterations: the Hessian is not positive definite.\n\
                         Project the energies, and hold every motion by inertia or by fixing instances.",
                        progress.iterations
                    );
                }
                let [square, next] = self.advance((a, jacobi), x, along / curvature, poll)?;
                (kept, along) = (next / along, next);
                progress.iterations += 1;
                progress.residual = square.sqrt() / goal.norm;
            }
            progress.residual = a.residual(goal.rhs, x, &mut self.residual, poll)? / goal.norm;
            if progress.residual <= goal.rtol {
                return Ok(());
            }
            if progress.iterations >= goal.max_iterations {
                fail!(
                    Solver,
                    "conjugate gradients did not converge: after {} iterations the residual is {:.2e}, and rtol is {:e}.\n\
                     Allow more iterations, or use the method \"cholesky\".",
                    progress.iterations,
                    progress.residual,
                    goal.rtol
                );
            }
            goal.check_gain(before, progress.residual)?;
        }
    }
}
