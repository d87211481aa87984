//! Loops and arrays for solvers, whose code must stay the same whatever the length of a problem.
//!
//! An array of up to [`MAX_UNROLLED`] elements is scalars, and each operation on it is written out.
//! That suits a model. A solver instead keeps its vectors in *tables*, which are padded to be longer.
#![doc(hidden)]

use arbelos_ir::{Result, Write};

use super::{Tensor, Tensors, unwrap, wrap};
use crate::recorder::record;
use crate::storage::MIN_MAPPED;
use crate::{Dtype, Index, MAX_UNROLLED, TracedArray};

/// A reduction interleaves this many ways, to fill the widest vector.
const WAYS: usize = 8;

/// The length of a table for so many elements. A very short one stays scalars.
pub fn table_len(len: usize) -> usize {
    if len < MIN_MAPPED { len } else { len.max(MAX_UNROLLED + 1) }
}

fn overwrite(place: &TracedArray, values: &TracedArray) -> Result<()> {
    match values.size() >= MIN_MAPPED && values.dtype == place.dtype {
        true => record(|cx| place.write_by_map(cx, Write::Set, values)),
        false => place.assign(values),
    }
}

/// The elements of the parts one after another, and then `fill` up to the [`table_len`].
pub fn table(parts: &[Tensor], fill: f64) -> Tensor {
    Tensor::derive_all(parts, |parts| {
        let len = table_len(parts.iter().map(TracedArray::size).sum());
        if let Some(whole) = parts.iter().find(|part| part.size() == len) {
            return whole.reshape(&[-1]);
        }
        let dtype = Dtype::common(parts.iter().map(|part| (part.dtype, false)));
        let (table, mut start) = (TracedArray::full(&[len], dtype, fill)?, 0);
        for part in parts.iter().filter(|part| part.size() > 0) {
            overwrite(&table.narrow(0, start, part.size()).with_shape(part.shape())?, part)?;
            start += part.size();
        }
        Ok(table)
    })
}

/// The same elements, which maps compute with unless they are very few.
pub fn mapped(x: &Tensor) -> Tensor {
    x.then(|x| {
        if !(MIN_MAPPED..=MAX_UNROLLED).contains(&x.size()) {
            return Ok(x.clone());
        }
        let copy = TracedArray::blank(x.size(), x.dtype)?.with_shape(x.shape())?;
        record(|cx| copy.write_by_map(cx, Write::Put, x))?;
        Ok(copy)
    })
}

/// A table of `count` rows, with the one at `index` replaced.
pub fn with_row(table: &Tensor, count: usize, index: &Tensor, row: &Tensor) -> Tensor {
    Tensor::from(Tensor::derive([table, index, row], |[table, index, row]| {
        let (table, shape) = (table.copy()?, [&[count], row.shape()].concat());
        let rows = table.narrow(0, 0, count * row.size()).with_shape(&shape)?;
        overwrite(&rows.get(&[Index::Array(index.clone())])?, row)?;
        Ok(table)
    }))
}

/// A vector of `len` elements, each the sum of the `values` whose `positions` name it.
pub fn scatter(len: usize, positions: &Tensor, values: &Tensor) -> Tensor {
    Tensor::from(Tensor::derive([positions, values], |[positions, values]| {
        let sums = TracedArray::full(&[len], values.dtype, 0.0)?;
        sums.add_at(&[Index::Array(positions.clone())], values)?;
        Ok(sums)
    }))
}

/// The index of a loop of `len` iterations, which needs no check where it picks one of `len` rows.
pub fn index_below(len: usize, index: &TracedArray) -> Result<Tensor> {
    index.promise_range(0, len.saturating_sub(1) as i64)?;
    Ok(index.clone().with_weak(false).into())
}

/// Applies `f` to each integer below `len`, on vector lanes, and stacks its results.
pub fn tabulate<R: Tensors>(len: usize, f: impl FnOnce(Tensor) -> R) -> R {
    wrap(crate::control::tabulate(len, |args| unwrap(&f(index_below(len, &args[0])?).members())))
}

/// As [`scan`](super::scan), over the integers below `len`.
pub fn iterate<C: Tensors, Y: Tensors>(
    len: usize,
    start: C,
    f: impl Fn(C, Tensor) -> (C, Y),
) -> (C, Y) {
    let body = |args: Vec<TracedArray>| {
        let (carry, output) = f(wrap(Ok(&args)), index_below(len, &args[C::LEN])?);
        unwrap(&[carry.members(), output.members()].concat())
    };
    let results = unwrap(&start.members()).and_then(|all| crate::scan(&all, &[], Some(len), body));
    (wrap(results.clone()), wrap(results.map(|mut all| all.split_off(C::LEN))))
}

/// The greatest element of a table, which is NaN if any is. It has far less code than [`Tensor::max`].
pub fn greatest(table: &Tensor) -> Tensor {
    let Ok(len @ MIN_MAPPED..) = table.size() else { return table.max() };
    let rows = table.at(..len - len % WAYS).with_shape(&[len / WAYS, WAYS]);
    let ways: Tensor = tabulate(WAYS, |way| {
        let last = table.at(len - WAYS..).at(&way);
        iterate(len / WAYS, last, |most, row| (most.maximum(rows.at(row).at(&way)), [])).0
    });
    iterate(WAYS, ways.at(0), |most, way| (most.maximum(ways.at(way)), [])).0
}
