//! The memory that a sparse matrix's factors will take, estimated from its pattern.

use arbelos_array::Pattern;
use arbelos_ir::{Error, ErrorKind, Result, interrupt, memory};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::SymbolicSparseColMatRef;
use faer::sparse::linalg::amd;

/// For each entry below the diagonal: it, and its index, its mirror image or its part of a front.
const BYTES_PER_ENTRY: f64 = 16.0;

pub(super) fn too_large<E>(_: E) -> Error {
    Error::new(ErrorKind::Limit, "no memory for the factors of a sparse matrix")
}

/// The entries below the diagonal of a Cholesky factor, in the order of minimum degree.
fn factor_entries(pattern: &Pattern) -> Result<f64> {
    let (n, len) = (pattern.shape()[0], pattern.columns().len());
    let rows: Vec<usize> = pattern.columns().iter().map(|&row| row as usize).collect();
    let structure = SymbolicSparseColMatRef::new_checked(n, n, pattern.starts(), None, &rows);
    let mut scratch = MemBuffer::try_new(amd::order_scratch::<usize>(n, len)).map_err(too_large)?;
    let (mut order, mut inverse, stack) = (vec![0; n], vec![0; n], MemStack::new(&mut scratch));
    let counts = amd::order(&mut order, &mut inverse, structure, Default::default(), stack);
    Ok(counts.map_err(too_large)?.n_div)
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
    let mut lower: Vec<(u32, u32)> = lower.collect();
    let needed = bytes(interrupt::abandonable(true, move || {
        lower.sort_unstable();
        lower.dedup();
        factor_entries(&Pattern::new([n, n], lower.into_iter()))
    })?);
    if !memory::has_room(needed) {
        arbelos_ir::fail!(
            Limit,
            "no memory for the factors of a sparse matrix of order {n}, which fill in to about {}.\n\
             Use fewer unknowns, or a model in which each is coupled only to its neighbours.",
            memory::display(needed)
        );
    }
    Ok(())
}

/// As [`check_room`], for the optimality conditions of a program with these derivatives.
pub fn check_room_for_program(jacobian: &Pattern, hessian: Option<&Pattern>) -> Result<()> {
    let [m, n] = jacobian.shape();
    let constraints = jacobian.entries().map(move |(row, column)| (n as u32 + row, column));
    check_room(n + m, hessian.into_iter().flat_map(Pattern::entries).chain(constraints))
}
