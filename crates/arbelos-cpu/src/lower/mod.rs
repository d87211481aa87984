//! Lowering a kernel to linear code: calls are inlined, elementary functions expanded, arrays given
//! their places, and control flow put under masks.

mod control;
mod entry;
mod integer;
mod memory;
mod vector;

use std::rc::Rc;

use arbelos_ir::{Element, Fault, Function, Id, Node, Op, Site, StepKind};
use arbelos_transform::Footprint;
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use entry::{Layout, Output, map_kernel, point_kernel};
use integer::Integer;
use memory::{Frame, Place};

use crate::lanes::LaneAxis;
use crate::linear::{Code, Inst, Relation, Routine, V};

/// The function cannot be one kernel, so its steps must be run one by one.
pub(crate) struct NotLowerable;

type Lowering<T> = Result<T, NotLowerable>;

#[derive(Clone, Default)]
enum Lowered {
    #[default]
    Nothing,
    Lanes(V),
    /// An integer whose form is known, by its position in `Lowerer::integers`.
    Integer(u32),
    /// A condition, which is whether a relation holds between two such integers, or if `.3` is false
    /// the opposite. Both are the same in all lanes.
    Compared(V, [u32; 2], Relation, bool),
    /// An array may be written in place when this is the only reference to its place.
    Array(Rc<Place>),
}

/// One passage through a function.
struct Run<'f> {
    values: Vec<Lowered>,
    /// The results of the latest step.
    outputs: Vec<Lowered>,
    /// Each node's last reader, if there are arrays to release.
    last: &'f [u32],
    /// The fills whose every element is replaced before any is read.
    blanks: &'f FxHashSet<Id>,
}

impl Run<'_> {
    fn get(&self, ids: &[Id]) -> Vec<Lowered> {
        ids.iter().map(|id| self.values[id.index()].clone()).collect()
    }

    fn release(&mut self, ids: &[Id], reader: Id) {
        for id in ids.iter().filter(|id| self.last.get(id.index()) == Some(&reader.0)) {
            self.values[id.index()] = Lowered::Nothing;
        }
    }
}

/// What identifies a number or a spread, so that it is computed once.
type Key = (Option<V>, V, i64);

struct Lowerer {
    code: Code,
    /// The lanes of the routine that is being made.
    width: usize,
    /// The lanes that the maps inside a kernel of one lane may have. A wider kernel has none.
    inner_width: Option<usize>,
    insts: Vec<Inst>,
    integers: Vec<Integer>,
    constants: FxHashMap<(u64, u64), V>,
    /// Address arithmetic that is in scope, and the order in which it came into scope.
    known: FxHashMap<Key, V>,
    trail: Vec<Key>,
    /// The active lanes, of which there is always one at least. `None` is all.
    mask: Option<V>,
    frame: Frame,
    /// The line that a failure is reported at.
    site: Site,
    routines: FxHashMap<(*const Function, bool, usize), Rc<control::Callee>>,
}

impl Lowerer {
    fn new([width, widest]: [usize; 2], words_end: i32) -> Lowerer {
        Lowerer {
            code: Code::default(),
            width,
            inner_width: (width == 1).then_some(widest),
            insts: Vec::new(),
            integers: Vec::new(),
            constants: FxHashMap::default(),
            known: FxHashMap::default(),
            trail: Vec::new(),
            mask: None,
            site: Site::NONE,
            frame: Frame::new(words_end),
            routines: FxHashMap::default(),
        }
    }

    fn finish(mut self) -> Code {
        self.code.routines.push(Routine { lanes: self.width, insts: self.insts });
        Code { frame_len: self.frame.len(), ..self.code }
    }

    #[inline]
    fn push(&mut self, inst: Inst) -> V {
        self.insts.push(inst);
        V(self.insts.len() as u32 - 1)
    }

    /// Pushes `inst`, unless an equal one is in scope.
    fn once(&mut self, key: Key, inst: Inst) -> V {
        if let Some(&value) = self.known.get(&key) {
            return value;
        }
        let value = self.push(inst);
        self.known.insert(key, value);
        self.trail.push(key);
        value
    }

    /// Runs `block` under `mask`, and forgets the values that it defines.
    fn block<T>(&mut self, mask: Option<V>, block: impl FnOnce(&mut Self) -> T) -> T {
        let (outer, mark) = (self.mask, self.trail.len());
        // One lane is either active or not running.
        self.mask = mask.filter(|_| self.width > 1);
        let result = block(self);
        for key in self.trail.drain(mark..) {
            self.known.remove(&key);
        }
        self.mask = outer;
        result
    }

    fn ramp(&mut self, first: u64, step: u64) -> V {
        let fresh = V(self.insts.len() as u32);
        let value = *self.constants.entry((first, step)).or_insert(fresh);
        if value == fresh { self.push(Inst::Const { first, step }) } else { value }
    }

    fn constant(&mut self, bits: u64) -> V {
        self.ramp(bits, 0)
    }

    /// The bits of a value that is one constant in all lanes.
    #[inline]
    fn known_bits(&self, value: V) -> Option<u64> {
        let Inst::Const { first, step: 0 } = self.insts[value.0 as usize] else { return None };
        Some(first)
    }

    /// The lanes that a map may have here.
    fn spare_lanes(&self) -> usize {
        self.inner_width.filter(|_| self.width == 1).unwrap_or(1)
    }

    fn binary(&mut self, op: Op, element: Element, a: V, b: V) -> V {
        self.push(Inst::Op(op, element, [a, b, a]))
    }

    fn with_constant(&mut self, op: Op, a: V, bits: u64) -> V {
        let b = self.constant(bits);
        self.binary(op, Element::I64, a, b)
    }

    /// The active lanes in which `condition` is `holds`.
    fn narrowed(&mut self, condition: V, holds: bool) -> V {
        let condition =
            if holds { condition } else { self.with_constant(Op::Xor, condition, u64::MAX) };
        self.mask.map_or(condition, |mask| self.binary(Op::And, Element::Bool, mask, condition))
    }

    /// `new` in the active lanes and `old` in the others.
    fn blend(&mut self, new: V, old: impl FnOnce(&mut Self) -> V) -> V {
        let Some(mask) = self.mask else { return new };
        let old = old(self);
        self.push(Inst::Op(Op::Select, Element::I64, [mask, new, old]))
    }

    #[inline]
    fn lanes(&mut self, value: &Lowered) -> V {
        match value {
            Lowered::Lanes(value) | Lowered::Compared(value, ..) => *value,
            Lowered::Integer(index) => self.spread(self.integers[*index as usize]),
            _ => unreachable!("the verifier admits scalars alone"),
        }
    }

    fn function(&mut self, f: &Function, args: Vec<Lowered>) -> Lowering<Vec<Lowered>> {
        let [results] = self.interleaved(f, [args])?;
        Ok(results)
    }

    /// Lowers `f` for each list of arguments, taking turns, so that the processor always has
    /// independent work at hand.
    fn interleaved<const N: usize>(
        &mut self,
        f: &Function,
        args: [Vec<Lowered>; N],
    ) -> Lowering<[Vec<Lowered>; N]> {
        let last = if f.ids().any(|id| f.ty(id).is_array()) { f.last_uses() } else { &[] };
        let blanks = &blanks(f);
        let mut runs = args.map(|values| Run { values, outputs: Vec::new(), last, blanks });
        for run in &mut runs {
            run.values.reserve(f.node_count() - f.params().len());
            f.ids().take(f.params().len()).for_each(|id| run.release(&[id], id));
        }
        for id in f.ids().skip(f.params().len()) {
            if let Node::Op(op, _) = f.node(id)
                && let Some(expansion) = op.expansion(f.ty(id).element)
            {
                let results = self
                    .interleaved(expansion, runs.each_ref().map(|run| run.get(f.operands(id))))?;
                runs.iter_mut().zip(results).for_each(|(run, result)| run.values.extend(result));
                continue;
            }
            for run in &mut runs {
                let value = self.node(f, id, run)?;
                run.values.push(value);
            }
        }
        Ok(runs.map(|run| run.get(f.results())))
    }

    #[inline]
    fn node(&mut self, f: &Function, id: Id, run: &mut Run) -> Lowering<Lowered> {
        Ok(match f.node(id) {
            Node::Op(op, operands) => {
                let last = f.ty(operands[op.arity() - 1]).element;
                let x = operands.map(|operand| &run.values[operand.index()]);
                let result = self.op(op, last, x);
                if let (&Lowered::Integer(rest), &Lowered::Integer(whole)) = (&result, x[0])
                    && self.integers[whole as usize].bounds().0 >= 0
                    && let Some(divisor) = remainder_divisor(f, id)
                {
                    self.integers[rest as usize].range = Some((0, divisor - 1));
                }
                result
            }
            Node::Const(Element::I64, bits) => self.integer(Integer::constant(bits as i64)),
            Node::Const(Element::Bool, bits) => Lowered::Lanes(self.constant(bits.wrapping_neg())),
            Node::Const(_, bits) => Lowered::Lanes(self.constant(bits)),
            Node::Output(_, position) => std::mem::take(&mut run.outputs[position as usize]),
            node => {
                self.site = f.site(id);
                let mut operands = run.get(f.operands(id));
                run.release(f.operands(id), id);
                match node {
                    Node::Check(fault, _) => {
                        let condition = self.lanes(&operands[1]);
                        if self.known_bits(condition) == Some(u64::MAX) {
                            return Ok(operands.swap_remove(0));
                        }
                        if let Some(len) = checked_len(f, id)
                            && let Some(index) = self.within(&operands[0], Integer::constant(len))
                        {
                            return Ok(self.integer(index));
                        }
                        let failing = self.narrowed(condition, false);
                        if fault.quotes_value() {
                            let quoted = match f.ty(id).element {
                                Element::F64 => self.lanes(&operands[0]),
                                _ => self.constant(f64::NAN.to_bits()),
                            };
                            self.push(Inst::Set(crate::linear::frame::SCRATCH[0], quoted));
                        }
                        self.push(Inst::Fail(failing, fault, self.site));
                        operands.swap_remove(0)
                    }
                    Node::Table(index) => self.table(f.table(index)),
                    Node::Fill(_) => self
                        .fill(f.ty(id), Some(&operands[1]).filter(|_| !run.blanks.contains(&id)))?,
                    Node::Pack(_) => self.pack(f.ty(id).element, &operands)?,
                    Node::Length(_) => self.integer(operands[0].place().len()),
                    Node::Load(_) => self.load(operands[0].place(), &operands[1]),
                    Node::Write(mode, _) => {
                        let place = self.own(std::mem::take(&mut operands[0]))?;
                        self.write(mode, &place, &operands[1], &operands[2])?;
                        Lowered::Array(place)
                    }
                    Node::Step(index) => {
                        run.outputs.clear();
                        let step = f.step(index);
                        let lane_axis = matches!(step.kind, StepKind::Map(_))
                            .then(|| LaneAxis::of(f, step, f.operands(id), self.spare_lanes()));
                        run.outputs = match lane_axis.flatten() {
                            Some(lane_axis) => self.vector_map(step, operands, lane_axis),
                            None => self.step(step, operands),
                        }?;
                        Lowered::Nothing
                    }
                    _ => unreachable!("parameters come first"),
                }
            }
        })
    }

    /// The one instruction for a choice between two floats by their own comparison.
    fn extreme(&self, [condition, yes, no]: [V; 3]) -> Option<Inst> {
        let Inst::Op(Op::Lt, Element::F64, [low, high, _]) = self.insts[condition.0 as usize]
        else {
            return None;
        };
        [(low, high), (high, low)].contains(&(yes, no)).then_some(Inst::Extreme {
            is_larger: yes == high,
            yes,
            no,
        })
    }

    /// A select. One between two floats by their comparison or another condition, as NumPy's maximum
    /// has to keep a NaN, takes that instruction first.
    fn select(&mut self, element: Element, x @ [condition, yes, no]: [V; 3]) -> V {
        if let Inst::Op(Op::Or, _, [first, second, _]) = self.insts[condition.0 as usize] {
            for [own, other] in [[first, second], [second, first]] {
                if let Some(extreme) = self.extreme([own, yes, no]) {
                    let usual = self.push(extreme);
                    return self.push(Inst::Op(Op::Select, element, [other, yes, usual]));
                }
            }
        }
        self.push(self.extreme(x).unwrap_or(Inst::Op(Op::Select, element, x)))
    }

    /// The operand that an operation on a condition equals, if the ranges of integers settle that.
    #[inline]
    fn decided<'l>(&self, op: Op, element: Element, x: [&'l Lowered; 3]) -> Option<&'l Lowered> {
        let holds = |k: usize| match x[k] {
            Lowered::Lanes(value) => self.known_bits(*value).map(|bits| bits != 0),
            _ => None,
        };
        let kept = |k: usize| holds(k).map(|holds| if holds == (op == Op::Or) { k } else { 1 - k });
        match op {
            Op::Select => holds(0).map(|holds| x[2 - usize::from(holds)]),
            Op::And | Op::Or if element == Element::Bool => kept(0).or(kept(1)).map(|k| x[k]),
            _ => None,
        }
    }

    #[inline]
    fn op(&mut self, op: Op, element: Element, operands: [&Lowered; 3]) -> Lowered {
        if element == Element::I64
            && let Some(integer) = self.integer_op(op, operands)
        {
            return integer;
        }
        if let Some(known) = self.decided(op, element, operands) {
            return known.clone();
        }
        let mut x = [self.lanes(operands[0]); 3];
        (1..op.arity()).for_each(|k| x[k] = self.lanes(operands[k]));
        let sign = 1 << (8 * element.size() - 1);
        Lowered::Lanes(match op {
            Op::Detach | Op::ByPrecision | Op::ToBits | Op::FromBits => x[0],
            Op::Not => self.with_constant(Op::Xor, x[0], u64::MAX),
            Op::Abs => self.with_constant(Op::And, x[0], sign - 1),
            Op::Neg if element.is_float() => self.with_constant(Op::Xor, x[0], sign),
            Op::Neg => {
                let zero = self.constant(0);
                self.binary(Op::Sub, element, zero, x[0])
            }
            Op::CopySign => {
                let (magnitude, sign) = (
                    self.with_constant(Op::And, x[0], sign - 1),
                    self.with_constant(Op::And, x[1], sign),
                );
                self.binary(Op::Or, Element::I64, magnitude, sign)
            }
            Op::Lt | Op::Le | Op::Eq | Op::Ne if element == Element::F32 => {
                let [a, b] = [x[0], x[1]].map(|x| self.push(Inst::Op(Op::ToF64, element, [x; 3])));
                self.binary(op, Element::F64, a, b)
            }
            Op::Select => self.select(element, x),
            _ => self.push(Inst::Op(op, element, x)),
        })
    }
}

/// The length that node `id` checks an index against, if that is what it does.
fn checked_len(f: &Function, id: Id) -> Option<i64> {
    let Node::Check(Fault::Index, [index, condition]) = f.node(id) else { return None };
    let Node::Op(Op::And, [first, second, _]) = f.node(condition) else { return None };
    [[first, second], [second, first]].into_iter().find_map(|[low, high]| {
        let Node::Op(Op::Le, [zero, a, _]) = f.node(low) else { return None };
        let Node::Op(Op::Lt, [b, len, _]) = f.node(high) else { return None };
        f.count(len).filter(|&len| len > 0 && [a, b] == [index; 2] && f.count(zero) == Some(0))
    })
}

/// The positive constant by which node `id` divides its first operand, if it gives the remainder.
fn remainder_divisor(f: &Function, id: Id) -> Option<i64> {
    let Node::Op(Op::Sub, [whole, multiple, _]) = f.node(id) else { return None };
    let Node::Op(Op::Mul, [a, b, _]) = f.node(multiple) else { return None };
    let (divisor, quotient) = if f.count(a).is_some() { (a, b) } else { (b, a) };
    let is_own = matches!(f.node(quotient), Node::Op(Op::Div, x) if x[..2] == [whole, divisor]);
    f.count(divisor).filter(|&divisor| is_own && divisor > 0)
}

/// The fills that one map alone takes, and replaces whole.
fn blanks(f: &Function) -> FxHashSet<Id> {
    let mut blanks = FxHashSet::default();
    for (map, operands) in f.steps().filter(|(step, _)| matches!(step.kind, StepKind::Map(_))) {
        let is_fill = |k: &usize| matches!(f.node(operands[*k]), Node::Fill(_));
        let mut footprint = None;
        for k in map.carries().filter(is_fill) {
            let footprint = footprint.get_or_insert_with(|| Footprint::of(f, map, operands));
            let covers = |len| footprint.covers(k - map.axes(), len);
            blanks.extend(f.ty(operands[k]).fixed_len().is_some_and(covers).then_some(operands[k]));
        }
    }
    if !blanks.is_empty() {
        let mut taken = FxHashSet::default();
        for id in f.ids().flat_map(|id| f.operands(id)).chain(f.results()) {
            if blanks.contains(id) && !taken.insert(*id) {
                blanks.remove(id);
            }
        }
    }
    blanks
}
