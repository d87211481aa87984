//! The instructions for each operation.

use arbelos_ir::{Element, Op};

use super::encode::*;
use super::{Emitter, SCRATCH};
use crate::linear::{Access, Callout, V, frame};

/// A float operation's instruction for one lane or for two, if it has one of up to two operands.
pub(super) fn float(op: Op, element: Element, lanes: u8) -> Option<u32> {
    let (one, two) = match op {
        _ if !element.is_float() => return None,
        Op::Add => (scalar::FADD, vector::FADD),
        Op::Sub => (scalar::FSUB, vector::FSUB),
        Op::Mul => (scalar::FMUL, vector::FMUL),
        Op::Div => (scalar::FDIV, vector::FDIV),
        Op::Sqrt => (scalar::FSQRT, vector::FSQRT),
        Op::Rint => (scalar::FRINTN, vector::FRINTN),
        Op::Floor => (scalar::FRINTM, vector::FRINTM),
        Op::Ceil => (scalar::FRINTP, vector::FRINTP),
        Op::Trunc => (scalar::FRINTZ, vector::FRINTZ),
        _ => return None,
    };
    Some(sized(if lanes == 1 { one } else { two }, element))
}

fn sized(opcode: u32, element: Element) -> u32 {
    if element == Element::F32 { opcode & !DOUBLE } else { opcode }
}

impl Emitter<'_> {
    pub(super) fn arithmetic(&mut self, op: Op, element: Element, x: [V; 3]) {
        if let Some(opcode) = float(op, element, self.out.lanes) {
            return if op.arity() == 1 {
                self.unary(opcode, x[0])
            } else {
                self.binary(opcode, x[0], x[1])
            };
        }
        // Lowering widens an `f32` to compare it.
        let of_type = |float, integer| if element.is_float() { float } else { integer };
        match op {
            Op::Add => self.binary(vector::ADD, x[0], x[1]),
            Op::Sub => self.binary(vector::SUB, x[0], x[1]),
            Op::And => self.binary(vector::AND, x[0], x[1]),
            Op::Or => self.binary(vector::ORR, x[0], x[1]),
            Op::Xor => self.binary(vector::EOR, x[0], x[1]),
            Op::Lt => self.binary(of_type(vector::FCMGT, vector::CMGT), x[1], x[0]),
            Op::Le => self.binary(of_type(vector::FCMGE, vector::CMGE), x[1], x[0]),
            Op::Eq => self.binary(of_type(vector::FCMEQ, vector::CMEQ), x[0], x[1]),
            Op::Ne => {
                let (a, b, to) = (self.register(x[0]), self.register(x[1]), self.result());
                self.out.asm.op(of_type(vector::FCMEQ, vector::CMEQ), to, a, b);
                self.out.asm.op(vector::NOT, to, to, 0);
            }
            Op::Mul | Op::Div => {
                let (a, b, to) = (self.register(x[0]), self.register(x[1]), self.result());
                for lane in 0..self.out.lanes {
                    self.out.asm.read_lane(A, a, lane);
                    self.out.asm.read_lane(B, b, lane);
                    self.out.asm.op(if op == Op::Mul { MUL } else { SDIV }, A, A, B);
                    self.out.asm.write_lane(to, lane, A);
                }
            }
            Op::Shl | Op::Shr => {
                // The instruction reads the count's low byte, and shifts right if that is negative.
                let (a, count, to) = (self.register(x[0]), self.register(x[1]), self.result());
                self.constant(SCRATCH[0], 64);
                let asm = &mut self.out.asm;
                asm.op(vector::CMHI, SCRATCH[0], SCRATCH[0], count);
                if op == Op::Shr {
                    asm.op(vector::NEG, SCRATCH[1], count, 0);
                }
                asm.op(vector::USHL, to, a, if op == Op::Shr { SCRATCH[1] } else { count });
                asm.op(vector::AND, to, to, SCRATCH[0]);
            }
            Op::Fma if self.out.lanes == 1 => {
                let ([a, b, c], to) = (x.map(|value| self.register(value)), self.result());
                self.out.asm.op(sized(scalar::FMADD, element) | u32::from(c) << 10, to, a, b);
            }
            Op::Fma => self.overwriting(sized(vector::FMLA, element), [x[2], x[0], x[1]]),
            Op::Select if self.registers.dies(x[1]) => {
                self.overwriting(vector::BIF, [x[1], x[2], x[0]])
            }
            Op::Select if self.registers.dies(x[2]) => {
                self.overwriting(vector::BIT, [x[2], x[1], x[0]])
            }
            Op::Select => self.overwriting(vector::BSL, x),
            Op::ToF64 if element == Element::I64 => self.unary(vector::SCVTF, x[0]),
            Op::ToF64 | Op::ToF32 => {
                let (from, to) = (self.register(x[0]), self.result());
                let [first, second] = match op {
                    Op::ToF64 => [vector::XTN, vector::FCVTL],
                    _ => [vector::FCVTN, vector::UXTL],
                };
                self.out.asm.op(first, to, from, 0);
                self.out.asm.op(second, to, to, 0);
            }
            Op::ToI64 => {
                // The instruction saturates, where a NaN or too large a number must give the least.
                let (from, to) = (self.register(x[0]), self.result());
                self.constant(SCRATCH[0], 2f64.powi(63).to_bits());
                self.constant(SCRATCH[1], i64::MIN as u64);
                self.out.asm.op(vector::FCMGT, SCRATCH[0], SCRATCH[0], from);
                self.out.asm.op(vector::FCVTZS, to, from, 0);
                self.out.asm.op(vector::BIF, to, SCRATCH[1], SCRATCH[0]);
            }
            // Whatever has no instruction gets its meaning from the table of operations.
            _ => {
                for (&value, offset) in x[..op.arity()].iter().zip(frame::SCRATCH) {
                    let from = self.register(value);
                    self.out.store((FRAME, offset), from);
                }
                self.call_out(Callout::Evaluate { op, element, lanes: self.out.lanes.into() });
                let to = self.result();
                self.out.load(to, (FRAME, frame::SCRATCH[0]));
            }
        }
    }

    fn constant(&mut self, to: u8, bits: u64) {
        self.out.load(to, (POOL, self.pool.constant(bits, 0, self.out.lanes.into())));
    }

    pub(super) fn unary(&mut self, opcode: u32, a: V) {
        let (from, to) = (self.register(a), self.result());
        self.out.asm.op(opcode, to, from, 0);
    }

    pub(super) fn binary(&mut self, opcode: u32, a: V, b: V) {
        let (a, b, to) = (self.register(a), self.register(b), self.result());
        self.out.asm.op(opcode, to, a, b);
    }

    /// An instruction whose first operand is the register that it writes.
    fn overwriting(&mut self, opcode: u32, x: [V; 3]) {
        let [first, second, third] = x.map(|value| self.register(value));
        let mut to = first;
        if self.registers.dies(x[0]) {
            self.registers.release();
            self.registers.define_in(first);
        } else {
            to = self.registers.define(&mut self.out);
            self.out.copy(to, first);
        }
        self.out.asm.op(opcode, to, second, third);
    }

    /// The instructions for a maximum treat NaNs and zeros in another way than a selection does.
    pub(super) fn extreme(&mut self, is_larger: bool, yes: V, no: V) {
        let (yes, no, to) = (self.register(yes), self.register(no), self.result());
        let (high, low) = if is_larger { (yes, no) } else { (no, yes) };
        self.out.asm.op(vector::FCMGT, SCRATCH[0], high, low);
        self.out.asm.op(vector::BSL, SCRATCH[0], yes, no);
        self.out.copy(to, SCRATCH[0]);
    }

    pub(super) fn with_load(&mut self, op: Op, value: V, Access { base, offset, .. }: Access) {
        let base = base.map_or(FRAME, |base| self.register(base));
        self.out.load(SCRATCH[0], (base, offset));
        let opcode =
            float(op, Element::F64, self.out.lanes).expect("only arithmetic takes in a load");
        let (from, to) = (self.register(value), self.result());
        self.out.asm.op(opcode, to, from, SCRATCH[0]);
    }
}
