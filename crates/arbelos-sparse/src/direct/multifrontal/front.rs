//! Eliminating the leading columns of a dense symmetric matrix, with pivots of one or two rows.

use arbelos_ir::{Poll, Result};
use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, MatMut, MatRef, Par};

use super::Factors;

/// The columns that are eliminated before the rest of a large front is updated by one product.
const PANEL: usize = 16;
/// A front up to this size is updated after each pivot.
const UNBLOCKED: usize = 24;
/// A pivot of one row that grows the entries by no more than this is taken without looking further.
const MILD_GROWTH: f64 = 10.0;
/// In the equilibrated matrix, a pivot below this counts as zero.
const ZERO: f64 = 1e-30;

/// The lower triangle of a square matrix, by columns.
#[derive(Default)]
pub(super) struct Front {
    /// The position in the order of elimination of each row.
    pub rows: Vec<u32>,
    pub values: Vec<f64>,
    /// The columns of the current panel, before they were divided by their pivots.
    undivided: Vec<f64>,
}

enum Pivot {
    Single(usize),
    Pair(usize, usize),
}

fn largest(values: &[f64]) -> f64 {
    let max = |a: f64, b: f64| if b > a { b } else { a };
    let ((chunks, rest), mut most) = (values.as_chunks::<4>(), [0.0; 4]);
    chunks.iter().for_each(|chunk| (0..4).for_each(|k| most[k] = max(most[k], chunk[k].abs())));
    rest.iter().fold(max(max(most[0], most[1]), max(most[2], most[3])), |a, b| max(a, b.abs()))
}

impl Front {
    fn at(&self, i: usize, j: usize) -> f64 {
        self.values[i.min(j) * self.rows.len() + i.max(j)]
    }

    /// The largest magnitude in a column from the row `from` on, but for its diagonal and `skipped`.
    fn largest_beside(&self, column: usize, from: usize, skipped: usize) -> f64 {
        let m = self.rows.len();
        let above = (from..column).filter(|&k| k != skipped).map(|k| self.at(column, k).abs());
        let own = &self.values[column * m..][..m];
        let below = match skipped > column {
            true => largest(&own[column + 1..skipped]).max(largest(&own[skipped + 1..])),
            false => largest(&own[column + 1..]),
        };
        above.fold(below, f64::max)
    }

    /// A pivot with this column and perhaps another of `from..to`, that keeps within `max_growth`.
    fn pivot(&self, j: usize, [from, to]: [usize; 2], max_growth: f64) -> Option<Pivot> {
        let (a, beside) = (self.at(j, j), self.largest_beside(j, from, j));
        if a.abs() > ZERO && beside <= MILD_GROWTH.min(max_growth) * a.abs() {
            return Some(Pivot::Single(j));
        }
        let single = if a.abs() > ZERO { beside / a.abs() } else { f64::INFINITY };
        let (mut partner, mut b) = (j, ZERO);
        for k in (from..to).filter(|&k| k != j) {
            if self.at(k, j).abs() > b {
                (partner, b) = (k, self.at(k, j).abs());
            }
        }
        if partner != j {
            let c = self.at(partner, partner);
            let determinant = (a * c - b * b).abs();
            let own = self.largest_beside(j, from, partner);
            let other = self.largest_beside(partner, from, j);
            let pair = (c.abs() * own + b * other).max(b * own + a.abs() * other) / determinant;
            // A determinant that has lost its digits would hide that the matrix is singular.
            if determinant >= 0.5 * b * b && pair < single && pair <= max_growth {
                return Some(Pivot::Pair(j.min(partner), j.max(partner)));
            }
        }
        (single <= max_growth).then_some(Pivot::Single(j))
    }

    /// Exchanges the rows and the columns `i <= j`, in the columns from `from` on.
    fn exchange(&mut self, from: usize, i: usize, j: usize) {
        if i == j {
            return;
        }
        let (m, values) = (self.rows.len(), &mut self.values);
        self.rows.swap(i, j);
        values.swap(i * m + i, j * m + j);
        (from..i).for_each(|k| values.swap(k * m + i, k * m + j));
        (i + 1..j).for_each(|k| values.swap(i * m + k, k * m + j));
        let (left, right) = values.split_at_mut(j * m);
        left[i * m + j + 1..(i + 1) * m].swap_with_slice(&mut right[j + 1..m]);
    }

    /// Eliminates column `k` from the columns before `to`.
    fn single(&mut self, k: usize, to: usize, factors: &mut Factors) {
        let m = self.rows.len();
        let (column, rest) = self.values[k * m..m * m].split_at_mut(m);
        let inverse = 1.0 / column[k];
        for (j, target) in (k + 1..to).zip(rest.chunks_exact_mut(m)) {
            if column[j] != 0.0 {
                let weight = column[j] * inverse;
                target[j..].iter_mut().zip(&column[j..]).for_each(|(x, y)| *x -= weight * y);
            }
        }
        self.undivided.extend_from_slice(&column[to..]);
        column[k + 1..].iter_mut().for_each(|x| *x *= inverse);
        factors.note_eigenvalue(column[k]);
        factors.push(self.rows[k], inverse, &self.rows[k + 1..], &column[k + 1..]);
    }

    /// Eliminates the columns `k` and `k + 1` from those before `to`.
    fn pair(&mut self, k: usize, to: usize, factors: &mut Factors) {
        let m = self.rows.len();
        let (first, rest) = self.values[k * m..m * m].split_at_mut(m);
        let (second, rest) = rest.split_at_mut(m);
        let (a, b, c) = (first[k], first[k + 1], second[k + 1]);
        let determinant = a * c - b * b;
        let [p, q, r] = [c, -b, a].map(|x| x / determinant);
        let divided = |x: f64, y: f64| (p * x + q * y, q * x + r * y);
        for (j, target) in (k + 2..to).zip(rest.chunks_exact_mut(m)) {
            if first[j] != 0.0 || second[j] != 0.0 {
                let (u, v) = divided(first[j], second[j]);
                let sources = first[j..].iter().zip(&second[j..]);
                target[j..].iter_mut().zip(sources).for_each(|(x, (y, z))| *x -= u * y + v * z);
            }
        }
        self.undivided.extend_from_slice(&first[to..]);
        self.undivided.extend_from_slice(&second[to..]);
        let below = first[k + 2..].iter_mut().zip(&mut second[k + 2..]);
        below.for_each(|(x, y)| (*x, *y) = divided(*x, *y));
        let larger = 0.5 * (a + c + ((a - c) * (a - c) + 4.0 * b * b).sqrt().copysign(a + c));
        factors.note_eigenvalue(larger);
        factors.note_eigenvalue(determinant / larger);
        factors.pairs.push(([self.rows[k], self.rows[k + 1]], [p, q, r]));
        factors.push(self.rows[k], 1.0, &self.rows[k + 2..], &first[k + 2..]);
        factors.push(self.rows[k + 1], 1.0, &self.rows[k + 2..], &second[k + 2..]);
    }

    /// Takes the `count` pivots from column `first` on out of the columns from `to` on.
    fn update(&mut self, first: usize, count: usize, to: usize) {
        let m = self.rows.len();
        let (left, right) = self.values[..m * m].split_at_mut(to * m);
        if count <= 2 {
            let columns = left[first * m..].chunks_exact(m);
            for (column, weights) in columns.zip(self.undivided.chunks_exact(m - to)) {
                for ((j, target), weight) in (to..).zip(right.chunks_exact_mut(m)).zip(weights) {
                    target[j..].iter_mut().zip(&column[j..]).for_each(|(x, y)| *x -= weight * y);
                }
            }
            return;
        }
        matmul(
            MatMut::from_column_major_slice_mut(right, m, m - to).subrows_mut(to, m - to),
            BlockStructure::TriangularLower,
            Accum::Add,
            MatRef::from_column_major_slice(left, m, to).submatrix(to, first, m - to, count),
            BlockStructure::Rectangular,
            MatRef::from_row_major_slice(&self.undivided, count, m - to),
            BlockStructure::Rectangular,
            -1.0,
            Par::Seq,
        );
    }

    /// Eliminates those of the first `candidates` columns that have a stable pivot, and returns
    /// their number. The other candidates come next, and the parent's front will try them again.
    pub fn eliminate(
        &mut self,
        candidates: usize,
        max_growth: f64,
        factors: &mut Factors,
        poll: Poll,
    ) -> Result<usize> {
        let (m, mut done, mut end) = (self.rows.len(), 0, 0);
        while end < candidates {
            end = if m <= UNBLOCKED { candidates } else { candidates.min(end + PANEL) };
            let (first, to) = (done, if m <= UNBLOCKED { m } else { end });
            self.undivided.clear();
            let (mut j, mut failures) = (done, 0);
            while failures < end - done {
                j = if (done..end).contains(&j) { j } else { done };
                match self.pivot(j, [done, end], max_growth) {
                    None => failures += 1,
                    Some(Pivot::Single(j)) => {
                        self.exchange(done, done, j);
                        self.single(done, to, factors);
                        (done, failures) = (done + 1, 0);
                    }
                    Some(Pivot::Pair(i, j)) => {
                        self.exchange(done, done, i);
                        self.exchange(done, done + 1, j);
                        self.pair(done, to, factors);
                        (done, failures) = (done + 2, 0);
                    }
                }
                j += 1;
            }
            if to < m && done > first {
                self.update(first, done - first, to);
            }
            if m - to > 256 {
                poll()?;
            }
        }
        Ok(done)
    }
}
