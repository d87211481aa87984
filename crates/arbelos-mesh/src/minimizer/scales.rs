//! The sizes against which the step of each unknown is measured.
//!
//! Unknowns may have any units, so one counts for another only as far as the Hessian couples them.

use arbelos_ir::Result;
use arbelos_sparse::block::entries;

use super::Minimizer;

/// All vectors have the targets' flattened values.
pub(super) struct Scales {
    /// The force on each unknown if every unknown were off by its own magnitude: `|H| |x|`.
    pub forces: Vec<f64>,
    /// How far that force alone would move it, but no more than the largest unknown.
    pub sizes: Vec<f64>,
    /// The first unknown of its *body*: those of its target that a chain of couplings leads to.
    bodies: Vec<usize>,
}

fn first_of(bodies: &mut [usize], mut k: usize) -> usize {
    while bodies[k] != k {
        bodies[k] = bodies[bodies[k]];
        k = bodies[k];
    }
    k
}

impl Scales {
    /// For each unknown, the largest of these magnitudes in its body.
    pub fn over_bodies(&self, values: impl Iterator<Item = f64>) -> Vec<f64> {
        let mut most = vec![0.0f64; self.bodies.len()];
        values.zip(&self.bodies).for_each(|(value, &k)| most[k] = most[k].max(value.abs()));
        self.bodies.iter().map(|&k| most[k]).collect()
    }
}

impl Minimizer {
    /// Visits each part of each entry of the assembled Hessian, in the targets' flattened values.
    pub(super) fn for_each_entry(
        &mut self,
        mut visit: impl FnMut(usize, usize, f64),
    ) -> Result<()> {
        self.system.download()?;
        let numbers = self.system.unknowns.placed(&Vec::from_iter(0..self.system.unknowns.len()));
        entries(&self.system.matrices(), |i, j, value| visit(numbers[i], numbers[j], value));
        Ok(())
    }

    /// The diagonal of the assembled Hessian, in the targets' flattened values.
    pub(super) fn diagonal(&mut self) -> Result<Vec<f64>> {
        let state = self.scene.state();
        let (solver, matrix) = self.matrix(&state)?;
        let diagonal = solver.diagonal(&matrix)?;
        Ok(self.system.unknowns.flattened(&diagonal))
    }

    /// The scales at `x`, where the Hessian has been assembled.
    pub(super) fn scales(&mut self, x: &[f64]) -> Result<Scales> {
        let mut starts = vec![0; x.len()];
        for target in &self.system.unknowns.targets {
            starts[target.range()].fill(target.first);
        }
        let (mut forces, mut bodies) = (vec![0.0; x.len()], Vec::from_iter(0..x.len()));
        self.for_each_entry(|i, j, value| {
            forces[i] += (value * x[j]).abs();
            if i < j && bodies[i] != bodies[j] && value != 0.0 && starts[i] == starts[j] {
                let (a, b) = (first_of(&mut bodies, i), first_of(&mut bodies, j));
                bodies[a.max(b)] = a.min(b);
            }
        })?;
        (0..x.len()).for_each(|k| bodies[k] = bodies[bodies[k]]);
        let (diagonal, most) = (self.diagonal()?, arbelos_sparse::largest(x));
        let size = |k: usize| x[k].abs().max(forces[k] / diagonal[k].abs()).min(most);
        Ok(Scales { sizes: (0..x.len()).map(size).collect(), forces, bodies })
    }
}
