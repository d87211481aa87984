//! Joining a map whose body is another map into one map with the axes of both.

use arbelos_ir::{Builder, Id, Node, Scope, Step, StepKind};

use crate::Footprint;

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
