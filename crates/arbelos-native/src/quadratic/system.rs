//! The linear systems `[[P, Aᵀ], [A, 0]] + diagonal` of the optimality conditions.
//!
//! They are factorised with a small shift of the diagonal, which makes any order of pivots do. The
//! conjugate residual method then removes the shift's error. Unlike plain refinement it succeeds
//! where the constraints have singular values far below the shift, as long chains of them do.

use arbelos_ir::{Poll, Result};
use arbelos_sparse::{QuasiDefinite, SparseSolver};

use super::scaled::Scaled;

/// On the diagonal, this takes an item out of the system: its part of a solution is zero.
pub(super) const LEFT_OUT: f64 = 1e200;
/// The usual shift of the diagonal, relative to the program's stiffness.
pub(super) const SHIFT: f64 = 1e-9;
/// One that sees finer constraints, and is stable if every variable has curvature.
pub(super) const FINE_SHIFT: f64 = 1e-14;
/// The most rounds of the conjugate residual method, each of which stores two vectors.
pub(super) const MAX_ROUNDS: usize = 60;

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let (mut sums, (a4, b4)) = ([0.0; 4], (a.as_chunks::<4>(), b.as_chunks::<4>()));
    a4.0.iter().zip(b4.0).for_each(|(a, b)| (0..4).for_each(|k| sums[k] += a[k] * b[k]));
    sums.iter().sum::<f64>() + a4.1.iter().zip(b4.1).map(|(a, b)| a * b).sum::<f64>()
}

pub(super) fn add(sums: &mut [f64], factor: f64, terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

/// Factors, with the diagonal that they were made for.
pub(super) struct Factors {
    pub ldl: QuasiDefinite,
    pub added: Vec<f64>,
}

/// One solve of a program, with what its methods share.
pub(super) struct Run<'r> {
    pub program: &'r Scaled<'r>,
    pub factors: &'r mut Factors,
    /// The relative shift of the diagonal.
    pub shift: f64,
    /// The diagonal of the current system, without the shift.
    pub diagonal: Vec<f64>,
    pub iterations: usize,
    pub max_iterations: usize,
    pub is_verbose: bool,
    pub poll: Poll<'r>,
}

impl Run<'_> {
    /// Counts an iteration, unless none is left.
    pub fn goes_on(&mut self) -> bool {
        let has_room = self.iterations < self.max_iterations;
        self.iterations += usize::from(has_room);
        has_room
    }

    /// Goes over to the system with this diagonal. If that is the last one, its factors are kept.
    pub fn factor(&mut self, diagonal: Vec<f64>) -> Result<()> {
        let Scaled { matrices, stiffness, .. } = self.program;
        let shifted = |(k, entry): (usize, &f64)| match matrices.curvature.get(k) {
            Some(curvature) => entry + self.shift * stiffness.max(*curvature),
            None => entry - self.shift / stiffness,
        };
        let added: Vec<f64> = diagonal.iter().enumerate().map(shifted).collect();
        self.diagonal = diagonal;
        if added != self.factors.added {
            (self.poll)()?;
            let (before, ldl) = (std::mem::take(&mut self.factors.added), &mut self.factors.ldl);
            ldl.factor_shifted(&matrices.values, matrices.variables, [&added, &before])?;
            self.factors.added = added;
        }
        Ok(())
    }

    fn clear_left_out(&self, x: &mut [f64]) {
        x.iter_mut()
            .zip(&self.diagonal)
            .for_each(|(x, entry)| *x = if entry.abs() < LEFT_OUT { *x } else { 0.0 });
    }

    /// The solution of the shifted system.
    pub fn solve_shifted(&mut self, mut rhs: Vec<f64>) -> Vec<f64> {
        self.clear_left_out(&mut rhs);
        // Only an iterative method's solve can be stopped.
        if self.factors.ldl.solve(&mut rhs).is_err() {
            rhs.fill(f64::NAN);
        }
        self.clear_left_out(&mut rhs);
        rhs
    }

    /// A solution whose residual has a root mean square of `target`, as a fraction of the sizes of
    /// the variables and of the multipliers, if `rounds` reach that. Also returns the rounds it took.
    pub fn solve(
        &mut self,
        mut rhs: Vec<f64>,
        [primal, dual]: [f64; 2],
        target: f64,
        rounds: usize,
    ) -> (Vec<f64>, usize) {
        let (n, len) = (self.program.slope.len(), rhs.len());
        let weigh = |x: &mut [f64], [first, second]: [f64; 2]| {
            x[..n].iter_mut().for_each(|x| *x *= first);
            x[n..].iter_mut().for_each(|x| *x *= second);
        };
        self.clear_left_out(&mut rhs);
        weigh(&mut rhs, [1.0 / dual, 1.0 / primal]);
        let (mut residual, mut solution) = (rhs, vec![0.0; len]);
        let mut basis: Vec<(Vec<f64>, Vec<f64>, f64)> = Vec::new();
        let mut left = dot(&residual, &residual);
        while basis.len() < rounds && left > 0.0 {
            let mut direction = residual.clone();
            weigh(&mut direction, [dual, primal]);
            let mut direction = self.solve_shifted(direction);
            let mut image = self.program.matrices.multiply(&direction);
            (0..len).for_each(|k| image[k] += self.diagonal[k] * direction[k]);
            self.clear_left_out(&mut image);
            weigh(&mut image, [1.0 / dual, 1.0 / primal]);
            for (old_direction, old_image, square) in &basis {
                let share = -dot(&image, old_image) / square;
                add(&mut image, share, old_image);
                add(&mut direction, share, old_direction);
            }
            // What the matrix takes to next to nothing is a null vector, and no help.
            let square = dot(&image, &image);
            if !(square > 1e-20 * left && square.is_finite()) {
                break;
            }
            let length = dot(&residual, &image) / square;
            add(&mut solution, length, &direction);
            add(&mut residual, -length, &image);
            basis.push((direction, image, square));
            left = dot(&residual, &residual);
            if left <= target * target * len as f64 {
                break;
            }
        }
        (solution, basis.len())
    }
}
