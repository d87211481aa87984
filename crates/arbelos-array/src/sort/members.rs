//! Telling which elements of one array in memory are in another.

use arbelos_ir::{Buffer, Element, Result};
use rustc_hash::FxHashSet;

use super::keys::{NAN, Number, bounds};
use super::rows::{Meter, reserve};

/// The elements between two polls.
const RUN: usize = 1 << 16;
/// A table of flags is quicker than hashing, if it has at most this many for each element.
const MAX_FLAGS: u64 = 8;

/// Sets the byte of each element that equals one of `table`.
pub(super) fn mark<N: Number>(
    elements: &[N],
    table: &[N],
    out: &mut [u8],
    meter: &mut Meter,
) -> Result<()> {
    let (low, high) = bounds(table.iter().map(|x| x.key()));
    if high - low < MAX_FLAGS * (elements.len() + table.len()) as u64 {
        let (mut flags, len) = (Vec::new(), (high - low) as usize + 1);
        reserve(&mut flags, len + 1)?;
        // The last flag is for all that lies outside.
        flags.resize(len + 1, false);
        let at = |key: u64| key.wrapping_sub(low).min(len as u64) as usize;
        table.iter().for_each(|x| flags[at(x.key())] = true);
        return look_up(elements, out, meter, |key| flags[at(key)]);
    }
    let mut set = FxHashSet::default();
    // The keys of round floats differ only in their highest bits, which the hash would lose.
    let folded = |key: u64| key ^ (key >> 32);
    for run in table.chunks(RUN) {
        set.try_reserve(run.len()).map_err(|_| Buffer::out_of_memory(Element::I64, table.len()))?;
        set.extend(run.iter().map(|x| folded(x.key())));
        meter.count(RUN)?;
    }
    look_up(elements, out, meter, |key| set.contains(&folded(key)))
}

fn look_up<N: Number>(
    elements: &[N],
    out: &mut [u8],
    meter: &mut Meter,
    has: impl Fn(u64) -> bool,
) -> Result<()> {
    let is_nan = |key: u64| key == NAN && N::SHARED_KEYS.contains(&NAN);
    for (run, out) in elements.chunks(RUN).zip(out.chunks_mut(RUN)) {
        let keys = run.iter().map(|x| x.key());
        out.iter_mut().zip(keys).for_each(|(out, key)| *out = u8::from(has(key) & !is_nan(key)));
        meter.count(run.len())?;
    }
    Ok(())
}
