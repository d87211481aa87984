//! The factors of a Hessian, kept for further right-hand sides.

use arbelos_ir::{Poll, Result};

use super::{Layout, Minimizer, Shaped};
use crate::solve::{Factors, check_step};

/// The factors of a Hessian on its free unknowns. They stay valid when the scene changes.
pub struct Factorization {
    factors: Factors,
    layout: Layout,
    /// For each of the targets' flattened values, its position in the factors.
    positions: Vec<u32>,
}

impl Minimizer {
    /// Factorises the present Hessian, which must not be singular. If it is `exact` it is not
    /// projected, and may be indefinite.
    pub fn factorize(&mut self, exact: bool, poll: Poll) -> Result<Factorization> {
        let state = self.current(exact, poll)?;
        let (solver, mut matrix) = self.matrix(&state)?;
        let factors = solver.factorize(&mut matrix, exact, poll)?;
        let positions = self.system.unknowns.positions.clone();
        Ok(Factorization { factors, layout: self.layout(&state), positions })
    }
}

impl Factorization {
    /// The solution of `H dx = rhs`, as one array for each target. It is zero at the fixed unknowns.
    pub fn solve(&self, rhs: &[Shaped<f64>]) -> Result<Vec<Shaped<f64>>> {
        let (mut flat, mut x) = (self.layout.flatten("rhs", rhs)?, vec![0.0; self.positions.len()]);
        self.positions.iter().zip(&flat).for_each(|(&at, &value)| x[at as usize] = value);
        self.factors.solve(&mut x)?;
        check_step(&x)?;
        self.positions.iter().zip(&mut flat).for_each(|(&at, value)| *value = x[at as usize]);
        Ok(self.layout.split(&flat))
    }
}
