//! LU factors of any square sparse matrix, on `faer`.

use std::sync::Arc;

use arbelos_ir::Result;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::lu::{
    LuRef, LuSymbolicParams, NumericLu, SymbolicLu, factorize_symbolic_lu,
};
use faer::sparse::linalg::{LuError, SupernodalThreshold};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMat};
use faer::{Conj, MatMut, Par};

use super::fill::check_room;
use super::pace::Pace;
use crate::{Pattern, too_large};

/// Whether one of these counts of entries is far beyond what the others are.
fn has_full_line(counts: impl Iterator<Item = usize>, pattern: &Pattern) -> bool {
    counts.max().is_some_and(|most| most * most > 100 * pattern.columns().len())
}

struct Analysis {
    structure: SymbolicSparseColMat<usize>,
    symbolic: SymbolicLu<usize>,
}

struct Factors {
    numeric: NumericLu<usize, f64>,
    scratch: MemBuffer,
    is_regular: bool,
}

impl Analysis {
    /// The factors of the matrix with these entries, in the memory of older ones if there are any.
    fn factor(&self, values: &[f64], old: Option<Factors>) -> Result<Factors> {
        let Analysis { structure, symbolic } = self;
        let fresh = || {
            let room = symbolic.factorize_numeric_lu_scratch::<f64>(Par::Seq, Default::default());
            let room = room.or(symbolic.solve_transpose_in_place_scratch::<f64>(1, Par::Seq));
            let room = room.or(symbolic.solve_in_place_scratch::<f64>(1, Par::Seq));
            MemBuffer::try_new(room).map(|scratch| (NumericLu::new(), scratch)).map_err(too_large)
        };
        let (mut numeric, mut scratch) =
            old.map_or_else(fresh, |old| Ok((old.numeric, old.scratch)))?;
        let (matrix, stack) =
            (SparseColMatRef::new(structure.as_ref(), values), MemStack::new(&mut scratch));
        let (par, params) = (Par::Seq, Default::default());
        let found = symbolic.factorize_numeric_lu(&mut numeric, matrix, par, stack, params);
        let is_regular = match found {
            Err(LuError::Generic(error)) => return Err(too_large(error)),
            outcome => outcome.is_ok(),
        };
        Ok(Factors { numeric, scratch, is_regular })
    }
}

pub(super) struct Unstructured {
    /// If the matrix is factorised the other way round, the old place of each entry.
    order: Option<Vec<u32>>,
    /// Whether the matrix came by rows, so that the factors are of its transpose.
    is_transposed: bool,
    analysis: Arc<Analysis>,
    factors: Option<Factors>,
    pace: Pace,
}

impl Unstructured {
    pub fn new(pattern: &Pattern, is_transposed: bool) -> Result<Unstructured> {
        let n = pattern.shape()[0];
        check_room(n, pattern.entries())?;
        // A full column is ordered last. A full row may become a pivot early, and then fills all.
        let (turned, order) = pattern.transposed();
        let [has_column, has_row] =
            [pattern, &turned].map(|each| has_full_line((0..n).map(|k| each.row(k).len()), each));
        let order = (has_row && !has_column).then_some(order);
        let pattern = if order.is_some() { &turned } else { pattern };
        let is_transposed = is_transposed != order.is_some();
        let structure = pattern.for_faer();
        let mut params = LuSymbolicParams::default();
        // The supernodal form makes room for every pivot order, which a full row makes dense.
        if has_row && has_column {
            params.supernodal_flop_ratio_threshold = SupernodalThreshold::FORCE_SIMPLICIAL;
        }
        let analysis = Pace::new(n).run(move || {
            let symbolic = factorize_symbolic_lu(structure.as_ref(), params).map_err(too_large)?;
            Ok(Arc::new(Analysis { structure, symbolic }))
        })?;
        Ok(Unstructured { order, is_transposed, analysis, factors: None, pace: Pace::new(n) })
    }

    pub fn factor(&mut self, values: &[f64]) -> Result<()> {
        let values: Vec<f64> = match &self.order {
            Some(order) => order.iter().map(|&k| values[k as usize]).collect(),
            None => values.into(),
        };
        let (analysis, old) = (self.analysis.clone(), self.factors.take());
        self.factors = Some(self.pace.run(move || analysis.factor(&values, old))?);
        Ok(())
    }

    pub fn solve(&mut self, x: &mut [f64]) {
        let Some(Factors { numeric, scratch, is_regular: true }) = &mut self.factors else {
            return x.fill(f64::NAN);
        };
        let (len, stack) = (x.len(), MemStack::new(scratch));
        let x = MatMut::from_column_major_slice_mut(x, len, 1);
        let factors = LuRef::new_unchecked(&self.analysis.symbolic, numeric);
        match self.is_transposed {
            true => factors.solve_transpose_in_place_with_conj(Conj::No, x, Par::Seq, stack),
            false => factors.solve_in_place_with_conj(Conj::No, x, Par::Seq, stack),
        }
    }
}
