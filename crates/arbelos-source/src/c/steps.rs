//! Branches and loops as statements.

use arbelos_ir::{Element, Fault, Function, Id, Node, Op, Result, Step, StepKind, fail};

use super::printer::{Printer, Value};
use super::scalar::{Level, Range, Scalar, c_type};

/// The most iterations of a conditional loop, if its body checks them.
fn iteration_limit(body: &Function) -> Option<i128> {
    let limit = |id: Id| {
        let Node::Check(Fault::StepLimit, [_, holds]) = body.node(id) else { return None };
        let Node::Op(Op::Lt, [_, limit, _]) = body.node(holds) else { return None };
        body.count(limit).map(i128::from)
    };
    body.ids().find_map(limit)
}

/// The range of carry `k`, if it only counts.
fn counted(step: &Step, k: usize, start: Range, iterations: Option<i128>) -> Option<Range> {
    let (body, own) = (&step.bodies[0], Id((step.axes() + k) as u32));
    let Node::Op(Op::Add, [a, b, _]) = body.node(body.results()[k]) else { return None };
    let stride =
        i128::from(body.count(if a == own { b } else { a }).filter(|_| a == own || b == own)?);
    let reach = stride.checked_mul(iterations?.max(0))?;
    Some(start.join(Range(start.0.checked_add(reach)?, start.1.checked_add(reach)?)))
        .filter(|range| range.is_within(Range::ALL))
}

impl Printer<'_> {
    /// Prints a step, which takes over the arrays that are owned. It owns those that it returns.
    pub fn step(&mut self, step: &Step, operands: Vec<Value>) -> Result<Vec<Value>> {
        let named = |operand| match operand {
            Value::Scalar(scalar) => Value::Scalar(self.named(scalar)),
            array => array,
        };
        let operands: Vec<Value> = operands.into_iter().map(named).collect();
        match step.kind {
            StepKind::Call => self.call(&step.bodies[0], operands),
            StepKind::Branch => self.branch(step, operands),
            StepKind::For | StepKind::While | StepKind::Map(_) => self.repeat(step, operands),
            StepKind::External(_) => unreachable!("those were refused"),
        }
    }

    pub fn variable(&mut self, element: Element, range: Range, start: &str) -> Scalar {
        let name = self.code.variable(c_type(element, range, self.is_double), start);
        Scalar { range, ..Scalar::new(name, Level::Atom, element) }
    }

    /// Moves each value to its place, as if all at once, and lets go of where it was.
    fn settle(&mut self, values: Vec<Value>, places: &[Value]) {
        let name = |value: &Value| match value {
            Value::Scalar(scalar) => scalar.text.clone(),
            Value::Array(array) => array.name.clone(),
        };
        let names: rustc_hash::FxHashSet<String> = places.iter().map(name).collect();
        let mut moves = Vec::new();
        for (value, place) in
            values.into_iter().zip(places).filter(|(value, place)| name(value) != name(place))
        {
            moves.push(match value {
                Value::Scalar(scalar)
                    if scalar.level != Level::Atom || names.contains(&scalar.text) =>
                {
                    (Value::Scalar(self.copied(scalar)), place)
                }
                Value::Array(array) if names.contains(&array.name) => {
                    (Value::Array(self.owned(&array.borrowed())), place)
                }
                value => (value, place),
            });
        }
        for (value, place) in &moves {
            match value {
                Value::Scalar(scalar) => {
                    _ = self.code.line(format!("{} = {};", name(place), scalar.text))
                }
                Value::Array(array) => self.copy(array, place.array()),
            }
        }
        self.release(moves.iter().map(|each| &each.0));
    }

    pub fn release<'v>(&mut self, values: impl IntoIterator<Item = &'v Value>) {
        for value in values {
            if let Value::Array(array) = value {
                self.storage.release(array);
            }
        }
    }

    /// Pins the arrays that are owned, and returns how many were pinned before.
    fn pin(&mut self, values: &[Value]) -> usize {
        let before = self.storage.pinned.len();
        let slot = |value: &Value| {
            if let Value::Array(array) = value {
                array.slot.filter(|_| array.is_owned)
            } else {
                None
            }
        };
        self.storage.pinned.extend(values.iter().filter_map(slot));
        before
    }

    fn repeat(&mut self, step: &Step, mut operands: Vec<Value>) -> Result<Vec<Value>> {
        let (body, invariants) = (&step.bodies[0], operands.split_off(step.carries().end));
        let starts = operands.split_off(step.axes());
        let iterations = match step.kind {
            StepKind::While => iteration_limit(body),
            _ => operands
                .iter()
                .try_fold(1i128, |count, extent| count.checked_mul(extent.scalar().range.1.max(0))),
        };
        let carry = |(k, start): (usize, &Value)| match start {
            Value::Array(array) => Value::Array(self.owned(array)),
            Value::Scalar(start) => {
                let range = counted(step, k, start.range, iterations).unwrap_or(Range::ALL);
                Value::Scalar(self.variable(start.element, range, &start.text))
            }
        };
        let carries: Vec<Value> = starts.iter().enumerate().map(carry).collect();
        let pinned = self.pin(&carries);
        let mut args: Vec<Value> =
            operands.iter().map(|extent| Value::Scalar(self.open_loop(extent.scalar()))).collect();
        let is_conditional = matches!(step.kind, StepKind::While);
        if is_conditional {
            self.code.line(format!("while ({}) {{", carries[0].scalar().text));
        }
        args.extend(carries.iter().cloned().chain(invariants.iter().map(Value::borrowed)));
        let results = self.function(body, args)?;
        self.settle(results, &carries);
        (0..step.axes() + usize::from(is_conditional)).for_each(|_| _ = self.code.line("}".into()));
        self.storage.pinned.truncate(pinned);
        self.release(&invariants);
        Ok(carries)
    }

    fn branch(&mut self, step: &Step, operands: Vec<Value>) -> Result<Vec<Value>> {
        let types = step.result_types();
        if types.iter().any(|ty| ty.is_array() && ty.fixed_len().is_none()) {
            fail!(Codegen, "a branch whose result has no fixed length cannot be exported");
        }
        let variables: Vec<_> = types
            .iter()
            .map(|ty| (!ty.is_array()).then(|| self.variable(ty.element, Range::ALL, "0")))
            .collect();
        let pinned = self.pin(&operands);
        self.code.line(format!("if ({}) {{", operands[0].scalar().text));
        let results = self.function(&step.bodies[0], operands.clone())?;
        // The arrays stay where the first arm leaves them.
        let place = |(result, variable): (&Value, Option<Scalar>)| {
            variable.map_or_else(|| Value::Array(self.owned(result.array())), Value::Scalar)
        };
        let places: Vec<Value> = results.iter().zip(variables).map(place).collect();
        let arrived = |(result, place): (Value, &Value)| {
            if let Value::Array(_) = result { place.clone() } else { result }
        };
        self.settle(results.into_iter().zip(&places).map(arrived).collect(), &places);
        self.code.line("} else {".into());
        let results = self.function(&step.bodies[1], operands.clone())?;
        self.settle(results, &places);
        self.code.line("}".into());
        self.storage.pinned.truncate(pinned);
        self.release_others(&operands, &places);
        Ok(places)
    }

    fn release_others(&mut self, values: &[Value], kept: &[Value]) {
        let slot = |value: &Value| if let Value::Array(array) = value { array.slot } else { None };
        let kept: Vec<usize> = kept.iter().filter_map(slot).collect();
        self.release(
            values.iter().filter(|value| slot(value).is_some_and(|slot| !kept.contains(&slot))),
        );
    }
}
