//! LU, Cholesky and substitution as loops that update one array in place, for matrices that are too
//! large to unroll. As in `elimination`, earlier multipliers stay where they are when rows are exchanged.
//!
//! The loop over the pivots is written out. So every extent is a constant and every index into a
//! matrix is proved in range, and is the same in all the lanes of a `vmap`.
//!
//! In the form of `dense` they give its bits: whole rows are exchanged, LU's factors lie by columns,
//! and each term joins its entry by a fused multiply-add.

use std::ops::Range;

use arbelos_ir::{Builder, Element, Fault, Id, Scope, StepKind, Val, Write};

use super::combine;
use crate::linalg::routine::{Form, Routine};
use crate::linalg::solve::System;

/// A routine's results from its arguments, which start with a matrix of `n` rows. All are arrays.
pub(in crate::linalg) fn build<'b>(
    routine: Routine,
    form: Form,
    n: usize,
    args: &[Val<'b>],
) -> Vec<Val<'b>> {
    let n = n as i64;
    match (routine, args) {
        (Routine::Lu, &[a]) => lu(a, n, form),
        (Routine::Cholesky | Routine::UncheckedCholesky, &[a]) => {
            vec![cholesky(a, n, form, routine == Routine::Cholesky)]
        }
        (Routine::Solve(system), &[_, factors, pivots, b]) => {
            vec![solve_lu(system, [factors, pivots, b], n, form)]
        }
        (Routine::Solve(System { transposed, .. }), &[l, b]) => {
            vec![substitute(l, &diagonal(l, n), transposed, transposed, b, form)]
        }
        _ => unreachable!("{routine:?} has no loops"),
    }
}

fn int(any: Val<'_>, value: i64) -> Val<'_> {
    any.with(any.builder.int(value))
}

fn at(array: Val<'_>, position: i64) -> Val<'_> {
    array.load(int(array, position))
}

/// `entry - factor * shared`, where `shared` is the same for many entries.
fn less<'b>(entry: Val<'b>, factor: Val<'b>, shared: Val<'b>, form: Form) -> Val<'b> {
    if form == Form::Dense { factor.fma(-shared, entry) } else { entry - factor * shared }
}

fn transposed(a: Val<'_>, n: i64) -> Val<'_> {
    for_each(0..n, [a.with(a.builder.fill_like(a.id, 0.0))], |scope, i, [flipped]| {
        let entry = |j: i64| a.within(scope).load(i * n + j);
        [(0..n).fold(flipped, |flipped, j| flipped.write(Write::Set, i + j * n, entry(j)))]
    })[0]
}

fn diagonal(a: Val<'_>, n: i64) -> Vec<Val<'_>> {
    (0..n).map(|k| at(a, k * n + k)).collect()
}

fn exchanged<'b>(array: Val<'b>, p: Val<'b>, q: Val<'b>) -> Val<'b> {
    let (first, second) = (array.load(p), array.load(q));
    array.write(Write::Set, p, second).write(Write::Set, q, first)
}

/// The carries after `body` has had each index of `range`.
fn for_each<'b, const N: usize>(
    range: Range<i64>,
    starts: [Val<'b>; N],
    body: impl for<'s> FnOnce(&'s Scope, Val<'s>, [Val<'s>; N]) -> [Val<'s>; N],
) -> [Val<'b>; N] {
    if range.is_empty() {
        return starts;
    }
    let (b, scope) = (starts[0].builder, Scope::new(starts[0].builder));
    let index = scope.val(scope.bind(b.int(range.end - range.start)));
    let carries = starts.map(|start| scope.val(scope.bind(start.id)));
    let results = body(&scope, index + range.start, carries).map(|result| result.id);
    let ends = scope.close(StepKind::For, &results);
    std::array::from_fn(|k| b.val(ends[k]))
}

/// `a` with row `k` exchanged for row `k + below`, from column `first` on. Lanes differ in that row, so
/// each candidate has a branch, which costs less than a gather and a scatter of every entry.
fn pivoted<'b>(a: Val<'b>, [k, first]: [i64; 2], below: Val<'b>, n: i64) -> Val<'b> {
    for_each(1..n - k, [a], |outer, i, [a]| {
        let yes = Scope::new(outer);
        yes.bind(below.within(outer).eq(i).id);
        let [a, i] = [a, i].map(|operand| yes.val(yes.bind(operand.id)));
        let a = (k * n + first..k * n + n).fold(a, |a, top| exchanged(a, int(a, top), i * n + top));
        let (result, no) = (a.id, Builder::new());
        let (mut step, operands) = yes.into_step(StepKind::Branch, &[result]);
        step.bodies.push(no.finish(&no.params(step.bodies[0].params())[1..2]));
        [outer.val(outer.step(step, &operands)[0])]
    })[0]
}

/// The largest magnitude so far and its position, after one more candidate for a pivot. The first is
/// taken even if it is a NaN, which must not be passed over for a zero.
fn larger<'b>([most, position]: [Val<'b>; 2], entry: Val<'b>, i: Val<'b>) -> [Val<'b>; 2] {
    let is_larger = entry.abs().gt(most) | i.eq(0);
    [is_larger.select(entry.abs(), most), is_larger.select(i, position)]
}

/// The factors, the pivots, and their sign.
fn lu(mut a: Val<'_>, n: i64, form: Form) -> Vec<Val<'_>> {
    let (b, none) = (a.builder, [a.like(0.0), int(a, 0)]);
    let [_, mut below] =
        for_each(0..n, none, |scope, i, best| larger(best, a.within(scope).load(i * n), i));
    let (mut pivots, mut sign) = (vec![b.int(0); n as usize], a.like(1.0));
    for k in 0..n - 1 {
        (pivots[k as usize], sign) = (below.id, below.eq(0).select(sign, -sign));
        a = pivoted(a, [k, if form == Form::Dense { 0 } else { k }], below, n);
        let row: Vec<Val> = (k..n).map(|j| at(a, k * n + j)).collect();
        // Below a zero pivot there is nothing to eliminate.
        let pivot = row[0].eq(0.0).select(a.like(1.0), row[0]);
        // The same pass finds the next pivot.
        [a, _, below] = for_each(k + 1..n, [a, none[0], none[1]], |scope, i, [a, most, next]| {
            let multiplier = a.load(i * n + k) / pivot.within(scope);
            let (mut a, mut best) = (a.write(Write::Set, i * n + k, multiplier), [most, next]);
            for (j, above) in (k + 1..).zip(&row[1..]) {
                let entry = less(a.load(i * n + j), above.within(scope), multiplier, form);
                a = a.write(Write::Set, i * n + j, entry);
                if j == k + 1 {
                    best = larger(best, entry, i - j);
                }
            }
            [a, best[0], best[1]]
        });
    }
    let pack = |element, scalars: &[Id]| b.val(b.pack(element, scalars));
    let factors = if form == Form::Dense { transposed(a, n) } else { a };
    vec![factors, pack(Element::I64, &pivots), pack(Element::F64, &[sign.id])]
}

fn cholesky(a: Val<'_>, n: i64, form: Form, is_checked: bool) -> Val<'_> {
    (0..n).fold(a.with(a.builder.fill_like(a.id, 0.0)), |l, k| {
        let row: Vec<Val> = (0..k).map(|j| at(l, k * n + j)).collect();
        let rest = row.iter().fold(at(a, k * n + k), |rest, &entry| less(rest, entry, entry, form));
        let root =
            if is_checked { rest.require(rest.gt(0.0), Fault::Indefinite) } else { rest }.sqrt();
        for_each(k + 1..n, [l.write(Write::Set, int(l, k * n + k), root)], |scope, i, [l]| {
            let rest =
                (0..k).zip(&row).fold(a.within(scope).load(i * n + k), |rest, (j, entry)| {
                    less(rest, l.load(i * n + j), entry.within(scope), form)
                });
            [l.write(Write::Set, i * n + k, rest / root.within(scope))]
        })[0]
    })
}

/// `x` less `known` times these rows of column `k` of `a`, or of its transpose.
fn eliminate<'b>(
    [a, x, known]: [Val<'b>; 3],
    rows: Range<i64>,
    k: i64,
    [down, across]: [i64; 2],
    form: Form,
) -> Val<'b> {
    for_each(rows, [x], |scope, i, [x]| {
        let factor = a.within(scope).load(i * down + k * across);
        [x.write(Write::Set, i, less(x.load(i), factor, known.within(scope), form))]
    })[0]
}

/// Solves with the upper or the lower triangle of `a` or of its transpose, which has this diagonal.
fn substitute<'b>(
    a: Val<'b>,
    diagonal: &[Val<'b>],
    transposed: bool,
    is_upper: bool,
    b: Val<'b>,
    form: Form,
) -> Val<'b> {
    let n = diagonal.len() as i64;
    (0..n).map(|k| if is_upper { n - 1 - k } else { k }).fold(b, |x, k| {
        let known = at(x, k) / diagonal[k as usize];
        let (x, later) =
            (x.write(Write::Set, int(x, k), known), if is_upper { 0..k } else { k + 1..n });
        eliminate([a, x, known], later, k, if transposed { [1, n] } else { [n, 1] }, form)
    })
}

fn solve_lu<'b>(system: System, [a, pivots, b]: [Val<'b>; 3], n: i64, form: Form) -> Val<'b> {
    let mut diagonal = diagonal(a, n);
    if system.must_be_regular {
        let is_regular = combine(diagonal.iter().map(|pivot| pivot.ne(0.0)), |a, b| a & b);
        diagonal[0] = diagonal[0].require(is_regular, Fault::Singular);
    }
    let exchange = |x: Val<'b>, k: i64| exchanged(x, int(x, k), at(pivots, k) + k);
    if form == Form::Dense {
        let forward = |x, k| eliminate([a, x, at(x, k)], k + 1..n, k, [1, n], form);
        let x = (0..n - 1).fold((0..n - 1).fold(b, exchange), forward);
        return substitute(a, &diagonal, true, true, x, form);
    }
    if system.transposed {
        return (0..n - 1).rev().fold(substitute(a, &diagonal, true, false, b, form), |x, k| {
            let [rest] = for_each(k + 1..n, [at(x, k)], |scope, i, [rest]| {
                [rest - a.within(scope).load(i * n + k) * x.within(scope).load(i)]
            });
            exchange(x.write(Write::Set, int(x, k), rest), k)
        });
    }
    let x = (0..n - 1).fold(b, |x, k| {
        let x = exchange(x, k);
        eliminate([a, x, at(x, k)], k + 1..n, k, [n, 1], form)
    });
    substitute(a, &diagonal, false, true, x, form)
}
