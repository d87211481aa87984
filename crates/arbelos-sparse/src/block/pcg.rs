//! Preconditioned conjugate gradients.

use arbelos_ir::{Poll, Result};

use super::{Jacobi, Operator};
use crate::{Iteration, dot};

/// Sets its second argument to an approximate solution for its first.
type Approximation<'a> = &'a mut dyn FnMut(&[f64], &mut [f64]) -> Result<()>;

/// A positive definite approximation of the matrix's inverse.
pub enum Preconditioner<'p> {
    /// The inverses of the diagonal blocks, which are applied in the same pass as the step.
    Jacobi(&'p Jacobi),
    /// Any other.
    Other(Approximation<'p>),
}

/// The vectors of preconditioned conjugate gradients, which are kept between solves.
#[derive(Default)]
pub struct Pcg {
    residual: Vec<f64>,
    direction: Vec<f64>,
    /// The matrix times the direction, and then the preconditioned residual.
    work: Vec<f64>,
}

impl Pcg {
    /// Moves `x` so far along the direction. Returns `r · r` there, and `r · z` unless the residual's
    /// norm has reached `goal`.
    fn advance(
        &mut self,
        (a, preconditioner): &mut (&Operator, Preconditioner),
        x: &mut [f64],
        [length, goal]: [f64; 2],
        poll: Poll,
    ) -> Result<[f64; 2]> {
        let mut sums = vec![[0.0; 2]; a.spans.len()];
        let jacobi =
            if let Preconditioner::Jacobi(own) = preconditioner { Some(*own) } else { None };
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
                    sums[0] = dot(r, r);
                    if let Some(jacobi) = jacobi {
                        jacobi.apply(a.sizes, span.clone(), r, work);
                        sums[1] = dot(r, work);
                    }
                }
            },
        )?;
        let [square, along]: [f64; 2] = [0, 1].map(|k| sums.iter().map(|each| each[k]).sum());
        match preconditioner {
            Preconditioner::Other(apply) if square.sqrt() > goal => {
                apply(&self.residual, &mut self.work)?;
                Ok([square, dot(&self.residual, &self.work)])
            }
            _ => Ok([square, along]),
        }
    }

    /// Starts from `x`, which is zero but for the free unknowns. An iteration that `is_impatient`
    /// stalls as soon as its rate shows that the iterations that it has will not do.
    pub fn start<'p>(
        &'p mut self,
        on: (&'p Operator<'p>, Preconditioner<'p>),
        rhs: &'p [f64],
        x: &'p mut [f64],
        is_impatient: bool,
    ) -> impl Iteration {
        self.residual.clear();
        self.residual.extend(rhs);
        let has_residual = x.iter().all(|&entry| entry == 0.0);
        OnHost { vectors: self, on, rhs, x, has_residual, is_impatient, has_given_up: false }
    }

    /// The latest direction. After a breakdown, the matrix is not positive along it.
    pub fn direction(&self) -> &[f64] {
        &self.direction
    }
}

struct OnHost<'p> {
    vectors: &'p mut Pcg,
    on: (&'p Operator<'p>, Preconditioner<'p>),
    rhs: &'p [f64],
    x: &'p mut [f64],
    has_residual: bool,
    is_impatient: bool,
    has_given_up: bool,
}

impl Iteration for OnHost<'_> {
    fn iterate(&mut self, goal: f64, most: usize, poll: Poll) -> Result<(usize, bool)> {
        if self.has_given_up {
            return Ok((0, true));
        }
        if !self.has_residual {
            self.restart(poll)?;
        }
        let (own, a) = (&mut *self.vectors, self.on.0);
        for vector in [&mut own.direction, &mut own.work] {
            vector.clear();
            vector.resize(self.x.len(), 0.0);
        }
        let [mut square, mut along] = own.advance(&mut self.on, self.x, [0.0, goal], poll)?;
        let (needed, first, mut least, mut kept) =
            ((square / (goal * goal)).ln(), along, along, 0.0);
        for done in 0..most {
            // Unlike the residual, `r · z` falls at a steady rate from the start.
            least = least.min(along);
            self.has_given_up = self.is_impatient
                && done >= most / 6
                && 1.2 * (first / least).ln() * (most as f64) < needed * done as f64;
            if square.sqrt() <= goal || self.has_given_up {
                return Ok((done, true));
            }
            poll()?;
            a.for_each([&mut own.direction], &mut [(); 0], poll, |share, [p], _| {
                p.iter_mut()
                    .zip(&own.work[share.range.clone()])
                    .for_each(|(p, z)| *p = z + kept * *p);
            })?;
            let (curvature, before) = (a.multiply(&own.direction, &mut own.work, poll)?, along);
            if !(curvature > 0.0 && (along / curvature).is_finite()) {
                return Ok((done, false));
            }
            [square, along] = own.advance(&mut self.on, self.x, [along / curvature, goal], poll)?;
            kept = along / before;
        }
        Ok((most, true))
    }

    fn restart(&mut self, poll: Poll) -> Result<f64> {
        self.has_residual = true;
        self.on.0.residual(self.rhs, self.x, &mut self.vectors.residual, poll)
    }
}
