//! Preconditioned conjugate gradients.

use arbelos_ir::{Poll, Result};

use super::{Jacobi, Operator};
use crate::{Iteration, dot};

/// The vectors of preconditioned conjugate gradients, which are kept between solves.
#[derive(Default)]
pub struct Pcg {
    residual: Vec<f64>,
    direction: Vec<f64>,
    /// The matrix times the direction, and then the preconditioned residual.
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
                    jacobi.apply(a.sizes, span.clone(), r, work);
                    *sums = [dot(r, r), dot(r, work)];
                }
            },
        )?;
        Ok([0, 1].map(|k| sums.iter().map(|each| each[k]).sum()))
    }

    /// Starts from `x`, which is zero.
    pub fn start<'p>(
        &'p mut self,
        on: (&'p Operator<'p>, &'p Jacobi),
        rhs: &'p [f64],
        x: &'p mut [f64],
    ) -> impl Iteration {
        self.residual.clear();
        self.residual.extend(rhs);
        OnHost { vectors: self, on, rhs, x }
    }
}

struct OnHost<'p> {
    vectors: &'p mut Pcg,
    on: (&'p Operator<'p>, &'p Jacobi),
    rhs: &'p [f64],
    x: &'p mut [f64],
}

impl Iteration for OnHost<'_> {
    fn iterate(&mut self, goal: f64, most: usize, poll: Poll) -> Result<(usize, bool)> {
        let (own, a) = (&mut *self.vectors, self.on.0);
        for vector in [&mut own.direction, &mut own.work] {
            vector.clear();
            vector.resize(self.x.len(), 0.0);
        }
        let ([mut square, mut along], mut kept) = (own.advance(self.on, self.x, 0.0, poll)?, 0.0);
        for done in 0..most {
            if square.sqrt() <= goal {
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
            [square, along] = own.advance(self.on, self.x, along / curvature, poll)?;
            kept = along / before;
        }
        Ok((most, true))
    }

    fn restart(&mut self, poll: Poll) -> Result<f64> {
        self.on.0.residual(self.rhs, self.x, &mut self.vectors.residual, poll)
    }
}
