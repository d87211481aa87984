//! Sums of products: sums, matrix products and tensor contractions.

use arbelos_ir::{Id, Result, Val, Write, fail};

use crate::layout::{Layout, Shape, broadcast_shapes, display_shape, size};
use crate::linalg::multiply;
use crate::recorder::record;
use crate::storage::{Ids, Source, check_len};
use crate::{Dtype, MAX_UNROLLED, TracedArray, omitted};

/// A product of small arrays is written out if it has up to this many terms.
const MAX_UNROLLED_TERMS: usize = 8192;
/// A matrix product goes to `faer` if it has this many rows, columns and terms in each sum...
const MIN_DENSE_SIDE: usize = 8;
/// ...and this many terms in all.
const MIN_DENSE_TERMS: usize = 32 * 32 * 32;

/// What a constant zero means in a product of small arrays.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Zeros {
    /// That there is no term, as in a triangular factor.
    Structural,
    /// A number, whose product with an infinity or a NaN is NaN.
    Numbers,
}

/// Broadcasts the factors together, multiplies them, and sums over the last `summed` axes. In a
/// product of small arrays, a term with a constant zero factor is left out.
pub fn sum_of_products(factors: &[TracedArray], summed: usize) -> Result<TracedArray> {
    contract(factors, summed, true, Zeros::Structural)
}

/// As [`sum_of_products`], but a constant zero times an infinity or a NaN is NaN, as in NumPy.
pub fn strict_sum_of_products(factors: &[TracedArray], summed: usize) -> Result<TracedArray> {
    contract(factors, summed, true, Zeros::Numbers)
}

/// As [`sum_of_products`], which goes to `faer` only if it `may_be_opaque`.
pub(crate) fn contract(
    factors: &[TracedArray],
    summed: usize,
    may_be_opaque: bool,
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
        && factors.iter().all(|factor| factor.size() <= MAX_UNROLLED);
    // Long sums of `float32` would lose more digits than NumPy's pairwise ones.
    let wide = match dtype {
        Dtype::F32 if is_small => dtype,
        _ if dtype.is_float() => Dtype::F64,
        _ => Dtype::I64,
    };
    let factors: Vec<TracedArray> =
        factors.iter().map(|factor| factor.broadcast_to(&shape)).collect::<Result<_>>()?;
    if let [a, b] = &factors[..]
        && may_be_opaque
        && dtype.is_float()
        && let Some(product) = as_matrix_product(a, b, kept, dtype)?
    {
        return Ok(product);
    }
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

/// The sum of products of two broadcast factors as a product of matrices on `faer`, if it is one in
/// which each element is used often enough to repay packing it.
fn as_matrix_product(
    a: &TracedArray,
    b: &TracedArray,
    kept: usize,
    dtype: Dtype,
) -> Result<Option<TracedArray>> {
    let shape = a.shape();
    let repeats =
        |factor: &TracedArray, axis: usize| shape[axis] > 1 && factor.layout.strides[axis] == 0;
    let group = |in_a: bool, in_b: bool| -> Shape {
        (0..kept).filter(|&axis| repeats(a, axis) != in_a && repeats(b, axis) != in_b).collect()
    };
    let (stacked, rows, columns) = (group(true, true), group(true, false), group(false, true));
    let summed: Shape = (kept..shape.len()).collect();
    let lens = |axes: &[usize]| -> Shape { axes.iter().map(|&axis| shape[axis]).collect() };
    let sides = [&rows, &summed, &columns].map(|axes| size(&lens(axes)));
    if sides.iter().any(|&side| side < MIN_DENSE_SIDE)
        || size(&sides) < MIN_DENSE_TERMS
        || !group(false, false).is_empty()
        || summed.iter().any(|&axis| repeats(a, axis) || repeats(b, axis))
    {
        return Ok(None);
    }
    // Axes of length one count as stacked, and need no loop.
    let stack: Shape = lens(&stacked).into_iter().filter(|&len| len > 1).collect();
    let matrices = |factor: &TracedArray, repeated: &[usize], down: &[usize], across: &[usize]| {
        let once = repeated.iter().fold(factor.clone(), |factor, &axis| factor.narrow(axis, 0, 1));
        once.with_axes(&[repeated, &stacked, down, across].concat())
            .with_shape(&[&stack[..], &[size(&lens(down)), size(&lens(across))]].concat())?
            .astype(dtype)
    };
    let left = matrices(a, &columns, &rows, &summed)?;
    let product = multiply(&left, &matrices(b, &rows, &summed, &columns)?)?;
    let order = [&stacked[..], &rows, &columns].concat();
    let mut back: Shape = (0..kept).collect();
    back.sort_unstable_by_key(|&position| order[position]);
    Ok(Some(product.with_shape(&lens(&order))?.with_axes(&back)))
}

/// `a @ b`, with constant zeros as in [`sum_of_products`].
pub fn matmul(a: &TracedArray, b: &TracedArray) -> Result<TracedArray> {
    sum_of_products(&aligned(a, b)?, 1)
}

/// `a @ b`, with constant zeros as in [`strict_sum_of_products`].
pub fn strict_matmul(a: &TracedArray, b: &TracedArray) -> Result<TracedArray> {
    strict_sum_of_products(&aligned(a, b)?, 1)
}

/// The factors of `a @ b`, with the summed axis last.
fn aligned(a: &TracedArray, b: &TracedArray) -> Result<[TracedArray; 2]> {
    if a.ndim() == 0 || b.ndim() == 0 {
        fail!(Value, "matmul: an operand is a scalar; use `*` instead");
    }
    let inner = b.ndim().saturating_sub(2);
    if a.shape()[a.ndim() - 1] != b.shape()[inner] {
        fail!(
            Value,
            "matmul: shapes {} and {} are not aligned",
            display_shape(a.shape()),
            display_shape(b.shape())
        );
    }
    let columns = b.move_axis(inner as isize, -1)?;
    match a.ndim() > 1 && b.ndim() > 1 {
        true => Ok([a.expand(-2)?, columns.expand(-3)?]),
        false => Ok([a.clone(), columns]),
    }
}
