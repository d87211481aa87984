//! LU factors, with partial pivoting, of a matrix whose entries lie near its diagonal.

/// A band serves while it has up to this many places for each entry.
const MAX_PLACES_PER_ENTRY: usize = 8;

pub(super) struct Banded {
    below: usize,
    /// The reach of U above the diagonal, which exchanging rows widens by `below`.
    above: usize,
    /// The band, column by column. L's part holds the multipliers, and the diagonal its reciprocals.
    band: Vec<f64>,
    slots: Vec<usize>,
    /// For each column, how far below the diagonal its pivot was.
    pivots: Vec<usize>,
    /// The reach of U as it came out.
    reach: usize,
}

impl Banded {
    /// For entries at these rows and columns, if their band is narrow.
    pub fn new(n: usize, entries: impl Iterator<Item = (usize, usize)> + Clone) -> Option<Banded> {
        let below = entries.clone().map(|(row, column)| row.saturating_sub(column)).max()?;
        let above = entries.clone().map(|(row, column)| column.saturating_sub(row)).max()? + below;
        let height = above + 1 + below;
        let slots: Vec<usize> =
            entries.map(|(row, column)| column * height + above + row - column).collect();
        (n * height <= MAX_PLACES_PER_ENTRY * slots.len()).then(|| Banded {
            below,
            above,
            band: vec![0.0; n * height],
            slots,
            pivots: vec![0; n],
            reach: 0,
        })
    }

    pub fn factor(&mut self, values: &[f64]) {
        let (n, above, height) = (self.pivots.len(), self.above, self.above + 1 + self.below);
        self.band.fill(0.0);
        self.slots.iter().zip(values).for_each(|(&slot, &value)| self.band[slot] = value);
        self.reach = above - self.below;
        for k in 0..n {
            let (own, later) = self.band[k * height + above..].split_at_mut(height - above);
            let own = &mut own[..=self.below.min(n - 1 - k)];
            let pivot = (1..own.len())
                .fold(0, |best, row| if own[row].abs() > own[best].abs() { row } else { best });
            own.swap(0, pivot);
            (self.pivots[k], self.reach) = (pivot, self.reach.max(above - self.below + pivot));
            let (reciprocal, multipliers) = own.split_first_mut().expect("there is a diagonal");
            *reciprocal = 1.0 / *reciprocal;
            multipliers.iter_mut().for_each(|multiplier| *multiplier *= *reciprocal);
            for (column, offset) in later.chunks_exact_mut(height).zip(1..=self.reach) {
                let column = &mut column[above - offset..];
                column.swap(0, pivot);
                let (top, rest) = column.split_first_mut().expect("the band holds this row");
                rest.iter_mut()
                    .zip(&*multipliers)
                    .for_each(|(entry, multiplier)| *entry -= multiplier * *top);
            }
        }
    }

    pub fn solve(&self, x: &mut [f64]) {
        let (above, height) = (self.above, self.above + 1 + self.below);
        let columns = || self.band.chunks_exact(height).enumerate();
        for ((k, column), &pivot) in columns().zip(&self.pivots) {
            let top = x[k + pivot];
            if pivot != 0 {
                x.swap(k, k + pivot);
            }
            for (x, multiplier) in x[k + 1..].iter_mut().zip(&column[above + 1..]) {
                *x -= multiplier * top;
            }
        }
        for (k, column) in columns().rev() {
            let (found, reach) = (x[k] * column[above], self.reach.min(k));
            x[k] = found;
            for (x, entry) in x[k - reach..k].iter_mut().zip(&column[above - reach..]) {
                *x -= entry * found;
            }
        }
    }
}
