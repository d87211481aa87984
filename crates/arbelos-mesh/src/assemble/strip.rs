//! The rows of a matrix that one thread adds to.

use arbelos_cpu::{Backend, Tile, add_rows};
use arbelos_sparse::block::{BlockMatrix, BlockPattern};
use arbelos_sparse::{Coefficient, QuadraticForm};

/// A matrix's values in up to `count` strips of whole rows, of about one size.
pub(super) fn strips(matrix: &mut BlockMatrix, count: usize) -> Vec<Strip<'_>> {
    let (pattern, len) = (&matrix.pattern, matrix.values.len());
    let (mut rest, mut strips) = (&mut matrix.values[..], Vec::new());
    for k in 1..=count {
        let after = pattern.rows.partition_point(|row| (row.slot as usize) < len * k / count);
        let first = len - rest.len();
        let end = pattern.rows.get(after).map_or(len, |row| row.slot as usize);
        if let Some(values) = rest.split_off_mut(..end - first).filter(|_| end > first) {
            strips.push(Strip { pattern, first: first as u32, values, cleared: 0 });
        }
    }
    strips
}

/// The rows that one thread owns. It goes through all instances that touch them, in the one order,
/// and drops what belongs to other rows. So no sum depends on the number of strips.
pub(super) struct Strip<'m> {
    pattern: &'m BlockPattern,
    first: u32,
    values: &'m mut [f64],
    /// The values from here on are still those of the last assembly.
    cleared: usize,
}

impl Strip<'_> {
    /// Makes the values up to a slot ready for sums. Done just ahead of those, it leaves them in the cache.
    pub fn clear_through(&mut self, slot: u32) {
        let end = (slot as usize + 1).saturating_sub(self.first as usize);
        let end = end.clamp(self.cleared, self.values.len());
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

    /// Adds to a slot, if it is this strip's.
    #[inline(always)]
    fn add(&mut self, slot: u32, value: f64) {
        if let Some(sum) = self.values.get_mut(slot.wrapping_sub(self.first) as usize) {
            *sum += value;
        }
    }

    /// Adds to the gradient at these positions.
    pub fn add_gradient(&mut self, terms: &[Coefficient]) {
        let pattern = self.pattern;
        for &(position, slope) in terms {
            let row = &pattern.rows[pattern.row_at(position as usize)];
            self.add(row.slot + (position - row.start), slope);
        }
    }

    /// Adds to the Hessian. The form's variables are positions, which rise.
    pub fn add_form(&mut self, QuadraticForm { variables, matrix }: &QuadraticForm) {
        let pattern = self.pattern;
        for (&i, line) in variables.iter().zip(matrix.chunks(variables.len().max(1))) {
            let (row, mut end, mut after) = (&pattern.rows[pattern.row_at(i as usize)], 0, 0);
            if !self.owns(row.slot) {
                continue;
            }
            for (&j, &entry) in variables.iter().zip(line).filter(|each| *each.0 >= row.start) {
                if j >= end {
                    let block = pattern.find(row, j);
                    let width = u32::from(pattern.widths[block]);
                    end = pattern.columns[block] + width;
                    after = pattern.slots[block] + (i - row.start + 1) * width;
                }
                self.add(after - (end - j), entry);
            }
        }
    }

    pub fn owns(&self, slot: u32) -> bool {
        (slot.wrapping_sub(self.first) as usize) < self.values.len()
    }

    /// Whether it owns any slot from the first to the last of these.
    pub fn meets(&self, [first, last]: [u32; 2]) -> bool {
        last >= self.first && (first as usize) < self.first as usize + self.values.len()
    }
}
