//! The x86-64 emitter. One lane, four and eight take the same path; only the encodings differ.
//!
//! A kernel is `extern "sysv64" fn(frame, pool) -> status`, whatever the system's own convention.

mod access;
mod arithmetic;
mod encode;
#[cfg(test)]
mod encode_tests;
mod numbers;

use self::encode::*;
use crate::allocate::{Allocator, Bank, Mover, SpillSlot};
use crate::emitted::{Emitted, Pool};
use crate::linear::{Access, Callout, Code, Inst, Routine, Status, V, frame};
use arbelos_ir::{Fault, Op};

/// The bytes that jumps and offsets are sure to reach across.
pub(crate) const MAX_LEN: usize = 1 << 30;

/// Vector registers that the allocator leaves alone.
const SCRATCH: [u8; 2] = [14, 15];
const CALLEE_SAVED: [u8; 6] = [FRAME, RBP, 12, 13, POSITION, POOL];
const CALLER_SAVED: [u8; 6] = [RSI, RDI, 8, 9, 10, 11];

/// The assembler, with what it needs to move whole values.
struct Output {
    asm: Assembler,
    lanes: usize,
    /// The bytes of a vector register in use.
    len: u8,
}

impl Output {
    fn address(spill_slot: SpillSlot) -> Operand {
        match spill_slot {
            SpillSlot::Frame(offset) => at(FRAME, offset),
            SpillSlot::Pool(offset) => at(POOL, offset),
            SpillSlot::Pinned(register) => register.into(),
            SpillSlot::Nowhere => unreachable!("a live value is in a register or has a spill slot"),
        }
    }

    fn set_lanes(&mut self, lanes: usize) {
        (self.lanes, self.len) = (lanes, (8 * lanes).max(16) as u8);
    }

    fn load(&mut self, register: u8, from: Operand) {
        self.asm.vector(if self.lanes == 1 { MOVSD } else { MOVUPD }, self.len, register, 0, from);
    }

    fn store(&mut self, to: Operand, register: u8) {
        self.asm.vector(
            if self.lanes == 1 { MOVSD_STORE } else { MOVUPD_STORE },
            self.len,
            register,
            0,
            to,
        );
    }

    fn copy(&mut self, to: u8, from: u8) {
        if to != from {
            self.asm.vector(MOVAPD, self.len, to, 0, from);
        }
    }

    fn op(&mut self, opcode: Opcode, first: u8, second: u8, third: impl Into<Operand>) {
        self.asm.vector(opcode, self.len, first, second, third);
    }

    fn op_with(
        &mut self,
        opcode: Opcode,
        first: u8,
        second: u8,
        third: impl Into<Operand>,
        immediate: u8,
    ) {
        self.op(opcode, first, second, third);
        self.asm.bytes.push(immediate);
    }

    /// Whether an instruction on these registers must do without the forms that only VEX has.
    fn needs_evex(&self, registers: &[u8]) -> bool {
        self.lanes == 8 || registers.iter().any(|&register| register > 15)
    }

    /// Puts a bit for each lane of a condition into `rax`, and sets the zero flag if there is none.
    fn test(&mut self, condition: u8) {
        if self.needs_evex(&[condition]) {
            self.op(PMOVQ2M, 1, 0, condition);
            self.asm.vector(KMOVW_STORE, 16, RAX, 0, 1);
        } else {
            self.op(MOVMSKPD, RAX, 0, condition);
        }
        self.asm.and_number(RAX, (1 << self.lanes) - 1);
    }
}

impl Mover for Output {
    fn spill(&mut self, bank: Bank, register: u8, offset: i32) {
        match bank {
            Bank::Lanes => self.store(at(FRAME, offset), register),
            Bank::Numbers => self.asm.store(8, at(FRAME, offset), register),
        }
    }

    fn reload(&mut self, bank: Bank, register: u8, spill_slot: SpillSlot) {
        match (bank, spill_slot) {
            (Bank::Lanes, SpillSlot::Pinned(from)) => self.copy(register, from),
            (Bank::Lanes, _) => self.load(register, Output::address(spill_slot)),
            (Bank::Numbers, _) => self.asm.load(8, register, Output::address(spill_slot)),
        }
    }
}

struct Emitter<'c> {
    code: &'c Code,
    out: Output,
    registers: Allocator,
    pool: Pool,
    /// Where the code that leaves the kernel, that calls out, and that of each routine starts.
    exit: usize,
    callout: usize,
    routines: Vec<usize>,
    /// For each open loop its head and its exits, and for each open block its skip.
    loops: Vec<(usize, Vec<Jump>)>,
    skips: Vec<Jump>,
    failures: Vec<(Jump, Status)>,
}

/// Emits a kernel. `callout` is the address of the function that serves a [`Callout`].
pub(crate) fn emit(code: &Code, has_evex: bool, callout: usize) -> Emitted {
    let size: usize = code.routines.iter().map(|routine| routine.insts.len()).sum();
    let asm = Assembler { bytes: Vec::with_capacity(1024 + 10 * size), has_evex };
    let mut out = Output { asm, lanes: 0, len: 0 };
    out.set_lanes(code.routines.iter().map(|routine| routine.lanes).max().unwrap_or(1));
    let without =
        |all: u32, fixed: &[u8]| fixed.iter().fold(all, |set, register| set & !(1 << register));
    let numbers = without(0xFFFF, &[RAX, RCX, RDX, FRAME, RSP, POSITION, POOL]);
    let mut emitter = Emitter {
        code,
        out,
        registers: Allocator::new(code, &Routine { lanes: 1, insts: Vec::new() }, [0; 2], 0),
        pool: Pool::default(),
        exit: 0,
        callout: 0,
        routines: Vec::new(),
        loops: Vec::new(),
        skips: Vec::new(),
        failures: Vec::new(),
    };
    emitter.shared_code(callout);
    for routine in &code.routines {
        // Four lanes take the masked moves and the gathers of AVX2, which know 16 registers.
        emitter.out.asm.has_evex = has_evex && routine.lanes != 4;
        emitter.out.set_lanes(routine.lanes);
        let vectors = without(if emitter.out.asm.has_evex { u32::MAX } else { 0xFFFF }, &SCRATCH);
        let floor = emitter.registers.floor;
        emitter.registers = Allocator::new(code, routine, [vectors, numbers], floor);
        emitter.routine(&routine.insts);
    }
    let entry = emitter.entry();
    Emitted {
        bytes: emitter.out.asm.bytes,
        entry,
        pool: emitter.pool,
        spill_len: -emitter.registers.floor as usize,
    }
}

impl Emitter<'_> {
    fn shared_code(&mut self, callout: usize) {
        let (asm, len) = (&mut self.out.asm, self.out.len);
        self.exit = asm.bytes.len();
        asm.store(8, at(FRAME, frame::POSITION), POSITION);
        asm.load(8, RSP, at(FRAME, frame::STACK));
        CALLEE_SAVED.iter().rev().for_each(|&register| asm.pop(register));
        asm.zero_upper();
        asm.ret();

        // Takes its request in `rax`, answers there, and keeps every allocated register.
        self.callout = asm.bytes.len();
        let vectors = 0..if asm.has_evex { 32 } else { 16 };
        CALLER_SAVED.iter().chain(&[RBP]).for_each(|&register| asm.push(register));
        asm.load(8, RBP, RSP);
        asm.add_number(RSP, -32 * 64);
        asm.and_number(RSP, -64);
        vectors
            .clone()
            .for_each(|k| asm.vector(MOVUPD_STORE, len, k, 0, at(RSP, 64 * i32::from(k))));
        asm.zero_upper();
        asm.load(8, RDI, FRAME);
        asm.load(8, RSI, RAX);
        asm.number(RAX, callout as i64);
        asm.call_register(RAX);
        vectors.for_each(|k| asm.vector(MOVUPD, len, k, 0, at(RSP, 64 * i32::from(k))));
        asm.load(8, RSP, RBP);
        CALLER_SAVED.iter().chain(&[RBP]).rev().for_each(|&register| asm.pop(register));
        asm.ret();
    }

    fn entry(&mut self) -> usize {
        let asm = &mut self.out.asm;
        for (jump, status) in self.failures.drain(..) {
            asm.land(jump);
            asm.store(8, at(FRAME, frame::FAILED), RAX);
            asm.number(RAX, status.encode().into());
            asm.jump_to(None, self.exit);
        }
        let entry = asm.bytes.len();
        CALLEE_SAVED.iter().for_each(|&register| asm.push(register));
        asm.load(8, FRAME, RDI);
        asm.load(8, POOL, RSI);
        asm.load(8, POSITION, at(FRAME, frame::POSITION));
        asm.store(8, at(FRAME, frame::STACK), RSP);
        asm.call(self.routines[self.routines.len() - 1]);
        asm.number(RAX, Status::Done.encode().into());
        asm.jump_to(None, self.exit);
        entry
    }

    fn routine(&mut self, insts: &[Inst]) {
        self.routines.push(self.out.asm.bytes.len());
        for (position, inst) in insts.iter().enumerate() {
            if self.registers.begin(self.code, position, inst) {
                self.inst(*inst, &insts[position + 1..]);
                self.registers.release();
            }
        }
        self.out.asm.ret();
    }

    fn constant(&mut self, first: u64, step: u64) -> SpillSlot {
        SpillSlot::Pool(self.pool.constant(first, step, usize::from(self.out.len / 8)))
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

    fn call_out(&mut self, request: Callout) {
        self.out.asm.number(RAX, request.encode().into());
        self.out.asm.call(self.callout);
    }

    #[inline]
    fn inst(&mut self, inst: Inst, following: &[Inst]) {
        match inst {
            Inst::Op(op, element, operands) => self.arithmetic(op, element, operands),
            Inst::Extreme { is_larger, yes, no } => {
                let floats = Floats { double: true, packed: self.out.lanes > 1 };
                self.binary(
                    floats.arithmetic(if is_larger { Floats::MAX } else { Floats::MIN }),
                    [yes, no, no],
                )
            }
            Inst::OpLoad(op, value, access) => {
                let Access { base, offset, .. } = self.code.accesses[access as usize];
                let source = at(base.map_or(FRAME, |base| self.register(base)), offset);
                let (from, to) = (self.register(value), self.result());
                let byte = match op {
                    Op::Add => Floats::ADD,
                    Op::Mul => Floats::MUL,
                    _ => Floats::SUB,
                };
                let floats = Floats { double: true, packed: self.out.lanes > 1 };
                self.out.op(floats.arithmetic(byte), to, from, source);
            }
            Inst::Const { first, step } => {
                let spill_slot = self.constant(first, step);
                self.registers.define_at(spill_slot);
            }
            Inst::Slot(offset) | Inst::Word(offset) => self.registers.define_as_variable(offset),
            Inst::Copy(value) => {
                let (from, to) = (self.register(value), self.result());
                self.out.copy(to, from);
            }
            Inst::Spread(number) => {
                let (from, to) = (self.register(number), self.result());
                self.out.asm.vector(MOVQ, 16, to, 0, from);
                if self.out.lanes > 1 {
                    self.out.op(BROADCASTSD, to, 0, to);
                }
            }
            Inst::Load(access) => self.load(self.code.accesses[access as usize]),
            Inst::Store(access, value) => self.store(self.code.accesses[access as usize], value),
            Inst::Set(offset, value) => {
                let from = self.register(value);
                match self.registers.pinned(offset) {
                    Some(to) => self.out.copy(to, from),
                    None => self.out.store(at(FRAME, offset), from),
                }
            }
            Inst::Commit => self.commit(),

            Inst::If(condition) => {
                let skip = self.jump_on(condition, Condition::Zero);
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
                self.loops.push((self.out.asm.bytes.len(), Vec::new()));
            }
            Inst::While(condition) => {
                let exit = self.jump_on(condition, Condition::Zero);
                self.loops.last_mut().expect("loops nest").1.push(exit);
            }
            Inst::WhileBelow(counter, limit) => {
                let (counter, limit) = (self.register(counter), self.register(limit));
                self.out.asm.compare(counter, limit);
                let exit = self.out.asm.jump(Some(Condition::NotLess));
                self.loops.last_mut().expect("loops nest").1.push(exit);
            }
            Inst::Repeat(work) => self.repeat(work),
            Inst::Fail(condition, fault, site) => {
                let jump = self.jump_on(condition, Condition::NotZero);
                self.failures.push((jump, Status::Failed(fault, site)));
            }
            Inst::Within(index, len, site) => {
                let (index, len) = (self.register(index), self.register(len));
                self.out.asm.compare(index, len);
                let jump = self.out.asm.jump(Some(Condition::NotBelow));
                self.failures.push((jump, Status::Failed(Fault::Index, site)));
            }
            Inst::Call(routine) => {
                self.registers.flush(&mut self.out);
                self.out.asm.call(self.routines[routine as usize]);
            }
            _ => self.on_numbers(inst),
        }
    }

    fn jump_on(&mut self, condition: V, lanes: Condition) -> Jump {
        let condition = self.register(condition);
        self.out.test(condition);
        self.out.asm.jump(Some(lanes))
    }

    fn repeat(&mut self, work: i32) {
        let (head, exits) = self.loops.pop().expect("loops nest");
        self.registers.leave_loop(&mut self.out);
        if work > 0 {
            self.out.asm.add_number(at(FRAME, frame::FUEL), -work);
            self.out.asm.jump_to(Some(Condition::NotNegative), head);
            self.call_out(Callout::Poll);
            self.out.asm.and(RAX, RAX);
            self.out.asm.jump_to(Some(Condition::NotZero), self.exit);
        }
        self.out.asm.jump_to(None, head);
        exits.into_iter().for_each(|exit| self.out.asm.land(exit));
        self.registers.unpin(&mut self.out);
    }
}
