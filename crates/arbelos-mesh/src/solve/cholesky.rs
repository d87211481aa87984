//! A sparse Cholesky factorisation, with iterative refinement.

use arbelos_ir::{Error, ErrorKind, Poll, Result, fail};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::cholesky::{SymbolicCholesky, factorize_symbolic_cholesky};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{Conj, MatMut, Par, Side};

use super::operator::Operator;
use super::{Goal, Progress};
use crate::assemble::Csr;
use crate::zeros;

/// The analysis of the latest pattern.
#[derive(Default)]
pub(super) struct Cholesky {
    analysis: Option<(Csr, SymbolicCholesky<u32>)>,
}

fn too_large<E>(_: E) -> Error {
    Error::new(
        ErrorKind::Limit,
        "the Cholesky factor does not fit in memory. Use the method \"pcg\".",
    )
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
        let known = self.analysis.take().filter(|known| known.0 == pattern).map(|known| known.1);
        fn view(pattern: &Csr) -> SymbolicSparseColMatRef<'_, u32> {
            let n = pattern.starts.len() - 1;
            SymbolicSparseColMatRef::new_checked(n, n, &pattern.starts, None, &pattern.columns)
        }
        let analyse = || {
            factorize_symbolic_cholesky(
                view(&pattern),
                Side::Lower,
                Default::default(),
                Default::default(),
            )
        };
        let analysis = known.map_or_else(analyse, Ok).map_err(too_large)?;
        let (pattern, analysis) = &*self.analysis.insert((pattern, analysis));
        poll()?;

        // One thread, since the order of the library's sums follows their number.
        let needs = analysis.factorize_numeric_llt_scratch::<f64>(Par::Seq, Default::default());
        let needs = needs.or(analysis.solve_in_place_scratch::<f64>(1, Par::Seq));
        let mut memory = MemBuffer::try_new(needs).map_err(too_large)?;
        let mut factor = zeros(analysis.len_val()).map_err(too_large)?;
        let (matrix, stack) =
            (SparseColMatRef::new(view(pattern), &values), MemStack::new(&mut memory));
        let Ok(factor) = analysis.factorize_numeric_llt(
            &mut factor,
            matrix,
            Side::Lower,
            Default::default(),
            Par::Seq,
            stack,
            Default::default(),
        ) else {
            fail!(
                Solver,
                "the Cholesky factorisation broke down: the Hessian is not positive definite.\n\
                 Project the energies, and hold every motion by inertia or by fixing instances."
            );
        };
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
