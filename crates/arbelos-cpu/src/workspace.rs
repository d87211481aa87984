//! Running one function many times without allocating, as a solver does.

use arbelos_ir::{Poll, Result, fail};
use arbelos_plan::{Action, Machine, Task};

use crate::Executable;
use crate::arrays::HostArray;
use crate::run::{Memory, Run};

/// The memory in which one thread runs an [`Executable`], which takes it back for its next user.
/// Arguments stay as they are until they are set again. What it allocates is aligned to 64 bytes.
pub struct Workspace<'e> {
    executable: &'e Executable,
    /// It is there until this is dropped.
    memory: Option<Box<Memory>>,
}

const HELD: &str = "a workspace has its memory until it is dropped";

impl Executable {
    /// A workspace, if all arrays have fixed lengths and all results are arrays.
    pub fn workspace(&self) -> Result<Workspace<'_>> {
        if self.arrays.iter().chain(&self.results).any(|ty| ty.fixed_len().is_none()) {
            fail!(Signature, "a workspace is for a function that has arrays of fixed lengths");
        }
        let mut memory = self.take_memory();
        for (slot, ty) in self.arrays.iter().enumerate() {
            let array = memory.store.arrays[slot].take().filter(HostArray::is_ours);
            let zeros = || memory.spares.zeros(ty.element, ty.fixed_len().unwrap_or(0));
            memory.store.arrays[slot] = Some(array.map_or_else(zeros, Ok)?);
        }
        let mut workspace = Workspace { executable: self, memory: Some(memory) };
        workspace.supply_results().map(|()| workspace)
    }
}

impl Workspace<'_> {
    /// Puts zeros in place of the results that no run has left.
    fn supply_results(&mut self) -> Result<()> {
        let (executable, memory) = (self.executable, self.memory.as_mut().expect(HELD));
        let results = executable.plan.main.results.arrays.iter().zip(&executable.results);
        for (&(slot, is_made), ty) in results {
            if is_made && !memory.store.arrays[slot].as_ref().is_some_and(HostArray::is_ours) {
                let zeros = memory.spares.zeros(ty.element, ty.fixed_len().unwrap_or(0))?;
                memory.store.arrays[slot] = Some(zeros);
            }
        }
        Ok(())
    }

    /// The elements of one of the array arguments.
    #[inline]
    pub fn array(&self, position: usize) -> &[u8] {
        assert!(position < self.executable.arrays.len());
        // SAFETY: the array is this workspace's, and was made as zeros.
        unsafe { &*self.memory.as_ref().expect(HELD).store.array(position).bytes() }
    }

    /// As [`array`](Self::array), for setting it.
    #[inline]
    pub fn array_mut(&mut self, position: usize) -> &mut [u8] {
        assert!(position < self.executable.arrays.len());
        // SAFETY: as in `array`, and every other reference to it borrows this workspace.
        unsafe { &mut *self.memory.as_mut().expect(HELD).store.array(position).bytes() }
    }

    /// The bits of the scalar arguments, for setting them.
    pub fn scalars_mut(&mut self) -> &mut [u64] {
        &mut self.memory.as_mut().expect(HELD).store.scalars[..self.executable.scalars]
    }

    /// The elements of a result of the last run. They mean nothing if it failed.
    #[inline]
    pub fn result(&self, position: usize) -> &[u8] {
        let slot = self.executable.plan.main.results.arrays[position].0;
        let array = self.memory.as_ref().expect(HELD).store.arrays[slot].as_ref();
        // SAFETY: it is a table, zeros, or what a run that succeeded has made of our own arguments.
        array.map_or(&[], |array| unsafe { &*array.bytes() })
    }

    /// Runs the function. A long run calls `poll` now and then.
    #[inline]
    pub fn run(&mut self, poll: Poll) -> Result<()> {
        let main = &self.executable.plan.main;
        let mut run = Run::new(self.executable, self.memory.as_mut().expect(HELD), poll);
        let release = |run: &mut Run| {
            main.results.arrays.iter().filter(|each| each.1).for_each(|each| run.release(each.0))
        };
        let outcome = match &main.actions[..] {
            // It writes over its last results, which saves a small model a tenth of its time.
            [only @ Action { task: Task::Kernel(point), .. }] => run.kernel(only, point),
            _ => {
                release(&mut run);
                run.follow(main)
            }
        };
        let Err(error) = outcome else { return Ok(()) };
        release(&mut run);
        self.supply_results().and(Err(error))
    }
}

impl Drop for Workspace<'_> {
    fn drop(&mut self) {
        // A run that panicked may have left a result that is not written.
        if let Some(memory) = self.memory.take().filter(|_| !std::thread::panicking()) {
            arbelos_ir::sync::lock(&self.executable.idle).push(memory);
        }
    }
}
