//! A map as a kernel: one axis runs across lanes, and chunks of the index space across threads.

use std::ops::Range;
use std::sync::Arc;

use arbelos_ir::{Builder, Error, Function, Id, Poll, Result, Scope, Step, StepKind, fail};
use arbelos_transform::Footprint;

use crate::kernel::{Frame, Kernel};
use crate::lanes::{prefers_inner_lanes, width};
use crate::linear::frame;
use crate::lower::map_kernel;
use crate::{InstructionSet, threads};

/// A map with less work than this is done before another thread would have woken.
pub(crate) const MIN_THREADED_WORK: f64 = 1e6;
/// The work in a chunk, so that its rows share the cache and threads end together.
const CHUNK_WORK: f64 = 1e5;
/// A body with up to this much work runs two vectors at a time. A longer one needs the registers.
const MAX_PAIRED_WORK: f64 = 250.0;
/// A row with less work than this is not worth a call of its own.
const MIN_ROW_WORK: f64 = 2000.0;

pub(crate) struct Map {
    /// The widest kernel, and one of one lane for the tail. Without that, a tail is run as a whole
    /// iteration, which repeats some instances.
    kernels: Vec<Kernel>,
    axes: usize,
    lane_axis: usize,
    /// Whether the instances must run in order.
    is_ordered: bool,
    work: f64,
}

impl Map {
    /// Compiles a map of `f`, if its body can be one kernel.
    pub fn new(
        f: &Function,
        step: &Step,
        operands: &[Id],
        instructions: InstructionSet,
    ) -> Result<Option<Map>> {
        let (mut body, mut axes, results) =
            (step.bodies[0].clone(), step.axes(), step.result_types());
        crate::limits::check_kernel(&body)?;
        let footprint = Footprint::of(f, step, operands);
        let ordered: Vec<bool> =
            (0..results.len()).map(|output| !footprint.is_disjoint(output)).collect();
        let is_ordered = ordered.contains(&true);

        let widest = instructions.lanes();
        let mut lanes = if prefers_inner_lanes(&body) { 1 } else { widest as i64 };
        if let Some(len) = f.count(operands[axes - 1]).filter(|_| axes > 1 && !is_ordered)
            && len as f64 * body.cost().work < MIN_ROW_WORK
            && width(len, lanes as usize).is_some()
        {
            (body, axes, lanes) = (whole_row(step, len), axes - 1, 1);
        }
        let (body, extents) = (&body, operands[..axes].iter().map(|&extent| f.count(extent)));
        let extents: Vec<Option<i64>> = extents.collect();
        let extent = |axis: usize| extents[axis].unwrap_or(i64::MAX);
        let longest = (0..axes).max_by_key(|&axis| extent(axis)).unwrap_or(0);
        let fills_lanes = |extent: i64| extent % lanes == 0 || extent >= 8 * lanes;
        let lane_axis =
            if is_ordered || fills_lanes(extent(axes - 1)) { axes - 1 } else { longest };
        if extent(lane_axis) < lanes
            || (0..results.len()).any(|output| ordered[output] && !footprint.is_flat(output))
        {
            lanes = 1;
        }
        let is_light = body.steps().next().is_none() && body.cost().work <= MAX_PAIRED_WORK;
        let pairs = lanes > 1 && is_light && !is_ordered && extent(lane_axis) >= 32 * lanes;
        let widths = |lanes: i64| [lanes as usize, widest];
        let paired =
            pairs.then(|| map_kernel::<2>(body, &extents, lane_axis, &ordered, widths(lanes)).ok());
        let single =
            |lanes| map_kernel::<1>(body, &extents, lane_axis, &ordered, widths(lanes)).ok();
        let Some(main) = paired.flatten().or_else(|| single(lanes)) else { return Ok(None) };
        let stride = main.stride as i64;
        let mut kernels = vec![Kernel::new(main, instructions)?];
        let may_repeat = !is_ordered && footprint.is_idempotent();
        let has_no_tail = |extent| extent % stride == 0 || (may_repeat && extent > stride);
        if stride > 1 && !extents[lane_axis].is_some_and(has_no_tail) {
            let Some(tail) = single(1) else { return Ok(None) };
            kernels.push(Kernel::new(tail, instructions)?);
        }
        Ok(Some(Map { kernels, axes, lane_axis, is_ordered, work: body.cost().work + 1.0 }))
    }

    /// Runs every instance.
    ///
    /// # Safety
    /// `words` are the scalars, the outputs, which are the caller's alone, and the other arrays.
    pub unsafe fn launch(&self, words: &[u64], threads: usize, poll: Poll) -> Result<()> {
        let extents = &words[..self.axes];
        if extents.iter().all(|&extent| extent as i64 > 0) {
            let Some(instances) =
                extents.iter().try_fold(1u64, |count, &extent| count.checked_mul(extent))
            else {
                fail!(Limit, "a map over {extents:?} has too many instances");
            };
            let chunk_len = ((CHUNK_WORK / self.work) as u64)
                .clamp(1, 4096)
                .next_multiple_of(self.kernels[0].stride as u64);
            let len = extents[self.lane_axis];
            // The last chunk takes the tail, so that what a tail repeats is in the same chunk.
            let chunks = (len - len % self.kernels[0].stride as u64).div_ceil(chunk_len).max(1);
            let space = Space { rows: instances / len, chunks, chunk_len };
            let is_serial = self.is_ordered || instances as f64 * self.work < MIN_THREADED_WORK;
            let threads = if is_serial { 1 } else { threads };
            threads::share(threads, space.rows * space.chunks, poll, &|pieces, poll| {
                self.run_pieces(&space, words, pieces, poll)
            })?;
        }

        Ok(())
    }

    /// Runs pieces of the index space, where `words` are the frame's and `poll` is this thread's.
    fn run_pieces(
        &self,
        space: &Space,
        words: &[u64],
        pieces: &mut dyn Iterator<Item = Range<u64>>,
        poll: Poll,
    ) -> Result<()> {
        let mut frame = Frame::new(self.kernels.iter())?;
        frame.words()[..words.len()].copy_from_slice(words);
        for piece in pieces.flatten() {
            // Rows that share cache lines run together: the lane axis is outermost unless it is last.
            let (mut row, chunk) = match self.lane_axis + 1 == self.axes {
                true => (piece / space.chunks, piece % space.chunks),
                false => (piece % space.rows, piece / space.rows),
            };
            for axis in (0..self.axes).rev().filter(|&axis| axis != self.lane_axis) {
                (frame.words()[axis], row) = (row % words[axis], row / words[axis]);
            }
            let start = chunk * space.chunk_len;
            let is_last = chunk + 1 == space.chunks;
            let end = if is_last { words[self.lane_axis] } else { start + space.chunk_len };
            frame.spend((end - start).saturating_mul(self.work as u64), poll)?;
            let (main, stride) = (&self.kernels[0], self.kernels[0].stride as u64);
            let whole = end - (end - start) % stride;
            let tail =
                self.kernels.get(1).map_or_else(|| (main, end - stride), |tail| (tail, whole));
            for (kernel, start, stop) in [(main, start, whole), (tail.0, tail.1, end)] {
                (*frame.header(frame::POSITION), *frame.header(frame::END)) = (start, stop);
                // SAFETY: the frame holds the arguments, whose arrays outlive this call. The outputs
                // are ours, and if threads share them the footprint keeps the chunks apart.
                unsafe { kernel.run(&mut frame, poll) }
                    .map_err(|failure| self.locate(kernel, failure, &mut frame))?;
                if whole == end {
                    break;
                }
            }
        }
        Ok(())
    }

    fn locate(
        &self,
        kernel: &Kernel,
        (error, lane): (Error, Option<u32>),
        frame: &mut Frame,
    ) -> Error {
        // The lanes of an inner map are not instances of this one.
        let Some(lane) = lane.map(|lane| lane % kernel.stride as u32) else { return error };
        frame.words()[self.lane_axis] = *frame.header(frame::POSITION) + u64::from(lane);
        error.in_instance(&frame.words()[..self.axes])
    }
}

/// A body that runs all `len` instances on the last axis of a map, whatever its index there.
fn whole_row(map: &Step, len: i64) -> Arc<Function> {
    let (b, body) = (Builder::new(), &map.bodies[0]);
    let (params, scope) = (b.params(body.params()), Scope::new(&b));
    let (index, outputs) = (scope.bind(b.int(len)), scope.bind_all(&params[map.carries()]));
    let outer = scope.import_all(&params[..map.axes() - 1]);
    let invariants = scope.import_all(&params[map.carries().end..]);
    let results = scope.inline(body, &[outer, vec![index], outputs, invariants].concat());
    b.finish(&scope.close(StepKind::Map(1), &results))
}

/// A map's index space, cut into rows and, along the lane axis, chunks.
struct Space {
    rows: u64,
    chunks: u64,
    chunk_len: u64,
}
