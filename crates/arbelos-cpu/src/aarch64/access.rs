//! Loads and stores: whole vectors where the lanes' elements are adjacent, and else lane by lane.

use arbelos_ir::{Op, Write};

use super::arithmetic::float;
use super::encode::*;
use super::{Emitter, Output, SCRATCH};
use crate::linear::{Access, Spacing, V};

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
    /// Whether one instruction moves all lanes.
    fn is_whole(&self, Located { spacing, size, mask, .. }: Located) -> bool {
        size == 8 && (spacing == Ok(8) && mask.is_none() || spacing.is_ok() && self.lanes == 1)
    }

    /// `each` gets an active lane and its element, and may overwrite [`A`].
    fn each_active_lane(&mut self, located: Located, each: impl Fn(&mut Assembler, u8, Address)) {
        let (asm, Located { base, offset, spacing, mask, .. }) = (&mut self.asm, located);
        for lane in 0..self.lanes {
            let skip = mask.map(|mask| {
                asm.read_lane(A, mask, lane);
                asm.jump(Condition::Zero(A))
            });
            match spacing {
                Ok(stride) if lane == 0 || stride == 0 => each(asm, lane, (base, offset)),
                Ok(stride) => {
                    asm.add_number(B, base, stride);
                    each(asm, lane, (B, offset));
                }
                Err(offsets) => {
                    asm.read_lane(B, offsets, lane);
                    asm.op(ADD, B, base, B);
                    each(asm, lane, (B, offset));
                }
            }
            skip.into_iter().for_each(|skip| asm.land(skip));
        }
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
        let located = self.locate(access);
        // The result shares no register with an operand, which the second lane still needs.
        let to = self.registers.define(&mut self.out);
        if self.out.is_whole(located) {
            return self.out.load(to, (located.base, located.offset));
        }
        self.out.asm.op(vector::EOR, to, to, to);
        self.out.each_active_lane(located, |asm, lane, element| {
            asm.load(Data::General(A, located.size), element);
            asm.write_lane(to, lane, A);
        });
    }

    pub(super) fn store(&mut self, access: Access, value: V) {
        let (located, from) = (self.locate(access), self.register(value));
        if self.out.is_whole(located) {
            return self.out.store((located.base, located.offset), from);
        }
        self.out.each_active_lane(located, |asm, lane, element| {
            asm.read_lane(A, from, lane);
            asm.store(element, Data::General(A, located.size));
        });
    }

    /// Makes the pending writes in the order of the instances, as one lane alone would.
    pub(super) fn commit(&mut self) {
        let asm = &mut self.out.asm;
        for lane in (0..8 * i32::from(self.out.lanes)).step_by(8) {
            for write in &self.code.pending {
                let (size, element, value) =
                    (write.element.size() as u8, (B, 0), (FRAME, write.values + lane));
                asm.load_word(A, (FRAME, write.offsets + lane));
                asm.load_word(B, (FRAME, write.pointer));
                asm.op(ADD, B, B, A);
                if let (Write::Add, Some(add)) = (write.mode, float(Op::Add, write.element, 1)) {
                    let [sum, term] = SCRATCH.map(|register| Data::Vector(register, size));
                    asm.load(sum, element);
                    asm.load(term, value);
                    asm.op(add, SCRATCH[0], SCRATCH[0], SCRATCH[1]);
                    asm.store(element, sum);
                    continue;
                }
                asm.load_word(A, value);
                if write.mode == Write::Add {
                    asm.load_word(C, element);
                    asm.op(ADD, A, A, C);
                }
                asm.store(element, Data::General(A, size));
            }
        }
    }
}
