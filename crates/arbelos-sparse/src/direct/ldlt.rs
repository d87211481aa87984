//! Factors of symmetric sparse matrices, on `feral`.

use std::sync::Arc;

use arbelos_ir::Result;
use feral::{CscMatrix, FactorStatus};

use super::fill::check_room;
use super::pace::Pace;
use crate::{Pattern, SparseSolver, is_finite};

/// The LDLᵀ factors of a symmetric matrix that may be indefinite, with numbers added to its diagonal.
pub struct Ldlt {
    matrix: Arc<CscMatrix>,
    /// Each entry's position among the given values. A diagonal that the pattern lacks has none.
    sources: Vec<Option<u32>>,
    /// There is none before the first factorisation, or after one that was abandoned.
    solver: Option<Box<feral::Solver>>,
    pace: Pace,
    is_factored: bool,
}

impl Ldlt {
    /// From `(row, column, position)` of the entries. Those above the diagonal are left out.
    pub fn new(n: usize, entries: impl Iterator<Item = (u32, u32, u32)>) -> Ldlt {
        let lower = entries.filter(|entry| entry.0 >= entry.1);
        let mut all: Vec<_> = lower.map(|(row, column, k)| (column, row, Some(k))).collect();
        all.extend((0..n as u32).map(|k| (k, k, None)));
        all.sort_by_key(|entry| (entry.0, entry.1));
        all.dedup_by_key(|entry| (entry.0, entry.1));
        let pattern = Pattern::new([n, n], all.iter().map(|entry| (entry.0, entry.1)));
        let row_idx = all.iter().map(|entry| entry.1 as usize).collect();
        let (col_ptr, values) = (pattern.starts().to_vec(), vec![0.0; all.len()]);
        Ldlt {
            matrix: Arc::new(CscMatrix { n, col_ptr, row_idx, values }),
            sources: all.iter().map(|entry| entry.2).collect(),
            solver: None,
            pace: Pace::new(n),
            is_factored: false,
        }
    }

    /// Adds `diagonal` to the matrix. Returns the number of negative eigenvalues, unless the
    /// factorisation fails.
    pub fn factor_shifted(
        &mut self,
        values: &[f64],
        diagonal: impl Fn(usize) -> f64,
    ) -> Result<Option<usize>> {
        let CscMatrix { n, col_ptr, row_idx, values: entries } = Arc::make_mut(&mut self.matrix);
        for (entry, source) in entries.iter_mut().zip(&self.sources) {
            *entry = source.map_or(0.0, |k| values[k as usize]);
        }
        (0..*n).for_each(|k| entries[col_ptr[k]] += diagonal(k));
        self.is_factored = false;
        if !is_finite(entries) {
            return Ok(None);
        }
        let mut solver = match self.solver.take() {
            Some(solver) => solver,
            None => {
                let rows = |k: usize| &row_idx[col_ptr[k]..col_ptr[k + 1]];
                let column = |k: usize| rows(k).iter().map(move |&row| (row as u32, k as u32));
                check_room(*n, (0..*n).flat_map(column))?;
                Box::new(feral::Solver::new().with_parallel(false))
            }
        };
        let matrix = self.matrix.clone();
        let (status, solver) = self.pace.run(move || Ok((solver.factor(&matrix, None), solver)))?;
        self.is_factored = matches!(status, FactorStatus::Success);
        let solver = self.solver.insert(solver);
        Ok(self.is_factored.then(|| solver.num_negative_eigenvalues()))
    }
}

impl SparseSolver for Ldlt {
    fn analyse(pattern: &Pattern) -> Result<Ldlt> {
        let entries = pattern.entries().zip(0..).map(|((row, column), k)| (row, column, k));
        Ok(Ldlt::new(pattern.shape()[0], entries))
    }

    fn factor(&mut self, values: &[f64]) -> Result<bool> {
        Ok(self.factor_shifted(values, |_| 0.0)?.is_some())
    }

    fn solve(&mut self, x: &mut [f64]) -> Result<()> {
        let solver = self.solver.as_ref().filter(|_| self.is_factored);
        match solver.and_then(|solver| solver.solve_refined(&self.matrix, x).ok()) {
            Some(found) => x.copy_from_slice(&found),
            None => x.fill(f64::NAN),
        }
        Ok(())
    }
}
