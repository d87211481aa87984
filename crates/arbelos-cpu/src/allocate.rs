//! Register allocation in the same pass as emission: when registers run out, the value whose next
//! use is furthest away goes to memory.

use crate::linear::{Code, Inst, Routine, V};

/// A kind of register.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Bank {
    Lanes,
    Numbers,
}

/// Where a value is when it is not in a register.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SpillSlot {
    Nowhere,
    /// At this offset in the frame. Those below zero are the allocator's own.
    Frame(i32),
    /// At this offset among the constants.
    Pool(i32),
    /// In the register that a loop's variable is pinned to.
    Pinned(u8),
}

/// The moves that an allocator needs from an emitter.
pub(crate) trait Mover {
    fn spill(&mut self, bank: Bank, register: u8, offset: i32);
    fn reload(&mut self, bank: Bank, register: u8, spill_slot: SpillSlot);
}

const NEVER: u32 = u32::MAX;
const NO_REGISTER: u8 = u8::MAX;

#[derive(Clone, Copy)]
struct State {
    next_use: u32,
    spill_slot: SpillSlot,
    register: u8,
    bank: Bank,
}

#[derive(Clone, Copy)]
struct File {
    holds: [V; 32],
    /// The next use of what each register holds.
    wanted: [u32; 32],
    usable: u32,
    free: u32,
    /// In use by the current instruction.
    locked: u32,
}

impl File {
    fn occupied(&self) -> impl Iterator<Item = u8> + use<> {
        registers(self.usable & !self.free)
    }
}

fn registers(mut set: u32) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let register = (set != 0).then(|| set.trailing_zeros() as u8);
        set &= set.wrapping_sub(1);
        register
    })
}

pub(crate) struct Allocator {
    values: Vec<State>,
    files: [File; 2],
    /// For each operand of each live instruction, last first: the use after that one.
    later_uses: Vec<u32>,
    /// The current instruction's operands, each with its use after this.
    operands: Vec<(V, u32)>,
    /// Values whose last use is inside a loop that they were defined before, by that loop's end.
    outlasting: Vec<(u32, V)>,
    /// The registers at the start of each open conditional block, and the spills made before it.
    blocks: Vec<([File; 2], usize)>,
    block_spills: Vec<V>,
    /// The values that are in registers at the head of the innermost loop.
    held: Vec<(V, u8)>,
    /// That loop's variables that have a register to themselves, with their places in the frame.
    pinned: Vec<(Bank, u8, i32)>,
    free_slots: Vec<i32>,
    slot_bytes: i32,
    /// The lowest offset of the frame in use.
    pub floor: i32,
    position: u32,
}

impl Allocator {
    /// Prepares for one routine. `usable` has a bit for each register of each bank, and spills go
    /// below `floor`.
    pub fn new(code: &Code, routine: &Routine, usable: [u32; 2], floor: i32) -> Allocator {
        let (insts, slot_bytes) = (&routine.insts, 8 * routine.lanes as i32);
        let bank = |inst: &Inst| if inst.is_number() { Bank::Numbers } else { Bank::Lanes };
        let state = |inst| State {
            next_use: NEVER,
            spill_slot: SpillSlot::Nowhere,
            register: NO_REGISTER,
            bank: bank(inst),
        };
        let mut values: Vec<State> = insts.iter().map(state).collect();
        let (mut open, mut starts) = (Vec::new(), Vec::new());
        for (position, inst) in insts.iter().enumerate() {
            match inst {
                Inst::Loop(_) => open.push(position as u32),
                Inst::Repeat(_) => starts.extend(open.pop()),
                _ => {}
            }
        }
        let (mut later_uses, mut outlasting) = (Vec::with_capacity(2 * insts.len()), Vec::new());
        let mut loops: Vec<(u32, u32)> = Vec::new();
        for (position, inst) in insts.iter().enumerate().rev() {
            match inst {
                Inst::Repeat(_) => loops.extend(starts.pop().map(|start| (start, position as u32))),
                Inst::Loop(_) => drop(loops.pop()),
                _ if inst.is_pure() && values[position].next_use == NEVER => continue,
                _ => {}
            }
            let mark = later_uses.len();
            code.operands(inst, |value| {
                let state = &mut values[value.0 as usize];
                if let Some(&(_, end)) =
                    loops.iter().find(|(start, _)| state.next_use == NEVER && *start > value.0)
                {
                    state.next_use = end;
                    outlasting.push((end, value));
                }
                later_uses.push(state.next_use);
            });
            later_uses[mark..].reverse();
            code.operands(inst, |value| values[value.0 as usize].next_use = position as u32);
        }
        outlasting.sort_unstable_by_key(|&(end, _)| std::cmp::Reverse(end));
        Allocator {
            values,
            files: usable.map(|usable| File {
                holds: [V(0); 32],
                wanted: [0; 32],
                usable,
                free: usable,
                locked: 0,
            }),
            later_uses,
            operands: Vec::new(),
            outlasting,
            blocks: Vec::new(),
            block_spills: Vec::new(),
            held: Vec::new(),
            pinned: Vec::new(),
            free_slots: Vec::new(),
            slot_bytes,
            floor: floor & -slot_bytes,
            position: 0,
        }
    }

    /// Moves on to an instruction. Returns false if nothing needs it.
    #[inline]
    pub fn begin(&mut self, code: &Code, position: usize, inst: &Inst) -> bool {
        if inst.is_pure() && self.values[position].next_use == NEVER {
            return false;
        }
        self.position = position as u32;
        self.files.iter_mut().for_each(|file| file.locked = 0);
        code.operands(inst, |value| {
            self.operands.push((value, self.later_uses.pop().unwrap_or(NEVER)))
        });
        true
    }

    /// Says that the current instruction's value is already in memory.
    pub fn define_at(&mut self, spill_slot: SpillSlot) {
        self.values[self.position as usize].spill_slot = spill_slot;
    }

    /// The register of the variable at this place in the frame, if it is pinned.
    #[inline]
    pub fn pinned(&self, offset: i32) -> Option<u8> {
        self.pinned.iter().find(|each| each.2 == offset).map(|each| each.1)
    }

    /// Says that the current instruction's value is what this place in the frame holds.
    #[inline]
    pub fn define_as_variable(&mut self, offset: i32) {
        self.define_at(self.pinned(offset).map_or(SpillSlot::Frame(offset), SpillSlot::Pinned));
    }

    /// A register for the current instruction's value. It may be an operand's, once they are released.
    #[inline]
    pub fn define(&mut self, mover: &mut impl Mover) -> u8 {
        let value = V(self.position);
        let register = self.vacate(self.values[value.0 as usize].bank, mover);
        self.occupy(value, register);
        register
    }

    /// Makes sure that a vector register is free, or will be once the operands are released.
    #[inline]
    pub fn make_room(&mut self, mover: &mut impl Mover) {
        if !self.operands.iter().any(|&(value, later)| later == NEVER && self.has_register(value)) {
            self.vacate(Bank::Lanes, mover);
        }
    }

    /// Gives the current instruction's value the register of an operand that was released dead.
    pub fn define_in(&mut self, register: u8) {
        self.occupy(V(self.position), register);
    }

    #[inline]
    fn occupy(&mut self, value: V, register: u8) {
        let state = &mut self.values[value.0 as usize];
        let file = &mut self.files[state.bank as usize];
        state.register = register;
        (file.holds[register as usize], file.wanted[register as usize]) = (value, state.next_use);
        file.free &= !(1 << register);
        file.locked |= 1 << register;
    }

    #[inline]
    fn vacate(&mut self, bank: Bank, mover: &mut impl Mover) -> u8 {
        let file = &self.files[bank as usize];
        if file.free != 0 {
            return file.free.trailing_zeros() as u8;
        }
        let distance =
            |k: usize| if (file.usable & !file.locked) >> k & 1 == 1 { file.wanted[k] } else { 0 };
        let furthest = (0..32).map(distance).max().unwrap_or(0);
        let register = (0..32).position(|k| distance(k) == furthest).unwrap_or(0) as u8;
        self.evict(bank, register, mover);
        register
    }

    fn evict(&mut self, bank: Bank, register: u8, mover: &mut impl Mover) {
        let file = &mut self.files[bank as usize];
        let value = file.holds[register as usize];
        let state = &mut self.values[value.0 as usize];
        file.free |= 1 << register;
        state.register = NO_REGISTER;
        if state.spill_slot == SpillSlot::Nowhere {
            let offset = self.free_slots.pop().unwrap_or_else(|| {
                self.floor -= self.slot_bytes;
                self.floor
            });
            state.spill_slot = SpillSlot::Frame(offset);
            mover.spill(bank, register, offset);
            if !self.blocks.is_empty() {
                self.block_spills.push(value);
            }
        }
    }

    /// An operand's register, loading it if need be.
    #[inline]
    pub fn register(&mut self, value: V, mover: &mut impl Mover) -> u8 {
        let State { register, bank, spill_slot, .. } = self.values[value.0 as usize];
        if register != NO_REGISTER {
            self.files[bank as usize].locked |= 1 << register;
            return register;
        }
        let register = self.vacate(bank, mover);
        mover.reload(bank, register, spill_slot);
        self.occupy(value, register);
        register
    }

    /// Where an operand is in memory, if it has no register and is not worth one.
    #[inline]
    pub fn in_memory(&self, value: V) -> Option<SpillSlot> {
        /// A value needed again within this many instructions is worth a register.
        const SOON: u32 = 24;
        let state = &self.values[value.0 as usize];
        (state.register == NO_REGISTER && self.later_use(value) - self.position > SOON)
            .then_some(state.spill_slot)
    }

    #[inline]
    pub fn has_register(&self, value: V) -> bool {
        self.values[value.0 as usize].register != NO_REGISTER
    }

    #[inline]
    fn later_use(&self, value: V) -> u32 {
        self.operands.iter().find(|operand| operand.0 == value).map_or(NEVER, |operand| operand.1)
    }

    /// Whether the current instruction is the last to use an operand.
    pub fn dies(&self, value: V) -> bool {
        self.later_use(value) == NEVER
    }

    /// Frees the registers and slots of the operands that are not used again.
    #[inline]
    pub fn release(&mut self) {
        while let Some((value, later)) = self.operands.pop() {
            let state = &mut self.values[value.0 as usize];
            state.next_use = later;
            if later == NEVER {
                self.forget(value);
            } else if state.register != NO_REGISTER {
                self.files[state.bank as usize].wanted[state.register as usize] = later;
            }
        }
    }

    #[inline]
    fn forget(&mut self, value: V) {
        let state = &mut self.values[value.0 as usize];
        if state.register != NO_REGISTER {
            self.files[state.bank as usize].free |= 1 << state.register;
        }
        if let SpillSlot::Frame(offset @ ..0) = state.spill_slot {
            self.free_slots.push(offset);
        }
        (state.register, state.spill_slot, state.next_use) =
            (NO_REGISTER, SpillSlot::Nowhere, NEVER);
    }

    /// Empties every register, as a loop's head and a call need.
    pub fn flush(&mut self, mover: &mut impl Mover) {
        for bank in [Bank::Lanes, Bank::Numbers] {
            self.files[bank as usize]
                .occupied()
                .for_each(|register| self.evict(bank, register, mover));
        }
    }

    /// Takes a register out of use, and loads a variable into it.
    fn pin(&mut self, bank: Bank, offset: i32, mover: &mut impl Mover) {
        let file = &mut self.files[bank as usize];
        let register = file.usable.ilog2() as u8;
        file.usable &= !(1 << register);
        file.free &= !(1 << register);
        mover.reload(bank, register, SpillSlot::Frame(offset));
        self.pinned.push((bank, register, offset));
    }

    /// Puts the pinned variables back into the frame, where a loop's exits have arrived.
    pub fn unpin(&mut self, mover: &mut impl Mover) {
        for (bank, register, offset) in self.pinned.drain(..) {
            mover.spill(bank, register, offset);
            self.files[bank as usize].usable |= 1 << register;
            self.files[bank as usize].free |= 1 << register;
        }
    }

    /// Starts a loop, with everything in memory. A short innermost one pins its variables, and
    /// keeps a few of its invariants in registers.
    pub fn enter_loop(
        &mut self,
        code: &Code,
        entry: u32,
        following: &[Inst],
        mover: &mut impl Mover,
    ) {
        const SHORT: usize = 300;
        const MAX_HELD: u32 = 5;
        const MAX_PINNED_NUMBERS: usize = 3;
        self.flush(mover);
        let is_control =
            |inst: &Inst| matches!(inst, Inst::Loop(_) | Inst::Repeat(_) | Inst::Call(_));
        let end = following.iter().take(SHORT).position(is_control);
        let Some(end) = end.filter(|&end| matches!(following[end], Inst::Repeat(_))) else {
            return;
        };
        let variables = &code.loops[entry as usize];
        let numbers = variables.numbers.iter().take(MAX_PINNED_NUMBERS);
        numbers.for_each(|&offset| self.pin(Bank::Numbers, offset, mover));
        // Each carry also takes a register for its next value.
        if 3 * variables.lanes.len() as u32 <= self.files[0].usable.count_ones() {
            variables.lanes.iter().for_each(|&offset| self.pin(Bank::Lanes, offset, mover));
        }
        for inst in &following[..end] {
            code.operands(inst, |value| {
                let State { next_use, bank, register, .. } = self.values[value.0 as usize];
                let is_invariant = value.0 < self.position && next_use != NEVER;
                let held = self.files[bank as usize].locked.count_ones();
                if is_invariant && register == NO_REGISTER && held < MAX_HELD {
                    let register = self.register(value, mover);
                    self.held.push((value, register));
                }
            });
        }
    }

    /// Ends a loop's body. What is still live was sent to memory at its head, so none is spilled.
    pub fn leave_loop(&mut self, mover: &mut impl Mover) {
        for (value, register) in self.held.drain(..) {
            let state = self.values[value.0 as usize];
            if state.register != register {
                mover.reload(state.bank, register, state.spill_slot);
            }
        }
        while let Some((_, value)) = self.outlasting.pop_if(|(end, _)| *end == self.position) {
            self.forget(value);
        }
        self.flush(mover);
    }

    /// Starts a block that may be skipped.
    pub fn enter_block(&mut self) {
        self.blocks.push((self.files, self.block_spills.len()));
    }

    /// Ends such a block by putting the registers back as they were, so skipping it costs nothing.
    pub fn leave_block(&mut self, mover: &mut impl Mover) {
        let Some((before, mark)) = self.blocks.pop() else { return };
        for (bank, before) in [Bank::Lanes, Bank::Numbers].into_iter().zip(before) {
            let now = self.files[bank as usize];
            now.occupied().for_each(|register| {
                self.values[now.holds[register as usize].0 as usize].register = NO_REGISTER
            });
            self.files[bank as usize].free = now.usable;
            for register in before.occupied() {
                let value = before.holds[register as usize];
                let state = self.values[value.0 as usize];
                if state.next_use == NEVER {
                    continue;
                }
                if now.free >> register & 1 == 1 || now.holds[register as usize] != value {
                    mover.reload(bank, register, state.spill_slot);
                }
                self.occupy(value, register);
            }
        }
        // A run that skipped the block did not make its spills.
        for value in self.block_spills.drain(mark..) {
            if let SpillSlot::Frame(offset) =
                std::mem::replace(&mut self.values[value.0 as usize].spill_slot, SpillSlot::Nowhere)
            {
                self.free_slots.push(offset);
            }
        }
    }
}
