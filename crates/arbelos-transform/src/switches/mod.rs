//! Finding the switches of a function, and holding each in a given mode.
//!
//! A *switch* is an operation whose formula changes when a continuous quantity, its *level*, passes
//! a threshold: a comparison, `abs`, a rounding or a remainder. Its *mode* is the piece that the
//! level is on, which is a sign or a whole number. With every mode held, a function is smooth.
//!
//! A mode that is not finite holds nothing. NaN leaves the switch to decide for itself, and
//! infinity also says that it is *released*: its level and its margin are then zero.
//!
//! Each iteration of a loop has switches of its own, and the test that ends it is among them. A loop
//! that converges has none (`iterates`), but for those that can be moved in front of it (`lift`).
//!
//! Thin `layers` and the `edges` of poles and domains are switches too, and `gauges` have slots
//! among them.
//!
//! Once a level has left its mode, the function computes what the model never would. Its checks are
//! then waived, so that `if h > 0: math.sqrt(h)` does not fail just beyond its threshold.

mod edges;
mod formula;
mod gain;
mod gauges;
mod iterates;
mod layers;
mod lengths;
mod lift;
mod piece;
mod summary;

use std::rc::Rc;
use std::sync::Arc;

use arbelos_ir::{
    Builder, Element, Fault, Function, Id, Node, Op, Scope, Step, StepKind, Type, Write, simplify,
};
pub use lift::{Lifted, lift_switches};
use rustc_hash::FxHashMap;
pub use summary::Motion;
use summary::{Role, Summariser, Summary, Watch};

use crate::derivative::as_corners;
use crate::optimise;
use crate::rewrite::{Copier, has_op, has_step};

/// A function with its switches held.
pub struct Held {
    /// It takes an array of modes after the old parameters. After the old results it returns three
    /// arrays: the mode that each level is in, its margin, and the level. A margin is the distance
    /// to the nearest threshold, or negative once the level has left its mode.
    pub function: Arc<Function>,
    /// For each switch, the number of its operation, which the iterations of a loop share. It is
    /// zero for a switch in time alone, and for a gauge.
    pub origins: Vec<u32>,
}

impl Held {
    /// The origin of layers and edges. Their modes change no rate, and yet derivatives need them.
    pub const UNSEEN: u32 = u32::MAX;
    /// The mode of a layer that the run has found to be wide. No other switch has it.
    pub const WIDE: f64 = 0.5;
}

/// `f` with its switches held, if it has any. `motions` are those of its parameters.
pub fn hold_switches(f: &Arc<Function>, motions: &[Motion]) -> Option<Held> {
    // Most functions have none, and are spared the inlining, which merges those that are equal.
    let summary = |f: &Arc<Function>| {
        Summariser::default()
            .summary(f, motions, false)
            .filter(|all| all.has_switch && !all.origins.is_empty())
    };
    let is_layered =
        |f: &Arc<Function>| summary(f).is_some_and(|all| all.origins.contains(&Held::UNSEEN));
    let fused = may_hide_layers(f).then(|| optimise(f));
    let fused = fused.filter(|f| is_layered(f) || !Arc::ptr_eq(f, &as_corners(f)));
    if fused.is_none() && !has_step(f, |step| matches!(step.kind, StepKind::While)) {
        summary(f)?;
    }
    let f = as_corners(&fused.unwrap_or_else(|| simplify(f)));
    let (f, b) = (lift::out_of_loops(&f), Builder::new());
    let (summary, is_astray) = (summary(&f)?, b.constant(Element::Bool, 0));
    let (args, count) = (b.params(f.params()), summary.origins.len());
    let modes = b.param(Type::array(Element::F64, count));
    let mut slots = match summary.has_loop {
        true => Slots {
            modes: vec![modes, b.int(0)],
            found: (0..FOUND).map(|_| b.zeros(Element::F64, count)).collect(),
            are_arrays: true,
            is_astray,
        },
        false => Slots {
            modes: (0..count).map(|k| b.load(modes, b.index(k).id)).collect(),
            found: vec![b.number(Element::F64, 0.0); FOUND * count],
            are_arrays: false,
            is_astray,
        },
    };
    let mut results = Holder::default().inline(&b, &f, &summary, &args, &mut slots);
    results.extend((0..FOUND).map(|k| {
        let column: Vec<Id> = slots.found[k..].iter().step_by(FOUND).copied().collect();
        if slots.are_arrays { column[0] } else { b.pack(Element::F64, &column) }
    }));
    Some(Held { function: b.finish(&results), origins: summary.origins.clone() })
}

/// Whether `f` may have formulas on large arrays whose shape shows only once their maps are fused.
fn may_hide_layers(f: &Function) -> bool {
    use Op::*;
    has_step(f, |step| matches!(step.kind, StepKind::Map(_)))
        && (has_op(f, |op| matches!(op, Tanh | Atan | Erf | Erfc | Abs | CopySign))
            || has_op(f, |op| op == Div) && has_op(f, |op| matches!(op, Exp | Sqrt | Hypot)))
}

/// The numbers that are found for each switch. In a branch that is not taken they stay zero.
const FOUND: usize = 3;

/// The modes of some switches, and what is found for them.
#[derive(Clone)]
struct Slots {
    /// A scalar for each switch, or an array and the position of the first in it.
    modes: Vec<Id>,
    found: Vec<Id>,
    /// Loops need arrays. A function without them keeps to scalars, which fold and run on lanes.
    are_arrays: bool,
    /// Whether a switch so far has left its mode.
    is_astray: Id,
}

impl Slots {
    fn position(&self, b: &Builder, slot: usize) -> Id {
        (b.val(self.modes[1]) + slot as i64).id
    }

    fn mode(&self, b: &Builder, slot: usize) -> Id {
        match self.are_arrays {
            true => b.load(self.modes[0], self.position(b, slot)),
            false => self.modes[slot],
        }
    }

    fn notice(&mut self, b: &Builder, slot: usize, actual: Id) {
        let mode = b.val(self.mode(b, slot));
        let has_left = mode.abs().lt(f64::INFINITY) & mode.ne(b.val(actual));
        self.is_astray = (b.val(self.is_astray) | has_left).id;
    }

    fn report(&mut self, b: &Builder, slot: usize, found: [Id; FOUND]) {
        self.notice(b, slot, found[0]);
        if !self.are_arrays {
            return self.replace(slot, &found);
        }
        let position = self.position(b, slot);
        for (array, value) in self.found.iter_mut().zip(found) {
            *array = b.write(Write::Put, *array, position, value);
        }
    }

    /// Those of `count` switches from `first` on.
    fn part(&self, b: &Builder, first: usize, count: usize) -> Slots {
        let (modes, found) = match self.are_arrays {
            true => (vec![self.modes[0], self.position(b, first)], &self.found[..]),
            false => (
                self.modes[first..][..count].to_vec(),
                &self.found[FOUND * first..][..FOUND * count],
            ),
        };
        Slots { modes, found: found.to_vec(), ..*self }
    }

    /// What follows the results of a body: all that was found, and whether a switch has left.
    fn outputs(&self) -> Vec<Id> {
        [&self.found[..], &[self.is_astray]].concat()
    }

    /// Takes the [`outputs`](Self::outputs) of a [`part`](Self::part) from the end of `results`.
    fn take(&mut self, first: usize, part: &Slots, results: &mut Vec<Id>) {
        self.is_astray = results.pop().expect("a body has outputs");
        self.replace(first, &results.split_off(results.len() - part.found.len()));
    }

    fn replace(&mut self, first: usize, found: &[Id]) {
        let start = if self.are_arrays { 0 } else { FOUND * first };
        self.found[start..][..found.len()].copy_from_slice(found);
    }

    /// Parameters of `inner` that stand for these.
    fn params(&self, outer: &Builder, inner: &Builder) -> Slots {
        let like = |ids: &[Id]| ids.iter().map(|&id| inner.param(outer.ty(id))).collect();
        let (modes, found) = (like(&self.modes), like(&self.found));
        Slots { modes, found, is_astray: inner.param(Type::BOOL), ..*self }
    }

    fn after(&self, operands: &[Id]) -> Vec<Id> {
        [operands, &self.modes, &self.found, &[self.is_astray]].concat()
    }
}

/// Where a step is added, with its operands and the slots of its switches.
#[derive(Clone, Copy)]
struct Site<'s> {
    b: &'s Builder,
    operands: &'s [Id],
    slots: &'s Slots,
}

/// Reports what is watched at node `id`, which has been copied, and holds that node if need be.
/// `first` is the copy, before anything held it.
fn watch(
    watch: &Watch,
    copier: &mut Copier,
    [id, first]: [Id; 2],
    summary: &Summary,
    slots: &mut Slots,
) {
    let (b, at) = (copier.b, |id: Id| copier.at(id));
    let mode = |slot: usize| b.val(slots.mode(b, slot));
    let (report, value) = match *watch {
        Watch::Gauge(slot, gauge) => (Some((slot, gauge.observe(at))), at(id)),
        Watch::Edge(slot, level) => {
            (Some((slot, level.observe(at, mode(slot), summary.origins[slot] == 0))), at(id))
        }
        Watch::Layer(slot, ref layer) => {
            let (found, held) = layer.hold(at, [b.val(first), at(id)], mode(slot));
            (Some((slot, found)), held)
        }
        Watch::Quotient(slot, [size, c]) => {
            (None, layers::rising([at(copier.f.operands(id)[0]), at(size), at(c)], mode(slot)))
        }
    };
    copier.values[id] = value.id;
    report.into_iter().for_each(|(slot, found)| slots.report(b, slot, found));
}

#[derive(Default)]
struct Holder {
    done: FxHashMap<*const Summary, Arc<Function>>,
}

impl Holder {
    fn inline(
        &mut self,
        b: &Builder,
        f: &Function,
        summary: &Summary,
        args: &[Id],
        slots: &mut Slots,
    ) -> Vec<Id> {
        let mut copier = Copier::new(b, f, args);
        for id in f.ids() {
            let Some(role) = summary.roles.get(&id) else {
                copier.copy(id);
                if let Some(watches) = summary.watches.get(&id) {
                    let ids = [id, copier.values[id]];
                    watches.iter().for_each(|own| watch(own, &mut copier, ids, summary, slots));
                }
                continue;
            };
            // Copying first also gives what follows the node's place in the source.
            if !matches!(role, Role::Step { .. }) {
                copier.copy(id);
            }
            let operands = copier.operands(id);
            match (role, f.node(id)) {
                (Role::Check, Node::Check(fault, _)) => {
                    let holds = b.val(operands[1]) | b.val(slots.is_astray);
                    copier.values[id] = b.check(fault, operands[0], holds.id);
                }
                (Role::Switch(uses), Node::Op(op, _)) => {
                    let mut modes = [None; 2];
                    for (mode, each) in modes.iter_mut().zip(uses) {
                        let Some(each) = each else { continue };
                        let held = b.val(slots.mode(b, each.slot));
                        if each.is_first {
                            let is_timed = summary.origins[each.slot] == 0;
                            let at = |id: Id| copier.at(id);
                            slots.report(b, each.slot, each.level.observe(at, held, is_timed));
                        }
                        *mode = Some(if each.is_mirrored { -held } else { held });
                    }
                    let x: Vec<_> = operands.iter().map(|&id| b.val(id)).collect();
                    copier.values[id] = piece::held(op, &x, copier.at(id), modes).id;
                }
                (Role::Step { first, count, bodies, room }, Node::Step(index)) => {
                    let own = slots.part(b, *first, *count);
                    let (step, at) = (f.step(index), Site { b, operands: &operands, slots: &own });
                    f.site(id).enter();
                    let mut outputs = match (&step.kind, &bodies[0]) {
                        (StepKind::External(_), Some(body)) => self.custom(step, body, at),
                        (_, Some(body)) if step.is_loop() => self.repeat(step, body, *room, at),
                        _ => self.step(step, bodies, at),
                    };
                    slots.take(*first, &own, &mut outputs);
                    copier.set_outputs(id, &outputs);
                }
                _ => unreachable!("a role is that of its node"),
            }
        }
        copier.results()
    }

    /// Calls a body with its switches held. What is found follows its results.
    fn call(&mut self, f: &Function, summary: &Summary, at: Site) -> Vec<Id> {
        let (Site { b, operands, slots }, key) = (at, std::ptr::from_ref(summary));
        let held = self.done.get(&key).cloned().unwrap_or_else(|| {
            let inner = Builder::new();
            let (args, mut slots) = (inner.params(f.params()), slots.params(b, &inner));
            let results = self.inline(&inner, f, summary, &args, &mut slots);
            inner.finish(&[results, slots.outputs()].concat())
        });
        self.done.insert(key, held.clone());
        b.step(Step::new(StepKind::Call, held), &slots.after(operands))
    }

    /// As [`step`](Self::step), for a function that keeps the derivative that the user gave it.
    fn custom(&mut self, step: &Step, summary: &Summary, at: Site) -> Vec<Id> {
        let (b, mut results) = (at.b, self.call(&step.bodies[0], summary, at));
        for (held, free) in results.iter_mut().zip(b.step(step.clone(), at.operands)) {
            *held = match b.ty(free) {
                ty if !ty.element.is_float() => continue,
                ty if !ty.is_array() => b.val(*held).detach().apply2(Op::Held, b.val(free)).id,
                _ => b.map(&[b.length(*held)], b.fill_like(*held, 0.0), |scope, at, array| {
                    let [held, free] = [*held, free].map(|id| b.val(id).within(scope).load(at[0]));
                    array.write(Write::Put, at[0], held.detach().apply2(Op::Held, free))
                }),
            };
        }
        results
    }

    /// As [`step`](Self::step), for a loop. One whose length is not known fails beyond its `room`.
    fn repeat(&mut self, step: &Step, summary: &Summary, room: Option<usize>, at: Site) -> Vec<Id> {
        let Site { b, operands, slots } = at;
        let (scope, own) = (Scope::new(b), step.carries().end);
        let mut args = scope.bind_all(&operands[..own]);
        let found = scope.bind_all(&slots.found);
        // The instances of a map cannot tell each other.
        let is_astray =
            (!matches!(step.kind, StepKind::Map(_))).then(|| scope.bind(slots.is_astray));
        let counter = matches!(step.kind, StepKind::While).then(|| scope.val(scope.bind(b.int(0))));
        args.extend(scope.import_all(&operands[own..]));
        let mut iteration = (0..step.axes())
            .fold(counter.unwrap_or(scope.index(0)), |before, axis| {
                before * scope.val(scope.import(operands[axis])) + scope.val(args[axis])
            });
        if let Some(room) = room {
            let limit = scope.index(room).cast(Element::F64);
            let checked = limit.require(iteration.lt(room as i64), Fault::Switches);
            iteration = iteration.min(checked.cast(Element::I64) - 1);
        }
        let mut modes = scope.import_all(&slots.modes);
        if let Some(first) = modes.get_mut(1) {
            *first = (iteration * summary.origins.len() as i64 + scope.val(*first)).id;
        }
        let so_far = is_astray.unwrap_or_else(|| scope.import(slots.is_astray));
        let inner = Slots { modes, found, is_astray: so_far, ..*slots };
        let at = Site { b: &scope, operands: &args, slots: &inner };
        let mut results = self.call(&step.bodies[0], summary, at);
        results.pop_if(|_| is_astray.is_none());
        let count = results.len();
        results.extend(counter.map(|counter| (counter + 1).id));
        let mut results = scope.close(step.kind.clone(), &results)[..count].to_vec();
        results.extend(is_astray.is_none().then_some(slots.is_astray));
        results
    }

    /// The results of a call or a branch, and then what is found in it.
    fn step(&mut self, step: &Step, summaries: &[Option<Rc<Summary>>], at: Site) -> Vec<Id> {
        let (Site { b, operands, slots }, mut first) = (at, 0);
        let body = |(f, summary): (&Arc<Function>, &Option<Rc<Summary>>)| {
            let inner = Builder::new();
            let (args, mut slots) = (inner.params(f.params()), slots.params(b, &inner));
            let Some(summary) = summary else {
                return inner.finish(&[inner.inline(f, &args), slots.outputs()].concat());
            };
            let own = slots.part(&inner, first, summary.origins.len());
            let mut results =
                self.call(f, summary, Site { b: &inner, operands: &args, slots: &own });
            slots.take(first, &own, &mut results);
            first += summary.origins.len();
            inner.finish(&[results, slots.outputs()].concat())
        };
        let bodies = step.bodies.iter().zip(summaries).map(body).collect();
        b.step(Step { kind: step.kind.clone(), bodies }, &slots.after(operands))
    }
}
