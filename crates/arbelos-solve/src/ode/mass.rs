//! Mass matrices, brought to the form in which each algebraic equation is a row of zeros.

use std::collections::BTreeMap;
use std::sync::Arc;

use arbelos_array::tensor::Tensor;
use arbelos_array::{Pattern, Sparse};
use arbelos_ir::{Result, fail};
use arbelos_sparse::largest;

use crate::algebra::{flat, joined};
use crate::program::numbers;

/// Looking for dependent rows stops after this many operations.
const MAX_ELIMINATION_WORK: usize = 1 << 23;

/// The matrix that multiplies the state's rate of change. It may be singular.
pub enum Mass {
    /// The matrix, or its diagonal.
    Dense(Tensor),
    /// Its entries.
    Sparse(Sparse),
}

type Row = BTreeMap<u32, f64>;

fn matrix(rows: &[Row]) -> Sparse {
    let entries =
        rows.iter().zip(0..).flat_map(|(row, k)| row.keys().map(move |&column| (k, column)));
    let values = Tensor::from(Vec::from_iter(rows.iter().flat_map(|row| row.values().copied())));
    Sparse { pattern: Arc::new(Pattern::new([rows.len(); 2], entries)), values }
}

/// Adds a multiple of one row to another. What cancels to rounding error is dropped.
fn add(to: &mut Row, factor: f64, row: &Row) {
    for (&column, value) in row {
        let sum = to.get(&column).unwrap_or(&0.0) + factor * value;
        match sum.abs() > 1e-12 * (factor * value).abs() {
            true => to.insert(column, sum),
            false => to.remove(&column),
        };
    }
}

/// Each row that depends on those before it, with the combination of rows that is zero.
fn dependencies(rows: &[Row]) -> Vec<(usize, Row)> {
    let mut pivots: Vec<(u32, Row, Row)> = Vec::new();
    let (mut ranks, mut found, mut work) = (BTreeMap::<u32, usize>::new(), Vec::new(), 0);
    // Strict diagonal dominance, which lumped and most other large masses have, rules them out.
    let dominates = |(row, k): (&Row, u32)| {
        row.is_empty()
            || 2.0 * row.get(&k).unwrap_or(&0.0).abs() > row.values().map(|x| x.abs()).sum()
    };
    if rows.iter().zip(0..).all(dominates) {
        return found;
    }
    for (k, row) in rows.iter().enumerate().filter(|(_, row)| !row.is_empty()) {
        let (mut rest, mut weights) = (row.clone(), Row::from([(k as u32, 1.0)]));
        while let Some(&rank) = rest.keys().filter_map(|column| ranks.get(column)).min() {
            let (column, pivot, its_weights) = &pivots[rank];
            let factor = -rest[column] / pivot[column];
            add(&mut rest, factor, pivot);
            add(&mut weights, factor, its_weights);
            rest.remove(column);
            work += rest.len() + pivot.len() + its_weights.len();
        }
        match rest.iter().max_by(|a, b| a.1.abs().total_cmp(&b.1.abs())) {
            _ if work > MAX_ELIMINATION_WORK => break,
            Some((&column, _)) => {
                ranks.insert(column, pivots.len());
                pivots.push((column, rest, weights));
            }
            None => found.push((k, weights)),
        }
    }
    found
}

impl Mass {
    /// The entries that may be other than zero.
    fn entries(self, n: usize) -> Result<Sparse> {
        let fits =
            |shape: &[usize]| shape == [n, n] || shape == [n] || (shape.is_empty() && n == 1);
        let dense = match self {
            Mass::Sparse(matrix) if matrix.pattern.shape() == [n, n] => return Ok(matrix.map(flat)),
            Mass::Dense(dense) if fits(dense.shape()?) => dense,
            _ => fail!(Signature, "for {n} states, mass must have the shape ({n},) or ({n}, {n})"),
        };
        let (values, size) = (flat(&dense), n as u64);
        if dense.shape()?.len() < 2 {
            let pattern = Pattern::new([n, n], (0..n as u32).map(|k| (k, k)));
            return Ok(Sparse { pattern: Arc::new(pattern), values });
        }
        let known = values.array()?.known()?;
        let is_kept = |&k: &u64| known.as_ref().is_none_or(|all| all.get(k as usize) != Some(0));
        let kept: Vec<u64> = (0..size * size).filter(is_kept).collect();
        let pattern =
            Pattern::new([n, n], kept.iter().map(|k| ((k / size) as u32, (k % size) as u32)));
        let positions = Tensor::from(Vec::from_iter(kept.into_iter().map(|k| k as i64)));
        let values = values.at(positions);
        Ok(Sparse { pattern: Arc::new(pattern), values })
    }

    /// The matrix for `n` states that are followed by `count` which have none.
    pub(super) fn extended(self, n: usize, count: usize) -> Result<Mass> {
        let (own, further) = (self.entries(n)?, (n..n + count).map(|k| (k as u32, k as u32)));
        let pattern = Pattern::new([n + count; 2], own.pattern.entries().chain(further));
        let values = joined([&own.values, &vec![1.0; count].into()]);
        Ok(Mass::Sparse(Sparse { pattern: Arc::new(pattern), values }))
    }

    /// The matrix, whether it may have rows of zeros, and what the right-hand side must be multiplied
    /// by because dependent rows were made such rows.
    pub(super) fn reduced(self, n: usize) -> Result<(Sparse, bool, Option<Sparse>)> {
        let given = self.entries(n)?;
        let Some(values) = given.values.array()?.known()?.as_ref().map(numbers) else {
            return Ok((given, true, None));
        };
        if !largest(&values).is_finite() {
            fail!(Value, "the mass matrix is not finite");
        }
        let mut rows = vec![Row::new(); n];
        let entries = given.pattern.entries().zip(values);
        for ((row, column), value) in entries.filter(|entry| entry.1 != 0.0) {
            rows[row as usize].insert(column, value);
        }
        let found = dependencies(&rows);
        let mut mixing: Vec<Row> =
            (0..n as u32).filter(|_| !found.is_empty()).map(|k| Row::from([(k, 1.0)])).collect();
        for (k, weights) in found {
            (rows[k], mixing[k]) = (Row::new(), weights);
        }
        let mixing = (!mixing.is_empty()).then(|| matrix(&mixing));
        Ok((matrix(&rows), rows.iter().any(Row::is_empty), mixing))
    }
}
