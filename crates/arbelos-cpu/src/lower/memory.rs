//! Where arrays live, and reading and writing them.
//!
//! The interpreter counts an array's owners at run time to write it in place. Lowering does the
//! same at compile time, with the reference count of a [`Place`].

use std::cell::RefCell;
use std::rc::Rc;

use arbelos_ir::{Buffer, Element, Fault, Op, Type, Write};
use rustc_hash::FxHashMap;

use super::{Integer, Lowered, Lowerer, Lowering, NotLowerable};
use crate::lanes::{self, LaneAxis};
use crate::linear::{Access, Inst, Pending, Spacing, V, Variables};

/// A kernel whose frame would pass this many bytes is run step by step.
const MAX_FRAME: usize = 1 << 28;
/// Arrays up to this long are filled and copied without a loop.
const MAX_UNROLLED: i64 = 16;

/// Free frame slots, by their length in bytes.
type FreeList = Rc<RefCell<FxHashMap<usize, Vec<i32>>>>;

/// The part of the frame that holds variables and local arrays.
pub(super) struct Frame {
    end: usize,
    pub free: FreeList,
}

impl Frame {
    pub fn new(words_end: i32) -> Frame {
        Frame { end: (words_end as usize).next_multiple_of(64), free: FreeList::default() }
    }

    pub fn len(&self) -> usize {
        self.end
    }

    /// Bytes that are never given back.
    pub fn reserve(&mut self, bytes: usize) -> Lowering<i32> {
        let offset = self.end.next_multiple_of(bytes.next_power_of_two().clamp(8, 64));
        self.end = offset + bytes;
        if self.end > MAX_FRAME { Err(NotLowerable) } else { Ok(offset as i32) }
    }

    pub fn lend(&mut self, bytes: usize) -> Lowering<FrameSlot> {
        let reused = self.free.borrow_mut().get_mut(&bytes).and_then(Vec::pop);
        let offset = reused.map_or_else(|| self.reserve(bytes), Ok)?;
        Ok(FrameSlot { offset, bytes, free: self.free.clone() })
    }
}

/// Part of the frame, given back when this is dropped.
pub(super) struct FrameSlot {
    pub offset: i32,
    bytes: usize,
    free: FreeList,
}

impl Drop for FrameSlot {
    fn drop(&mut self) {
        self.free.borrow_mut().entry(self.bytes).or_default().push(self.offset);
    }
}

pub(super) enum Memory {
    /// Each lane has its own array: element `k` of all lanes is one vector of the frame. With one
    /// lane, the elements lie side by side as they do anywhere else.
    Local(FrameSlot),
    /// All lanes read this array.
    Input(V),
    /// Lanes write different elements of this array.
    Output(V),
    /// Lanes may write the same element of the array whose pointer is at this place in the frame,
    /// so their writes wait for a commit.
    Ordered(i32),
}

pub(super) struct Region {
    pub element: Element,
    pub len: Integer,
    pub memory: Memory,
}

/// The right to a region. A loop or a branch keeps the region while its body has the right.
pub(super) struct Place(pub Rc<Region>);

impl Place {
    pub fn len(&self) -> Integer {
        self.0.len
    }

    pub fn is_owned(self: &Rc<Self>) -> bool {
        Rc::strong_count(self) == 1 && !matches!(self.0.memory, Memory::Input(_))
    }
}

impl Lowered {
    pub(super) fn array(region: &Rc<Region>) -> Lowered {
        Lowered::Array(Rc::new(Place(region.clone())))
    }

    pub(super) fn region(&self) -> Rc<Region> {
        self.place().0.clone()
    }

    pub(super) fn place(&self) -> &Rc<Place> {
        let Lowered::Array(place) = self else { unreachable!("the verifier admits arrays alone") };
        place
    }
}

impl Lowerer {
    pub(super) fn vector_bytes(&self) -> usize {
        8 * self.width
    }

    /// The bytes from one element of a local array to the next.
    fn pitch(&self, element: Element) -> usize {
        if self.width == 1 { element.size() } else { self.vector_bytes() }
    }

    /// Where the elements of an array start, in a kernel of one lane.
    pub(super) fn address(&mut self, region: &Region) -> V {
        match &region.memory {
            Memory::Input(pointer) | Memory::Output(pointer) => *pointer,
            Memory::Local(frame_slot) => {
                let (frame, offset) =
                    (self.frame_address(), self.literal(frame_slot.offset.into()));
                self.linear(Some(frame), (offset, 1))
            }
            Memory::Ordered(_) => unreachable!("one lane writes in order by itself"),
        }
    }

    /// A word of the frame in every lane.
    pub(super) fn broadcast(&mut self, offset: i32) -> V {
        let access =
            Access { base: None, offset, spacing: Spacing::Stride(0), size: 8, mask: None };
        let entry = self.entry(access);
        self.push(Inst::Load(entry))
    }

    fn local(&mut self, element: Element, len: Option<i64>) -> Lowering<Rc<Region>> {
        let len = len.ok_or(NotLowerable)?;
        let memory = Memory::Local(self.frame.lend(len as usize * self.pitch(element))?);
        Ok(Rc::new(Region { element, len: Integer::constant(len), memory }))
    }

    pub(super) fn table(&mut self, data: &Buffer<'static>) -> Lowered {
        self.code.tables.push(data.clone());
        let memory = Memory::Input(self.literal(data.bytes().as_ptr() as i64));
        Lowered::array(&Rc::new(Region {
            element: data.element(),
            len: Integer::constant(data.len() as i64),
            memory,
        }))
    }

    /// A new array, of any elements if there is no `value`.
    pub(super) fn fill(&mut self, ty: Type, value: Option<&Lowered>) -> Lowering<Lowered> {
        let region = self.local(ty.element, ty.fixed_len().map(|len| len as i64))?;
        if let Some(value) = value {
            let args = [Lowered::array(&region), value.clone()];
            self.block(None, |this| {
                this.each_element(args, |this, index, [array, value]| {
                    let value = this.lanes(value);
                    this.store(&array.place().0, index, value)
                })
            })?;
        }
        Ok(Lowered::array(&region))
    }

    pub(super) fn pack(&mut self, element: Element, scalars: &[Lowered]) -> Lowering<Lowered> {
        let region = self.local(element, Some(scalars.len() as i64))?;
        for (position, scalar) in scalars.iter().enumerate() {
            let (index, value) =
                (self.integer(Integer::constant(position as i64)), self.lanes(scalar));
            self.block(None, |this| this.store(&region, &index, value));
        }
        Ok(Lowered::array(&region))
    }

    /// Visits each index of the first of `args`. A visit may be repeated.
    fn each_element(
        &mut self,
        args: [Lowered; 2],
        visit: impl Fn(&mut Self, &Lowered, [&Lowered; 2]),
    ) -> Lowering<()> {
        let len = args[0].place().len();
        if let Some(len @ ..=MAX_UNROLLED) = len.as_constant() {
            for position in 0..len {
                let index = self.integer(Integer::constant(position));
                visit(self, &index, args.each_ref());
            }
            return Ok(());
        }
        let (width, len) = (lanes::width(len.bounds().1, self.spare_lanes()), self.integer(len));
        let Some(width) = width else {
            return self.counted(&len, 1, &Variables::default(), 1.0, &mut |this, index| {
                visit(this, &index, args.each_ref());
                Ok(())
            });
        };
        let lane_axis = LaneAxis { axis: 0, width, may_repeat: true };
        self.across_lanes(&[len], &args, lane_axis, 1.0, &mut |this, all| {
            visit(this, &all[0], [&all[1], &all[2]]);
            Ok(())
        })
    }

    fn copy(&mut self, from: &Rc<Region>, to: &Rc<Region>) -> Lowering<()> {
        self.each_element([to, from].map(Lowered::array), |this, index, [to, from]| {
            let value = this.fetch(&from.place().0, index, false);
            this.store(&to.place().0, index, value);
        })
    }

    fn duplicate(&mut self, from: &Rc<Region>) -> Lowering<Rc<Region>> {
        let to = self.local(from.element, from.len.as_constant())?;
        self.block(None, |this| this.copy(from, &to))?;
        Ok(to)
    }

    /// An array that may be written: this one, or a copy if something else still needs it.
    pub(super) fn own(&mut self, array: Lowered) -> Lowering<Rc<Place>> {
        let Lowered::Array(place) = array else { unreachable!("the verifier admits arrays alone") };
        if place.is_owned() { Ok(place) } else { Ok(Rc::new(Place(self.duplicate(&place.0)?))) }
    }

    /// Moves arrays into the regions beside them, all as if at once.
    pub(super) fn settle(&mut self, mut moves: Vec<(Rc<Region>, Rc<Region>)>) -> Lowering<()> {
        moves.retain(|(from, to)| !Rc::ptr_eq(from, to));
        for k in 0..moves.len() {
            // Only equal fixed lengths are sure to be the same length.
            if moves[k].0.len.as_constant().is_none()
                || moves[k].0.len.as_constant() != moves[k].1.len.as_constant()
            {
                return Err(NotLowerable);
            }
            if moves[..k].iter().any(|(_, to)| Rc::ptr_eq(&moves[k].0, to)) {
                moves[k].0 = self.duplicate(&moves[k].0)?;
            }
        }
        moves.iter().try_for_each(|(from, to)| self.copy(from, to))
    }

    /// Fails the active lanes whose index is out of range. Tells whether every lane's is in range.
    fn check_bounds(&mut self, region: &Region, index: &Lowered) -> bool {
        if let (Lowered::Integer(position), Some(len)) = (index, region.len.as_constant())
            && self.integers[*position as usize]
                .range
                .is_some_and(|(low, high)| low >= 0 && high < len)
        {
            return true;
        }
        if self.within(index, region.len).is_some() {
            return true;
        }
        let (index, len, zero) = (self.lanes(index), self.spread(region.len), self.constant(0));
        let (negative, beyond) = (
            self.binary(Op::Lt, Element::I64, index, zero),
            self.binary(Op::Le, Element::I64, len, index),
        );
        let outside = self.binary(Op::Or, Element::Bool, negative, beyond);
        let failing = self.narrowed(outside, true);
        self.push(Inst::Fail(failing, Fault::Index, self.site));
        false
    }

    /// The element at an index that is in range in the active lanes.
    fn access(&mut self, region: &Region, index: &Lowered) -> Access {
        let (base, start, pitch, lane_pitch, size) = match &region.memory {
            Memory::Local(frame_slot) => {
                let pitch = self.pitch(region.element);
                (None, frame_slot.offset, pitch, if self.width == 1 { 0 } else { 8 }, pitch.min(8))
            }
            Memory::Input(pointer) | Memory::Output(pointer) => {
                (Some(*pointer), 0, region.element.size(), 0, region.element.size())
            }
            Memory::Ordered(_) => unreachable!("a map never reads its outputs"),
        };
        let mut access = Access {
            base,
            offset: start,
            spacing: Spacing::Stride(0),
            size: size as u8,
            mask: self.mask,
        };
        let near =
            |bytes: i64| i32::try_from(bytes).ok().filter(|bytes| bytes.unsigned_abs() < 1 << 27);
        let form = self.form(index).map(|form| form.times(pitch as i64));
        let Some((form, stride)) = form.and_then(|form| Some((form, near(form.stride)?))) else {
            let index = self.lanes(index);
            let (bytes, lanes) = (
                self.with_constant(Op::Shl, index, pitch.ilog2().into()),
                self.ramp(0, lane_pitch as u64),
            );
            access.spacing = Spacing::Scattered(self.binary(Op::Add, Element::I64, bytes, lanes));
            return access;
        };
        access.spacing = Spacing::Stride(stride + lane_pitch);
        let moving = match near(form.offset) {
            Some(offset) => {
                access.offset += offset;
                form.base
            }
            None => Some((self.number(form), 1)),
        };
        if let Some(moving) = moving {
            let pointer = base.unwrap_or_else(|| self.frame_address());
            access.base = Some(self.linear(Some(pointer), moving));
        }
        access
    }

    fn entry(&mut self, access: Access) -> u32 {
        self.code.accesses.push(access);
        self.code.accesses.len() as u32 - 1
    }

    fn word(&mut self, region: &Region, index: &Lowered) -> u32 {
        let access = self.access(region, index);
        self.entry(access)
    }

    /// Whether all lanes use the same position, so that it is in range if any lane's is.
    fn is_uniform(&self, index: &Lowered) -> bool {
        matches!(index, Lowered::Integer(position) if self.integers[*position as usize].stride == 0)
    }

    fn fetch(&mut self, region: &Region, index: &Lowered, all_in_range: bool) -> V {
        let mut access = self.access(region, index);
        access.mask.take_if(|_| all_in_range || self.is_uniform(index));
        let entry = self.entry(access);
        let value = self.push(Inst::Load(entry));
        if access.size == 1 { self.with_constant(Op::Ne, value, 0) } else { value }
    }

    fn store(&mut self, region: &Region, index: &Lowered, mut value: V) {
        let mut access = self.access(region, index);
        if matches!(region.memory, Memory::Local(_)) && self.is_uniform(index) {
            access.mask = None;
            value = self.blend(value, |this| this.fetch(region, index, true));
        }
        if access.size == 1 {
            value = self.with_constant(Op::And, value, 1);
        }
        let entry = self.entry(access);
        self.push(Inst::Store(entry, value));
    }

    pub(super) fn load(&mut self, place: &Place, index: &Lowered) -> Lowered {
        let all_in_range = self.check_bounds(&place.0, index);
        if self.width == 1 && place.0.element == Element::I64 {
            let entry = self.word(&place.0, index);
            let number = self.push(Inst::LoadWord(entry));
            return self.integer(Integer::number(number));
        }
        Lowered::Lanes(self.fetch(&place.0, index, all_in_range))
    }

    pub(super) fn write(
        &mut self,
        mode: Write,
        place: &Place,
        index: &Lowered,
        value: &Lowered,
    ) -> Lowering<()> {
        let (region, element) = (&*place.0, place.0.element);
        let all_in_range = self.check_bounds(region, index);
        if let (1, &Lowered::Integer(known)) = (self.width, value) {
            let (entry, mut value) = (self.word(region, index), self.integers[known as usize]);
            if mode == Write::Add {
                let old = Integer::number(self.push(Inst::LoadWord(entry)));
                value = self.sum(old, value);
            }
            let number = self.number(value);
            self.push(Inst::StoreWord(entry, number));
            return Ok(());
        }
        let mut value = self.lanes(value);
        if let Memory::Ordered(pointer) = region.memory {
            let (offsets, values) = (
                self.frame.reserve(self.vector_bytes())?,
                self.frame.reserve(self.vector_bytes())?,
            );
            let index = self.lanes(index);
            let bytes = self.with_constant(Op::Shl, index, element.size().ilog2().into());
            if element == Element::Bool {
                value = self.with_constant(Op::And, value, 1);
            }
            self.insts.extend([Inst::Set(offsets, bytes), Inst::Set(values, value)]);
            self.code.pending.push(Pending { mode, element, pointer, offsets, values });
            return Ok(());
        }
        if mode == Write::Add {
            let old = self.fetch(region, index, all_in_range);
            value = self.binary(Op::Add, element, old, value);
        }
        self.store(region, index, value);
        Ok(())
    }
}
