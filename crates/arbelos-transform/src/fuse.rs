//! Fusion: an array that is a formula of its index is computed where it is read, and never stored.

use std::sync::Arc;

use arbelos_ir::{Builder, Function, Id, Node, Op, Scope, Step, StepKind, Write};
use rustc_hash::FxHashMap;

use crate::affine::{Affine, counters, index_forms};
use crate::rewrite;

/// A formula of up to this much work, its fused inputs included, may be computed more than once...
const CHEAP: f64 = 4.0;
/// ...up to this many times.
const MAX_REPEATS: f64 = 12.0;
/// A formula is written out at up to this many places.
const MAX_COPIES: usize = 64;
/// The copies beyond its first may have this many nodes.
const MAX_COPIED_NODES: u64 = 2000;

pub(crate) fn fuse(f: &Arc<Function>) -> Arc<Function> {
    rewrite::functions(f, &|f, inner| {
        let mut fusion = Fusion { f, maps: Vec::new(), by_step: FxHashMap::default() };
        let steps: FxHashMap<Id, Step> = f
            .ids()
            .filter_map(|id| match f.node(id) {
                Node::Step(index) => Some((id, inner(f.step(index)))),
                _ => Some((id, lone_load(f, id)?)),
            })
            .collect();
        fusion.summarise(&steps);
        fusion.plan();
        fusion.rebuild(&steps)
    })
}

/// A load from a step's output at a constant index, as a call: a map of one instance and no axes.
fn lone_load(f: &Function, id: Id) -> Option<Step> {
    let Node::Load([array, index]) = f.node(id) else { return None };
    let position = f.count(index).filter(|_| matches!(f.node(array), Node::Output(..)))?;
    let b = Builder::new();
    let params = b.params(&[f.ty(array), f.ty(index)]);
    Some(Step::new(StepKind::Call, b.finish(&[b.load(params[0], b.int(position))])))
}

/// A map with constant extents.
struct Map {
    id: Id,
    extents: Vec<i64>,
    /// For a formula, a function of the same parameters that returns one element of each output.
    body: Arc<Function>,
    is_formula: bool,
    reads: Vec<Read>,
    /// The work per element if all that it reads were fused into it.
    work: f64,
    /// Something needs its outputs in memory.
    pinned: bool,
    /// The first later node that writes a large array which it reads, itself or through formulas.
    /// Delaying a small read of a large array past a write to it would force a copy of it all.
    deadline: Option<Id>,
    fused: bool,
    sites: Vec<Site>,
    /// For a map that stays: the sites of the formulas fused into it, consumers first.
    members: Vec<(usize, usize)>,
}

/// A load from the output of a formula.
struct Read {
    load: Id,
    producer: usize,
    output: usize,
    index: Affine,
}

/// A place where a map's body is evaluated: in the instances of `root`, at these indices.
struct Site {
    root: usize,
    indices: Vec<Affine>,
    /// For each read, the site of its producer.
    sources: Vec<usize>,
}

struct Fusion<'f> {
    f: &'f Function,
    maps: Vec<Map>,
    by_step: FxHashMap<Id, usize>,
}

fn instances(extents: &[i64]) -> f64 {
    extents.iter().map(|&extent| extent as f64).product()
}

impl Fusion<'_> {
    /// The formula that `id` is an output of, and which output.
    fn producer(&self, id: Id) -> Option<(usize, usize)> {
        let Node::Output(step, output) = self.f.node(id) else { return None };
        self.by_step
            .get(&step)
            .filter(|&&map| self.maps[map].is_formula)
            .map(|&map| (map, output as usize))
    }

    fn pin(&mut self, id: Id) {
        if let Some((map, _)) = self.producer(id) {
            self.maps[map].pinned = true;
        }
    }

    fn summarise(&mut self, steps: &FxHashMap<Id, Step>) {
        let f = self.f;
        let written = |id: Id| match f.node(id) {
            Node::Write(..) => &f.operands(id)[..1],
            Node::Step(index) => &f.operands(id)[f.step(index).carries()],
            _ => &[],
        };
        let writes = f.ids().flat_map(|id| written(id).iter().map(move |&array| (array, id)));
        let writers: FxHashMap<Id, Id> = writes.collect();
        for id in f.ids() {
            let is_load =
                matches!(f.node(id), Node::Load([array, _]) if self.producer(array).is_some());
            let step =
                steps.get(&id).filter(|step| is_load || matches!(step.kind, StepKind::Map(_)));
            let extent = |&id: &Id| f.count(id).filter(|&extent| extent > 0);
            match step.and_then(|step| f.operands(id)[..step.axes()].iter().map(extent).collect()) {
                Some(extents) => self.add_map(id, &steps[&id], extents, &writers),
                None => f.operands(id).iter().for_each(|&operand| self.pin(operand)),
            }
        }
        f.results().iter().for_each(|&result| self.pin(result));
    }

    fn add_map(&mut self, id: Id, step: &Step, extents: Vec<i64>, writers: &FxHashMap<Id, Id>) {
        let operands = self.f.operands(id);
        let formula = self.formula(step, operands, &extents).filter(|_| step.is_loop());
        let is_formula = formula.is_some();
        let body = formula.unwrap_or_else(|| step.bodies[0].clone());
        let forms = index_forms(&body, &extents);
        let (mut reads, mut work) = (Vec::new(), 0.0);
        for node in body.ids() {
            if !forms.contains_key(&node) && !matches!(body.node(node), Node::Load(_)) {
                work += body.work(node);
            }
            for array in body.operands(node).iter().filter_map(|param| operands.get(param.index()))
            {
                let Some((producer, output)) = self.producer(*array) else { continue };
                match body.node(node) {
                    Node::Load([_, index]) if forms.contains_key(&index) => {
                        reads.push(Read {
                            load: node,
                            producer,
                            output,
                            index: forms[&index].clone(),
                        });
                        work += self.maps[producer].work;
                    }
                    _ => self.pin(*array),
                }
            }
        }
        if !is_formula {
            operands[step.carries()].iter().for_each(|&start| self.pin(start));
        }
        let is_large = |id: Id| {
            self.f.ty(id).fixed_len().is_none_or(|len| len as f64 > 2.0 * instances(&extents))
        };
        let large = operands[step.carries().end..].iter().filter(|&&array| is_large(array));
        let producers = reads.iter().map(|read: &Read| &self.maps[read.producer]);
        // One that is much smaller is better stored itself.
        let inherited = producers
            .filter(|map| !map.pinned && 2.0 * instances(&map.extents) > instances(&extents))
            .filter_map(|map| map.deadline);
        let own = large.filter_map(|array| writers.get(array).copied());
        let deadline = own.chain(inherited).filter(|&writer| writer > id).min();
        self.by_step.insert(id, self.maps.len());
        let (sites, members) = (Vec::new(), Vec::new());
        self.maps.push(Map {
            id,
            extents,
            body,
            is_formula,
            reads,
            work,
            pinned: false,
            deadline,
            fused: false,
            sites,
            members,
        });
    }

    /// The body as a formula, if each instance writes just its own element of every output.
    fn formula(&self, map: &Step, operands: &[Id], extents: &[i64]) -> Option<Arc<Function>> {
        let (body, own) = (&map.bodies[0], Affine::row_major(extents)?);
        // A solver keeps its own map, so that a failure names its instance.
        if body.cost().has_solver
            || operands[map.carries()]
                .iter()
                .any(|&start| self.f.ty(start).fixed_len() != Some(instances(extents) as usize))
        {
            return None;
        }
        let forms = index_forms(body, extents);
        let mut chains = Vec::new();
        for (mut array, &start) in body.results().iter().copied().zip(&operands[map.carries()]) {
            let mut chain = Vec::new();
            while let Node::Write(mode, [before, index, value]) = body.node(array) {
                forms.get(&index).filter(|&index| *index == own)?;
                chain.push((mode, value));
                array = before;
            }
            // An array that came from elsewhere is better updated in place than read and rewritten.
            let replaced = chain.iter().any(|write| write.0 != Write::Add);
            let is_local = self.uniform(start).is_some() || self.producer(start).is_some();
            (matches!(body.node(array), Node::Param(_)) && (replaced || is_local)).then_some(())?;
            chains.push((array, chain));
        }
        let b = Builder::new();
        let mut values = b.params(body.params());
        values.resize(body.node_count(), Id(0));
        body.ids().for_each(|id| b.copy(body, id, &mut values));
        let element = |(array, chain): &(Id, Vec<(Write, Id)>)| {
            let start = match self.uniform(operands[array.index()]) {
                Some(bits) => b.constant(body.ty(*array).element, bits),
                None => b.load(*array, own.build(&b, &values)),
            };
            chain.iter().rev().fold(start, |old, &(mode, new)| match mode {
                Write::Add => b.op(Op::Add, &[old, values[new.index()]]),
                _ => values[new.index()],
            })
        };
        Some(b.finish(&chains.iter().map(element).collect::<Vec<_>>()))
    }

    /// The bits of the constant that fills an array.
    fn uniform(&self, array: Id) -> Option<u64> {
        let Node::Fill([_, value]) = self.f.node(array) else { return None };
        if let Node::Const(_, bits) = self.f.node(value) { Some(bits) } else { None }
    }

    /// Decides, consumers first, which formulas are fused and where they are evaluated.
    fn plan(&mut self) {
        for current in (0..self.maps.len()).rev() {
            let map = &self.maps[current];
            let demand = map.sites.iter().map(|site| instances(&self.maps[site.root].extents));
            let (total, most) = (demand.clone().sum::<f64>(), demand.fold(0.0, f64::max));
            // Loops that lie side by side in the lanes would follow each other in one.
            let has_loop = map.body.steps().any(|(step, _)| step.is_loop());
            let once = total <= 1.1 * instances(&map.extents)
                && (map.sites.len() <= 1 || !has_loop)
                && map.body.cost().size * map.sites.len().saturating_sub(1) as u64
                    <= MAX_COPIED_NODES;
            let is_cheap =
                map.work <= CHEAP && total <= MAX_REPEATS * most.max(instances(&map.extents));
            let is_in_time =
                |site: &Site| map.deadline.is_none_or(|at| self.maps[site.root].id < at);
            let fused = map.is_formula
                && !map.pinned
                && (once || is_cheap)
                && map.sites.iter().all(is_in_time);
            let map = &mut self.maps[current];
            map.fused = fused;
            if !fused {
                map.sites =
                    vec![Site { root: current, indices: counters(&map.extents), sources: vec![] }];
            }
            for site in 0..map.sites.len() {
                let root = self.maps[current].sites[site].root;
                self.maps[root].members.push((current, site));
                let sources = (0..self.maps[current].reads.len())
                    .map(|read| self.request(current, site, read))
                    .collect();
                self.maps[current].sites[site].sources = sources;
            }
        }
    }

    /// Asks for a read's producer to be evaluated for a site, and returns the site that serves it.
    fn request(&mut self, consumer: usize, site: usize, read: usize) -> usize {
        let (Site { root, indices, .. }, read) =
            (&self.maps[consumer].sites[site], &self.maps[consumer].reads[read]);
        let (root, producer) = (*root, read.producer);
        let split =
            |flat: Affine| flat.split(&self.maps[producer].extents, &self.maps[root].extents);
        let indices = read.index.substitute(indices).and_then(split);
        let map = &mut self.maps[producer];
        let same = |site: &Site| site.root == root && Some(&site.indices) == indices.as_ref();
        map.sites.iter().position(same).unwrap_or_else(|| {
            match indices {
                Some(indices) if map.sites.len() < MAX_COPIES => {
                    map.sites.push(Site { root, indices, sources: vec![] })
                }
                _ => map.pinned = true,
            }
            map.sites.len().saturating_sub(1)
        })
    }

    fn rebuild(&self, steps: &FxHashMap<Id, Step>) -> Arc<Function> {
        let (f, b) = (self.f, Builder::new());
        let mut values = b.params(f.params());
        values.resize(f.node_count(), Id(0));
        for id in f.ids() {
            f.site(id).enter();
            let outputs = match (self.by_step.get(&id), steps.get(&id)) {
                (Some(&map), _) if self.maps[map].fused => continue,
                (Some(&map), Some(step)) => self.build_root(&b, map, step, &values),
                (_, Some(step)) if matches!(f.node(id), Node::Step(_)) => b.step(
                    step.clone(),
                    &f.operands(id).iter().map(|id| values[id.index()]).collect::<Vec<_>>(),
                ),
                _ => {
                    b.copy(f, id, &mut values);
                    continue;
                }
            };
            match f.node(id) {
                Node::Load(_) => values[id.index()] = outputs[0],
                _ => f.outputs(id).for_each(|(k, output)| values[output.index()] = outputs[k]),
            }
        }
        b.finish(&f.results().iter().map(|id| values[id.index()]).collect::<Vec<_>>())
    }

    fn build_root(&self, b: &Builder, root: usize, step: &Step, values: &[Id]) -> Vec<Id> {
        let is_formula = self.maps[root].is_formula;
        let operands = self.f.operands(self.maps[root].id);
        let scope = Scope::new(b);
        let counters: Vec<Id> =
            operands[..step.axes()].iter().map(|id| scope.bind(values[id.index()])).collect();
        let start = |id: &Id| if is_formula { b.zero(self.f.ty(*id)) } else { values[id.index()] };
        let carries: Vec<Id> =
            operands[step.carries()].iter().map(|id| scope.bind(start(id))).collect();

        let mut elements: FxHashMap<(usize, usize), Vec<Id>> = FxHashMap::default();
        for &(member, position) in self.maps[root].members.iter().rev() {
            let (map, site) = (&self.maps[member], &self.maps[member].sites[position]);
            let mut args: Vec<Id> =
                site.indices.iter().map(|index| index.build(&scope, &counters)).collect();
            args.extend(carries.iter().filter(|_| !map.is_formula));
            let mut known: FxHashMap<Id, Id> = map.body.ids().zip(args).collect();
            for (read, &source) in map
                .reads
                .iter()
                .zip(&site.sources)
                .filter(|(read, _)| self.maps[read.producer].fused)
            {
                known.insert(read.load, elements[&(read.producer, source)][read.output]);
            }
            let needed = map.body.needed(map.body.results(), |id| known.contains_key(&id));
            for (param, operand) in map
                .body
                .ids()
                .zip(self.f.operands(map.id))
                .filter(|(param, _)| needed[param.index()])
            {
                known.entry(param).or_insert_with(|| scope.import(values[operand.index()]));
            }
            elements
                .insert((member, position), scope.splice(&map.body, &known, map.body.results()));
        }
        let mut results = elements.remove(&(root, 0)).expect("a root is its own first member");
        if let Some(own) = Affine::row_major(&self.maps[root].extents).filter(|_| is_formula) {
            let own = own.build(&scope, &counters);
            results
                .iter_mut()
                .zip(carries)
                .for_each(|(result, array)| *result = scope.write(Write::Put, array, own, *result));
        }
        scope.close(step.kind.clone(), &results)
    }
}
