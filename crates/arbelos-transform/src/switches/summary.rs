//! Which operations of a function are switches, and which slot each has among the modes.

use std::rc::Rc;
use std::sync::Arc;

use arbelos_ir::{Fault, Function, Id, Node, Op, Step, StepKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Held;
use super::edges::edges;
use super::formula::Formula;
use super::gauges::Gauge;
use super::iterates::{Update, updates};
use super::layers::{Layer, softened};
use super::piece::Level;

/// A step with more switches than this is left to decide them itself.
const MAX_SWITCHES: usize = 1 << 24;
/// A loop whose length is not known has slots for this many switches...
const MAX_OPEN_SWITCHES: usize = 1 << 14;
/// ...but for iterations within these limits.
const MIN_ITERATIONS: usize = 64;
const MAX_ITERATIONS: usize = 1024;

/// What a value varies with continuously, while the modes are held.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Motion {
    /// Nothing.
    Fixed,
    /// The time alone.
    Time,
    /// The state, and perhaps the time.
    State,
    /// The iterate of a loop. It serves only to tell whether a loop converges.
    Steering,
}

/// An operation's use of a switch. All comparisons of the same two values share one.
pub(super) struct Use {
    pub slot: usize,
    pub level: Level,
    /// Whether the operation's own level is minus the switch's.
    pub is_mirrored: bool,
    pub is_first: bool,
}

pub(super) enum Role {
    Check,
    /// Only `copysign` has two.
    Switch([Option<Use>; 2]),
    Step {
        first: usize,
        count: usize,
        bodies: Vec<Option<Rc<Summary>>>,
        /// For a loop whose length is not known, the iterations that have slots.
        room: Option<usize>,
    },
}

/// What is done at an operation that is no switch itself, and in which slot.
pub(super) enum Watch {
    Gauge(usize, Gauge),
    Edge(usize, Level),
    Layer(usize, Layer),
    /// It is [`softened`]. The switch is that of its `abs`, so this slot can only be released.
    Quotient(usize, [Id; 2]),
}

#[derive(Default)]
pub(super) struct Summary {
    pub roles: FxHashMap<Id, Role>,
    pub watches: FxHashMap<Id, Vec<Watch>>,
    /// Whether any slot is more than a gauge.
    pub has_switch: bool,
    /// As in [`Held`].
    pub origins: Vec<u32>,
    pub has_loop: bool,
    /// How many of its operations are switches of [`Motion::Steering`].
    steering: usize,
}

impl Summary {
    fn new_slot(&mut self, origin: u32) -> usize {
        self.origins.push(origin);
        self.origins.len() - 1
    }

    /// Adds the edges and the layer of operation `id`. `slots` are those of the levels so far.
    fn watch(&mut self, formula: Formula, id: Id, slots: &mut FxHashMap<Level, usize>) {
        let mut own = Vec::new();
        for level in edges(formula, id) {
            let is_timed = level.operands().all(|id| formula.motions[id] <= Motion::Time);
            slots.entry(level).or_insert_with(|| {
                let slot = self.new_slot(if is_timed { 0 } else { Held::UNSEEN });
                own.push(Watch::Edge(slot, level));
                slot
            });
        }
        if let Some(layer) = Layer::of(formula, id) {
            own.push(Watch::Layer(self.new_slot(Held::UNSEEN), layer));
        }
        if let Some((root, layers)) = Layer::of_direction(formula, id) {
            // The quotients by one length share its layers.
            let is_layer = |watch: &Watch| matches!(watch, Watch::Layer(..));
            if !self.watches.get(&root).is_some_and(|all| all.iter().any(is_layer)) {
                for layer in layers {
                    let watch = Watch::Layer(self.new_slot(Held::UNSEEN), layer);
                    self.watches.entry(root).or_default().push(watch);
                    self.has_switch = true;
                }
            }
        }
        if let Some(parts) = softened(formula, id) {
            own.push(Watch::Quotient(self.new_slot(Held::UNSEEN), parts));
        }
        if !own.is_empty() {
            self.has_switch = true;
            self.watches.insert(id, own);
        }
    }
}

/// A function, the motions of its parameters, whether it is within a custom one, and whether its
/// results go into a level.
type Key = (*const Function, Vec<Motion>, [bool; 2]);

#[derive(Default)]
pub(super) struct Summariser {
    done: FxHashMap<Key, Option<Rc<Summary>>>,
    /// Whether this is within a function that has the user's own derivative.
    is_in_custom: bool,
    operations: u32,
    /// For each body, whether it has an operation that may be a switch.
    compares: FxHashMap<*const Function, bool>,
}

/// Whether a node tests for single values of a float, as `==` and `isfinite` do. A continuous
/// quantity spends no time at those.
pub(super) fn is_exact_test(f: &Function, id: Id) -> bool {
    match f.node(id) {
        Node::Op(Op::Eq | Op::Ne, [a, ..]) => f.ty(a).element.is_float(),
        Node::Op(Op::Lt | Op::Le, [a, b, _]) => {
            [a, b].iter().any(|&id| f.node(id).number().is_some_and(f64::is_infinite))
        }
        _ => false,
    }
}

/// Marks the nodes that the results need, other than for checks.
fn relevant(f: &Function) -> Vec<bool> {
    let mut marks = vec![false; f.node_count()];
    f.results().iter().for_each(|id| marks[id] = true);
    for id in f.ids().rev() {
        let operands = match f.node(id) {
            _ if !marks[id] => continue,
            Node::Check(..) => &f.operands(id)[..1],
            Node::Op(Op::Lt | Op::Le, _) if is_exact_test(f, id) => continue,
            _ => f.operands(id),
        };
        operands.iter().for_each(|id| marks[id] = true);
    }
    marks
}

/// Whether an operation on floats has [`levels`].
pub(super) fn is_switch(op: Op) -> bool {
    use Op::*;
    matches!(op, Lt | Le | Abs | Atan2 | CopySign | Floor | Ceil | Trunc | Rint | ToI64 | Fmod)
}

/// The levels of an operation, each with whether it is mirrored.
fn levels(formula: Formula, op: Op, [a, b, _]: [Id; 3]) -> [Option<(Level, bool)>; 2] {
    let sign = |x: Id| Some((Level::Sign(x, None), false));
    let first = match op {
        Op::Lt | Op::Le if formula.number(b) == Some(0.0) => sign(formula.unraised(a, false)),
        Op::Lt | Op::Le if formula.number(a) == Some(0.0) => {
            Some((Level::Sign(formula.unraised(b, op == Op::Lt), None), true))
        }
        Op::Lt | Op::Le => Some((Level::Sign(a.min(b), Some(a.max(b))), b < a)),
        Op::Abs | Op::Atan2 | Op::CopySign => sign(a),
        Op::Floor | Op::Ceil | Op::Trunc | Op::Rint => Some((Level::Whole(op, a), false)),
        Op::ToI64 => Some((Level::Whole(Op::Trunc, a), false)),
        Op::Fmod => Some((Level::Quotient(a, b), false)),
        _ => None,
    };
    [first, sign(b).filter(|_| op == Op::CopySign)]
}

impl Summariser {
    /// What each node of `f` varies with.
    fn motions(&self, f: &Function, params: &[Motion]) -> Vec<Motion> {
        let mut motions = params.to_vec();
        for id in f.ids().skip(params.len()) {
            let is_continuous = match f.node(id) {
                Node::Op(Op::Floor | Op::Ceil | Op::Trunc | Op::Rint | Op::Detach, _) => false,
                // What a callback gives has no derivative but the user's, which a level cannot use.
                Node::Step(index) => match &f.step(index).kind {
                    StepKind::External(external) if self.is_in_custom => {
                        external.is_solver() || !f.step(index).is_opaque()
                    }
                    _ => true,
                },
                _ => f.ty(id).element.is_float(),
            };
            let motion = f.operands(id).iter().map(|id| motions[id]).max();
            motions.push(motion.filter(|_| is_continuous).unwrap_or(Motion::Fixed));
        }
        motions
    }

    /// Whether node `id` is a switch if its operands move, or has one within.
    fn compares(&mut self, f: &Function, id: Id) -> bool {
        match f.node(id) {
            Node::Op(op, [first, ..]) => {
                is_switch(op) && f.ty(first).element.is_float() && !is_exact_test(f, id)
            }
            Node::Step(index) => match &f.step(index).kind {
                StepKind::External(external) if !external.is_users() => false,
                _ => f.step(index).bodies.iter().any(|body| {
                    let known = self.compares.get(&Arc::as_ptr(body)).copied();
                    let has = known.unwrap_or_else(|| body.ids().any(|id| self.compares(body, id)));
                    *self.compares.entry(Arc::as_ptr(body)).or_insert(has)
                }),
            },
            _ => false,
        }
    }

    /// Marks the nodes that move and go into a level, as the results do if they are `gauged`.
    fn in_levels(&mut self, formula: Formula, is_relevant: &[bool], gauged: bool) -> Vec<bool> {
        let (f, mut marks) = (formula.f, vec![false; formula.f.node_count()]);
        f.results().iter().for_each(|&id| marks[id] = gauged && formula.moves(id));
        for id in f.ids().rev() {
            if marks[id] || is_relevant[id] && self.compares(f, id) {
                f.operands(id).iter().for_each(|&id| marks[id] = formula.moves(id));
            }
        }
        marks
    }

    /// The switches and the checks of `f`, if it has any. It is `gauged` if its results go into a level.
    pub fn summary(
        &mut self,
        f: &Arc<Function>,
        params: &[Motion],
        gauged: bool,
    ) -> Option<Rc<Summary>> {
        let key = (Arc::as_ptr(f), params.to_vec(), [self.is_in_custom, gauged]);
        if let Some(known) = self.done.get(&key) {
            return known.clone();
        }
        let (motions, is_relevant) = (self.motions(f, params), relevant(f));
        let (formula, mut gauges) = (Formula { f, motions: &motions }, FxHashSet::default());
        let is_in_level = self.in_levels(formula, &is_relevant, gauged);
        let (mut summary, mut slots) = (Summary::default(), FxHashMap::<Level, usize>::default());
        for id in f.ids().skip(params.len()) {
            let operands = f.operands(id).iter().map(|id| motions[id]);
            let (node, motion) = (f.node(id), operands.clone().max().unwrap_or(Motion::Fixed));
            let role = match node {
                Node::Check(fault, _) if fault != Fault::Index => Some(Role::Check),
                Node::Step(index) => {
                    let seen = |motion| if is_relevant[id] { motion } else { Motion::Fixed };
                    let motions = operands.map(seen).collect();
                    self.step(f, f.step(index), id, motions, is_in_level[id], &mut summary)
                }
                _ if motion == Motion::Fixed || !is_relevant[id] => None,
                Node::Op(op, operands) if !is_exact_test(f, id) => {
                    let uses = levels(formula, op, operands).map(|level| {
                        let (level, is_mirrored) = level?;
                        let motion = level.operands().map(|id| motions[id]).max();
                        let motion = motion.filter(|&motion| motion != Motion::Fixed)?;
                        let slot = *slots.entry(level).or_insert(summary.origins.len());
                        let is_first = slot == summary.origins.len();
                        if is_first {
                            self.operations += 1;
                            summary.has_switch = true;
                            summary.steering += usize::from(motion == Motion::Steering);
                            let origin = self.operations * u32::from(motion > Motion::Time);
                            summary.origins.push(origin);
                        }
                        Some(Use { slot, level, is_mirrored, is_first })
                    });
                    uses.iter().any(Option::is_some).then_some(Role::Switch(uses))
                }
                _ => None,
            };
            summary.roles.extend(role.map(|role| (id, role)));
            if is_relevant[id] && formula.moves(id) {
                summary.watch(formula, id, &mut slots);
            }
            let own = if is_in_level[id] { Gauge::of(formula, id) } else { [None; 2] };
            for gauge in own.into_iter().flatten().filter(|&gauge| gauges.insert(gauge)) {
                let watch = Watch::Gauge(summary.new_slot(0), gauge);
                summary.watches.entry(id).or_default().push(watch);
            }
        }
        let is_empty = summary.roles.is_empty() && summary.watches.is_empty();
        let summary = (!is_empty).then(|| Rc::new(summary));
        self.done.entry(key).or_insert(summary).clone()
    }

    /// The summaries of a step's bodies. The carries that `steer` start as [`Motion::Steering`].
    fn bodies(
        &mut self,
        step: &Step,
        motions: &[Motion],
        gauged: bool,
        steers: impl Fn(usize) -> bool,
    ) -> Vec<Option<Rc<Summary>>> {
        let mut motions = motions.to_vec();
        let most = motions.iter().copied().max().unwrap_or(Motion::Fixed);
        for k in step.carries().filter(|&k| step.bodies[0].params()[k].element.is_float()) {
            let steers = most != Motion::Fixed && steers(k - step.carries().start);
            motions[k] = if steers { Motion::Steering } else { most };
        }
        step.bodies.iter().map(|body| self.summary(body, &motions, gauged)).collect()
    }

    /// Whether a loop iterates until it converges, so that its comparisons are not the model's.
    fn converges(&mut self, step: &Step, motions: &[Motion]) -> bool {
        let updates = updates(step);
        let mut count = |steers: &dyn Fn(Update) -> bool| {
            let found = self.bodies(step, motions, false, |k| steers(updates[k]));
            found[0].as_ref().map_or(0, |body| body.steering)
        };
        // One test of a scaled value reduces it to a range. With more, it is a step or a term.
        count(&|update| update == Update::Iterated) > 0
            || count(&|update| update == Update::Scaled) > 1
    }

    fn step(
        &mut self,
        f: &Function,
        step: &Step,
        id: Id,
        motions: Vec<Motion>,
        gauged: bool,
        outer: &mut Summary,
    ) -> Option<Role> {
        let extent = |&extent: &Id| Some(usize::try_from(f.count(extent)?).unwrap_or(0));
        let known = (f.operands(id)[..step.axes()].iter())
            .try_fold(1usize, |product, id| Some(product.saturating_mul(extent(id)?)))
            .filter(|_| !matches!(step.kind, StepKind::While));
        let may_converge = matches!(step.kind, StepKind::For | StepKind::While)
            && (known.is_none() || self.is_in_custom);
        let bodies = match &step.kind {
            StepKind::External(external) if external.is_users() => {
                let outer = std::mem::replace(&mut self.is_in_custom, true);
                let body = self.summary(&step.bodies[0], &motions, gauged);
                self.is_in_custom = outer;
                vec![body]
            }
            // The comparisons of a solver or a factorisation steer it, and are not the model's.
            StepKind::External(_) => return None,
            _ if may_converge && self.converges(step, &motions) => return None,
            // Gauges alone must not limit the iterations of a loop.
            _ => self.bodies(step, &motions, gauged && known.is_some(), |_| false),
        };
        let each: Vec<u32> =
            bodies.iter().flatten().flat_map(|body| body.origins.clone()).collect();
        let room = (MAX_OPEN_SWITCHES / each.len().max(1)).clamp(MIN_ITERATIONS, MAX_ITERATIONS);
        let iterations = known.unwrap_or(room);
        let count = each.len().checked_mul(iterations).filter(|&count| count <= MAX_SWITCHES)?;
        if iterations == 0 || bodies.iter().all(Option::is_none) {
            return None;
        }
        let first = outer.origins.len();
        outer.origins.extend(each.repeat(iterations));
        outer.steering += bodies.iter().flatten().map(|body| body.steering).sum::<usize>();
        outer.has_switch |= bodies.iter().flatten().any(|body| body.has_switch);
        outer.has_loop |=
            (step.is_loop() && count > 0) || bodies.iter().flatten().any(|body| body.has_loop);
        Some(Role::Step { first, count, bodies, room: known.is_none().then_some(room) })
    }
}
