//! A matrix as assembly leaves it, and as products read it.
//!
//! For products both halves are laid out by scalar rows, in runs of three entries with one column
//! number. A thread takes a row, and the runs of 32 rows are interleaved, so every read is coalesced.

use std::sync::OnceLock;

use arbelos_ir::sync::get_or_make;
use arbelos_ir::{Buffer, Element, Result};
use arbelos_sparse::block::{BlockMatrix, BlockPattern, MAX_BLOCK};

use super::kernel;
use crate::DeviceBuffer;
use crate::array::read;
use crate::memory::Memory;

const SLICE: usize = 32;
/// A row with more runs is shared between threads.
const MAX_RUNS: usize = 32;

/// A block on or above the diagonal, whose values are row-major. Those of a diagonal one follow its
/// rows' part of the gradient.
#[derive(Clone, Copy)]
struct Block {
    /// Its first row and its first column.
    start: [u32; 2],
    /// Its height and its width.
    size: [u8; 2],
    /// Where its values start.
    slot: u32,
}

pub(super) struct Layout {
    /// The number of rows, counting each part of a long one, and of runs, counting the padding.
    pub counts: [u64; 2],
    pub rows: Memory,
    pub slices: Memory,
    pub columns: Memory,
    sources: Memory,
    /// Four times a run's stride, plus its length.
    shapes: Memory,
}

/// A gradient and a Hessian.
pub struct DeviceMatrix {
    values: DeviceBuffer,
    blocks: Vec<Block>,
    /// One more than the last row.
    pub(super) len: usize,
    /// The start, the size and the first slot of each row of blocks, with their number.
    pub(super) heads: (Memory, u64),
    pub(super) widest: u8,
    layout: OnceLock<Layout>,
}

impl DeviceMatrix {
    /// A matrix of zeros, with the pattern of one on the host.
    pub fn like(matrix: &BlockMatrix) -> Result<DeviceMatrix> {
        let (BlockPattern { rows, columns, widths, slots }, count) =
            (&matrix.pattern, matrix.values.len());
        let blocks = rows.iter().flat_map(|row| {
            row.blocks().map(|k| Block {
                start: [row.start, columns[k]],
                size: [row.height, widths[k]],
                slot: slots[k],
            })
        });
        let blocks: Vec<Block> = blocks.collect();
        let (mut heads, mut len, mut widest) = (Vec::new(), 0, 0);
        for &Block { start, size, slot } in &blocks {
            assert!(
                usize::from(size[0].max(size[1])) <= MAX_BLOCK
                    && slot as usize + usize::from(size[0] * size[1]) <= count
            );
            len =
                (0..2).fold(len, |len: usize, k| len.max(start[k] as usize + usize::from(size[k])));
            if start[0] == start[1] {
                assert!(size[0] == size[1] && slot >= size[0].into());
                heads.push([start[0], size[0].into(), slot - u32::from(size[0])]);
                widest = size[0].max(widest);
            }
        }
        let values = DeviceBuffer::zeros(Element::F64, count)?;
        let heads = (Memory::upload(&heads)?, heads.len() as u64);
        Ok(DeviceMatrix { values, blocks, len, heads, widest, layout: OnceLock::new() })
    }

    /// The values.
    pub fn values(&self) -> &DeviceBuffer {
        &self.values
    }

    /// Gives it the values that `add` makes of `start` or of zeros, and says whether they are finite.
    pub fn assemble(
        &mut self,
        start: Option<&[f64]>,
        add: impl FnOnce(DeviceBuffer) -> Result<DeviceBuffer>,
    ) -> Result<bool> {
        let values = add(match start {
            Some(start) => {
                DeviceBuffer::upload(&Buffer::borrowed(Element::F64, bytemuck::cast_slice(start)))?
            }
            None => DeviceBuffer::zeros(Element::F64, self.values.len())?,
        })?;
        assert_eq!((values.element(), values.len()), (Element::F64, self.values.len()));
        let (flag, len, mut found) = (Memory::of_bytes(0, 8)?, values.len() as u64, [0u64]);
        self.values = values;
        // SAFETY: there are that many values, and one word for the answer.
        unsafe {
            kernel("find_non_finite")?.launch(len, &[self.values.pointer(), len, flag.pointer])?;
            read(flag.pointer, &mut found)?;
        }
        Ok(found == [0])
    }

    /// The layout for products, and the values in it.
    pub(super) fn arranged(&self) -> Result<(&Layout, Memory)> {
        let layout = get_or_make(&self.layout, || Layout::of(&self.blocks))?;
        let Layout { counts: [_, runs], ref sources, ref shapes, .. } = *layout;
        let values = Memory::new(24 * runs as usize)?;
        let words = [sources.pointer, shapes.pointer, runs, self.values.pointer(), values.pointer];
        // SAFETY: each run lies in a block, which `new` found within the values.
        unsafe { kernel("arrange")?.launch(runs, &words) }.map(|()| (layout, values))
    }
}

impl Layout {
    fn of(blocks: &[Block]) -> Result<Layout> {
        // Each with the strides of its rows and of its columns.
        let mut both: Vec<(Block, [u8; 2])> =
            blocks.iter().map(|&block| (block, [block.size[1], 1])).collect();
        for &Block { start: [row, column], size: [height, width], slot } in blocks {
            let mirrored = Block { start: [column, row], size: [width, height], slot };
            both.extend((row != column).then_some((mirrored, [1, width])));
        }
        both.sort_unstable_by_key(|each| (each.0.start[0], each.0.size[0], each.0.start[1]));
        let (mut rows, mut slices, mut line) = (Vec::<u32>::new(), vec![0u32], Vec::new());
        let (mut columns, mut sources, mut shapes) =
            (Vec::<u32>::new(), Vec::<u32>::new(), Vec::<u8>::new());
        for same in both.chunk_by(|a, b| (a.0.start[0], a.0.size[0]) == (b.0.start[0], b.0.size[0]))
        {
            for i in 0..u32::from(same[0].0.size[0]) {
                line.clear();
                for &(Block { start, size, slot }, [down, across]) in same {
                    let run = |j: u8| {
                        let source = slot + i * u32::from(down) + u32::from(j * across);
                        (start[1] + u32::from(j), source, 4 * across + (size[1] - j).min(3))
                    };
                    line.extend((0..size[1]).step_by(3).map(run));
                }
                for part in line.chunks(MAX_RUNS) {
                    if rows.len().is_multiple_of(SLICE) {
                        slices.push(slices[slices.len() - 1]);
                    }
                    let [.., first, end] = &mut slices[..] else { unreachable!("a slice is open") };
                    *end = (*end).max(*first + part.len() as u32);
                    columns.resize(SLICE * *end as usize, 0);
                    sources.resize(columns.len(), 0);
                    shapes.resize(columns.len(), 0);
                    let places = (SLICE * *first as usize + rows.len() % SLICE..).step_by(SLICE);
                    for (&run, at) in part.iter().zip(places) {
                        (columns[at], sources[at], shapes[at]) = run;
                    }
                    rows.push(same[0].0.start[0] + i);
                }
            }
        }
        Ok(Layout {
            counts: [rows.len() as u64, columns.len() as u64],
            rows: Memory::upload(&rows)?,
            slices: Memory::upload(&slices)?,
            columns: Memory::upload(&columns)?,
            sources: Memory::upload(&sources)?,
            shapes: Memory::upload(&shapes)?,
        })
    }
}
