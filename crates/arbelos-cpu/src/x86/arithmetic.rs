//! The instructions for each operation.

use arbelos_ir::{Element, Op};

use super::encode::*;
use super::{Emitter, Output, SCRATCH};
use crate::allocate::SpillSlot;
use crate::linear::{Callout, V, frame};

impl Emitter<'_> {
    #[inline]
    pub(super) fn arithmetic(&mut self, op: Op, element: Element, x: [V; 3]) {
        let floats = Floats { double: element == Element::F64, packed: self.out.lanes > 1 };
        let (is_float, has_evex) = (element.is_float(), self.out.asm.has_evex);
        match op {
            Op::Add if is_float => self.commutative(floats.arithmetic(Floats::ADD), x),
            Op::Mul if is_float => self.commutative(floats.arithmetic(Floats::MUL), x),
            Op::Sub if is_float => self.binary(floats.arithmetic(Floats::SUB), x),
            Op::Div if is_float => self.binary(floats.arithmetic(Floats::DIV), x),
            Op::Add => self.commutative(PADDQ, x),
            Op::Sub => self.binary(PSUBQ, x),
            Op::Mul if has_evex => self.commutative(PMULLQ, x),
            Op::Mul => self.lane_by_lane(&x[..2], |asm, [a, b]| {
                asm.load(8, RAX, a);
                asm.multiply(RAX, b);
                asm.store(8, a, RAX);
            }),
            Op::Div => self.lane_by_lane(&x[..2], |asm, [a, b]| {
                asm.load(8, RAX, a);
                asm.load(8, RCX, b);
                asm.divide();
                asm.store(8, a, RAX);
            }),
            Op::And => self.commutative(ANDPD, x),
            Op::Or => self.commutative(ORPD, x),
            Op::Xor => self.commutative(XORPD, x),
            Op::Shl => self.binary(PSLLVQ, x),
            Op::Shr => self.binary(PSRLVQ, x),
            Op::Sqrt => self.unary(floats.arithmetic(Floats::SQRT), x[0]),
            Op::Rint | Op::Floor | Op::Ceil | Op::Trunc => {
                self.unary(floats.round(), x[0]);
                let mode = [Op::Rint, Op::Floor, Op::Ceil]
                    .iter()
                    .position(|&other| other == op)
                    .unwrap_or(3);
                self.out.asm.bytes.push(8 | mode as u8);
            }
            Op::Fma => self.fma(floats, x),
            Op::Lt | Op::Le | Op::Eq | Op::Ne => self.compare(op, is_float.then_some(floats), x),
            Op::Select => self.select(x),
            Op::ToF64 | Op::ToF32 if is_float && !floats.packed => {
                self.unary(floats.arithmetic(Floats::CONVERT), x[0])
            }
            Op::ToF64 if is_float => {
                let from = self.register(x[0]);
                self.narrow(SCRATCH[0], from);
                let to = self.result();
                self.out.op(CVTPS2PD, to, 0, SCRATCH[0]);
            }
            Op::ToF32 => {
                let (from, to) = (self.register(x[0]), self.result());
                self.out.op(CVTPD2PS, to, 0, from);
                self.out.op(PMOVZXDQ, to, 0, to);
            }
            Op::ToF64 if has_evex => self.unary(CVTQQ2PD, x[0]),
            Op::ToI64 if has_evex => self.unary(CVTTPD2QQ, x[0]),
            Op::ToF64 => self.lane_by_lane(&x[..1], |asm, [a, _]| {
                asm.vector(CVTSI2SD, 16, SCRATCH[0], SCRATCH[1], a);
                asm.vector(MOVSD_STORE, 16, SCRATCH[0], 0, a);
            }),
            Op::ToI64 => self.lane_by_lane(&x[..1], |asm, [a, _]| {
                asm.vector(CVTTSD2SI, 16, RAX, 0, a);
                asm.store(8, a, RAX);
            }),
            // Whatever has no instruction gets its meaning from the table of operations.
            _ => {
                self.park(&x[..op.arity()]);
                self.call_out(Callout::Evaluate { op, element, lanes: self.out.lanes });
                self.unpark();
            }
        }
    }

    /// An operand in a register, or in memory if `opcode` reads no more than was stored there.
    #[inline]
    fn source(&mut self, value: V, opcode: Opcode) -> Operand {
        match self.registers.in_memory(value) {
            Some(spill_slot)
                if self.out.lanes > 1
                    || opcode.memory > 0
                    || matches!(spill_slot, SpillSlot::Pool(_)) =>
            {
                Output::address(spill_slot)
            }
            _ => self.register(value).into(),
        }
    }

    #[inline]
    pub(super) fn binary(&mut self, opcode: Opcode, [a, b, _]: [V; 3]) {
        let (a, b) = (self.register(a), self.source(b, opcode));
        let to = self.result_beside(b);
        self.out.op(opcode, to, a, b);
    }

    /// The result's register. An operand's slot in memory is kept until any spill for it is made.
    #[inline]
    fn result_beside(&mut self, source: Operand) -> u8 {
        if matches!(source, Operand::Memory(_)) {
            self.registers.make_room(&mut self.out);
        }
        self.result()
    }

    #[inline]
    fn commutative(&mut self, opcode: Opcode, [a, b, c]: [V; 3]) {
        let swap = !self.registers.has_register(a)
            && (self.registers.has_register(b) || self.registers.in_memory(a).is_some());
        self.binary(opcode, if swap { [b, a, c] } else { [a, b, c] });
    }

    fn unary(&mut self, opcode: Opcode, a: V) {
        let (from, to) = (self.register(a), self.result());
        // The forms for one float take the rest of the register from a second operand.
        self.out.op(opcode, to, if opcode.memory > 0 { from } else { 0 }, from);
    }

    /// Puts the low halves of the lanes side by side.
    pub(super) fn narrow(&mut self, to: u8, from: u8) {
        let even_halves = self.constant(2 << 32, 4 << 32 | 4);
        self.out.load(to, Output::address(even_halves));
        self.out.op(PERMPS, to, to, from);
    }

    /// For an instruction that overwrites its first operand: the result's register holding `x[0]`,
    /// and the other two operands.
    fn overwriting(&mut self, opcode: Opcode, x: [V; 3]) -> (u8, u8, Operand) {
        let (first, second) = (self.register(x[0]), self.register(x[1]));
        let third = self.source(x[2], opcode);
        if self.registers.dies(x[0]) {
            self.registers.release();
            self.registers.define_in(first);
            return (first, second, third);
        }
        let to = self.registers.define(&mut self.out);
        self.out.copy(to, first);
        (to, second, third)
    }

    fn is_spare(&self, value: V) -> bool {
        self.registers.dies(value) && self.registers.has_register(value)
    }

    fn fma(&mut self, floats: Floats, [a, b, c]: [V; 3]) {
        let (a, b) =
            if self.is_spare(a) || !self.registers.has_register(b) { (a, b) } else { (b, a) };
        let (form, x) = match (self.is_spare(c), self.registers.has_register(b)) {
            (true, _) => (Floats::FMA_231, [c, a, b]),
            (false, true) => (Floats::FMA_213, [a, b, c]),
            (false, false) => (Floats::FMA_132, [a, c, b]),
        };
        let (to, second, third) = self.overwriting(floats.fma(form), x);
        self.out.op(floats.fma(form), to, second, third);
    }

    fn select(&mut self, [condition, yes, no]: [V; 3]) {
        if !self.out.asm.has_evex {
            let (condition, no, yes) =
                (self.register(condition), self.register(no), self.source(yes, BLENDVPD));
            let to = self.result_beside(yes);
            return self.out.op_with(BLENDVPD, to, no, yes, condition << 4);
        }
        // Each table of truth is `condition ? yes : no` for that order of the operands.
        let (x, table) = match (self.is_spare(yes), self.is_spare(no)) {
            (true, _) => ([yes, condition, no], 0xE2),
            (_, true) => ([no, condition, yes], 0xB8),
            _ if self.registers.has_register(no) => ([condition, no, yes], 0xAC),
            _ => ([condition, yes, no], 0xCA),
        };
        let (to, second, third) = self.overwriting(PTERNLOGQ, x);
        self.out.op_with(PTERNLOGQ, to, second, third, table);
    }

    fn compare(&mut self, op: Op, floats: Option<Floats>, [a, b, _]: [V; 3]) {
        let predicate =
            [Op::Eq, Op::Lt, Op::Le].iter().position(|&other| other == op).unwrap_or(4) as u8;
        let (a, b, to) = (self.register(a), self.register(b), self.result());
        let opcode = floats.map_or(PCMPQ, |floats| floats.arithmetic(Floats::COMPARE));
        if self.out.needs_evex(&[a, b, to]) {
            self.out.op_with(Opcode { encodings: Encodings::Evex, ..opcode }, 1, a, b, predicate);
            return self.out.op(PMOVM2Q, to, 0, 1);
        }
        match op {
            _ if floats.is_some() => return self.out.op_with(opcode, to, a, b, predicate),
            Op::Lt => self.out.op(PCMPGTQ, to, b, a),
            Op::Le => self.out.op(PCMPGTQ, to, a, b),
            _ => self.out.op(PCMPEQQ, to, a, b),
        }
        if matches!(op, Op::Le | Op::Ne) {
            let ones = self.constant(u64::MAX, 0);
            self.out.op(XORPD, to, to, Output::address(ones));
        }
    }

    /// Stores values into the frame's scratch vectors.
    fn park(&mut self, values: &[V]) {
        for (&value, offset) in values.iter().zip(frame::SCRATCH) {
            let from = self.register(value);
            self.out.store(at(FRAME, offset), from);
        }
    }

    /// Takes the result from the first scratch vector.
    pub(super) fn unpark(&mut self) {
        let to = self.result();
        self.out.load(to, at(FRAME, frame::SCRATCH[0]));
    }

    /// Runs `each` on every lane's operands in memory. It leaves the result in place of the first.
    fn lane_by_lane(&mut self, values: &[V], each: impl Fn(&mut Assembler, [Operand; 2])) {
        self.park(values);
        for lane in 0..self.out.lanes as i32 {
            each(&mut self.out.asm, [0, 1].map(|k| at(FRAME, frame::SCRATCH[k] + 8 * lane)));
        }
        self.unpark();
    }
}
