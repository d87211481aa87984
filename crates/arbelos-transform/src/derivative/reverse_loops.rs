//! Reverse mode through loops and maps.
//!
//! A loop records, for each iteration, what the iteration read from its carries: a scalar, an element of an
//! array, or a whole array where an inner step reads much of it. All are recorded, and
//! simplification drops those that the backward loop does not read. What inner steps read of an
//! array is in a log of its own ([`reads`]). The results of solvers are recorded too, so that they do
//! not run again. A map records nothing, since no instance reads what
//! another wrote.

use std::sync::Arc;

use arbelos_ir::{
    Builder, Element, Function, Id, Node, Result, Scope, Step, StepKind, Type, Write, fail,
};
use rustc_hash::FxHashMap;

use super::reads;
use super::reverse::{Primal, Reverse, Site};
use super::term::{ABSENT, Presence, Term, encode};
use crate::rewrite::{self, Copier};

/// What a loop recorded.
pub(super) struct Tape {
    /// The loop as a counted one.
    step: Step,
    /// The number of iterations, if the loop had no such operand.
    counted: Option<Id>,
    /// The logs of reads. Each gave the loop a last carry, its position in the log, and a last operand.
    logs: Vec<Id>,
    /// Nodes of the body, each with the array of its values.
    records: Vec<(Id, Id)>,
}

impl Tape {
    /// Adds the loop to `b`, and returns its results and its tape.
    pub fn record(b: &Builder, step: &Step, operands: &[Id]) -> (Vec<Id>, Tape) {
        let counted =
            matches!(step.kind, StepKind::While).then(|| count_iterations(b, step, operands));
        let step = match counted {
            Some(_) => Step::new(StepKind::For, with_index(&step.bodies[0])),
            None => step.clone(),
        };
        let operands: Vec<Id> = counted.iter().chain(operands).copied().collect();
        let (step, operands, count) = reads::logged(b, step, operands);
        let logs = operands[operands.len() - count..].to_vec();
        let (body, carries) = (&step.bodies[0], step.carries());

        let is_carried = body.depends_on(|k| carries.contains(&k) && body.params()[k].is_array());
        let is_cut = |id: &Id| match body.node(*id) {
            Node::Load([array, _]) => is_carried[array],
            _ => carries.contains(&id.index()),
        };
        let cuts: Vec<Id> = body.ids().filter(is_cut).chain(solutions(&step)).collect();
        let blank = |&cut: &Id| {
            let width = match operands.get(cut.index()) {
                Some(&carry) if body.ty(cut).is_array() => b.length(carry),
                _ => b.index(body.ty(cut).fixed_len().unwrap_or(1)).id,
            };
            let len = b.val(operands[0]).max(0) * b.val(width);
            b.fill(len.id, b.constant(body.ty(cut).element, 0))
        };

        let scope = Scope::new(b);
        let mut args = scope.bind_all(&operands[..carries.end]);
        let blanks = scope.bind_all(&cuts.iter().map(blank).collect::<Vec<_>>());
        args.extend(scope.import_all(&operands[carries.end..]));
        let (iteration, mut copier) = (args[0], Copier::new(&scope, body, &args));
        let mut filled = blanks.clone();
        // An array is recorded before the iteration changes it, so that the change can be in place.
        let arrays = cuts.iter().enumerate().filter(|(_, cut)| body.ty(**cut).is_array());
        let mut arrays: FxHashMap<Id, usize> = arrays.map(|(k, &cut)| (cut, k)).collect();
        for id in body.ids() {
            copier.copy(id);
            if let Some(k) = arrays.remove(&id) {
                let (array, len) = (copier.values[id], scope.length(copier.values[id]));
                let offset = (scope.val(iteration) * scope.val(len)).id;
                filled[k] =
                    scope.transfer(Write::Put, [blanks[k], offset], [array, scope.int(0)], len);
            }
        }
        for (k, cut) in cuts.iter().enumerate().filter(|(_, cut)| !body.ty(**cut).is_array()) {
            filled[k] = scope.write(Write::Put, blanks[k], iteration, copier.values[cut]);
        }
        let results = [copier.results(), filled].concat();
        let mut outputs = reads::close(b, scope, &results);
        let records = cuts.into_iter().zip(outputs.split_off(carries.len())).collect();
        outputs.truncate(carries.len() - count);
        (outputs, Tape { step, counted, logs, records })
    }

    /// The recorded nodes' values in one iteration.
    fn read(&self, scope: &Scope, operands: &[Id], iteration: Id) -> FxHashMap<Id, Id> {
        let read = |&(cut, record): &(Id, Id)| {
            let record = scope.import(record);
            if !self.step.bodies[0].ty(cut).is_array() {
                return (cut, scope.load(record, iteration));
            }
            let blank = match operands.get(cut.index()) {
                Some(&carry) => scope.fill_like(scope.import(carry), 0.0),
                None => scope.zero(self.step.bodies[0].ty(cut)),
            };
            let len = scope.length(blank);
            let offset = (scope.val(iteration) * scope.val(len)).id;
            (cut, scope.transfer(Write::Put, [blank, scope.int(0)], [record, offset], len))
        };
        self.records.iter().map(read).collect()
    }
}

/// The results of the solvers in a loop's body, as far as they take no more room than its carries.
fn solutions(step: &Step) -> Vec<Id> {
    let body = &step.bodies[0];
    let len = |ty: Type| if ty.is_array() { ty.fixed_len() } else { Some(1) };
    let mut room: usize = step.carries().filter_map(|k| len(body.params()[k])).sum();
    let mut found = Vec::new();
    for id in body.ids() {
        if let Node::Step(index) = body.node(id)
            && let Step { kind: StepKind::External(_), bodies } = body.step(index)
            && bodies.first().is_some_and(|solver| solver.cost().has_solver)
            && let Some(size) =
                body.outputs(id).map(|own| len(body.ty(own.1))).sum::<Option<usize>>()
            && size <= room
        {
            room -= size;
            found.extend(body.outputs(id).map(|own| own.1));
        }
    }
    found
}

/// Runs a conditional loop just to count its iterations.
fn count_iterations(b: &Builder, step: &Step, operands: &[Id]) -> Id {
    let scope = Scope::new(b);
    let carries = scope.bind_all(&operands[step.carries()]);
    let iterations = scope.val(scope.bind(b.int(0)));
    let args = [carries, scope.import_all(&operands[step.carries().end..])].concat();
    let mut results = scope.inline(&step.bodies[0], &args);
    results.push((iterations + 1).id);
    scope.close(StepKind::While, &results)[step.carries().len()]
}

fn with_index(body: &Function) -> Arc<Function> {
    let b = Builder::new();
    b.param(Type::INDEX);
    b.finish(&b.inline(body, &b.params(body.params())))
}

/// The accumulators for the cotangents of a loop's invariants, which the backward loop carries.
struct Totals {
    /// The scalars' accumulators, one array per float type, and then each array's own.
    starts: Vec<Id>,
    /// For each active invariant: its position among the operands, its accumulator, and its slot
    /// there if it is a scalar.
    places: Vec<(usize, usize, Option<usize>)>,
}

impl Totals {
    fn new(site: &Site, step: &Step) -> Totals {
        let b = site.b;
        let (mut counts, mut arrays, mut places) = ([0; 2], Vec::new(), Vec::new());
        for k in (step.carries().end..site.operands.len()).filter(|&k| site.active[k]) {
            let ty = b.ty(site.operands[k]);
            if ty.is_array() {
                places.push((k, 2 + arrays.len(), None));
                arrays.push(encode(b, site.totals[k], site.operands[k], Presence::Sometimes));
            } else {
                let shared = usize::from(ty.element == Element::F32);
                places.push((k, shared, Some(counts[shared])));
                counts[shared] += 1;
            }
        }
        let shared = |k: usize, element| b.fill(b.index(counts[k]).id, b.number(element, ABSENT));
        let starts = [vec![shared(0, Element::F64), shared(1, Element::F32)], arrays].concat();
        Totals { starts, places }
    }

    /// Reverses one iteration, adding the invariants' cotangents to `carried`. Returns all cotangents.
    fn iteration(
        &self,
        reverse: &mut Reverse,
        scope: &Scope,
        primal: &Primal,
        seeds: &[Option<Term>],
        carried: &mut [Id],
    ) -> Result<Vec<Option<Term>>> {
        let mut totals = vec![None; self.places.last().map_or(0, |place| place.0 + 1)];
        for &(k, array, _) in self.places.iter().filter(|place| place.2.is_none()) {
            totals[k] = Some(Term::new(carried[array]));
        }
        let terms = reverse.sweep(primal, seeds, &totals)?;
        for &(k, array, slot) in &self.places {
            let Some(term) = terms[k] else { continue };
            let value = encode(scope, Some(term), term.value, Presence::Sometimes);
            carried[array] = slot.map_or(value, |slot| {
                scope.write(Write::Add, carried[array], scope.index(slot).id, value)
            });
        }
        Ok(terms)
    }

    /// The operands' cotangents, from the accumulators after the loop and the `terms` of an iteration.
    fn finish(&self, site: &Site, outputs: &[Id], terms: &[Option<Term>]) -> Vec<Option<Term>> {
        let mut found = site.totals.clone();
        for &(k, array, slot) in self.places.iter().filter(|place| terms[place.0].is_some()) {
            if outputs[array] != self.starts[array] {
                let value = slot.map_or(outputs[array], |slot| {
                    site.b.load(outputs[array], site.b.index(slot).id)
                });
                found[k] = Term::decode(site.b, value, Presence::Sometimes);
            }
        }
        found
    }
}

impl Reverse {
    /// Runs a recorded loop backwards.
    pub(super) fn replay(&mut self, tape: &Tape, mut site: Site) -> Result<Vec<Option<Term>>> {
        if let Some(count) = tape.counted {
            site.operands.insert(0, count);
            site.active.insert(0, false);
            site.totals.insert(0, None);
        }
        let (given, cursors) = (site.operands.len(), tape.step.carries().end - tape.logs.len());
        for &log in &tape.logs {
            site.operands.insert(cursors, site.b.int(0));
            site.operands.push(log);
            site.active.insert(cursors, false);
            site.active.push(false);
            site.totals.insert(cursors, None);
            site.totals.push(None);
            site.seeds.push(None);
        }
        let Site { b, operands, seeds, .. } = &site;
        let (body, carries) = (&tape.step.bodies[0], tape.step.carries());
        let active: Vec<bool> =
            (0..operands.len()).map(|k| site.active[k] || carries.contains(&k)).collect();
        let totals = Totals::new(&site, &tape.step);
        let mut presences: Vec<Presence> =
            seeds.iter().map(|&seed| Presence::of(b, seed)).collect();
        loop {
            let present: Vec<usize> =
                (0..seeds.len()).filter(|&k| presences[k] != Presence::Never).collect();
            let scope = Scope::new(b);
            let done = scope.val(scope.bind(operands[0]));
            let mut carried = scope.bind_all(&totals.starts);
            let mut incoming = vec![None; seeds.len()];
            for &k in &present {
                let start = encode(b, seeds[k], operands[1 + k], presences[k]);
                incoming[k] = Term::decode(&scope, scope.bind(start), presences[k]);
            }
            let mut args = scope.import_all(operands);
            args[0] = (scope.val(args[0]) - 1 - done).id;
            let known = tape.read(&scope, operands, args[0]);
            let primal = Primal::record_given(&scope, body, &args, &active, &known);
            let terms = totals.iteration(self, &scope, &primal, &incoming, &mut carried)?;

            // What an iteration hands to the carries' cotangents, the next iteration must be able to take in.
            let next = |k: usize| presences[k].either(Presence::of(&scope, terms[1 + k]));
            let widened: Vec<Presence> = (0..seeds.len()).map(next).collect();
            if widened != presences {
                presences = widened;
                continue;
            }
            carried.extend(
                present.iter().map(|&k| encode(&scope, terms[1 + k], args[1 + k], presences[k])),
            );
            let outputs = reads::close(b, scope, &carried);
            let mut found = totals.finish(&site, &outputs, &terms);
            for (&k, &output) in present.iter().zip(&outputs[totals.starts.len()..]) {
                found[1 + k] = Term::decode(b, output, presences[k]);
            }
            found.drain(cursors..carries.end);
            found.truncate(given);
            return Ok(found.split_off(usize::from(tape.counted.is_some())));
        }
    }

    /// Reverses a map as another map, in which each load has become an accumulation.
    pub(super) fn map(&mut self, map: &Step, site: &Site) -> Result<Vec<Option<Term>>> {
        let Site { b, operands, seeds, .. } = site;
        let (body, carries) = (with_puts(map), map.carries());
        let active: Vec<bool> =
            (0..operands.len()).map(|k| site.active[k] || carries.contains(&k)).collect();
        let totals = Totals::new(site, map);
        let scope = Scope::new(b);
        let mut args = scope.bind_all(&operands[..map.axes()]);
        let mut carried = scope.bind_all(&totals.starts);
        args.extend(scope.import_all(&operands[map.axes()..]));
        let incoming: Vec<_> =
            seeds.iter().map(|seed| seed.map(|seed| Term::new(scope.import(seed.value)))).collect();
        let primal = Primal::record(&scope, &body, &args, &active);
        let terms = totals.iteration(self, &scope, &primal, &incoming, &mut carried)?;
        let value = |term: &Option<Term>| term.map(|term| term.value);
        if !terms[carries.clone()].iter().map(value).eq(incoming.iter().map(value)) {
            fail!(
                Trace,
                "a map that overwrites its output from inside another step has no reverse derivative"
            );
        }
        let outputs = scope.close(map.kind.clone(), &carried);
        let mut found = totals.finish(site, &outputs, &terms);
        for (k, seed) in carries.zip(seeds).filter(|(k, _)| site.active[*k]) {
            found[k] =
                seed.map(|seed| Term::new(clear_overwritten(b, map, operands, k, seed.value)));
        }
        Ok(found)
    }
}

/// The writes to one of a map's outputs that overwrite, outside any inner step.
fn overwrites(body: &Function, output: usize) -> Vec<Id> {
    let before = |&id: &Id| matches!(body.node(id), Node::Write(..)).then(|| body.operands(id)[0]);
    let chain = std::iter::successors(Some(body.results()[output]), before);
    chain.filter(|&id| matches!(body.node(id), Node::Write(Write::Set, _))).collect()
}

/// A map's body with its overwrites as puts. The old values' part is left to [`clear_overwritten`].
fn with_puts(map: &Step) -> Arc<Function> {
    let body = &map.bodies[0];
    let mut sets: Vec<Id> =
        (0..map.carries().len()).flat_map(|output| overwrites(body, output)).collect();
    if sets.is_empty() {
        return body.clone();
    }
    sets.sort_unstable();
    rewrite::nodes(body, |copier, id| match (body.node(id), sets.binary_search(&id)) {
        (Node::Write(_, operands), Ok(_)) => {
            let [array, index, value] = operands.map(|id| copier.at(id));
            copier.values[id] = array.write(Write::Put, index, value).id;
        }
        _ => copier.copy(id),
    })
}

/// The cotangent of the start of carry `k`: that of the output, less the elements overwritten.
fn clear_overwritten(b: &Builder, map: &Step, operands: &[Id], k: usize, cotangent: Id) -> Id {
    let body = &map.bodies[0];
    let wanted: Vec<Id> =
        overwrites(body, k - map.axes()).iter().map(|&set| body.operands(set)[1]).collect();
    if wanted.is_empty() {
        return cotangent;
    }
    b.map(&operands[..map.axes()], cotangent, |scope, indices, cotangent| {
        let args =
            indices.iter().map(|index| index.id).chain(scope.import_all(&operands[map.axes()..]));
        let indices = scope.splice(body, &body.ids().zip(args).collect(), &wanted);
        indices.iter().fold(cotangent, |array, &index| {
            array.write(Write::Set, array.with(index), array.like(ABSENT))
        })
    })
}
