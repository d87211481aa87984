//! Following a plan. The host waits only where it needs a condition or a length, and at the end.

use std::sync::Arc;

use arbelos_ir::{Element, Fault, Poll, Result, Type, fail};
use arbelos_plan::{Action, Machine, PlanSlot, Routine, Store};
use arbelos_source::c::cuda::{MAX_WORDS, Passing};
use arbelos_transform::Block;

use super::target::{Gpu, Launch};
use super::{DeviceProgram, DeviceValue};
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

const TYPED: &str = "the slots follow the types";

#[derive(Clone)]
enum Scalar {
    Known(u64),
    /// A scalar on the GPU, with its number in the block.
    Cell(Arc<Memory>, usize),
}

impl From<u64> for Scalar {
    fn from(bits: u64) -> Scalar {
        Scalar::Known(bits)
    }
}

impl Scalar {
    fn words(&self) -> [u64; 2] {
        match self {
            Scalar::Known(bits) => [0, *bits],
            Scalar::Cell(memory, k) => [memory.pointer + 8 * *k as u64, 0],
        }
    }
}

struct Run<'r> {
    program: &'r DeviceProgram,
    store: Store<Scalar, DeviceBuffer>,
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
    let (main, mut store) = (&program.plan.main, Store::new(&program.plan));
    program.tables.iter().for_each(|(slot, table)| store.arrays[*slot] = Some(table.clone()));
    let (mut scalars, mut arrays) = (store.scalars.iter_mut(), store.arrays.iter_mut());
    for arg in args {
        match arg {
            DeviceValue::Scalar(bits) => *scalars.next().expect(TYPED) = Scalar::Known(bits),
            DeviceValue::Array(array) => *arrays.next().expect(TYPED) = Some(array),
        }
    }
    let status = Memory::of_bytes(0xFF, 32)?;
    let mut run = Run { program, store, status, launches: Vec::new(), poll };
    run.follow(main)?;
    let (mut scalars, mut arrays) = (main.results.scalars.iter(), main.results.arrays.iter());
    let result = |ty: &Type| match ty.is_array() {
        // An argument, a table or another result must not change with it.
        true => run.store.take(*arrays.next().expect(TYPED)).into_unique().map(DeviceValue::Array),
        false => run.bits(*scalars.next().expect(TYPED)).map(DeviceValue::Scalar),
    };
    let results = program.results.iter().map(result).collect::<Result<_>>()?;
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
        for extent in index.iter_mut().rev() {
            (*extent, rest) = (rest % *extent, rest / *extent);
        }
        Err(if index.is_empty() { error } else { error.in_instance(&index) })
    }
}

impl Machine<Gpu> for Run<'_> {
    type Scalar = Scalar;
    type Array = DeviceBuffer;

    fn store(&mut self) -> &mut Store<Scalar, DeviceBuffer> {
        &mut self.store
    }

    fn bits(&mut self, slot: PlanSlot) -> Result<u64> {
        let [cell, mut bits] = self.store.scalars[slot].words();
        if cell != 0 {
            if !self.launches.is_empty() {
                self.check()?;
            }
            // SAFETY: a cell is a word.
            unsafe { read(cell, std::slice::from_mut(&mut bits)) }?;
            self.store.scalars[slot] = Scalar::Known(bits);
        }
        Ok(bits)
    }

    fn poll(&mut self, _: f64) -> Result<()> {
        (self.poll)()
    }

    fn fill(
        &mut self,
        action: &Action<Gpu>,
        element: Element,
        spared: Option<&Block>,
    ) -> Result<()> {
        let len = self.count(action.operands.scalars[0])? as usize;
        let value = self.store.scalars[action.operands.scalars[1]].words();
        let array = match spared.is_some_and(|block| block.gaps(len).all(|gap| gap.is_empty())) {
            true => DeviceBuffer::blank(element, len),
            // SAFETY: the operand's slot holds its cell.
            false => unsafe { DeviceBuffer::filled(element, len, value) },
        };
        self.store.arrays[action.results.arrays.start] = Some(array?);
        Ok(())
    }

    fn routine(&mut self, _: &Action<Gpu>, _: &Routine) -> Result<()> {
        unreachable!("a program for the GPU has plain steps alone")
    }

    fn map(&mut self, action: &Action<Gpu>, launch: &Launch) -> Result<()> {
        self.kernel(action, launch)
    }

    fn kernel(&mut self, action: &Action<Gpu>, launch: &Launch) -> Result<()> {
        let (kernel, axes) = (&self.program.kernels[launch.number], launch.axes);
        let (extents, scalars) = action.operands.scalars.split_at(axes);
        if self.launches.len() >= MAX_UNCHECKED {
            self.check()?;
        }
        let extents: Vec<u64> =
            extents.iter().map(|&extent| self.count(extent)).collect::<Result<_>>()?;
        let count = extents.iter().fold(1u64, |count, &extent| count.saturating_mul(extent));
        if count > MAX_INSTANCES {
            fail!(Limit, "a map over {extents:?} has too many instances");
        }
        // A thread without an instance does not touch its working memory.
        let each = kernel.printed.scratch_bytes as u64;
        let threads = count.min(
            MAX_SCRATCH_BYTES.checked_div(each).map_or(count, |most| (most / BLOCK).max(1) * BLOCK),
        );
        let scratch =
            (each > 0).then(|| Memory::new(threads.saturating_mul(each) as usize)).transpose()?;
        let cells = Arc::new(Memory::new(8 * kernel.printed.results.len())?);
        let scratch_pointer = scratch.as_ref().map_or(0, |all| all.pointer);
        let mut words =
            vec![self.status.pointer, self.launches.len() as u64, count, scratch_pointer];
        words.extend(extents.iter().flat_map(|&extent| [extent, 0]));
        let (mut scalars, mut arrays) = (scalars.iter(), action.operands.arrays.iter());
        let mut given = vec![None; launch.params.len()];
        for (k, ty) in launch.params.iter().enumerate().skip(axes) {
            if !ty.is_array() {
                words.extend(self.store.scalars[*scalars.next().expect(TYPED)].words());
                continue;
            }
            let array = self.store.take(*arrays.next().expect(TYPED));
            let array = if kernel.printed.is_written[k] { array.into_unique()? } else { array };
            words.extend([array.pointer(), array.len() as u64]);
            given[k] = Some(array);
        }
        words.extend(kernel.tables.iter().map(DeviceBuffer::pointer).chain([cells.pointer]));
        let mut arrays = self.store.arrays[action.results.arrays.clone()].iter_mut();
        for place in &kernel.printed.results {
            match *place {
                Passing::Cell(k) => {
                    let slot = action.results.scalars.start + k;
                    self.store.scalars[slot] = Scalar::Cell(cells.clone(), k);
                }
                Passing::Parameter(k) => *arrays.next().expect(TYPED) = given[k].clone(),
                Passing::Fresh(element, len) => {
                    let array = DeviceBuffer::blank(element, len)?;
                    words.push(array.pointer());
                    *arrays.next().expect(TYPED) = Some(array);
                }
            }
        }
        let spilled = (words.len() > MAX_WORDS).then(|| Memory::upload(&words)).transpose()?;
        let words = spilled.as_ref().map_or(words, |all| vec![all.pointer]);
        // SAFETY: these are the words that the printer describes, the arrays have the types that it
        // printed for, and it proves or checks every index. Memory is used again only by later work.
        unsafe { kernel.entry.launch(threads, &words) }?;
        self.launches.push(extents);
        Ok(())
    }
}
