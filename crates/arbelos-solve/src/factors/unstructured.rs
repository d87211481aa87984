//! LU factors of any square sparse matrix, on `faer`.

use arbelos_array::Pattern;
use arbelos_ir::{Error, ErrorKind, Result};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::SupernodalThreshold;
use faer::sparse::linalg::lu::{
    LuRef, LuSymbolicParams, NumericLu, SymbolicLu, factorize_symbolic_lu,
};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMat};
use faer::{Conj, MatMut, Par};

fn too_large<E>(_: E) -> Error {
    Error::new(ErrorKind::Limit, "no memory for the factors of a sparse matrix")
}

/// Whether one of these counts of entries is far beyond what the others are.
fn has_full_line(counts: impl Iterator<Item = usize>, pattern: &Pattern) -> bool {
    counts.max().is_some_and(|most| most * most > 100 * pattern.columns().len())
}

pub(super) struct Unstructured {
    /// If the matrix is factorised the other way round, the old place of each entry.
    order: Option<Vec<u32>>,
    structure: SymbolicSparseColMat<usize>,
    /// Whether the matrix came by rows, so that the factors are of its transpose.
    is_transposed: bool,
    symbolic: SymbolicLu<usize>,
    numeric: NumericLu<usize, f64>,
    scratch: MemBuffer,
    is_regular: bool,
}

impl Unstructured {
    pub fn new(pattern: &Pattern, is_transposed: bool) -> Result<Unstructured> {
        let n = pattern.shape()[0];
        // A full column is ordered last. A full row may become a pivot early, and then fills all.
        let (turned, order) = pattern.transposed();
        let [has_column, has_row] =
            [pattern, &turned].map(|each| has_full_line((0..n).map(|k| each.row(k).len()), each));
        let order = (has_row && !has_column).then_some(order);
        let pattern = if order.is_some() { &turned } else { pattern };
        let is_transposed = is_transposed != order.is_some();
        let columns = pattern.columns().iter().map(|&column| column as usize).collect();
        let structure =
            SymbolicSparseColMat::new_checked(n, n, pattern.starts().to_vec(), None, columns);
        let mut params = LuSymbolicParams::default();
        // The supernodal form makes room for every pivot order, which a full row makes dense.
        if has_row && has_column {
            params.supernodal_flop_ratio_threshold = SupernodalThreshold::FORCE_SIMPLICIAL;
        }
        let symbolic = factorize_symbolic_lu(structure.as_ref(), params).map_err(too_large)?;
        let room = symbolic.factorize_numeric_lu_scratch::<f64>(Par::Seq, Default::default());
        let room = room.or(symbolic.solve_transpose_in_place_scratch::<f64>(1, Par::Seq));
        let room = room.or(symbolic.solve_in_place_scratch::<f64>(1, Par::Seq));
        let scratch = MemBuffer::try_new(room).map_err(too_large)?;
        Ok(Unstructured {
            order,
            structure,
            is_transposed,
            symbolic,
            numeric: NumericLu::new(),
            scratch,
            is_regular: false,
        })
    }

    pub fn factor(&mut self, values: &[f64]) {
        let turned: Option<Vec<f64>> =
            self.order.as_ref().map(|order| order.iter().map(|&k| values[k as usize]).collect());
        let matrix =
            SparseColMatRef::new(self.structure.as_ref(), turned.as_deref().unwrap_or(values));
        let stack = MemStack::new(&mut self.scratch);
        self.is_regular = self
            .symbolic
            .factorize_numeric_lu(&mut self.numeric, matrix, Par::Seq, stack, Default::default())
            .is_ok();
    }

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
