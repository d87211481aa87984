//! Products of matrices. Small or thin ones are sums of products like any other. The rest are a
//! routine, which is tiles in the kernel while its second factor stays in the cache, or else `faer`.

use std::sync::Arc;

use arbelos_ir::{Function, Result, fail};
use arbelos_transform::{Rounding, Strided, tiled_product};

use super::matrix::mirrored;
use super::routine::Routine;
use super::stack::over_leading_axes;
use crate::layout::{Shape, broadcast_shapes, display_shape, size};
use crate::product::{Zeros, contract};
use crate::recorder::record;
use crate::rules::{only_where, present};
use crate::storage::check_len;
use crate::tensor::Tensor;
use crate::{Dtype, MAX_UNROLLED, Spec, TracedArray, Ufunc, trace};

/// A product is a routine if it has this many rows, columns and terms in each sum.
const MIN_SIDE: usize = 4;
/// Tiles take a second factor of up to this many entries, twice that if there are too few rows to
/// repay packing it, and any that is read only a few times.
const MAX_TILED_LEN: usize = 100 * 100;
const FEW_ROWS: usize = 64;
const MAX_STREAMED_SIDE: usize = 16;
/// `faer` has twice our lanes for `float32`, which tells from this many entries on.
const MAX_NARROW_LEN: usize = 32 * 32;
/// With so many terms in each sum, mirroring a triangle is quicker than computing the other.
const MIN_MIRRORED_TERMS: usize = 256;
/// Each part of a product packs the second factor again, and needs about so many rows to repay that.
const PART_ROWS: usize = 320;
const MIN_PART_TERMS: usize = 1 << 22;
const _: () = assert!(PART_ROWS > MAX_UNROLLED, "a result with parts is an array");

/// Broadcasts the factors together, multiplies them, and sums over the last `summed` axes. In a
/// product of small arrays, a term with a constant zero factor is left out.
pub fn sum_of_products(factors: &[TracedArray], summed: usize) -> Result<TracedArray> {
    as_matrix_product(factors, summed)?
        .map_or_else(|| contract(factors, summed, Zeros::Structural), Ok)
}

/// As [`sum_of_products`], but a constant zero times an infinity or a NaN is NaN, as in NumPy.
pub fn strict_sum_of_products(factors: &[TracedArray], summed: usize) -> Result<TracedArray> {
    as_matrix_product(factors, summed)?
        .map_or_else(|| contract(factors, summed, Zeros::Numbers), Ok)
}

/// A sum of products as the routine, if it is a product of matrices that are not all small.
fn as_matrix_product(factors: &[TracedArray], summed: usize) -> Result<Option<TracedArray>> {
    let [a, b] = factors else { return Ok(None) };
    let shape = broadcast_shapes([a.shape(), b.shape()].into_iter())?;
    let dtype = Dtype::common([(a.dtype, false), (b.dtype, false)]);
    let Some(kept) = shape.len().checked_sub(summed) else { return Ok(None) };
    if !dtype.is_float() || check_len(&shape[..kept])? == 0 {
        return Ok(None);
    }
    let (a, b) = (&a.broadcast_to(&shape)?, &b.broadcast_to(&shape)?);
    let repeats =
        |factor: &TracedArray, axis: usize| shape[axis] > 1 && factor.layout.strides[axis] == 0;
    let group = |in_a: bool, in_b: bool| -> Shape {
        (0..kept).filter(|&axis| repeats(a, axis) != in_a && repeats(b, axis) != in_b).collect()
    };
    let (stacked, rows, columns) = (group(true, true), group(true, false), group(false, true));
    let summed: Shape = (kept..shape.len()).collect();
    let lens = |axes: &[usize]| -> Shape { axes.iter().map(|&axis| shape[axis]).collect() };
    let sides = [&rows, &summed, &columns].map(|axes| size(&lens(axes)));
    if sides.iter().any(|&side| side < MIN_SIDE)
        || (0..3).all(|k| size(&[sides[k], sides[(k + 1) % 3]]) <= MAX_UNROLLED)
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
    let product = match is_transpose([a, b], [&rows, &columns])
        && sides[1] >= MIN_MIRRORED_TERMS
        && !is_tiled(sides, dtype)
    {
        true => over_leading_axes(&[left], &|a| Ok(vec![symmetric_product(&a[0])?]))?.remove(0),
        false => multiply(&left, &matrices(b, &rows, &summed, &columns)?)?,
    };
    let order = [&stacked[..], &rows, &columns].concat();
    let mut back: Shape = (0..kept).collect();
    back.sort_unstable_by_key(|&position| order[position]);
    Ok(Some(product.with_shape(&lens(&order))?.with_axes(&back)))
}

/// Whether two factors of one shape are the same elements, once these axes are exchanged.
fn is_transpose([a, b]: [&TracedArray; 2], [rows, columns]: [&[usize]; 2]) -> bool {
    let mut order: Shape = (0..a.ndim()).collect();
    rows.iter().zip(columns).for_each(|(&row, &column)| order.swap(row, column));
    Arc::ptr_eq(&a.trace, &b.trace)
        && (a.slot, a.dtype, rows.len()) == (b.slot, b.dtype, columns.len())
        && a.shift.is_none()
        && b.shift.is_none()
        && a.with_axes(&order).layout == b.layout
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

/// `a @ b` as the routine, for stacks of one float type whose matrices fit together and are not empty.
fn multiply(a: &TracedArray, b: &TracedArray) -> Result<TracedArray> {
    let each = |pair: &[TracedArray]| Ok(vec![product(&pair[0], &pair[1])?]);
    Ok(over_leading_axes(&[a.clone(), b.clone()], &each)?.remove(0))
}

fn flip(a: &TracedArray, flipped: bool) -> TracedArray {
    if flipped { a.transpose() } else { a.clone() }
}

fn product(a: &TracedArray, b: &TracedArray) -> Result<TracedArray> {
    // A transposed view is passed as the matrix behind it, which saves a copy.
    let flipped = [a, b].map(|factor| factor.layout.strides[0] == 1);
    let [total] = Routine::Product(flipped).apply(&[&flip(a, flipped[0]), &flip(b, flipped[1])])?;
    Ok(total)
}

/// `a @ a.T`, from its lower triangle.
fn symmetric_product(a: &TracedArray) -> Result<TracedArray> {
    let flipped = a.layout.strides[0] == 1;
    let a = record(|cx| {
        let a = flip(a, flipped);
        Ok(cx.array_of_buffer(a.shape(), a.dtype, cx.buffer(&a)?))
    })?;
    let [lower] = Routine::LowerProduct([flipped, !flipped]).apply(&[&a, &a])?;
    mirrored(&Tensor::from(&lower)).array().cloned()
}

/// The product as a map, which shows that a row of it depends on one row of the first factor.
pub(super) fn as_map(flipped: [bool; 2], args: &[TracedArray]) -> Result<TracedArray> {
    let (rows, columns) = (flip(&args[0], flipped[0]), flip(&args[1], !flipped[1]));
    contract(&[rows.expand(1)?, columns], 1, Zeros::Structural)
}

fn is_tiled([m, k, n]: [usize; 3], dtype: Dtype) -> bool {
    let most =
        if dtype == Dtype::F32 { MAX_NARROW_LEN } else { MAX_TILED_LEN << u8::from(m <= FEW_ROWS) };
    k * n <= most || m.max(k) <= MAX_STREAMED_SIDE
}

/// The product as tiles, if those suit its size.
pub(super) fn as_tiles(flipped: [bool; 2], inputs: &[Spec]) -> Option<Arc<Function>> {
    let side = |arg: usize, axis: usize| inputs[arg].shape[axis ^ usize::from(flipped[arg])];
    let (sides @ [m, _, n], dtype) = ([side(0, 0), side(0, 1), side(1, 1)], inputs[0].dtype);
    is_tiled(sides, dtype).then_some(())?;
    let traced = trace(inputs, |args| {
        record(|cx| {
            let factor = |arg: usize| {
                let mut strides = [inputs[arg].shape[1] as i64, 1];
                strides.rotate_left(usize::from(flipped[arg]));
                Ok::<_, arbelos_ir::Error>(Strided {
                    array: cx.buffer(&args[arg])?,
                    offset: 0,
                    strides,
                })
            };
            let total = tiled_product(cx, [factor(0)?, factor(1)?], sides, (0.0, Rounding::Fused));
            Ok(vec![cx.array_of_buffer(&[m, n], dtype, total)])
        })
    });
    Some(traced.ok()?.function().clone())
}

/// The rows in each of the parts that threads share, for a second factor of `len` entries. They
/// depend on the shapes alone, and so do the bits.
pub(super) fn part_rows(rows: usize, len: usize) -> Option<usize> {
    let parts = (rows.div_ceil(PART_ROWS)).min(rows.saturating_mul(len) / MIN_PART_TERMS);
    (parts > 1).then(|| rows.div_ceil(parts).next_multiple_of(8))
}

pub(super) fn tangent(
    flipped: [bool; 2],
    args: &[TracedArray],
    tangents: &[TracedArray],
) -> Result<TracedArray> {
    let [first] = Routine::Product(flipped).apply(&[&tangents[0], &args[1]])?;
    let [second] = Routine::Product(flipped).apply(&[&args[0], &tangents[1]])?;
    Ufunc::Add.apply(&[&first, &second])
}

/// The cotangent of one of the two arguments, given that of the product.
pub(super) fn cotangent(
    flipped: [bool; 2],
    args: &[TracedArray],
    arg: usize,
    total: &TracedArray,
) -> Result<TracedArray> {
    // Only the lines of the other factor that reach a present entry count, whatever the rest hold.
    let [rows, columns] = [present(total, 1)?, present(total, 0)?];
    let other = only_where([&columns, &rows][arg], &flip(&args[1 - arg], flipped[1 - arg]))?;
    let found = match (arg, flipped[arg]) {
        (0, false) => product(total, &other.transpose()),
        (0, true) => product(&other, &total.transpose()),
        (_, false) => product(&other.transpose(), total),
        (_, true) => product(&total.transpose(), &other),
    };
    only_where(&flip([&rows, &columns][arg], flipped[arg]), &found?)
}
