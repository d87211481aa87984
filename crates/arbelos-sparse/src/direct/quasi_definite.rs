//! LDLᵀ factors of a quasi-definite matrix, whose pivots have known signs and so need no search.

use arbelos_ir::{Result, fail, interrupt};

use super::cholesky::Cholesky;
use super::fill::check_bytes;
use crate::ordering::{Elimination, minimum_degree};
use crate::{Pattern, SparseSolver, is_finite, too_large, zeros};

/// With more operations than this for each entry of the factor, dense blocks are faster.
const MIN_BLOCKED_WORK: f64 = 30.0;
/// What the scalar form takes for each entry of the factor, at the peak of its analysis.
const SCALAR_BYTES_PER_ENTRY: f64 = 24.0;
/// The entries of the scalar form between two looks for Ctrl-C.
const CHECKED_ENTRIES: usize = 1 << 16;

/// The factors of `[[P, Aᵀ], [A, -Q]]`, where `P` and `Q` are positive definite. A pivot that
/// rounding has wiped out is replaced, which leaves an error for refinement to remove.
pub struct QuasiDefinite {
    /// The position of each diagonal entry among the values.
    diagonal: Vec<usize>,
    form: Form,
}

enum Form {
    Scalar(Box<Scalar>),
    Blocked(Cholesky),
}

impl QuasiDefinite {
    /// Whether a factorisation takes much longer than a solve.
    pub fn is_costly(&self) -> bool {
        matches!(self.form, Form::Blocked(_))
    }

    /// Factorises the matrix with `added` added to its diagonal, where `P` has `positives` rows.
    ///
    /// `before` is what was added last time, if that succeeded with the same entries. Else it is empty.
    pub fn factor_shifted(
        &mut self,
        values: &[f64],
        positives: usize,
        [added, before]: [&[f64]; 2],
    ) -> Result<bool> {
        match &mut self.form {
            Form::Scalar(own) => own.factor(values, [added, before], positives).map(|()| true),
            Form::Blocked(own) => {
                let mut values = values.to_vec();
                self.diagonal.iter().zip(added).for_each(|(&k, added)| values[k] += added);
                let signs = (0..added.len()).map(|k| if k < positives { 1 } else { -1 });
                own.factor_with(values, Some(signs.collect()))
            }
        }
    }
}

impl SparseSolver for QuasiDefinite {
    fn analyse(pattern: &Pattern) -> Result<QuasiDefinite> {
        let entries = pattern.entries().enumerate();
        let diagonal: Vec<usize> =
            entries.filter(|(_, (i, j))| i == j).map(|each| each.0).collect();
        if diagonal.len() < pattern.shape()[0] {
            fail!(Value, "the pattern of a quasi-definite matrix must have the whole diagonal");
        }
        let plan = minimum_degree(pattern)?;
        let form = match plan.multiplications > MIN_BLOCKED_WORK * plan.entries {
            true => Form::Blocked(Cholesky::new(pattern, plan, true)?),
            false => Form::Scalar(Box::new(Scalar::new(pattern, &plan)?)),
        };
        Ok(QuasiDefinite { diagonal, form })
    }

    fn factor(&mut self, values: &[f64]) -> Result<bool> {
        let positives = self.diagonal.iter().take_while(|&&k| values[k] > 0.0).count();
        let added = vec![0.0; self.diagonal.len()];
        Ok(self.factor_shifted(values, positives, [&added, &[]])? && is_finite(values))
    }

    fn solve(&mut self, x: &mut [f64]) -> Result<()> {
        match &mut self.form {
            Form::Scalar(own) => own.solve(x),
            Form::Blocked(own) => own.solve(x)?,
        }
        Ok(())
    }
}

/// Looks for Ctrl-C if a row of `L`, which holds these entries, passes one of a few marks.
#[inline]
fn check_at(entries: std::ops::Range<usize>) -> Result<()> {
    if entries.start / CHECKED_ENTRIES < entries.end / CHECKED_ENTRIES {
        interrupt::check()?;
    }
    Ok(())
}

/// The factors entry by entry, each row of `L` from those above it.
struct Scalar {
    /// The given row of each pivot.
    order: Vec<u32>,
    /// The reordered lower triangle, with the given position of each entry.
    matrix: (Pattern, Vec<u32>),
    /// `L` by columns, without its diagonal.
    columns: Pattern,
    /// `L` by rows, with the position in `columns` of each entry.
    rows: (Pattern, Vec<u32>),
    entries: Vec<f64>,
    /// The reciprocals of `D`.
    reciprocals: Vec<f64>,
    work: Vec<f64>,
}

impl Scalar {
    fn new(pattern: &Pattern, plan: &Elimination) -> Result<Scalar> {
        let Elimination { order, places, .. } = plan;
        check_bytes(order.len(), SCALAR_BYTES_PER_ENTRY * plan.entries)?;
        let (n, mut upper) = (order.len(), Vec::new());
        for (place, &row) in order.iter().enumerate() {
            let own = pattern.row(row).iter().zip(pattern.starts()[row] as u32..);
            let own = own.map(|(&column, k)| (place as u32, places[column as usize] as u32, k));
            upper.extend(own.filter(|entry| entry.1 >= entry.0));
        }
        let (lower, positions) =
            Pattern::new([n, n], upper.iter().map(|e| (e.0, e.1))).transposed();
        let sources = positions.iter().map(|&k| upper[k as usize].2).collect();

        // Row `k` of `L` has the nodes of the elimination tree on the paths up from its own entries.
        let (mut parents, mut marks) = (vec![u32::MAX; n], vec![u32::MAX; n]);
        let mut found: Vec<(u32, u32)> = Vec::new();
        for row in 0..n as u32 {
            found.try_reserve(row as usize).map_err(too_large)?;
            marks[row as usize] = row;
            let start = found.len();
            for mut node in lower.row(row as usize).iter().map(|&k| k as usize) {
                while marks[node] != row {
                    found.push((row, node as u32));
                    (marks[node], parents[node]) = (row, parents[node].min(row));
                    node = parents[node] as usize;
                }
            }
            check_at(start..found.len())?;
        }
        u32::try_from(found.len()).map_err(too_large)?;
        let columns = Pattern::new([n, n], found.into_iter()).transposed().0;
        Ok(Scalar {
            order: order.iter().map(|&k| k as u32).collect(),
            matrix: (lower, sources),
            rows: columns.transposed(),
            entries: zeros(columns.columns().len())?,
            columns,
            reciprocals: vec![0.0; n],
            work: vec![0.0; n],
        })
    }

    fn factor(
        &mut self,
        values: &[f64],
        [added, before]: [&[f64]; 2],
        positives: usize,
    ) -> Result<()> {
        let (work, entries) = (&mut self.work[..], &mut self.entries[..]);
        let (starts, below) = (self.columns.starts(), self.columns.columns());
        work.fill(0.0);
        // A row changes only with its own diagonal, or with a row below it in the elimination tree.
        let has_changed = |&k: &u32| before.get(k as usize) != Some(&added[k as usize]);
        let mut is_stale: Vec<bool> = self.order.iter().map(has_changed).collect();
        for (row, &given) in self.order.iter().enumerate() {
            if !is_stale[row] {
                continue;
            }
            if let Some(&parent) = self.columns.row(row).first() {
                is_stale[parent as usize] = true;
            }
            let (matrix, sources) = &self.matrix;
            for (&column, &k) in matrix.row(row).iter().zip(&sources[matrix.starts()[row]..]) {
                work[column as usize] = values[k as usize];
            }
            let mut pivot = std::mem::take(&mut work[row]) + added[given as usize];
            let (mut size, (rows, slots)) = (pivot.abs(), &self.rows);
            check_at(rows.starts()[row]..rows.starts()[row + 1])?;
            for (&column, &slot) in rows.row(row).iter().zip(&slots[rows.starts()[row]..]) {
                let (column, slot) = (column as usize, slot as usize);
                let (value, earlier) = (std::mem::take(&mut work[column]), starts[column]..slot);
                if value != 0.0 {
                    for (&k, entry) in below[earlier.clone()].iter().zip(&entries[earlier]) {
                        // SAFETY: the indices of `L` are below its order, which is the length of `work`.
                        *unsafe { work.get_unchecked_mut(k as usize) } -= entry * value;
                    }
                }
                entries[slot] = value * self.reciprocals[column];
                pivot -= entries[slot] * value;
                size += (entries[slot] * value).abs();
            }
            let sign = if (given as usize) < positives { 1.0 } else { -1.0 };
            let noise = 4.0 * f64::EPSILON * size;
            self.reciprocals[row] =
                sign / if sign * pivot > noise { sign * pivot } else { pivot.abs() + 16.0 * noise };
        }
        Ok(())
    }

    fn solve(&mut self, x: &mut [f64]) {
        let (work, below) = (&mut self.work[..], self.columns.columns());
        let columns = || {
            let ranges = self.columns.starts().windows(2).map(|ends| ends[0]..ends[1]);
            ranges.map(|range| below[range.clone()].iter().zip(&self.entries[range])).enumerate()
        };
        work.iter_mut().zip(&self.order).for_each(|(work, &k)| *work = x[k as usize]);
        for (k, column) in columns() {
            let value = work[k];
            for (&row, entry) in column {
                // SAFETY: the indices of `L` are below its order, which is the length of `work`.
                *unsafe { work.get_unchecked_mut(row as usize) } -= entry * value;
            }
        }
        for (k, column) in columns().rev() {
            let first = work[k] * self.reciprocals[k];
            work[k] =
                column.rev().fold(first, |sum, (&row, entry)| sum - entry * work[row as usize]);
            x[self.order[k] as usize] = work[k];
        }
    }
}
