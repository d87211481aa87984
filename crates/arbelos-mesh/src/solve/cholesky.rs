//! A sparse Cholesky factorisation, with iterative refinement.

use std::sync::Arc;

use arbelos_ir::{Error, ErrorKind, Poll, Result, fail, interrupt, memory};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::cholesky::{LltRef, SymbolicCholesky, factorize_symbolic_cholesky};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{Conj, MatMut, Par, Side};

use super::operator::Operator;
use super::{Goal, Progress};
use crate::assemble::Csr;
use crate::zeros;

/// A system of up to this many unknowns is factorised in a moment.
const MAX_QUICK_ORDER: usize = 5000;

/// A pattern, and the structure of its factor.
type Analysis = (Csr, SymbolicCholesky<u32>);

/// The analysis of the latest pattern.
#[derive(Default)]
pub(super) struct Cholesky {
    analysis: Option<Arc<Analysis>>,
}

fn too_large<E>(_: E) -> Error {
    Error::new(
        ErrorKind::Limit,
        "the Cholesky factor does not fit in memory. Use the method \"pcg\".",
    )
}

fn view(pattern: &Csr) -> SymbolicSparseColMatRef<'_, u32> {
    let n = pattern.starts.len() - 1;
    SymbolicSparseColMatRef::new_checked(n, n, &pattern.starts, None, &pattern.columns)
}

fn analyse(pattern: Csr) -> Result<Arc<Analysis>> {
    let (order, params) = Default::default();
    let symbolic = factorize_symbolic_cholesky(view(&pattern), Side::Lower, order, params);
    Ok(Arc::new((pattern, symbolic.map_err(too_large)?)))
}

/// The factor's entries, and the memory that solves with it need. It takes one thread, since the order
/// of the library's sums follows their number.
fn factorise((pattern, symbolic): &Analysis, values: &[f64]) -> Result<(Vec<f64>, MemBuffer)> {
    let needs = symbolic.factorize_numeric_llt_scratch::<f64>(Par::Seq, Default::default());
    let needs = needs.or(symbolic.solve_in_place_scratch::<f64>(1, Par::Seq));
    if !memory::has_room(8 * symbolic.len_val() + needs.size_bytes()) {
        return Err(too_large(()));
    }
    let mut scratch = MemBuffer::try_new(needs).map_err(too_large)?;
    let mut factor = zeros(symbolic.len_val()).map_err(too_large)?;
    let (matrix, stack) =
        (SparseColMatRef::new(view(pattern), values), MemStack::new(&mut scratch));
    let (regularisation, params) = Default::default();
    if symbolic
        .factorize_numeric_llt(
            &mut factor,
            matrix,
            Side::Lower,
            regularisation,
            Par::Seq,
            stack,
            params,
        )
        .is_err()
    {
        fail!(
            Solver,
            "the Cholesky factorisation broke down: the Hessian is not positive definite.\n\
             Project the energies, and hold every motion by inertia or by fixing instances."
        );
    }
    Ok((factor, scratch))
}

impl Cholesky {
    /// Improves `x`, which starts as zero. Unknowns whose `diagonal` is zero stay so.
    pub fn solve(
        &mut self,
        (a, diagonal): (&Operator, &[f64]),
        goal: &Goal,
        (x, progress): (&mut [f64], &mut Progress),
        poll: Poll,
    ) -> Result<()> {
        let kept: Vec<usize> =
            (0..x.len()).filter(|&k| a.is_free[k] && diagonal[k] != 0.0).collect();
        let (mut numbers, n) = (vec![u32::MAX; x.len()], kept.len());
        kept.iter().zip(0..).for_each(|(&position, number)| numbers[position] = number);
        let mut pattern = Csr::of(&a.matrices, &numbers, n)?;
        let values = std::mem::take(&mut pattern.values);
        let analysis = match self.analysis.take().filter(|known| known.0 == pattern) {
            Some(known) => known,
            None => interrupt::abandonable(n > MAX_QUICK_ORDER, move || analyse(pattern))?,
        };
        poll()?;
        let shared = self.analysis.insert(analysis.clone()).clone();
        let (factor, mut scratch) =
            interrupt::abandonable(n > MAX_QUICK_ORDER, move || factorise(&shared, &values))?;
        let (factor, stack) = (LltRef::new(&analysis.1, &factor), MemStack::new(&mut scratch));
        let mut residual = goal.rhs.to_vec();
        while progress.residual > goal.rtol {
            poll()?;
            let mut step: Vec<f64> = kept.iter().map(|&position| residual[position]).collect();
            let column = MatMut::from_column_major_slice_mut(&mut step, n, 1);
            factor.solve_in_place_with_conj(Conj::No, column, Par::Seq, stack);
            kept.iter().zip(step).for_each(|(&position, step)| x[position] += step);
            let before = progress.residual;
            progress.residual = a.residual(goal.rhs, x, &mut residual, poll)? / goal.norm;
            progress.iterations += 1;
            goal.check_gain(before, progress.residual)?;
        }
        Ok(())
    }
}
