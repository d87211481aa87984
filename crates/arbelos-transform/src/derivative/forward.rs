//! Forward mode, along many directions in one sweep. A node holds only the directions that reach it.

use std::rc::Rc;
use std::sync::Arc;

use arbelos_ir::{Builder, External, Function, Id, Node, Op, Result, Step, StepKind, Val, Write};
use rustc_hash::FxHashMap;

use super::kinks::{At, Gaps, Kinks, Limits, Mode, Slope};
use super::rules::{self, Rule};
use super::term::{self, Presence, Term, encode};
use crate::rewrite::Copier;

/// The tangents of one value, sorted by direction.
pub(super) type Tangents = Vec<(u32, Term)>;
/// Some values, and the tangents of each.
pub(super) type Duals = (Vec<Id>, Vec<Tangents>);
/// The directions in which a value may have a tangent, sorted.
type Pattern = Vec<(u32, Presence)>;

/// A step that also computes tangents. Each operand and result is followed by its own.
struct Derived {
    step: Step,
    operands: Vec<Pattern>,
    results: Vec<Pattern>,
    /// Keeps the addresses in the key from being reused.
    _original: Step,
}

/// A step's bodies, whether it is a loop, and its operands' directions.
type Key = (Vec<*const Function>, bool, Vec<Pattern>);

#[derive(Default)]
pub(super) struct Forward {
    derived: FxHashMap<Key, Rc<Derived>>,
    /// If set, the directions are not the caller's but those that take these limits.
    limits: Option<Limits>,
}

pub(super) fn find<T: Copy>(entries: &[(u32, T)], direction: u32) -> Option<T> {
    entries.binary_search_by_key(&direction, |entry| entry.0).ok().map(|at| entries[at].1)
}

pub(super) fn directions<'e, T: 'e>(lists: impl IntoIterator<Item = &'e [(u32, T)]>) -> Vec<u32> {
    let mut all: Vec<u32> = lists.into_iter().flatten().map(|entry| entry.0).collect();
    all.sort_unstable();
    all.dedup();
    all
}

fn pattern(b: &Builder, tangents: &[(u32, Term)]) -> Pattern {
    tangents.iter().map(|&(direction, term)| (direction, Presence::of(b, Some(term)))).collect()
}

fn either(first: &Pattern, second: &Pattern) -> Pattern {
    let at = |pattern: &Pattern, direction| find(pattern, direction).unwrap_or(Presence::Never);
    let all = directions([&first[..], second]);
    all.into_iter().map(|d| (d, at(first, d).either(at(second, d)))).collect()
}

/// Lists each value followed by its tangents.
fn interleave(b: &Builder, values: &[Id], tangents: &[Tangents], patterns: &[Pattern]) -> Vec<Id> {
    let mut list = Vec::new();
    for ((&value, tangents), pattern) in values.iter().zip(tangents).zip(patterns) {
        list.push(value);
        for &(direction, presence) in pattern {
            list.push(encode(b, find(tangents, direction), value, presence));
        }
    }
    list
}

/// Undoes [`interleave`]. `next` gives the list's next entry, which has the type of value `k`.
fn deal(b: &Builder, patterns: &[Pattern], mut next: impl FnMut(usize) -> Id) -> Duals {
    let one = |(k, pattern): (usize, &Pattern)| {
        let value = next(k);
        let term = |&(direction, presence)| Some((direction, Term::decode(b, next(k), presence)?));
        (value, pattern.iter().filter_map(term).collect::<Tangents>())
    };
    patterns.iter().enumerate().map(one).unzip()
}

impl Forward {
    /// Sweeps whose tangents start at the program's own gaps.
    pub fn taking(limits: Limits) -> Forward {
        Forward { limits: Some(limits), ..Forward::default() }
    }

    /// The limits that [`taking`](Self::taking) was given.
    pub fn into_limits(self) -> Limits {
        self.limits.expect("the sweep takes limits")
    }

    /// Adds `f(args)` to `b`, and returns the results with their tangents.
    pub fn sweep(
        &mut self,
        b: &Builder,
        f: &Function,
        args: &[Id],
        seeds: &[Tangents],
    ) -> Result<Duals> {
        let mut copier = Copier::new(b, f, args);
        // The tangents of node `k` are `terms[ends[k]..ends[k + 1]]`.
        let (mut terms, mut ends) = (Tangents::new(), vec![0u32]);
        let (mut fresh, mut scaled, mut outputs) = (Tangents::new(), Tangents::new(), Vec::new());
        let kinks = if self.limits.is_some() { Kinks::default() } else { Kinks::of(f) };
        let mut gaps = Vec::new();
        for id in f.ids() {
            arbelos_ir::interrupt::check_at(id.index())?;
            let of = |id: Id| &terms[ends[id] as usize..ends[id.index() + 1] as usize];
            let is_varied = f.operands(id).iter().any(|&operand| !of(operand).is_empty());
            match f.node(id) {
                Node::Param(k) => fresh.extend(&seeds[k as usize]),
                Node::Output(_, k) => fresh.extend(outputs.get(k as usize).into_iter().flatten()),
                Node::Step(index) if is_varied || self.enters(f.step(index)) => {
                    let tangents: Vec<Tangents> =
                        f.operands(id).iter().map(|&id| of(id).to_vec()).collect();
                    let results;
                    f.site(id).enter();
                    (results, outputs) =
                        self.step(b, f.step(index), &copier.operands(id), &tangents)?;
                    copier.set_outputs(id, &results);
                }
                Node::Op(op, _) if self.limits.as_ref().is_some_and(|limits| limits.takes(op)) => {
                    let at = At { copier: &copier, id, gaps: &gaps, of };
                    let limits = self.limits.as_mut().expect("it takes this marker");
                    copier.values[id] = limits.marker(at, &mut fresh);
                }
                _ if !is_varied || !f.ty(id).element.is_float() => {
                    outputs.clear();
                    copier.copy(id);
                }
                Node::Op(..) => {
                    copier.copy(id);
                    through_op(&copier, id, &kinks, of, [&mut fresh, &mut scaled]);
                    if let Some(limits) = &mut self.limits {
                        let at = At { copier: &copier, id, gaps: &gaps, of };
                        copier.values[id] = limits.operation(at, &mut fresh);
                    }
                }
                _ => {
                    copier.copy(id);
                    for direction in directions(f.operands(id).iter().map(|&id| of(id))) {
                        let tangent = |k: usize| find(of(f.operands(id)[k]), direction);
                        fresh.extend(movement(&copier, id, tangent).map(|term| (direction, term)));
                    }
                }
            }
            if self.limits.is_some() {
                gaps.push(Gaps::of(f, id, &fresh, &gaps));
            }
            terms.append(&mut fresh);
            ends.push(terms.len() as u32);
        }
        let of = |id: &Id| terms[ends[id] as usize..ends[id.index() + 1] as usize].to_vec();
        Ok((copier.results(), f.results().iter().map(of).collect()))
    }

    /// Whether there are limits to take in a step whose operands have no tangents.
    fn enters(&mut self, step: &Step) -> bool {
        self.limits.as_mut().is_some_and(|limits| limits.enter(step))
    }

    pub fn step(
        &mut self,
        b: &Builder,
        step: &Step,
        operands: &[Id],
        tangents: &[Tangents],
    ) -> Result<Duals> {
        if let StepKind::External(external) = &step.kind {
            if let Some(spread) =
                self.limits.as_ref().and_then(|limits| limits.spread(b, step, operands))
            {
                return Ok(spread);
            }
            if self.limits.is_none() {
                return self.external(b, step, &**external, operands, tangents);
            }
            let given = Limits::for_rule(tangents);
            let found = self.external(b, step, &**external, operands, &given);
            let (results, mut found) = found.unwrap_or_else(|_| {
                Limits::unknown(b, step, operands, &directions(given.iter().map(Vec::as_slice)))
            });
            self.limits.iter().for_each(|limits| limits.after_rule(b, &results, &mut found));
            return Ok((results, found));
        }
        let patterns = tangents.iter().map(|tangents| pattern(b, tangents)).collect();
        let key = (step.bodies.iter().map(Arc::as_ptr).collect(), step.is_loop(), patterns);
        let derived = match self.derived.get(&key) {
            Some(derived) => derived.clone(),
            None => {
                let derived = Rc::new(self.derive(step, key.2.clone())?);
                self.derived.entry(key).or_insert(derived).clone()
            }
        };
        let step = Step { kind: step.kind.clone(), bodies: derived.step.bodies.clone() };
        let mut outputs =
            b.step(step, &interleave(b, operands, tangents, &derived.operands)).into_iter();
        Ok(deal(b, &derived.results, |_| outputs.next().expect("one output per tangent")))
    }

    fn derive(&mut self, step: &Step, mut operands: Vec<Pattern>) -> Result<Derived> {
        loop {
            let mut drafts = Vec::new();
            for body in &step.bodies {
                let b = Builder::new();
                let (args, seeds) = deal(&b, &operands, |k| b.param(body.params()[k]));
                let (results, tangents) = self.sweep(&b, body, &args, &seeds)?;
                drafts.push((b, results, tangents));
            }
            let result = |k: usize| {
                let patterns = drafts.iter().map(|(b, _, tangents)| pattern(b, &tangents[k]));
                let start = step.is_loop().then(|| operands[step.axes() + k].clone());
                patterns.chain(start).reduce(|own, other| either(&own, &other)).unwrap_or_default()
            };
            let results: Vec<Pattern> = (0..drafts[0].1.len()).map(result).collect();
            // What an iteration adds to the carries' tangents, the next iteration must be able to take in.
            if step.is_loop() && operands[step.carries()] != results {
                operands[step.carries()].clone_from_slice(&results);
                continue;
            }
            let bodies = drafts
                .iter()
                .map(|(b, values, tangents)| b.finish(&interleave(b, values, tangents, &results)));
            let derived = Step { kind: step.kind.clone(), bodies: bodies.collect() };
            return Ok(Derived { step: derived, operands, results, _original: step.clone() });
        }
    }

    fn external(
        &mut self,
        b: &Builder,
        step: &Step,
        external: &dyn External,
        operands: &[Id],
        tangents: &[Tangents],
    ) -> Result<Duals> {
        let chosen: Vec<bool> = tangents.iter().map(|tangents| !tangents.is_empty()).collect();
        let is_float = |id: Id| b.ty(id).element.is_float();
        match Rule::new(external.derivative(&step.bodies, &chosen)?)? {
            Rule::Body => self.sweep(b, &step.bodies[0], operands, tangents),
            Rule::Tangent(rule) => {
                let (args, seeds) = rules::arguments(b, operands, tangents.iter().cloned());
                let found = rules::within(|| self.sweep(b, &rule, &args, &seeds))?.1;
                Ok(rules::results(b, step, operands, found))
            }
            Rule::Transpose(linear, _) => {
                let results = b.step(step.clone(), operands);
                let mut found = vec![Tangents::new(); results.len()];
                for direction in directions(tangents.iter().map(Vec::as_slice)) {
                    let arg = |k: usize| match linear.contains(&k) {
                        true => term::plain(b, find(&tangents[k], direction), operands[k]),
                        false => operands[k],
                    };
                    let outputs =
                        b.step(step.clone(), &(0..operands.len()).map(arg).collect::<Vec<_>>());
                    for (found, output) in
                        found.iter_mut().zip(outputs).filter(|(_, output)| is_float(*output))
                    {
                        found.push((direction, Term::given(b, output)));
                    }
                }
                Ok((results, found))
            }
        }
    }
}

/// Adds to `total` the tangents of operation `id`, which has been copied.
#[inline]
pub(super) fn through_op<'t>(
    &Copier { b, f, ref values }: &Copier,
    id: Id,
    kinks: &Kinks,
    of: impl Fn(Id) -> &'t [(u32, Term)],
    [total, spare]: [&mut Tangents; 2],
) {
    let Node::Op(op, x) = f.node(id) else { return };
    f.site(id).derivative().enter();
    let (y, of) = (values[id], |k: usize| of(x[k]));
    let (operands, element): ([Val; 3], _) = (x.map(|id| b.val(values[id])), f.ty(id).element);
    for k in (0..op.arity()).filter(|&k| !of(k).is_empty()) {
        let Some(mut slope) = Slope::new(op, operands, b.val(y), k, kinks.marker(id)) else {
            continue;
        };
        slope
            .partial
            .when
            .take_if(|_| op == Op::Select && k == 1 && term::is_still_outside(f, x[0], x[1]));
        let scale =
            |&(d, term): &(u32, Term)| Some((d, slope.scale(term, element, Mode::Forward)?));
        merge(b, total, of(k).iter().filter_map(scale), spare);
    }
}

/// Adds sorted `terms` into the sorted `total`, with `spare` as working space.
pub(super) fn merge(
    b: &Builder,
    total: &mut Tangents,
    terms: impl Iterator<Item = (u32, Term)>,
    spare: &mut Tangents,
) {
    std::mem::swap(total, spare);
    let mut earlier = spare.drain(..).peekable();
    for (direction, term) in terms {
        total.extend(std::iter::from_fn(|| earlier.next_if(|entry| entry.0 < direction)));
        let same = earlier.next_if(|entry| entry.0 == direction);
        total.push((direction, same.map_or(term, |entry| entry.1.plus(b, term))));
    }
    total.extend(earlier);
}

/// The tangent, along one direction, of a node that only moves values.
fn movement(copier: &Copier, id: Id, tangent: impl Fn(usize) -> Option<Term>) -> Option<Term> {
    let Copier { b, f, .. } = *copier;
    let operand = |k: usize| copier.values[f.operands(id)[k]];
    let encoded = |k: usize| encode(b, tangent(k), operand(k), Presence::Sometimes);
    let array = match f.node(id) {
        Node::Check(..) => return tangent(0),
        Node::Load(_) => {
            return Term::decode(b, b.load(encoded(0), operand(1)), Presence::Sometimes);
        }
        Node::Fill(_) => b.fill(operand(0), encoded(1)),
        Node::Pack(_) => {
            b.pack(f.ty(id).element, &(0..f.operands(id).len()).map(encoded).collect::<Vec<_>>())
        }
        Node::Write(mode, _) if mode != Write::Set && tangent(2).is_none() => encoded(0),
        Node::Write(mode, _) => b.write(mode, encoded(0), operand(1), encoded(2)),
        node => unreachable!("{node:?} does not move a float"),
    };
    Some(Term::new(array))
}
