//! A stable radix sort that starts from the most significant digit.
//!
//! A pass deals items into buckets that divide their range evenly. A long row gets buckets that fit
//! the cache. A short one gets more buckets than items, and then insertion has little left to do.

use std::hint::select_unpredictable;

use arbelos_ir::Result;
use bytemuck::Pod;

use super::keys::{Number, bounds};
use super::rows::{Meter, reserve};

/// Up to this many items are sorted by insertion.
const MAX_INSERTED: usize = 16;
/// Up to this many items, with their copy and their counts, stay near the processor.
const MAX_CACHED: usize = 8192;
/// A pass over more items writes to at most this many places at a time.
const MAX_STREAMS: usize = 512;

/// A key, with whatever travels beside it.
pub(super) trait Item: Pod {
    fn new(key: u64, position: usize) -> Self;
    fn key(self) -> u64;
}

impl Item for u64 {
    fn new(key: u64, _: usize) -> u64 {
        key
    }

    fn key(self) -> u64 {
        self
    }
}

impl Item for [u64; 2] {
    fn new(key: u64, position: usize) -> [u64; 2] {
        [key, position as u64]
    }

    fn key(self) -> u64 {
        self[0]
    }
}

/// The memory that one row after another is sorted in.
#[derive(Default)]
pub(super) struct Sorter<T> {
    copy: Vec<T>,
    dealer: Dealer,
}

#[derive(Default)]
struct Dealer {
    /// The bucket of each item of a pass.
    digits: Vec<u16>,
    /// Tables of buckets that are not in use.
    tables: Vec<Vec<u32>>,
}

struct Buckets {
    ends: Vec<u32>,
    /// No bucket has more items than this.
    limit: usize,
}

fn bucket_count(len: usize) -> usize {
    if len <= MAX_CACHED { len + len / 2 } else { (len / 256).min(MAX_STREAMS) }
}

impl<T: Item> Sorter<T> {
    /// Fills `items` with those of `row`, in order.
    pub fn sort<N: Number>(&mut self, row: &[N], items: &mut [T], meter: &mut Meter) -> Result<()> {
        // The keys of floats crowd into a few exponents, so the first pass goes by value. A sample
        // gives the range, and what lies outside it goes to the outermost buckets.
        let (mut low, mut high) = (f64::MAX, f64::MIN);
        for x in row.iter().step_by((row.len() / 128).clamp(1, 512)).map(|x| x.real()) {
            if x.is_finite() {
                (low, high) = (if x < low { x } else { low }, if x > high { x } else { high });
            }
        }
        let count = bucket_count(row.len());
        let last = (count - 1) as f64;
        let scale = Some(last / (high - low)).filter(|&x| x.is_normal() && x > 0.0).unwrap_or(1.0);
        let bucket = move |x: N| {
            let place = (x.real() - low) * scale;
            // A NaN fails the first comparison, and so goes last.
            let place = if place < last { place } else { last };
            let place = if place > 0.0 { place } else { 0.0 };
            // The sum has the rounded number in its lowest bits.
            (place + (1u64 << 52) as f64).to_bits() as u16
        };
        let item = |x: N, position| T::new(x.key(), position);
        let buckets = self.dealer.deal(row, items, count, bucket, item)?;
        self.finish(items, buckets, meter)
    }

    /// Sorts items by their keys. Each level of this divides the range by more than `MAX_INSERTED`.
    fn refine(&mut self, items: &mut [T], meter: &mut Meter) -> Result<()> {
        let (low, high) = bounds(items.iter().map(|item| item.key()));
        if low == high {
            return Ok(());
        }
        let (count, shift) =
            (bucket_count(items.len()), 32u32.saturating_sub((high - low).leading_zeros()));
        let factor = ((count as u64) << 32) / (((high - low) >> shift) + 1);
        let bucket = move |item: T| ((((item.key() - low) >> shift) * factor) >> 32) as u16;
        reserve(&mut self.copy, items.len())?;
        self.copy.extend_from_slice(items);
        let buckets = self.dealer.deal(&self.copy, items, count, bucket, |item, _| item)?;
        self.finish(items, buckets, meter)
    }

    /// Sorts items that are in their buckets.
    fn finish(&mut self, items: &mut [T], buckets: Buckets, meter: &mut Meter) -> Result<()> {
        meter.count(items.len())?;
        let (Buckets { ends, limit }, mut unsorted) = (buckets, 0);
        if limit > MAX_INSERTED {
            let mut start = 0;
            for end in ends.iter().map(|&end| end as usize) {
                if end - start > MAX_INSERTED {
                    insert(&mut items[unsorted..start]);
                    self.refine(&mut items[start..end], meter)?;
                    unsorted = end;
                }
                start = end;
            }
        }
        insert(&mut items[unsorted..]);
        self.dealer.tables.push(ends);
        Ok(())
    }
}

impl Dealer {
    /// Writes the item of each element of `source` into its bucket, of which there are `count`.
    #[inline(never)]
    fn deal<S: Copy, T>(
        &mut self,
        source: &[S],
        items: &mut [T],
        count: usize,
        bucket: impl Fn(S) -> u16,
        item: impl Fn(S, usize) -> T,
    ) -> Result<Buckets> {
        reserve(&mut self.digits, source.len())?;
        self.digits.extend(source.iter().map(|&x| bucket(x)));
        let mut ends = self.tables.pop().unwrap_or_default();
        ends.clear();
        ends.resize(count, 0);
        let cursors = &mut ends[..];
        self.digits.iter().for_each(|&digit| cursors[usize::from(digit)] += 1);
        let (mut start, limit) = (0, cursors.iter().fold(0, |limit, len| limit | len) as usize);
        cursors.iter_mut().for_each(|cursor| start += std::mem::replace(cursor, start));
        for (position, (&x, &digit)) in source.iter().zip(&self.digits).enumerate() {
            let cursor = &mut cursors[usize::from(digit)];
            let at = std::mem::replace(cursor, *cursor + 1);
            items[at as usize] = item(x, position);
        }
        Ok(Buckets { ends, limit })
    }
}

/// Insertion sort. Most items move by one place at most, and that move takes no branch.
fn insert<T: Item>(items: &mut [T]) {
    let Some(&(mut largest)) = items.first() else { return };
    let mut second = 0;
    for k in 1..items.len() {
        let (next, mut at) = (items[k], k - 1);
        let is_less = next.key() < largest.key();
        let moved = select_unpredictable(is_less, next, largest);
        largest = select_unpredictable(is_less, largest, next);
        if moved.key() < second {
            while at > 0 && moved.key() < items[at - 1].key() {
                items[at] = items[at - 1];
                at -= 1;
            }
        } else {
            second = moved.key();
        }
        items[at] = moved;
    }
    items[items.len() - 1] = largest;
}
