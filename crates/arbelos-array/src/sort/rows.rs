//! Reaching a goal in each row of an array in memory.

use arbelos_ir::{Buffer, Element, Poll, Result};
use bytemuck::{Pod, cast_slice_mut};
use smallvec::SmallVec;

use super::Goal;
use super::keys::{Number, bounds};
use super::radix::Sorter;
use super::selection::{Band, split};

/// Polls once in many elements.
pub(super) struct Meter<'p> {
    poll: Poll<'p>,
    count: usize,
}

impl<'p> Meter<'p> {
    pub fn new(poll: Poll<'p>) -> Self {
        Meter { poll, count: 0 }
    }

    /// Notes that so many more elements have been handled.
    pub fn count(&mut self, elements: usize) -> Result<()> {
        self.count += elements;
        if self.count < 1 << 16 {
            return Ok(());
        }
        self.count = 0;
        (self.poll)()
    }
}

/// Empties a vector, and makes room for `len` items in it.
pub(super) fn reserve<T>(items: &mut Vec<T>, len: usize) -> Result<()> {
    items.clear();
    items.try_reserve(len).map_err(|_| Buffer::out_of_memory(Element::I64, len))
}

fn zeros<T: Pod>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| Buffer::out_of_memory(Element::I64, len))
}

/// The lowest key and the number of keys from there, if these are integers that mostly repeat.
fn narrow_range<N: Number>(row: &[N]) -> Option<(u64, usize)> {
    let within = |row: &[N], most: usize| {
        let (low, high) = bounds(row.iter().map(|x| x.key()));
        (high - low < most as u64).then(|| (low, (high - low) as usize + 1))
    };
    // The first few elements usually show a wide range, and spare a pass over the rest.
    let most = if N::SHARED_KEYS.is_empty() { row.len() / 8 } else { return None };
    within(&row[..row.len().min(8)], most).and_then(|_| within(row, most))
}

/// Counting sort: each key of the range is written as often as it occurs.
fn count_out<N: Number>(
    row: &[N],
    (low, len): (u64, usize),
    mut keys: &mut [u64],
    meter: &mut Meter,
) -> Result<()> {
    let mut counts = zeros::<u32>(len)?;
    row.iter().for_each(|x| counts[(x.key() - low) as usize] += 1);
    for (k, count) in counts.into_iter().enumerate() {
        let run;
        (run, keys) = keys.split_at_mut(count as usize);
        run.fill(low + k as u64);
    }
    meter.count(row.len())
}

fn sort_values<N: Number>(
    (rows, len): (&[N], usize),
    out: &mut [N],
    meter: &mut Meter,
) -> Result<()> {
    // A result whose elements are as wide as keys holds its own while they are sorted.
    let is_wide = size_of::<N>() == size_of::<u64>();
    let (mut sorter, mut spare) = (Sorter::default(), zeros(if is_wide { 0 } else { len })?);
    for (row, out) in rows.chunks_exact(len).zip(out.chunks_exact_mut(len)) {
        let keys: &mut [u64] = if is_wide { cast_slice_mut(out) } else { &mut spare };
        match narrow_range(row) {
            Some(range) => count_out(row, range, keys, meter)?,
            None => sorter.sort(row, keys, meter)?,
        }
        let run = |&key: &u64| {
            (key, keys.partition_point(|&k| k < key)..keys.partition_point(|&k| k <= key))
        };
        let shared: SmallVec<[_; 2]> = N::SHARED_KEYS.iter().map(run).collect();
        match is_wide {
            true => out.iter_mut().for_each(|x| *x = N::of_key(bytemuck::cast(*x))),
            false => out.iter_mut().zip(&spare).for_each(|(x, &key)| *x = N::of_key(key)),
        }
        // Zeros and NaNs get their signs back from the row, in its order.
        for (key, run) in shared {
            let equals = row.iter().filter(|x| x.key() == key);
            out[run].iter_mut().zip(equals).for_each(|(out, &x)| *out = x);
        }
    }
    Ok(())
}

fn sort_positions<N: Number>(
    (rows, len): (&[N], usize),
    out: &mut [u64],
    meter: &mut Meter,
) -> Result<()> {
    let (mut sorter, mut items) = (Sorter::default(), zeros::<[u64; 2]>(len)?);
    for (row, out) in rows.chunks_exact(len).zip(out.chunks_exact_mut(len)) {
        sorter.sort(row, &mut items, meter)?;
        out.iter_mut().zip(&items).for_each(|(out, item)| *out = item[1]);
    }
    Ok(())
}

fn partition<N: Number, T>(
    (rows, len): (&[N], usize),
    rank: usize,
    out: &mut [T],
    meter: &mut Meter,
    item: impl Fn(N, usize) -> T,
) -> Result<()> {
    let mut band = Band::default();
    for (row, out) in rows.chunks_exact(len).zip(out.chunks_exact_mut(len)) {
        band.clear();
        let pivot = band.key(row, rank, meter)?;
        split(row, (pivot, band.cuts(pivot)), out, &item);
    }
    Ok(())
}

/// `item` gets a row, the key of a rank, and a way to search for the position of that rank.
fn select<N: Number, T>(
    (rows, len): (&[N], usize),
    ranks: &[usize],
    out: &mut [T],
    meter: &mut Meter,
    item: impl Fn(&[N], u64, &dyn Fn() -> usize) -> T,
) -> Result<()> {
    let mut band = Band::default();
    for (row, out) in rows.chunks_exact(len).zip(out.chunks_exact_mut(ranks.len())) {
        band.clear();
        for (&rank, out) in ranks.iter().zip(out) {
            let key = band.key(row, rank, meter)?;
            *out = item(row, key, &|| band.position(row, rank, key));
        }
    }
    Ok(())
}

/// The elements that a goal asks for, in rows of the given length.
pub(super) fn values<N: Number>(
    goal: &Goal,
    rows: (&[N], usize),
    out: &mut [N],
    meter: &mut Meter,
) -> Result<()> {
    match goal {
        Goal::Sort => sort_values(rows, out, meter),
        Goal::Partition(rank) => partition(rows, *rank, out, meter, |x, _| x),
        Goal::Select(ranks) => select(rows, ranks, out, meter, |row, key, position| {
            if N::SHARED_KEYS.contains(&key) { row[position()] } else { N::of_key(key) }
        }),
    }
}

/// The positions in their rows of the elements that a goal asks for.
pub(super) fn positions<N: Number>(
    goal: &Goal,
    rows: (&[N], usize),
    out: &mut [u64],
    meter: &mut Meter,
) -> Result<()> {
    match goal {
        Goal::Sort => sort_positions(rows, out, meter),
        Goal::Partition(rank) => partition(rows, *rank, out, meter, |_, position| position as u64),
        Goal::Select(ranks) => select(rows, ranks, out, meter, |_, _, position| position() as u64),
    }
}

/// The positions that sort rows of booleans, which is how the elements under a mask are packed.
pub(super) fn positions_of_booleans(
    (rows, len): (&[u8], usize),
    out: &mut [u64],
    meter: &mut Meter,
) -> Result<()> {
    for (row, out) in rows.chunks_exact(len).zip(out.chunks_exact_mut(len)) {
        let falses = row.iter().map(|&x| u32::from(x == 0)).sum::<u32>() as usize;
        let mut trues = 0;
        for (position, &x) in row.iter().enumerate() {
            let at = std::hint::select_unpredictable(x != 0, falses + trues, position - trues);
            out[at] = position as u64;
            trues += usize::from(x != 0);
        }
        meter.count(len)?;
    }
    Ok(())
}
