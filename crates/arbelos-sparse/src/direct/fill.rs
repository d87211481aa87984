//! The memory that a sparse matrix's factors will take, estimated from its pattern.

use arbelos_ir::{Result, fail, interrupt, memory};

use crate::Pattern;
use crate::ordering::minimum_degree;

/// For each entry below the diagonal: it, and its index, its mirror image or its part of a front.
const BYTES_PER_ENTRY: f64 = 16.0;

/// Fails unless there is room for factors of this size, of a matrix of order `n`.
pub(crate) fn check_bytes(n: usize, bytes: f64) -> Result<()> {
    if !memory::has_room(bytes as usize) {
        fail!(
            Limit,
            "no memory for the factors of a sparse matrix of order {n}, which fill in to about {}.\n\
             Use fewer unknowns, or a model in which each is coupled only to its neighbours.",
            memory::display(bytes as usize)
        );
    }
    Ok(())
}

/// Fails unless there is room to factorise a matrix of order `n` with these entries and their mirror
/// images. The libraries that do so would end the process instead.
pub(super) fn check_room(
    n: usize,
    entries: impl Iterator<Item = (u32, u32)> + Clone,
) -> Result<()> {
    let bytes = |entries: f64| (BYTES_PER_ENTRY * entries) as usize;
    if memory::has_room(bytes(0.5 * n as f64 * n as f64)) {
        return Ok(());
    }
    // Without reordering, a row fills in no further left than its first entry.
    let lower = entries.filter(|(i, j)| i != j).map(|(i, j)| (i.max(j), i.min(j)));
    let mut reaches = vec![0; n];
    lower.clone().for_each(|(i, j)| reaches[i as usize] = reaches[i as usize].max(i - j));
    if memory::has_room(bytes(reaches.into_iter().map(f64::from).sum())) {
        return Ok(());
    }
    let lower: Vec<(u32, u32)> = lower.collect();
    let lower = interrupt::abandonable(true, move || Ok(Pattern::of_unsorted([n, n], lower)))?;
    check_bytes(n, BYTES_PER_ENTRY * minimum_degree(&lower)?.entries)
}

/// Fails unless there is room to factorise the optimality conditions of a program with these
/// derivatives.
pub fn check_room_for_program(jacobian: &Pattern, hessian: Option<&Pattern>) -> Result<()> {
    let [m, n] = jacobian.shape();
    // With each constraint after its last variable, a chain of stages is seen to be a band at once.
    let last = |row: usize| jacobian.row(row).last().map_or(0, |&column| column as usize);
    let mut counts = vec![0u32; n];
    (0..m).for_each(|row| counts[last(row)] += 1);
    let mut end = 0u32;
    let place = |&count: &u32| {
        end += 1 + count;
        end - 1 - count
    };
    let places: Vec<u32> = counts.iter().map(place).collect();
    let after = |row: usize| {
        counts[last(row)] -= 1;
        places[last(row)] + 1 + counts[last(row)]
    };
    let (rows, of) = ((0..m).map(after).collect::<Vec<u32>>(), |k: u32| places[k as usize]);
    let curvatures = hessian.into_iter().flat_map(Pattern::entries).map(|(i, j)| (of(i), of(j)));
    check_room(n + m, curvatures.chain(jacobian.entries().map(|(i, j)| (rows[i as usize], of(j)))))
}
