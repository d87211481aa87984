//! A gradient and the upper half of a block-sparse Hessian, in one array.

use std::ops::Range;

use arbelos_ir::{Result, fail};

use crate::zeros;

/// The most rows in a block.
pub const MAX_BLOCK: usize = 12;
/// The most values in a matrix, and the most pairs of blocks before duplicates are merged.
const MAX_VALUES: usize = i32::MAX as usize;

/// A row of blocks. Its values are its part of the gradient and then its blocks, each row-major. The
/// first block is the diagonal one.
#[derive(Clone)]
pub struct BlockRow {
    /// The position of its first row of scalars.
    pub start: u32,
    /// The number of those rows.
    pub height: u8,
    /// Whether all its blocks are square.
    pub is_even: bool,
    /// The numbers of its blocks.
    pub blocks: Range<u32>,
    /// Where its values start. A place among the values is a *slot*.
    pub slot: u32,
}

impl BlockRow {
    /// The numbers of its blocks.
    #[inline]
    pub fn blocks(&self) -> Range<usize> {
        self.blocks.start as usize..self.blocks.end as usize
    }

    /// The positions of its rows of scalars.
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.start as usize + usize::from(self.height)
    }
}

/// Where the blocks are. It has only the rows that are touched, so all costs follow their number.
#[derive(Clone, Default)]
pub struct BlockPattern {
    /// In rising order.
    pub rows: Vec<BlockRow>,
    /// The first column of each block.
    pub columns: Vec<u32>,
    /// The width of each block.
    pub widths: Vec<u8>,
    /// Where each block's values start.
    pub slots: Vec<u32>,
}

/// The upper half of a symmetric matrix, together with a vector.
#[derive(Clone, Default)]
pub struct BlockMatrix {
    /// Where the blocks are.
    pub pattern: BlockPattern,
    /// Those of each row in turn.
    pub values: Vec<f64>,
}

/// Tables with an entry for each unknown. Only those of the latest matrix's rows are not zero.
#[derive(Default)]
pub struct Scratch {
    marks: Vec<u32>,
    marked: Vec<u32>,
    is_seen: Vec<bool>,
}

/// The slots of a matrix that has just been built.
pub struct SlotTable<'m> {
    pattern: &'m BlockPattern,
    row_numbers: &'m [u32],
}

impl SlotTable<'_> {
    #[inline]
    fn row(&self, block: u32) -> &BlockRow {
        &self.pattern.rows[self.row_numbers[block as usize] as usize]
    }

    /// The first and the last slot of a block's row.
    #[inline]
    pub fn of_row(&self, block: u32) -> [u32; 2] {
        let (row, BlockPattern { slots, widths, .. }) = (self.row(block), self.pattern);
        let last = row.blocks().end - 1;
        [row.slot, slots[last] + u32::from(row.height * widths[last]) - 1]
    }

    /// The first slot of the block that couples these two.
    #[inline]
    pub fn of_pair(&self, a: u32, b: u32) -> u32 {
        self.pattern.slots[self.pattern.find(self.row(a.min(b)), a.max(b))]
    }
}

impl BlockPattern {
    /// The block of a row that has this column.
    #[inline]
    pub fn find(&self, row: &BlockRow, column: u32) -> usize {
        row.blocks().start + self.columns[row.blocks()].partition_point(|&start| start <= column)
            - 1
    }

    /// The number of the first row that ends after this position.
    #[inline]
    pub fn row_at(&self, position: usize) -> usize {
        self.rows.partition_point(|row| row.range().end <= position)
    }
}

/// Pairs of blocks, in any order. Each block that occurs is also paired with itself.
pub trait Couplings {
    /// Hands `visit` each pair, which may come more than once.
    fn visit(&self, visit: &mut impl FnMut(u32, u32));
}

impl BlockMatrix {
    /// The matrix with this diagonal, and nothing else.
    pub fn diagonal(sizes: &[u8], entries: &[f64]) -> BlockMatrix {
        let (mut pattern, mut values) = (BlockPattern::default(), Vec::new());
        for (&height, start) in sizes.iter().zip(0..).filter(|each| *each.0 > 0) {
            let (number, slot, size) =
                (pattern.rows.len() as u32, values.len(), usize::from(height));
            let blocks = number..number + 1;
            pattern.rows.push(BlockRow { start, height, is_even: true, blocks, slot: slot as u32 });
            pattern.columns.push(start);
            pattern.widths.push(height);
            pattern.slots.push((slot + size) as u32);
            values.resize(slot + size + size * size, 0.0);
            let own = values[slot + size..].iter_mut().step_by(size + 1);
            own.zip(&entries[start as usize..]).for_each(|(value, entry)| *value = *entry);
        }
        BlockMatrix { pattern, values }
    }

    /// Takes on the pattern of these couplings.
    pub fn rebuild<'m>(
        &'m mut self,
        sizes: &[u8],
        couplings: &impl Couplings,
        scratch: &'m mut Scratch,
    ) -> Result<SlotTable<'m>> {
        let Scratch { marks, marked, is_seen } = scratch;
        marked.drain(..).for_each(|block| marks[block as usize] = 0);
        marks.resize(sizes.len(), 0);
        is_seen.resize(sizes.len(), false);
        let mut total = 0;
        couplings.visit(&mut |a, b| {
            let count = &mut marks[a.min(b) as usize];
            if *count == 0 {
                marked.push(a.min(b));
            }
            (*count, total) = (count.saturating_add(1), total + 1);
        });
        check_size(total)?;
        marked.sort_unstable();
        marked
            .iter()
            .fold(0, |start, &row| start + std::mem::replace(&mut marks[row as usize], start));
        let mut partners: Vec<u32> = zeros(total)?;
        couplings.visit(&mut |a, b| {
            let next = &mut marks[a.min(b) as usize];
            partners[*next as usize] = a.max(b);
            *next += 1;
        });

        let BlockPattern { rows, columns, widths, slots } = &mut self.pattern;
        rows.clear();
        columns.clear();
        widths.clear();
        slots.clear();
        let (mut from, mut len) = (0, 0);
        for (&start, number) in marked.iter().zip(0..) {
            let (first, to) =
                (columns.len(), std::mem::replace(&mut marks[start as usize], number));
            let is_new = |block: &&u32| !std::mem::replace(&mut is_seen[**block as usize], true);
            columns.extend(partners[from..to as usize].iter().filter(is_new));
            columns[first..].sort_unstable();
            let (height, slot) = (sizes[start as usize], len as u32);
            (from, len) = (to as usize, len + usize::from(height));
            for &column in &columns[first..] {
                is_seen[column as usize] = false;
                widths.push(sizes[column as usize]);
                slots.push(len as u32);
                len += usize::from(height * sizes[column as usize]);
            }
            let is_even = widths[first..].iter().all(|&width| width == height);
            let blocks = first as u32..columns.len() as u32;
            rows.push(BlockRow { start, height, is_even, blocks, slot });
        }
        check_size(len)?;
        drop(partners);
        if len > self.values.capacity() {
            self.values = zeros(len + len / 4)?;
        }
        self.values.resize(len, 0.0);
        Ok(SlotTable { pattern: &self.pattern, row_numbers: marks })
    }
}

/// Fails if a matrix cannot have so many values.
pub fn check_size(len: usize) -> Result<()> {
    if len > MAX_VALUES {
        fail!(
            Limit,
            "the Hessian would have more than {MAX_VALUES} entries.\n\
             Couple fewer unknowns in each instance."
        );
    }
    Ok(())
}
