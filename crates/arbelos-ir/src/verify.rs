//! The rules that a function must keep.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::{Element, Extent, Function, Id, Node, Op, Result, Step, StepKind, Type, Write, fail};

/// Checks a function and all that it runs. Back ends and passes assume that this holds.
pub fn verify(f: &Function) -> Result<()> {
    let mut seen = FxHashSet::default();
    let mut pending = vec![f];
    while let Some(f) = pending.pop() {
        verify_locally(f)?;
        let bodies = f.steps().flat_map(|(step, _)| &step.bodies);
        pending.extend(bodies.filter(|body| seen.insert(Arc::as_ptr(body))).map(|body| &**body));
    }
    Ok(())
}

/// Checks a function whose steps' bodies have been checked.
pub(crate) fn verify_locally(f: &Function) -> Result<()> {
    let is_step = |id: &Id| matches!(f.node(*id), Node::Step(_));
    // A file may have millions of nodes, and most are an operation on the same types as its last use.
    let mut scalars: Vec<u8> = Vec::with_capacity(f.node_count());
    let mut passed = [None; Op::ALL.len()];
    for id in f.ids() {
        let ty = f.ty(id);
        scalars.push(if ty.is_array() || is_step(&id) { u8::MAX } else { ty.element as u8 });
        if let Node::Op(op, [a, b, c]) = f.node(id)
            && a.max(b).max(c) < id
        {
            let types = Some([a, b, c, id].map(|id| scalars[id]));
            if std::mem::replace(&mut passed[op as usize], types) == types {
                continue;
            }
        }
        let operands = f.operands(id);
        if operands.iter().any(|&operand| operand >= id) {
            fail!(InvalidIr, "%{} reads a value that is not defined before it", id.0);
        }
        if operands.iter().any(is_step) != matches!(f.node(id), Node::Output(..)) {
            fail!(InvalidIr, "%{}: a step is read through `output` alone", id.0);
        }
        if let Err(rule) = check(f, id) {
            fail!(InvalidIr, "%{}: {rule}", id.0);
        }
    }
    if f.results.iter().any(|id| id.index() >= f.node_count() || is_step(id)) {
        fail!(InvalidIr, "a result is not a value of the function");
    }
    Ok(())
}

const MISFIT: &str = "the types of the operands and the result do not fit";

fn rule(holds: bool, text: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(text) }
}

fn check(f: &Function, id: Id) -> Result<(), &'static str> {
    let ty = f.ty(id);
    let types: SmallVec<[Type; 4]> = f.operands(id).iter().map(|&operand| f.ty(operand)).collect();
    let (types, scalar) = (&types[..], Type::scalar(ty.element));
    let is_param = matches!(f.node(id), Node::Param(_));
    rule(is_param == (id.index() < f.param_count), "parameters come first")?;
    let typed = match f.node(id) {
        Node::Param(position) => position == id.0,
        Node::Const(element, bits) => {
            let width = if element == Element::Bool { 1 } else { 8 * element.size() as u32 };
            ty == Type::scalar(element) && bits.checked_shr(width).unwrap_or(0) == 0
        }
        Node::Op(op, _) => {
            let elements: SmallVec<[Element; 3]> = types.iter().map(|ty| ty.element).collect();
            !types.iter().any(|ty| ty.is_array())
                && op.accepts(&elements)
                && ty == Type::scalar(op.result(elements[op.arity() - 1]))
        }
        Node::Check(..) => ty == scalar && types == [ty, Type::BOOL],
        Node::Table(index) => ty == Type::array(f.table(index).element(), f.table(index).len()),
        Node::Fill([len, _]) => {
            let fixed = f.count(len).map(|len| Type::array(ty.element, len.max(0) as usize));
            types == [Type::INDEX, scalar] && (ty.extent == Extent::Dynamic || fixed == Some(ty))
        }
        Node::Pack(_) => {
            ty.fixed_len() == Some(types.len()) && types.iter().all(|&each| each == scalar)
        }
        Node::Length(_) => ty == Type::INDEX && types[0].is_array(),
        Node::Load(_) => {
            types[0].is_array() && ty == Type::scalar(types[0].element) && types[1] == Type::INDEX
        }
        Node::Write(mode, _) => {
            ty.is_array()
                && types == [ty, Type::INDEX, scalar]
                && (mode, ty.element) != (Write::Add, Element::Bool)
        }
        Node::Step(index) => {
            check_step(f.step(index), types)?;
            let results = f.step(index).result_types();
            f.outputs(id).all(|(position, output)| results.get(position) == Some(&f.ty(output)))
        }
        Node::Output(step, position) => {
            let follows = match f.node(Id(id.0 - 1)) {
                Node::Output(other, before) => other == step && before < position,
                _ => step.0 == id.0 - 1,
            };
            return rule(follows, "outputs follow their step directly, in order");
        }
    };
    rule(typed, MISFIT)
}

fn check_step(step: &Step, operands: &[Type]) -> Result<(), &'static str> {
    if let StepKind::External(external) = &step.kind {
        let params = external.signature().map(|(params, _)| params);
        let params = params.or_else(|| Some(step.bodies.first()?.params().to_vec()));
        let fits = params.as_deref() == Some(operands);
        return rule(fits, "the operands do not fit the external step");
    }
    let branch = matches!(step.kind, StepKind::Branch);
    rule(step.bodies.len() == 1 + usize::from(branch), "wrong number of bodies")?;
    let results = step.result_types();
    for body in &step.bodies {
        rule(body.params() == operands, "the operands do not fit the body's parameters")?;
        rule(body.result_types() == results, "the branches return different types")?;
    }
    if branch || matches!(step.kind, StepKind::While) {
        rule(operands.first() == Some(&Type::BOOL), "the first operand must be a condition")?;
        rule(branch || !results.is_empty(), "the condition must be carried")?;
    }
    if step.is_loop() {
        rule(operands.get(step.carries()) == Some(&results), "the body must return its carries")?;
        let are_indices = operands[..step.axes()].iter().all(|&ty| ty == Type::INDEX);
        rule(are_indices, "an extent must be an i64")?;
    }
    if matches!(step.kind, StepKind::Map(_)) {
        let written = written_through(&step.bodies[0]);
        let only_written = step.carries().enumerate().all(|(k, param)| written[k] == Some(param));
        rule(only_written, "a map's carries must be arrays that it writes and never reads")?;
    }
    Ok(())
}

/// How often each array is read. A step does not read an operand that it only hands on to a result
/// that nothing takes; simplification removes those.
fn readers(f: &Function) -> Vec<u32> {
    let mut counts = vec![0u32; f.node_count()];
    for id in f.ids().filter(|&id| !matches!(f.node(id), Node::Length(_))) {
        let mut is_read = Vec::new();
        if let Node::Step(index) = f.node(id)
            && !matches!(f.step(index).kind, StepKind::External(_))
            && f.operands(id).iter().any(|&id| f.ty(id).is_array())
        {
            let step = f.step(index);
            is_read.resize(f.operands(id).len(), false);
            for body in &step.bodies {
                let mut inner = readers(body);
                for (k, result) in body.results.iter().enumerate() {
                    let stays = !step.is_loop() || result.index() == step.axes() + k;
                    inner[result] -= u32::from(stays && f.outputs(id).all(|(taken, _)| taken != k));
                }
                is_read.iter_mut().zip(inner).for_each(|(is_read, count)| *is_read |= count > 0);
            }
        }
        for (k, operand) in f.operands(id).iter().enumerate() {
            counts[operand] += u32::from(is_read.get(k) != Some(&false));
        }
    }
    f.results.iter().for_each(|result| counts[result] += 1);
    counts
}

/// For each result, the array parameter that becomes it by writes alone, read by nothing on the way.
fn written_through(f: &Function) -> Vec<Option<usize>> {
    let origins = origins(f);
    f.results.iter().map(|result| origins[result]).collect()
}

impl Function {
    /// Marks the arrays that lead from a parameter to a result by writes alone. They may be the
    /// outputs of a map around this function, so a pass must add no read of them.
    pub fn write_only(&self) -> Vec<bool> {
        let (origins, mut returned) = (origins(self), vec![false; self.param_count]);
        self.results.iter().filter_map(|id| origins[id]).for_each(|k| returned[k] = true);
        origins.iter().map(|origin| origin.is_some_and(|k| returned[k])).collect()
    }
}

/// For each node that has one reader, the array parameter that has become it by writes alone.
fn origins(f: &Function) -> Vec<Option<usize>> {
    let readers = readers(f);
    let mut origins: Vec<Option<usize>> = vec![None; f.node_count()];
    for id in f.ids() {
        match f.node(id) {
            Node::Param(position) if f.ty(id).is_array() => origins[id] = Some(position as usize),
            Node::Write(_, [array, ..]) => origins[id] = origins[array],
            Node::Step(index) if !f.step(index).is_opaque() => {
                let step = f.step(index);
                if !f.operands(id).iter().any(|operand| origins[operand].is_some()) {
                    continue;
                }
                let count = 1 + usize::from(matches!(step.kind, StepKind::Branch));
                let inner: Vec<_> =
                    step.bodies[..count].iter().map(|body| written_through(body)).collect();
                for (k, output) in f.outputs(id) {
                    let kept = |&param: &usize| {
                        inner[count - 1][k] == Some(param)
                            && (!step.is_loop() || param == step.axes() + k)
                    };
                    let param = inner[0][k].filter(kept);
                    origins[output] = param.and_then(|param| origins[f.operands(id)[param]]);
                }
            }
            _ => {}
        }
        if readers[id] != 1 {
            origins[id] = None;
        }
    }
    origins
}
