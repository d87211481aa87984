//! Lowering steps. Lanes that disagree run both ways, each under its mask.

use std::mem::{replace, take};
use std::rc::Rc;
use std::sync::Arc;

use arbelos_ir::{Element, Function, Id, Node, Op, Step, StepKind, Type};

use super::memory::Region;
use super::{Integer, Lowered, Lowerer, Lowering, NotLowerable};
use crate::linear::{Inst, Routine, V, Variables};

/// A loop with less work than this in all is not worth a poll.
const MIN_POLLED_WORK: f64 = 1e6;

/// A callee that is emitted once. Its arguments, results and mask pass through the frame.
pub(super) struct Callee {
    number: u32,
    params: Vec<i32>,
    results: Vec<i32>,
    mask: i32,
}

/// Where a carry or a branch's result is kept while control flows.
enum Variable {
    Scalar(i32),
    /// An integer in a kernel of one lane, which is at home in a general register.
    Number(i32),
    Array(Rc<Region>),
}

type Body<'b> = &'b mut dyn FnMut(&mut Lowerer, Lowered) -> Lowering<()>;

impl Lowerer {
    pub(super) fn step(&mut self, step: &Step, operands: Vec<Lowered>) -> Lowering<Vec<Lowered>> {
        match step.kind {
            StepKind::External(_) => Err(NotLowerable),
            StepKind::Call => self.call(&step.bodies[0], operands),
            StepKind::Branch => self.branch(step, operands),
            StepKind::For | StepKind::While | StepKind::Map(_) => self.repeat(step, operands),
        }
    }

    fn variable(&mut self) -> Lowering<i32> {
        self.frame.reserve(self.vector_bytes())
    }

    fn read(&mut self, variable: &Variable) -> Lowered {
        match variable {
            Variable::Scalar(slot) => Lowered::Lanes(self.push(Inst::Slot(*slot))),
            Variable::Number(slot) => {
                let number = self.push(Inst::Word(*slot));
                self.integer(Integer::number(number))
            }
            Variable::Array(region) => Lowered::array(region),
        }
    }

    /// The value in a slot that is about to be used for something else.
    fn read_out(&mut self, slot: i32) -> Lowered {
        let value = self.push(Inst::Slot(slot));
        Lowered::Lanes(self.push(Inst::Copy(value)))
    }

    /// Makes a variable that starts as `value`. `slot` is asked for if it is a scalar.
    fn declare(
        &mut self,
        value: Lowered,
        slot: impl FnOnce(&mut Self) -> Lowering<i32>,
    ) -> Lowering<Variable> {
        if let Lowered::Array(_) = value {
            return Ok(Variable::Array(self.own(value)?.0.clone()));
        }
        let (slot, value) = (slot(self)?, self.lanes(&value));
        self.push(Inst::Set(slot, value));
        Ok(Variable::Scalar(slot))
    }

    /// Gives variables new values, all as if at once. With `keep`, inactive lanes keep their scalars.
    fn assign(&mut self, variables: &[Variable], values: Vec<Lowered>, keep: bool) -> Lowering<()> {
        let (mut sets, mut moves) = (Vec::new(), Vec::new());
        for (variable, value) in variables.iter().zip(values) {
            match *variable {
                Variable::Array(ref region) => {
                    moves.push((value.place().0.clone(), region.clone()))
                }
                Variable::Number(slot) => {
                    let integer = self.form(&value).ok_or(NotLowerable)?;
                    let mut number = self.number(integer);
                    if let Inst::Word(_) = self.insts[number.0 as usize] {
                        number = self.push(Inst::With(Op::Add, number, 0));
                    }
                    sets.push(Inst::SetWord(slot, number));
                }
                Variable::Scalar(slot) => {
                    let mut value = self.lanes(&value);
                    if keep {
                        value = self.blend(value, |this| this.push(Inst::Slot(slot)));
                    }
                    if let Inst::Slot(_) = self.insts[value.0 as usize] {
                        value = self.push(Inst::Copy(value));
                    }
                    sets.push(Inst::Set(slot, value));
                }
            }
        }
        // The arrays go first, because the mask that they move under may be one of the scalars.
        self.settle(moves)?;
        self.insts.extend(sets);
        Ok(())
    }

    fn call(&mut self, callee: &Arc<Function>, operands: Vec<Lowered>) -> Lowering<Vec<Lowered>> {
        if callee.params().iter().chain(&callee.result_types()).any(|ty| ty.is_array()) {
            return self.function(callee, operands);
        }
        let key = (Arc::as_ptr(callee), self.mask.is_some(), self.width);
        if !self.routines.contains_key(&key) {
            let routine = self.routine(callee)?;
            self.routines.insert(key, Rc::new(routine));
        }
        let routine = self.routines[&key].clone();
        for (&slot, operand) in routine.params.iter().zip(&operands) {
            let value = self.lanes(operand);
            self.push(Inst::Set(slot, value));
        }
        self.insts.extend(self.mask.map(|mask| Inst::Set(routine.mask, mask)));
        self.push(Inst::Call(routine.number));
        Ok(routine.results.iter().map(|&slot| self.read_out(slot)).collect())
    }

    fn routine(&mut self, callee: &Function) -> Lowering<Callee> {
        let params =
            callee.params().iter().map(|_| self.variable()).collect::<Lowering<Vec<i32>>>()?;
        let results =
            callee.results().iter().map(|_| self.variable()).collect::<Lowering<Vec<i32>>>()?;
        let mask = self.variable()?;
        // It runs at any time, so it shares no frame slot with its callers.
        let (free, is_masked) = (take(&mut self.frame.free), self.mask.is_some());
        let number = self.subroutine(self.width, |this| {
            this.mask = is_masked.then(|| this.push(Inst::Slot(mask)));
            let args = params.iter().map(|&slot| this.read(&Variable::Scalar(slot))).collect();
            let values = this.function(callee, args)?;
            this.assign(
                &results.iter().map(|&slot| Variable::Scalar(slot)).collect::<Vec<_>>(),
                values,
                false,
            )
        })?;
        self.frame.free = free;
        Ok(Callee { number, params, results, mask })
    }

    /// Makes a routine of so many lanes, which shares no value with this one, and returns its number.
    pub(super) fn subroutine(
        &mut self,
        lanes: usize,
        body: impl FnOnce(&mut Self) -> Lowering<()>,
    ) -> Lowering<u32> {
        let caller = (take(&mut self.insts), take(&mut self.constants), take(&mut self.known));
        let width = replace(&mut self.width, lanes);
        self.block(None, body)?;
        let mut insts = replace(&mut self.insts, caller.0);
        if lanes > width {
            self.code.fold_loads(&mut insts);
        }
        self.code.routines.push(Routine { lanes, insts });
        (self.constants, self.known, self.width) = (caller.1, caller.2, width);
        Ok(self.code.routines.len() as u32 - 1)
    }

    fn branch(&mut self, step: &Step, operands: Vec<Lowered>) -> Lowering<Vec<Lowered>> {
        // Each arm gets the right to an array that nothing else needs: their lanes do not overlap.
        let args = || -> Vec<Lowered> {
            let arg = |operand: &Lowered| match operand {
                Lowered::Array(place) if place.is_owned() => Lowered::array(&place.0),
                other => other.clone(),
            };
            operands.iter().map(arg).collect()
        };
        // An arm that computes nothing runs first and unconditionally.
        let is_idle = |arm: &Function| {
            arm.ids().all(|id| matches!(arm.node(id), Node::Param(_) | Node::Const(..)))
        };
        let first = usize::from(is_idle(&step.bodies[1]));
        let condition = self.lanes(&operands[0]);

        let mut frame_slots = Vec::new();
        let mut declare = |this: &mut Self| -> Lowering<Vec<Variable>> {
            let mut slot = |this: &mut Self| {
                frame_slots.push(this.frame.lend(this.vector_bytes())?);
                Ok(frame_slots[frame_slots.len() - 1].offset)
            };
            let results = this.function(&step.bodies[first], args())?;
            results.into_iter().map(|result| this.declare(result, &mut slot)).collect()
        };
        let variables = if is_idle(&step.bodies[first]) {
            declare(self)?
        } else {
            self.when(condition, first == 0, declare)?
        };
        self.when(condition, first != 0, |this| {
            let results = this.function(&step.bodies[1 - first], args())?;
            this.assign(&variables, results, true)
        })?;
        let result = |variable: &Variable| match *variable {
            Variable::Scalar(slot) => self.read_out(slot),
            _ => self.read(variable),
        };
        Ok(variables.iter().map(result).collect())
    }

    fn when<T>(&mut self, condition: V, holds: bool, body: impl FnOnce(&mut Self) -> T) -> T {
        let mask = self.narrowed(condition, holds);
        self.push(Inst::If(mask));
        let result = self.block(Some(mask), body);
        self.push(Inst::EndIf);
        result
    }

    fn repeat(&mut self, step: &Step, mut operands: Vec<Lowered>) -> Lowering<Vec<Lowered>> {
        let body = &step.bodies[0];
        let invariants = operands.split_off(step.carries().end);
        let starts = operands.split_off(step.axes());
        let (outer, mut slots, mut carries) = (self.mask, Variables::default(), Vec::new());
        for (start, &next) in starts.into_iter().zip(body.results()) {
            let carry = match self.width == 1 && is_number(body, next) {
                true => {
                    let carry = [Variable::Number(self.variable()?)];
                    self.assign(&carry, vec![start], false)?;
                    carry
                }
                false => [self.declare(start, Self::variable)?],
            };
            match carry {
                [Variable::Number(slot)] => slots.numbers.push(slot),
                [Variable::Scalar(slot)] => slots.lanes.push(slot),
                _ => {}
            }
            carries.extend(carry);
        }
        let mut iteration = |this: &mut Self, indices: &[Lowered]| {
            let mut args = indices.to_vec();
            args.extend(carries.iter().map(|carry| this.read(carry)));
            args.extend(invariants.iter().cloned());
            let results = this.function(body, args)?;
            // A lane that has left the loop keeps its carries. One that never entered needs none.
            this.assign(&carries, results, this.mask != outer)
        };
        if matches!(step.kind, StepKind::While) {
            self.begin_loop(slots);
            let condition = self.read(&carries[0]);
            let condition = self.lanes(&condition);
            let mask = self.narrowed(condition, true);
            self.push(Inst::While(mask));
            self.block(Some(mask), |this| iteration(this, &[]))?;
            self.push(Inst::Repeat(fuel(body.cost().work)));
        } else {
            self.nest(&operands, &mut Vec::new(), &slots, body.cost().work, &mut iteration)?;
        }
        Ok(carries.iter().map(|carry| self.read(carry)).collect())
    }

    pub(super) fn begin_loop(&mut self, variables: Variables) {
        self.push(Inst::Loop(self.code.loops.len() as u32));
        self.code.loops.push(variables);
    }

    /// The most that an extent can be, if that is known.
    fn most(&mut self, extent: &Lowered) -> Option<i64> {
        self.form(extent).map(|extent| extent.bounds().1).filter(|&most| most < i64::MAX / 2)
    }

    /// One counted loop for each extent that `indices` does not have yet.
    pub(super) fn nest(
        &mut self,
        extents: &[Lowered],
        indices: &mut Vec<Lowered>,
        carries: &Variables,
        work: f64,
        iteration: &mut dyn FnMut(&mut Self, &[Lowered]) -> Lowering<()>,
    ) -> Lowering<()> {
        let Some((extent, inner)) = extents[indices.len()..].split_first() else {
            return iteration(self, indices);
        };
        let count = |extent| self.most(extent).map_or(1.0, |count| count as f64);
        let inner_work = work * inner.iter().map(count).product::<f64>();
        self.counted(extent, 1, carries, inner_work, &mut |this, index| {
            indices.push(index);
            this.nest(extents, indices, carries, work, iteration)?;
            indices.pop();
            Ok(())
        })
    }

    /// A loop in steps of `stride`, whose body does about `work` and sets the scalar
    /// `carries`. The counter is the same in all lanes.
    pub(super) fn counted(
        &mut self,
        count: &Lowered,
        stride: usize,
        carries: &Variables,
        work: f64,
        body: Body,
    ) -> Lowering<()> {
        let uniform = self.form(count).filter(|count| count.stride == 0);
        let known = self.most(count);
        let limit = match uniform {
            Some(count) => self.number(count),
            None => self.lanes(count),
        };
        let (slot, zero) = (self.variable()?, self.literal(0));
        self.push(Inst::SetWord(slot, zero));
        let numbers = [&[slot], &carries.numbers[..]].concat();
        self.begin_loop(Variables { numbers, lanes: carries.lanes.clone() });
        self.block(self.mask, |this| {
            let counter = Integer::counter(this.push(Inst::Word(slot)), known);
            let mask = match uniform {
                Some(_) => {
                    let counter = this.number(counter);
                    this.push(Inst::WhileBelow(counter, limit));
                    this.mask
                }
                None => {
                    let counter = this.spread(counter);
                    let below = this.binary(Op::Lt, Element::I64, counter, limit);
                    let mask = this.narrowed(below, true);
                    this.push(Inst::While(mask));
                    Some(mask)
                }
            };
            let index = this.integer(counter);
            this.block(mask, |this| body(this, index))
        })?;
        let is_short = known.is_some_and(|count| count as f64 * work < MIN_POLLED_WORK);
        self.insts.extend([
            Inst::Advance(slot, stride as i32),
            Inst::Repeat(if is_short { 0 } else { fuel(work) }),
        ]);
        Ok(())
    }
}

/// Whether node `id` is an integer that no float chooses.
fn is_number(f: &Function, id: Id) -> bool {
    let is_integer = |id: Id| f.ty(id) == Type::INDEX;
    let chooser = |condition| f.operands(condition).first().copied().is_some_and(is_integer);
    is_integer(id) && !matches!(f.node(id), Node::Op(Op::Select, [first, ..]) if !chooser(first))
}

fn fuel(work: f64) -> i32 {
    work.clamp(1.0, 1e6) as i32
}
