//! The AArch64 emitter, for one lane or NEON's two.
//!
//! A kernel is `extern "C" fn(frame, pool) -> status`. It keeps to what Linux, macOS and Windows all
//! ask: `x18` is left alone, `x29` points to a frame record, the stack stays aligned to 16 bytes,
//! nothing is kept below it, and it grows by less than a page at once.

mod access;
mod arithmetic;
mod encode;

use arbelos_ir::{Fault, Op};

use self::encode::*;
use crate::allocate::{Allocator, Bank, Mover, SpillSlot};
use crate::emitted::{Emitted, Pool};
use crate::linear::{Access, Callout, Code, Inst, Relation, Routine, Status, V, frame};

/// The bytes that a branch can pass.
pub(crate) const MAX_LEN: usize = 1 << 27;

/// Vector registers that the allocator leaves alone.
const SCRATCH: [u8; 2] = [30, 31];
/// The general registers that the allocator has: `x0` to `x8`, `x12` to `x15`, and `x23` to `x28`.
const CALLER_SAVED: u32 = 0xF1FF;
const USABLE: [u32; 2] = [(1 << SCRATCH[0]) - 1, CALLER_SAVED | 0x3F << 23];

/// The assembler, with what it needs to move whole values.
struct Output {
    asm: Assembler,
    lanes: u8,
}

impl Output {
    fn load(&mut self, register: u8, from: Address) {
        self.asm.load(Data::Vector(register, 8 * self.lanes), from);
    }

    fn store(&mut self, to: Address, register: u8) {
        self.asm.store(to, Data::Vector(register, 8 * self.lanes));
    }

    fn copy(&mut self, to: u8, from: u8) {
        if to != from {
            self.asm.op(vector::ORR, to, from, from);
        }
    }

    /// Puts a bit for each lane of a condition into [`A`].
    fn test(&mut self, condition: u8) {
        self.asm.read_lane(A, condition, 0);
        self.asm.op(SIGN, A, A, 0);
        if self.lanes > 1 {
            // A lane that holds is minus one.
            self.asm.read_lane(B, condition, 1);
            self.asm.op(SUB | 1 << 10, A, A, B);
        }
    }

    /// Starts a function that keeps these registers.
    fn enter(&mut self, kept: &[Data]) {
        self.asm.enter();
        self.asm.add_number(SP, SP, -16 * kept.len() as i32);
        kept.iter().zip(0..).for_each(|(&data, k)| self.asm.store((SP, 16 * k), data));
    }

    fn leave(&mut self, kept: &[Data]) {
        kept.iter().zip(0..).for_each(|(&data, k)| self.asm.load(data, (SP, 16 * k)));
        self.asm.add_number(SP, SP, 16 * kept.len() as i32);
        self.asm.leave();
    }
}

impl Mover for Output {
    fn spill(&mut self, bank: Bank, register: u8, offset: i32) {
        match bank {
            Bank::Lanes => self.store((FRAME, offset), register),
            Bank::Numbers => self.asm.store_word((FRAME, offset), register),
        }
    }

    fn reload(&mut self, bank: Bank, register: u8, spill_slot: SpillSlot) {
        let from = match spill_slot {
            SpillSlot::Frame(offset) => (FRAME, offset),
            SpillSlot::Pool(offset) => (POOL, offset),
            SpillSlot::Pinned(from) if bank == Bank::Lanes => return self.copy(register, from),
            SpillSlot::Pinned(from) => return self.asm.copy(register, from),
            SpillSlot::Nowhere => unreachable!("a live value is in a register or has a spill slot"),
        };
        match bank {
            Bank::Lanes => self.load(register, from),
            Bank::Numbers => self.asm.load_word(register, from),
        }
    }
}

struct Emitter<'c> {
    code: &'c Code,
    out: Output,
    registers: Allocator,
    pool: Pool,
    /// Where the code that calls out, and that of each routine, starts. That which leaves is first.
    callout: usize,
    routines: Vec<usize>,
    /// For each open loop its head and its exits, and for each open block its skip.
    loops: Vec<(usize, Vec<Jump>)>,
    skips: Vec<Jump>,
    failures: Vec<(Jump, Status)>,
}

const EXIT: usize = 0;

/// Emits a kernel. `callout` is the address of the function that serves a [`Callout`].
pub(crate) fn emit(code: &Code, callout: usize) -> Emitted {
    let mut out = Output { asm: Assembler::default(), lanes: 1 };
    let numbers = (19..=28).map(|register| Data::General(register, 8));
    let callee_saved: Vec<Data> =
        numbers.chain((8..16).map(|register| Data::Vector(register, 8))).collect();
    // The status is in `A`.
    out.asm.store_word((FRAME, frame::POSITION), POSITION);
    out.asm.load_word(B, (FRAME, frame::STACK));
    out.asm.copy(SP, B);
    out.asm.copy(0, A);
    out.leave(&callee_saved);

    // Takes its request in `A`, answers there, and keeps every allocated register.
    let start = out.asm.words.len();
    let numbers = (0..16).filter(|k| CALLER_SAVED >> k & 1 == 1).map(|k| Data::General(k, 8));
    let allocated: Vec<Data> =
        numbers.chain((0..SCRATCH[0]).map(|k| Data::Vector(k, 16))).collect();
    out.enter(&allocated);
    out.asm.copy(0, FRAME);
    out.asm.copy(1, A);
    out.asm.number(A, callout as i64);
    out.asm.call_register(A);
    out.asm.copy(A, 0);
    out.leave(&allocated);

    let (pool, routines, loops, skips, failures) = Default::default();
    let registers = Allocator::new(code, &Routine { lanes: 1, insts: Vec::new() }, USABLE, 0);
    let mut emitter =
        Emitter { code, out, registers, pool, callout: start, routines, loops, skips, failures };
    code.routines.iter().for_each(|routine| emitter.routine(routine));

    let Emitter { mut out, routines, failures, pool, registers, .. } = emitter;
    for (jump, status) in failures {
        out.asm.land(jump);
        out.asm.store_word((FRAME, frame::FAILED), A);
        out.asm.number(A, status.encode().into());
        out.asm.jump_to(None, EXIT);
    }
    let entry = 4 * out.asm.words.len();
    out.enter(&callee_saved);
    let mut asm = out.asm;
    asm.copy(FRAME, 0);
    asm.copy(POOL, 1);
    asm.add_number(SPILLS, FRAME, -SPILL_REACH);
    asm.load_word(POSITION, (FRAME, frame::POSITION));
    asm.copy(A, SP);
    asm.store_word((FRAME, frame::STACK), A);
    asm.call(routines[routines.len() - 1]);
    asm.number(A, Status::Done.encode().into());
    asm.jump_to(None, EXIT);
    let bytes = asm.words.iter().flat_map(|word| word.to_le_bytes()).collect();
    Emitted { bytes, entry, pool, spill_len: -registers.floor as usize }
}

fn on_numbers(op: Op) -> u32 {
    match op {
        Op::Add => ADD,
        Op::Mul => MUL,
        Op::Div => SDIV,
        Op::And => AND,
        Op::Or => ORR,
        Op::Xor => EOR,
        Op::Shl => LSL,
        _ => LSR,
    }
}

impl Emitter<'_> {
    fn routine(&mut self, routine @ Routine { lanes, insts }: &Routine) {
        self.registers = Allocator::new(self.code, routine, USABLE, self.registers.floor);
        self.out.lanes = *lanes as u8;
        self.routines.push(self.out.asm.words.len());
        self.out.asm.enter();
        for (position, inst) in insts.iter().enumerate() {
            if self.registers.begin(self.code, position, inst) {
                self.inst(*inst, &insts[position + 1..]);
                self.registers.release();
            }
        }
        self.out.asm.leave();
    }

    #[inline]
    fn register(&mut self, value: V) -> u8 {
        self.registers.register(value, &mut self.out)
    }

    /// The result's register, which may be that of an operand that is not needed again.
    #[inline]
    fn result(&mut self) -> u8 {
        self.registers.release();
        self.registers.define(&mut self.out)
    }

    fn word(&mut self, access: u32) -> Address {
        let Access { base, offset, .. } = self.code.accesses[access as usize];
        (base.map_or(FRAME, |base| self.register(base)), offset)
    }

    fn call_out(&mut self, request: Callout) {
        self.out.asm.number(A, request.encode().into());
        self.out.asm.call(self.callout);
    }

    /// Adds to a number in the frame, and leaves the sum in [`A`].
    fn advance(&mut self, offset: i32, step: i32) {
        self.out.asm.load_word(A, (FRAME, offset));
        self.out.asm.add_number(A, A, step);
        self.out.asm.store_word((FRAME, offset), A);
    }

    fn inst(&mut self, inst: Inst, following: &[Inst]) {
        match inst {
            Inst::Op(op, element, operands) => self.arithmetic(op, element, operands),
            Inst::Extreme { is_larger, yes, no } => self.extreme(is_larger, yes, no),
            Inst::OpLoad(op, value, access) => {
                self.with_load(op, value, self.code.accesses[access as usize])
            }
            Inst::Const { first, step } => {
                self.registers.define_at(SpillSlot::Pool(self.pool.constant(
                    first,
                    step,
                    self.out.lanes.into(),
                )));
            }
            Inst::Slot(offset) | Inst::Word(offset) => self.registers.define_as_variable(offset),
            Inst::Copy(value) => {
                let (from, to) = (self.register(value), self.result());
                self.out.copy(to, from);
            }
            Inst::Spread(number) => self.unary(vector::DUP, number),
            Inst::Load(access) => self.load(self.code.accesses[access as usize]),
            Inst::Store(access, value) => self.store(self.code.accesses[access as usize], value),
            Inst::Set(offset, value) => {
                let from = self.register(value);
                match self.registers.pinned(offset) {
                    Some(to) => self.out.copy(to, from),
                    None => self.out.store((FRAME, offset), from),
                }
            }
            Inst::Commit => self.commit(),

            Inst::Number(value) => {
                let to = self.result();
                self.out.asm.number(to, value);
            }
            Inst::Frame | Inst::Position => {
                let to = self.result();
                self.out.asm.copy(to, if matches!(inst, Inst::Frame) { FRAME } else { POSITION });
            }
            Inst::Stride(step) => self.out.asm.add_number(POSITION, POSITION, step),
            Inst::First(value) => {
                let (from, to) = (self.register(value), self.result());
                self.out.asm.read_lane(to, from, 0);
            }
            Inst::Linear(start, base, factor) => {
                const ZERO: u8 = 31;
                let start = start.map_or(ZERO, |start| self.register(start));
                let (base, to, asm) = (self.register(base), self.result(), &mut self.out.asm);
                if factor > 0 && factor.count_ones() == 1 {
                    return asm.op(ADD | factor.ilog2() << 10, to, start, base);
                }
                asm.number(A, factor.into());
                asm.op(MUL, A, A, base);
                asm.op(ADD, to, start, A);
            }
            Inst::Combine(op, a, b) => self.binary(on_numbers(op), a, b),
            Inst::With(op, number, constant) => {
                let (from, to, asm) = (self.register(number), self.result(), &mut self.out.asm);
                asm.number(A, constant.into());
                asm.op(on_numbers(op), to, from, A);
            }
            Inst::Choose(relation, operands) => {
                let [first, second, yes, no] = operands.map(|operand| self.register(operand));
                let (to, is_less) = (self.result(), relation == Relation::Less);
                self.out.asm.compare(first, second);
                self.out.asm.op(if is_less { SELECT_LESS } else { SELECT_EQUAL }, to, yes, no);
            }
            Inst::LoadWord(access) => {
                let (from, to) = (self.word(access), self.result());
                self.out.asm.load_word(to, from);
            }
            Inst::StoreWord(access, number) => {
                let (to, from) = (self.word(access), self.register(number));
                self.out.asm.store_word(to, from);
            }
            Inst::SetWord(offset, number) => {
                let from = self.register(number);
                match self.registers.pinned(offset) {
                    Some(to) => self.out.asm.copy(to, from),
                    None => self.out.asm.store_word((FRAME, offset), from),
                }
            }
            Inst::Advance(offset, step) => match self.registers.pinned(offset) {
                Some(counter) => self.out.asm.add_number(counter, counter, step),
                None => self.advance(offset, step),
            },

            Inst::If(condition) => {
                let skip = self.jump_on(condition, Condition::Zero(A));
                self.skips.push(skip);
                self.registers.release();
                self.registers.enter_block();
            }
            Inst::EndIf => {
                self.registers.leave_block(&mut self.out);
                self.out.asm.land(self.skips.pop().expect("blocks nest"));
            }
            Inst::Loop(entry) => {
                self.registers.enter_loop(self.code, entry, following, &mut self.out);
                self.loops.push((self.out.asm.words.len(), Vec::new()));
            }
            Inst::While(condition) => {
                let exit = self.jump_on(condition, Condition::Zero(A));
                self.loops.last_mut().expect("loops nest").1.push(exit);
            }
            Inst::WhileBelow(counter, limit) => {
                let condition = Condition::NotLess(self.register(counter), self.register(limit));
                self.loops.last_mut().expect("loops nest").1.push(self.out.asm.jump(condition));
            }
            Inst::Repeat(work) => self.repeat(work),
            Inst::Fail(condition, fault, site) => {
                let jump = self.jump_on(condition, Condition::NotZero(A));
                self.failures.push((jump, Status::Failed(fault, site)));
            }
            Inst::Within(index, len, site) => {
                let condition = Condition::NotBelow(self.register(index), self.register(len));
                let jump = self.out.asm.jump(condition);
                self.failures.push((jump, Status::Failed(Fault::Index, site)));
            }
            Inst::Call(routine) => {
                self.registers.flush(&mut self.out);
                self.out.asm.call(self.routines[routine as usize]);
            }
        }
    }

    fn jump_on(&mut self, condition: V, lanes: Condition) -> Jump {
        let condition = self.register(condition);
        self.out.test(condition);
        self.out.asm.jump(lanes)
    }

    fn repeat(&mut self, work: i32) {
        let (head, exits) = self.loops.pop().expect("loops nest");
        self.registers.leave_loop(&mut self.out);
        if work > 0 {
            self.advance(frame::FUEL, -work);
            self.out.asm.jump_to(Some(Condition::NotNegative(A)), head);
            self.call_out(Callout::Poll);
            self.out.asm.jump_to(Some(Condition::NotZero(A)), EXIT);
        }
        self.out.asm.jump_to(None, head);
        exits.into_iter().for_each(|exit| self.out.asm.land(exit));
        self.registers.unpin(&mut self.out);
    }
}
