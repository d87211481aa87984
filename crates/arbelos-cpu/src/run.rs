//! Running the actions of a plan on one thread.
//!
//! All the unsafe code here rests on three facts. The plan follows verified IR, so each slot holds a
//! value of the type that its readers were compiled for. An array that a run can reach is alive, and
//! written before it is read. An array that is written has come from `Spares`, so nothing else sees it.

use arbelos_ir::{Element, Poll, Result, fail};
use arbelos_plan::{Action, Loop, Machine, PlanSlot, Repetition, Routine, Store};
use arbelos_transform::Block;
use smallvec::SmallVec;

use crate::arrays::{HostArray, Spares};
use crate::kernel::Frame;
use crate::lower::Output;
use crate::map::Map;
use crate::point::Point;
use crate::target::Processor;
use crate::{Executable, Values, threads};

/// The work between polls.
const FUEL: f64 = 1e6;
/// A body counts as no less and no more work than this. A kernel with more polls by itself.
const BODY_WORK: [f64; 2] = [100.0, FUEL / 8.0];

/// What one thread needs to run a plan, and keeps for its next run.
pub(crate) struct Memory {
    pub store: Store<u64, HostArray>,
    pub spares: Spares,
    /// The arguments of the current map or routine.
    pub words: Vec<u64>,
}

pub(crate) struct Run<'r> {
    executable: &'r Executable,
    memory: &'r mut Memory,
    poll: Poll<'r>,
    fuel: f64,
}

impl<'r> Run<'r> {
    #[inline]
    pub fn new(executable: &'r Executable, memory: &'r mut Memory, poll: Poll<'r>) -> Run<'r> {
        Run { executable, memory, poll, fuel: FUEL }
    }

    /// Runs some instances of a map, and names the one that fails.
    fn each(
        &mut self,
        action: &Action<Processor>,
        map: &Loop<Processor>,
        all: std::ops::Range<u64>,
    ) -> Result<()> {
        let outcome = self.iterate(action, map, all);
        let index = &self.memory.store.scalars[map.body.params.scalars.start..][..map.axes];
        outcome.map_err(|error| error.in_instance(index))
    }
}

impl Memory {
    /// Puts an operand into a result's slot as an array that may be written, and returns its words.
    #[inline]
    fn own(&mut self, operand: (PlanSlot, bool), result: PlanSlot) -> Result<[u64; 2]> {
        // SAFETY: see the module's comment.
        let array = unsafe { self.spares.writable(self.store.take(operand)) }?;
        self.spares.give(self.store.arrays[result].take());
        Ok(self.store.arrays[result].insert(array).words())
    }

    #[inline]
    fn gather_scalars(&mut self, slots: &[PlanSlot]) {
        self.words.clear();
        self.words.extend(slots.iter().map(|&slot| self.store.scalars[slot]));
    }
}

impl Machine<Processor> for Run<'_> {
    type Scalar = u64;
    type Array = HostArray;

    #[inline]
    fn store(&mut self) -> &mut Store<u64, HostArray> {
        &mut self.memory.store
    }

    #[inline]
    fn bits(&mut self, slot: PlanSlot) -> Result<u64> {
        Ok(self.memory.store.scalars[slot])
    }

    #[inline]
    fn release(&mut self, slot: PlanSlot) {
        self.memory.spares.give(self.memory.store.arrays[slot].take());
    }

    fn poll(&mut self, work: f64) -> Result<()> {
        self.fuel -= work.clamp(BODY_WORK[0], BODY_WORK[1]);
        if self.fuel > 0.0 {
            return Ok(());
        }
        self.fuel = FUEL;
        (self.poll)()
    }

    fn fill(
        &mut self,
        action: &Action<Processor>,
        element: Element,
        spared: Option<&Block>,
    ) -> Result<()> {
        let len = self.count(action.operands.scalars[0])? as usize;
        let (bits, Memory { store, spares, .. }) =
            (self.bits(action.operands.scalars[1])?, &mut *self.memory);
        let is_zero = spared.is_none() && bits == 0;
        let array = if is_zero { spares.zeros(element, len) } else { spares.blank(element, len) }?;
        // SAFETY: the array is blank, and has these elements. A map writes the others before any is read.
        unsafe {
            match spared {
                Some(block) => block.gaps(len).for_each(|gap| array.fill(gap, bits)),
                None if !is_zero => array.fill(0..len, bits),
                None => {}
            }
        }
        store.arrays[action.results.arrays.start] = Some(array);
        Ok(())
    }

    #[inline]
    fn kernel(&mut self, action: &Action<Processor>, point: &Point) -> Result<()> {
        let (Action { operands, results, .. }, memory) = (action, &mut *self.memory);
        let mut frame = Frame::new([&point.kernel].into_iter())?;
        let (words, layout) = (frame.words(), point.layout);
        for (word, &slot) in words.iter_mut().zip(&operands.scalars) {
            *word = memory.store.scalars[slot];
        }
        for (k, &(slot, _)) in operands.arrays.iter().enumerate() {
            words[layout.array(k)..][..2].copy_from_slice(&memory.store.array(slot).words());
        }
        let mut end = layout.results();
        for (&output, slot) in point.outputs.iter().zip(results.arrays.clone()) {
            let (position, array) = match output {
                Output::InPlace(k) => (layout.array(k), memory.own(operands.arrays[k], slot)?),
                Output::Fresh(element, len) => {
                    end += 2;
                    match &mut memory.store.arrays[slot] {
                        Some(last) if last.is_unique() => (end - 2, last.words()),
                        other => {
                            (end - 2, other.insert(memory.spares.blank(element, len)?).words())
                        }
                    }
                }
            };
            words[position..][..2].copy_from_slice(&array);
        }
        // SAFETY: the frame holds the arguments. See the module's comment for the arrays.
        unsafe { point.kernel.run(&mut frame, self.poll) }.map_err(|(error, _)| error)?;
        for (slot, &word) in results.scalars.clone().zip(&frame.words()[end..]) {
            memory.store.scalars[slot] = word;
        }
        Ok(())
    }

    fn map(&mut self, action: &Action<Processor>, map: &Map) -> Result<()> {
        let (memory, mut outputs) = (&mut *self.memory, action.results.arrays.clone());
        memory.gather_scalars(&action.operands.scalars);
        for &operand in &action.operands.arrays {
            let words = match outputs.next() {
                Some(slot) => memory.own(operand, slot)?,
                None => memory.store.array(operand.0).words(),
            };
            memory.words.extend(words);
        }
        // SAFETY: see the module's comment.
        unsafe { map.launch(&memory.words, self.executable.threads, self.poll) }
    }

    fn routine(&mut self, action: &Action<Processor>, routine: &Routine) -> Result<()> {
        let Action { operands, results, .. } = action;
        self.memory.gather_scalars(&operands.scalars);
        let Memory { store, spares, words } = &mut *self.memory;
        spares.make_room();
        let Some(code) = routine.external.in_place() else {
            // SAFETY: see the module's comment.
            let borrowed = |&(slot, _): &(PlanSlot, bool)| unsafe { store.array(slot).borrowed() };
            let arrays = operands.arrays.iter().map(borrowed).collect();
            let args = Values { scalars: std::mem::take(words), arrays }.join(&routine.params);
            let found = routine.external.run(&routine.bodies, args, self.poll);
            let Values { scalars, arrays } = Values::split(found.map_err(|e| e.at(routine.site))?);
            let arrays: Vec<_> =
                arrays.into_iter().map(|array| array.into_owned()).collect::<Result<_>>()?;
            store.scalars[results.scalars.clone()].copy_from_slice(&scalars);
            for (slot, array) in results.arrays.clone().zip(arrays) {
                store.arrays[slot] = Some(HostArray::of(array));
            }
            return Ok(());
        };
        let types = routine.results.iter().filter(|ty| ty.is_array());
        for (slot, ty) in results.arrays.clone().zip(types) {
            store.arrays[slot] = Some(spares.zeros(ty.element, ty.fixed_len().unwrap_or(0))?);
        }
        // SAFETY: see the module's comment.
        let (inputs, mut outputs): (SmallVec<[_; 4]>, SmallVec<[_; 4]>) = unsafe {
            (
                operands.arrays.iter().map(|each| &*store.array(each.0).bytes()).collect(),
                results.arrays.clone().map(|slot| &mut *store.array(slot).bytes()).collect(),
            )
        };
        let scalars = &mut store.scalars[results.scalars.clone()];
        scalars.fill(0);
        let operands = (&words[..], &inputs[..]);
        match code.part_len() {
            None => code.compute(operands, (scalars, &mut outputs), 0, self.poll),
            Some(len) => {
                let parts = outputs[0].chunks_mut(len).enumerate();
                threads::for_each_on(
                    self.executable.threads,
                    parts,
                    self.poll,
                    |(k, part), poll| code.compute(operands, (&mut [], &mut [part]), k, poll),
                )
            }
        }
        .map_err(|error| error.at(routine.site))
    }

    fn instances(
        &mut self,
        action: &Action<Processor>,
        map: &Loop<Processor>,
        count: u64,
    ) -> Result<()> {
        let (executable, outputs) = (self.executable, &action.results.arrays);
        if map.order != Repetition::Parallel || executable.threads == 1 {
            return self.each(action, map, 0..count);
        }
        outputs.clone().try_for_each(|slot| self.memory.own((slot, true), slot).map(drop))?;
        let shared = &self.memory.store;
        threads::share(executable.threads, count, self.poll, &|pieces, poll| {
            let mut memory = executable.take_memory();
            let scalars = action.operands.scalars.iter().copied();
            for slot in scalars.chain(map.body.params.scalars.clone()) {
                memory.store.scalars[slot] = shared.scalars[slot];
            }
            let invariants = action.operands.arrays[outputs.len()..].iter().map(|each| each.0);
            for slot in outputs.clone().chain(invariants) {
                let view = shared.array(slot).view(outputs.contains(&slot));
                memory.store.arrays[slot] = Some(view);
            }
            let mut run = Run::new(executable, &mut memory, poll);
            for piece in pieces {
                run.each(action, map, piece)?;
            }
            let is_copy = |slot| memory.store.array(slot).words() != shared.array(slot).words();
            if outputs.clone().any(is_copy) {
                fail!(InvalidIr, "the body of a map has copied one of its outputs");
            }
            executable.give_memory(memory);
            Ok(())
        })
    }
}
