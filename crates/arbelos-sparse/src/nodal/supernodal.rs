//! The multifrontal Cholesky factorisation of a scaled matrix of nodes.
//!
//! A front's own columns are its *panel*, which stays in the factor. The rest is its *update*, which
//! goes to its parent. Fronts at even and at odd depths keep their updates on two stacks, so a parent
//! makes its own in place while it reads its children's. It takes one thread.

use std::sync::Arc;

use arbelos_ir::{Poll, Result};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, MatRef, Par};

use super::{Blocks, noise, vectorised};
use crate::direct::{Analysis, check_bytes};
use crate::{dot, zeros};

/// The columns that are eliminated between two polls.
const STRIDE: usize = 256;
/// A matrix with no pivot below this is far from singular.
const SAFE_PIVOT: f64 = 1e-4;

#[derive(Default)]
pub(super) struct Supernodal {
    fronts: Option<Arc<Analysis>>,
    /// The unknowns of a node.
    size: usize,
    /// Each front's panel in turn, by columns.
    panels: Vec<f64>,
    stacks: [Vec<f64>; 2],
    least_pivot: f64,
}

/// The lower triangle of `target`, less `l lᵀ`.
fn subtract_square(target: MatMut<f64>, start: Accum, l: MatRef<f64>) {
    let (lower, whole) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
    triangular::matmul(target, lower, start, l, whole, l.transpose(), whole, -1.0, Par::Seq);
}

/// Factorises a panel, and sets `update` to what that takes from the other rows.
fn eliminate(
    mut panel: MatMut<f64>,
    mut update: MatMut<f64>,
    stack: &mut MemStack,
    poll: Poll,
) -> Result<bool> {
    let width = panel.ncols();
    for first in (0..width).step_by(STRIDE) {
        let (count, height) = (STRIDE.min(width - first), panel.nrows() - first);
        let rest = panel.rb_mut().submatrix_mut(first, first, height, width - first);
        let (mut corner, _, mut below, right) = rest.split_at_mut(count, count);
        let (fix, params) = Default::default();
        if cholesky_in_place(corner.rb_mut(), fix, Par::Seq, stack, params).is_err() {
            return Ok(false);
        }
        solve_lower_triangular_in_place(corner.rb(), below.rb_mut().transpose_mut(), Par::Seq);
        let (inner, outer) = below.rb().split_at_row(right.ncols());
        if inner.nrows() > 0 {
            let (square, side) = right.split_at_row_mut(inner.nrows());
            subtract_square(square, Accum::Add, inner);
            matmul(side, Accum::Add, outer, inner.transpose(), -1.0, Par::Seq);
        }
        subtract_square(
            update.rb_mut(),
            if first == 0 { Accum::Replace } else { Accum::Add },
            outer,
        );
        if height > STRIDE {
            poll()?;
        }
    }
    Ok(true)
}

/// Rows that are adjacent in a child's update and in its parent: their starts, and their number.
type Run = [usize; 3];

/// Adds the columns of an update that `runs` start with, up to the row `end` of its parent, to a
/// matrix of that `height` whose first row and column are the parent's `origin`.
fn extend_add(
    (update, len): (&[f64], usize),
    runs: &[Run],
    (target, height): (&mut [f64], usize),
    [origin, end]: [usize; 2],
) {
    vectorised(
        #[inline(always)]
        || {
            for (k, &[from, to, count]) in runs.iter().enumerate() {
                for c in (0..count).filter(|c| (origin..end).contains(&(to + c))) {
                    let source = &update[(from + c) * len..][..len];
                    let column = &mut target[(to + c - origin) * height..][..height];
                    let own = [[from + c, to + c, count - c]];
                    for &[from, to, count] in own.iter().chain(&runs[k + 1..]) {
                        let sums = column[to - origin..][..count].iter_mut();
                        sums.zip(&source[from..][..count]).for_each(|(sum, x)| *sum += x);
                    }
                }
            }
        },
    )
}

impl Supernodal {
    /// Makes room, and returns the stack of each front.
    fn allocate(&mut self, fronts: &Analysis) -> Result<Vec<usize>> {
        let (mut sides, mut open) = (vec![0; fronts.nodes.len()], Vec::new());
        for (side, node) in sides.iter_mut().zip(&fronts.nodes).rev() {
            *side = open.pop().unwrap_or(0);
            open.extend(std::iter::repeat_n(1 - *side, node.children));
        }
        let (mut lens, mut tops, mut waiting) = ([0; 3], [0; 2], Vec::new());
        for (&side, node) in sides.iter().zip(&fronts.nodes) {
            let [w, u] = [&node.columns, &node.rows].map(|range| self.size * range.len());
            tops[1 - side] -= waiting.drain(waiting.len() - node.children..).sum::<usize>();
            waiting.push(u * u);
            tops[side] += u * u;
            (lens[side], lens[2]) = (lens[side].max(tops[side]), lens[2] + w * (w + u));
        }
        let [even, odd] = &mut self.stacks;
        let mut all = [even, odd, &mut self.panels];
        if all.iter().zip(lens).any(|(vector, len)| vector.len() < len) {
            all.iter_mut().for_each(|vector| **vector = Vec::new());
            check_bytes(self.size * fronts.order.len(), 8.0 * lens.iter().sum::<usize>() as f64)?;
            for (vector, len) in all.into_iter().zip(lens) {
                *vector = zeros(len)?;
            }
        }
        Ok(sides)
    }

    /// Factorises the matrix with `shift` added to its diagonal, if that is positive definite.
    pub fn factor(
        &mut self,
        (matrix, fronts): (&Blocks<f64>, &Arc<Analysis>),
        shift: f64,
        poll: Poll,
    ) -> Result<bool> {
        (self.fronts, self.size, self.least_pivot) = (None, matrix.shape[0], 1.0);
        let (sides, size, padded) =
            (self.allocate(fronts)?, self.size, self.size.next_power_of_two());
        let (mut positions, mut local) = (vec![0; matrix.rows()], vec![0; matrix.rows()]);
        fronts.order.iter().enumerate().for_each(|(k, &node)| positions[node as usize] = k);
        let mut scratch =
            MemBuffer::new(cholesky_in_place_scratch::<f64>(STRIDE, Par::Seq, Default::default()));
        let (mut rest, mut tops) = (&mut self.panels[..], [0; 2]);
        let (mut waiting, mut runs) = (Vec::<(usize, &[u32])>::new(), Vec::<Run>::new());
        for (number, (node, &side)) in fronts.nodes.iter().zip(&sides).enumerate() {
            if number % 1024 == 1023 {
                poll()?;
            }
            let rows = &fronts.rows[node.rows.clone()];
            let (w, u) = (size * node.columns.len(), size * rows.len());
            let all = node.columns.clone().chain(rows.iter().map(|&row| row as usize));
            all.enumerate().for_each(|(k, row)| local[row] = size * k);
            let panel = rest.split_off_mut(..w * (w + u)).expect("the panels were counted");
            panel.fill(0.0);
            for (column, own) in node.columns.clone().zip(panel.chunks_mut(size * (w + u))) {
                (0..size).for_each(|a| own[a * (w + u) + local[column] + a] = shift);
                for k in matrix.span(fronts.order[column] as usize) {
                    let row = positions[matrix.columns[k] as usize];
                    let block = &matrix.values[k * size * padded..][..size * padded];
                    for a in (0..size).filter(|_| row >= column) {
                        let sums = own[a * (w + u) + local[row]..][..size].iter_mut();
                        sums.enumerate().for_each(|(b, sum)| *sum += block[b * padded + a]);
                    }
                }
            }
            let [even, odd] = &mut self.stacks;
            let (own, other) = if side == 0 { (even, &*odd) } else { (odd, &*even) };
            let (update, first) = (&mut own[tops[side]..][..u * u], waiting.len() - node.children);
            let mut add_children = |target: &mut [f64], height, range| {
                for &(start, rows) in &waiting[first..] {
                    runs.clear();
                    for (k, to) in rows.iter().map(|&row| local[row as usize]).enumerate() {
                        match runs.last_mut() {
                            Some(last) if last[1] + last[2] == to => last[2] += size,
                            _ => runs.push([size * k, to, size]),
                        }
                    }
                    extend_add(
                        (&other[start..], size * rows.len()),
                        &runs,
                        (target, height),
                        range,
                    );
                }
            };
            add_children(panel, w + u, [0, w]);
            let dense = MatMut::from_column_major_slice_mut(panel, w + u, w);
            let square = MatMut::from_column_major_slice_mut(update, u, u);
            if !eliminate(dense, square, MemStack::new(&mut scratch), poll)? {
                return Ok(false);
            }
            add_children(update, u, [w, w + u]);
            let pivots = panel.iter().step_by(w + u + 1).map(|root| root * root);
            self.least_pivot = pivots.fold(self.least_pivot, f64::min);
            tops[1 - side] = waiting.get(first).map_or(tops[1 - side], |child| child.0);
            waiting.truncate(first);
            waiting.push((tops[side], rows));
            tops[side] += u * u;
        }
        self.fronts = Some(fronts.clone());
        Ok(true)
    }

    /// As [`factor`](Self::factor), with a `shift` only if the matrix has an eigenvalue below `least`.
    /// Returns the shift that it took.
    pub fn factor_softly(
        &mut self,
        of: (&Blocks<f64>, &Arc<Analysis>),
        [least, shift]: [f64; 2],
        poll: Poll,
    ) -> Result<Option<f64>> {
        let is_regular = |own: &Supernodal| {
            // A step of inverse iteration.
            let given = noise(of.0.rows() * own.size.next_power_of_two());
            let mut found = given.clone();
            own.solve(&mut found);
            dot(&found, &given) > least * dot(&found, &found)
        };
        if self.factor(of, 0.0, poll)? && (self.least_pivot > SAFE_PIVOT || is_regular(self)) {
            return Ok(Some(0.0));
        }
        Ok(self.factor(of, shift, poll)?.then_some(shift))
    }

    /// Frees what only another factorisation needs.
    pub fn shrink(&mut self) {
        self.stacks = Default::default();
    }

    /// Replaces a right-hand side, whose nodes are padded, by the solution.
    pub fn solve(&self, vector: &mut [f64]) {
        let Some(fronts) = &self.fronts else { return vector.fill(f64::NAN) };
        vectorised(
            #[inline(always)]
            || match self.size {
                1 => self.substitute::<1, 1>(fronts, vector),
                2 => self.substitute::<2, 2>(fronts, vector),
                3 => self.substitute::<4, 3>(fronts, vector),
                _ => self.substitute::<8, 6>(fronts, vector),
            },
        )
    }

    /// It takes the `B` columns of a node in one pass.
    #[inline(always)]
    fn substitute<const P: usize, const B: usize>(&self, fronts: &Analysis, vector: &mut [f64]) {
        let vector = vector.as_chunks_mut::<P>().0;
        let first = |&node: &u32| std::array::from_fn(|k| vector[node as usize][k]);
        let mut x: Vec<[f64; B]> = fronts.order.iter().map(first).collect();
        let (mut dense, mut start) = (Vec::<[f64; B]>::new(), 0);
        for node in &fronts.nodes {
            let (rows, own) = (&fronts.rows[node.rows.clone()], node.columns.len());
            dense.clear();
            dense.extend_from_slice(&x[node.columns.clone()]);
            dense.extend(rows.iter().map(|&row| x[row as usize]));
            let height = B * dense.len();
            for k in 0..own {
                let (done, rest) = dense.split_at_mut(k + 1);
                let (known, rest, mut columns) =
                    (&mut done[k], rest.as_flattened_mut(), [&[][..]; B]);
                for a in 0..B {
                    let column = &self.panels[start + a * height + B * k..];
                    known[a] /= column[a];
                    for b in a + 1..B {
                        known[b] -= column[b] * known[a];
                    }
                    columns[a] = &column[B..][..rest.len()];
                }
                let known = *known;
                for (i, entry) in rest.iter_mut().enumerate() {
                    *entry = (0..B).fold(*entry, |sum, a| sum - columns[a][i] * known[a]);
                }
                start += B * height;
            }
            x[node.columns.clone()].copy_from_slice(&dense[..own]);
            rows.iter().zip(&dense[own..]).for_each(|(&row, &value)| x[row as usize] = value);
        }
        for node in fronts.nodes.iter().rev() {
            let (rows, own) = (&fronts.rows[node.rows.clone()], node.columns.len());
            dense.clear();
            dense.extend_from_slice(&x[node.columns.clone()]);
            dense.extend(rows.iter().map(|&row| x[row as usize]));
            let (height, dense) = (B * dense.len(), dense.as_flattened_mut());
            for j in (0..B * own).rev() {
                start -= height;
                let column = &self.panels[start..][j..height];
                dense[j] = (dense[j] - dot(&column[1..], &dense[j + 1..])) / column[0];
            }
            x[node.columns.clone()].copy_from_slice(&dense.as_chunks().0[..own]);
        }
        for (&node, found) in fronts.order.iter().zip(&x) {
            vector[node as usize][..B].copy_from_slice(found);
        }
    }
}
