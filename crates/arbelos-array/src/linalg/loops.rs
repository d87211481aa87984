//! Elimination on large matrices as traced loops, for source code. The factors are laid out as those
//! of `dense`, which may have made them from a constant.

use arbelos_ir::{Fault, Result, Val};

use super::matrix::{down, entrywise, positions};
use super::solve::System;
use crate::elementwise::elementwise;
use crate::tensor::{Tensor, scan, tensors, unwrap};
use crate::{Dtype, Index, TracedArray};

/// `a` with rows `k` and `p` exchanged.
fn exchanged(a: &Tensor, k: &Tensor, p: &Tensor) -> Tensor {
    let [i, _] = positions(a);
    entrywise([&i, a, k, p, &a.at(k), &a.at(p)], |[i, a, k, p, row_k, row_p]| {
        i.eq(k).select(row_p, i.eq(p).select(row_k, a))
    })
}

/// Applies `step` to `start` for each position of its first axis, from the last if `is_reversed`.
fn sweep(start: &Tensor, is_reversed: bool, step: impl Fn(&Tensor, &Tensor) -> Tensor) -> Tensor {
    let way = Index::Slice(None, None, Some(if is_reversed { -1 } else { 1 }));
    let order = start.then(|start| TracedArray::arange(start.shape()[0])?.get(&[way]));
    let (end, []) = scan(start.clone(), order, |x, k| (step(&x, &k), []));
    end
}

/// Entry `a` of column `j` after step `k`, in which its row loses `factor` times the pivot's row.
fn eliminated<'b>([j, k, a, factor, above]: [Val<'b>; 5]) -> Val<'b> {
    j.eq(k).select(factor, a - factor * above)
}

/// The factors, the pivots and their sign.
pub(super) fn lu(a: &TracedArray) -> Result<Vec<TracedArray>> {
    let (n, rows) = (a.shape()[0], Tensor::arange(a.shape()[0]));
    let step = |[a, sign]: [Tensor; 2], k: Tensor| {
        let sizes =
            entrywise([&a.t().at(&k), &rows, &k], |[a, i, k]| i.ge(k).select(a.abs(), -1.0));
        let candidates = Tensor::derive([&sizes, &sizes.max(), &rows, &k], |inputs| {
            elementwise(&inputs, Dtype::I64, |x| {
                (x[0].lt(x[1]) | x[2].lt(x[3])).select(x[2].like(n as f64), x[2])
            })
        });
        let p = Tensor::from(candidates).min();
        let a = exchanged(&a, &k, &p);
        let (below, [i, j]) = (a.t().at(&k), positions(&a));
        let multipliers =
            entrywise([&below, &below.at(&k)], |[a, pivot]| pivot.ne(0.0).select(a / pivot, a));
        let a = entrywise([&i, &j, &k, &a, &down(&multipliers), &a.at(&k)], |[i, x @ ..]| {
            let [j, k, a, ..] = x;
            (i.gt(k) & j.ge(k)).select(eliminated(x), a)
        });
        ([a, entrywise([&sign, &k, &p], |[sign, k, p]| k.eq(p).select(sign, -sign))], p - &k)
    };
    let ([a, sign], pivots) = scan([a.into(), Tensor::full(&[], 1.0)], rows.clone(), step);
    unwrap(&[a.t(), pivots, sign])
}

pub(super) fn cholesky(a: &TracedArray, is_checked: bool) -> Result<TracedArray> {
    let step = |a: &Tensor, k: &Tensor| {
        let (below, [i, j]) = (a.t().at(k), positions(a));
        let root = entrywise([&below.at(k)], |[x]| {
            if is_checked { x.require(x.gt(0.0), Fault::Indefinite) } else { x }.sqrt()
        });
        let l = below / root;
        entrywise([&i, &j, k, a, &down(&l), &l], |[i, x @ ..]| {
            let [j, k, a, ..] = x;
            i.ge(j).select(j.ge(k).select(eliminated(x), a), 0.0)
        })
    };
    sweep(&a.into(), false, step).into_array()
}

/// Solves with a triangle of the matrix whose columns are the rows of `columns`.
fn substitute(columns: &Tensor, is_upper: bool, is_unit: bool, b: &Tensor) -> Tensor {
    sweep(b, is_upper, |b, k| {
        let (line, [i, _]) = (columns.at(k), positions(b));
        let known = entrywise([&b.at(k), &line.at(k)], |[b, a]| if is_unit { b } else { b / a });
        entrywise([&i, b, k, &down(&line), &known], |[i, b, k, a, known]| {
            let is_later = if is_upper { i.lt(k) } else { i.gt(k) };
            is_later.select(b - a * known, i.eq(k).select(known, b))
        })
    })
}

pub(super) fn solve(system: System, args: &[TracedArray]) -> Result<TracedArray> {
    let args = tensors(args);
    let [_, factors, pivots, b] = &args[..] else {
        let columns = if system.transposed { &args[0] } else { &args[0].t() };
        return substitute(columns, system.transposed, false, &args[1]).into_array();
    };
    let permuted =
        |b: &Tensor| sweep(b, system.transposed, |b, k| exchanged(b, k, &(k + pivots.at(k))));
    let x = if system.transposed {
        permuted(&substitute(&factors.t(), true, true, &substitute(&factors.t(), false, false, b)))
    } else {
        substitute(factors, true, false, &substitute(factors, false, true, &permuted(b)))
    };
    if !system.must_be_regular {
        return x.into_array();
    }
    x.require(&factors.diagonal().cast(Dtype::Bool).all(), Fault::Singular).into_array()
}
