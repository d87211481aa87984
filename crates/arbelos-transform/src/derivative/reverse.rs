//! Reverse mode. The cotangent of an array is an accumulator, threaded through whatever adds to it.

use std::rc::Rc;
use std::sync::Arc;

use arbelos_ir::{Builder, External, Function, Id, Node, Op, Result, Step, StepKind, Val, Write};
use rustc_hash::FxHashMap;

use super::kinks::{Kinks, Mode, Slope};
use super::reverse_loops::Tape;
use super::rules::{self, Rule};
use super::term::{ABSENT, Presence, Term, accumulate, encode};
use crate::rewrite::Copier;

/// A function's own computation, added to a builder with what its reversal needs.
pub(super) struct Primal<'p> {
    copier: Copier<'p>,
    /// The nodes that may vary with the chosen parameters.
    active: Vec<bool>,
    tapes: FxHashMap<Id, Tape>,
}

impl<'p> Primal<'p> {
    /// Adds `f(args)` to `b`.
    pub fn record(b: &'p Builder, f: &'p Function, args: &[Id], chosen: &[bool]) -> Self {
        Primal::record_given(b, f, args, chosen, &FxHashMap::default())
    }

    /// The same, taking the nodes in `known` as given.
    pub fn record_given(
        b: &'p Builder,
        f: &'p Function,
        args: &[Id],
        chosen: &[bool],
        known: &FxHashMap<Id, Id>,
    ) -> Self {
        let mut copier = Copier::new(b, f, args);
        let (mut active, mut tapes) = (Vec::with_capacity(f.node_count()), FxHashMap::default());
        for id in f.ids() {
            let is_varied = f.operands(id).iter().any(|operand| active[operand]);
            active.push(match f.node(id) {
                Node::Param(k) => chosen[k as usize] && f.ty(id).element.is_float(),
                Node::Step(_) => is_varied,
                Node::Op(Op::Detach, _) => false,
                _ => is_varied && f.ty(id).element.is_float(),
            });
            match (f.node(id), known.get(&id)) {
                (_, Some(&value)) => copier.values[id] = value,
                (Node::Step(index), _)
                    if is_varied
                        && matches!(f.step(index).kind, StepKind::For | StepKind::While) =>
                {
                    let (outputs, tape) = Tape::record(b, f.step(index), &copier.operands(id));
                    copier.set_outputs(id, &outputs);
                    tapes.insert(id, tape);
                }
                _ => copier.copy(id),
            }
        }
        Primal { copier, active, tapes }
    }

    pub fn results(&self) -> Vec<Id> {
        self.copier.results()
    }
}

/// A step about to be reversed.
pub(super) struct Site<'s> {
    pub b: &'s Builder,
    pub operands: Vec<Id>,
    pub active: Vec<bool>,
    /// Those of its results that are used, each with its position.
    pub results: Vec<(usize, Id)>,
    /// The cotangents of the results.
    pub seeds: Vec<Option<Term>>,
    /// For array operands, the cotangents so far. The reversal returns them with its own added.
    pub totals: Vec<Option<Term>>,
}

/// The nodes at which a step's rule computes the step itself, with the `results` that they equal.
/// Those may come from a tape, and then the step does not run again.
fn own_results(rule: &Function, step: &Step, results: &[(usize, Id)]) -> FxHashMap<Id, Id> {
    let is_own = |id: &Id| {
        let Node::Step(index) = rule.node(*id) else { return false };
        matches!((&rule.step(index).kind, &step.kind),
            (StepKind::External(a), StepKind::External(b)) if Arc::ptr_eq(a, b))
            && rule.operands(*id).iter().enumerate().all(|(k, operand)| operand.index() == k)
    };
    let known = |(k, output)| Some((output, results.iter().find(|result| result.0 == k)?.1));
    rule.ids().filter(is_own).flat_map(|id| rule.outputs(id)).filter_map(known).collect()
}

/// The reversal of a call or a branch: from operands, seeds and totals to the operands' cotangents.
struct Adjoint {
    step: Step,
    results: Vec<Presence>,
    /// Keeps the addresses in the key from being reused.
    _original: Step,
}

/// A step's bodies, its active operands, and what is known of its seeds and totals.
type Key = (Vec<*const Function>, Vec<bool>, Vec<Presence>);

#[derive(Default)]
pub(super) struct Reverse {
    adjoints: FxHashMap<Key, Rc<Adjoint>>,
}

impl Reverse {
    /// The cotangents of the parameters, given those of the results. They are added to `totals`,
    /// which may be empty.
    pub fn sweep(
        &mut self,
        primal: &Primal,
        seeds: &[Option<Term>],
        totals: &[Option<Term>],
    ) -> Result<Vec<Option<Term>>> {
        let Primal { copier: Copier { b, f, values }, active, .. } = primal;
        let at = |id: Id| values[id];
        let kinks = Kinks::of(f);
        let mut terms = totals.to_vec();
        terms.resize(f.node_count(), None);
        let add = |terms: &mut [Option<Term>], id: Id, term: Option<Term>| {
            accumulate(b, &mut terms[id], term.filter(|_| active[id]));
        };
        let element = |array: Term, index: Id| {
            Term::decode(b, b.load(array.value, index), Presence::Sometimes)
        };
        f.results().iter().zip(seeds).for_each(|(&result, &seed)| add(&mut terms, result, seed));
        for id in f.ids().skip(f.params().len()).rev() {
            arbelos_ir::interrupt::check_at(id.index())?;
            f.site(id).derivative().enter();
            match (f.node(id), terms[id]) {
                (Node::Step(index), _)
                    if f.outputs(id).any(|(_, output)| terms[output].is_some()) =>
                {
                    let (step, operands) = (f.step(index), f.operands(id));
                    let mut seeds = vec![None; step.result_types().len()];
                    f.outputs(id).for_each(|(k, output)| seeds[k] = terms[output]);
                    let total = |(k, id): (usize, &Id)| {
                        terms[id].take_if(|_| f.ty(*id).is_array() && !step.carries().contains(&k))
                    };
                    let site = Site {
                        b,
                        operands: operands.iter().map(|&id| at(id)).collect(),
                        active: operands.iter().map(|id| active[id]).collect(),
                        results: f.outputs(id).map(|(k, output)| (k, at(output))).collect(),
                        seeds,
                        totals: operands.iter().enumerate().map(total).collect(),
                    };
                    let had_total: Vec<bool> = site.totals.iter().map(Option::is_some).collect();
                    let found = match &step.kind {
                        StepKind::Call | StepKind::Branch => self.call(step, &site)?,
                        StepKind::External(external) => self.external(step, &**external, &site)?,
                        StepKind::Map(_) => self.map(step, &site)?,
                        StepKind::For | StepKind::While => self.replay(&primal.tapes[&id], site)?,
                    };
                    // An array passed twice gets its total back before anything is added to it.
                    for first in [true, false] {
                        for k in (0..operands.len()).filter(|&k| had_total[k] == first) {
                            add(&mut terms, operands[k], found[k]);
                        }
                    }
                }
                (Node::Op(op, operands), Some(term)) => {
                    let x: [Val; 3] = operands.map(|operand| b.val(at(operand)));
                    for (k, &operand) in
                        f.operands(id).iter().enumerate().filter(|&(_, id)| active[id])
                    {
                        let slope = Slope::new(op, x, b.val(at(id)), k, kinks.marker(id));
                        let element = f.ty(operand).element;
                        let term =
                            slope.and_then(|slope| slope.scale(term, element, Mode::Reverse));
                        add(&mut terms, operand, term);
                    }
                }
                (Node::Check(_, [value, _]), term) => add(&mut terms, value, term),
                (Node::Load([array, index]), term @ Some(_)) => {
                    let total = encode(b, terms[array], at(array), Presence::Sometimes);
                    let term = encode(b, term, at(id), Presence::Sometimes);
                    terms[array] = Some(Term::new(b.write(Write::Add, total, at(index), term)));
                }
                (Node::Write(mode, [array, index, value]), Some(mut term)) => {
                    add(&mut terms, value, element(term, at(index)));
                    if mode == Write::Set {
                        let absent = b.number(f.ty(id).element, ABSENT);
                        term.value = b.write(mode, term.value, at(index), absent);
                    }
                    add(&mut terms, array, Some(term));
                }
                (Node::Pack(_), Some(term)) => {
                    for (k, &scalar) in f.operands(id).iter().enumerate() {
                        add(&mut terms, scalar, element(term, b.index(k).id));
                    }
                }
                (Node::Fill([len, value]), Some(term)) => {
                    let start = b.fill(b.int(1), b.number(f.ty(id).element, ABSENT));
                    let sum = b.map(&[at(len)], start, |scope, index, sum| {
                        let at = scope.index(0);
                        sum.write(Write::Add, at, b.val(term.value).within(scope).load(index[0]))
                    });
                    add(&mut terms, value, element(Term::new(sum), b.int(0)));
                }
                _ => {}
            }
        }
        terms.truncate(f.params().len());
        Ok(terms)
    }

    fn call(&mut self, step: &Step, site: &Site) -> Result<Vec<Option<Term>>> {
        let b = site.b;
        let given = site.seeds.iter().chain(&site.totals);
        let presences = given.clone().map(|&term| Presence::of(b, term)).collect();
        let key = (step.bodies.iter().map(Arc::as_ptr).collect(), site.active.clone(), presences);
        let adjoint = match self.adjoints.get(&key) {
            Some(adjoint) => adjoint.clone(),
            None => {
                let adjoint = Rc::new(self.adjoint(step, &site.active, &key.2)?);
                self.adjoints.entry(key).or_insert(adjoint).clone()
            }
        };
        let given = given
            .flatten()
            .map(|&term| encode(b, Some(term), term.value, Presence::of(b, Some(term))));
        let operands: Vec<Id> = site.operands.iter().copied().chain(given).collect();
        let mut outputs = b.step(adjoint.step.clone(), &operands).into_iter();
        let term = |&presence: &Presence| match presence {
            Presence::Never => None,
            _ => Term::decode(b, outputs.next()?, presence),
        };
        Ok(adjoint.results.iter().map(term).collect())
    }

    fn adjoint(&mut self, step: &Step, active: &[bool], given: &[Presence]) -> Result<Adjoint> {
        let mut drafts = Vec::new();
        for body in &step.bodies {
            let b = Builder::new();
            let args = b.params(body.params());
            let types = body.result_types().into_iter().chain(body.params().iter().copied());
            let receive = |(ty, &presence)| {
                (presence != Presence::Never).then(|| Term::decode(&b, b.param(ty), presence))
            };
            let given: Vec<Option<Term>> =
                types.zip(given).map(receive).map(Option::flatten).collect();
            let (seeds, totals) = given.split_at(body.results().len());
            let terms = self.sweep(&Primal::record(&b, body, &args, active), seeds, totals)?;
            drafts.push((b, args, terms));
        }
        let presence = |k: usize| {
            drafts.iter().map(|(b, _, terms)| Presence::of(b, terms[k])).reduce(Presence::either)
        };
        let results: Vec<Presence> = (0..active.len()).filter_map(presence).collect();
        let finish = |(b, args, terms): &(Builder, Vec<Id>, Vec<Option<Term>>)| {
            let present = (0..args.len()).filter(|&k| results[k] != Presence::Never);
            b.finish(&present.map(|k| encode(b, terms[k], args[k], results[k])).collect::<Vec<_>>())
        };
        let reversed =
            Step { kind: step.kind.clone(), bodies: drafts.iter().map(finish).collect() };
        Ok(Adjoint { step: reversed, results, _original: step.clone() })
    }

    fn external(
        &mut self,
        step: &Step,
        external: &dyn External,
        site: &Site,
    ) -> Result<Vec<Option<Term>>> {
        let Site { b, operands, active, seeds, totals, .. } = site;
        let types = step.result_types();
        let float_results = (0..types.len()).filter(|&k| types[k].element.is_float());
        let mut found = totals.clone();
        match Rule::new(external.reverse_derivative(&step.bodies, active)?)? {
            Rule::Body => {
                let primal = Primal::record(b, &step.bodies[0], operands, active);
                return self.sweep(&primal, seeds, totals);
            }
            Rule::Tangent(rule) => {
                let given = active.iter().copied().zip(totals.iter().copied());
                let (args, given) = rules::arguments(b, operands, given);
                let (chosen, totals): (Vec<bool>, Vec<_>) = given.into_iter().unzip();
                let seeds: Vec<_> = float_results.map(|k| seeds[k]).collect();
                let known = own_results(&rule, step, &site.results);
                let primal = Primal::record_given(b, &rule, &args, &chosen, &known);
                let terms = rules::within(|| self.sweep(&primal, &seeds, &totals))?;
                let floats = (0..operands.len()).filter(|&k| b.ty(operands[k]).element.is_float());
                floats.zip(&terms[operands.len()..]).for_each(|(k, &term)| found[k] = term);
            }
            Rule::Transpose(linear, transpose) => {
                let seeds = float_results
                    .map(|k| encode(b, seeds[k], b.zero(types[k]), Presence::Sometimes));
                let outputs = b
                    .inline(&transpose, &operands.iter().copied().chain(seeds).collect::<Vec<_>>());
                for (k, output) in linear.zip(outputs).filter(|&(k, _)| active[k]) {
                    accumulate(b, &mut found[k], Term::decode(b, output, Presence::Sometimes));
                }
            }
        }
        Ok(found)
    }
}
