//! Elimination on large matrices as traced loops, for source code. The factors are laid out as those
//! of `dense`, which may have made them from a constant.

use arbelos_ir::{Fault, Result, Val};

use super::solve::System;
use crate::elementwise::elementwise;
use crate::{Dtype, Index, TracedArray, Ufunc, scan};

/// A formula of the elements of arrays that broadcast together.
fn formula(
    inputs: &[&TracedArray],
    formula: impl for<'b> Fn(&[Val<'b>]) -> Val<'b>,
) -> Result<TracedArray> {
    elementwise(inputs, Dtype::F64, formula)
}

/// As [`formula`], for a matrix of the given shape, with each entry's row and column.
fn entries(
    shape: &[usize],
    inputs: &[&TracedArray],
    entry: impl for<'b> Fn(Val<'b>, Val<'b>, &[Val<'b>]) -> Val<'b>,
) -> Result<TracedArray> {
    let (rows, columns) =
        (column(&TracedArray::arange(shape[0])?)?, TracedArray::arange(shape[1])?);
    formula(&[&[&rows, &columns], inputs].concat(), |x| entry(x[0], x[1], &x[2..]))
}

/// A vector that varies down the rows of what it is broadcast with.
fn column(vector: &TracedArray) -> Result<TracedArray> {
    vector.expand(1)
}

fn row(a: &TracedArray, k: &TracedArray) -> Result<TracedArray> {
    a.get(&[Index::Array(k.clone())])
}

/// `a` with rows `k` and `p` exchanged.
fn exchanged(a: &TracedArray, k: &TracedArray, p: &TracedArray) -> Result<TracedArray> {
    entries(a.shape(), &[a, k, p, &row(a, k)?, &row(a, p)?], |i, _, x| {
        i.eq(x[1]).select(x[4], i.eq(x[2]).select(x[3], x[0]))
    })
}

/// Applies `step` to `start` for each position of its first axis, from the last if `is_reversed`.
fn sweep(
    start: &TracedArray,
    is_reversed: bool,
    step: impl Fn(&TracedArray, &TracedArray) -> Result<TracedArray>,
) -> Result<TracedArray> {
    let way = Index::Slice(None, None, Some(if is_reversed { -1 } else { 1 }));
    let order = TracedArray::arange(start.shape()[0])?.get(&[way])?;
    let body = |args: Vec<TracedArray>| Ok(vec![step(&args[0], &args[1])?]);
    Ok(scan(std::slice::from_ref(start), &[order], None, body)?.swap_remove(0))
}

/// The factors, the pivots and their sign.
pub(super) fn lu(a: &TracedArray) -> Result<Vec<TracedArray>> {
    let positions = TracedArray::arange(a.shape()[0])?;
    let starts = [a.clone(), TracedArray::full(&[], Dtype::F64, 1.0)?];
    let end = scan(&starts, std::slice::from_ref(&positions), None, |args| {
        let [a, sign, k] = [0, 1, 2].map(|k| &args[k]);
        let sizes = formula(&[&row(&a.transpose(), k)?, &positions, k], |x| {
            x[1].ge(x[2]).select(x[0].abs(), -1.0)
        })?;
        let most = sizes.reduce(Ufunc::Maximum, &[0], false)?;
        let p = elementwise(&[&sizes, &most, &positions, k], Dtype::I64, |x| {
            (x[0].lt(x[1]) | x[2].lt(x[3])).select(x[2].like(positions.size() as f64), x[2])
        })?;
        let p = p.reduce(Ufunc::Minimum, &[0], false)?;
        let a = exchanged(a, k, &p)?;
        let below = row(&a.transpose(), k)?;
        let multipliers =
            formula(&[&below, &row(&below, k)?], |x| x[1].ne(0.0).select(x[0] / x[1], x[0]))?;
        let a = entries(a.shape(), &[&a, k, &column(&multipliers)?, &row(&a, k)?], |i, j, x| {
            let new = j.eq(x[1]).select(x[2], x[0] - x[2] * x[3]);
            (i.gt(x[1]) & j.ge(x[1])).select(new, x[0])
        })?;
        let sign = formula(&[sign, k, &p], |x| x[1].eq(x[2]).select(x[0], -x[0]))?;
        Ok(vec![a, sign, Ufunc::Subtract.apply(&[&p, k])?])
    })?;
    Ok(vec![end[0].transpose(), end[2].clone(), end[1].clone()])
}

pub(super) fn cholesky(a: &TracedArray) -> Result<TracedArray> {
    sweep(a, false, |a, k| {
        let below = row(&a.transpose(), k)?;
        let root =
            formula(&[&row(&below, k)?], |x| x[0].require(x[0].gt(0.0), Fault::Indefinite).sqrt())?;
        let l = formula(&[&below, &root], |x| x[0] / x[1])?;
        entries(a.shape(), &[a, k, &column(&l)?, &l], |i, j, x| {
            let new = j.eq(x[1]).select(x[2], x[0] - x[2] * x[3]);
            i.ge(j).select(j.ge(x[1]).select(new, x[0]), 0.0)
        })
    })
}

/// Solves with a triangle of the matrix whose columns are the rows of `columns`.
fn substitute(
    columns: &TracedArray,
    is_upper: bool,
    is_unit: bool,
    b: &TracedArray,
) -> Result<TracedArray> {
    sweep(b, is_upper, |b, k| {
        let line = row(columns, k)?;
        let known =
            formula(&[&row(b, k)?, &row(&line, k)?], |x| if is_unit { x[0] } else { x[0] / x[1] })?;
        entries(b.shape(), &[b, k, &column(&line)?, &known], |i, _, x| {
            let is_later = if is_upper { i.lt(x[1]) } else { i.gt(x[1]) };
            is_later.select(x[0] - x[2] * x[3], i.eq(x[1]).select(x[3], x[0]))
        })
    })
}

pub(super) fn solve(system: System, args: &[TracedArray]) -> Result<TracedArray> {
    let [_, factors, pivots, b] = args else {
        let columns = if system.transposed { args[0].clone() } else { args[0].transpose() };
        return substitute(&columns, system.transposed, false, &args[1]);
    };
    let permuted = |b: &TracedArray| {
        sweep(b, system.transposed, |b, k| {
            exchanged(b, k, &Ufunc::Add.apply(&[k, &row(pivots, k)?])?)
        })
    };
    let x = if system.transposed {
        let rows = factors.transpose();
        permuted(&substitute(&rows, true, true, &substitute(&rows, false, false, b)?)?)?
    } else {
        substitute(factors, true, false, &substitute(factors, false, true, &permuted(b)?)?)?
    };
    if !system.must_be_regular {
        return Ok(x);
    }
    let is_regular = factors.diagonal(0, 0, 1)?.astype(Dtype::Bool)?;
    let is_regular = is_regular.reduce(Ufunc::LogicalAnd, &[0], false)?;
    formula(&[&x, &is_regular], |x| x[0].require(x[1], Fault::Singular))
}
