//! The reference interpreter, which defines what a function means.

use std::mem::take;

use crate::{
    Buffer, Error, Fault, Function, Id, Node, Op, Result, Step, StepKind, Value, Write, fail,
};

/// Called now and then during a long run, on the calling thread. An error from it stops the run.
pub type Poll<'p> = &'p dyn Fn() -> Result<()>;

/// Runs a verified function.
pub fn interpret<'a>(f: &Function, args: Vec<Value<'a>>, poll: Poll) -> Result<Vec<Value<'a>>> {
    let fits = |(arg, ty): (&Value, &crate::Type)| match arg {
        Value::Scalar(_) => !ty.is_array(),
        Value::Array(buffer) => ty.holds_array(buffer.element(), buffer.len()),
    };
    if args.len() != f.param_count || !args.iter().zip(f.params()).all(fits) {
        fail!(Signature, "the arguments do not have the types of the function's parameters");
    }
    let mut values = args;
    Interpreter { poll, fuel: FUEL }.run(f, &mut values)?;
    Ok(values)
}

/// Runs the expansion of an elementary function.
pub(crate) fn evaluate_formula(f: &Function, operands: &[u64]) -> u64 {
    let mut values = Vec::with_capacity(f.node_count());
    values.extend(operands.iter().map(|&bits| Value::Scalar(bits)));
    let outcome = Interpreter { poll: &|| Ok(()), fuel: FUEL }.run(f, &mut values);
    outcome.expect("an elementary function is total");
    values[0].bits()
}

/// The work between polls.
const FUEL: f64 = 1e5;

struct Interpreter<'p> {
    poll: Poll<'p>,
    fuel: f64,
}

impl Interpreter<'_> {
    /// Replaces the arguments in `values` by the results.
    fn run<'a>(&mut self, f: &Function, values: &mut Vec<Value<'a>>) -> Result<()> {
        self.fuel -= f.cost().work.min(FUEL / 8.0) + 1.0;
        if self.fuel < 0.0 {
            self.fuel = FUEL;
            (self.poll)()?;
        }
        let last = f.last_uses();
        // An array must have one owner to be written in place, so unused ones go at once.
        for k in (0..f.param_count).filter(|&k| last[k] == k as u32) {
            values[k] = Value::default();
        }
        values.reserve(f.node_count() - f.param_count);
        let mut outputs: Vec<Value<'a>> = Vec::new();
        for id in f.ids().skip(f.param_count) {
            let bits = |operand: Id| values[operand].bits();
            let outside = || Error::from(Fault::Index).at(f.site(id));
            let value = match f.node(id) {
                Node::Param(_) => unreachable!("parameters come first"),
                Node::Const(_, bits) => Value::Scalar(bits),
                Node::Op(op, operands) => {
                    let mut scalars = [0; 3];
                    (0..op.arity()).for_each(|k| scalars[k] = bits(operands[k]));
                    let last = f.ty(operands[op.arity() - 1]).element;
                    values.push(Value::Scalar(op.evaluate(last, scalars)));
                    continue;
                }
                Node::Check(fault, [value, condition]) if bits(condition) == 0 => {
                    let is_real = f.ty(value).element == crate::Element::F64;
                    let quoted = if is_real { f64::from_bits(bits(value)) } else { f64::NAN };
                    return Err(fault.error(quoted).at(f.site(id)));
                }
                Node::Check(_, [value, _]) => Value::Scalar(bits(value)),
                Node::Table(index) => Value::Array(f.table(index).clone()),
                Node::Fill([len, value]) => {
                    let len = (bits(len) as i64).max(0) as usize;
                    Value::Array(Buffer::filled(f.ty(id).element, len, bits(value))?)
                }
                Node::Pack(_) => {
                    let scalars = f.operands(id).iter().map(|&operand| bits(operand));
                    Value::Array(Buffer::collect(f.ty(id).element, scalars))
                }
                Node::Length(array) => Value::Scalar(values[array].buffer().len() as u64),
                Node::Load([array, index]) => Value::Scalar(
                    values[array].buffer().get(bits(index) as usize).ok_or_else(outside)?,
                ),
                Node::Write(mode, [array, index, value]) => {
                    let (index, mut new) = (bits(index) as usize, bits(value));
                    let slot = &mut values[array];
                    let mut buffer =
                        if last[array] == id.0 { take(slot) } else { slot.clone() }.into_buffer();
                    let old = buffer.get(index).ok_or_else(outside)?;
                    if mode == Write::Add {
                        new = Op::Add.evaluate(buffer.element(), [old, new, 0]);
                    }
                    buffer.set(index, new)?;
                    Value::Array(buffer)
                }
                Node::Step(index) => {
                    let operands = f.operands(id).iter().map(|id| values[id].clone()).collect();
                    release(f, id, values);
                    outputs = self.step(f.step(index), operands).map_err(|e| e.at(f.site(id)))?;
                    Value::default()
                }
                Node::Output(_, position) => take(&mut outputs[position as usize]),
            };
            release(f, id, values);
            values.push(value);
        }
        let count = values.len();
        f.results.iter().for_each(|id| values.push(values[id].clone()));
        values.drain(..count);
        Ok(())
    }

    fn step<'a>(&mut self, step: &Step, mut operands: Vec<Value<'a>>) -> Result<Vec<Value<'a>>> {
        let body = match &step.kind {
            StepKind::External(external) => return external.run(&step.bodies, operands, self.poll),
            StepKind::Call => &step.bodies[0],
            StepKind::Branch => &step.bodies[usize::from(operands[0].bits() == 0)],
            StepKind::For | StepKind::While | StepKind::Map(_) => {
                return self.repeat(step, operands);
            }
        };
        self.run(body, &mut operands)?;
        Ok(operands)
    }

    fn repeat<'a>(&mut self, step: &Step, mut operands: Vec<Value<'a>>) -> Result<Vec<Value<'a>>> {
        let invariants = operands.split_off(step.carries().end);
        let extents: Vec<i64> =
            operands.drain(..step.axes()).map(|extent| extent.bits() as i64).collect();
        let mut values = operands;
        let mut index = vec![0i64; extents.len()];
        let mut more = extents.iter().all(|&extent| extent > 0);
        let conditional = matches!(step.kind, StepKind::While);
        while more && !(conditional && values[0].bits() == 0) {
            values.splice(..0, index.iter().map(|&position| Value::Scalar(position as u64)));
            values.extend_from_slice(&invariants);
            self.run(&step.bodies[0], &mut values).map_err(|error| match step.kind {
                StepKind::Map(_) => error.in_instance(bytemuck::cast_slice(&index)),
                _ => error,
            })?;
            more = conditional
                || index.iter_mut().zip(&extents).rev().any(|(position, extent)| {
                    *position = (*position + 1) % extent;
                    *position != 0
                });
        }
        Ok(values)
    }
}

/// Drops the operands that `id` is the last to read.
fn release(f: &Function, id: Id, values: &mut [Value]) {
    let last = f.last_uses();
    for operand in f.operands(id).iter().filter(|&operand| last[operand] == id.0) {
        values[operand] = Value::default();
    }
}
