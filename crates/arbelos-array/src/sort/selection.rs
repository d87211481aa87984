//! Finding the elements of a few ranks without sorting, after Floyd and Rivest.

use std::hint::select_unpredictable;

use arbelos_ir::Result;

use super::keys::Number;
use super::rows::{Meter, reserve};

/// In a longer row, a sample narrows the search.
const MAX_UNSAMPLED: usize = 4096;

/// The keys of a row that lie in some interval, and so have consecutive ranks.
#[derive(Default)]
pub(super) struct Band {
    keys: Vec<u64>,
    /// The rank of the lowest.
    first: usize,
    /// So many of them are known to be the lowest, and have been passed.
    passed: usize,
}

impl Band {
    /// Begins another row.
    pub fn clear(&mut self) {
        self.keys.clear();
    }

    /// The key of this rank, which is above those that have been asked of this row.
    pub fn key<N: Number>(&mut self, row: &[N], rank: usize, meter: &mut Meter) -> Result<u64> {
        let holds_rank = |band: &Band| (band.first..band.first + band.keys.len()).contains(&rank);
        if !holds_rank(self) && row.len() > MAX_UNSAMPLED {
            let interval = self.likely_interval(row, rank);
            self.gather(row, interval, meter)?;
        }
        if !holds_rank(self) {
            reserve(&mut self.keys, row.len())?;
            self.keys.extend(row.iter().map(|x| x.key()));
            (self.first, self.passed) = (0, 0);
            meter.count(row.len())?;
        }
        let passed = std::mem::replace(&mut self.passed, rank - self.first + 1);
        Ok(*self.keys[passed..].select_nth_unstable(rank - self.first - passed).1)
    }

    /// The position in the row of the element of this rank, whose key was the last to be found.
    pub fn position<N: Number>(&self, row: &[N], rank: usize, key: u64) -> usize {
        let [lower, _] = self.cuts(key);
        let mut equals = row.iter().enumerate().filter(|(_, x)| x.key() == key);
        equals.nth(rank - lower).map_or(0, |(position, _)| position)
    }

    /// Keys that are four standard deviations of a sample to each side of the rank.
    fn likely_interval<N: Number>(&mut self, row: &[N], rank: usize) -> [u64; 2] {
        let stride = (row.len() as f64).cbrt() as usize * 2;
        // An irregular offset keeps the sample from following a period of the data.
        let offset = |k: usize| ((k as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
        let runs = row.chunks_exact(stride).enumerate();
        self.keys.clear();
        self.keys.extend(runs.map(|(k, run)| run[offset(k) % stride].key()));
        let (len, share) = (self.keys.len(), rank as f64 / row.len() as f64);
        let margin = (4.0 * (len as f64 * share * (1.0 - share)).sqrt()) as usize + 8;
        let mut key = |at: usize| *self.keys.select_nth_unstable(at).1;
        let (low, high) = ((rank / stride).checked_sub(margin), rank / stride + margin);
        [low.map_or(0, &mut key), if high < len { key(high) } else { u64::MAX }]
    }

    fn gather<N: Number>(
        &mut self,
        row: &[N],
        [low, high]: [u64; 2],
        meter: &mut Meter,
    ) -> Result<()> {
        const RUN: usize = 1024;
        reserve(&mut self.keys, row.len())?;
        let (mut below, mut found) = (0, [0; RUN]);
        for run in row.chunks(RUN) {
            let mut count = 0;
            for key in run.iter().map(|x| x.key()) {
                found[count % RUN] = key;
                count += usize::from(key.wrapping_sub(low) <= high - low);
                below += usize::from(key < low);
            }
            self.keys.extend_from_slice(&found[..count]);
            meter.count(RUN)?;
        }
        (self.first, self.passed) = (below, 0);
        Ok(())
    }

    /// How many of the row's keys are below one that has been found, and how many are not above it.
    pub fn cuts(&self, key: u64) -> [usize; 2] {
        self.keys.iter().fold([self.first; 2], |[below, through], &other| {
            [below + usize::from(other < key), through + usize::from(other <= key)]
        })
    }
}

/// Writes what `item` makes of the elements below `pivot`, then of its equals, then of the rest.
/// The last two parts start at the `cuts`.
pub(super) fn split<N: Number, T>(
    row: &[N],
    (pivot, cuts): (u64, [usize; 2]),
    out: &mut [T],
    item: impl Fn(N, usize) -> T,
) {
    let (mut lower, [mut equal, mut higher]) = (0, cuts);
    for (position, &x) in row.iter().enumerate() {
        let (is_lower, is_higher) = (x.key() < pivot, x.key() > pivot);
        let other = select_unpredictable(is_higher, higher, equal);
        out[select_unpredictable(is_lower, lower, other)] = item(x, position);
        lower += usize::from(is_lower);
        equal += usize::from(is_lower == is_higher);
        higher += usize::from(is_higher);
    }
}
