//! Going between matrices of blocks and of scalars.

use arbelos_ir::{Result, interrupt};

use super::{
    BlockMatrix, Couplings, Jacobi, OneThread, Operator, Pcg, Preconditioner, Scratch, check_size,
};
use crate::{Csr, Goal, Pattern, SparseSolver, Termination, converge, dot, is_finite, zeros};

/// Visits the entries of both halves.
pub fn entries(matrices: &[&BlockMatrix], mut visit: impl FnMut(usize, usize, f64)) {
    for BlockMatrix { pattern, values } in matrices {
        for (row, block) in pattern.rows.iter().flat_map(|row| row.blocks().map(move |k| (row, k)))
        {
            let (first, width) = (pattern.columns[block] as usize, pattern.widths[block].into());
            let lines = values[pattern.slots[block] as usize..].chunks(width);
            for (i, line) in row.range().zip(lines) {
                for (j, &value) in (first..).zip(line) {
                    visit(i, j, value);
                    if first != row.start as usize {
                        visit(j, i, value);
                    }
                }
            }
        }
    }
}

/// The sum of some matrices, with both its triangles. `numbers` has the row and column that each
/// position becomes. Those from `len` on are left out.
pub fn to_csr(matrices: &[&BlockMatrix], numbers: &[u32], len: usize) -> Result<Csr> {
    let is_kept = |i: usize, j: usize| (numbers[i].max(numbers[j]) as usize) < len;
    let mut ends = vec![0; len + 1];
    entries(matrices, |i, j, _| {
        if is_kept(i, j) {
            ends[numbers[i] as usize + 1] += 1;
        }
    });
    (0..len).for_each(|row| ends[row + 1] += ends[row]);
    check_size(ends[len])?;
    let (mut columns, mut values) = (zeros(ends[len])?, zeros(ends[len])?);
    entries(matrices, |i, j, value| {
        if is_kept(i, j) {
            let next = &mut ends[numbers[i] as usize];
            (columns[*next], values[*next]) = (numbers[j], value);
            *next += 1;
        }
    });
    let (mut starts, mut line, mut from, mut kept) = (vec![0], Vec::new(), 0, 0);
    for &to in &ends[..len] {
        line.clear();
        line.extend((from..to).map(|k| (columns[k], values[k])));
        // The sort is stable, so an entry and its mirror image are summed in one order.
        line.sort_by_key(|entry| entry.0);
        for same in line.chunk_by(|a, b| a.0 == b.0) {
            (columns[kept], values[kept]) = (same[0].0, same.iter().map(|entry| entry.1).sum());
            kept += 1;
        }
        starts.push(kept);
        from = to;
    }
    columns.truncate(kept);
    values.truncate(kept);
    Ok(Csr { pattern: Pattern { width: len, starts, columns }, values })
}

impl Couplings for Pattern {
    fn visit(&self, visit: &mut impl FnMut(u32, u32)) {
        let diagonal = (0..self.shape()[0] as u32).map(|k| (k, k));
        self.entries().chain(diagonal).for_each(|(i, j)| visit(i, j));
    }
}

/// [`Pcg`] for a positive definite matrix of scalars, to a relative residual of `1e-10`.
#[derive(Default)]
pub struct ConjugateGradients {
    matrix: BlockMatrix,
    /// For each entry, its place in the matrix, which it shares with its mirror image.
    slots: Vec<u32>,
    sizes: Vec<u8>,
    jacobi: Jacobi,
    pcg: Pcg,
}

impl SparseSolver for ConjugateGradients {
    fn analyse(pattern: &Pattern) -> Result<Self> {
        let mut own = ConjugateGradients { sizes: vec![1; pattern.shape()[0]], ..Self::default() };
        let mut scratch = Scratch::default();
        let slots = own.matrix.rebuild(&own.sizes, pattern, &mut scratch)?;
        own.slots = pattern.entries().map(|(i, j)| slots.of_pair(i, j)).collect();
        Ok(own)
    }

    fn factor(&mut self, values: &[f64]) -> Result<bool> {
        self.slots.iter().zip(values).for_each(|(&k, &x)| self.matrix.values[k as usize] = x);
        self.jacobi.gather(&[&self.matrix], &self.sizes);
        self.jacobi.invert(&self.sizes, &vec![true; self.sizes.len()]);
        Ok(is_finite(values) && self.jacobi.diagonal.iter().all(|&entry| entry > 0.0))
    }

    fn solve(&mut self, x: &mut [f64]) -> Result<()> {
        // The squares of a tiny or a huge right-hand side would leave the range of a float.
        let scale = x.iter().fold(f64::MIN_POSITIVE, |most, entry| entry.abs().max(most));
        let rhs: Vec<f64> = x.iter().map(|entry| entry / scale).collect();
        let (is_free, max_iterations) = (vec![true; x.len()], 100 + 10 * x.len());
        let goal =
            Goal { norm: dot(&rhs, &rhs).sqrt(), rtol: 1e-10, max_iterations, max_ratio: 0.5 };
        let a = Operator::new(vec![&self.matrix], &self.sizes, &is_free, &OneThread);
        x.fill(0.0);
        let on = (&a, Preconditioner::Jacobi(&self.jacobi));
        let end = converge(&mut self.pcg.start(on, &rhs, x, false), goal, &interrupt::check)?;
        let scale = if end.stop == Termination::Converged { scale } else { f64::NAN };
        x.iter_mut().for_each(|entry| *entry *= scale);
        Ok(())
    }
}
