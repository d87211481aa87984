//! Following a plan. The host waits only where it needs a condition or a length, and at the end.

use std::sync::Arc;

use arbelos_ir::{Fault, Id, Poll, Result, Step, StepKind, fail};
use arbelos_source::c::cuda::{MAX_WORDS, Passing};
use rustc_hash::FxHashMap;

use super::plan::{Block, Task};
use super::{DeviceProgram, DeviceValue, LoadedKernel};
use crate::array::read;
use crate::memory::Memory;
use crate::module::BLOCK;
use crate::{DeviceBuffer, synchronise};

/// The launches between two looks at the status.
const MAX_UNCHECKED: usize = 1024;
/// Fewer threads run, where each needs much working memory.
const MAX_SCRATCH_BYTES: u64 = 1 << 30;
/// A failure has room for the number of its instance.
const MAX_INSTANCES: u64 = 1 << 40;

#[derive(Clone)]
enum Held {
    Known(u64),
    /// A scalar on the GPU, with its number in the block.
    Cell(Arc<Memory>, usize),
    Array(DeviceBuffer),
}

impl Held {
    fn words(&self) -> [u64; 2] {
        match self {
            Held::Known(bits) => [0, *bits],
            Held::Cell(memory, k) => [memory.pointer + 8 * *k as u64, 0],
            Held::Array(array) => [array.pointer(), array.len() as u64],
        }
    }
}

struct Run<'r> {
    program: &'r DeviceProgram,
    /// The least failure, or all ones, and its offending value.
    status: Memory,
    /// The extents of each launch since the status was last looked at.
    launches: Vec<Vec<u64>>,
    poll: Poll<'r>,
}

pub(super) fn run(
    program: &DeviceProgram,
    args: Vec<DeviceValue>,
    poll: Poll,
) -> Result<Vec<DeviceValue>> {
    let mut run = Run { program, status: Memory::of_bytes(0xFF, 32)?, launches: Vec::new(), poll };
    let held = |arg| match arg {
        DeviceValue::Scalar(bits) => Held::Known(bits),
        DeviceValue::Array(array) => Held::Array(array),
    };
    let results = run.block(&program.block, args.into_iter().map(held).collect())?;
    let result = |held| match held {
        // An argument, a table or another result must not change with it.
        Held::Array(array) => array.into_unique().map(DeviceValue::Array),
        scalar => run.number(&scalar).map(DeviceValue::Scalar),
    };
    let results = results.into_iter().map(result).collect::<Result<_>>()?;
    run.check().map(|()| results)
}

impl Run<'_> {
    /// Waits for the launches so far, and fails if one of them has.
    fn check(&mut self) -> Result<()> {
        let mut status = [0u64; 4];
        synchronise(self.poll)?;
        // SAFETY: the status is four words.
        unsafe { read(self.status.pointer, &mut status) }?;
        let launches = std::mem::take(&mut self.launches);
        let Some(extents) = launches.get((status[0] >> 48) as usize) else { return (self.poll)() };
        let offending_value =
            status[1..].iter().rfold(0, |bits, word| bits << 24 | word & 0xFF_FFFF);
        let error =
            Fault::ALL[usize::from(status[0] as u8) - 1].error(f64::from_bits(offending_value));
        let (mut index, mut rest) = (extents.clone(), (status[0] >> 8) % MAX_INSTANCES);
        index
            .iter_mut()
            .rev()
            .for_each(|extent| (*extent, rest) = (rest % *extent, rest / *extent));
        Err(if index.is_empty() { error } else { error.in_instance(&index) })
    }

    fn number(&mut self, scalar: &Held) -> Result<u64> {
        let [cell, mut bits] = scalar.words();
        if cell != 0 {
            if !self.launches.is_empty() {
                self.check()?;
            }
            // SAFETY: a cell is a word.
            unsafe { read(cell, std::slice::from_mut(&mut bits)) }?;
        }
        Ok(bits)
    }

    fn count(&mut self, scalar: &Held) -> Result<u64> {
        Ok((self.number(scalar)? as i64).max(0) as u64)
    }

    fn block(&mut self, block: &Block, args: Vec<Held>) -> Result<Vec<Held>> {
        let mut values: FxHashMap<Id, Held> = (0..).map(Id).zip(args).collect();
        block.unused.iter().for_each(|&k| drop(values.remove(&Id(k as u32))));
        for action in &block.actions {
            let operand = |&(id, is_last): &(Id, bool)| {
                if is_last { values.remove(&id) } else { values.get(&id).cloned() }
            };
            let operands: Vec<Held> = action.operands.iter().filter_map(operand).collect();
            assert_eq!(
                operands.len(),
                action.operands.len(),
                "an operand is made before it is used"
            );
            let results = match &action.task {
                Task::Constant(bits) => vec![Held::Known(*bits)],
                Task::Table(number) => vec![Held::Array(self.program.tables[*number].clone())],
                &Task::Fill(element, needs_value) => {
                    let len = self.count(&operands[0])? as usize;
                    vec![Held::Array(match needs_value {
                        // SAFETY: the operand holds its cell.
                        true => unsafe { DeviceBuffer::filled(element, len, operands[1].words()) }?,
                        false => DeviceBuffer::blank(element, len)?,
                    })]
                }
                &Task::Launch(number, axes) => {
                    self.launch(&self.program.kernels[number], axes, operands)?
                }
                Task::Step(step, bodies) => self.step(step, bodies, operands)?,
            };
            values.extend(action.outputs.iter().map(|&(k, id)| (id, results[k].clone())));
        }
        Ok(block.results.iter().map(|id| values[id].clone()).collect())
    }

    fn step(
        &mut self,
        step: &Step,
        bodies: &[Arc<Block>],
        mut operands: Vec<Held>,
    ) -> Result<Vec<Held>> {
        if !step.is_loop() {
            let is_second =
                matches!(step.kind, StepKind::Branch) && self.number(&operands[0])? == 0;
            return self.block(&bodies[usize::from(is_second)], operands);
        }
        let invariants = operands.split_off(step.carries().end);
        let mut carries = operands.split_off(step.axes());
        let extents: Vec<u64> =
            operands.iter().map(|extent| self.count(extent)).collect::<Result<_>>()?;
        let (mut index, is_conditional) =
            (vec![0; extents.len()], matches!(step.kind, StepKind::While));
        let mut goes_on = !extents.contains(&0);
        while goes_on && !(is_conditional && self.number(&carries[0])? == 0) {
            (self.poll)()?;
            let args =
                index.iter().copied().map(Held::Known).chain(carries).chain(invariants.clone());
            carries = self.block(&bodies[0], args.collect())?;
            goes_on = is_conditional
                || index.iter_mut().zip(&extents).rev().any(|(position, extent)| {
                    *position = (*position + 1) % extent;
                    *position != 0
                });
        }
        Ok(carries)
    }

    fn launch(
        &mut self,
        kernel: &LoadedKernel,
        axes: usize,
        operands: Vec<Held>,
    ) -> Result<Vec<Held>> {
        if self.launches.len() >= MAX_UNCHECKED {
            self.check()?;
        }
        let extents: Vec<u64> =
            operands[..axes].iter().map(|extent| self.count(extent)).collect::<Result<_>>()?;
        let count = extents.iter().fold(1u64, |count, &extent| count.saturating_mul(extent));
        if count > MAX_INSTANCES {
            fail!(Limit, "a map over {extents:?} has too many instances");
        }
        let own = |(operand, &is_written)| match operand {
            Held::Array(array) if is_written => array.into_unique().map(Held::Array),
            other => Ok(other),
        };
        let operands: Vec<Held> =
            operands.into_iter().zip(&kernel.printed.is_written).map(own).collect::<Result<_>>()?;

        // A thread without an instance does not touch its working memory.
        let each = kernel.printed.scratch_bytes as u64;
        let threads = count.min(
            MAX_SCRATCH_BYTES.checked_div(each).map_or(count, |most| (most / BLOCK).max(1) * BLOCK),
        );
        let scratch =
            (each > 0).then(|| Memory::new(threads.saturating_mul(each) as usize)).transpose()?;
        let cells = Arc::new(Memory::new(8 * kernel.printed.results.len())?);
        let mut words = vec![
            self.status.pointer,
            self.launches.len() as u64,
            count,
            scratch.as_ref().map_or(0, |all| all.pointer),
        ];
        words.extend(extents.iter().flat_map(|&extent| [extent, 0]));
        words.extend(operands[axes..].iter().flat_map(Held::words));
        words.extend(kernel.tables.iter().map(DeviceBuffer::pointer).chain([cells.pointer]));
        let result = |place: &Passing| {
            Ok(match *place {
                Passing::Cell(k) => Held::Cell(cells.clone(), k),
                Passing::Parameter(k) => operands[k].clone(),
                Passing::Fresh(element, len) => {
                    let array = DeviceBuffer::blank(element, len)?;
                    words.push(array.pointer());
                    Held::Array(array)
                }
            })
        };
        let results = kernel.printed.results.iter().map(result).collect::<Result<_>>()?;
        let spilled = (words.len() > MAX_WORDS).then(|| Memory::upload(&words)).transpose()?;
        let words = spilled.as_ref().map_or(words, |all| vec![all.pointer]);
        // SAFETY: these are the words that the printer describes, the arrays have the types that it
        // printed for, and it proves or checks every index. Memory is used again only by later work.
        unsafe { kernel.entry.launch(threads, &words) }?;
        self.launches.push(extents);
        Ok(results)
    }
}
