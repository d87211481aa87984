//! Running one function many times without allocating, as a solver does.
//!
//! A program that is a straight line of kernels gets a place for every value beforehand. Any other
//! runs as usual, on the same places for its arguments and results.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use arbelos_ir::{
    Buffer, Element, Function, Id, Node, Poll, Result, StepKind, Type, Value, fail, interpret,
};
use rustc_hash::FxHashMap;

use crate::kernel::{LINE_WORDS, Line};
use crate::lower::Output;
use crate::map::Map;
use crate::point::Point;
use crate::{Backend, schedule};

/// The position of a word in a workspace.
type Slot = usize;

/// An array in a workspace, or a table.
#[derive(Clone, Copy)]
struct Region {
    /// The words that hold its address and its length.
    words: [Slot; 2],
    element: Element,
    len: usize,
    /// Where it starts, unless it is a table.
    start: Option<Slot>,
}

impl Region {
    fn byte_len(&self) -> usize {
        self.len * self.element.size()
    }
}

#[derive(Clone, Copy)]
enum Place {
    Scalar(Slot),
    Array(Region),
}

enum Action {
    Fill(Region, Range<usize>, Slot),
    Copy {
        from: Region,
        to: Region,
    },
    /// A kernel, the words of its frame, and where its scalar results go.
    Point(Arc<Point>, Vec<Slot>, Range<Slot>),
    Map(Arc<Map>, Vec<Slot>),
    Interpret,
}

/// A function whose results are arrays, with a place for each of its values. All lengths are fixed.
pub struct Plan {
    /// It also keeps the tables alive.
    function: Arc<Function>,
    actions: Vec<Action>,
    params: Vec<Place>,
    results: Vec<Region>,
    len: usize,
    constants: Vec<(Slot, u64)>,
    /// Words that hold the address of another.
    addresses: Vec<(Slot, Slot)>,
    /// Arrays that are dead, by their type.
    free: FxHashMap<(Element, usize), Vec<Region>>,
}

impl Plan {
    /// Compiles a verified function.
    pub fn new(f: &Arc<Function>, backend: Backend) -> Result<Plan> {
        Plan::of_prepared(&arbelos_transform::prepare(f), backend)
    }

    /// The same, for a function that has been through `prepare`.
    pub fn of_prepared(f: &Arc<Function>, backend: Backend) -> Result<Plan> {
        let is_open = |ty: &Type| ty.is_array() && ty.fixed_len().is_none();
        if f.params().iter().any(is_open)
            || f.result_types().iter().any(|ty| ty.fixed_len().is_none())
        {
            fail!(Signature, "a planned function must take and return arrays of fixed lengths");
        }
        let f = schedule::in_kernels(f, backend)?;
        let mut plan = Plan::empty(&f);
        if let Some(results) = plan.function(&f, plan.params.clone()) {
            plan.results = results.into_iter().filter_map(|place| plan.stored(place)).collect();
            return Ok(plan);
        }
        let mut plan = Plan::empty(&f);
        plan.results = f.result_types().into_iter().filter_map(|ty| plan.region(ty)).collect();
        plan.actions.push(Action::Interpret);
        Ok(plan)
    }

    fn empty(f: &Arc<Function>) -> Plan {
        let (actions, params, results, constants, addresses, free) = Default::default();
        let function = f.clone();
        let mut plan =
            Plan { function, actions, params, results, len: 0, constants, addresses, free };
        for &ty in f.params() {
            let place =
                plan.region(ty).map_or_else(|| Place::Scalar(plan.slots(1).start), Place::Array);
            plan.params.push(place);
        }
        plan
    }

    fn slots(&mut self, count: usize) -> Range<Slot> {
        self.len += count;
        self.len - count..self.len
    }

    fn constant(&mut self, bits: u64) -> Slot {
        let slot = self.slots(1).start;
        self.constants.push((slot, bits));
        slot
    }

    fn region(&mut self, ty: Type) -> Option<Region> {
        let (element, len) = (ty.element, ty.fixed_len()?);
        if let Some(region) = self.free.get_mut(&(element, len)).and_then(Vec::pop) {
            return Some(region);
        }
        let words = [self.slots(1).start, self.constant(len as u64)];
        self.len = self.len.next_multiple_of(LINE_WORDS);
        let start = self.slots(Buffer::word_count(element, len)).start;
        self.addresses.push((words[0], start));
        Some(Region { words, element, len, start: Some(start) })
    }

    fn copy(&mut self, from: Region) -> Option<Region> {
        let to = self.region(Type::array(from.element, from.len))?;
        self.actions.push(Action::Copy { from, to });
        Some(to)
    }

    /// An array, in the workspace even if it was a table.
    fn stored(&mut self, place: Place) -> Option<Region> {
        let Place::Array(region) = place else { return None };
        if region.start.is_some() { Some(region) } else { self.copy(region) }
    }

    /// Plans `f`, which leaves its arguments as they are. Returns the places of its results.
    fn function(&mut self, f: &Function, mut places: Vec<Place>) -> Option<Vec<Place>> {
        places.resize(f.node_count(), Place::Scalar(0));
        for id in f.ids().skip(f.params().len()) {
            places[id.index()] = match f.node(id) {
                Node::Const(_, bits) => Place::Scalar(self.constant(bits)),
                Node::Table(index) => {
                    let (table, element) = (f.table(index), f.ty(id).element);
                    let words = [table.bytes().as_ptr() as u64, table.len() as u64];
                    let words = words.map(|word| self.constant(word));
                    Place::Array(Region { words, element, len: table.len(), start: None })
                }
                Node::Fill([_, value]) => {
                    let Place::Scalar(value) = places[value.index()] else { return None };
                    let region = self.region(f.ty(id))?;
                    self.actions.push(Action::Fill(region, 0..region.len, value));
                    Place::Array(region)
                }
                Node::Step(index) => {
                    let StepKind::External(kernel) = f.step(index).kind.clone() else {
                        return None;
                    };
                    let results = self.kernel(f, id, kernel, &places)?;
                    f.outputs(id).for_each(|(k, output)| places[output.index()] = results[k]);
                    continue;
                }
                Node::Output(..) => continue,
                _ => return None,
            };
        }
        Some(f.results().iter().map(|id| places[id.index()]).collect())
    }

    fn kernel(
        &mut self,
        f: &Function,
        id: Id,
        kernel: Arc<dyn Any + Send + Sync>,
        places: &[Place],
    ) -> Option<Vec<Place>> {
        let (mut words, mut arrays) = (Vec::new(), Vec::<(Id, Region)>::new());
        for &operand in f.operands(id) {
            match places[operand.index()] {
                Place::Scalar(slot) => words.push(slot),
                Place::Array(region) => arrays.push((operand, region)),
            }
        }
        let is_spent = |&(operand, region): &(Id, Region)| {
            region.start.is_some()
                && operand.index() >= f.params().len()
                && f.last_uses()[operand.index()] == id.0
                && arrays.iter().filter(|other| other.0 == operand).count() == 1
        };
        let mut spent: Vec<bool> = arrays.iter().map(is_spent).collect();
        let mut given: Vec<Region> = arrays.iter().map(|array| array.1).collect();
        let mut writable = |plan: &mut Plan, k: usize| match std::mem::take(&mut spent[k]) {
            true => Some(arrays[k].1),
            false => plan.copy(arrays[k].1),
        };
        let mut written = Vec::new();
        let results = match kernel.downcast::<Point>() {
            Ok(point) => {
                for output in &point.outputs {
                    written.push(match *output {
                        Output::InPlace(k) => {
                            given[k] = writable(self, k)?;
                            given[k]
                        }
                        Output::Fresh(element, len) => {
                            given.push(self.region(Type::array(element, len))?);
                            given[given.len() - 1]
                        }
                    });
                }
                words.extend(given.iter().flat_map(|region| region.words));
                let slots = self.slots(point.results.len() - written.len());
                let (mut arrays, mut scalars) = (written.into_iter(), slots.clone());
                let place = |ty: &Type| match ty.is_array() {
                    true => arrays.next().map(Place::Array),
                    false => scalars.next().map(Place::Scalar),
                };
                let results = point.results.iter().map(place).collect();
                self.actions.push(Action::Point(point, words, slots));
                results
            }
            Err(other) => {
                let (map, mut carries) = (other.downcast::<Map>().ok()?, 0..);
                for (&ty, fresh) in map.results.iter().zip(&map.fresh) {
                    let Some((block, bits)) = fresh else {
                        written.push(writable(self, carries.next()?)?);
                        continue;
                    };
                    let (region, value) = (self.region(ty)?, self.constant(*bits));
                    let gaps = block.gaps(region.len).filter(|gap| !gap.is_empty());
                    self.actions.extend(gaps.map(|gap| Action::Fill(region, gap, value)));
                    written.push(region);
                }
                let regions = written.iter().chain(&given[carries.start..]);
                words.extend(regions.flat_map(|region| region.words));
                self.actions.push(Action::Map(map, words));
                Some(written.into_iter().map(Place::Array).collect())
            }
        };
        for ((_, region), _) in arrays.into_iter().zip(spent).filter(|(_, is_spent)| *is_spent) {
            self.free.entry((region.element, region.len)).or_default().push(region);
        }
        results
    }
}

/// The memory in which one thread runs a [`Plan`]. Its arrays are aligned to 64 bytes, and its
/// arguments stay as they are until they are set again.
pub struct Workspace {
    plan: Arc<Plan>,
    lines: Vec<Line>,
    frame: Vec<u64>,
}

impl Workspace {
    /// A workspace whose arguments are zero.
    pub fn new(plan: Arc<Plan>) -> Result<Workspace> {
        let lines = bytemuck::try_zeroed_vec(plan.len.div_ceil(LINE_WORDS))
            .map_err(|()| Buffer::out_of_memory(Element::F64, plan.len))?;
        let mut this = Workspace { plan, lines, frame: Vec::new() };
        let words: &mut [u64] = bytemuck::cast_slice_mut(&mut this.lines);
        let origin = words.as_mut_ptr() as u64;
        this.plan.constants.iter().for_each(|&(slot, bits)| words[slot] = bits);
        this.plan.addresses.iter().for_each(|&(slot, to)| words[slot] = origin + 8 * to as u64);
        Ok(this)
    }

    fn range(place: Place) -> Range<usize> {
        let (start, len) = match place {
            Place::Scalar(slot) => (slot, 8),
            Place::Array(region) => (region.start.unwrap_or(0), region.byte_len()),
        };
        8 * start..8 * start + len
    }

    #[inline]
    fn bytes(&self, place: Place) -> &[u8] {
        &bytemuck::cast_slice(&self.lines)[Workspace::range(place)]
    }

    /// The memory of an argument: an array's elements, or a scalar's word.
    #[inline]
    pub fn argument(&self, position: usize) -> &[u8] {
        self.bytes(self.plan.params[position])
    }

    /// As [`argument`](Self::argument), for setting it.
    #[inline]
    pub fn argument_mut(&mut self, position: usize) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[Workspace::range(self.plan.params[position])]
    }

    /// The elements of a result of the last run.
    #[inline]
    pub fn result(&self, position: usize) -> &[u8] {
        self.bytes(Place::Array(self.plan.results[position]))
    }

    /// Runs the function. A long run calls `poll` now and then.
    pub fn run(&mut self, poll: Poll) -> Result<()> {
        if let [Action::Interpret] = self.plan.actions[..] {
            return self.interpret(poll);
        }
        let origin = self.lines.as_mut_ptr().cast::<u64>();
        // SAFETY: the plan's slots are within the lines, which never move and are ours alone. Its
        // regions are those or tables that it keeps alive. No table is written, and what an action
        // writes it does not reach through another operand.
        unsafe {
            let word = |slot: &Slot| origin.add(*slot).read();
            for action in &self.plan.actions {
                match action {
                    Action::Fill(region, range, value) => {
                        let start = word(&region.words[0]) as *mut u64;
                        crate::kernel::fill(start, region.element, range.clone(), word(value));
                    }
                    Action::Copy { from, to } => (word(&to.words[0]) as *mut u8)
                        .copy_from_nonoverlapping(word(&from.words[0]) as _, from.byte_len()),
                    Action::Point(point, words, results) => {
                        let keep = |found: &[u64]| {
                            origin.add(results.start).copy_from(found.as_ptr(), results.len())
                        };
                        point.launch(words.iter().map(word), keep, poll)?;
                    }
                    Action::Map(map, words) => {
                        self.frame.clear();
                        self.frame.extend(words.iter().map(word));
                        map.launch(&self.frame, poll)?;
                    }
                    Action::Interpret => unreachable!("it is a plan's only action"),
                }
            }
        }
        Ok(())
    }

    fn interpret(&mut self, poll: Poll) -> Result<()> {
        let argument = |&place: &Place| match place {
            Place::Scalar(_) => Value::Scalar(bytemuck::pod_read_unaligned(self.bytes(place))),
            Place::Array(region) => {
                Value::Array(Buffer::borrowed(region.element, self.bytes(place)))
            }
        };
        let args = self.plan.params.iter().map(argument).collect();
        let results = interpret(&self.plan.function, args, poll)?;
        let owned = |result: Value| result.into_buffer().into_owned();
        let results: Vec<Buffer<'static>> =
            results.into_iter().map(owned).collect::<Result<_>>()?;
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.lines);
        for (&region, result) in self.plan.results.iter().zip(results) {
            bytes[Workspace::range(Place::Array(region))].copy_from_slice(result.bytes());
        }
        Ok(())
    }
}
