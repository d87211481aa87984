//! The instructions on numbers in general registers.

use arbelos_ir::Op;

use super::Emitter;
use super::encode::*;
use crate::linear::{Access, Inst, Relation};

impl Emitter<'_> {
    fn word(&mut self, access: u32) -> Operand {
        let Access { base, offset, .. } = self.code.accesses[access as usize];
        at(base.map_or(FRAME, |base| self.register(base)), offset)
    }

    #[inline]
    pub(super) fn on_numbers(&mut self, inst: Inst) {
        match inst {
            Inst::Number(value) => {
                let to = self.result();
                self.out.asm.number(to, value);
            }
            Inst::Frame | Inst::Position => {
                let to = self.result();
                self.out.asm.load(
                    8,
                    to,
                    if matches!(inst, Inst::Frame) { FRAME } else { POSITION },
                );
            }
            Inst::Stride(step) => self.out.asm.add_number(POSITION, step),
            Inst::First(value) => {
                let (from, to) = (self.register(value), self.result());
                self.out.asm.vector(MOVQ_STORE, 16, from, 0, to);
            }
            Inst::Linear(start, base, factor) => {
                let (start, base, to) =
                    (start.map(|start| self.register(start)), self.register(base), self.result());
                match (start, factor) {
                    (None, _) => self.out.asm.scale(to, base, factor),
                    (Some(start), 1 | 2 | 4 | 8) => {
                        self.out.asm.lea(to, indexed(start, base, factor.ilog2() as u8, 0))
                    }
                    (Some(start), _) => {
                        self.out.asm.scale(RAX, base, factor);
                        self.out.asm.lea(to, indexed(start, RAX, 0, 0));
                    }
                }
            }
            Inst::Combine(op, a, b) => {
                let (a, b, to) = (self.register(a), self.register(b), self.result());
                let asm = &mut self.out.asm;
                asm.load(8, RAX, a);
                match op {
                    Op::Mul => asm.multiply(RAX, b),
                    Op::And => asm.and(RAX, b),
                    Op::Or => asm.or(RAX, b),
                    Op::Xor => asm.xor(RAX, b),
                    _ => {
                        asm.load(8, RCX, b);
                        asm.divide();
                    }
                }
                asm.load(8, to, RAX);
            }
            Inst::With(op, number, constant) => {
                let (from, to, asm) = (self.register(number), self.result(), &mut self.out.asm);
                if op != Op::Add && to != from {
                    asm.load(8, to, from);
                }
                match op {
                    Op::Add => asm.lea(to, at(from, constant)),
                    Op::And => asm.and_number(to, constant),
                    Op::Or => asm.or_number(to, constant),
                    Op::Xor => asm.xor_number(to, constant),
                    _ => asm.shift(to, op == Op::Shl, constant as u8),
                }
            }
            Inst::Choose(relation, operands) => {
                let [first, second, yes, no] = operands.map(|operand| self.register(operand));
                let holds =
                    if relation == Relation::Less { Condition::Less } else { Condition::Zero };
                self.out.asm.load(8, RAX, no);
                self.out.asm.compare(first, second);
                self.out.asm.move_if(holds, RAX, yes);
                let to = self.result();
                self.out.asm.load(8, to, RAX);
            }
            Inst::LoadWord(access) => {
                let (from, to) = (self.word(access), self.result());
                self.out.asm.load(8, to, from);
            }
            Inst::StoreWord(access, number) => {
                let (to, from) = (self.word(access), self.register(number));
                self.out.asm.store(8, to, from);
            }
            Inst::SetWord(offset, number) => {
                let (from, to) = (self.register(number), self.registers.pinned(offset));
                self.out.asm.store(8, to.map_or(at(FRAME, offset), Into::into), from);
            }
            Inst::Advance(offset, step) => {
                let counter = self.registers.pinned(offset).map_or(at(FRAME, offset), Into::into);
                self.out.asm.add_number(counter, step)
            }
            _ => unreachable!("{inst:?} is on lanes"),
        }
    }
}
