//! Stable sorting and selection, with NaNs last.
//!
//! A short row is sorted by `loops` in the kernel. Long rows are one `step`, which runs `rows` on the
//! CPU and becomes those same loops in source code.

mod keys;
mod loops;
mod members;
mod radix;
mod rows;
mod selection;
mod step;

use arbelos_ir::{Result, fail};
use serde::{Deserialize, Serialize};

use crate::{Dtype, MAX_UNROLLED, TracedArray};
pub(crate) use step::SortStep;
use step::Task;

/// A row up to this long is sorted by selects alone.
const MAX_NETWORK: usize = 16;
/// A few rows up to this long are sorted by a loop in the kernel, which keeps the lanes of a `vmap`.
const MAX_LOOPED: usize = 32;

/// What is wanted of a row. An element's *rank* is its position in the stably sorted row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Goal {
    /// All the elements, by rank.
    Sort,
    /// The elements below that of this rank, then its equals, then the rest. Each part keeps its order.
    Partition(usize),
    /// The elements of these ranks, which ascend.
    Select(Vec<usize>),
}

impl Goal {
    fn fits(&self, len: usize) -> bool {
        match self {
            Goal::Sort => true,
            Goal::Partition(rank) => *rank < len,
            Goal::Select(ranks) => {
                ranks.is_sorted_by(|a, b| a < b) && ranks.last().is_some_and(|&last| last < len)
            }
        }
    }

    /// The length of the result for a row of this length.
    fn width(&self, len: usize) -> usize {
        if let Goal::Select(ranks) = self { ranks.len() } else { len }
    }
}

impl TracedArray {
    /// The elements in ascending order along an axis, and the positions that they came from.
    pub fn sort(&self, axis: isize) -> Result<(TracedArray, TracedArray)> {
        self.arrange(Goal::Sort, axis)
    }

    /// As [`sort`](Self::sort), but only the element at `rank` is sure to be in its place, with no
    /// larger one before it and no smaller one after it.
    pub fn partition(&self, rank: usize, axis: isize) -> Result<(TracedArray, TracedArray)> {
        self.arrange(Goal::Partition(rank), axis)
    }

    /// The elements that sorting along an axis would put at `ranks`, which must strictly ascend.
    pub fn order_statistics(&self, ranks: &[usize], axis: isize) -> Result<TracedArray> {
        Ok(self.arrange(Goal::Select(ranks.to_vec()), axis)?.0)
    }

    /// Whether each element equals one of `table`.
    pub fn is_in(&self, table: &TracedArray) -> Result<TracedArray> {
        if self.size() == 0 || table.size() == 0 {
            return TracedArray::full(self.shape(), Dtype::Bool, 0.0);
        }
        let dtype = self.dtype.promote(table.dtype);
        let flat = |x: &TracedArray| x.astype(dtype)?.with_shape(&[x.size()]);
        let args = [flat(self)?, flat(table)?];
        match self.is_constant()? && table.is_constant()? {
            true => loops::is_in(&args[0], &args[1])?,
            false => SortStep::record(Task::IsIn, &args)?,
        }
        .with_shape(self.shape())
    }

    /// The values and the positions are separate steps, so the one that nothing reads is dropped.
    fn arrange(&self, goal: Goal, axis: isize) -> Result<(TracedArray, TracedArray)> {
        let rows = self.move_axis(axis, -1)?;
        let (&len, outer) = rows.shape().split_last().expect("an axis was moved there");
        if !goal.fits(len) {
            fail!(Value, "ranks must ascend, and be below the axis's length of {len}");
        }
        let shape = [outer, &[goal.width(len)]].concat();
        let restore = |found: TracedArray| found.with_shape(&shape)?.move_axis(-1, axis);
        if self.size() == 0 {
            let empty = |dtype| restore(TracedArray::full(&shape, dtype, 0.0)?);
            return Ok((empty(self.dtype)?, empty(Dtype::I64)?));
        }
        let goal = match goal {
            Goal::Partition(_) if len <= MAX_LOOPED => Goal::Sort,
            goal => goal,
        };
        let flat = [rows.with_shape(&[self.size() / len, len])?];
        let is_small = len <= MAX_NETWORK || len <= MAX_LOOPED && self.size() <= MAX_UNROLLED;
        // The result of an opaque step never counts as a constant.
        let [values, positions] = match is_small || self.is_constant()? {
            true => loops::arrange(&goal, &flat[0])?,
            false => [
                SortStep::record(Task::Values(goal.clone()), &flat)?,
                SortStep::record(Task::Positions(goal), &flat)?,
            ],
        };
        Ok((restore(values)?, restore(positions)?))
    }
}
