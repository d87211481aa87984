//! The bytes of the x86-64 instructions that the emitter uses.

/// General registers with fixed jobs. The first three are scratch.
pub(super) const RAX: u8 = 0;
pub(super) const RCX: u8 = 1;
pub(super) const RDX: u8 = 2;
pub(super) const FRAME: u8 = 3;
pub(super) const RSP: u8 = 4;
pub(super) const RBP: u8 = 5;
pub(super) const RSI: u8 = 6;
pub(super) const RDI: u8 = 7;
pub(super) const POSITION: u8 = 14;
pub(super) const POOL: u8 = 15;

/// `[base + index × 2^scale + offset]`. In a gather or a scatter the index is a vector register.
#[derive(Clone, Copy, Debug)]
pub(super) struct Address {
    pub base: u8,
    pub index: Option<(u8, u8)>,
    pub offset: i32,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Operand {
    Register(u8),
    Memory(Address),
}

pub(super) fn at(base: u8, offset: i32) -> Operand {
    Operand::Memory(Address { base, index: None, offset })
}

pub(super) fn indexed(base: u8, index: u8, scale: u8, offset: i32) -> Operand {
    Operand::Memory(Address { base, index: Some((index, scale)), offset })
}

impl From<u8> for Operand {
    fn from(register: u8) -> Operand {
        Operand::Register(register)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encodings {
    Both,
    Vex,
    Evex,
}

/// A vector instruction.
#[derive(Clone, Copy)]
pub(super) struct Opcode {
    /// 0 for none, then 66, F3, F2.
    pub prefix: u8,
    /// 1 for 0F, then 0F38, 0F3A.
    pub map: u8,
    pub byte: u8,
    /// The W bit under VEX and under EVEX.
    pub wide: [bool; 2],
    /// The bytes of a memory operand; if not positive, the vector's length shifted right by as much.
    pub memory: i8,
    pub encodings: Encodings,
}

macro_rules! opcodes {
    ($($name:ident $prefix:literal $map:literal $byte:literal $vex:literal $evex:literal $memory:literal $encodings:ident;)*) => {
        $(pub(super) const $name: Opcode = Opcode {
            prefix: $prefix, map: $map, byte: $byte, wide: [$vex == 1, $evex == 1], memory: $memory, encodings: Encodings::$encodings,
        };)*
    };
}

opcodes! {
    MOVAPD 1 1 0x28 0 1 0 Both;
    MOVUPD 1 1 0x10 0 1 0 Both;
    MOVUPD_STORE 1 1 0x11 0 1 0 Both;
    MOVSD 3 1 0x10 0 1 8 Both;
    MOVSD_STORE 3 1 0x11 0 1 8 Both;
    MOVSS 2 1 0x10 0 0 4 Both;
    MOVSS_STORE 2 1 0x11 0 0 4 Both;
    MOVHPD 1 1 0x16 0 1 8 Both;
    MOVHPD_STORE 1 1 0x17 0 1 8 Both;
    MOVQ 1 1 0x6E 1 1 8 Both;
    MOVQ_STORE 1 1 0x7E 1 1 8 Both;
    MASKMOVPD 1 2 0x2D 0 0 0 Vex;
    MASKMOVPD_STORE 1 2 0x2F 0 0 0 Vex;
    BROADCASTSD 1 2 0x19 0 1 8 Both;
    GATHERQPD 1 2 0x93 1 1 8 Both;
    SCATTERQPD 1 2 0xA3 0 1 8 Evex;
    INSERT128 1 3 0x18 0 0 16 Both;
    EXTRACT128 1 3 0x19 0 0 16 Both;
    PERMPS 1 2 0x16 0 0 0 Both;
    PMOVZXDQ 1 2 0x35 0 0 -1 Both;
    PMOVZXBQ 1 2 0x32 0 0 -3 Both;
    PMOVQB_STORE 2 2 0x32 0 0 -3 Evex;
    PACKSSDW 1 1 0x6B 0 0 0 Vex;
    PACKUSWB 1 1 0x67 0 0 0 Vex;
    ANDPD 1 1 0x54 0 1 0 Both;
    ORPD 1 1 0x56 0 1 0 Both;
    XORPD 1 1 0x57 0 1 0 Both;
    PTERNLOGQ 1 3 0x25 0 1 0 Evex;
    BLENDVPD 1 3 0x4B 0 0 0 Vex;
    PADDQ 1 1 0xD4 0 1 0 Both;
    PSUBQ 1 1 0xFB 0 1 0 Both;
    PMULLQ 1 2 0x40 0 1 0 Evex;
    PSLLVQ 1 2 0x47 1 1 0 Both;
    PSRLVQ 1 2 0x45 1 1 0 Both;
    PCMPEQQ 1 2 0x29 0 0 0 Vex;
    PCMPGTQ 1 2 0x37 0 0 0 Vex;
    PCMPQ 1 3 0x1F 0 1 0 Evex;
    PMOVM2Q 2 2 0x38 0 1 0 Evex;
    PMOVQ2M 2 2 0x39 0 1 0 Evex;
    MOVMSKPD 1 1 0x50 0 0 0 Vex;
    KMOVW_STORE 0 1 0x93 0 0 0 Vex;
    KMOVW 0 1 0x92 0 0 0 Vex;
    CVTPS2PD 0 1 0x5A 0 0 -1 Both;
    CVTPD2PS 1 1 0x5A 0 1 0 Both;
    CVTQQ2PD 2 1 0xE6 0 1 0 Evex;
    CVTTPD2QQ 1 1 0x7A 0 1 0 Evex;
    CVTSI2SD 3 1 0x2A 1 1 8 Both;
    CVTTSD2SI 3 1 0x2C 1 1 8 Both;
}

/// The floats that an instruction works on.
#[derive(Clone, Copy)]
pub(super) struct Floats {
    pub double: bool,
    pub packed: bool,
}

impl Floats {
    pub const ADD: u8 = 0x58;
    pub const MUL: u8 = 0x59;
    pub const CONVERT: u8 = 0x5A;
    pub const SUB: u8 = 0x5C;
    pub const MIN: u8 = 0x5D;
    pub const DIV: u8 = 0x5E;
    pub const MAX: u8 = 0x5F;
    pub const SQRT: u8 = 0x51;
    pub const COMPARE: u8 = 0xC2;
    /// `first = second × first + third`.
    pub const FMA_213: u8 = 0xA8;
    /// `first = first × third + second`.
    pub const FMA_132: u8 = 0x98;
    /// `first = second × third + first`.
    pub const FMA_231: u8 = 0xB8;

    pub fn arithmetic(self, byte: u8) -> Opcode {
        let memory = if self.packed { 0 } else { 4 << u8::from(self.double) };
        let prefix = 2 * u8::from(!self.packed) + u8::from(self.double);
        Opcode {
            prefix,
            map: 1,
            byte,
            wide: [false, self.double],
            memory,
            encodings: Encodings::Both,
        }
    }

    pub fn fma(self, byte: u8) -> Opcode {
        Opcode {
            prefix: 1,
            map: 2,
            wide: [self.double; 2],
            ..self.arithmetic(byte + u8::from(!self.packed))
        }
    }

    pub fn round(self) -> Opcode {
        Opcode { prefix: 1, map: 3, ..self.arithmetic(8 + self.arithmetic(0).prefix) }
    }
}

/// A condition of a jump.
#[derive(Clone, Copy)]
pub(super) enum Condition {
    NotBelow = 3,
    Zero = 4,
    NotZero = 5,
    NotNegative = 9,
    Less = 12,
    NotLess = 13,
}

/// The place of a jump's 32-bit distance, to be filled in later.
pub(super) struct Jump(usize);

pub(super) struct Assembler {
    pub bytes: Vec<u8>,
    pub has_evex: bool,
}

impl Assembler {
    #[inline]
    fn operand(&mut self, register: u8, operand: Operand, unit: i32) {
        let field = (register & 7) << 3;
        let Address { base, index, offset } = match operand {
            Operand::Register(other) => return self.bytes.push(0xC0 | field | other & 7),
            Operand::Memory(address) => address,
        };
        let short = short_offset(offset, unit);
        let mode = if offset == 0 && base & 7 != RBP {
            0x00
        } else if short.is_some() {
            0x40
        } else {
            0x80
        };
        match index {
            Some((index, scale)) => {
                self.bytes.extend([mode | field | 4, scale << 6 | (index & 7) << 3 | base & 7])
            }
            None if base & 7 == RSP => self.bytes.extend([mode | field | 4, 0x24]),
            None => self.bytes.push(mode | field | base & 7),
        }
        match (mode, short) {
            (0x00, _) => {}
            (_, Some(short)) => self.bytes.push(short as u8),
            (_, None) => self.bytes.extend(offset.to_le_bytes()),
        }
    }

    /// A vector instruction on `len` bytes. `second` is 0 where the instruction has no such operand.
    #[inline]
    pub fn vector(
        &mut self,
        opcode: Opcode,
        len: u8,
        first: u8,
        second: u8,
        third: impl Into<Operand>,
    ) {
        self.masked(opcode, len, first, second, third.into(), 0);
    }

    /// As [`vector`](Self::vector), under mask register `mask` if that is not 0.
    #[inline]
    pub fn masked(
        &mut self,
        opcode: Opcode,
        len: u8,
        first: u8,
        second: u8,
        third: Operand,
        mask: u8,
    ) {
        let unit =
            if opcode.memory > 0 { opcode.memory as i32 } else { i32::from(len) >> -opcode.memory };
        // Bit 3 of the index and of the base, and bit 4 of a vector index.
        let (x, b, high, saves_bytes) = match third {
            Operand::Register(register) => (register >> 4, register >> 3 & 1, 0, false),
            Operand::Memory(Address { base, index, offset }) => {
                let index = index.map_or(0, |index| index.0);
                (
                    index >> 3 & 1,
                    base >> 3,
                    index >> 4,
                    short_offset(offset, 1).is_none() && short_offset(offset, unit).is_some(),
                )
            }
        };
        let is_high =
            (first | second) > 15 || high == 1 || matches!(third, Operand::Register(16..));
        let evex = match opcode.encodings {
            Encodings::Both => len == 64 || is_high || mask != 0 || (self.has_evex && saves_bytes),
            encodings => encodings == Encodings::Evex,
        };
        debug_assert!(if evex { self.has_evex } else { !is_high && len < 64 && mask == 0 });
        let extensions = !((first >> 3 & 1) << 7 | x << 6 | b << 5) & 0xE0;
        let tail =
            u8::from(opcode.wide[usize::from(evex)]) << 7 | (!second & 15) << 3 | opcode.prefix;
        if evex {
            let last = (len / 32) << 5 | (!(second >> 4 | high) & 1) << 3 | mask;
            self.bytes.extend([
                0x62,
                extensions | (!first & 16) | opcode.map,
                tail | 4,
                last,
                opcode.byte,
            ]);
        } else if opcode.map == 1 && x | b == 0 && !opcode.wide[0] {
            self.bytes.extend([0xC5, extensions & 0x80 | tail | (len / 32) << 2, opcode.byte]);
        } else {
            self.bytes.extend([0xC4, extensions | opcode.map, tail | (len / 32) << 2, opcode.byte]);
        }
        self.operand(first, third, if evex { unit } else { 1 });
    }

    /// A general instruction, on 64 bits if `wide`. `register` may be an extension of the opcode.
    pub fn general(
        &mut self,
        opcode: &[u8],
        wide: bool,
        register: u8,
        operand: impl Into<Operand>,
    ) {
        let operand = operand.into();
        let (index, base) = match operand {
            Operand::Register(other) => (0, other),
            Operand::Memory(address) => (address.index.map_or(0, |index| index.0), address.base),
        };
        self.bytes.push(
            0x40 | u8::from(wide) << 3 | (register >> 3) << 2 | (index >> 3) << 1 | base >> 3,
        );
        self.bytes.extend(opcode);
        self.operand(register, operand, 1);
    }

    /// Loads `size` bytes, extended with zeros.
    pub fn load(&mut self, size: u8, to: u8, from: impl Into<Operand>) {
        self.general(if size == 1 { &[0x0F, 0xB6] } else { &[0x8B] }, size == 8, to, from);
    }

    pub fn store(&mut self, size: u8, to: Operand, from: u8) {
        self.general(if size == 1 { &[0x88] } else { &[0x89] }, size == 8, from, to);
    }

    pub fn number(&mut self, to: u8, value: i64) {
        let short = u32::try_from(value).is_ok();
        self.bytes.extend([0x40 | u8::from(!short) << 3 | to >> 3, 0xB8 | to & 7]);
        self.bytes.extend(&value.to_le_bytes()[..if short { 4 } else { 8 }]);
    }

    pub fn lea(&mut self, to: u8, address: Operand) {
        self.general(&[0x8D], true, to, address);
    }

    pub fn add(&mut self, to: u8, from: impl Into<Operand>) {
        self.general(&[0x03], true, to, from);
    }

    pub fn and(&mut self, to: u8, from: u8) {
        self.general(&[0x23], true, to, from);
    }

    pub fn multiply(&mut self, to: u8, from: impl Into<Operand>) {
        self.general(&[0x0F, 0xAF], true, to, from);
    }

    /// Divides `rax` by `rcx` with their signs, and overwrites `rdx`. Division by zero gives zero.
    pub fn divide(&mut self) {
        self.lea(RDX, at(RCX, 1));
        self.compare_number(RDX, 2);
        // The instruction traps on 0 and may on -1. For both, the product is the answer.
        let usual = self.jump(Some(Condition::NotBelow));
        self.multiply(RAX, RCX);
        let done = self.jump(None);
        self.land(usual);
        self.bytes.extend([0x48, 0x99]);
        self.general(&[0xF7], true, 7, RCX);
        self.land(done);
    }

    pub fn or(&mut self, to: u8, from: u8) {
        self.general(&[0x0B], true, to, from);
    }

    pub fn xor(&mut self, to: u8, from: u8) {
        self.general(&[0x33], true, to, from);
    }

    /// Shifts left, or else right with zeros.
    pub fn shift(&mut self, to: u8, is_left: bool, count: u8) {
        self.general(&[0xC1], true, 5 - u8::from(is_left), to);
        self.bytes.push(count);
    }

    pub fn scale(&mut self, to: u8, from: u8, factor: i32) {
        self.general(&[0x69], true, to, from);
        self.bytes.extend(factor.to_le_bytes());
    }

    pub fn compare(&mut self, first: u8, second: impl Into<Operand>) {
        self.general(&[0x3B], true, first, second);
    }

    pub fn move_if(&mut self, condition: Condition, to: u8, from: u8) {
        self.general(&[0x0F, 0x40 | condition as u8], true, to, from);
    }

    /// The position of the lowest set bit.
    pub fn lowest_bit(&mut self, to: u8, from: u8) {
        self.general(&[0x0F, 0xBC], false, to, from);
    }

    fn immediate(&mut self, extension: u8, to: Operand, value: i32) {
        self.general(&[0x81], true, extension, to);
        self.bytes.extend(value.to_le_bytes());
    }

    pub fn add_number(&mut self, to: impl Into<Operand>, value: i32) {
        self.immediate(0, to.into(), value);
    }

    pub fn or_number(&mut self, to: u8, value: i32) {
        self.immediate(1, to.into(), value);
    }

    pub fn xor_number(&mut self, to: u8, value: i32) {
        self.immediate(6, to.into(), value);
    }

    pub fn and_number(&mut self, to: u8, value: i32) {
        self.immediate(4, to.into(), value);
    }

    pub fn compare_number(&mut self, first: u8, value: i32) {
        self.immediate(7, first.into(), value);
    }

    pub fn push(&mut self, register: u8) {
        self.bytes.extend([0x40 | register >> 3, 0x50 | register & 7]);
    }

    pub fn pop(&mut self, register: u8) {
        self.bytes.extend([0x40 | register >> 3, 0x58 | register & 7]);
    }

    pub fn call_register(&mut self, register: u8) {
        self.general(&[0xFF], false, 2, register);
    }

    pub fn ret(&mut self) {
        self.bytes.push(0xC3);
    }

    pub fn zero_upper(&mut self) {
        self.bytes.extend([0xC5, 0xF8, 0x77]);
    }

    fn relative(&mut self, opcode: &[u8]) -> Jump {
        self.bytes.extend(opcode);
        self.bytes.extend([0; 4]);
        Jump(self.bytes.len())
    }

    /// A jump, always or on a condition, that is still to be aimed.
    pub fn jump(&mut self, condition: Option<Condition>) -> Jump {
        match condition {
            Some(condition) => self.relative(&[0x0F, 0x80 | condition as u8]),
            None => self.relative(&[0xE9]),
        }
    }

    pub fn aim(&mut self, Jump(end): Jump, target: usize) {
        self.bytes[end - 4..end].copy_from_slice(&(target.wrapping_sub(end) as u32).to_le_bytes());
    }

    /// Aims a jump at the next instruction.
    pub fn land(&mut self, jump: Jump) {
        self.aim(jump, self.bytes.len());
    }

    pub fn jump_to(&mut self, condition: Option<Condition>, target: usize) {
        let jump = self.jump(condition);
        self.aim(jump, target);
    }

    pub fn call(&mut self, target: usize) {
        let call = self.relative(&[0xE8]);
        self.aim(call, target);
    }
}

#[inline]
fn short_offset(offset: i32, unit: i32) -> Option<i8> {
    i8::try_from(offset >> unit.trailing_zeros()).ok().filter(|_| offset & (unit - 1) == 0)
}
