//! The encodings of the A64 instructions in use, from Arm's architecture reference manual.

/// Temporaries of one instruction of linear code.
pub const A: u8 = 9;
pub const B: u8 = 10;
pub const C: u8 = 11;
/// The assembler's own, for what does not fit in an instruction.
const FAR: u8 = 16;
pub const FRAME: u8 = 19;
pub const POOL: u8 = 20;
pub const POSITION: u8 = 21;
/// Points [`SPILL_REACH`] bytes below the frame, since long offsets cannot be negative.
pub const SPILLS: u8 = 22;
pub const SPILL_REACH: i32 = 1 << 15;
/// As a base or in an addition of a constant. Elsewhere this number is zero.
pub const SP: u8 = 31;

/// The instructions on two lanes of 64 bits. Clearing [`DOUBLE`] in a float's gives those on 32.
pub mod vector {
    pub const FADD: u32 = 0x4E60_D400;
    pub const FSUB: u32 = 0x4EE0_D400;
    pub const FMUL: u32 = 0x6E60_DC00;
    pub const FDIV: u32 = 0x6E60_FC00;
    pub const FMLA: u32 = 0x4E60_CC00;
    pub const FSQRT: u32 = 0x6EE1_F800;
    pub const FRINTN: u32 = 0x4E61_8800;
    pub const FRINTM: u32 = 0x4E61_9800;
    pub const FRINTP: u32 = 0x4EE1_8800;
    pub const FRINTZ: u32 = 0x4EE1_9800;
    pub const FCMEQ: u32 = 0x4E60_E400;
    pub const FCMGE: u32 = 0x6E60_E400;
    pub const FCMGT: u32 = 0x6EE0_E400;
    pub const ADD: u32 = 0x4EE0_8400;
    pub const SUB: u32 = 0x6EE0_8400;
    pub const NEG: u32 = 0x6EE0_B800;
    pub const USHL: u32 = 0x6EE0_4400;
    pub const CMEQ: u32 = 0x6EE0_8C00;
    pub const CMGE: u32 = 0x4EE0_3C00;
    pub const CMGT: u32 = 0x4EE0_3400;
    pub const CMHI: u32 = 0x6EE0_3400;
    pub const AND: u32 = 0x4E20_1C00;
    pub const ORR: u32 = 0x4EA0_1C00;
    pub const EOR: u32 = 0x6E20_1C00;
    pub const NOT: u32 = 0x6E20_5800;
    /// Selects by the bits of the register that it writes.
    pub const BSL: u32 = 0x6E60_1C00;
    /// These write the bits at which their last operand is true, and false.
    pub const BIT: u32 = 0x6EA0_1C00;
    pub const BIF: u32 = 0x6EE0_1C00;
    pub const SCVTF: u32 = 0x4E61_D800;
    pub const FCVTZS: u32 = 0x4EE1_B800;
    pub const FCVTL: u32 = 0x0E61_7800;
    pub const FCVTN: u32 = 0x0E61_6800;
    /// These put the low halves of the lanes side by side, and back.
    pub const XTN: u32 = 0x0EA1_2800;
    pub const UXTL: u32 = 0x2F20_A400;
    /// From a general register to both lanes.
    pub const DUP: u32 = 0x4E08_0C00;
}

/// The instructions on one float.
pub mod scalar {
    pub const FADD: u32 = 0x1E60_2800;
    pub const FSUB: u32 = 0x1E60_3800;
    pub const FMUL: u32 = 0x1E60_0800;
    pub const FDIV: u32 = 0x1E60_1800;
    /// The term's register goes in at bit 10.
    pub const FMADD: u32 = 0x1F40_0000;
    pub const FSQRT: u32 = 0x1E61_C000;
    pub const FRINTN: u32 = 0x1E64_4000;
    pub const FRINTM: u32 = 0x1E65_4000;
    pub const FRINTP: u32 = 0x1E64_C000;
    pub const FRINTZ: u32 = 0x1E65_C000;
}

pub const DOUBLE: u32 = 1 << 22;

/// On general registers. The last operand of a sum is shifted left by the number at bit 10.
pub const ADD: u32 = 0x8B00_0000;
pub const SUB: u32 = 0xCB00_0000;
pub const MUL: u32 = 0x9B00_7C00;
pub const SDIV: u32 = 0x9AC0_0C00;
pub const AND: u32 = 0x8A00_0000;
pub const ORR: u32 = 0xAA00_0000;
pub const EOR: u32 = 0xCA00_0000;
pub const LSL: u32 = 0x9AC0_2000;
pub const LSR: u32 = 0x9AC0_2400;
/// The first operand if the last comparison found less, or equality, and otherwise the second.
pub const SELECT_LESS: u32 = 0x9A80_B000;
pub const SELECT_EQUAL: u32 = 0x9A80_0000;
/// Shifts right by 63.
pub const SIGN: u32 = 0xD37F_FC00;

/// A register with the bytes of it that go to memory or come from there.
#[derive(Clone, Copy)]
pub enum Data {
    General(u8, u8),
    Vector(u8, u8),
}

/// A base register and an offset in bytes.
pub type Address = (u8, i32);

#[derive(Clone, Copy)]
pub enum Condition {
    Zero(u8),
    NotZero(u8),
    NotNegative(u8),
    NotLess(u8, u8),
    /// The same without signs.
    NotBelow(u8, u8),
}

/// A jump that has no target yet.
#[must_use]
pub struct Jump(usize);

#[derive(Default)]
pub struct Assembler {
    pub words: Vec<u32>,
}

impl Assembler {
    /// Any instruction with up to three registers in the usual places.
    #[inline]
    pub fn op(&mut self, opcode: u32, to: u8, first: u8, second: u8) {
        self.words.push(opcode | u32::from(second) << 16 | u32::from(first) << 5 | u32::from(to));
    }

    pub fn number(&mut self, to: u8, value: i64) {
        let (mut opcode, blank) = if value < 0 { (0x9280_0000, 0xFFFF) } else { (0xD280_0000, 0) };
        for k in 0..4 {
            let piece = (value >> (16 * k)) as u32 & 0xFFFF;
            if k == 0 || piece != blank {
                self.op(
                    opcode | k << 21 | (if k == 0 { piece ^ blank } else { piece }) << 5,
                    to,
                    0,
                    0,
                );
                opcode = 0xF280_0000;
            }
        }
    }

    /// Either register may be [`SP`], if the value is below 2²⁴.
    pub fn add_number(&mut self, to: u8, mut from: u8, value: i32) {
        let (opcode, size) =
            (if value < 0 { 0xD100_0000 } else { 0x9100_0000 }, value.unsigned_abs());
        if size >> 24 != 0 {
            self.number(FAR, value.into());
            return self.op(ADD, to, from, FAR);
        }
        if size >> 12 != 0 {
            self.op(opcode | 1 << 22 | size >> 12 << 10, to, from, 0);
            from = to;
        }
        if size & 0xFFF != 0 || from != to {
            self.op(opcode | (size & 0xFFF) << 10, to, from, 0);
        }
    }

    pub fn copy(&mut self, to: u8, from: u8) {
        self.add_number(to, from, 0);
    }

    fn transfer(&mut self, is_load: bool, data: Data, (base, offset): Address) {
        let (register, bytes, bank) = match data {
            Data::General(register, bytes) => (register, bytes, 0),
            Data::Vector(register, bytes) => {
                (register, bytes, 1 << 26 | u32::from(bytes == 16) << 23)
            }
        };
        let opcode = 0x3800_0000 | (bytes.ilog2() & 3) << 30 | bank | u32::from(is_load) << 22;
        let (base, offset) = match (base, offset) {
            (FRAME, ..0) if offset >= -SPILL_REACH => (SPILLS, offset + SPILL_REACH),
            other => other,
        };
        let (scaled, is_aligned) = (offset >> bytes.ilog2(), offset % i32::from(bytes) == 0);
        if is_aligned && (0..4096).contains(&scaled) {
            self.op(opcode | 1 << 24 | (scaled as u32) << 10, register, base, 0);
        } else if (-256..256).contains(&offset) {
            self.op(opcode | (offset as u32 & 0x1FF) << 12, register, base, 0);
        } else {
            let near = if is_aligned { offset & 0xFFF } else { 0 };
            self.add_number(FAR, base, offset - near);
            self.transfer(is_load, data, (FAR, near));
        }
    }

    /// The rest of the register becomes zero.
    pub fn load(&mut self, to: Data, from: Address) {
        self.transfer(true, to, from);
    }

    pub fn store(&mut self, to: Address, from: Data) {
        self.transfer(false, from, to);
    }

    pub fn load_word(&mut self, to: u8, from: Address) {
        self.load(Data::General(to, 8), from);
    }

    pub fn store_word(&mut self, to: Address, from: u8) {
        self.store(to, Data::General(from, 8));
    }

    pub fn read_lane(&mut self, to: u8, from: u8, lane: u8) {
        self.op(0x4E08_3C00 | u32::from(lane) << 20, to, from, 0);
    }

    pub fn write_lane(&mut self, to: u8, lane: u8, from: u8) {
        self.op(0x4E08_1C00 | u32::from(lane) << 20, to, from, 0);
    }

    /// Starts a function with the frame record that debuggers, and Apple's rules, ask for.
    pub fn enter(&mut self) {
        self.words.push(0xA9BF_7BFD);
        self.copy(29, SP);
    }

    pub fn leave(&mut self) {
        self.words.extend([0xA8C1_7BFD, 0xD65F_03C0]);
    }

    pub fn compare(&mut self, first: u8, second: u8) {
        self.op(0xEB00_0000, 31, first, second);
    }

    fn branch(&mut self, opcode: u32, target: usize) {
        self.words.push(opcode | target.wrapping_sub(self.words.len()) as u32 & 0x03FF_FFFF);
    }

    /// A conditional branch reaches too short a way, so the opposite one skips a plain branch.
    pub fn jump_to(&mut self, condition: Option<Condition>, target: usize) {
        const SKIP: u32 = 2 << 5;
        match condition {
            None => {}
            Some(Condition::Zero(register)) => self.op(0xB500_0000 | SKIP, register, 0, 0),
            Some(Condition::NotZero(register)) => self.op(0xB400_0000 | SKIP, register, 0, 0),
            Some(Condition::NotNegative(register)) => self.op(0xB7F8_0000 | SKIP, register, 0, 0),
            Some(Condition::NotLess(first, second)) => {
                self.compare(first, second);
                self.words.push(0x5400_000B | SKIP);
            }
            Some(Condition::NotBelow(first, second)) => {
                self.compare(first, second);
                self.words.push(0x5400_0003 | SKIP);
            }
        }
        self.branch(0x1400_0000, target);
    }

    pub fn jump(&mut self, condition: Condition) -> Jump {
        self.jump_to(Some(condition), 0);
        Jump(self.words.len() - 1)
    }

    pub fn land(&mut self, Jump(at): Jump) {
        self.words[at] = 0x1400_0000 | (self.words.len() - at) as u32 & 0x03FF_FFFF;
    }

    pub fn call(&mut self, target: usize) {
        self.branch(0x9400_0000, target);
    }

    pub fn call_register(&mut self, register: u8) {
        self.op(0xD63F_0000, 0, register, 0);
    }
}
