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

pub(super) struct Unstructured {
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
        Ok(Unstructured {
            structure,
            is_transposed,
            symbolic,
            numeric: NumericLu::new(),
            scratch,
            is_regular: false,
        })
    }

    pub fn factor(&mut self, values: &[f64]) {
        let matrix = SparseColMatRef::new(self.structure.as_ref(), values);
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
