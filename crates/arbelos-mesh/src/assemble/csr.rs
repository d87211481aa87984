//! The sum of block matrices as one of scalars.

use arbelos_ir::Result;

use super::matrix::{Matrix, check_size};
use crate::zeros;

/// A square sparse matrix by rows, with each row's columns rising.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Csr {
    /// Where each row's entries start, and then their number.
    pub starts: Vec<u32>,
    /// The column of each entry.
    pub columns: Vec<u32>,
    /// The value of each entry.
    pub values: Vec<f64>,
}

/// Visits the entries of both halves.
fn entries(matrices: &[&Matrix], mut visit: impl FnMut(usize, usize, f64)) {
    for Matrix { structure, values } in matrices {
        for (row, block) in
            structure.rows.iter().flat_map(|row| row.blocks().map(move |k| (row, k)))
        {
            let (first, width) =
                (structure.columns[block] as usize, structure.widths[block].into());
            let lines = values[structure.slots[block] as usize..].chunks(width);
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

impl Csr {
    /// `numbers` has the row and column that each position becomes. Those from `len` on are left out.
    pub(crate) fn of(matrices: &[&Matrix], numbers: &[u32], len: usize) -> Result<Csr> {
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
            starts.push(kept as u32);
            from = to;
        }
        columns.truncate(kept);
        values.truncate(kept);
        Ok(Csr { starts, columns, values })
    }
}
