//! LU and Cholesky factors, and substitution.
//!
//! A pivot is found by exchanging its row with each lower one that has a larger entry, so the pivots
//! are one boolean for each pair of rows. Earlier multipliers stay where they are, which saves
//! selects: a solve repeats the exchanges and eliminations in their order.

use arbelos_ir::{Fault, Val};

use super::{Lines, combine, exchange};
use crate::linalg::solve::System;

/// The factors by rows, the exchanges, and their sign.
pub(super) fn lu(mut a: Lines<'_>) -> Vec<Val<'_>> {
    let (n, one) = (a.len(), a[0][0].like(1.0));
    let mut swaps = Vec::new();
    for k in 0..n {
        for i in k + 1..n {
            let is_larger = a[i][k].abs().gt(a[k][k].abs());
            exchange(&mut a, [k, i], k, is_larger);
            swaps.push(is_larger);
        }
        // Below a zero pivot there is nothing to eliminate.
        let pivot = a[k][k].eq(0.0).select(one, a[k][k]);
        for i in k + 1..n {
            let multiplier = a[i][k] / pivot;
            a[i][k] = multiplier;
            subtract(&mut a, i, multiplier, k, k + 1);
        }
    }
    let is_odd = swaps.iter().copied().reduce(|odd, swap| odd ^ swap);
    [a.concat(), swaps, vec![is_odd.map_or(one, |odd| odd.select(-one, one))]].concat()
}

/// Takes `factor` times row `source` from row `target`, from column `from` on.
fn subtract<'b>(rows: &mut Lines<'b>, target: usize, factor: Val<'b>, source: usize, from: usize) {
    for j in from..rows[target].len() {
        rows[target][j] = rows[target][j] - factor * rows[source][j];
    }
}

/// Solves a triangular system whose rows, in this `order`, each bring in one more unknown.
fn substitute<'b>(entry: impl Fn(usize, usize) -> Val<'b>, order: &[usize], x: &mut Lines<'b>) {
    for (done, &i) in order.iter().enumerate() {
        order[..done].iter().for_each(|&k| subtract(x, i, entry(i, k), k, 0));
        x[i].iter_mut().for_each(|x| *x = *x / entry(i, i));
    }
}

pub(super) fn solve_lower<'b>(system: System, l: &Lines<'b>, mut x: Lines<'b>) -> Lines<'b> {
    let order = 0..l.len();
    match system.transposed {
        true => substitute(|i, k| l[k][i], &order.rev().collect::<Vec<_>>(), &mut x),
        false => substitute(|i, k| l[i][k], &order.collect::<Vec<_>>(), &mut x),
    }
    x
}

pub(super) fn solve_lu<'b>(
    system: System,
    mut factors: Lines<'b>,
    swaps: &[Val<'b>],
    mut x: Lines<'b>,
) -> Lines<'b> {
    let n = factors.len();
    if system.must_be_regular {
        // Every unknown depends on the first to be found, so the check lives as long as any does.
        let first = if system.transposed { 0 } else { n - 1 };
        let is_regular = combine((0..n).map(|k| factors[k][k].ne(0.0)), |a, b| a & b);
        factors[first][first] = factors[first][first].require(is_regular, Fault::Singular);
    }
    let swap = |k: usize, i: usize| swaps[k * (2 * n - k - 1) / 2 + i - k - 1];
    if system.transposed {
        substitute(|i, k| factors[k][i], &(0..n).collect::<Vec<_>>(), &mut x);
        for k in (0..n).rev() {
            (k + 1..n).for_each(|i| subtract(&mut x, k, factors[i][k], i, 0));
            (k + 1..n).rev().for_each(|i| exchange(&mut x, [k, i], 0, swap(k, i)));
        }
    } else {
        (0..n).for_each(|k| {
            (k + 1..n).for_each(|i| exchange(&mut x, [k, i], 0, swap(k, i)));
            (k + 1..n).for_each(|i| subtract(&mut x, i, factors[i][k], k, 0));
        });
        substitute(|i, k| factors[i][k], &(0..n).rev().collect::<Vec<_>>(), &mut x);
    }
    x
}

pub(super) fn cholesky(mut a: Lines<'_>, is_checked: bool) -> Lines<'_> {
    let n = a.len();
    for i in 0..n {
        for j in 0..=i {
            let rest = (0..j).fold(a[i][j], |rest, k| rest - a[i][k] * a[j][k]);
            a[i][j] = if i == j { rest.sqrt() } else { rest / a[j][j] };
        }
    }
    // A pivot that is not positive spoils all later ones. Each entry has the check, as each may be
    // the only one that is used.
    let is_definite = a[n - 1][n - 1].gt(0.0);
    for (i, row) in a.iter_mut().enumerate() {
        let zero = row[0].like(0.0);
        for entry in row[..=i].iter_mut().filter(|_| is_checked) {
            *entry = entry.require(is_definite, Fault::Indefinite);
        }
        row[i + 1..].fill(zero);
    }
    a
}
