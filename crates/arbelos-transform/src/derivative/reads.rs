//! Logs of what the inner steps of a loop read from an array that it carries.
//!
//! An iteration that reads one row of a large array, in a map, a branch or an inner loop, needs
//! only that row again when it is reversed. So the loop first runs once to write each element that
//! is read into a log. The loop that is reversed then takes those values from the log, and only
//! sends their cotangents to the array. A *cursor* counts the reads so far.

use std::sync::Arc;

use arbelos_ir::{Builder, Function, Id, Node, Op, Scope, Step, StepKind, Type, Write};

use crate::rewrite::{self, Copier, bypass};

/// What happens at each read.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Count,
    Write,
    Read,
    /// As `Read`, with the derivative going through the log too.
    Gather,
}

/// How many elements some code reads.
#[derive(Clone, Copy)]
struct Reads {
    /// The most, where an extent that is not known counts as one.
    count: usize,
    is_bounded: bool,
}

/// The counted loop `step` with its operands, reading from logs where those are much smaller than
/// its arrays, and the number of logs. Each adds a last carry, its cursor, and a last operand.
pub(super) fn logged(b: &Builder, mut step: Step, mut operands: Vec<Id>) -> (Step, Vec<Id>, usize) {
    let mut logs = 0;
    for carry in step.carries() {
        let ty = b.ty(operands[carry]);
        let Some(len) = ty.fixed_len() else { continue };
        let tracked: Vec<bool> = (0..operands.len()).map(|k| k == carry).collect();
        let reads = reads(&step.bodies[0], &tracked, false);
        if reads.count == 0 || reads.count > len / 2 {
            continue;
        }
        let (cursor, start) = (step.carries().len(), b.int(0));
        let run = |pass: Pass, log: Id| {
            let (step, operands) =
                Log { pass, cursor: start, log }.extend(b, &step, &operands, &tracked, false);
            b.step(from_logs(&step), &operands)
        };
        let size = match reads.is_bounded {
            true => (b.val(operands[0]).max(0) * b.index(reads.count)).id,
            false => run(Pass::Count, b.zeros(ty.element, 0))[cursor],
        };
        let log = run(Pass::Write, b.fill(size, b.constant(ty.element, 0)))[cursor + 1];
        (step, operands) = Log { pass: Pass::Read, cursor: start, log }
            .extend(b, &step, &operands, &tracked, false);
        logs += 1;
    }
    (step, operands, logs)
}

/// `f`, where a map that reads a small part of an array that is later written reads a copy of that
/// part. An unrolled loop would otherwise keep every version of the array for the reverse sweep.
pub(super) fn gathered(f: &Arc<Function>) -> Arc<Function> {
    const MIN_SAVING: usize = 8;
    let mut is_written = vec![false; f.node_count()];
    for id in f.ids() {
        let written = match f.node(id) {
            Node::Write(..) => &f.operands(id)[..1],
            Node::Step(index) => &f.operands(id)[f.step(index).carries()],
            _ => &[],
        };
        written.iter().for_each(|array| is_written[array] = true);
    }
    // A map's loads from one such array, with the type of a copy of what they read.
    let part = |id: Id| {
        let Node::Step(index) = f.node(id) else { return None };
        let (map, operands) = (f.step(index), f.operands(id));
        let StepKind::Map(axes) = map.kind else { return None };
        let of_operand = |k: usize| {
            let ty = Some(f.ty(operands[k])).filter(|_| is_written[operands[k]])?;
            let tracked: Vec<bool> = (0..operands.len()).map(|other| other == k).collect();
            let loads = map_loads(f, &map.bodies[0], &operands[..axes], &tracked);
            let extent = |&axis: &usize| usize::try_from(f.count(operands[axis])?).ok();
            let size = |load: &MapLoad| load.axes.iter().map(extent).product::<Option<usize>>();
            let count = loads.iter().map(size).sum::<Option<usize>>()?;
            (1..=ty.fixed_len()? / MIN_SAVING)
                .contains(&count)
                .then(|| (loads, Type::array(ty.element, count)))
        };
        let parts: Vec<_> = (map.carries().end..operands.len()).filter_map(of_operand).collect();
        let element = parts.first()?.1.element;
        let (mut loads, mut count) = (Vec::new(), 0);
        for (own, ty) in parts.into_iter().filter(|part| part.1.element == element) {
            loads.extend(own);
            count += ty.fixed_len()?;
        }
        loads.sort_unstable_by_key(|load| load.id);
        Some((map, loads, Type::array(element, count)))
    };
    if !f.ids().any(|id| part(id).is_some()) {
        return f.clone();
    }
    let gathered = rewrite::nodes(f, |copier, id| {
        let Some((map, loads, ty)) = part(id) else { return copier.copy(id) };
        f.site(id).enter();
        let (b, operands) = (copier.b, copier.operands(id));
        let mut copy = Log { pass: Pass::Write, cursor: b.int(0), log: b.zero(ty) };
        copy.map(b, map, &operands, &loads);
        let mut gather = Log { pass: Pass::Gather, cursor: b.int(0), ..copy };
        copier.set_outputs(id, &gather.map(b, map, &operands, &loads));
    });
    // The maps still name the arrays among their operands, until those are pruned.
    arbelos_ir::simplify(&gathered)
}

/// Closes a counted loop that will not be reversed with its logs, so it needs only their values.
pub(super) fn close(b: &Builder, scope: Scope, results: &[Id]) -> Vec<Id> {
    let (step, operands) = scope.into_step(StepKind::For, results);
    b.step(from_logs(&step), &operands)
}

fn from_logs(step: &Step) -> Step {
    step.map_bodies(|body| bypass(body, |op| op == Op::Recorded))
}

/// Marks the versions of the `tracked` parameters. It is a guess: any read may be logged.
fn versions(f: &Function, tracked: &[bool]) -> Vec<bool> {
    let mut marks = tracked.to_vec();
    for id in f.ids().skip(marks.len()) {
        let sources = match f.node(id) {
            Node::Write(..) => &f.operands(id)[..1],
            Node::Output(step, _) => f.operands(step),
            _ => &[],
        };
        marks.push(sources.iter().any(|&source| marks[source] && f.ty(source) == f.ty(id)));
    }
    marks
}

/// The reads that are logged in `f`. The tape has those of the loop's own body, so they are only
/// logged where `f` `is_inner`.
fn reads(f: &Function, tracked: &[bool], is_inner: bool) -> Reads {
    let marks = versions(f, tracked);
    let of = |id: Id| match f.node(id) {
        Node::Load([array, _]) if is_inner && marks[array] => {
            Some(Reads { count: 1, is_bounded: true })
        }
        Node::Step(_) => Some(in_step(f, id, &marks)?.1),
        _ => None,
    };
    f.ids().filter_map(of).fold(Reads { count: 0, is_bounded: true }, |sum, reads| Reads {
        count: sum.count.saturating_add(reads.count),
        is_bounded: sum.is_bounded && reads.is_bounded,
    })
}

/// The tracked operands of the step `id` and its reads, if it has any that can be logged.
fn in_step(f: &Function, id: Id, marks: &[bool]) -> Option<(Vec<bool>, Reads)> {
    let Node::Step(index) = f.node(id) else { return None };
    let (step, operands) = (f.step(index), f.operands(id));
    let tracked: Vec<bool> = operands.iter().map(|operand| marks[operand]).collect();
    if !tracked.contains(&true) || matches!(step.kind, StepKind::External(_)) {
        return None;
    }
    let size = |extent: Id| f.count(extent).unwrap_or(1).max(1) as usize;
    let times = |count: usize, &extent: &Id| count.saturating_mul(size(extent));
    let is_known = operands[..step.axes()].iter().all(|&extent| f.count(extent).is_some());
    if let StepKind::Map(axes) = step.kind {
        let loads = map_loads(f, &step.bodies[0], &operands[..axes], &tracked);
        let counts =
            loads.iter().map(|load| load.axes.iter().map(|&axis| &operands[axis]).fold(1, times));
        let count = counts.reduce(usize::saturating_add)?;
        return Some((tracked, Reads { count, is_bounded: is_known }));
    }
    let bodies: Vec<Reads> = step.bodies.iter().map(|body| reads(body, &tracked, true)).collect();
    let most = bodies.iter().map(|reads| reads.count).max().filter(|&most| most > 0)?;
    let is_bounded = is_known
        && bodies.iter().all(|reads| reads.is_bounded)
        && !matches!(step.kind, StepKind::While);
    Some((tracked, Reads { count: operands[..step.axes()].iter().fold(most, times), is_bounded }))
}

/// A load in the body of a map. Instances that differ in none of its `axes` read the same element.
struct MapLoad {
    id: Id,
    axes: Vec<usize>,
}

/// The loads from `tracked` operands in the `body` of a map of `f`, outside any inner step.
fn map_loads(f: &Function, body: &Function, extents: &[Id], tracked: &[bool]) -> Vec<MapLoad> {
    let varies: Vec<Vec<bool>> =
        (0..extents.len()).map(|axis| body.depends_on(|k| k == axis)).collect();
    // Along an axis that may be empty, the load may never happen.
    let counts = |axis: usize, id: Id| {
        varies[axis][id] || f.count(extents[axis]).is_none_or(|extent| extent < 1)
    };
    let is_tracked = |id: &Id| matches!(body.node(*id), Node::Load([array, _]) if tracked.get(array.index()) == Some(&true));
    let axes = |id: Id| (0..extents.len()).filter(|&axis| counts(axis, id)).collect();
    body.ids().filter(is_tracked).map(|id| MapLoad { id, axes: axes(id) }).collect()
}

/// A log and its cursor, as nodes of the function that is being built.
#[derive(Clone, Copy)]
struct Log {
    pass: Pass,
    cursor: Id,
    log: Id,
}

impl Log {
    /// Adds `f(args)` to `b`, with its reads going through the log.
    fn inline(
        &mut self,
        b: &Builder,
        f: &Function,
        args: &[Id],
        tracked: &[bool],
        is_inner: bool,
    ) -> Vec<Id> {
        let (marks, mut copier) = (versions(f, tracked), Copier::new(b, f, args));
        for id in f.ids() {
            if let (Node::Step(index), Some((tracked, _))) = (f.node(id), in_step(f, id, &marks)) {
                let operands = copier.operands(id);
                let outputs = match f.step(index) {
                    map @ Step { kind: StepKind::Map(axes), bodies } => {
                        let loads = map_loads(f, &bodies[0], &f.operands(id)[..*axes], &tracked);
                        self.map(b, map, &operands, &loads)
                    }
                    step => self.step(b, step, &operands, &tracked),
                };
                copier.set_outputs(id, &outputs);
                continue;
            }
            copier.copy(id);
            if matches!(f.node(id), Node::Load([array, _]) if is_inner && marks[array]) {
                copier.values[id] = self.read(b, copier.values[id]);
            }
        }
        copier.results()
    }

    fn read(&mut self, b: &Builder, value: Id) -> Id {
        let at = self.cursor;
        self.cursor = (b.val(at) + 1).id;
        match self.pass {
            Pass::Count => {}
            Pass::Write => self.log = b.write(Write::Put, self.log, at, value),
            Pass::Gather => return b.load(self.log, at),
            Pass::Read => return recorded(b, b.load(self.log, at), value),
        }
        value
    }

    /// Adds a map to `b`. Each of its loads has a block of the log, which a map of its own writes.
    fn map(&mut self, b: &Builder, map: &Step, operands: &[Id], loads: &[MapLoad]) -> Vec<Id> {
        let (body, mut starts) = (&map.bodies[0], Vec::new());
        for load in loads {
            starts.push(self.cursor);
            let extents = load.axes.iter().map(|&axis| b.val(operands[axis]).max(0));
            let size = extents.fold(b.index(1), |size, extent| size * extent);
            self.cursor = (b.val(self.cursor) + size).id;
        }
        let position = |scope: &Scope, k: usize, args: &[Id]| {
            let next = |at, &axis: &usize| {
                at * b.val(operands[axis]).within(scope) + scope.val(args[axis])
            };
            (b.val(starts[k]).within(scope) + loads[k].axes.iter().fold(scope.index(0), next)).id
        };
        if matches!(self.pass, Pass::Read | Pass::Gather) {
            let scope = Scope::new(b);
            let mut args = scope.bind_all(&operands[..map.carries().end]);
            args.extend(scope.import_all(&operands[map.carries().end..]));
            let mut copier = Copier::new(&scope, body, &args);
            for id in body.ids() {
                copier.copy(id);
                if let Ok(k) = loads.binary_search_by_key(&id, |load| load.id) {
                    let copy = scope.load(scope.import(self.log), position(&scope, k, &args));
                    copier.values[id] = match self.pass {
                        Pass::Read => recorded(&scope, copy, copier.values[id]),
                        _ => copy,
                    };
                }
            }
            let results = copier.results();
            return scope.close(map.kind.clone(), &results);
        }
        for (k, load) in loads.iter().enumerate().filter(|_| self.pass == Pass::Write) {
            let extent =
                |axis: usize| if load.axes.contains(&axis) { operands[axis] } else { b.int(1) };
            let extents: Vec<Id> = (0..map.axes()).map(extent).collect();
            self.log = b.map(&extents, self.log, |scope, indices, log| {
                let mut args: Vec<Id> = indices.iter().map(|index| index.id).collect();
                args.extend(scope.import_all(&operands[map.axes()..]));
                let at = scope.val(position(scope, k, &args));
                let value = scope.splice(body, &body.ids().zip(args).collect(), &[load.id])[0];
                log.write(Write::Put, at, scope.val(value))
            });
        }
        b.step(map.clone(), operands)
    }

    /// Adds a call, a branch or a loop to `b`, and moves on past its reads.
    fn step(&mut self, b: &Builder, step: &Step, operands: &[Id], tracked: &[bool]) -> Vec<Id> {
        let (step, operands) = self.extend(b, step, operands, tracked, true);
        let mut outputs = b.step(step, &operands);
        if self.pass == Pass::Write {
            self.log = outputs.pop().expect("the log is the last result");
        }
        self.cursor = outputs.pop().expect("the cursor follows the step's own results");
        outputs
    }

    /// `step` with its operands, now also taking the cursor and the log. It returns the cursor after
    /// its own results, and then the log if it writes that.
    fn extend(
        self,
        b: &Builder,
        step: &Step,
        operands: &[Id],
        tracked: &[bool],
        is_inner: bool,
    ) -> (Step, Vec<Id>) {
        let cursor_at = if step.is_loop() { step.carries().end } else { operands.len() };
        let log_at = 1 + if self.pass == Pass::Write { cursor_at } else { operands.len() };
        let mut operands = operands.to_vec();
        operands.insert(cursor_at, self.cursor);
        operands.insert(log_at, self.log);
        let types: Vec<Type> = operands.iter().map(|&id| b.ty(id)).collect();
        let extend = |body: &Arc<Function>| {
            let inner = Builder::new();
            let mut args = inner.params(&types);
            let mut log = Log { log: args.remove(log_at), cursor: args.remove(cursor_at), ..self };
            let mut results = log.inline(&inner, body, &args, tracked, is_inner);
            results.push(log.cursor);
            results.extend((self.pass == Pass::Write).then_some(log.log));
            inner.finish(&results)
        };
        (step.map_bodies(extend), operands)
    }
}

/// The `copy` of `value` that is in a log, with the derivative of `value`.
fn recorded(b: &Builder, copy: Id, value: Id) -> Id {
    if b.ty(value).element.is_float() { b.op(Op::Recorded, &[copy, value]) } else { copy }
}
