//! Which operations of a function are switches, and which slot each has among the modes.

use std::rc::Rc;
use std::sync::Arc;

use arbelos_ir::{Fault, Function, Id, Node, Op, Step, StepKind};
use rustc_hash::FxHashMap;

use super::piece::Level;

/// A step with more switches than this is left to decide them itself.
const MAX_SWITCHES: usize = 1 << 24;

/// What a value varies with continuously, while the modes are held.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Motion {
    /// Nothing.
    Fixed,
    /// The time alone.
    Time,
    /// The state, and perhaps the time.
    State,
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
    },
}

#[derive(Default)]
pub(super) struct Summary {
    pub roles: FxHashMap<Id, Role>,
    /// As in [`Held`](super::Held).
    pub origins: Vec<u32>,
    pub has_loop: bool,
}

#[derive(Default)]
pub(super) struct Surveyor {
    done: FxHashMap<(*const Function, Vec<Motion>), Option<Rc<Summary>>>,
    operations: u32,
}

fn constant(f: &Function, id: Id) -> Option<f64> {
    if let Node::Const(element, bits) = f.node(id) { Some(element.decode(bits)) } else { None }
}

/// Whether a node tests for single values of a float, as `==` and `isfinite` do. A continuous
/// quantity spends no time at those.
fn is_exact_test(f: &Function, id: Id) -> bool {
    match f.node(id) {
        Node::Op(Op::Eq | Op::Ne, [a, ..]) => f.ty(a).element.is_float(),
        Node::Op(Op::Lt | Op::Le, [a, b, _]) => {
            [a, b].iter().any(|&id| constant(f, id).is_some_and(f64::is_infinite))
        }
        _ => false,
    }
}

/// Marks the nodes that the results need, other than for checks.
fn relevant(f: &Function) -> Vec<bool> {
    let mut marks = vec![false; f.node_count()];
    f.results().iter().for_each(|id| marks[id.index()] = true);
    for id in f.ids().rev() {
        let operands = match f.node(id) {
            _ if !marks[id.index()] => continue,
            Node::Check(..) => &f.operands(id)[..1],
            Node::Op(Op::Lt | Op::Le, _) if is_exact_test(f, id) => continue,
            _ => f.operands(id),
        };
        operands.iter().for_each(|id| marks[id.index()] = true);
    }
    marks
}

/// The levels of an operation, each with whether it is mirrored.
fn levels(f: &Function, op: Op, [a, b, _]: [Id; 3]) -> [Option<(Level, bool)>; 2] {
    let sign = |x: Id| Some((Level::Sign(x, None), false));
    let first = match op {
        Op::Lt | Op::Le if constant(f, b) == Some(0.0) => sign(a),
        Op::Lt | Op::Le if constant(f, a) == Some(0.0) => Some((Level::Sign(b, None), true)),
        Op::Lt | Op::Le => Some((Level::Sign(a.min(b), Some(a.max(b))), b < a)),
        Op::Abs | Op::Atan2 | Op::CopySign => sign(a),
        Op::Floor | Op::Ceil | Op::Trunc | Op::Rint => Some((Level::Whole(op, a), false)),
        Op::ToI64 => Some((Level::Whole(Op::Trunc, a), false)),
        Op::Fmod => Some((Level::Quotient(a, b), false)),
        _ => None,
    };
    [first, sign(b).filter(|_| op == Op::CopySign)]
}

impl Surveyor {
    /// The switches and the checks of `f`, if it has any.
    pub fn summary(&mut self, f: &Arc<Function>, params: &[Motion]) -> Option<Rc<Summary>> {
        let key = (Arc::as_ptr(f), params.to_vec());
        if let Some(known) = self.done.get(&key) {
            return known.clone();
        }
        let (mut motions, is_relevant) = (params.to_vec(), relevant(f));
        let (mut summary, mut slots) = (Summary::default(), FxHashMap::<Level, usize>::default());
        for id in f.ids().skip(params.len()) {
            let operands = f.operands(id).iter().map(|id| motions[id.index()]);
            let (node, motion) = (f.node(id), operands.clone().max().unwrap_or(Motion::Fixed));
            let role = match node {
                Node::Check(fault, _) if fault != Fault::Index => Some(Role::Check),
                Node::Step(index) => {
                    let seen =
                        |motion| if is_relevant[id.index()] { motion } else { Motion::Fixed };
                    let motions = operands.map(seen).collect();
                    self.step(f, f.step(index), f.operands(id), motions, &mut summary)
                }
                _ if motion == Motion::Fixed || !is_relevant[id.index()] => None,
                Node::Op(op, operands) if !is_exact_test(f, id) => {
                    let uses = levels(f, op, operands).map(|level| {
                        let (level, is_mirrored) = level?;
                        let motion = level.operands().map(|id| motions[id.index()]).max();
                        let motion = motion.filter(|&motion| motion != Motion::Fixed)?;
                        let slot = *slots.entry(level).or_insert(summary.origins.len());
                        let is_first = slot == summary.origins.len();
                        if is_first {
                            self.operations += 1;
                            summary
                                .origins
                                .push(self.operations * u32::from(motion > Motion::Time));
                        }
                        Some(Use { slot, level, is_mirrored, is_first })
                    });
                    uses.iter().any(Option::is_some).then_some(Role::Switch(uses))
                }
                _ => None,
            };
            summary.roles.extend(role.map(|role| (id, role)));
            let is_continuous = match node {
                Node::Op(Op::Floor | Op::Ceil | Op::Trunc | Op::Rint | Op::Detach, _) => false,
                Node::Step(_) => true,
                _ => f.ty(id).element.is_float(),
            };
            motions.push(if is_continuous { motion } else { Motion::Fixed });
        }
        let summary = (!summary.roles.is_empty()).then(|| Rc::new(summary));
        self.done.entry(key).or_insert(summary).clone()
    }

    fn step(
        &mut self,
        f: &Function,
        step: &Step,
        operands: &[Id],
        mut motions: Vec<Motion>,
        outer: &mut Summary,
    ) -> Option<Role> {
        // The comparisons of an iteration or a factorisation steer it, and are not the model's.
        if matches!(step.kind, StepKind::While | StepKind::External(_)) {
            return None;
        }
        let iterations = operands[..step.axes()].iter().try_fold(1usize, |product, &extent| {
            product.checked_mul(usize::try_from(f.count(extent)?).ok()?)
        })?;
        let most = motions.iter().copied().max()?;
        for k in step.carries().filter(|&k| f.ty(operands[k]).element.is_float()) {
            motions[k] = most;
        }
        let bodies: Vec<_> = step.bodies.iter().map(|body| self.summary(body, &motions)).collect();
        let each: Vec<u32> =
            bodies.iter().flatten().flat_map(|body| body.origins.clone()).collect();
        let count = each.len().checked_mul(iterations).filter(|&count| count <= MAX_SWITCHES)?;
        if iterations == 0 || bodies.iter().all(Option::is_none) {
            return None;
        }
        let first = outer.origins.len();
        outer.origins.extend(each.repeat(iterations));
        outer.has_loop |=
            (step.is_loop() && count > 0) || bodies.iter().flatten().any(|body| body.has_loop);
        Some(Role::Step { first, count, bodies })
    }
}
