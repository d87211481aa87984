//! LU, Cholesky and QR factors of a matrix that fits the cache, in tiles that stay in registers.
//!
//! The matrix is copied into columns that are padded to whole tiles, so no loop has an edge. Each
//! panel of eight columns takes in all earlier ones at once, and is then eliminated. Every entry
//! gets its terms in order by fused multiply-adds, so the bits are the same on every processor.

use std::cell::Cell;
use std::ops::Range;

use crate::householder::reflect;
use crate::{DenseError, Result};

/// The most rows. So many take a few milliseconds, and need no poll.
pub(crate) const MAX_ROWS: usize = 400;
/// A thread keeps the memory for up to this many rows for its next call.
const MAX_KEPT_ROWS: usize = 128;
/// The most rows and columns for QR, whose reflections are applied one by one.
pub(crate) const MAX_REFLECTED: usize = MAX_KEPT_ROWS;
const TILE: usize = 8;

/// A column or a row of a tile.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Line([f64; TILE]);

impl Line {
    /// `self - other * factor`.
    #[inline(always)]
    fn less(mut self, other: &Line, factor: f64) -> Line {
        (0..TILE).for_each(|k| self.0[k] = (-other.0[k]).mul_add(factor, self.0[k]));
        self
    }

    #[inline(always)]
    fn over(mut self, divisor: f64) -> Line {
        (0..TILE).for_each(|k| self.0[k] /= divisor);
        self
    }

    /// This line, with the entries of `other` from position `first` on.
    #[inline(always)]
    fn then(mut self, first: usize, other: Line) -> Line {
        (0..TILE).for_each(|k| self.0[k] = if k < first { self.0[k] } else { other.0[k] });
        self
    }
}

/// Defines a function that is compiled for each width of vector, and runs in the widest that the
/// processor has. `$columns` is as many columns of a tile as its registers hold.
macro_rules! vectorised {
    ($(#[$doc:meta])* $vis:vis fn $name:ident<$columns:ident>($($arg:ident: $ty:ty),*) $(-> $result:ty)? $body:block) => {
        $(#[$doc])*
        $vis fn $name($($arg: $ty),*) $(-> $result)? {
            #[inline(always)]
            fn any<const $columns: usize>($($arg: $ty),*) $(-> $result)? $body

            #[cfg(target_arch = "x86_64")]
            #[allow(unsafe_code)]
            {
                #[target_feature(enable = "avx512f,fma")]
                fn wide($($arg: $ty),*) $(-> $result)? { any::<8>($($arg),*) }
                #[target_feature(enable = "avx2,fma")]
                fn narrow($($arg: $ty),*) $(-> $result)? { any::<4>($($arg),*) }

                if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
                    let chosen = if is_x86_feature_detected!("avx512f") { wide } else { narrow };
                    // SAFETY: the processor has the instructions that it was compiled for.
                    return unsafe { chosen($($arg),*) };
                }
            }
            any::<4>($($arg),*)
        }
    };
}

/// A matrix by columns, and the transposed rows of the panel that is being made.
struct Padded {
    columns: Vec<Line>,
    panel: Vec<Line>,
    /// The lines from one column to the next. It is odd, so that columns differ in their cache sets.
    pitch: usize,
}

thread_local! {
    static KEPT: Cell<[Vec<Line>; 2]> = const { Cell::new([Vec::new(), Vec::new()]) };
}

impl Padded {
    /// A copy of `a`, which lies by rows. Of a `lower` one, only the tiles up to the diagonal.
    #[inline(always)]
    fn of(a: &[f64], n: usize, lower: bool) -> Padded {
        let ([mut columns, mut panel], pitch) = (KEPT.take(), n.div_ceil(TILE) | 1);
        columns.clear();
        columns.resize(n.next_multiple_of(TILE) * pitch, Line::default());
        panel.resize(n.next_multiple_of(TILE), Line::default());
        for (i, row) in a.chunks_exact(n).enumerate() {
            let row = &row[..if lower { i + 1 } else { n }];
            for (column, &entry) in columns.chunks_exact_mut(pitch).zip(row) {
                column[i / TILE].0[i % TILE] = entry;
            }
        }
        Padded { columns, panel, pitch }
    }

    #[inline(always)]
    fn entry(&mut self, i: usize, j: usize) -> &mut f64 {
        &mut self.columns[j * self.pitch + i / TILE].0[i % TILE]
    }

    /// Tile `t` of the panel at column `first`, less the product of the first `terms` columns and
    /// the rows of `panel`.
    #[inline(always)]
    fn updated<const C: usize>(&self, t: usize, first: usize, terms: usize) -> [Line; TILE] {
        assert!(t < self.pitch);
        let mut tile = [Line::default(); TILE];
        for (part, own) in tile.as_chunks_mut::<C>().0.iter_mut().enumerate() {
            let mut sums: [Line; C] =
                std::array::from_fn(|c| self.columns[(first + part * C + c) * self.pitch + t]);
            for (column, row) in self.columns.chunks_exact(self.pitch).zip(&self.panel[..terms]) {
                (0..C).for_each(|c| sums[c] = sums[c].less(&column[t], row.0[part * C + c]));
            }
            *own = sums;
        }
        tile
    }

    #[inline(always)]
    fn set(&mut self, t: usize, first: usize, tile: [Line; TILE]) {
        (first..).zip(tile).for_each(|(j, line)| self.columns[j * self.pitch + t] = line);
    }

    fn keep(self) {
        if self.panel.capacity() <= 2 * MAX_KEPT_ROWS {
            KEPT.set([self.columns, self.panel]);
        }
    }
}

#[inline(always)]
fn transposed(tile: &[Line; TILE]) -> [Line; TILE] {
    std::array::from_fn(|i| Line(std::array::from_fn(|j| tile[j].0[i])))
}

vectorised! {
    /// As [`crate::cholesky`].
    pub(crate) fn cholesky<C>(a: &[f64], n: usize, lower: &mut [f64]) -> Result {
        let mut l = Padded::of(a, n, true);
        (n..n.next_multiple_of(TILE)).for_each(|k| *l.entry(k, k) = 1.0);
        for first in (0..n).step_by(TILE) {
            (0..first).for_each(|k| l.panel[k] = l.columns[k * l.pitch + first / TILE]);
            let mut corner = l.updated::<C>(first / TILE, first, first);
            for k in 0..TILE {
                if first + k < n && (corner[k].0[k] <= 0.0 || corner[k].0[k].is_nan()) {
                    return Err(DenseError::Indefinite);
                }
                let root = corner[k].0[k].sqrt();
                let column = Line::default().then(k, Line([root; TILE])).then(k + 1, corner[k].over(root));
                corner[k] = column;
                (k + 1..TILE).for_each(|j| corner[j] = corner[j].less(&column, column.0[j]));
            }
            l.set(first / TILE, first, corner);
            for t in first / TILE + 1..n.div_ceil(TILE) {
                let mut tile = l.updated::<C>(t, first, first);
                for k in 0..TILE {
                    let column = tile[k].over(corner[k].0[k]);
                    tile[k] = column;
                    (k + 1..TILE).for_each(|j| tile[j] = tile[j].less(&column, corner[k].0[j]));
                }
                l.set(t, first, tile);
            }
        }
        for (i, row) in lower.chunks_exact_mut(n).enumerate() {
            let (own, above) = row.split_at_mut(i + 1);
            let columns = l.columns.chunks_exact(l.pitch);
            own.iter_mut().zip(columns).for_each(|(entry, column)| *entry = column[i / TILE].0[i % TILE]);
            above.fill(0.0);
        }
        l.keep();
        Ok(())
    }
}

/// How far below row `k` the first entry of the largest magnitude is. The lines start at that row's.
#[inline(always)]
fn pivot(column: &[Line], k: usize) -> usize {
    let mut most = [0.0; TILE];
    for line in [Line::default().then(k, column[0])].iter().chain(&column[1..]) {
        (0..TILE).for_each(|i| {
            most[i] = if line.0[i].abs() > most[i] { line.0[i].abs() } else { most[i] }
        });
    }
    let most = most.into_iter().fold(0.0, |most, own| if own > most { own } else { most });
    let entry = |i: usize| column[i / TILE].0[i % TILE].abs();
    let is_first = entry(k).is_nan();
    (k..column.len() * TILE).position(|i| is_first || entry(i) == most).unwrap_or(0)
}

vectorised! {
    /// As [`crate::lu`].
    pub(crate) fn lu<C>(a: &[f64], factors: &mut [f64], pivots: &mut [i64]) {
        let n = pivots.len();
        let (mut a, tiles) = (Padded::of(a, n, false), n.div_ceil(TILE));
        for first in (0..n).step_by(TILE) {
            let (top, pitch) = (first / TILE, a.pitch);
            for t in 0..top {
                let mut rows = transposed(&a.updated::<C>(t, first, t * TILE));
                for k in 0..TILE {
                    let (row, multipliers) = (rows[k], a.columns[(t * TILE + k) * pitch + t]);
                    (k + 1..TILE).for_each(|i| rows[i] = rows[i].less(&row, multipliers.0[i]));
                }
                a.panel[t * TILE..][..TILE].copy_from_slice(&rows);
                a.set(t, first, transposed(&rows));
            }
            (top..tiles).for_each(|t| a.set(t, first, a.updated::<C>(t, first, first)));
            for (j, k) in (first..n).zip(0..TILE) {
                // A row of padding is zero or not a number, and so is never the pivot.
                let other = j + pivot(&a.columns[j * pitch..][top..tiles], k);
                pivots[j] = (other - j) as i64;
                for column in a.columns.chunks_exact_mut(pitch).filter(|_| other != j) {
                    let entry = column[top].0[k];
                    column[top].0[k] = std::mem::replace(&mut column[other / TILE].0[other % TILE], entry);
                }
                let (own, later) = a.columns[j * pitch..(first + TILE) * pitch].split_at_mut(pitch);
                let own = &mut own[top..tiles];
                let divisor = if own[0].0[k] == 0.0 { 1.0 } else { own[0].0[k] };
                own[0] = own[0].then(k + 1, own[0].over(divisor));
                own[1..].iter_mut().for_each(|line| *line = line.over(divisor));
                for column in later.chunks_exact_mut(pitch) {
                    let (factor, column) = (column[top].0[k], &mut column[top..tiles]);
                    column[0] = column[0].then(k + 1, column[0].less(&own[0], factor));
                    column[1..].iter_mut().zip(&own[1..]).for_each(|(line, own)| *line = line.less(own, factor));
                }
            }
        }
        for (target, column) in factors.chunks_exact_mut(n).zip(a.columns.chunks_exact(a.pitch)) {
            let (whole, rest) = target.as_chunks_mut::<TILE>();
            whole.iter_mut().zip(column).for_each(|(target, line)| *target = line.0);
            rest.iter_mut().zip(column[tiles - 1].0).for_each(|(target, entry)| *target = entry);
        }
        a.keep();
    }
}

vectorised! {
    /// Replaces one vector by its solution with the L and U in `factors`, which lie by columns.
    pub(crate) fn substitute<C>(factors: &[f64], x: &mut [f64]) {
        let n = x.len();
        let subtract = |x: &mut [f64], column: &[f64], known: f64| {
            x.iter_mut().zip(column).for_each(|(x, entry)| *x = (-entry).mul_add(known, *x))
        };
        for (k, column) in factors.chunks_exact(n).enumerate() {
            let known = x[k];
            subtract(&mut x[k + 1..], &column[k + 1..], known);
        }
        for (k, column) in factors.chunks_exact(n).enumerate().rev() {
            let known = x[k] / column[k];
            x[k] = known;
            subtract(&mut x[..k], column, known);
        }
    }
}

/// Applies `I - weight * v * vᵀ` to these `lines` of the first rows, which lie `pitch` lines apart.
#[inline(always)]
fn reflect_rows(rows: &mut [Line], pitch: usize, lines: Range<usize>, v: &[f64], weight: f64) {
    const WAYS: usize = 4;
    let (groups, rest) = v.as_chunks::<WAYS>();
    for t in lines {
        let mut sums = [Line::default(); WAYS];
        for (group, own) in rows.chunks_exact(WAYS * pitch).zip(groups) {
            // A closure of this size is not inlined, and so would lack the caller's instructions.
            for (k, sum) in sums.iter_mut().enumerate() {
                *sum = sum.less(&group[k * pitch + t], own[k]);
            }
        }
        for (row, &own) in rows[groups.len() * WAYS * pitch..].chunks_exact(pitch).zip(rest) {
            sums[0] = sums[0].less(&row[t], own);
        }
        let total = sums[0].less(&sums[1], -1.0).less(&sums[2].less(&sums[3], -1.0), -1.0);
        let along = Line::default().less(&total, weight);
        for (row, &own) in rows.chunks_exact_mut(pitch).zip(v) {
            row[t] = row[t].less(&along, own);
        }
    }
}

vectorised! {
    /// As [`crate::qr`]. The lanes run along the rows, and `q` holds the reflections until it is made.
    pub(crate) fn qr<C>(a: &[f64], m: usize, n: usize, q: &mut [f64], r: &mut [f64]) {
        let ([mut rows, panel], steps, kept) = (KEPT.take(), m.min(n), q.len() / m);
        let pitch = n.max(kept).div_ceil(TILE) | 1;
        rows.clear();
        rows.resize(m * pitch, Line::default());
        for (row, given) in rows.chunks_exact_mut(pitch).zip(a.chunks_exact(n)) {
            row.iter_mut().zip(given.chunks(TILE)).for_each(|(line, own)| line.0[..own.len()].copy_from_slice(own));
        }
        let (mut column, mut weights) = ([0.0; MAX_REFLECTED], [0.0; MAX_REFLECTED]);
        for k in 0..steps {
            let (x, v, below) = (&mut column[k..m], &mut q[k * m..][..m - k], &mut rows[k * pitch..]);
            x.iter_mut().zip(below.chunks_exact(pitch)).for_each(|(x, row)| *x = row[k / TILE].0[k % TILE]);
            weights[k] = reflect(x, v);
            if weights[k] != 0.0 {
                reflect_rows(below, pitch, (k + 1) / TILE..n.div_ceil(TILE), v, weights[k]);
            }
            below[k / TILE].0[k % TILE] = x[0];
        }
        for (i, (target, row)) in r.chunks_exact_mut(n).zip(rows.chunks_exact(pitch)).enumerate() {
            target.chunks_mut(TILE).zip(row).for_each(|(own, line)| own.copy_from_slice(&line.0[..own.len()]));
            target[..i.min(n)].fill(0.0);
        }
        rows.fill(Line::default());
        (0..kept).for_each(|k| rows[k * pitch + k / TILE].0[k % TILE] = 1.0);
        for k in (0..steps).rev().filter(|&k| weights[k] != 0.0) {
            let lines = k / TILE..kept.div_ceil(TILE);
            reflect_rows(&mut rows[k * pitch..], pitch, lines, &q[k * m..][..m - k], weights[k]);
        }
        for (target, row) in q.chunks_exact_mut(kept).zip(rows.chunks_exact(pitch)) {
            target.chunks_mut(TILE).zip(row).for_each(|(own, line)| own.copy_from_slice(&line.0[..own.len()]));
        }
        KEPT.set([rows, panel]);
    }
}
