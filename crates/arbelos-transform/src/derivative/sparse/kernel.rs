//! The local derivative of a map's body: from what an instance loads to what it writes.

use std::rc::Rc;
use std::sync::Arc;

use arbelos_ir::{
    Builder, Element, Function, Id, Node, Op, Result, Scope, Step, StepKind, Type, Val, Write,
};
use rustc_hash::FxHashMap;

use super::constants::Instances;
use super::graph::{NONE, Vertex};
use super::sweep::Sweep;
use super::weights::{Entry, index_at, number_at};
use crate::derivative::forward::{Forward, Tangents};
use crate::derivative::term::{self, Presence, Term, encode};

/// For each element of an array, or for a scalar, its vertex.
pub(super) type Vertices = Rc<Vec<Vertex>>;

/// The entries of a map's local derivative that are not constant. Entry `k` of instance `i` is at
/// position `k × instances + i`.
pub(super) struct LocalJacobian {
    extents: Vec<usize>,
    operands: Vec<Id>,
    /// A function of the body's parameters, with the nodes of each entry in it: with its absence
    /// marked, and as an ordinary number.
    local: Arc<Function>,
    entries: Vec<[Id; 2]>,
}

impl LocalJacobian {
    fn instances(&self) -> usize {
        self.extents.iter().product()
    }

    /// A map in which `write` gets the instance's position, the `wanted` nodes and the array.
    fn map(
        &self,
        b: &Builder,
        array: Id,
        wanted: &[Id],
        mut write: impl for<'s> FnMut(&'s Scope, Val<'s>, usize, Val<'s>, Val<'s>) -> Val<'s>,
    ) -> Id {
        let (extents, rest) = self.operands.split_at(self.extents.len());
        b.map(extents, array, |scope, indices, array| {
            let needed = self.local.needed(wanted, |_| false);
            let params = self.local.ids().skip(extents.len()).zip(rest);
            let params = params.filter(|(param, _)| needed[param]);
            let known = (self.local.ids().zip(indices.iter().map(|index| index.id)))
                .chain(params.map(|(param, &operand)| (param, scope.import(operand))));
            let values = scope.splice(&self.local, &known.collect(), wanted);
            let axes = indices.iter().zip(&self.extents);
            let at = axes.fold(scope.index(0), |at, (&index, &extent)| at * extent as i64 + index);
            let values = values.into_iter().map(|id| scope.val(id)).enumerate();
            values.fold(array, |array, (k, value)| write(scope, at, k, value, array))
        })
    }

    /// An array of all the entries.
    pub fn tabulate(&self, b: &Builder) -> Id {
        let wanted: Vec<Id> = self.entries.iter().map(|entry| entry[0]).collect();
        let blank = b.zeros(Element::F64, wanted.len() * self.instances());
        self.map(b, blank, &wanted, |_, at, k, value, array| {
            array.write(Write::Put, at + (k * self.instances()) as i64, value)
        })
    }

    /// Adds multiples of entries to slots of `sums` as they are computed, unless an entry is used
    /// twice. Each use is a position, a slot and a multiple.
    pub fn add_into(
        &self,
        b: &Builder,
        sums: Id,
        uses: impl Iterator<Item = (u32, u32, f64)>,
    ) -> Option<Id> {
        let count = self.instances();
        let mut targets: Vec<(Vec<u32>, Vec<f64>)> = vec![Default::default(); self.entries.len()];
        for (position, slot, scale) in uses {
            let (entry, instance) = (position as usize / count, position as usize % count);
            let (slots, scales) = &mut targets[entry];
            // An instance that has no use for this entry adds zero to some slot.
            slots.resize(count, slot);
            scales.resize(count, 0.0);
            (std::mem::replace(&mut scales[instance], scale) == 0.0).then_some(())?;
            slots[instance] = slot;
        }
        let used: Vec<usize> = (0..targets.len()).filter(|&k| !targets[k].0.is_empty()).collect();
        let wanted: Vec<Id> = used.iter().map(|&k| self.entries[k][1]).collect();
        Some(self.map(b, sums, &wanted, |scope, at, k, value, sums| {
            let (slots, scales) = std::mem::take(&mut targets[used[k]]);
            let has_gaps = scales.contains(&0.0);
            let scale = number_at(scope, at, scales);
            let term =
                if has_gaps { scale.ne(0.0).select(value * scale, 0.0) } else { value * scale };
            sums.write(Write::Add, index_at(scope, at, &slots), term)
        }))
    }
}

/// What an instance reads: a node of the body, from an operand of the map at an index.
struct Input {
    node: Id,
    operand: usize,
    index: Option<Id>,
}

/// What an instance writes to a float carry.
struct Output {
    carry: usize,
    mode: Write,
    index: Id,
    value: Id,
}

/// The reads of varying operands and the writes of floats, if all are in the body itself.
fn accesses(step: &Step, varies: &[bool]) -> Option<(Vec<Input>, Vec<Output>)> {
    let (body, carries) = (&*step.bodies[0], step.carries());
    let is_invariant = |id: Id| id.index() >= carries.end && varies.get(id.index()) == Some(&true);
    let is_array = |id: &Id| is_invariant(*id) && body.ty(*id).is_array();
    let mut inputs = Vec::new();
    for id in body.ids() {
        match body.node(id) {
            Node::Param(_) if is_invariant(id) && !is_array(&id) => {
                inputs.push(Input { node: id, operand: id.index(), index: None });
            }
            Node::Load([array, index]) if is_array(&array) => {
                inputs.push(Input { node: id, operand: array.index(), index: Some(index) });
            }
            _ if body.operands(id).iter().any(is_array) => return None,
            _ => {}
        }
    }
    let (mut outputs, write_only) = (Vec::new(), body.write_only());
    for (carry, &result) in body.results().iter().enumerate() {
        (write_only[result] || matches!(step.kind, StepKind::Map(_))).then_some(())?;
        let (mut array, first) = (result, outputs.len());
        if body.ty(result).element.is_float() {
            while let Node::Write(mode, [before, index, value]) = body.node(array) {
                outputs.push(Output { carry, mode, index, value });
                array = before;
            }
            (array.index() == carries.start + carry).then_some(())?;
            outputs[first..].reverse();
        }
    }
    Some((inputs, outputs))
}

/// One entry of the local derivative.
struct Partial {
    input: usize,
    /// Its nodes, as in [`LocalJacobian`].
    nodes: [Id; 2],
    /// Nodes that make it vanish where they are zero or false.
    guards: Vec<Id>,
    /// Its number among the kernel's entries, unless it is constant.
    number: Option<usize>,
}

/// A body's derivative, with the accesses as nodes of it.
struct Local {
    function: Arc<Function>,
    reads: Vec<Id>,
    writes: Vec<Id>,
    partials: Vec<Vec<Partial>>,
}

fn differentiate(body: &Function, inputs: &[Input], outputs: &[Output]) -> Result<Local> {
    // The values that are written, as a function of the parameters and then of the inputs.
    let open = Builder::new();
    let mut known: FxHashMap<Id, Id> = body.ids().zip(open.params(body.params())).collect();
    known.extend(inputs.iter().map(|input| (input.node, open.param(body.ty(input.node)))));
    let written: Vec<Id> = outputs.iter().map(|output| output.value).collect();
    let open = open.finish(&open.splice(body, &known, &written));

    let b = Builder::new();
    let params = b.params(body.params());
    let copy = |ids: Vec<Id>| b.splice(body, &body.ids().zip(params.clone()).collect(), &ids);
    let loaded = copy(inputs.iter().map(|input| input.node).collect());
    let unit = |(&id, k)| vec![(k, Term::new(b.val(id).like(1.0).id))];
    let mut seeds = vec![Tangents::new(); params.len()];
    seeds.extend(loaded.iter().zip(0..).map(unit));
    let tangents = Forward::default().sweep(&b, &open, &[&params[..], &loaded].concat(), &seeds)?.1;

    let mut results = copy(inputs.iter().filter_map(|input| input.index).collect());
    results.extend(copy(outputs.iter().map(|output| output.index).collect()));
    results.push(b.int(0));
    for term in tangents.iter().flatten().map(|entry| entry.1.widened(&b)) {
        let marked = encode(&b, Some(term), term.value, Presence::Sometimes);
        let mask = term.mask().unwrap_or_else(|| b.constant(Type::BOOL.element, 1));
        results.extend([marked, term::plain(&b, Some(term), term.value), mask, term.value]);
    }
    let function = b.finish(&results);
    let mut results = function.results().iter().copied();
    let mut next = || results.next().expect("each was listed above");
    let reads: Vec<_> = inputs.iter().map(|input| input.index.map(|_| next())).collect();
    let (writes, zero) = (outputs.iter().map(|_| next()).collect(), next());
    let mut partial = |&(input, _): &(u32, Term)| Partial {
        input: input as usize,
        nodes: [next(), next()],
        guards: vec![next(), next()],
        number: None,
    };
    let partials = tangents.iter().map(|each| each.iter().map(&mut partial).collect()).collect();
    let reads = reads.into_iter().map(|index| index.unwrap_or(zero)).collect();
    Ok(Local { function, reads, writes, partials })
}

/// The first few factors of some products and conjunctions that are tables of constants.
fn fixed_factors(f: &Function, is_fixed: &[bool], products: &[Id]) -> Vec<Id> {
    const MAX_VISITED: usize = 32;
    let (mut pending, mut factors) = (products.to_vec(), Vec::new());
    for k in 0..MAX_VISITED {
        let Some(&id) = pending.get(k) else { break };
        match f.node(id) {
            Node::Const(..) => {}
            _ if is_fixed[id] => factors.push(id),
            Node::Op(Op::Mul | Op::And | Op::Neg | Op::ToF64, _) => pending.extend(f.operands(id)),
            Node::Op(Op::Limit | Op::CuspLimit, [usual, ..]) => pending.push(usual),
            Node::Op(Op::Add, [a, b, _]) if a == b => pending.push(a),
            _ => {}
        }
    }
    factors
}

impl Sweep<'_> {
    /// Adds the edges of a map, or of a loop that only writes its carries. Returns the vertices of
    /// its results, unless an access cannot be told now.
    pub(super) fn map(
        &mut self,
        step: &Step,
        operands: &[Id],
        vertices: Vec<Option<Vertices>>,
    ) -> Result<Option<Vec<Option<Vertices>>>> {
        let varies: Vec<bool> = vertices.iter().map(Option::is_some).collect();
        let Some((inputs, outputs)) = accesses(step, &varies) else { return Ok(None) };
        let local = differentiate(&step.bodies[0], &inputs, &outputs)?;
        Ok(self.connect(step, operands, vertices, &inputs, &outputs, local))
    }

    fn connect(
        &mut self,
        step: &Step,
        operands: &[Id],
        mut vertices: Vec<Option<Vertices>>,
        inputs: &[Input],
        outputs: &[Output],
        Local { function, reads, writes, mut partials }: Local,
    ) -> Option<Vec<Option<Vertices>>> {
        let Sweep { b, constants, graph, weights, .. } = self;
        let extent = |&id: &Id| Some(b.count(id)?.max(0) as usize);
        let extents: Vec<usize> =
            operands[..step.axes()].iter().map(extent).collect::<Option<_>>()?;
        let count = extents.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent))?;
        let edges = count.checked_mul(outputs.len() + partials.iter().flatten().count())?;
        graph.reserve(edges)?;

        let is_known = |k: usize| k < extents.len() || constants.is_fixed(b, operands[k]);
        let is_fixed = Instances::fixed(&function, is_known);
        let mut wanted = [&reads[..], &writes].concat();
        wanted.iter().all(|index| is_fixed[index]).then_some(())?;
        let mut entries = Vec::new();
        for partial in partials.iter_mut().flatten() {
            if !is_fixed[partial.nodes[1]] {
                partial.number = Some(entries.len());
                entries.push(partial.nodes);
            }
            partial.guards = fixed_factors(&function, &is_fixed, &partial.guards);
            wanted.extend(partial.number.is_none().then_some(partial.nodes[1]));
            wanted.extend(&partial.guards);
        }
        let param = |k: usize| constants.value(b, operands[k]);
        let mut instances = Instances::new(&function, extents.len(), &wanted, param)?;

        let invariants = vertices.split_off(step.carries().end);
        let mut results = vertices.split_off(step.axes());
        let mut targets = Vec::new();
        for (result, &start) in results.iter_mut().zip(&operands[step.carries()]) {
            let ty = b.ty(start);
            let len = ty.fixed_len()?;
            let blank = || Rc::new(vec![NONE; len]);
            let is_float = ty.element.is_float();
            targets.push(is_float.then(|| Rc::make_mut(result.get_or_insert_with(blank))));
        }
        let source = |input: &Input| invariants[input.operand - step.carries().end].as_deref();
        let sources: Vec<&Vec<Vertex>> = inputs.iter().map(source).collect::<Option<_>>()?;
        let (number, first) = (u16::try_from(weights.kernels.len()).ok()?, graph.vertices);
        for instance in 0..count {
            let bits = instances.at(&extents, instance)?;
            for ((output, index), partials) in outputs.iter().zip(&writes).zip(&partials) {
                let target = targets[output.carry].as_mut()?.get_mut(bits[index] as usize)?;
                if output.mode != Write::Add {
                    *target = NONE;
                }
                for partial in partials {
                    let read = bits[reads[partial.input].index()] as usize;
                    let from = *sources[partial.input].get(read)?;
                    let value = f64::from_bits(bits[partial.nodes[1]]);
                    let vanishes = |&id: &Id| function.ty(id).element.decode(bits[id]) == 0.0;
                    let entry = match partial.number {
                        _ if from == NONE || partial.guards.iter().any(vanishes) => continue,
                        None if value == 0.0 => continue,
                        None => Entry::constant(value),
                        Some(k) => Entry::of_kernel(number, k * count + instance),
                    };
                    if *target == NONE || *target < first {
                        let old = std::mem::replace(target, graph.vertex());
                        graph.connect(*target, old, Entry::ONE);
                    }
                    graph.connect(*target, from, entry);
                }
            }
        }
        let (local, operands) = (function.clone(), operands.to_vec());
        weights.kernels.push(LocalJacobian { extents, operands, local, entries });
        Some(results)
    }
}
