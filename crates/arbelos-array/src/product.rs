//! Sums of products, written out or as a map.

use arbelos_ir::{Id, Result, Val, Write, fail};

use crate::layout::{Layout, broadcast_shapes, display_shape, size};
use crate::recorder::{Context, record};
use crate::storage::{Ids, Source, check_len};
use crate::{Dtype, MAX_UNROLLED, TracedArray, omitted};

/// A product of small arrays is written out if it has up to this many terms.
const MAX_UNROLLED_TERMS: usize = 8192;

/// What a constant zero means in a product of small arrays.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Zeros {
    /// That there is no term, as in a triangular factor.
    Structural,
    /// A number, whose product with an infinity or a NaN is NaN.
    Numbers,
}

/// Whether any of these small arrays has a constant zero, whose terms a map could not leave out.
fn has_zeros(cx: &Context, factors: &[TracedArray]) -> Result<bool> {
    for factor in factors {
        if !cx.is_mapped(factor)? && cx.scalars(factor)?.iter().any(|&id| omitted::is_zero(cx, id))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Broadcasts the factors together, multiplies them, and sums over the last `summed` axes.
pub(crate) fn contract(
    factors: &[TracedArray],
    summed: usize,
    zeros: Zeros,
) -> Result<TracedArray> {
    let shape = broadcast_shapes(factors.iter().map(TracedArray::shape))?;
    let Some(kept) = shape.len().checked_sub(summed).filter(|_| !factors.is_empty()) else {
        fail!(Axis, "cannot sum over {summed} axes of shape {}", display_shape(&shape));
    };
    let dtype = Dtype::common(factors.iter().map(|factor| (factor.dtype, false)));
    let (len, terms) = (check_len(&shape[..kept])?, size(&shape[kept..]));
    if len == 0 || terms == 0 {
        return TracedArray::full(&shape[..kept], dtype, 0.0);
    }
    let is_small = len <= MAX_UNROLLED
        && size(&shape) <= MAX_UNROLLED_TERMS
        && factors.iter().all(|factor| factor.size() <= MAX_UNROLLED)
        && record(|cx| Ok(!cx.any_is_mapped(factors)? || has_zeros(cx, factors)?))?;
    // Long sums of `float32` would lose more digits than NumPy's pairwise ones.
    let wide = match dtype {
        Dtype::F32 if is_small => dtype,
        _ if dtype.is_float() => Dtype::F64,
        _ => Dtype::I64,
    };
    let factors: Vec<TracedArray> =
        factors.iter().map(|factor| factor.broadcast_to(&shape)).collect::<Result<_>>()?;
    let total = record(|cx| {
        if is_small {
            let columns: Vec<Ids> =
                factors.iter().map(|factor| cx.scalars(factor)).collect::<Result<_>>()?;
            let is_zero = |id: Id| omitted::is_zero(cx, id);
            let term = |k: usize| {
                let kept = columns.len() == 1 || !columns.iter().any(|column| is_zero(column[k]));
                kept.then(|| {
                    columns
                        .iter()
                        .map(|column| cx.val(column[k]).cast(wide.element()))
                        .reduce(|a, b| a * b)
                })?
            };
            let is_strict = zeros == Zeros::Numbers && dtype.is_float() && columns.len() > 1;
            let sum = |row: usize| {
                let own = row * terms..(row + 1) * terms;
                let residue = is_strict.then(|| {
                    let columns: Vec<&[Id]> = columns.iter().map(|all| &all[own.clone()]).collect();
                    omitted::residue(cx, wide.element(), &columns)
                });
                match (own.filter_map(term).reduce(|a, b| a + b), residue.flatten()) {
                    (Some(sum), Some(residue)) => Some(sum + residue.detach()),
                    (sum, residue) => sum.or(residue.map(omitted::alone)),
                }
            };
            let sums =
                (0..len).map(|row| sum(row).map_or(cx.constant(wide.element(), 0), |sum| sum.id));
            return Ok(cx.array_of_scalars(&shape[..kept], wide, sums.collect()));
        }
        let sources: Vec<Source> =
            factors.iter().map(|factor| cx.source(factor)).collect::<Result<_>>()?;
        let buffer =
            cx.map(&cx.extents(&shape), cx.zeros(wide.element(), len), |scope, indices, sums| {
                let term = sources.iter().fold(sums.like(1.0), |term: Val, source| {
                    term * source.read(scope, indices).cast(wide.element())
                });
                sums.write(
                    Write::Add,
                    Layout::contiguous(&shape[..kept]).position(scope, &indices[..kept]),
                    term,
                )
            });
        Ok(cx.array_of_buffer(&shape[..kept], wide, buffer))
    })?;
    total.astype(dtype)
}
