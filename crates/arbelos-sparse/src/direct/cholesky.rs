//! Factors of symmetric matrices that need no search for pivots, on `faer`.
//!
//! They take one thread, since the order of the library's sums follows the number of threads.

use std::sync::Arc;

use arbelos_ir::{Result, interrupt};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::ldlt::factor::LdltRegularization;
use faer::perm::PermRef;
use faer::sparse::linalg::SupernodalThreshold;
use faer::sparse::linalg::cholesky::{
    CholeskySymbolicParams, LdltRef, LltRef, SymbolicCholesky, SymmetricOrdering,
    factorize_symbolic_cholesky,
};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMat};
use faer::{Conj, MatMut, Par, Side};

use super::fill::check_bytes;
use crate::ordering::{Elimination, minimum_degree};
use crate::{Pattern, SparseSolver, is_finite, too_large, zeros};

/// A factorisation with up to this many multiplications is over in a moment.
const MAX_QUICK_MULTIPLICATIONS: f64 = 1e9;

struct Analysis {
    structure: SymbolicSparseColMat<usize>,
    symbolic: SymbolicCholesky<usize>,
}

struct Factors {
    entries: Vec<f64>,
    scratch: MemBuffer,
    form: Option<Form>,
}

/// What a factorisation that did not fail has made.
enum Form {
    Llt,
    Ldlt,
}

impl Analysis {
    fn allocate(&self) -> Result<Factors> {
        let symbolic = &self.symbolic;
        let room = symbolic.factorize_numeric_llt_scratch::<f64>(Par::Seq, Default::default());
        let room =
            room.or(symbolic.factorize_numeric_ldlt_scratch::<f64>(Par::Seq, Default::default()));
        let room = room.or(symbolic.solve_in_place_scratch::<f64>(1, Par::Seq));
        check_bytes(symbolic.nrows(), 8.0 * symbolic.len_val() as f64 + room.size_bytes() as f64)?;
        let scratch = MemBuffer::try_new(room).map_err(too_large)?;
        Ok(Factors { entries: zeros(symbolic.len_val())?, scratch, form: None })
    }

    fn factor(&self, values: &[f64], signs: Option<&[i8]>, own: &mut Factors) -> Option<Form> {
        let matrix = SparseColMatRef::new(self.structure.as_ref(), values);
        let (entries, stack) = (&mut own.entries[..], MemStack::new(&mut own.scratch));
        let (plan, side, par) = (&self.symbolic, Side::Lower, Par::Seq);
        if signs.is_none() {
            let (fix, params) = Default::default();
            let found = plan.factorize_numeric_llt(entries, matrix, side, fix, par, stack, params);
            return found.ok().map(|_| Form::Llt);
        }
        let fix = LdltRegularization {
            dynamic_regularization_signs: signs,
            dynamic_regularization_delta: 1e-6,
            dynamic_regularization_epsilon: 1e-20,
        };
        let params = Default::default();
        let found = plan.factorize_numeric_ldlt(entries, matrix, side, fix, par, stack, params);
        found.ok().map(|_| Form::Ldlt)
    }
}

/// The Cholesky factor of a positive definite matrix, in the order of minimum degree.
pub struct Cholesky {
    analysis: Arc<Analysis>,
    /// There are none before the first factorisation, or after one that was abandoned.
    factors: Option<Factors>,
    may_be_long: bool,
}

impl Cholesky {
    /// With `is_blocked`, the factor is in dense blocks however sparse it is.
    pub(super) fn new(pattern: &Pattern, plan: Elimination, is_blocked: bool) -> Result<Cholesky> {
        let (n, structure) = (plan.order.len(), pattern.for_faer());
        check_bytes(n, 8.0 * plan.entries)?;
        let may_be_long = plan.multiplications > MAX_QUICK_MULTIPLICATIONS;
        let analysis = interrupt::abandonable(may_be_long, move || {
            let order =
                SymmetricOrdering::Custom(PermRef::new_checked(&plan.order, &plan.places, n));
            let mut params = CholeskySymbolicParams::default();
            if is_blocked {
                params.supernodal_flop_ratio_threshold = SupernodalThreshold::FORCE_SUPERNODAL;
            }
            let symbolic =
                factorize_symbolic_cholesky(structure.as_ref(), Side::Lower, order, params);
            Ok(Arc::new(Analysis { symbolic: symbolic.map_err(too_large)?, structure }))
        })?;
        Ok(Cholesky { analysis, factors: None, may_be_long })
    }

    /// With the `signs` of the pivots it makes LDLᵀ, in which a pivot of another sign is replaced.
    pub(super) fn factor_with(&mut self, values: Vec<f64>, signs: Option<Vec<i8>>) -> Result<bool> {
        let mut own = self.factors.take().map_or_else(|| self.analysis.allocate(), Ok)?;
        let analysis = self.analysis.clone();
        let own = interrupt::abandonable(self.may_be_long, move || {
            own.form = is_finite(&values)
                .then(|| analysis.factor(&values, signs.as_deref(), &mut own))
                .flatten();
            Ok(own)
        })?;
        Ok(self.factors.insert(own).form.is_some())
    }
}

impl SparseSolver for Cholesky {
    fn analyse(pattern: &Pattern) -> Result<Cholesky> {
        Cholesky::new(pattern, minimum_degree(pattern)?, false)
    }

    fn factor(&mut self, values: &[f64]) -> Result<bool> {
        let mut copy = zeros(values.len())?;
        copy.copy_from_slice(values);
        self.factor_with(copy, None)
    }

    fn solve(&mut self, x: &mut [f64]) -> Result<()> {
        let Some(Factors { entries, scratch, form: Some(form) }) = &mut self.factors else {
            x.fill(f64::NAN);
            return Ok(());
        };
        let (len, stack, symbolic) = (x.len(), MemStack::new(scratch), &self.analysis.symbolic);
        let x = MatMut::from_column_major_slice_mut(x, len, 1);
        let (conj, par) = (Conj::No, Par::Seq);
        match form {
            Form::Llt => {
                LltRef::new(symbolic, &entries[..]).solve_in_place_with_conj(conj, x, par, stack)
            }
            Form::Ldlt => {
                LdltRef::new(symbolic, &entries[..]).solve_in_place_with_conj(conj, x, par, stack)
            }
        }
        Ok(())
    }
}
