//! Taking the limits that a derivative has asked for, by a forward sweep along its gaps.

use std::sync::Arc;

use arbelos_ir::{Builder, Function, Id, Node, Op, Step, StepKind, Write};
use rustc_hash::FxHashMap;

use crate::derivative::forward::{Forward, Tangents, find, merge};
use crate::derivative::term::{self, Term};
use crate::rewrite::{has_op, has_step};

/// The direction in which the gaps open. A value is `residue / gap + value + rate × gap`.
const RATE: u32 = 0;
/// A residue passes through linear code as a tangent does, so it is a direction too.
const RESIDUE: u32 = 1;

/// Which limits a sweep takes.
pub(in crate::derivative) struct Limits {
    /// The gaps are those between eigenvalues, and not those of kinks.
    is_spectral: bool,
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
        _ => false,
    }
}

impl Limits {
    pub(super) fn at_gaps() -> Limits {
        Limits { is_spectral: false, bodies: FxHashMap::default() }
    }

    pub(super) fn at_spectra() -> Limits {
        Limits { is_spectral: true, ..Limits::at_gaps() }
    }

    /// `f` with these limits in place of their markers.
    pub(super) fn take(self, f: &Arc<Function>) -> Arc<Function> {
        let (b, seeds) = (Builder::new(), vec![Tangents::new(); f.params().len()]);
        let swept = Forward::taking(self).sweep(&b, f, &b.params(f.params()), &seeds);
        b.finish(&swept.expect("a step that has no derivative gives NaN").0)
    }

    /// Whether [`marker`](Self::marker) replaces this operation.
    #[inline]
    pub fn takes(&self, op: Op) -> bool {
        takes(self.is_spectral, op)
    }

    /// Whether the sweep has work in a step whose operands have no tangents.
    pub fn enter(&mut self, step: &Step) -> bool {
        let is_spectral = self.is_spectral;
        let has_part = |body: &Arc<Function>| {
            let search = || {
                has_op(body, |op| takes(is_spectral, op))
                    || is_spectral && has_step(body, has_spectrum)
            };
            self.bodies.entry(Arc::as_ptr(body)).or_insert_with(|| (search(), body.clone())).0
        };
        match step.kind {
            StepKind::External(_) => is_spectral && has_spectrum(step),
            _ => step.bodies.iter().any(has_part),
        }
    }

    /// The value that replaces the marker `id`. Its tangents are added to `total`.
    pub fn marker<'t>(
        b: &Builder,
        f: &Function,
        id: Id,
        values: &[Id],
        of: impl Fn(Id) -> &'t [(u32, Term)],
        total: &mut Tangents,
    ) -> Id {
        let Node::Op(op, operands) = f.node(id) else { unreachable!("a marker is an operation") };
        let x = operands.map(|operand| b.val(values[operand.index()]));
        let (kept, source) = match op {
            Op::Limit | Op::CuspLimit => (1, None),
            Op::Gap | Op::Cusp => (0, Some((RATE, x[1]))),
            Op::Residue => (0, Some((RESIDUE, x[2]))),
            _ => return b.val(term::plain(b, find(of(operands[1]), RATE), x[1].id)).detach().id,
        };
        total.extend(of(operands[kept]));
        let source = source.and_then(|(direction, switch)| {
            // The switch was selected from its condition, which serves as the mask.
            let is_closed = match b.node(switch.id) {
                Node::Op(Op::Select, [holds, _, no]) if no == switch.like(0.0).id => holds,
                _ => switch.ne(0.0).id,
            };
            Some((direction, Term::masked(b, x[1].id, is_closed)?))
        });
        merge(b, total, source.into_iter(), &mut vec![]);
        x[kept].id
    }

    /// The value of the operation `id`. In a product, one factor's residue times the other's rate
    /// is finite.
    pub fn with_finite_part<'t>(
        b: &Builder,
        f: &Function,
        id: Id,
        values: &[Id],
        of: impl Fn(Id) -> &'t [(u32, Term)],
    ) -> Id {
        let value = values[id.index()];
        let Node::Op(Op::Mul | Op::Fma, [first, second, _]) = f.node(id) else { return value };
        let part = |[pole, zero]: [Id; 2]| {
            let (residue, rate) = (find(of(pole), RESIDUE)?, find(of(zero), RATE)?);
            residue.times(b, rate.with_value(b.val(rate.value).detach().id))
        };
        let parts = [[first, second], [second, first]].into_iter().filter_map(part);
        parts.fold(Term::new(value), |sum, part| sum.plus(b, part)).value
    }

    /// The results of a decomposition, with its values moving apart at the rates 1, 2, 3...
    pub fn spread(
        &self,
        b: &Builder,
        step: &Step,
        operands: &[Id],
    ) -> Option<(Vec<Id>, Vec<Tangents>)> {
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
    pub fn unknown(b: &Builder, step: &Step, operands: &[Id]) -> (Vec<Id>, Vec<Tangents>) {
        let results = b.step(step.clone(), operands);
        let rates = |&result: &Id| match b.ty(result) {
            ty if !ty.element.is_float() => vec![],
            ty if ty.is_array() => vec![(RATE, Term::new(b.fill_like(result, f64::NAN)))],
            ty => vec![(RATE, Term::new(b.number(ty.element, f64::NAN)))],
        };
        let tangents = results.iter().map(rates).collect();
        (results, tangents)
    }
}
