//! Loads and stores: whole vectors where the lanes' elements are adjacent, and else piece by piece.

use arbelos_ir::{Element, Write};

use super::encode::*;
use super::{Emitter, Output, SCRATCH};
use crate::linear::{Access, Spacing, V, frame};

/// An access with its operands in registers.
#[derive(Clone, Copy)]
struct Located {
    base: u8,
    offset: i32,
    /// The stride in bytes, or the register of the offsets.
    spacing: Result<i32, u8>,
    size: u8,
    mask: Option<u8>,
}

impl Output {
    /// Sets mask register 1 to the lanes of `mask`, or to all eight.
    fn choose_lanes(&mut self, mask: Option<u8>) {
        let Some(mask) = mask else {
            self.asm.number(RAX, 0xFF);
            return self.asm.vector(KMOVW, 16, 1, 0, RAX);
        };
        self.op(PMOVQ2M, 1, 0, mask);
    }
}

impl Emitter<'_> {
    fn locate(&mut self, Access { base, offset, spacing, size, mask }: Access) -> Located {
        let spacing = match spacing {
            Spacing::Stride(stride) => Ok(stride),
            Spacing::Scattered(offsets) => Err(self.register(offsets)),
        };
        let base = base.map_or(FRAME, |base| self.register(base));
        Located { base, offset, spacing, size, mask: mask.map(|mask| self.register(mask)) }
    }

    pub(super) fn load(&mut self, access: Access) {
        let located @ Located { base, offset, spacing, size, mask } = self.locate(access);
        // The result shares no register with an operand, as a gather demands.
        let to = self.registers.define(&mut self.out);
        let (out, first) = (&mut self.out, at(base, offset));
        match (out.lanes, spacing, size, mask) {
            (1, Ok(_), 8, _) | (_, Ok(8), 8, None) => out.load(to, first),
            (1, Ok(_), 4, _) => out.op(MOVSS, to, 0, first),
            (2.., Ok(4), 4, None) => out.op(PMOVZXDQ, to, 0, first),
            (2.., Ok(1), 1, None) => out.op(PMOVZXBQ, to, 0, first),
            (_, Ok(0), 8, _) => out.op(BROADCASTSD, to, 0, first),
            (lanes, Ok(0), ..) | (lanes @ 1, Ok(_), ..) => {
                out.asm.load(size, RAX, first);
                out.asm.vector(MOVQ, 16, to, 0, RAX);
                if lanes > 1 {
                    out.op(BROADCASTSD, to, 0, to);
                }
            }
            (4, Ok(8), 8, Some(mask)) => out.op(MASKMOVPD, to, mask, first),
            (8, Ok(8), 8, Some(mask)) => {
                out.op(PMOVQ2M, 1, 0, mask);
                out.op(XORPD, to, to, to);
                out.asm.masked(MOVUPD, 64, to, 0, first, 1);
            }
            (lanes, Ok(stride), 8, None) => {
                for pair in 0..lanes as u8 / 2 {
                    let (piece, offset) = (
                        if pair == 0 { to } else { SCRATCH[0] },
                        offset + 2 * i32::from(pair) * stride,
                    );
                    out.asm.vector(MOVSD, 16, piece, 0, at(base, offset));
                    out.asm.vector(MOVHPD, 16, piece, piece, at(base, offset + stride));
                    if pair > 0 {
                        out.op_with(INSERT128, to, to, piece, pair);
                    }
                }
            }
            (lanes @ 2.., Err(offsets), 8, _) => {
                out.op(XORPD, to, to, to);
                // A gather clears its mask as it goes.
                match (lanes, mask) {
                    (8, _) => out.choose_lanes(mask),
                    (_, Some(mask)) => out.copy(SCRATCH[0], mask),
                    (_, None) => out.op(PCMPEQQ, SCRATCH[0], SCRATCH[0], SCRATCH[0]),
                }
                let (second, mask) = if lanes == 8 { (0, 1) } else { (SCRATCH[0], 0) };
                out.asm.masked(
                    GATHERQPD,
                    out.len,
                    to,
                    second,
                    indexed(base, offsets, 0, offset),
                    mask,
                );
            }
            _ => {
                self.each_active_lane(located, |asm, element, word| {
                    asm.load(size, RDX, element);
                    asm.store(8, word, RDX);
                });
                self.out.load(to, at(FRAME, frame::SCRATCH[0]));
            }
        }
    }

    pub(super) fn store(&mut self, access: Access, value: V) {
        let located @ Located { base, offset, spacing, size, mask } = self.locate(access);
        let from = self.register(value);
        let (out, first) = (&mut self.out, at(base, offset));
        match (out.lanes, spacing, size, mask) {
            (1, Ok(_), 8, _) | (_, Ok(8), 8, None) => out.store(first, from),
            (1, Ok(_), 4, _) => out.op(MOVSS_STORE, from, 0, first),
            (1, Ok(_), ..) => {
                out.asm.vector(MOVQ_STORE, 16, from, 0, RAX);
                out.asm.store(size, first, RAX);
            }
            (8, Ok(1), 1, None) => out.op(PMOVQB_STORE, from, 0, first),
            (4, Ok(1), 1, None) => {
                self.narrow(SCRATCH[0], from);
                for opcode in [PACKSSDW, PACKUSWB] {
                    self.out.asm.vector(opcode, 16, SCRATCH[0], SCRATCH[0], SCRATCH[0]);
                }
                self.out.asm.vector(MOVSS_STORE, 16, SCRATCH[0], 0, first);
            }
            (2.., Ok(4), 4, None) => {
                self.narrow(SCRATCH[0], from);
                self.out.asm.vector(MOVUPD_STORE, self.out.len / 2, SCRATCH[0], 0, first);
            }
            (8, Ok(8), 8, Some(mask)) => {
                out.op(PMOVQ2M, 1, 0, mask);
                out.asm.masked(MOVUPD_STORE, 64, from, 0, first, 1);
            }
            (4, Ok(8), 8, Some(mask)) => out.op(MASKMOVPD_STORE, from, mask, first),
            (lanes, Ok(stride), 8, None) => {
                for pair in 0..lanes as u8 / 2 {
                    let (piece, offset) = (
                        if pair == 0 { from } else { SCRATCH[0] },
                        offset + 2 * i32::from(pair) * stride,
                    );
                    if pair > 0 {
                        out.op_with(EXTRACT128, from, 0, piece, pair);
                    }
                    out.asm.vector(MOVSD_STORE, 16, piece, 0, at(base, offset));
                    out.asm.vector(MOVHPD_STORE, 16, piece, 0, at(base, offset + stride));
                }
            }
            (8, Err(offsets), 8, _) => {
                out.choose_lanes(mask);
                out.asm.masked(SCATTERQPD, 64, from, 0, indexed(base, offsets, 0, offset), 1);
            }
            _ => {
                out.store(at(FRAME, frame::SCRATCH[0]), from);
                self.each_active_lane(located, |asm, element, word| {
                    asm.load(8, RCX, word);
                    asm.store(size, element, RCX);
                });
            }
        }
    }

    /// A loop over the active lanes. `each` gets the lane's element and its word of the first
    /// scratch vector, and may overwrite `rcx` and `rdx`.
    fn each_active_lane(
        &mut self,
        located: Located,
        each: impl FnOnce(&mut Assembler, Operand, Operand),
    ) {
        if let Err(offsets) = located.spacing {
            self.out.store(at(FRAME, frame::SCRATCH[1]), offsets);
        }
        match located.mask {
            Some(mask) => self.out.test(mask),
            None => self.out.asm.number(RAX, (1 << self.out.lanes) - 1),
        }
        let asm = &mut self.out.asm;
        let head = asm.bytes.len();
        asm.lowest_bit(RCX, RAX);
        match located.spacing {
            Ok(stride) => asm.scale(RDX, RCX, stride),
            Err(_) => asm.load(8, RDX, indexed(FRAME, RCX, 3, frame::SCRATCH[1])),
        }
        each(
            asm,
            indexed(located.base, RDX, 0, located.offset),
            indexed(FRAME, RCX, 3, frame::SCRATCH[0]),
        );
        asm.lea(RCX, at(RAX, -1));
        asm.and(RAX, RCX);
        asm.jump_to(Some(Condition::NotZero), head);
    }

    /// Makes the pending writes in the order of the instances, as one lane alone would.
    pub(super) fn commit(&mut self) {
        let asm = &mut self.out.asm;
        asm.number(RCX, 0);
        let head = asm.bytes.len();
        for write in &self.code.pending {
            let (element, value) = (at(RDX, 0), indexed(FRAME, RCX, 3, write.values));
            asm.load(8, RDX, indexed(FRAME, RCX, 3, write.offsets));
            asm.add(RDX, at(FRAME, write.pointer));
            if write.mode == Write::Add && write.element.is_float() {
                let double = write.element == Element::F64;
                asm.vector(if double { MOVSD } else { MOVSS }, 16, SCRATCH[0], 0, element);
                asm.vector(
                    Floats { double, packed: false }.arithmetic(Floats::ADD),
                    16,
                    SCRATCH[0],
                    SCRATCH[0],
                    value,
                );
                asm.vector(
                    if double { MOVSD_STORE } else { MOVSS_STORE },
                    16,
                    SCRATCH[0],
                    0,
                    element,
                );
                continue;
            }
            asm.load(8, RAX, value);
            if write.mode == Write::Add {
                asm.add(RAX, element);
            }
            asm.store(write.element.size() as u8, element, RAX);
        }
        asm.add_number(RCX, 1);
        asm.compare_number(RCX, self.out.lanes as i32);
        asm.jump_to(Some(Condition::Less), head);
    }
}
