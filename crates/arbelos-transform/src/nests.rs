//! Joining a map and the map inside it into one, and the axes of a map that are one run of memory.

use arbelos_ir::{Builder, Id, Node, Scope, Step, StepKind, Type};

use crate::Footprint;
use crate::affine::{self, Affine};

/// The work beside the inner map may be this much, since every inner instance will repeat it.
const MAX_REPEATED_WORK: f64 = 24.0;

/// Adds `step` to `b`, merged with the map inside it if the instances stay independent.
pub(crate) fn merge(b: &Builder, step: Step, operands: &[Id]) -> Vec<Id> {
    match merged(b, &step, operands) {
        Some((step, operands)) => b.step(step, &operands),
        None => b.step(step, operands),
    }
}

fn merged(b: &Builder, outer: &Step, operands: &[Id]) -> Option<(Step, Vec<Id>)> {
    let (StepKind::Map(axes), body) = (&outer.kind, outer.bodies.first()?) else { return None };
    let Node::Output(id, _) = body.node(*body.results().first()?) else { return None };
    let Node::Step(index) = body.node(id) else { return None };
    let (inner, inner_operands) = (body.step(index), body.operands(id));
    let passes_outputs_on =
        inner_operands[inner.carries()].iter().map(|id| id.index()).eq(outer.carries())
            && body.outputs(id).map(|(_, output)| output).eq(body.results().iter().copied());
    let repeated: f64 = body.ids().filter(|&other| other != id).map(|other| body.work(other)).sum();
    if !matches!(inner.kind, StepKind::Map(_)) || !passes_outputs_on || repeated > MAX_REPEATED_WORK
    {
        return None;
    }
    let extents: Vec<i64> =
        inner_operands[..inner.axes()].iter().map(|&id| body.count(id)).collect::<Option<_>>()?;

    let scope = Scope::new(b);
    let outer_indices = scope.bind_all(&operands[..*axes]);
    let mut args: Vec<Id> = extents.iter().map(|&extent| scope.bind(b.int(extent))).collect();
    let carries = scope.bind_all(&operands[outer.carries()]);
    let outer_args =
        [outer_indices, carries, scope.import_all(&operands[outer.carries().end..])].concat();
    args.extend(scope.splice(
        body,
        &body.ids().zip(outer_args).collect(),
        &inner_operands[inner.axes()..],
    ));
    let results = scope.inline(&inner.bodies[0], &args);
    let (step, operands) = scope.into_step(StepKind::Map(axes + inner.axes()), &results);
    let footprint = Footprint::of(&b.function(), &step, &operands);
    (0..results.len()).all(|output| footprint.is_disjoint(output)).then_some((step, operands))
}

/// The same map with one axis in place of each two that every index steps through as one.
pub(crate) fn flatten(b: &Builder, step: Step, operands: &[Id]) -> (Step, Vec<Id>) {
    flattened(b, &step, operands).unwrap_or_else(|| (step, operands.to_vec()))
}

fn flattened(b: &Builder, map: &Step, operands: &[Id]) -> Option<(Step, Vec<Id>)> {
    let (StepKind::Map(axes @ 2..), body) = (&map.kind, map.bodies.first()?) else { return None };
    // A check names its instance by the map's own axes.
    if body.cost().depth > 0 || body.ids().any(|id| matches!(body.node(id), Node::Check(..))) {
        return None;
    }
    let extent = |&id: &Id| b.count(id).filter(|&extent| extent > 0);
    let mut extents: Vec<i64> = operands[..*axes].iter().map(extent).collect::<Option<_>>()?;
    let variable =
        |id: Id| (id, Affine::counter(id.index(), *extents.get(id.index()).unwrap_or(&2)));
    let params = body.ids().take(operands.len()).filter(|&id| body.ty(id) == Type::INDEX);
    let forms = affine::forms(body, params.map(variable).collect());
    let readers = body.ids().filter(|id| !forms.contains_key(id));
    let indices: Vec<&Affine> =
        readers.flat_map(|id| body.operands(id)).filter_map(|id| forms.get(id)).collect();
    // An axis that is joined to a later one keeps the index zero.
    let mut kept: Vec<usize> = Vec::new();
    for axis in 0..*axes {
        let joins = |outer: &mut usize| {
            let spans = |index: &&Affine| {
                index.coefficient(axis).checked_mul(extents[axis])
                    == Some(index.coefficient(*outer))
            };
            indices.iter().all(spans)
        };
        if extents[axis] > 1 {
            if let Some(outer) = kept.pop_if(joins) {
                extents[axis] = extents[axis].checked_mul(extents[outer])?;
            }
            kept.push(axis);
        }
    }
    (1..*axes).contains(&kept.len()).then_some(())?;
    let scope = Scope::new(b);
    let mut args = vec![scope.int(0); *axes];
    kept.iter().for_each(|&axis| args[axis] = scope.bind(b.int(extents[axis])));
    args.extend(scope.bind_all(&operands[map.carries()]));
    args.extend(scope.import_all(&operands[map.carries().end..]));
    let results = scope.inline(body, &args);
    Some(scope.into_step(StepKind::Map(kept.len()), &results))
}
