//! Removing the results, carries and operands of steps that nothing needs.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{Builder, Function, Id, Node, Step, StepKind};

type Mask = Vec<bool>;

/// Drops what no result of `f` needs, looking into steps. The signature stays.
pub(crate) fn prune(f: &Arc<Function>) -> Arc<Function> {
    let mut pruner = Pruner::default();
    pruner.keep(f, &vec![true; f.param_count], &vec![true; f.results.len()])
}

#[derive(Default)]
struct Pruner {
    live: FxHashMap<(*const Function, Mask), Rc<Mask>>,
    kept: FxHashMap<(*const Function, Mask, Mask), Arc<Function>>,
}

fn chosen<'a, T: Copy>(items: &'a [T], mask: &'a [bool]) -> impl Iterator<Item = T> + 'a {
    items.iter().zip(mask).filter(|(_, kept)| **kept).map(|(item, _)| *item)
}

impl Pruner {
    /// Marks the nodes that the chosen results need.
    fn live(&mut self, f: &Arc<Function>, results: &[bool]) -> Rc<Mask> {
        let key = (Arc::as_ptr(f), results.to_vec());
        if let Some(live) = self.live.get(&key) {
            return live.clone();
        }
        let mut live = vec![false; f.node_count()];
        chosen(&f.results, results).for_each(|id| live[id] = true);
        for id in f.ids().rev() {
            match f.node(id) {
                _ if !live[id] => {}
                Node::Step(_) => {
                    let (operands, _) = self.interface(f, id, &live);
                    chosen(f.operands(id), &operands).for_each(|id| live[id] = true);
                }
                _ => f.operands(id).iter().for_each(|id| live[id] = true),
            }
        }
        self.live.entry(key).or_insert(Rc::new(live)).clone()
    }

    /// The operands and results that a live step has to keep.
    fn interface(&mut self, f: &Function, id: Id, live: &[bool]) -> (Mask, Mask) {
        let Node::Step(index) = f.node(id) else { unreachable!("only steps have an interface") };
        let step = f.step(index);
        let external = matches!(step.kind, StepKind::External(_));
        let mut operands = vec![external; f.operands(id).len()];
        let mut results = vec![external; step.result_types().len()];
        if external {
            return (operands, results);
        }
        f.outputs(id).for_each(|(k, output)| results[k] = live[output]);
        let conditional = matches!(step.kind, StepKind::Branch | StepKind::While);
        operands[..step.axes() + usize::from(conditional)].fill(true);
        loop {
            for body in &step.bodies {
                let live = self.live(body, &results);
                operands.iter_mut().zip(live.iter()).for_each(|(kept, live)| *kept |= live);
            }
            let mut grown = false;
            for (k, carry) in step.carries().enumerate() {
                grown |= operands[carry] && !results[k];
                operands[carry] |= results[k];
                results[k] = operands[carry];
            }
            if !grown {
                return (operands, results);
            }
        }
    }

    /// `f` with the chosen parameters and results alone.
    fn keep(&mut self, f: &Arc<Function>, params: &[bool], results: &[bool]) -> Arc<Function> {
        if f.steps.is_empty() && params.iter().chain(results).all(|&kept| kept) {
            return f.clone();
        }
        let key = (Arc::as_ptr(f), params.to_vec(), results.to_vec());
        if let Some(kept) = self.kept.get(&key) {
            return kept.clone();
        }
        let live = self.live(f, results);
        let b = Builder::new();
        let mut values = vec![Id(0); f.node_count()];
        for id in f.ids() {
            match f.node(id) {
                Node::Param(_) if params[id] => values[id] = b.param(f.ty(id)),
                _ if !live[id] => {}
                Node::Step(index) => {
                    let (operands, results) = self.interface(f, id, &live);
                    let step = self.narrow(f.step(index), &operands, &results);
                    let operands: Vec<Id> =
                        chosen(f.operands(id), &operands).map(|id| values[id]).collect();
                    f.site(id).enter();
                    let mut outputs = b.step(step, &operands).into_iter();
                    let next = |&kept: &bool| if kept { outputs.next() } else { None };
                    let outputs: Vec<_> = results.iter().map(next).collect();
                    f.outputs(id)
                        .for_each(|(k, output)| values[output] = outputs[k].unwrap_or_default());
                }
                _ => b.copy(f, id, &mut values),
            }
        }
        let results: Vec<Id> = chosen(&f.results, results).map(|id| values[id]).collect();
        self.kept.entry(key).or_insert(b.finish(&results)).clone()
    }

    fn narrow(&mut self, step: &Step, operands: &[bool], results: &[bool]) -> Step {
        step.map_bodies(|body| match step.kind {
            StepKind::External(_) => {
                self.keep(body, &vec![true; body.param_count], &vec![true; body.results.len()])
            }
            _ => self.keep(body, operands, results),
        })
    }
}
