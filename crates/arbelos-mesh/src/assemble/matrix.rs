//! A gradient and the upper half of a block-sparse Hessian, in one array.

use std::ops::Range;

use arbelos_cpu::{Backend, Tile, add_rows};
use arbelos_ir::{Result, fail};

use super::unknowns::Unknowns;
use crate::zeros;

/// The most values in a matrix, and the most pairs of blocks before duplicates are merged.
pub(super) const MAX_VALUES: usize = i32::MAX as usize;

/// A row of blocks. Its values are its part of the gradient and then its blocks, each row-major. The
/// first block is the diagonal one.
#[derive(Clone)]
pub(crate) struct Row {
    pub start: u32,
    pub height: u8,
    /// Whether all its blocks are square.
    pub is_even: bool,
    pub blocks: Range<u32>,
    pub slot: u32,
}

impl Row {
    pub fn blocks(&self) -> Range<usize> {
        self.blocks.start as usize..self.blocks.end as usize
    }

    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.start as usize + usize::from(self.height)
    }
}

/// Only the rows that are touched, so that all costs follow their number.
#[derive(Default)]
pub(crate) struct Structure {
    pub rows: Vec<Row>,
    /// For each block, its first column, its width and where its values start.
    pub columns: Vec<u32>,
    pub widths: Vec<u8>,
    pub slots: Vec<u32>,
}

#[derive(Default)]
pub(crate) struct Matrix {
    pub structure: Structure,
    pub values: Vec<f64>,
}

/// Tables with an entry for each unknown. Only those of the latest matrix's rows are not zero.
#[derive(Default)]
pub(super) struct Scratch {
    marks: Vec<u32>,
    marked: Vec<u32>,
    is_seen: Vec<bool>,
}

/// The slots of a matrix that has just been built.
pub(super) struct Slots<'m> {
    structure: &'m Structure,
    row_numbers: &'m [u32],
}

impl Slots<'_> {
    fn row(&self, block: u32) -> &Row {
        &self.structure.rows[self.row_numbers[block as usize] as usize]
    }

    /// The first and the last slot of a block's row.
    pub fn of_row(&self, block: u32) -> [u32; 2] {
        let (row, Structure { slots, widths, .. }) = (self.row(block), self.structure);
        let last = row.blocks().end - 1;
        [row.slot, slots[last] + u32::from(row.height * widths[last]) - 1]
    }

    pub fn of_pair(&self, a: u32, b: u32) -> u32 {
        self.structure.slots[self.structure.find(self.row(a.min(b)), a.max(b))]
    }
}

impl Structure {
    /// The block of a row that has this column.
    pub fn find(&self, row: &Row, column: u32) -> usize {
        row.blocks().start + self.columns[row.blocks()].partition_point(|&start| start <= column)
            - 1
    }

    /// The number of the first row that ends after this position.
    pub fn row_at(&self, position: usize) -> usize {
        self.rows.partition_point(|row| row.range().end <= position)
    }
}

/// Pairs of blocks, in any order. Each block that occurs is also paired with itself.
pub(super) trait Couplings {
    fn visit(&self, visit: &mut impl FnMut(u32, u32));
}

impl Matrix {
    /// Takes on the structure of these couplings.
    pub(super) fn rebuild<'m>(
        &'m mut self,
        unknowns: &Unknowns,
        couplings: &impl Couplings,
        scratch: &'m mut Scratch,
    ) -> Result<Slots<'m>> {
        let Scratch { marks, marked, is_seen } = scratch;
        marked.drain(..).for_each(|block| marks[block as usize] = 0);
        marks.resize(unknowns.len(), 0);
        is_seen.resize(unknowns.len(), false);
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

        let Structure { rows, columns, widths, slots } = &mut self.structure;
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
            let (height, slot) = (unknowns.sizes[start as usize], len as u32);
            (from, len) = (to as usize, len + usize::from(height));
            for &column in &columns[first..] {
                is_seen[column as usize] = false;
                widths.push(unknowns.sizes[column as usize]);
                slots.push(len as u32);
                len += usize::from(height * unknowns.sizes[column as usize]);
            }
            let is_even = widths[first..].iter().all(|&width| width == height);
            rows.push(Row {
                start,
                height,
                is_even,
                blocks: first as u32..columns.len() as u32,
                slot,
            });
        }
        check_size(len)?;
        drop(partners);
        if len > self.values.capacity() {
            self.values = zeros(len + len / 4)?;
        }
        self.values.resize(len, 0.0);
        Ok(Slots { structure: &self.structure, row_numbers: marks })
    }

    /// A matrix of zeros with this structure on the GPU.
    pub(super) fn like_on_device(&self) -> Result<arbelos_cuda::Matrix> {
        let Structure { rows, columns, widths, slots } = &self.structure;
        let blocks = rows.iter().flat_map(|row| {
            row.blocks().map(|k| arbelos_cuda::MatrixBlock {
                start: [row.start, columns[k]],
                size: [row.height, widths[k]],
                slot: slots[k],
            })
        });
        arbelos_cuda::Matrix::new(blocks.collect(), self.values.len())
    }

    /// The values in up to `count` strips of whole rows, of about one size.
    pub(super) fn strips(&mut self, count: usize) -> Vec<Strip<'_>> {
        let (structure, len) = (&self.structure, self.values.len());
        let (mut rest, mut strips) = (&mut self.values[..], Vec::new());
        for k in 1..=count {
            let after = structure.rows.partition_point(|row| (row.slot as usize) < len * k / count);
            let (first, end) =
                (len - rest.len(), structure.rows.get(after).map_or(len, |row| row.slot as usize));
            let values = rest.split_off_mut(..end - first).filter(|values| !values.is_empty());
            strips.extend(values.map(|values| Strip {
                structure,
                first: first as u32,
                values,
                cleared: 0,
            }));
        }
        strips
    }
}

pub(super) fn check_size(len: usize) -> Result<()> {
    if len > MAX_VALUES {
        fail!(
            Limit,
            "the Hessian would have more than {MAX_VALUES} entries.\n\
             Couple fewer unknowns in each instance."
        );
    }
    Ok(())
}

/// The rows that one thread owns. It goes through all instances that touch them, in the one order,
/// and drops what belongs to other rows. So no sum depends on the number of strips.
pub(super) struct Strip<'m> {
    pub structure: &'m Structure,
    first: u32,
    values: &'m mut [f64],
    /// The values from here on are still those of the last assembly.
    cleared: usize,
}

impl Strip<'_> {
    /// Makes the values up to a slot ready for sums. Done just ahead of those, it leaves them in the cache.
    pub fn clear_through(&mut self, slot: u32) {
        let end = (slot as usize + 1)
            .saturating_sub(self.first as usize)
            .clamp(self.cleared, self.values.len());
        self.values[self.cleared..end].fill(0.0);
        self.cleared = end;
    }

    pub fn add_rows(&mut self, backend: Backend, slots: &Tile<u32>, tiles: &[Tile<f64>]) {
        let mut starts = *slots;
        starts.iter_mut().for_each(|start| *start = start.wrapping_sub(self.first));
        add_rows(backend, self.values, &starts, tiles);
    }

    /// Clears what no instance has reached, and says whether all values are finite.
    pub fn finish(mut self) -> bool {
        self.clear_through(u32::MAX);
        // One more in an exponent of all ones carries into the sign. Unlike a comparison, this vectorises.
        let carry = |x: &f64| x.abs().to_bits() + (1 << 52);
        self.values.iter().map(carry).fold(0, |all, bits| all | bits) >> 63 == 0
    }

    /// The values from a slot on, if they are this strip's.
    #[inline(always)]
    pub fn get(&mut self, slot: u32, len: usize) -> Option<&mut [f64]> {
        let at = slot.wrapping_sub(self.first) as usize;
        self.values.get_mut(at..at + len)
    }

    pub fn owns(&self, slot: u32) -> bool {
        (slot.wrapping_sub(self.first) as usize) < self.values.len()
    }

    /// Whether it owns any slot from the first to the last of these.
    pub fn meets(&self, [first, last]: [u32; 2]) -> bool {
        last >= self.first && (first as usize) < self.first as usize + self.values.len()
    }
}
