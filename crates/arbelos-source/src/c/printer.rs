//! A function's nodes as statements. A value that is read once is written where it is read.

use std::sync::Arc;

use arbelos_ir::{Buffer, Element, Fault, Function, Id, Node, Op, Result, Type, Write, fail};
use rustc_hash::FxHashMap;

use super::code::Code;
use super::interface::Leaf;
use super::scalar::{Level, Range, Scalar, c_type};
use super::storage::{CArray, Storage};
use super::{Options, operation};

/// A longer expression gets a name.
const MAX_NESTED_TEXT: usize = 48;
const MAX_LINES: usize = 5_000_000;
/// The most elements in an array whose length is known only at run time.
const MAX_CAPACITY: i128 = 1 << 28;

#[derive(Clone, Debug)]
pub(super) enum Value {
    Scalar(Scalar),
    Array(CArray),
}

impl Value {
    pub fn scalar(&self) -> &Scalar {
        let Value::Scalar(scalar) = self else { unreachable!("the verifier admits scalars alone") };
        scalar
    }

    pub fn array(&self) -> &CArray {
        let Value::Array(array) = self else { unreachable!("the verifier admits arrays alone") };
        array
    }

    pub fn borrowed(&self) -> Value {
        if let Value::Array(array) = self { Value::Array(array.borrowed()) } else { self.clone() }
    }
}

/// Where a result of the whole program goes: a leaf, and unless it takes it all, an element.
type Target<'t> = (&'t Leaf, Option<usize>);

/// How a kernel uses an array that it is given.
pub(super) struct Access {
    /// Whether it is the output of a map, which is never read, and so never needs a copy.
    pub is_output: bool,
    /// Whether other threads add to the same elements.
    pub is_shared: bool,
    pub is_written: bool,
}

pub(super) struct Printer<'p> {
    pub name: &'p str,
    pub is_double: bool,
    pub code: Code,
    pub storage: Storage,
    /// The static functions, each before its callers, and their names.
    pub parts: Vec<String>,
    pub part_names: FxHashMap<*const Function, String>,
    /// The arrays that a kernel is given, by name.
    pub outside: FxHashMap<String, Access>,
}

/// The leaf and the element that each of these parameters or results stands for.
fn targets<'t>(leaves: &'t [Leaf], types: &[Type]) -> Result<Vec<Target<'t>>> {
    let mut all = Vec::new();
    for leaf in leaves {
        match types.get(all.len()).and_then(|ty| ty.fixed_len()) == Some(leaf.spec.size()) {
            true => all.push((leaf, None)),
            false => all.extend((0..leaf.spec.size()).map(|k| (leaf, Some(k)))),
        }
    }
    let fits = |((leaf, k), ty): (&Target, &Type)| {
        leaf.spec.dtype.element() == ty.element && k.is_none() == ty.is_array()
    };
    if all.len() != types.len() || !all.iter().zip(types).all(fits) {
        fail!(Codegen, "the members are not like the function's arguments and results");
    }
    Ok(all)
}

/// Whether a compiler might find the result of `user` plain, and warn, if `operand` had no name: as of
/// `(x | 4) != 0`, or of `x < 1 && 2 < x`.
fn draws_warning(f: &Function, user: Id, operand: Id) -> bool {
    let is_comparison =
        |id: Id| matches!(f.node(id), Node::Op(Op::Lt | Op::Le | Op::Eq | Op::Ne, _));
    match (f.node(user), f.node(operand)) {
        (_, Node::Op(Op::And | Op::Or, _)) if is_comparison(user) => true,
        (Node::Op(Op::And | Op::Or, [first, second, _]), _) if operand == first => {
            let is_shared = |id: &Id| f.operands(second).contains(id);
            is_comparison(first) && is_comparison(second) && f.operands(first).iter().any(is_shared)
        }
        _ => false,
    }
}

fn whole(leaf: &Leaf) -> CArray {
    let (element, len) = (leaf.spec.dtype.element(), Scalar::count(leaf.spec.size() as i64));
    CArray { name: leaf.path.clone(), element, len, range: leaf.range, slot: None, is_owned: false }
}

impl<'p> Printer<'p> {
    pub fn new(name: &'p str, Options { is_double, .. }: Options) -> Self {
        let (code, parts, part_names, outside) = Default::default();
        Printer {
            name,
            is_double,
            code,
            storage: Storage::new(name, is_double),
            parts,
            part_names,
            outside,
        }
    }

    fn finish(&mut self) -> String {
        std::mem::take(&mut self.code).finish(&["arg", "res", "work"].map(String::from))
    }

    /// The body of the function that sets the arguments to their examples.
    pub fn initialiser(
        &mut self,
        leaves: &[Leaf],
        examples: &[Buffer],
        has_state: bool,
    ) -> Result<String> {
        for root in ["arg", "res"].into_iter().chain(has_state.then_some("&work->state")) {
            self.code.line(format!(
                "for (uint32_t k = 0; k < sizeof *{root}; k++) ((unsigned char *){root})[k] = 0;"
            ));
        }
        for (leaf, example) in
            leaves.iter().zip(examples).filter(|(_, example)| example.iter().any(|bits| bits != 0))
        {
            let table = self.storage.table(example)?;
            if !table.range.is_within(leaf.range) || example.len() != leaf.spec.size() {
                fail!(Codegen, "the example for `{}` does not fit its C type", leaf.path);
            }
            let literal = |bits| Scalar::literal(example.element(), bits, self.is_double);
            let literals: Vec<Scalar> =
                example.iter().take(5).map(literal).collect::<Result<_>>()?;
            match literals.len() == example.len() {
                true => literals.iter().enumerate().for_each(|(k, x)| {
                    _ = self.code.line(format!("{} = {};", leaf.element(k), x.text))
                }),
                false if example.iter().all(|bits| Some(bits) == example.get(0)) => {
                    self.fill(&whole(leaf), |_| literals[0].text.clone())
                }
                false => self.copy(&table, &whole(leaf)),
            }
        }
        Ok(self.finish())
    }

    /// The body of the function that runs the program. The outputs after the first `kept` are inputs
    /// too, and so are stored only once all is computed.
    pub fn entry(
        &mut self,
        f: &Arc<Function>,
        inputs: &[Leaf],
        outputs: &[Leaf],
        kept: usize,
    ) -> Result<String> {
        let argument = |(leaf, position): Target| match position {
            Some(k) => Value::Scalar(Scalar {
                range: leaf.range,
                ..Scalar::new(leaf.element(k), Level::Call, leaf.spec.dtype.element())
            }),
            None => Value::Array(whole(leaf)),
        };
        let args = targets(inputs, f.params())?.into_iter().map(argument).collect();
        let mut wanted: FxHashMap<Id, Vec<Target>> = FxHashMap::default();
        let targets = targets(outputs, &f.result_types())?;
        let early = targets.partition_point(|target| {
            outputs[..kept].as_ptr_range().contains(&(target.0 as *const _))
        });
        for (&id, &target) in f.results().iter().zip(&targets[..early]) {
            wanted.entry(id).or_default().push(target);
        }
        let results = self.function_with(f, args, &wanted)?;
        let mut late = Vec::new();
        for value in &results[early..] {
            late.push(match value {
                Value::Scalar(scalar) => Value::Scalar(self.copied(scalar.clone())),
                Value::Array(array) if array.slot.is_none() => Value::Array(self.owned(array)),
                array => array.borrowed(),
            });
        }
        late.iter()
            .zip(&targets[early..])
            .try_for_each(|(value, &target)| self.store(target, value))?;
        Ok(self.finish())
    }

    pub fn ty(&self, scalar: &Scalar) -> &'static str {
        c_type(scalar.element, scalar.range, self.is_double)
    }

    /// The scalar under a name of its own.
    pub fn copied(&mut self, scalar: Scalar) -> Scalar {
        Scalar {
            text: self.code.constant(self.ty(&scalar), &scalar.text),
            level: Level::Atom,
            ..scalar
        }
    }

    /// The scalar as something that costs nothing to repeat.
    pub fn named(&mut self, scalar: Scalar) -> Scalar {
        if scalar.level == Level::Atom || scalar.bits_of.is_some() {
            scalar
        } else {
            self.copied(scalar)
        }
    }

    fn fail_if(&mut self, condition: &str, fault: Fault) {
        self.code.line(format!(
            "if ({condition}) return {}; /* {} */",
            fault as usize + 1,
            fault.name()
        ));
    }

    /// Fails unless `low <= value <= high`, where that is not sure.
    fn require_within(
        &mut self,
        value: &Scalar,
        [low, high]: [Scalar; 2],
        fault: Fault,
    ) -> Result<()> {
        let beyond = |a: &Scalar, b: &Scalar| {
            operation::print(Op::Lt, &[a.clone(), b.clone()], self.is_double)
        };
        let tests = [beyond(value, &low)?.text, beyond(&high, value)?.text];
        let tests: Vec<String> = tests.into_iter().filter(|test| test != "false").collect();
        if !tests.is_empty() {
            self.fail_if(&tests.join(" || "), fault);
        }
        Ok(())
    }

    /// An element, by an index that has been checked.
    fn place(&mut self, array: &CArray, index: &Scalar) -> Result<String> {
        let last =
            operation::print(Op::Sub, &[array.len.clone(), Scalar::count(1)], self.is_double)?;
        let last =
            if last.range.0 == last.range.1 { Scalar::count(last.range.0 as i64) } else { last };
        if index.range.is_within(Range(0, last.range.0)) {
            return Ok(format!("{}[{}]", array.name, index.text));
        }
        let index = self.named(index.clone());
        self.require_within(&index, [Scalar::count(0), last.clone()], Fault::Index)?;
        // A compiler would warn of an index that is sure to have failed.
        let is_hopeless = index.range.1 < 0 || index.range.0 > last.range.1;
        Ok(format!("{}[{}]", array.name, if is_hopeless { "0" } else { &index.text }))
    }

    pub fn open_loop(&mut self, extent: &Scalar) -> Scalar {
        let (index, ty) = (self.code.name('i'), self.ty(extent));
        self.code.line(format!(
            "for ({ty} {index} = 0; {index} < {}; {index}++) {{",
            extent.at(Level::Sum)
        ));
        let top = if extent.range.is_narrow() {
            (extent.range.1 - 1).max(0)
        } else {
            (extent.range.1 - 1).max(1 << 31)
        };
        Scalar::integer(index, Level::Atom, Range(0, top))
    }

    pub fn fill(&mut self, array: &CArray, element: impl FnOnce(&str) -> String) {
        if array.len.range.1 > 0 {
            let (k, ty) = (self.code.name('i'), self.ty(&array.len));
            self.code.line(format!(
                "for ({ty} {k} = 0; {k} < {}; {k}++) {}[{k}] = {};",
                array.len.text,
                array.name,
                element(&k)
            ));
        }
    }

    pub fn copy(&mut self, from: &CArray, to: &CArray) {
        self.fill(to, |k| format!("{}[{k}]", from.name));
    }

    /// The array, or a copy if it is not its holder's to write.
    pub fn owned(&mut self, array: &CArray) -> CArray {
        let outside = self.outside.get_mut(&array.name);
        if array.is_owned || outside.as_ref().is_some_and(|access| access.is_output) {
            outside.into_iter().for_each(|access| access.is_written = true);
            return CArray { is_owned: true, ..array.clone() };
        }
        let copy = self.storage.allocate(array.element, array.len.clone());
        self.copy(array, &copy);
        copy
    }

    fn store(&mut self, (leaf, position): Target, value: &Value) -> Result<()> {
        let checked = |this: &mut Self, value: &Scalar| match value.range.is_within(leaf.range)
            || leaf.spec.dtype.element() != Element::I64
        {
            true if matches!(leaf.range.storage(), "int32_t" | "int64_t") => Ok(value.text.clone()),
            true => Ok(format!("({}){}", leaf.range.storage(), value.at(Level::Prefix))),
            false => {
                let value = this.named(value.clone());
                this.require_within(
                    &value,
                    [leaf.range.0, leaf.range.1].map(|end| Scalar::count(end as i64)),
                    Fault::Overflow,
                )?;
                Ok::<_, arbelos_ir::Error>(format!(
                    "({}){}",
                    leaf.range.storage(),
                    value.at(Level::Prefix)
                ))
            }
        };
        match (value, position) {
            (Value::Array(array), _) if array.range.is_within(leaf.range) => {
                self.copy(array, &whole(leaf))
            }
            (Value::Array(array), _) => {
                let k = self.open_loop(&array.len).text;
                let element = checked(
                    self,
                    &Scalar::integer(format!("{}[{k}]", array.name), Level::Call, array.range),
                )?;
                self.code.line(format!("{}[{k}] = {element};", leaf.path));
                self.code.line("}".into());
            }
            (Value::Scalar(scalar), k) => {
                let value = checked(self, scalar)?;
                self.code.line(format!("{} = {value};", leaf.element(k.unwrap_or(0))));
            }
        }
        Ok(())
    }

    /// Prints `f`, which takes over the arrays that are owned, and returns its results.
    pub fn function(&mut self, f: &Function, args: Vec<Value>) -> Result<Vec<Value>> {
        self.function_with(f, args, &FxHashMap::default())
    }

    /// As [`function`](Self::function), with results stored as soon as they are known.
    fn function_with(
        &mut self,
        f: &Function,
        args: Vec<Value>,
        wanted: &FxHashMap<Id, Vec<Target>>,
    ) -> Result<Vec<Value>> {
        let mut readers = vec![0u32; f.node_count()];
        for id in f.ids() {
            // Bits are looked at through their float, however often.
            let weight = 1 + u32::from(matches!(f.node(id), Node::Op(Op::ToBits, _)));
            f.operands(id).iter().for_each(|operand| readers[operand.index()] += weight);
        }
        f.results().iter().for_each(|result| readers[result.index()] += 1);
        let (mut args, mut outputs) = (args.into_iter(), Vec::new());
        let mut values: Vec<Option<Value>> = Vec::with_capacity(f.node_count());
        for id in f.ids() {
            if self.code.len() > MAX_LINES {
                fail!(
                    Codegen,
                    "the code would have more than {MAX_LINES} lines. Use scan or vmap in place of long Python loops."
                );
            }
            let all = f.operands(id);
            let mut operand = |&operand: &Id| {
                let (slot, is_last) =
                    (&mut values[operand.index()], f.last_uses()[operand.index()] == id.0);
                let is_moved = is_last
                    && f.ty(operand).is_array()
                    && all.iter().filter(|&&other| other == operand).count() == 1;
                if is_moved { slot.take() } else { slot.as_ref().map(Value::borrowed) }
            };
            let operands: Vec<Value> = all.iter().filter_map(&mut operand).collect();
            let mut value = match f.node(id) {
                Node::Param(_) => args.next(),
                Node::Output(_, k) => std::mem::take(&mut outputs[k as usize]),
                Node::Step(index) => {
                    outputs = self
                        .step(f.step(index), operands)?
                        .into_iter()
                        .map(Some)
                        .collect::<Vec<_>>();
                    let mut is_taken = vec![false; outputs.len()];
                    f.outputs(id).for_each(|(k, _)| is_taken[k] = true);
                    for (output, _) in
                        outputs.iter().zip(is_taken).filter(|(_, is_taken)| !is_taken)
                    {
                        match output {
                            Some(Value::Array(array)) => self.storage.release(array),
                            Some(Value::Scalar(scalar)) => {
                                _ = self.code.line(format!("(void){};", scalar.at(Level::Call)))
                            }
                            None => {}
                        }
                    }
                    None
                }
                node => Some(self.node(f, id, node, operands)?),
            };
            if let Some(Value::Scalar(scalar)) = &mut value
                && (readers[id.index()] > 1
                    || scalar.text.len() > MAX_NESTED_TEXT
                        && !(readers[id.index()] == 1 && wanted.contains_key(&id)))
            {
                *scalar = self.named(scalar.clone());
            }
            for (&target, value) in wanted.get(&id).into_iter().flatten().zip(value.iter().cycle())
            {
                self.store(target, value)?;
            }
            values.push(value);
            for dead in all.iter().chain([&id]).filter(|dead| f.last_uses()[dead.index()] == id.0) {
                if let Some(Value::Array(array)) = values[dead.index()].take() {
                    self.storage.release(&array);
                }
            }
        }
        // An array that is returned twice is owned once.
        let result = |id: &Id| {
            let slot = &mut values[id.index()];
            let borrowed = slot.as_ref().map(Value::borrowed);
            std::mem::replace(slot, borrowed).expect("a result is never dead")
        };
        Ok(f.results().iter().map(result).collect())
    }

    fn node(&mut self, f: &Function, id: Id, node: Node, x: Vec<Value>) -> Result<Value> {
        let element = f.ty(id).element;
        let scalar = match node {
            Node::Const(element, bits) => Scalar::literal(element, bits, self.is_double)?,
            Node::Op(op, _) => {
                let operand = |(&operand, x): (&Id, &Value)| match draws_warning(f, id, operand) {
                    true => self.named(x.scalar().clone()),
                    false => x.scalar().clone(),
                };
                let x: Vec<Scalar> = f.operands(id).iter().zip(&x).map(operand).collect();
                operation::print(op, &x, self.is_double)?
            }
            Node::Check(fault, _) => {
                if x[1].scalar().text != "true" {
                    if self.storage.lifted.is_some()
                        && fault.quotes_value()
                        && element == Element::F64
                    {
                        self.code.line(format!("work->offending_value = {};", x[0].scalar().text));
                    }
                    self.fail_if(&format!("!{}", x[1].scalar().at(Level::Call)), fault);
                }
                x[0].scalar().clone()
            }
            Node::Length(_) => x[0].array().len.clone(),
            Node::Load(_) => {
                let (array, text) = (x[0].array(), self.place(x[0].array(), x[1].scalar())?);
                let loaded =
                    Scalar { range: array.range, ..Scalar::new(text, Level::Call, element) };
                // A member may be written before this is read, and a table's small type is promoted.
                if array.slot.is_some()
                    || self.outside.contains_key(&array.name)
                    || element == Element::I64
                {
                    self.copied(loaded)
                } else {
                    loaded
                }
            }
            Node::Table(index) => return Ok(Value::Array(self.storage.table(f.table(index))?)),
            Node::Fill(_) => {
                let len = f.ty(id).fixed_len().map_or_else(
                    || self.named(x[0].scalar().clone()),
                    |len| Scalar::count(len as i64),
                );
                if f.ty(id).fixed_len().is_none() && len.range.1 > MAX_CAPACITY {
                    fail!(
                        Codegen,
                        "the step `while_loop` needs max_steps, so that its reverse derivative has a fixed amount of memory"
                    );
                }
                let (array, value) =
                    (self.storage.allocate(element, len), self.named(x[1].scalar().clone()));
                if !arbelos_transform::is_blank(f, id) {
                    self.fill(&array, |_| value.text);
                }
                return Ok(Value::Array(array));
            }
            Node::Pack(_) => return Ok(Value::Array(self.pack(element, &x))),
            Node::Write(mode, _) => {
                let array = self.owned(x[0].array());
                let (place, value) = (self.place(&array, x[1].scalar())?, x[2].scalar());
                let is_shared =
                    self.outside.get(&array.name).is_some_and(|access| access.is_shared);
                self.code.line(match (mode, element) {
                    (Write::Add, _) if is_shared => format!("ab_add(&{place}, {});", value.text),
                    (Write::Add, Element::I64) => format!(
                        "{place} = (int64_t)((uint64_t){place} + (uint64_t){});",
                        value.at(Level::Prefix)
                    ),
                    (Write::Add, _) => format!("{place} += {};", value.text),
                    _ => format!("{place} = {};", value.text),
                });
                return Ok(Value::Array(array));
            }
            Node::Param(_) | Node::Step(_) | Node::Output(..) => {
                unreachable!("the caller prints these")
            }
        };
        if let Some(Value::Array(array)) = x.first() {
            self.storage.release(array);
        }
        Ok(Value::Scalar(scalar))
    }
}
