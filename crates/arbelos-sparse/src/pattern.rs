//! Where a sparse matrix has its entries.

use faer::sparse::SymbolicSparseColMat;
use serde::{Deserialize, Serialize};

/// The positions of a matrix's entries, row by row, with each row's columns rising.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Pattern {
    pub(crate) width: usize,
    pub(crate) starts: Vec<usize>,
    pub(crate) columns: Vec<u32>,
}

#[derive(Deserialize)]
struct Unchecked {
    width: usize,
    starts: Vec<usize>,
    columns: Vec<u32>,
}

impl TryFrom<Unchecked> for Pattern {
    type Error = &'static str;

    fn try_from(Unchecked { width, starts, columns }: Unchecked) -> Result<Pattern, Self::Error> {
        let has_rows = starts.first() == Some(&0)
            && starts.last() == Some(&columns.len())
            && starts.is_sorted();
        let is_row = |row: &[u32]| {
            row.is_sorted_by(|a, b| a < b) && row.last().is_none_or(|&last| (last as usize) < width)
        };
        match has_rows && starts.windows(2).all(|ends| is_row(&columns[ends[0]..ends[1]])) {
            true => Ok(Pattern { width, starts, columns }),
            false => Err("a sparse pattern is out of order or out of range"),
        }
    }
}

impl Pattern {
    /// The most entries in a sparse derivative.
    pub const MAX_ENTRIES: usize = 1 << 28;

    /// A pattern of the given shape, from different `(row, column)` pairs in order.
    pub fn new([height, width]: [usize; 2], entries: impl Iterator<Item = (u32, u32)>) -> Pattern {
        let mut starts = vec![0; height + 1];
        let columns = entries.inspect(|entry| starts[entry.0 as usize + 1] += 1);
        let columns = columns.map(|entry| entry.1).collect();
        (0..height).for_each(|row| starts[row + 1] += starts[row]);
        Pattern { width, starts, columns }
    }

    /// A pattern of the given shape, from `(row, column)` pairs in any order, which may be repeated.
    pub fn of_unsorted(
        shape: [usize; 2],
        entries: impl IntoIterator<Item = (u32, u32)>,
    ) -> Pattern {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_unstable();
        entries.dedup();
        Pattern::new(shape, entries.into_iter())
    }

    /// The pattern that has every entry.
    pub fn full([height, width]: [usize; 2]) -> Pattern {
        let row = |row: u32| (0..width as u32).map(move |column| (row, column));
        Pattern::new([height, width], (0..height as u32).flat_map(row))
    }

    /// The numbers of rows and of columns.
    #[inline]
    pub fn shape(&self) -> [usize; 2] {
        [self.starts.len() - 1, self.width]
    }

    /// Where each row's entries start, and then their number.
    #[inline]
    pub fn starts(&self) -> &[usize] {
        &self.starts
    }

    /// The column of each entry.
    #[inline]
    pub fn columns(&self) -> &[u32] {
        &self.columns
    }

    /// The columns of one row's entries.
    #[inline]
    pub fn row(&self, row: usize) -> &[u32] {
        &self.columns[self.starts[row]..self.starts[row + 1]]
    }

    /// The row and the column of each entry.
    #[inline]
    pub fn entries(&self) -> impl Iterator<Item = (u32, u32)> + Clone {
        let row = |row: usize| self.row(row).iter().map(move |&column| (row as u32, column));
        (0..self.shape()[0]).flat_map(row)
    }

    /// The transpose, with the position here of each of its entries.
    pub fn transposed(&self) -> (Pattern, Vec<u32>) {
        let [height, width] = self.shape();
        let flipped = self.entries().zip(0..).map(|((row, column), k)| (column, row, k));
        Pattern::sorted([width, height], flipped)
    }

    /// The symmetric matrix of which this is the lower triangle, with the position here of each of
    /// its entries.
    pub fn mirrored(&self) -> (Pattern, Vec<u32>) {
        let lower = self.entries().zip(0..).map(|((row, column), k)| (row, column, k));
        let upper = lower.clone().filter(|e| e.0 != e.1).map(|(row, column, k)| (column, row, k));
        Pattern::sorted(self.shape(), lower.chain(upper))
    }

    /// The pattern of the transpose, in the library's form, which goes by columns.
    pub(crate) fn for_faer(&self) -> SymbolicSparseColMat<usize> {
        let ([height, width], rows) = (self.shape(), self.columns.iter().map(|&k| k as usize));
        SymbolicSparseColMat::new_checked(width, height, self.starts.clone(), None, rows.collect())
    }

    /// Sorts `(row, column, label)` by row. Within a row they must be in order already.
    fn sorted(
        shape: [usize; 2],
        entries: impl Iterator<Item = (u32, u32, u32)> + Clone,
    ) -> (Pattern, Vec<u32>) {
        let mut pattern = Pattern::new(shape, entries.clone().map(|entry| (entry.0, entry.1)));
        let (mut next, mut labels) = (pattern.starts.clone(), vec![0; pattern.columns.len()]);
        for (row, column, label) in entries {
            let at = &mut next[row as usize];
            (pattern.columns[*at], labels[*at]) = (column, label);
            *at += 1;
        }
        (pattern, labels)
    }
}
