//! The Cholesky factor of a sum of block matrices.

use arbelos_ir::{Poll, Result};

use super::supernodal::Supernodal;
use super::{Nodal, Planner};

/// A scaled matrix is singular if it has an eigenvalue below the first of these. The second is then
/// added to it, which keeps rounding errors from growing into a large free motion.
const SOFTENING: [f64; 2] = [1e-13, 1e-6];

/// The factor of one matrix after another. It stays valid when the matrix changes.
#[derive(Default)]
pub struct Factor {
    inner: Supernodal,
    size: usize,
    places: Vec<u32>,
    inverses: Vec<f64>,
}

impl Factor {
    fn adopt(&mut self, nodal: &Nodal) {
        self.size = nodal.scaled.matrix.shape[0];
        self.places.clone_from(&nodal.places);
        self.inverses.clone_from(&nodal.scaled.inverses);
    }

    /// Returns `false` if the matrix is not positive definite.
    pub fn factor(&mut self, nodal: &Nodal, planner: &mut Planner, poll: Poll) -> Result<bool> {
        let matrix = &nodal.scaled.matrix;
        let fronts = planner.fronts(matrix)?;
        self.adopt(nodal);
        self.inner.factor((matrix, &fronts), 0.0, poll)
    }

    /// Factorises a matrix that may be singular, and is then shifted a little. Returns whether it was,
    /// or `None` if it is indefinite.
    pub fn factor_softly(
        &mut self,
        nodal: &Nodal,
        planner: &mut Planner,
        poll: Poll,
    ) -> Result<Option<bool>> {
        let matrix = &nodal.scaled.matrix;
        let fronts = planner.fronts(matrix)?;
        self.adopt(nodal);
        Ok(self.inner.factor_softly((matrix, &fronts), SOFTENING, poll)?.map(|shift| shift > 0.0))
    }

    /// Frees what only another factorisation needs.
    pub fn shrink(&mut self) {
        self.inner.shrink();
    }

    /// Replaces a right-hand side by the solution, which is zero where an unknown is not free.
    pub fn solve(&self, x: &mut [f64]) {
        let (size, padded) = (self.size, self.size.next_power_of_two());
        let mut nodes = vec![0.0; self.inverses.len() / size.max(1)];
        for (&place, &x) in self.places.iter().zip(&*x) {
            nodes.get_mut(place as usize).into_iter().for_each(|entry| *entry = x);
        }
        // The inverses are lower triangles, so both products can be made in place.
        for (own, s) in nodes.chunks_mut(padded).zip(self.inverses.chunks(padded * size)) {
            for i in (0..size).rev() {
                own[i] = (0..=i).map(|j| s[j * padded + i] * own[j]).sum();
            }
        }
        self.inner.solve(&mut nodes);
        for (own, s) in nodes.chunks_mut(padded).zip(self.inverses.chunks(padded * size)) {
            for j in 0..size {
                own[j] = (j..size).map(|i| s[j * padded + i] * own[i]).sum();
            }
        }
        for (&place, x) in self.places.iter().zip(x) {
            *x = nodes.get(place as usize).copied().unwrap_or(0.0);
        }
    }
}
