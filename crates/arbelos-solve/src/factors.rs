//! Sparse factorisations that keep their analysis of one pattern.

use arbelos_array::Pattern;
use arbelos_ir::{Error, ErrorKind, Result};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::SupernodalThreshold;
use faer::sparse::linalg::lu::{
    LuRef, LuSymbolicParams, NumericLu, SymbolicLu, factorize_symbolic_lu,
};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMat};
use faer::{Conj, MatMut, Par};
use feral::{CscMatrix, FactorStatus};

fn too_large<E>(_: E) -> Error {
    Error::new(ErrorKind::Limit, "no memory for the factors of a sparse matrix")
}

/// The LU factors of a square matrix.
pub(crate) struct General {
    structure: SymbolicSparseColMat<usize>,
    /// Whether the matrix came by rows, so that the factors are of its transpose.
    is_transposed: bool,
    symbolic: SymbolicLu<usize>,
    numeric: NumericLu<usize, f64>,
    scratch: MemBuffer,
    is_regular: bool,
}

impl General {
    pub fn new(pattern: &Pattern) -> Result<General> {
        Ok(General { is_transposed: true, ..General::by_columns(pattern)? })
    }

    /// For the matrix whose columns are the rows of `pattern`.
    pub fn by_columns(pattern: &Pattern) -> Result<General> {
        let n = pattern.shape()[0];
        let columns = pattern.columns().iter().map(|&column| column as usize).collect();
        let structure =
            SymbolicSparseColMat::new_checked(n, n, pattern.starts().to_vec(), None, columns);
        let mut params = LuSymbolicParams::default();
        // The supernodal form makes room for every pivot order, which one full column makes dense.
        let mut heights = vec![0usize; n];
        pattern.columns().iter().for_each(|&column| heights[column as usize] += 1);
        if heights.iter().any(|&height| height * height > 100 * pattern.columns().len()) {
            params.supernodal_flop_ratio_threshold = SupernodalThreshold::FORCE_SIMPLICIAL;
        }
        let symbolic = factorize_symbolic_lu(structure.as_ref(), params).map_err(too_large)?;
        let room = symbolic.factorize_numeric_lu_scratch::<f64>(Par::Seq, Default::default());
        let room = room.or(symbolic.solve_transpose_in_place_scratch::<f64>(1, Par::Seq));
        let room = room.or(symbolic.solve_in_place_scratch::<f64>(1, Par::Seq));
        let scratch = MemBuffer::try_new(room).map_err(too_large)?;
        Ok(General {
            structure,
            is_transposed: false,
            symbolic,
            numeric: NumericLu::new(),
            scratch,
            is_regular: false,
        })
    }

    pub fn factor(&mut self, values: &[f64]) {
        let matrix = SparseColMatRef::new(self.structure.as_ref(), values);
        let stack = MemStack::new(&mut self.scratch);
        self.is_regular = values.iter().all(|value| value.is_finite())
            && (self.symbolic)
                .factorize_numeric_lu(
                    &mut self.numeric,
                    matrix,
                    Par::Seq,
                    stack,
                    Default::default(),
                )
                .is_ok();
    }

    /// Replaces a right-hand side by the solution, which is not finite if the matrix is singular.
    pub fn solve(&mut self, x: &mut [f64]) {
        if !self.is_regular {
            return x.fill(f64::NAN);
        }
        let (len, stack) = (x.len(), MemStack::new(&mut self.scratch));
        let x = MatMut::from_column_major_slice_mut(x, len, 1);
        let factors = LuRef::new_unchecked(&self.symbolic, &self.numeric);
        match self.is_transposed {
            true => factors.solve_transpose_in_place_with_conj(Conj::No, x, Par::Seq, stack),
            false => factors.solve_in_place_with_conj(Conj::No, x, Par::Seq, stack),
        }
    }
}

/// The LDLᵀ factors of a symmetric matrix that may be indefinite, with numbers added to its diagonal.
pub(crate) struct Symmetric {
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

/// The product of a sparse matrix and a vector.
pub(crate) fn multiply(pattern: &Pattern, values: &[f64], x: &[f64], product: &mut [f64]) {
    for (row, sum) in product.iter_mut().enumerate() {
        let terms = pattern.row(row).iter().zip(&values[pattern.starts()[row]..]);
        *sum = terms.map(|(&column, value)| value * x[column as usize]).sum();
    }
}

/// Adds the product of a sparse matrix's transpose and a vector to `sums`.
pub(crate) fn add_transposed(pattern: &Pattern, values: &[f64], x: &[f64], sums: &mut [f64]) {
    for ((row, column), value) in pattern.entries().zip(values) {
        sums[column as usize] += value * x[row as usize];
    }
}

/// The largest magnitude, which is NaN if any number is.
pub(crate) fn largest(numbers: &[f64]) -> f64 {
    numbers.iter().fold(0.0, |most, x| if x.abs() > most || x.is_nan() { x.abs() } else { most })
}
