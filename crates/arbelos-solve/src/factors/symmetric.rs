//! Factors of symmetric sparse matrices, on `feral`.

use arbelos_array::Pattern;
use feral::{CscMatrix, FactorStatus};

/// The LDLᵀ factors of a symmetric matrix that may be indefinite, with numbers added to its diagonal.
pub struct Symmetric {
    matrix: CscMatrix,
    /// Each entry's position among the given values. A diagonal that the pattern lacks has none.
    sources: Vec<Option<u32>>,
    solver: Box<feral::Solver>,
    is_factored: bool,
}

impl Symmetric {
    /// From `(row, column, position)` of the entries. Those above the diagonal are left out.
    pub fn new(n: usize, entries: impl Iterator<Item = (u32, u32, u32)>) -> Symmetric {
        let lower = entries.filter(|entry| entry.0 >= entry.1);
        let mut all: Vec<_> = lower.map(|(row, column, k)| (column, row, Some(k))).collect();
        all.extend((0..n as u32).map(|k| (k, k, None)));
        all.sort_by_key(|entry| (entry.0, entry.1));
        all.dedup_by_key(|entry| (entry.0, entry.1));
        let pattern = Pattern::new([n, n], all.iter().map(|entry| (entry.0, entry.1)));
        let row_idx = all.iter().map(|entry| entry.1 as usize).collect();
        let (col_ptr, values) = (pattern.starts().to_vec(), vec![0.0; all.len()]);
        Symmetric {
            matrix: CscMatrix { n, col_ptr, row_idx, values },
            sources: all.iter().map(|entry| entry.2).collect(),
            solver: Box::new(feral::Solver::new().with_parallel(false)),
            is_factored: false,
        }
    }

    /// For a matrix with this pattern.
    pub fn of(pattern: &Pattern) -> Symmetric {
        let entries = pattern.entries().zip(0..).map(|((row, column), k)| (row, column, k));
        Symmetric::new(pattern.shape()[0], entries)
    }

    /// Returns the number of negative eigenvalues, unless the factorisation fails.
    pub fn factor(&mut self, values: &[f64], diagonal: impl Fn(usize) -> f64) -> Option<usize> {
        let CscMatrix { n, col_ptr, values: entries, .. } = &mut self.matrix;
        for (entry, source) in entries.iter_mut().zip(&self.sources) {
            *entry = source.map_or(0.0, |k| values[k as usize]);
        }
        (0..*n).for_each(|k| entries[col_ptr[k]] += diagonal(k));
        self.is_factored = entries.iter().all(|entry| entry.is_finite())
            && matches!(self.solver.factor(&self.matrix, None), FactorStatus::Success);
        self.is_factored.then(|| self.solver.num_negative_eigenvalues())
    }

    /// The solution, or NaNs if there are no factors.
    pub fn solve(&self, rhs: &[f64]) -> Vec<f64> {
        let found = self.is_factored.then(|| self.solver.solve_refined(&self.matrix, rhs).ok());
        found.flatten().unwrap_or_else(|| vec![f64::NAN; rhs.len()])
    }
}
