//! The LDLᵀ factors of a sparse symmetric matrix that may be indefinite, and its inertia.
//!
//! This is Duff and Reid's multifrontal method. The columns are grouped into a tree of small dense
//! matrices, the *fronts* (`analysis`). Each front eliminates its own columns (`front`), and adds
//! what is left of it to its parent. A column that has no stable pivot is *delayed* to the parent.
//!
//! An interior-point method factorises one pattern many times, and most of its fronts have a dozen
//! rows. So all memory is kept from one factorisation to the next.

mod analysis;
mod front;

use std::sync::Arc;

pub use analysis::Analysis;
pub(crate) use analysis::neighbours;
use arbelos_ir::{Poll, Result, fail, interrupt};
use front::Front;

use crate::{Pattern, SparseSolver, is_finite};

const EQUILIBRATION_PASSES: usize = 3;
/// The bound on the entries of L for a caller that does not refine its solutions.
const USUAL_GROWTH: f64 = 100.0;

/// What a factorisation tells of the eigenvalues of a matrix that is not singular.
#[derive(Clone, Copy, Debug)]
pub struct Inertia {
    /// How many are negative.
    pub negative: usize,
    /// The least magnitude of a pivot, where the largest entry of each row is about one.
    pub least_pivot: f64,
}

/// A column of L, and the reciprocal of its pivot. That is one if the pivot has two rows.
struct Column {
    row: u32,
    len: u32,
    inverse: f64,
}

#[derive(Default)]
struct Factors {
    columns: Vec<Column>,
    /// The entries of the columns that are not zero, up to `len`.
    rows: Vec<u32>,
    values: Vec<f64>,
    len: usize,
    /// The pivots of two rows, with the lower triangles of their inverses.
    pairs: Vec<([u32; 2], [f64; 3])>,
    negative: usize,
    least_pivot: f64,
}

/// Makes `vector` at least `len` long.
fn grow<T: Clone + Default>(vector: &mut Vec<T>, len: usize) -> Result<()> {
    if vector.len() < len {
        if vector.try_reserve(len - vector.len()).is_err() {
            let bytes = len.saturating_mul(size_of::<T>());
            fail!(Limit, "the solver's factors need {bytes} bytes of memory, which are not there");
        }
        vector.resize(len, T::default());
    }
    Ok(())
}

impl Factors {
    fn note_eigenvalue(&mut self, value: f64) {
        self.negative += usize::from(value < 0.0);
        self.least_pivot = self.least_pivot.min(value.abs());
    }

    fn push(&mut self, row: u32, inverse: f64, rows: &[u32], values: &[f64]) {
        let (kept_rows, kept, mut len) =
            (&mut self.rows[self.len..], &mut self.values[self.len..], 0);
        for (&row, &value) in rows.iter().zip(values) {
            (kept_rows[len], kept[len]) = (row, value);
            len += usize::from(value != 0.0);
        }
        self.len += len;
        self.columns.push(Column { row, len: len as u32, inverse });
    }
}

/// What fronts have left for their parents: their rows, and their lower triangles by columns.
#[derive(Default)]
struct Stack {
    /// For each, the number of its rows, and of those that were delayed.
    sizes: Vec<[usize; 2]>,
    rows: Vec<u32>,
    values: Vec<f64>,
    len: usize,
}

/// The factors of one matrix after another, all with the same pattern.
pub struct Multifrontal {
    analysis: Arc<Analysis>,
    entries: Vec<f64>,
    scales: Vec<f64>,
    factors: Factors,
    front: Front,
    stack: Stack,
    /// Each row's position in the current front, and those of one child's rows.
    positions: [Vec<u32>; 2],
    work: Vec<f64>,
    is_factored: bool,
}

impl Multifrontal {
    /// With no factors yet.
    pub fn new(analysis: Arc<Analysis>) -> Multifrontal {
        let n = analysis.order.len();
        Multifrontal {
            entries: vec![0.0; analysis.entries.len()],
            scales: vec![1.0; n],
            factors: Factors::default(),
            front: Front::default(),
            stack: Stack::default(),
            positions: [vec![0; n], Vec::new()],
            work: vec![0.0; n],
            is_factored: false,
            analysis,
        }
    }

    /// Ruiz's iteration, which brings the largest entry of each row near to one.
    fn equilibrate(&mut self) {
        let (scales, largest) = (&mut self.scales[..], &mut self.work[..]);
        scales.fill(1.0);
        for _ in 0..EQUILIBRATION_PASSES {
            largest.fill(0.0);
            for (entry, value) in self.analysis.entries.iter().zip(&self.entries) {
                let [i, j] = entry.global.map(|k| k as usize);
                let size = value.abs() * scales[i] * scales[j];
                largest[i] = if size > largest[i] { size } else { largest[i] };
                largest[j] = if size > largest[j] { size } else { largest[j] };
            }
            // Powers of two change no digit. This one is near to the reciprocal of the square root.
            for (scale, largest) in scales.iter_mut().zip(&*largest) {
                let exponent = if *largest > 0.0 { largest.to_bits() >> 52 } else { 1023 };
                *scale *= f64::from_bits((1535 - exponent.div_ceil(2)) << 52);
            }
        }
    }

    /// Fills the front of a node, and returns how many of its columns may be eliminated.
    fn assemble(&mut self, node: &analysis::Node) -> Result<usize> {
        let Multifrontal { analysis, front, stack, positions: [positions, own], scales, .. } = self;
        let children = stack.sizes.len() - node.children;
        front.rows.clear();
        front.rows.extend(node.columns.start as u32..node.columns.end as u32);
        let mut end = stack.rows.len();
        for &[size, delayed] in stack.sizes[children..].iter().rev() {
            end -= size;
            front.rows.extend(stack.rows[end..end + delayed].iter().copied());
        }
        let (width, candidates) = (node.columns.len(), front.rows.len());
        front.rows.extend_from_slice(&analysis.rows[node.rows.clone()]);
        let m = front.rows.len();
        grow(&mut front.values, m * m)?;
        let values = &mut front.values[..m * m];
        values.fill(0.0);
        let entries = &analysis.entries[node.entries.clone()];
        for (entry, value) in entries.iter().zip(&self.entries[node.entries.clone()]) {
            let ([i, j], [row, column]) =
                (entry.global.map(|k| k as usize), entry.local.map(|k| k as usize));
            let row = if row < width { row } else { row + candidates - width };
            values[column * m + row] = value * scales[i] * scales[j];
        }
        front.rows.iter().zip(0..).for_each(|(&row, k)| positions[row as usize] = k);
        for [size, delayed] in stack.sizes.drain(children..).rev() {
            own.clear();
            let rows = stack.rows.drain(stack.rows.len() - size..);
            own.extend(rows.map(|row| positions[row as usize]));
            stack.len -= size * (size + 1) / 2;
            let mut rest = &stack.values[stack.len..];
            for (k, j) in own.iter().map(|&j| j as usize).enumerate() {
                let column;
                (column, rest) = rest.split_at(size - k);
                let terms = own[k..].iter().map(|&i| i as usize).zip(column);
                // Only the delayed rows are out of order.
                if k < delayed {
                    terms.for_each(|(i, value)| values[i.min(j) * m + i.max(j)] += value);
                } else {
                    let target = &mut values[j * m..][..m];
                    terms.for_each(|(i, value)| target[i] += value);
                }
            }
        }
        Ok(candidates)
    }

    /// Factorises the matrix with these values, unless it is singular or not finite. No entry of L
    /// is above `max_growth`, which must be at least 10.
    pub fn factor_within(
        &mut self,
        values: &[f64],
        max_growth: f64,
        poll: Poll,
    ) -> Result<Option<Inertia>> {
        let analysis = self.analysis.clone();
        self.is_factored = false;
        self.entries.fill(0.0);
        analysis.slots.iter().zip(values).for_each(|(&k, value)| {
            // A value above the diagonal of a whole pattern has no entry.
            self.entries.get_mut(k as usize).into_iter().for_each(|entry| *entry += value)
        });
        if !is_finite(&self.entries) {
            return Ok(None);
        }
        self.equilibrate();
        let Multifrontal { factors, stack, .. } = self;
        (factors.len, factors.negative, factors.least_pivot, stack.len) = (0, 0, f64::INFINITY, 0);
        factors.columns.clear();
        factors.pairs.clear();
        stack.sizes.clear();
        stack.rows.clear();
        for (k, node) in analysis.nodes.iter().enumerate() {
            if k % 4096 == 4095 {
                poll()?;
            }
            let candidates = self.assemble(node)?;
            let Multifrontal { factors, stack, front, .. } = self;
            let m = front.rows.len();
            let most = factors.len + candidates * (2 * m + 1 - candidates) / 2;
            grow(&mut factors.rows, most)?;
            grow(&mut factors.values, most)?;
            let done = front.eliminate(candidates, max_growth, factors, poll)?;
            if node.rows.is_empty() && done < candidates {
                return Ok(None);
            }
            stack.sizes.push([m - done, candidates - done]);
            stack.rows.extend_from_slice(&front.rows[done..]);
            grow(&mut stack.values, stack.len + (m - done) * (m - done + 1) / 2)?;
            for j in done..m {
                stack.values[stack.len..][..m - j].copy_from_slice(&front.values[j * m..][j..m]);
                stack.len += m - j;
            }
        }
        self.is_factored = true;
        Ok(Some(Inertia { negative: self.factors.negative, least_pivot: self.factors.least_pivot }))
    }
}

impl SparseSolver for Multifrontal {
    fn analyse(pattern: &Pattern) -> Result<Multifrontal> {
        let given = pattern.entries().map(|(row, column)| [row, column]).collect();
        let mut analysis = Analysis::new(pattern.shape()[0], given)?;
        let all = analysis.slots.iter_mut().zip(pattern.entries());
        all.filter(|(_, (row, column))| row < column).for_each(|(slot, _)| *slot = u32::MAX);
        Ok(Multifrontal::new(Arc::new(analysis)))
    }

    fn factor(&mut self, values: &[f64]) -> Result<bool> {
        Ok(self.factor_within(values, USUAL_GROWTH, &interrupt::check)?.is_some())
    }

    fn solve(&mut self, rhs: &mut [f64]) -> Result<()> {
        if !self.is_factored {
            rhs.fill(f64::NAN);
            return Ok(());
        }
        let (x, factors) = (&mut self.work[..], &self.factors);
        let places = || self.analysis.order.iter().map(|&row| row as usize).zip(&self.scales);
        x.iter_mut().zip(places()).for_each(|(x, (row, scale))| *x = rhs[row] * scale);
        let entries = |start: usize, column: &Column| {
            let range = start..start + column.len as usize;
            factors.rows[range.clone()].iter().map(|&row| row as usize).zip(&factors.values[range])
        };
        let mut start = 0;
        for column in &factors.columns {
            let own = x[column.row as usize];
            entries(start, column).for_each(|(row, value)| x[row] -= value * own);
            x[column.row as usize] = own * column.inverse;
            start += column.len as usize;
        }
        for &(rows, [p, q, r]) in &factors.pairs {
            let [i, j] = rows.map(|row| row as usize);
            (x[i], x[j]) = (p * x[i] + q * x[j], q * x[i] + r * x[j]);
        }
        for column in factors.columns.iter().rev() {
            start -= column.len as usize;
            let terms = entries(start, column).rev().map(|(row, value)| value * x[row]);
            x[column.row as usize] -= terms.sum::<f64>();
        }
        x.iter().zip(places()).for_each(|(x, (row, scale))| rhs[row] = x * scale);
        Ok(())
    }
}
