//! A run that is watched node by node, to count operations and to find where a NaN began.
//!
//! It computes what the interpreter does, and carries beside each number that is not finite the
//! operation that made it so.

use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::{
    Buffer, Element, Error, Fault, Function, Id, Node, Op, Poll, Result, Site, Step, StepKind,
    Value, Write,
};

/// The nodes between polls.
const FUEL: u32 = 1 << 16;

/// Where a number first stopped being finite.
#[derive(Clone, Debug)]
pub struct Origin {
    /// The operation's name, or `argument` or `constant`.
    pub operation: String,
    /// Its scalar operands.
    pub operands: Vec<f64>,
    /// What it gave.
    pub value: f64,
    /// Its line.
    pub site: Site,
    /// How many operations had run before it.
    order: u64,
}

/// What ran at one site.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// The scalar operations, loads and writes, and the steps that are run whole.
    pub operations: u64,
    /// The machine operations that they are estimated to take, without those steps.
    pub work: f64,
    /// The time that those steps took.
    pub time: Duration,
}

/// What [`observe`] saw.
#[derive(Debug, Default)]
pub struct Observation {
    /// The earliest origin of a result that is not finite.
    pub origin: Option<Origin>,
    /// What ran at each site.
    pub tallies: FxHashMap<Site, Tally>,
}

#[derive(Clone, Default)]
struct Number {
    bits: u64,
    origin: Option<Rc<Origin>>,
}

#[derive(Clone)]
enum Watched {
    Scalar(Number),
    Array(Rc<Vec<Number>>),
}

impl Default for Watched {
    fn default() -> Watched {
        Watched::Scalar(Number::default())
    }
}

impl Watched {
    fn numbers(&self) -> &[Number] {
        match self {
            Watched::Scalar(number) => std::slice::from_ref(number),
            Watched::Array(numbers) => numbers,
        }
    }

    fn scalar(&self) -> &Number {
        &self.numbers()[0]
    }
}

/// Runs a verified function, and reports on the first `results` of its results.
pub fn observe(f: &Function, args: Vec<Value>, results: usize, poll: Poll) -> Result<Observation> {
    let mut observer = Observer { poll, count: 0, tallies: FxHashMap::default() };
    let given = |(value, ty): (&Value, &crate::Type)| {
        observer.watch(value, ty.element, "argument", Site::NONE, None)
    };
    let args = args.iter().zip(f.params()).map(given).collect();
    let found = observer.run(f, args)?;
    let origin = earliest(found.iter().take(results).flat_map(Watched::numbers));
    Ok(Observation { origin: origin.as_deref().cloned(), tallies: observer.tallies })
}

/// Constants and arguments, which may be infinite on purpose, count only if no operation does.
fn earliest<'n>(numbers: impl Iterator<Item = &'n Number>) -> Option<Rc<Origin>> {
    let origins = numbers.filter_map(|number| number.origin.as_ref());
    origins.min_by_key(|origin| (origin.operation == "constant", origin.order)).cloned()
}

struct Observer<'p> {
    poll: Poll<'p>,
    count: u64,
    tallies: FxHashMap<Site, Tally>,
}

impl Observer<'_> {
    fn origin(&self, operation: &str, operands: Vec<f64>, value: f64, site: Site) -> Rc<Origin> {
        Rc::new(Origin { operation: operation.into(), operands, value, site, order: self.count })
    }

    /// A value that `maker` made, from operands whose earliest origin is `inherited`.
    fn watch(
        &self,
        value: &Value,
        element: Element,
        maker: &str,
        site: Site,
        inherited: Option<Rc<Origin>>,
    ) -> Watched {
        let number = |bits: u64| {
            let value = element.decode(bits);
            let origin =
                || inherited.clone().unwrap_or_else(|| self.origin(maker, vec![], value, site));
            Number { bits, origin: (!value.is_finite()).then(origin) }
        };
        match value {
            Value::Scalar(bits) => Watched::Scalar(number(*bits)),
            Value::Array(buffer) => Watched::Array(Rc::new(buffer.iter().map(number).collect())),
        }
    }

    fn operate(&self, op: Op, last: Element, x: &[&Number], site: Site) -> Number {
        if op == Op::Select {
            return x[if x[0].bits != 0 { 1 } else { 2 }].clone();
        }
        let bits = op.evaluate(last, std::array::from_fn(|k| x.get(k).map_or(0, |x| x.bits)));
        let value = op.result(last).decode(bits);
        let origin = || {
            // An infinite constant is not to blame for a NaN that is made of it.
            let is_blamed = |origin: &Rc<Origin>| {
                origin.operation != "constant" || origin.value.is_nan() || !value.is_nan()
            };
            earliest(x.iter().copied()).filter(is_blamed).unwrap_or_else(|| {
                self.origin(op.name(), x.iter().map(|x| last.decode(x.bits)).collect(), value, site)
            })
        };
        Number { bits, origin: (!value.is_finite()).then(origin) }
    }

    fn run(&mut self, f: &Function, mut values: Vec<Watched>) -> Result<Vec<Watched>> {
        let mut outputs = Vec::new();
        for id in f.ids().skip(f.params().len()) {
            self.count += 1;
            if self.count.is_multiple_of(FUEL.into()) {
                (self.poll)()?;
            }
            let mut operands: Vec<Watched> =
                f.operands(id).iter().map(|id| values[id].clone()).collect();
            // An array must have one owner to be written in place.
            for dead in f.operands(id).iter().filter(|&each| f.last_uses()[each] == id.0) {
                values[dead] = Watched::default();
            }
            let value = match f.node(id) {
                Node::Step(index) => {
                    outputs = self.step(f, id, f.step(index), operands)?;
                    Watched::default()
                }
                Node::Output(_, position) => std::mem::take(&mut outputs[position as usize]),
                _ => self.node(f, id, &mut operands).map_err(|error| error.at(f.site(id)))?,
            };
            values.push(value);
        }
        Ok(f.results().iter().map(|id| values[id].clone()).collect())
    }

    fn node(&mut self, f: &Function, id: Id, x: &mut [Watched]) -> Result<Watched> {
        let (element, site) = (f.ty(id).element, f.site(id));
        if matches!(f.node(id), Node::Op(..) | Node::Load(_) | Node::Write(..)) {
            let tally = self.tallies.entry(site).or_default();
            (tally.operations, tally.work) = (tally.operations + 1, tally.work + f.work(id));
        }
        Ok(match f.node(id) {
            Node::Const(_, bits) => {
                self.watch(&Value::Scalar(bits), element, "constant", site, None)
            }
            Node::Table(index) => {
                self.watch(&Value::Array(f.table(index).clone()), element, "constant", site, None)
            }
            Node::Op(op, operands) => {
                let x: Vec<&Number> = x.iter().map(Watched::scalar).collect();
                Watched::Scalar(self.operate(op, f.ty(operands[op.arity() - 1]).element, &x, site))
            }
            Node::Check(fault, _) if x[1].scalar().bits == 0 => {
                return Err(fault.error(element.decode(x[0].scalar().bits)));
            }
            Node::Check(..) => x[0].clone(),
            Node::Fill(_) => {
                let (len, mut numbers) = ((x[0].scalar().bits as i64).max(0) as usize, Vec::new());
                numbers.try_reserve_exact(len).map_err(|_| Buffer::out_of_memory(element, len))?;
                numbers.resize(len, x[1].scalar().clone());
                Watched::Array(Rc::new(numbers))
            }
            Node::Pack(_) => {
                Watched::Array(Rc::new(x.iter().map(|x| x.scalar().clone()).collect()))
            }
            Node::Length(_) => {
                Watched::Scalar(Number { bits: x[0].numbers().len() as u64, origin: None })
            }
            Node::Load(_) => {
                let number = x[0].numbers().get(x[1].scalar().bits as usize);
                Watched::Scalar(number.ok_or(Fault::Index)?.clone())
            }
            Node::Write(mode, _) => {
                let (mut array, mut new) = (std::mem::take(&mut x[0]), x[2].scalar().clone());
                let Watched::Array(numbers) = &mut array else { unreachable!("it was verified") };
                let old = Rc::make_mut(numbers).get_mut(x[1].scalar().bits as usize);
                let old = old.ok_or_else(|| Error::from(Fault::Index))?;
                if mode == Write::Add {
                    new = self.operate(Op::Add, element, &[old, &new], site);
                }
                *old = new;
                array
            }
            Node::Param(_) | Node::Step(_) | Node::Output(..) => unreachable!("`run` has these"),
        })
    }

    fn step(&mut self, f: &Function, id: Id, step: &Step, x: Vec<Watched>) -> Result<Vec<Watched>> {
        match &step.kind {
            StepKind::External(external) if step.is_opaque() => {
                let plain = |(x, id): (&Watched, &Id)| match x {
                    Watched::Scalar(number) => Value::Scalar(number.bits),
                    Watched::Array(all) => {
                        Value::Array(Buffer::collect(f.ty(*id).element, all.iter().map(|x| x.bits)))
                    }
                };
                let (args, site) = (x.iter().zip(f.operands(id)).map(plain).collect(), f.site(id));
                let start = Instant::now();
                let results =
                    external.run(&step.bodies, args, self.poll).map_err(|e| e.at(site))?;
                let tally = self.tallies.entry(site).or_default();
                (tally.operations, tally.time) =
                    (tally.operations + 1, tally.time + start.elapsed());
                let (name, inherited) =
                    (external.describe(), earliest(x.iter().flat_map(Watched::numbers)));
                let inherited = inherited.filter(|origin| origin.operation != "constant");
                let watch = |(value, ty): (&Value, crate::Type)| {
                    self.watch(value, ty.element, &name, site, inherited.clone())
                };
                Ok(results.iter().zip(step.result_types()).map(watch).collect())
            }
            StepKind::External(_) | StepKind::Call => self.run(&step.bodies[0], x),
            StepKind::Branch => self.run(&step.bodies[usize::from(x[0].scalar().bits == 0)], x),
            StepKind::For | StepKind::While | StepKind::Map(_) => self.repeat(step, x),
        }
    }

    fn repeat(&mut self, step: &Step, mut carries: Vec<Watched>) -> Result<Vec<Watched>> {
        let invariants = carries.split_off(step.carries().end);
        let extents: Vec<u64> =
            carries.drain(..step.axes()).map(|x| (x.scalar().bits as i64).max(0) as u64).collect();
        let is_conditional = matches!(step.kind, StepKind::While);
        let count = extents.iter().fold(1u64, |count, &extent| count.saturating_mul(extent));
        for mut rest in 0..if is_conditional { u64::MAX } else { count } {
            if is_conditional && carries[0].scalar().bits == 0 {
                break;
            }
            for extent in extents.iter().rev() {
                carries.insert(0, Watched::Scalar(Number { bits: rest % extent, origin: None }));
                rest /= extent;
            }
            carries.extend_from_slice(&invariants);
            carries = self.run(&step.bodies[0], carries)?;
        }
        Ok(carries)
    }
}
