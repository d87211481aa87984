//! Maps inside a kernel of one lane. Each is a call of a wider routine, which holds its loops.

use std::rc::Rc;

use arbelos_ir::{Element, Op, Step, Type};

use super::memory::{Memory, Region};
use super::{Integer, Lowered, Lowerer, Lowering, NotLowerable};
use crate::lanes::LaneAxis;
use crate::linear::{Inst, V, Variables};

/// An integer on its way to a routine, with its word of the frame unless it is a constant.
type Number = (Integer, Option<i32>);

/// A value on its way to a routine.
enum Passed {
    Constant(u64),
    Scalar(i32),
    Integer(Number),
    Array { element: Element, len: Number, pointer: i32 },
}

/// One instance, from its indices and then its other arguments.
pub(super) type Instance<'i> = &'i mut dyn FnMut(&mut Lowerer, Vec<Lowered>) -> Lowering<()>;

impl Lowerer {
    pub(super) fn vector_map(
        &mut self,
        map: &Step,
        mut operands: Vec<Lowered>,
        lane_axis: LaneAxis,
    ) -> Lowering<Vec<Lowered>> {
        let (body, carries) = (&map.bodies[0], map.carries());
        for k in carries.clone() {
            operands[k] = Lowered::Array(self.own(std::mem::take(&mut operands[k]))?);
        }
        // An integer that is the same in all lanes keeps the loads that it shifts whole.
        for (operand, _) in
            operands.iter_mut().zip(body.params()).filter(|each| *each.1 == Type::INDEX)
        {
            let integer = self.form(operand).ok_or(NotLowerable)?;
            *operand = self.integer(integer);
        }
        let (extents, args) = operands.split_at(map.axes());
        self.across_lanes(extents, args, lane_axis, body.cost().work, &mut |this, mut args| {
            let outputs: Vec<_> = args[carries.clone()].iter().map(Lowered::region).collect();
            args.splice(carries.clone(), outputs.iter().map(Lowered::array));
            let results = this.function(body, args)?;
            let is_same = |(result, output): (&Lowered, _)| Rc::ptr_eq(&result.place().0, output);
            results.iter().zip(&outputs).all(is_same).then_some(()).ok_or(NotLowerable)
        })?;
        Ok(operands.drain(carries).collect())
    }

    /// Runs an `instance` of about this much `work` at each index below the `extents`.
    pub(super) fn across_lanes(
        &mut self,
        extents: &[Lowered],
        args: &[Lowered],
        LaneAxis { axis, width, may_repeat }: LaneAxis,
        work: f64,
        instance: Instance,
    ) -> Lowering<()> {
        let (zero, lanes) = (Integer::constant(0), Integer::constant(width as i64));
        let len = self.form(&extents[axis]).ok_or(NotLowerable)?;
        let len = self.larger(len, zero);
        let range = Some((0, len.bounds().1.max(1) - 1));
        let covered = match len.as_constant() {
            _ if may_repeat => self.choose([len, lanes, zero, len]),
            Some(len) => Integer::constant(len & -lanes.offset),
            None => {
                let all = self.spread(len);
                let whole = self.with_constant(Op::And, all, -lanes.offset as u64);
                Integer { range: len.range, ..Integer::number(self.push(Inst::First(whole))) }
            }
        };
        let overlaps = may_repeat && len.as_constant().is_none_or(|len| len % lanes.offset != 0);
        let mut others = extents.to_vec();
        others.remove(axis);
        let row_work = work * len.bounds().1 as f64;

        let end = self.integer(covered);
        let passed = others.iter().chain(args).chain([&end]).map(|value| self.pass(value));
        let passed: Vec<Passed> = passed.collect::<Lowering<_>>()?;
        let routine = self.subroutine(width, |this| {
            let mut values: Vec<Lowered> = passed.iter().map(|each| this.receive(each)).collect();
            let end = values.pop().expect("it was passed last");
            let last = this.form(&end).map(|end| this.sum(end, lanes.times(-1)));
            // It is computed here, and not in each iteration.
            let last = last.filter(|_| overlaps).map(|last| Integer::number(this.number(last)));
            let (others, args) = values.split_at(others.len());
            this.nest(
                others,
                &mut Vec::new(),
                &Variables::default(),
                row_work,
                &mut |this, indices| {
                    this.counted(&end, width, &Variables::default(), work, &mut |this, counter| {
                        let first = this.form(&counter).expect("a counter has a form");
                        let first = last.map_or(first, |last| this.smaller(first, last));
                        let mut all = [indices, args].concat();
                        all.insert(axis, this.integer(Integer { stride: 1, range, ..first }));
                        instance(this, all)
                    })
                },
            )
        })?;
        self.push(Inst::Call(routine));

        let rest = self.sum(len, covered.times(-1));
        if rest.as_constant() == Some(0) {
            return Ok(());
        }
        let rest = self.integer(Integer { range: Some((0, lanes.offset - 1)), ..rest });
        self.nest(
            &others,
            &mut Vec::new(),
            &Variables::default(),
            work * width as f64,
            &mut |this, indices| {
                this.counted(&rest, 1, &Variables::default(), work, &mut |this, counter| {
                    let counter = this.form(&counter).expect("a counter has a form");
                    let index = Integer { range, ..this.sum(covered, counter) };
                    let mut all = [indices, args].concat();
                    all.insert(axis, this.integer(index));
                    instance(this, all)
                })
            },
        )
    }

    fn pass_word(&mut self, number: V) -> Lowering<i32> {
        let word = self.frame.reserve(8)?;
        self.push(Inst::SetWord(word, number));
        Ok(word)
    }

    fn pass_number(&mut self, integer: Integer) -> Lowering<Number> {
        let number = integer.base.map(|_| self.number(integer));
        Ok((integer, number.map(|number| self.pass_word(number)).transpose()?))
    }

    fn pass(&mut self, value: &Lowered) -> Lowering<Passed> {
        if let Lowered::Array(place) = value {
            let (pointer, element) = (self.address(&place.0), place.0.element);
            let (pointer, len) = (self.pass_word(pointer)?, self.pass_number(place.len())?);
            return Ok(Passed::Array { element, len, pointer });
        }
        if let Lowered::Integer(index) = *value {
            return self.pass_number(self.integers[index as usize]).map(Passed::Integer);
        }
        let value = self.lanes(value);
        if let Some(bits) = self.known_bits(value) {
            return Ok(Passed::Constant(bits));
        }
        let word = self.frame.reserve(8)?;
        self.push(Inst::Set(word, value));
        Ok(Passed::Scalar(word))
    }

    fn receive_number(&mut self, (integer, word): Number) -> Integer {
        let number = word.map(|word| Integer::number(self.push(Inst::Word(word))));
        Integer { range: integer.range, ..number.unwrap_or(integer) }
    }

    fn receive(&mut self, passed: &Passed) -> Lowered {
        match *passed {
            Passed::Constant(bits) => Lowered::Lanes(self.constant(bits)),
            Passed::Scalar(word) => Lowered::Lanes(self.broadcast(word)),
            Passed::Integer(number) => {
                let integer = self.receive_number(number);
                self.integer(integer)
            }
            // The caller's list keeps a reference to each, so only an output is ever written.
            Passed::Array { element, len, pointer } => {
                let (len, pointer) = (self.receive_number(len), self.push(Inst::Word(pointer)));
                Lowered::array(&Rc::new(Region { element, len, memory: Memory::Output(pointer) }))
            }
        }
    }
}
