//! Which inputs each result may depend on, found by running the program on sets.
//!
//! Whatever is known when compiling is computed, so a counted loop goes through its real indices.
//! An index that is not known may be any within its [`Interval`], and a branch that is not known
//! goes both ways.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use arbelos_ir::memory::Allowance;
use arbelos_ir::{
    Buffer, Builder, Element, Function, Id, Node, Op, Result, Step, StepKind, Type, Write, fail,
    interrupt,
};
use rustc_hash::FxHashMap;

use super::interval::{Interval, extreme};
use super::{Pattern, shape};
use crate::derivative::rules::{self, Rule};

/// A larger set is given a number of its own, so that a long sum costs its length.
const MAX_LISTED: usize = 64;
/// The most nodes and members that are visited.
const MAX_WORK: usize = 1 << 32;
/// What an entry takes: its place in the pattern, in the tables of its colour, and its value.
const BYTES_PER_ENTRY: usize = 80;
const SAMPLES: u64 = 32;

/// Sorted numbers of inputs, and beyond those of larger sets.
type Set = Option<Rc<[u32]>>;

#[derive(Clone, Default, PartialEq)]
struct Cell {
    bits: Option<u64>,
    /// What an integer whose bits are not known may be.
    interval: Option<Interval>,
    set: Set,
}

impl Cell {
    fn known(bits: Option<u64>) -> Cell {
        Cell { bits, ..Cell::default() }
    }

    const fn unknown(set: Set) -> Cell {
        Cell { bits: None, interval: None, set }
    }

    fn interval(&self) -> Option<Interval> {
        self.bits.map_or(self.interval, |bits| Interval::point(bits as i64))
    }
}

#[derive(Clone, Default)]
struct Cells {
    /// The first elements. Nothing is known of the rest.
    cells: Vec<Cell>,
    /// What any element may also depend on, once an unknown one has been written.
    blur: Option<Set>,
    /// All that the elements depend on, once that has been asked for.
    all: OnceCell<Set>,
    /// The same for the elements within an interval.
    parts: RefCell<FxHashMap<Interval, Set>>,
    /// It was written after a part was read. Gathering parts again each time would be quadratic.
    is_rewritten: bool,
}

#[derive(Clone)]
enum AbstractValue {
    Scalar(Cell),
    Table(Buffer<'static>),
    Array(Rc<Cells>),
}

type Values = Vec<AbstractValue>;

impl AbstractValue {
    const NOTHING: AbstractValue = AbstractValue::Scalar(Cell::unknown(None));

    /// A value of which each element depends on `set`.
    fn unknown(ty: Type, set: Set) -> AbstractValue {
        let set = set.filter(|_| ty.element.is_float());
        match ty.is_array() {
            true => {
                AbstractValue::Array(Rc::new(Cells { blur: set.map(Some), ..Cells::default() }))
            }
            false => AbstractValue::Scalar(Cell::unknown(set)),
        }
    }

    fn of(cells: Vec<Cell>) -> AbstractValue {
        AbstractValue::Array(Rc::new(Cells { cells, ..Cells::default() }))
    }

    fn cell(&self) -> &Cell {
        let AbstractValue::Scalar(cell) = self else {
            unreachable!("the verifier admits scalars alone")
        };
        cell
    }

    fn into_cells(self) -> Rc<Cells> {
        match self {
            AbstractValue::Array(cells) => cells,
            AbstractValue::Table(data) => {
                AbstractValue::of(data.iter().map(|bits| Cell::known(Some(bits))).collect())
                    .into_cells()
            }
            AbstractValue::Scalar(cell) => AbstractValue::of(vec![cell]).into_cells(),
        }
    }
}

#[derive(Default)]
struct Dependence {
    inputs: u32,
    large: Vec<Rc<[u32]>>,
    /// Sets are compared while a loop settles, so none may be renamed.
    is_settling: bool,
    /// For each operation, the operands that it has a derivative in.
    is_smooth: Vec<[bool; 3]>,
    work: usize,
    checks: usize,
    allowance: Allowance,
}

pub(super) fn pattern(f: &Function) -> Result<Pattern> {
    let [rows, columns] = shape(f);
    let b = Builder::new();
    let [x, holds] = [Type::scalar(Element::F64), Type::BOOL].map(|ty| b.val(b.param(ty)));
    let is_smooth = |&op: &Op| {
        let operands = [if op == Op::Select { holds } else { x }, x, x];
        [0, 1, 2].map(|k| k < op.arity() && op.partial(&operands, x, k).is_some())
    };
    let is_smooth = Op::ALL.iter().map(is_smooth).collect();
    let inputs = columns as u32;
    let mut this = Dependence { inputs, is_smooth, ..Dependence::default() };

    let mut args: Values = f.params().iter().map(|&ty| AbstractValue::unknown(ty, None)).collect();
    args[0] = AbstractValue::of((0..inputs).map(|k| Cell::unknown(Some([k].into()))).collect());
    let result = this.run(f, args)?.remove(0);
    let sets: Vec<Set> =
        (0..rows).map(|row| this.load(&result, &Cell::known(Some(row as u64))).set).collect();
    let mut seen_in = vec![u32::MAX; columns + this.large.len()];
    // Rows that are mostly far too long are refused without a count of them all.
    let samples =
        (0..SAMPLES).filter(|_| rows > 1 << 14).map(|k| (k * 2_654_435_761) % rows as u64);
    let mut lengths: Vec<usize> = (samples.zip(rows as u32..))
        .map(|(row, mark)| this.members(&sets[row as usize], &mut seen_in, mark).len())
        .collect();
    lengths.sort_unstable();
    this.check(lengths.get(lengths.len() / 2).map_or(0, |median| median * (rows / 8)))?;
    let (mut runs, mut entries) = (Vec::new(), 0);
    for (same, run) in sets.chunk_by(Set::eq).zip(0..) {
        let mut members = this.members(&same[0], &mut seen_in, run);
        members.sort_unstable();
        entries += same.len() * members.len();
        this.check(entries)?;
        runs.push((members, same.len()));
    }
    let all =
        runs.iter().flat_map(|(members, count)| std::iter::repeat_n(members, *count)).zip(0..);
    let entries = all.flat_map(|(members, row)| members.iter().map(move |&column| (row, column)));
    Ok(Pattern::new([rows, columns], entries))
}

impl Dependence {
    /// The inputs in a set. `mark` is in no entry of `seen_in` yet.
    fn members(&mut self, set: &Set, seen_in: &mut [u32], mark: u32) -> Vec<u32> {
        let (mut pending, mut members) = (set.as_deref().unwrap_or_default().to_vec(), vec![]);
        while let Some(member) = pending.pop() {
            self.work += 1;
            if std::mem::replace(&mut seen_in[member as usize], mark) != mark {
                match member.checked_sub(self.inputs) {
                    Some(large) => pending.extend(&self.large[large as usize][..]),
                    None => members.push(member),
                }
            }
        }
        members
    }

    fn check(&mut self, entries: usize) -> Result<()> {
        self.checks += 1;
        interrupt::check_at(64 * self.checks - 1)?;
        if self.work > MAX_WORK
            || entries > Pattern::MAX_ENTRIES
            || !self.allowance.covers(entries * BYTES_PER_ENTRY)
        {
            fail!(
                Limit,
                "the derivative is too large for its pattern to be found.\nIf it is dense, use jvp or \
                 vjp. An index array that is an argument may point anywhere, so close over it or make it static."
            );
        }
        Ok(())
    }

    fn union(&mut self, first: &Set, second: &Set) -> Set {
        let (Some(a), Some(b)) = (first, second) else { return first.clone().or(second.clone()) };
        if Rc::ptr_eq(a, b) {
            return first.clone();
        }
        let mut members = [&a[..], b].concat();
        self.work += members.len();
        members.sort();
        members.dedup();
        if let Some(same) = [a, b].into_iter().find(|set| set.len() == members.len()) {
            return Some(same.clone());
        }
        if members.len() <= MAX_LISTED || self.is_settling {
            return Some(members.into());
        }
        self.large.push(members.into());
        Some([self.inputs + self.large.len() as u32 - 1].into())
    }

    /// All that a value depends on.
    fn all(&mut self, value: &AbstractValue) -> Set {
        let AbstractValue::Array(array) = value else {
            return if let AbstractValue::Scalar(cell) = value { cell.set.clone() } else { None };
        };
        array.all.get_or_init(|| self.gather(&array.cells, &array.blur)).clone()
    }

    fn gather(&mut self, cells: &[Cell], blur: &Option<Set>) -> Set {
        let sets = cells.iter().map(|cell| &cell.set).chain(blur);
        let mut members: Vec<u32> = sets.flatten().flat_map(|set| set.iter().copied()).collect();
        self.work += cells.len() + members.len();
        members.sort_unstable();
        members.dedup();
        let (first, rest) = members.split_first()?;
        self.union(&Some([*first].into()), &Some(rest.into()))
    }

    fn load(&mut self, array: &AbstractValue, index: &Cell) -> Cell {
        match (array, index.bits) {
            (AbstractValue::Table(data), Some(index)) => Cell::known(data.get(index as usize)),
            (AbstractValue::Array(array), Some(index)) => {
                let cell = array.cells.get(index as usize).cloned().unwrap_or_default();
                let blurred = |blur| Cell::unknown(self.union(&cell.set, blur));
                array.blur.as_ref().map(blurred).unwrap_or(cell)
            }
            (AbstractValue::Array(array), None)
                if index.interval.is_some() && !array.is_rewritten =>
            {
                let within = index.interval.expect("it was just tested");
                let cells = &array.cells[within.positions(array.cells.len())];
                let mut parts = array.parts.borrow_mut();
                let set = parts.entry(within).or_insert_with(|| self.gather(cells, &array.blur));
                Cell::unknown(set.clone())
            }
            _ => Cell::unknown(self.all(array)),
        }
    }

    fn write(
        &mut self,
        mode: Write,
        ty: Type,
        array: AbstractValue,
        index: Option<u64>,
        new: &Cell,
    ) -> AbstractValue {
        let mut shared = array.into_cells();
        self.work += if Rc::strong_count(&shared) > 1 { shared.cells.len() } else { 0 };
        let array = Rc::make_mut(&mut shared);
        array.is_rewritten |= !array.parts.get_mut().is_empty();
        if let Some(all) = array.all.get_mut() {
            *all = self.union(all, &new.set);
        }
        match index.zip(ty.fixed_len()).filter(|&(index, len)| index < len as u64) {
            Some((index, len)) => {
                array.cells.resize(len, Cell::default());
                let cell = &mut array.cells[index as usize];
                let added = || Cell::unknown(self.union(&cell.set, &new.set));
                *cell = (mode == Write::Add).then(added).unwrap_or_else(|| new.clone());
            }
            None => array.blur = Some(self.union(&array.blur.clone().flatten(), &new.set)),
        }
        AbstractValue::Array(shared)
    }

    fn op(&mut self, op: Op, last: Element, operands: [&Cell; 3]) -> Cell {
        let operands = &operands[..op.arity()];
        if let (Op::Select, Some(holds)) = (op, operands[0].bits) {
            return operands[2 - holds as usize].clone();
        }
        if operands.iter().all(|cell| cell.bits.is_some()) {
            let bits = [0, 1, 2].map(|k| operands.get(k).and_then(|cell| cell.bits).unwrap_or(0));
            return Cell::known(Some(op.evaluate(last, bits)));
        }
        if !last.is_float() {
            let intervals = [0, 1, 2].map(|k| operands.get(k).and_then(|cell| cell.interval()));
            let interval = Interval::of(op, intervals);
            return Cell { bits: interval.and_then(Interval::only), interval, set: None };
        }
        let is_zero = |cell: &&Cell| cell.bits.is_some_and(|bits| last.decode(bits) == 0.0);
        let mut set = None;
        if op != Op::Mul || !operands.iter().any(is_zero) {
            for (cell, is_smooth) in operands.iter().zip(self.is_smooth[op as usize]) {
                set = if is_smooth { self.union(&set, &cell.set) } else { set };
            }
        }
        Cell::unknown(set)
    }

    fn run(&mut self, f: &Function, mut values: Values) -> Result<Values> {
        self.work += f.node_count();
        self.check(0)?;
        values.resize(f.node_count(), AbstractValue::NOTHING);
        for id in f.ids().skip(f.params().len()) {
            let cell = |id: Id| values[id].cell();
            let value = match f.node(id) {
                Node::Param(_) | Node::Output(..) => continue,
                Node::Const(_, bits) => AbstractValue::Scalar(Cell::known(Some(bits))),
                Node::Op(op, x) => {
                    let operands = [0, 1, 2].map(|k| cell(x[k.min(op.arity() - 1)]));
                    let mut found = self.op(op, f.ty(x[op.arity() - 1]).element, operands);
                    if let (Some(is_greater), None) = (extreme(f, id), found.bits) {
                        let arms = operands[1].interval().zip(operands[2].interval());
                        found.interval = arms.map(|(yes, no)| yes.extreme(no, is_greater));
                    }
                    AbstractValue::Scalar(found)
                }
                Node::Check(_, [value, _]) => values[value].clone(),
                Node::Table(index) => AbstractValue::Table(f.table(index).clone()),
                Node::Fill([_, value]) => match f.ty(id).fixed_len() {
                    Some(len) => {
                        self.work += len;
                        AbstractValue::of(vec![cell(value).clone(); len])
                    }
                    None => AbstractValue::unknown(f.ty(id), cell(value).set.clone()),
                },
                Node::Pack(_) => {
                    AbstractValue::of(f.operands(id).iter().map(|&id| cell(id).clone()).collect())
                }
                Node::Length(_) => AbstractValue::NOTHING,
                Node::Load([array, index]) => {
                    AbstractValue::Scalar(self.load(&values[array], cell(index)))
                }
                Node::Write(mode, [_, index, value]) => {
                    let (index, new) = (cell(index).bits, cell(value).clone());
                    let array = take(f, id, &mut values).swap_remove(0);
                    self.write(mode, f.ty(id), array, index, &new)
                }
                Node::Step(index) => {
                    let mut results = self.step(f.step(index), take(f, id, &mut values))?;
                    for (k, output) in f.outputs(id) {
                        std::mem::swap(&mut values[output], &mut results[k]);
                    }
                    continue;
                }
            };
            release(f, id, &mut values);
            values[id] = value;
        }
        Ok(f.results().iter().map(|id| values[id].clone()).collect())
    }

    fn step(&mut self, step: &Step, operands: Values) -> Result<Values> {
        match (&step.kind, operands.first()) {
            (StepKind::Call, _) => self.run(&step.bodies[0], operands),
            (StepKind::Branch, Some(AbstractValue::Scalar(Cell { bits: Some(holds), .. }))) => {
                self.run(&step.bodies[usize::from(*holds == 0)], operands)
            }
            (StepKind::Branch, _) => {
                let mut results = self.run(&step.bodies[0], operands.clone())?;
                let others = self.run(&step.bodies[1], operands)?;
                self.join(&mut results, others);
                Ok(results)
            }
            (StepKind::External(external), _) => {
                let sets: Vec<Set> = operands.iter().map(|operand| self.all(operand)).collect();
                let chosen: Vec<bool> = sets.iter().map(Option::is_some).collect();
                let rule =
                    chosen.contains(&true).then(|| external.derivative(&step.bodies, &chosen));
                match rule.transpose()?.map(Rule::new).transpose()? {
                    Some(Rule::Body) => self.run(&step.bodies[0], operands),
                    Some(Rule::Tangent(rule)) => rules::within(|| self.rule(step, &rule, operands)),
                    _ => {
                        let set = sets.iter().fold(None, |all, set| self.union(&all, set));
                        let result = |ty| AbstractValue::unknown(ty, set.clone());
                        Ok(step.result_types().into_iter().map(result).collect())
                    }
                }
            }
            _ => self.repeat(step, operands),
        }
    }

    fn rule(&mut self, step: &Step, rule: &Function, operands: Values) -> Result<Values> {
        let types = &rule.params()[..operands.len()];
        let tangents = operands.into_iter().zip(types).filter(|(_, ty)| ty.element.is_float());
        let args = types.iter().map(|&ty| AbstractValue::unknown(ty, None));
        let mut found =
            self.run(rule, args.chain(tangents.map(|each| each.0)).collect())?.into_iter();
        // The rule's results are not the step's, so their bits must not be taken for them.
        let mut result = |ty: Type| {
            let mut results = [AbstractValue::unknown(ty, None)];
            self.join(&mut results, found.by_ref().take(ty.element.is_float().into()).collect());
            results[0].clone()
        };
        Ok(step.result_types().into_iter().map(&mut result).collect())
    }

    fn repeat(&mut self, step: &Step, mut operands: Values) -> Result<Values> {
        let (body, invariants) = (&step.bodies[0], operands.split_off(step.carries().end));
        let mut carries = operands.split_off(step.axes());
        let extents: Option<Vec<u64>> = operands.iter().map(|extent| extent.cell().bits).collect();
        let is_counted = !matches!(step.kind, StepKind::While);
        // Without arrays the iterations are all alike, and settle long before they end.
        let is_indexed = body.params().iter().any(|ty| ty.is_array());
        if let Some(extents) = extents.filter(|_| is_counted && is_indexed) {
            let count = extents
                .iter()
                .fold(1u64, |n, &extent| n.saturating_mul((extent as i64).max(0) as u64));
            for mut instance in 0..count {
                for (index, extent) in operands.iter_mut().zip(&extents).rev() {
                    *index = AbstractValue::Scalar(Cell::known(Some(instance % extent)));
                    instance /= extent;
                }
                let mut args = Vec::with_capacity(body.node_count());
                args.extend(
                    operands.iter().cloned().chain(carries).chain(invariants.iter().cloned()),
                );
                carries = self.run(body, args)?;
            }
            return Ok(carries);
        }
        let outer = std::mem::replace(&mut self.is_settling, true);
        operands.fill(AbstractValue::NOTHING);
        loop {
            let next = self.run(body, [&operands[..], &carries, &invariants].concat())?;
            if !self.join(&mut carries, next) {
                self.is_settling = outer;
                return Ok(carries);
            }
        }
    }

    /// Widens each of `values` to cover the one beside it. Tells whether any grew.
    fn join(&mut self, values: &mut [AbstractValue], others: Values) -> bool {
        let mut has_grown = false;
        for (value, other) in values.iter_mut().zip(others) {
            let is_scalar = matches!(value, AbstractValue::Scalar(_));
            let (own, other) = (value.clone().into_cells(), other.into_cells());
            if Rc::ptr_eq(&own, &other) {
                continue;
            }
            let len = own.cells.len().max(other.cells.len());
            let mut cell = |k: usize| {
                let [a, b] =
                    [&own, &other].map(|array| array.cells.get(k).cloned().unwrap_or_default());
                let cell = Cell {
                    bits: a.bits.filter(|_| a.bits == b.bits),
                    interval: a.interval.filter(|_| a.interval == b.interval),
                    set: self.union(&a.set, &b.set),
                };
                has_grown |= cell != a;
                cell
            };
            let mut cells: Vec<Cell> = (0..len).map(&mut cell).collect();
            let blurs = own.blur.iter().chain(&other.blur).cloned();
            let blur = blurs.reduce(|a, b| self.union(&a, &b));
            has_grown |= blur != own.blur;
            self.work += len;
            *value = match is_scalar {
                true => AbstractValue::Scalar(cells.remove(0)),
                false => AbstractValue::Array(Rc::new(Cells { cells, blur, ..Cells::default() })),
            };
        }
        has_grown
    }
}

/// Drops the operands that `id` is the last to read, so that arrays are written in place.
fn release(f: &Function, id: Id, values: &mut [AbstractValue]) {
    let dead = f.operands(id).iter().filter(|&operand| f.last_uses()[operand] == id.0);
    dead.for_each(|operand| values[operand] = AbstractValue::NOTHING);
}

fn take(f: &Function, id: Id, values: &mut [AbstractValue]) -> Values {
    let operands = f.operands(id).iter().map(|operand| values[operand].clone()).collect();
    release(f, id, values);
    operands
}
