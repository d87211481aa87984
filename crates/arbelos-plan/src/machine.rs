//! Following a plan. Nothing here allocates once the store is made.

use std::ops::Range;

use arbelos_ir::{Element, Result, fail};
use arbelos_transform::Block;

use crate::{Action, Loop, Plan, PlanBody, PlanSlot, Repetition, Routine, Target, Task};

/// The values of one run. Clones of an array share its memory, which is written in place only where
/// one slot holds it.
pub struct Store<S, A> {
    /// By slot.
    pub scalars: Vec<S>,
    /// By slot. An array leaves its slot once it is dead.
    pub arrays: Vec<Option<A>>,
}

const MADE: &str = "a plan makes each array before it is read";

impl<S: From<u64>, A: Clone> Store<S, A> {
    /// A store that holds the plan's constants. The caller puts in the tables and the arguments.
    pub fn new<T: Target>(plan: &Plan<T>) -> Self {
        let scalars = plan.scalars.iter().map(|&bits| bits.into()).collect();
        Store { scalars, arrays: vec![None; plan.array_count] }
    }

    /// The array in a slot.
    #[inline]
    pub fn array(&self, slot: PlanSlot) -> &A {
        self.arrays[slot].as_ref().expect(MADE)
    }

    /// An operand, moved out of its slot if it may be.
    #[inline]
    pub fn take(&mut self, (slot, is_last): (PlanSlot, bool)) -> A {
        if is_last { self.arrays[slot].take().expect(MADE) } else { self.array(slot).clone() }
    }
}

/// What runs the plans of a target. Each task reads its action's operands and sets its results.
pub trait Machine<T: Target> {
    /// A scalar, which may be on a device.
    type Scalar: Clone + From<u64>;
    /// A shared reference to an array.
    type Array: Clone;

    /// The values of this run.
    fn store(&mut self) -> &mut Store<Self::Scalar, Self::Array>;
    /// The bits of a scalar, which the host needs now.
    fn bits(&mut self, slot: PlanSlot) -> Result<u64>;
    /// Fails if the run is to stop. It is called before each inner body, with an estimate of its work.
    fn poll(&mut self, work: f64) -> Result<()>;
    /// Runs a [`Task::Fill`].
    fn fill(&mut self, action: &Action<T>, element: Element, spared: Option<&Block>) -> Result<()>;
    /// Runs a [`Task::Kernel`].
    fn kernel(&mut self, action: &Action<T>, kernel: &T::Kernel) -> Result<()>;
    /// Runs a [`Task::Map`].
    fn map(&mut self, action: &Action<T>, map: &T::Map) -> Result<()>;
    /// Runs a [`Task::Routine`].
    fn routine(&mut self, action: &Action<T>, routine: &Routine) -> Result<()>;

    /// Runs all the instances of a map whose body is not one kernel.
    fn instances(&mut self, action: &Action<T>, map: &Loop<T>, count: u64) -> Result<()> {
        self.iterate(action, map, 0..count)
    }

    /// Empties the slot of a dead array, unless it has been moved out.
    fn release(&mut self, slot: PlanSlot) {
        self.store().arrays[slot] = None;
    }

    /// A scalar as a length or an extent, for which a negative number is zero.
    #[inline]
    fn count(&mut self, slot: PlanSlot) -> Result<u64> {
        Ok((self.bits(slot)? as i64).max(0) as u64)
    }

    /// Runs a body whose arguments are in their slots, and leaves its results in theirs.
    #[inline]
    fn follow(&mut self, body: &PlanBody<T>) -> Result<()> {
        body.unused.iter().for_each(|&slot| self.release(slot));
        for action in &body.actions {
            match &action.task {
                Task::Fill(element, spared) => self.fill(action, *element, spared.as_ref()),
                Task::Kernel(kernel) => self.kernel(action, kernel),
                Task::Map(map) => self.map(action, map),
                Task::Routine(routine) => self.routine(action, routine),
                Task::Call(body) => call(self, action, body),
                Task::Branch(arms) => {
                    let is_false = self.bits(action.operands.scalars[0])? == 0;
                    call(self, action, &arms[usize::from(is_false)])
                }
                Task::Loop(repeated) => repeat(self, action, repeated),
            }?;
            action.dead.iter().for_each(|&slot| self.release(slot));
        }
        Ok(())
    }

    /// Runs these iterations of a loop that has begun. They are numbered in row-major order.
    fn iterate(&mut self, action: &Action<T>, repeated: &Loop<T>, all: Range<u64>) -> Result<()> {
        let (Action { operands, results: carries, .. }, body) = (action, &*repeated.body);
        for mut number in all {
            if repeated.order == Repetition::While && self.bits(carries.scalars.start)? == 0 {
                break;
            }
            for axis in (0..repeated.axes).rev() {
                let extent = self.count(operands.scalars[axis])?;
                self.store().scalars[body.params.scalars.start + axis] = (number % extent).into();
                number /= extent;
            }
            let store = self.store();
            copy(store, carries.scalars.clone(), body.params.scalars.start + repeated.axes);
            let invariants = operands.arrays[carries.arrays.len()..].iter();
            let arrays = carries.arrays.clone().map(|slot| (slot, true));
            pass(store, arrays.chain(invariants.map(|each| (each.0, false))), &body.params.arrays);
            finish(self, action, body)?;
        }
        Ok(())
    }
}

fn copy<S: Clone, A>(
    store: &mut Store<S, A>,
    from: impl Iterator<Item = PlanSlot>,
    start: PlanSlot,
) {
    from.zip(start..).for_each(|(from, to)| store.scalars[to] = store.scalars[from].clone());
}

fn pass<S: From<u64>, A: Clone>(
    store: &mut Store<S, A>,
    from: impl Iterator<Item = (PlanSlot, bool)>,
    to: &Range<PlanSlot>,
) {
    from.zip(to.clone()).for_each(|(from, to)| store.arrays[to] = Some(store.take(from)));
}

/// Runs a body that has its arguments, and makes its results those of the action.
fn finish<T: Target, M: Machine<T> + ?Sized>(
    machine: &mut M,
    action: &Action<T>,
    body: &PlanBody<T>,
) -> Result<()> {
    machine.poll(body.work)?;
    machine.follow(body)?;
    copy(machine.store(), body.results.scalars.iter().copied(), action.results.scalars.start);
    pass(machine.store(), body.results.arrays.iter().copied(), &action.results.arrays);
    Ok(())
}

fn call<T: Target, M: Machine<T> + ?Sized>(
    machine: &mut M,
    action: &Action<T>,
    body: &PlanBody<T>,
) -> Result<()> {
    copy(machine.store(), action.operands.scalars.iter().copied(), body.params.scalars.start);
    pass(machine.store(), action.operands.arrays.iter().copied(), &body.params.arrays);
    finish(machine, action, body)
}

fn repeat<T: Target, M: Machine<T> + ?Sized>(
    machine: &mut M,
    action: &Action<T>,
    repeated: &Loop<T>,
) -> Result<()> {
    let (Action { operands, results: carries, .. }, store) = (action, machine.store());
    let (extents, rest) = operands.scalars.split_at(repeated.axes);
    // The scalar invariants are passed once, since nothing overwrites them.
    copy(store, operands.scalars.iter().copied(), repeated.body.params.scalars.start);
    copy(store, rest[..carries.scalars.len()].iter().copied(), carries.scalars.start);
    pass(store, operands.arrays.iter().copied(), &carries.arrays);
    let mut count = 1u128;
    for &extent in extents {
        count = count.saturating_mul(machine.count(extent)?.into());
    }
    let Ok(count) = u64::try_from(count) else { fail!(Limit, "a map has too many instances") };
    match repeated.order {
        Repetition::While => machine.iterate(action, repeated, 0..u64::MAX),
        Repetition::For => machine.iterate(action, repeated, 0..count),
        Repetition::Instances | Repetition::Parallel => machine.instances(action, repeated, count),
    }
}
