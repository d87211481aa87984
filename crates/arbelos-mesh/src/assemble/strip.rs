//! The rows of a matrix that one thread adds to.

use arbelos_cpu::{Backend, Tile, add_rows};
use arbelos_sparse::block::{BlockMatrix, BlockPattern};

/// A matrix's values in up to `count` strips of whole rows, of about one size.
pub(super) fn strips(matrix: &mut BlockMatrix, count: usize) -> Vec<Strip<'_>> {
    let (pattern, len) = (&matrix.pattern, matrix.values.len());
    let (mut rest, mut strips) = (&mut matrix.values[..], Vec::new());
    for k in 1..=count {
        let after = pattern.rows.partition_point(|row| (row.slot as usize) < len * k / count);
        let (first, end) =
            (len - rest.len(), pattern.rows.get(after).map_or(len, |row| row.slot as usize));
        let values = rest.split_off_mut(..end - first).filter(|values| !values.is_empty());
        strips.extend(values.map(|values| Strip {
            pattern,
            first: first as u32,
            values,
            cleared: 0,
        }));
    }
    strips
}

/// The rows that one thread owns. It goes through all instances that touch them, in the one order,
/// and drops what belongs to other rows. So no sum depends on the number of strips.
pub(super) struct Strip<'m> {
    pub pattern: &'m BlockPattern,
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
