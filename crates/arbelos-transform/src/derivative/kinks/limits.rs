//! Taking the limits that a derivative has asked for, by a forward sweep along its gaps.
//!
//! A limit that involves one gap does not depend on how fast that opens, so each opens at the rate
//! one. Only a limit that involves several takes their rates from [`probes`].

use std::sync::Arc;

use arbelos_ir::{Builder, Function, Id, Node, Op, Step, StepKind, Val, Write, interrupt};
use rustc_hash::FxHashMap;

use super::probes::{self, BEND, PROBES, SLOPE};
use super::slope::rounding;
use crate::derivative::forward::{Duals, Forward, Tangents, find, merge};
use crate::derivative::term::{self, Term};
use crate::rewrite::{Copier, has_op, has_step};

/// The direction in which the gaps open. A value is `residue / gap + value + rate × gap`.
const RATE: u32 = 0;
/// A residue passes through linear code as a tangent does, so it is a direction too.
const RESIDUE: u32 = 1;
/// For each probe, the same as `RATE` with the gaps opening as they do in it.
const PROBED_RATE: u32 = 2;
/// The residue in the first probe.
const PROBED_RESIDUE: u32 = PROBED_RATE + PROBES;
/// For each probe, the residue that a weight of one would have. The real weights are zero.
const POLE: u32 = PROBED_RESIDUE + 1;

/// The gaps that the rate and the residue of a value come from.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::derivative) enum Gaps {
    None,
    /// That of an opening marker, by its operation and its level.
    One(Op, Id),
    /// Several, or those of another function.
    Many,
}

impl Gaps {
    fn join(self, other: Gaps) -> Gaps {
        match (self, other) {
            (Gaps::None, only) | (only, Gaps::None) => only,
            _ if self == other => self,
            _ => Gaps::Many,
        }
    }

    /// Those of the node `id`, given its tangents and those of the nodes before it.
    pub fn of(f: &Function, id: Id, tangents: &[(u32, Term)], known: &[Gaps]) -> Gaps {
        match f.node(id) {
            _ if tangents.first().is_none_or(|entry| entry.0 > RESIDUE) => Gaps::None,
            Node::Op(op @ (Op::Opening | Op::RootOpening), [_, level, _]) => Gaps::One(op, level),
            Node::Op(Op::Limit | Op::CuspLimit, [_, from, _]) | Node::Check(_, [from, _]) => {
                known[from]
            }
            Node::Op(..) => f.operands(id).iter().fold(Gaps::None, |all, id| all.join(known[id])),
            _ => Gaps::Many,
        }
    }
}

/// A node that a sweep has come to, with what it knows of those before.
pub(in crate::derivative) struct At<'a, Of> {
    pub copier: &'a Copier<'a>,
    pub id: Id,
    pub gaps: &'a [Gaps],
    /// The tangents of a node.
    pub of: Of,
}

/// Which limits a sweep takes.
#[derive(Default)]
pub(in crate::derivative) struct Limits {
    /// The gaps are those between eigenvalues, and not those of kinks.
    is_spectral: bool,
    /// The derivative that follows is sparse. Its directions are what a kernel loads, which may move
    /// where the inputs leave it still, so one probe tells which values are stationary.
    is_sparse: bool,
    /// Whether a limit involves several gaps, and whether this sweep has probes for that.
    is_coupled: bool,
    is_probing: bool,
    /// Whether the probes' second derivatives are needed.
    has_roots: bool,
    /// For each body that has been seen, whether it has a part in them. Holding it keeps its address.
    bodies: FxHashMap<*const Function, (bool, Arc<Function>)>,
}

pub(super) fn has_spectrum(step: &Step) -> bool {
    matches!(&step.kind, StepKind::External(external) if external.spectrum().is_some())
}

fn takes(is_spectral: bool, op: Op) -> bool {
    match op {
        Op::SpreadRate => is_spectral,
        Op::Gap | Op::Cusp | Op::Limit | Op::CuspLimit | Op::GapRate | Op::Residue => !is_spectral,
        Op::Opening | Op::RootOpening => !is_spectral,
        _ => false,
    }
}

/// A rate as a factor of a weight that is zero. One derivative has no use for the rate's own, and
/// the next would need the terms that this leaves out.
fn as_factor(rate: Val<'_>) -> Val<'_> {
    rate.detach().apply2(Op::Unknown, rate).apply(Op::Sealed)
}

impl Limits {
    pub(super) fn at_gaps(is_sparse: bool) -> Limits {
        Limits { is_sparse, ..Limits::default() }
    }

    pub(super) fn at_spectra() -> Limits {
        Limits { is_spectral: true, ..Limits::default() }
    }

    /// `f` with these limits in place of their markers, as its `chosen` parameters move.
    pub(super) fn take(
        mut self,
        f: &Arc<Function>,
        chosen: &dyn Fn(usize) -> bool,
    ) -> Arc<Function> {
        self.is_sparse = self.is_sparse && has_op(f, |op| op == Op::Stationary);
        loop {
            let (b, count) =
                (Builder::new(), if self.is_probing { PROBES } else { self.is_sparse.into() });
            let args = b.params(f.params());
            let seed = |k| probes::seeds(&b, args[k], k, count * u32::from(chosen(k)));
            let seeds: Vec<Tangents> = (0..args.len()).map(seed).collect();
            let mut forward = Forward::taking(self);
            let swept = interrupt::until(Arc::default(), || forward.sweep(&b, f, &args, &seeds));
            self = forward.into_limits();
            if self.is_probing || !self.is_coupled {
                return b.finish(&swept.expect("a step that has no derivative gives NaN").0);
            }
            (self.is_probing, self.has_roots) = (true, has_op(f, |op| op == Op::RootOpening));
        }
    }

    /// Whether [`marker`](Self::marker) replaces this operation.
    #[inline]
    pub fn takes(&self, op: Op) -> bool {
        takes(self.is_spectral, op) || (op == Op::Stationary && self.is_sparse)
    }

    /// Whether the sweep has work in a step whose operands have no tangents.
    pub fn enter(&mut self, step: &Step) -> bool {
        let (is_spectral, is_sparse) = (self.is_spectral, self.is_sparse);
        let has_part = |body: &Arc<Function>| {
            let search = || {
                has_op(body, |op| takes(is_spectral, op) || (op == Op::Stationary && is_sparse))
                    || is_spectral && has_step(body, has_spectrum)
            };
            self.bodies.entry(Arc::as_ptr(body)).or_insert_with(|| (search(), body.clone())).0
        };
        match step.kind {
            StepKind::External(_) => is_spectral && has_spectrum(step),
            _ => step.bodies.iter().any(has_part),
        }
    }

    /// Whether a limit that involves these two nodes is to be taken from the probes.
    fn needs_probes(&mut self, gaps: &[Gaps], [first, second]: [Id; 2]) -> bool {
        let is_coupled = !self.is_spectral && gaps[first].join(gaps[second]) == Gaps::Many;
        self.is_coupled |= is_coupled;
        is_coupled && self.is_probing
    }

    /// The value that replaces a marker. Its tangents are added to `total`.
    pub fn marker<'t>(
        &mut self,
        At { copier, id, gaps, of }: At<impl Fn(Id) -> &'t [(u32, Term)]>,
        total: &mut Tangents,
    ) -> Id {
        let Copier { b, f, .. } = *copier;
        let Node::Op(op, operands) = f.node(id) else { unreachable!("a marker is an operation") };
        let x = operands.map(|operand| copier.at(operand));
        let along =
            |k: usize, direction| b.val(term::plain(b, find(of(operands[k]), direction), x[k].id));
        let probes = 0..if self.is_probing { PROBES } else { 0 };
        let switch = match op {
            Op::Gap | Op::Cusp => 1,
            Op::Residue => 2,
            Op::Limit | Op::CuspLimit => {
                total.extend(of(operands[1]));
                return x[1].id;
            }
            Op::Opening | Op::RootOpening => {
                let rate = |probe| probes::rate(op, x[1], of(operands[1]), probe).id;
                total.push((RATE, Term::new(x[0].like(1.0).id)));
                total.extend(probes.map(|probe| (PROBED_RATE + probe, Term::new(rate(probe)))));
                return x[0].id;
            }
            Op::Stationary => {
                total.extend(of(operands[0]));
                let is_still = along(1, SLOPE).abs().le(rounding(x[1]));
                return x[0].apply2(op, is_still.select(x[1].detach(), x[1])).id;
            }
            _ if find(of(operands[0]), RATE).is_none()
                || find(of(operands[1]), RATE).is_none()
                || !self.needs_probes(gaps, [operands[0], operands[1]]) =>
            {
                return as_factor(along(1, RATE)).id;
            }
            _ => {
                let own = [0, 1].map(|probe| along(0, PROBED_RATE + probe));
                let rates = [0, 1].map(|k| along(1, PROBED_RATE + k as u32) / own[k]);
                let is_real = probes::differ(rates) | own[0].eq(0.0) | own[1].eq(0.0);
                return as_factor(is_real.select(x[0], rates[0])).id;
            }
        };
        // The switch was selected from its condition, which serves as the mask.
        let is_closed = match b.node(x[switch].id) {
            Node::Op(Op::Select, [holds, _, no]) if no == x[switch].like(0.0).id => b.val(holds),
            _ => x[switch].ne(0.0),
        };
        // The gaps of an older file, and those that are constant, have no opening marker.
        let has_opening = find(of(operands[switch]), RATE).is_some();
        let opens = |probe: u32| match has_opening {
            true => along(switch, PROBED_RATE + probe),
            false => x[1].like(1.0),
        };
        let mut sources = vec![(if op == Op::Residue { RESIDUE } else { RATE }, x[1], is_closed)];
        for probe in probes {
            let (rate, moves) = (opens(probe), is_closed & opens(probe).ne(0.0));
            if op == Op::Residue {
                sources.extend((probe == 0).then(|| (PROBED_RESIDUE, x[1] / rate, moves)));
                sources.push((POLE + probe, 1.0 / rate, moves));
            } else {
                sources.extend([PROBED_RATE, SLOPE].map(|to| (to + probe, x[1] * rate, is_closed)));
            }
        }
        sources.sort_by_key(|source| source.0);
        let term =
            |(to, value, mask): (u32, Val, Val)| Some((to, Term::masked(b, value.id, mask.id)?));
        total.extend(of(operands[0]));
        merge(b, total, sources.into_iter().filter_map(term), &mut vec![]);
        x[0].id
    }

    /// The value of an operation that is no marker, whose tangents so far are `total`. In a product,
    /// one factor's residue times the other's rate is finite.
    pub fn operation<'t>(
        &mut self,
        At { copier, id, gaps, of }: At<impl Fn(Id) -> &'t [(u32, Term)]>,
        total: &mut Tangents,
    ) -> Id {
        if self.has_roots {
            probes::bend(copier, id, &of, total);
        }
        let (b, f, value) = (copier.b, copier.f, copier.values[id]);
        let Node::Op(Op::Mul | Op::Fma, [first, second, _]) = f.node(id) else { return value };
        let part = |[pole, zero]: [Id; 2]| {
            let times = |residue: u32, rate: u32| {
                let (residue, rate) = (find(of(pole), residue)?, find(of(zero), rate)?);
                residue.times(b, rate.with_value(as_factor(b.val(rate.value)).id))
            };
            let usual = times(RESIDUE, RATE)?;
            if !self.needs_probes(gaps, [pole, zero]) {
                return Some(usual);
            }
            // The terms of other products may yet cancel a real kink in this one, so it has no value.
            let tests = [0, 1].map(|probe| times(POLE + probe, PROBED_RATE + probe));
            let is_real = probes::differ(tests.map(|test| b.val(term::plain(b, test, value))));
            let found = times(PROBED_RESIDUE, PROBED_RATE)?;
            let (part, residue) = (b.val(found.value), b.val(find(of(pole), RESIDUE)?.value));
            let doubt = Term::masked(b, residue.id, is_real.id);
            let part = part.apply2(Op::Stationary, b.val(term::plain(b, doubt, value)));
            Some(found.with_value(part.id))
        };
        let parts = [[first, second], [second, first]].into_iter().filter_map(part);
        parts.fold(Term::new(value), |sum, part| sum.plus(b, part)).value
    }

    /// The tangents that the rule of an external step is given. It knows no second derivatives.
    pub fn for_rule(tangents: &[Tangents]) -> Vec<Tangents> {
        let first = |own: &Tangents| own.iter().copied().filter(|entry| entry.0 < BEND).collect();
        tangents.iter().map(first).collect()
    }

    /// Completes the tangents that such a rule found for its `results`.
    pub fn after_rule(&self, b: &Builder, results: &[Id], tangents: &mut [Tangents]) {
        for (&result, own) in results.iter().zip(tangents) {
            own.retain(|entry| entry.0 < BEND);
            if self.has_roots && find(own, SLOPE).is_some() {
                own.extend((0..PROBES).map(|probe| (BEND + probe, not_a_number(b, result))));
            }
        }
    }

    /// The results of a decomposition, with its values moving apart at the rates 1, 2, 3...
    pub fn spread(&self, b: &Builder, step: &Step, operands: &[Id]) -> Option<Duals> {
        let StepKind::External(external) = &step.kind else { return None };
        let spectrum = external.spectrum().filter(|_| self.is_spectral)?;
        let results = b.step(step.clone(), operands);
        let mut tangents = vec![Tangents::new(); results.len()];
        for (k, rate) in spectrum.zip(1..) {
            let ty = b.ty(results[k]);
            let rates = match ty.is_array() {
                true => b.map(&[b.length(results[k])], b.zero(ty), |_, index, rates| {
                    rates.write(Write::Put, index[0], (index[0] + 1).cast(ty.element))
                }),
                false => b.number(ty.element, rate.into()),
            };
            tangents[k].push((RATE, Term::new(rates)));
        }
        Some((results, tangents))
    }

    /// The results of a step that has no derivative. Only a limit that needs one is then a NaN.
    pub fn unknown(b: &Builder, step: &Step, operands: &[Id], directions: &[u32]) -> Duals {
        let results = b.step(step.clone(), operands);
        let rates = |&result: &Id| match b.ty(result).element.is_float() {
            true => {
                directions.iter().map(|&direction| (direction, not_a_number(b, result))).collect()
            }
            false => vec![],
        };
        let tangents = results.iter().map(rates).collect();
        (results, tangents)
    }
}

fn not_a_number(b: &Builder, like: Id) -> Term {
    Term::new(match b.ty(like) {
        ty if ty.is_array() => b.fill_like(like, f64::NAN),
        ty => b.number(ty.element, f64::NAN),
    })
}
