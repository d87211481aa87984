//! The factors of a large dense matrix in an implicit method. `faer` makes them, if that may take
//! long on a thread that Ctrl-C can leave behind.

use arbelos_ir::{Result, interrupt};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::{MatMut, Par};

const MAX_QUICK_ORDER: usize = 700;

/// `L` and `U` in one matrix, column by column, and the row of the original that each row is.
#[derive(Default)]
pub(crate) struct DenseLu {
    factors: Vec<f64>,
    rows: Vec<usize>,
    spare: Vec<f64>,
}

fn blocked(factors: &mut [f64], rows: &mut [usize]) {
    let n = rows.len();
    let room = lu_in_place_scratch::<usize, f64>(n, n, Par::Seq, Default::default());
    let (matrix, mut room) =
        (MatMut::from_column_major_slice_mut(factors, n, n), MemBuffer::new(room));
    let (stack, mut inverse) = (MemStack::new(&mut room), vec![0; n]);
    lu_in_place(matrix, rows, &mut inverse, Par::Seq, stack, Default::default());
}

impl DenseLu {
    /// Factorises the matrix of order `n` that has these entries, column by column.
    pub fn factor(&mut self, n: usize, entries: &[f64]) -> Result<()> {
        self.factors.clear();
        self.factors.extend_from_slice(entries);
        self.rows.resize(n, 0);
        let mut own = std::mem::take(self);
        *self = interrupt::abandonable(n > MAX_QUICK_ORDER, move || {
            blocked(&mut own.factors, &mut own.rows);
            Ok(own)
        })?;
        Ok(())
    }

    /// Replaces a right-hand side by the solution. Returns whether there are regular factors.
    pub fn solve(&mut self, x: &mut [f64]) -> bool {
        let n = x.len();
        if self.rows.len() != n {
            return false;
        }
        self.spare.clear();
        self.spare.extend_from_slice(x);
        x.iter_mut().zip(&self.rows).for_each(|(to, &row)| *to = self.spare[row]);
        for (k, column) in self.factors.chunks_exact(n).enumerate() {
            let known = x[k];
            x[k + 1..].iter_mut().zip(&column[k + 1..]).for_each(|(to, from)| *to -= known * from);
        }
        for (k, column) in self.factors.chunks_exact(n).enumerate().rev() {
            if column[k] == 0.0 {
                return false;
            }
            x[k] /= column[k];
            let known = x[k];
            x[..k].iter_mut().zip(column).for_each(|(to, from)| *to -= known * from);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_solution_gives_back_its_right_hand_side_at_every_size() {
        for n in [1, 2, 7, 70] {
            let entries: Vec<f64> = (1..=n * n).map(|k| ((k * k) as f64).sin()).collect();
            let rhs: Vec<f64> = (0..n).map(|k| k as f64 - 0.5).collect();
            let (mut factors, mut x) = (DenseLu::default(), rhs.clone());
            factors.factor(n, &entries).unwrap();
            assert!(factors.solve(&mut x));
            let row = |i: usize| (0..n).map(|j| entries[j * n + i] * x[j]).sum::<f64>();
            assert!((0..n).all(|i| (row(i) - rhs[i]).abs() < 1e-9));
        }
    }
}
