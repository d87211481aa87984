//! Linear code: what lowering makes of a kernel, and all that an emitter has to know.
//!
//! A value is either *lanes*, one 64-bit word per instance, or a single *number* in a general
//! register. In lanes a condition is all ones or all zeros, and an `f32` is the low half of its
//! word. A value defined inside a loop or a conditional block is not used after it; the frame
//! carries results out. Each routine has its own number of lanes.

use arbelos_ir::{Buffer, Element, Fault, Op, Site, Write};

/// The position of an instruction, which names its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct V(pub u32);

/// Byte offsets into a kernel's frame. Spilled registers lie below zero.
pub(crate) mod frame {
    /// The work left until the next poll.
    pub const FUEL: i32 = 0;
    /// The stack pointer on entry, for leaving from inside a routine.
    pub const STACK: i32 = 8;
    /// The caller's context, for polls.
    pub const CONTEXT: i32 = 16;
    /// The position on a map's lane axis.
    pub const POSITION: i32 = 24;
    /// Where this run stops on that axis.
    pub const END: i32 = 32;
    /// One bit for each lane that failed.
    pub const FAILED: i32 = 40;
    /// Three vectors for work done lane by lane.
    pub const SCRATCH: [i32; 3] = [64, 128, 192];
    /// The arguments and scalar results.
    pub const WORDS: i32 = 256;
}

/// Where each lane's element is, relative to the first lane's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Spacing {
    /// This many bytes apart.
    Stride(i32),
    /// At these offsets in bytes.
    Scattered(V),
}

/// One element in memory for each lane. Elements are zero-extended and truncated.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    /// A pointer, or the frame.
    pub base: Option<V>,
    pub offset: i32,
    pub spacing: Spacing,
    /// The bytes in an element.
    pub size: u8,
    /// The lanes that take part; never none of them.
    pub mask: Option<V>,
}

/// A write that waits in the frame until [`Inst::Commit`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pending {
    pub mode: Write,
    pub element: Element,
    /// Where the array's pointer, the lanes' offsets in bytes, and their values are.
    pub pointer: i32,
    pub offsets: i32,
    pub values: i32,
}

/// What is asked of two numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Relation {
    Less,
    Equal,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Inst {
    /// Lanes holding `first + step × lane`.
    Const {
        first: u64,
        step: u64,
    },
    /// The lanes at this place in the frame, which do not change while the value is in use.
    Slot(i32),
    /// The same lanes as another value, free of any slot.
    Copy(V),
    /// An operation, by the type of its last operand.
    Op(Op, Element, [V; 3]),
    /// The `f64` `yes` if it is strictly the larger, or smaller, and otherwise `no`.
    Extreme {
        is_larger: bool,
        yes: V,
        no: V,
    },
    /// An `f64` sum, product or difference with access number `.2`, which is one whole vector.
    OpLoad(Op, V, u32),
    /// A number in every lane.
    Spread(V),
    /// Access number `.0`.
    Load(u32),
    Store(u32, V),
    /// Stores all lanes into the frame.
    Set(i32, V),
    /// Makes the pending writes, one lane after another.
    Commit,

    Number(i64),
    /// The number at this place in the frame, which does not change while the value is in use.
    Word(i32),
    /// The position on a map's lane axis, which starts as [`frame::POSITION`] and is left there.
    Position,
    /// Moves that position on.
    Stride(i32),
    /// The frame's address.
    Frame,
    /// The first lane, as a number.
    First(V),
    /// `a + b × factor`, where a missing `a` is zero.
    Linear(Option<V>, V, i32),
    /// The product, the quotient or a bitwise operation of two numbers.
    Combine(Op, V, V),
    /// A sum, a shift or a bitwise operation with a constant. A shift is by less than 64.
    With(Op, V, i32),
    /// The third number if the first is less than the second, or is equal to it, and else the fourth.
    Choose(Relation, [V; 4]),
    /// The word at access number `.0`, in a routine of one lane.
    LoadWord(u32),
    StoreWord(u32, V),
    SetWord(i32, V),
    /// Adds to a number in the frame.
    Advance(i32, i32),

    /// Skips to the matching `EndIf` if the condition holds in no lane.
    If(V),
    EndIf,
    /// Starts a loop with entry `.0` of [`Code::loops`].
    Loop(u32),
    /// Leaves the innermost loop if the condition holds in no lane.
    While(V),
    /// Leaves the innermost loop unless the first number is below the second.
    WhileBelow(V, V),
    /// Ends a loop's body, having done this much work; polls if the fuel is spent.
    Repeat(i32),
    /// Ends the run if the condition holds in any lane.
    Fail(V, Fault, Site),
    /// Ends the run unless the first number is an index into an array as long as the second.
    Within(V, V, Site),
    /// Runs another routine, which may use every register.
    Call(u32),
}

impl Inst {
    /// Whether the value is a number and not lanes.
    pub fn is_number(&self) -> bool {
        use Inst::*;
        matches!(self, Number(_) | Word(_) | Position | Frame | First(_))
            || matches!(self, Linear(..) | Combine(..) | With(..) | Choose(..) | LoadWord(_))
    }

    /// Whether the instruction only defines a value, and so can go if nothing uses it.
    pub fn is_pure(&self) -> bool {
        use Inst::*;
        self.is_number()
            || matches!(
                self,
                Const { .. }
                    | Slot(_)
                    | Copy(_)
                    | Op(..)
                    | Extreme { .. }
                    | OpLoad(..)
                    | Spread(_)
                    | Load(_)
            )
    }
}

/// How a kernel ends.
#[derive(Clone, Copy)]
pub(crate) enum Status {
    Done,
    /// A poll failed.
    Stopped,
    Failed(Fault, Site),
}

impl Status {
    pub fn encode(self) -> u32 {
        match self {
            Status::Done => 0,
            Status::Stopped => 1,
            Status::Failed(fault, site) => site.0 << 8 | (2 + fault as u32),
        }
    }

    #[inline]
    pub fn decode(status: u64) -> Status {
        match status {
            0 => Status::Done,
            1 => Status::Stopped,
            _ => {
                Status::Failed(Fault::ALL[usize::from(status as u8) - 2], Site(status as u32 >> 8))
            }
        }
    }
}

/// What a kernel asks of Rust.
#[derive(Clone, Copy)]
pub(crate) enum Callout {
    Poll,
    /// An operation on the scratch vectors, into the first.
    Evaluate {
        op: Op,
        element: Element,
        lanes: usize,
    },
}

impl Callout {
    pub fn encode(self) -> u32 {
        match self {
            Callout::Poll => 0,
            Callout::Evaluate { op, element, lanes } => {
                u32::from_le_bytes([lanes as u8, op as u8, element as u8, 0])
            }
        }
    }

    pub fn decode(request: u32) -> Callout {
        match request.to_le_bytes().map(usize::from) {
            [0, ..] => Callout::Poll,
            [lanes, op, element, _] => {
                Callout::Evaluate { op: Op::ALL[op], element: Element::ALL[element], lanes }
            }
        }
    }
}

/// The places in the frame that a loop changes, and that nothing but its own `Word`, `SetWord`,
/// `Advance`, `Slot` and `Set` touch while it runs. They may live in registers for that time.
#[derive(Clone, Default)]
pub(crate) struct Variables {
    pub numbers: Vec<i32>,
    pub lanes: Vec<i32>,
}

/// Instructions that are called, and return.
pub(crate) struct Routine {
    pub lanes: usize,
    pub insts: Vec<Inst>,
}

/// A lowered kernel.
#[derive(Default)]
pub(crate) struct Code {
    /// The instances that one iteration of a map's loop takes: one vector of them, or two.
    pub stride: usize,
    /// A routine calls earlier ones only, and the last is the entry.
    pub routines: Vec<Routine>,
    pub loops: Vec<Variables>,
    pub accesses: Vec<Access>,
    pub pending: Vec<Pending>,
    /// The constant arrays whose addresses are in the code.
    pub tables: Vec<Buffer<'static>>,
    /// The bytes of the frame above zero.
    pub frame_len: usize,
}

impl Code {
    /// Moves each load that only the next few instructions' arithmetic uses into that arithmetic.
    pub fn fold_loads(&self, insts: &mut [Inst]) {
        const NEAR: usize = 8;
        let mut uses = vec![0u32; insts.len()];
        insts.iter().for_each(|inst| self.operands(inst, |value| uses[value.0 as usize] += 1));
        for position in 0..insts.len() {
            let Inst::Op(op @ (Op::Add | Op::Mul | Op::Sub), Element::F64, [a, b, _]) =
                insts[position]
            else {
                continue;
            };
            let folded = |kept: V, V(loaded): V| {
                let [Inst::Load(entry), between @ ..] = &insts[loaded as usize..position] else {
                    return None;
                };
                let Access { spacing, size, mask, .. } = self.accesses[*entry as usize];
                let is_whole = (spacing, size, mask) == (Spacing::Stride(8), 8, None);
                let is_near = between.len() < NEAR && between.iter().all(Inst::is_pure);
                (is_whole && is_near && uses[loaded as usize] == 1)
                    .then_some(Inst::OpLoad(op, kept, *entry))
            };
            if let Some(inst) = folded(a, b).or_else(|| folded(b, a).filter(|_| op != Op::Sub)) {
                insts[position] = inst;
            }
        }
    }

    /// Calls `visit` on each value that an instruction reads.
    #[inline]
    pub fn operands(&self, inst: &Inst, mut visit: impl FnMut(V)) {
        use Inst::*;
        match *inst {
            Op(op, _, operands) => operands[..op.arity()].iter().copied().for_each(visit),
            Load(access)
            | Store(access, _)
            | OpLoad(_, _, access)
            | LoadWord(access)
            | StoreWord(access, _) => {
                let access = &self.accesses[access as usize];
                let offsets = if let Spacing::Scattered(offsets) = access.spacing {
                    Some(offsets)
                } else {
                    None
                };
                let value =
                    if let Store(_, value) | StoreWord(_, value) | OpLoad(_, value, _) = *inst {
                        Some(value)
                    } else {
                        None
                    };
                [access.base, access.mask, offsets, value].into_iter().flatten().for_each(visit);
            }
            Copy(v) | Spread(v) | Set(_, v) | First(v) | Linear(None, v, _) | SetWord(_, v) => {
                visit(v)
            }
            If(v) | While(v) | Fail(v, ..) | With(_, v, _) => visit(v),
            Extreme { yes: a, no: b, .. }
            | Linear(Some(a), b, _)
            | Combine(_, a, b)
            | Within(a, b, _)
            | WhileBelow(a, b) => [a, b].into_iter().for_each(visit),
            Choose(_, operands) => operands.into_iter().for_each(visit),
            Const { .. } | Slot(_) | Commit | Number(_) | Word(_) | Frame | Advance(..) => {}
            Position | Stride(_) | EndIf | Loop(_) | Repeat(_) | Call(_) => {}
        }
    }
}
