//! Arrays that are made patch by patch: joins, rolls, assigned slices, and the adjoints of stencils.
//!
//! A map that reads such an array is cut into boxes, in each of which every load falls wholly inside
//! or outside each patch. It then reads the patches' own formulas, which fusion takes in. Nothing
//! is tested at run time, and overlapping accumulations become independent gathers.

use std::sync::Arc;

use arbelos_ir::{Builder, Function, Id, Node, Op, Scope, Step, StepKind, Write};
use rustc_hash::FxHashMap;

use crate::affine::{self, Affine};
use crate::{Footprint, rewrite};

const MAX_PATCHES: usize = 16;
/// A map is cut into up to this many boxes, with up to this many nodes in all.
const MAX_BOXES: usize = 32;
const MAX_NODES: u64 = 20_000;
/// Patches from a body with more work than this share one map, so that they repeat none of it.
const MAX_REPEATED_WORK: f64 = 100.0;

/// The elements at `index`, for all counters below `extents`, replaced by or added to `values`.
#[derive(Clone)]
struct Patch {
    adds: bool,
    index: Affine,
    extents: Vec<i64>,
    values: Id,
}

#[derive(Clone)]
struct Patched {
    base: Id,
    /// The value of every element of the base, if they are equal.
    uniform: Option<Id>,
    patches: Vec<Patch>,
}

/// One coordinate of a load within a patch, which is inside if it lies in `0..extent`.
struct Span {
    position: Affine,
    extent: i64,
    /// Its stride among the patch's values.
    stride: i64,
}

/// The shape of an array that has an axis for each stride of these indices.
fn shape<'i>(len: usize, indices: impl IntoIterator<Item = &'i Affine>) -> Option<Vec<i64>> {
    let terms = indices.into_iter().flat_map(|index| &index.terms);
    let mut strides: Vec<i64> = terms.map(|term| term.1.saturating_abs()).chain([1]).collect();
    strides.sort_unstable_by(|a, b| b.cmp(a));
    strides.dedup();
    strides.insert(0, len as i64);
    strides.windows(2).map(|pair| (pair[0] % pair[1] == 0).then(|| pair[0] / pair[1])).collect()
}

impl Patch {
    /// Where the loads of a map lie, if both they and the patch are boxes of one shape.
    fn locate(&self, len: usize, load: &Affine, extents: &[i64]) -> Option<Vec<Span>> {
        let shape = shape(len, [&self.index, load]).filter(|_| len > 0)?;
        let own = self.index.split(&shape, &self.extents)?;
        let strides = Affine::row_major(&self.extents)?;
        let span = |(own, load): (&Affine, Affine)| {
            let (sign, extent, stride) = match own.terms[..] {
                [] => (1, 1, 0),
                [(axis, sign @ (1 | -1))] => (sign, self.extents[axis], strides.coefficient(axis)),
                _ => return None,
            };
            let position = Affine::constant(-sign * own.constant).plus(&load, sign)?;
            matches!(load.terms[..], [] | [(_, 1 | -1)]).then_some(Span {
                position,
                extent,
                stride,
            })
        };
        let axes = own.iter().map(|own| own.terms.len()).sum::<usize>();
        own.iter()
            .zip(load.split(&shape, extents)?)
            .map(span)
            .collect::<Option<_>>()
            .filter(|_| axes == strides.terms.len())
    }
}

/// A load from a patched array.
struct Read<'p> {
    load: Id,
    index: Affine,
    array: &'p Patched,
    spans: Vec<Vec<Span>>,
}

impl Read<'_> {
    /// The loaded value in the box that starts at `corner`.
    fn build(&self, scope: &Scope, corner: &[i64], indices: &[Id]) -> Id {
        let load = |array: Id, index: &Affine| {
            scope.load(scope.import(array), index.build(scope, indices))
        };
        let is_inside = |span: &Span| {
            let moved = span.position.terms.iter().map(|&(axis, sign)| sign * corner[axis]);
            (0..span.extent).contains(&(span.position.constant + moved.sum::<i64>()))
        };
        let patches = self.array.patches.iter().zip(&self.spans);
        let inside = patches.filter(|(_, spans)| spans.iter().all(is_inside));
        let base = self
            .array
            .uniform
            .map_or_else(|| load(self.array.base, &self.index), |value| scope.import(value));
        inside.fold(base, |old, (patch, spans)| {
            let index = spans
                .iter()
                .try_fold(Affine::default(), |sum, span| sum.plus(&span.position, span.stride));
            let new = load(patch.values, &index.expect("a position in an array does not overflow"));
            if patch.adds { scope.op(Op::Add, &[old, new]) } else { new }
        })
    }
}

/// Rewrites the maps that make or read patched arrays, if there are any. Fusion should follow.
pub(crate) fn dissolve(f: &Arc<Function>) -> Option<Arc<Function>> {
    let changed = std::cell::Cell::new(false);
    let new = rewrite::functions(f, &|own, inner| {
        let mut pass =
            Pass { b: &Builder::new(), patched: FxHashMap::default(), changed: &changed };
        pass.function(own, inner, std::ptr::eq(own, &**f))
    });
    changed.get().then_some(new)
}

struct Pass<'b> {
    b: &'b Builder,
    /// The new function's arrays that are better not made.
    patched: FxHashMap<Id, Patched>,
    changed: &'b std::cell::Cell<bool>,
}

fn extents(f: &Function, step: &Step, operands: &[Id]) -> Option<Vec<i64>> {
    let extent = |&id: &Id| f.count(id).filter(|&extent| extent > 0);
    matches!(step.kind, StepKind::Map(_))
        .then(|| operands[..step.axes()].iter().map(extent).collect())?
}

/// How often maps load or start from each array. Any other use counts as `u32::MAX`.
fn uses(f: &Function) -> Vec<u32> {
    let mut uses = vec![0u32; f.node_count()];
    for id in f.ids() {
        let operands = f.operands(id);
        match f.node(id) {
            Node::Step(index) if extents(f, f.step(index), operands).is_some() => {
                let body = &f.step(index).bodies[0];
                for node in body.ids() {
                    let count = if matches!(body.node(node), Node::Load(_) | Node::Write(..)) {
                        1
                    } else {
                        u32::MAX
                    };
                    for operand in
                        body.operands(node).iter().filter_map(|param| operands.get(param.index()))
                    {
                        uses[operand.index()] = uses[operand.index()].saturating_add(count);
                    }
                }
            }
            _ => operands.iter().for_each(|operand| uses[operand.index()] = u32::MAX),
        }
    }
    f.results().iter().for_each(|result| uses[result.index()] = u32::MAX);
    uses
}

impl Pass<'_> {
    /// The arguments of a function that `is_outermost` are its caller's, and cannot be written in place.
    fn function(
        &mut self,
        f: &Function,
        inner: rewrite::Inner,
        is_outermost: bool,
    ) -> Arc<Function> {
        let (b, uses, write_only) = (self.b, uses(f), f.write_only());
        let mut values = b.params(f.params());
        values.resize(f.node_count(), Id(0));
        for id in f.ids() {
            let Node::Step(index) = f.node(id) else {
                b.copy(f, id, &mut values);
                continue;
            };
            let step = inner(f.step(index));
            let operands: Vec<Id> = f.operands(id).iter().map(|id| values[id.index()]).collect();
            let (outputs, mut patched) =
                (self.step(&step, &operands), self.patches(&step, &operands));
            for (k, output) in f.outputs(id) {
                values[output.index()] = outputs[k];
                let Some(array) = patched.remove(&k).filter(|_| !write_only[output.index()]) else {
                    continue;
                };
                // One patch on an array that is otherwise dead is best written in place.
                let start = f.operands(id)[step.axes() + k];
                let is_in_place = array.patches.len() == 1
                    && array.uniform.is_none()
                    && matches!(f.node(start), Node::Param(_) | Node::Output(..) | Node::Write(..))
                    && !(is_outermost && matches!(f.node(start), Node::Param(_)))
                    && f.last_uses()[start.index()] == id.0
                    && f.operands(id).iter().filter(|&&operand| operand == start).count() == 1;
                let remade = (!is_in_place).then(|| self.remake(outputs[k], &array));
                let made = remade.flatten().unwrap_or(outputs[k]);
                // Each load would add the patches up again.
                let limit =
                    if array.patches.iter().any(|patch| patch.adds) { 1 } else { u32::MAX - 1 };
                if uses[output.index()] <= limit {
                    self.patched.insert(made, array);
                }
                values[output.index()] = made;
            }
        }
        b.finish(&f.results().iter().map(|id| values[id.index()]).collect::<Vec<_>>())
    }

    /// The outputs of a map that are their starts with patches.
    fn patches(&self, map: &Step, operands: &[Id]) -> FxHashMap<usize, Patched> {
        let (b, mut found) = (self.b, FxHashMap::default());
        let Some(extents) = extents(&b.function(), map, operands) else { return found };
        let (body, footprint) = (&map.bodies[0], Footprint::of(&b.function(), map, operands));
        let forms = affine::index_forms(body, &extents);
        let mut written = Vec::new();
        for (k, &start) in operands[map.carries()].iter().enumerate() {
            let before =
                |&id: &Id| matches!(body.node(id), Node::Write(..)).then(|| body.operands(id)[0]);
            let patch = |id: Id| {
                let Node::Write(mode, [_, index, values]) = body.node(id) else { return None };
                let (index, extents) = (forms.get(&index)?.clone(), extents.clone());
                let patch = Patch { adds: mode == Write::Add, index, extents, values };
                patch.locate(b.ty(start).fixed_len()?, &patch.index, &patch.extents).map(|_| patch)
            };
            let mut chain: Vec<Id> =
                std::iter::successors(Some(body.results()[k]), before).collect();
            let is_flat = matches!(chain.pop().map(|id| body.node(id)), Some(Node::Param(_)));
            let Some(mut own) =
                chain.into_iter().rev().map(patch).collect::<Option<Vec<_>>>().filter(|_| is_flat)
            else {
                continue;
            };
            let uniform =
                if let Node::Fill([_, value]) = b.node(start) { Some(value) } else { None };
            let mut array = self.patched.get(&start).cloned().unwrap_or(Patched {
                base: start,
                uniform,
                patches: vec![],
            });
            let is_whole =
                b.ty(start).fixed_len() == Some(extents.iter().product::<i64>() as usize);
            let gains = match &own[..] {
                [only] => {
                    body.results().len() == 1 && (!is_whole || (only.adds && array.base != start))
                }
                _ => footprint.only_adds(k) && !footprint.is_disjoint(k),
            };
            if gains && array.patches.len() + own.len() <= MAX_PATCHES {
                // In a stencil, this is the order in which the instances reach an element.
                own.sort_by_key(|patch| std::cmp::Reverse(patch.index.constant));
                written.extend((0..own.len()).map(|position| (k, array.patches.len() + position)));
                array.patches.extend(own);
                found.insert(k, array);
            }
        }
        // So far, the new patches' values are nodes of the body.
        let together = if body.cost().work > MAX_REPEATED_WORK { written.len().max(1) } else { 1 };
        for group in written.chunks(together) {
            let nodes: Vec<Id> =
                group.iter().map(|(k, position)| found[k].patches[*position].values).collect();
            for ((k, position), values) in
                group.iter().zip(self.tabulate(map, operands, &extents, &nodes))
            {
                found.get_mut(k).expect("it was entered above").patches[*position].values = values;
            }
        }
        found
    }

    /// An array of the values of each of these nodes of a map's body.
    fn tabulate(&self, map: &Step, operands: &[Id], extents: &[i64], nodes: &[Id]) -> Vec<Id> {
        let (body, scope) = (&map.bodies[0], Scope::new(self.b));
        let indices = scope.bind_all(&operands[..map.axes()]);
        let blank = |&node: &Id| {
            scope
                .bind(self.b.zeros(body.ty(node).element, extents.iter().product::<i64>() as usize))
        };
        let blanks: Vec<Id> = nodes.iter().map(blank).collect();
        let args = [indices.clone(), scope.import_all(&operands[map.axes()..])].concat();
        let own =
            Affine::row_major(extents).expect("a patch lies in an array").build(&scope, &indices);
        let values = scope.splice(body, &body.ids().zip(args).collect(), nodes);
        let results: Vec<Id> = blanks
            .into_iter()
            .zip(values)
            .map(|(blank, value)| scope.write(Write::Put, blank, own, value))
            .collect();
        let (step, operands) = scope.into_step(map.kind.clone(), &results);
        self.step(&step, &operands)
    }

    /// `array` with each element written once, if that takes little more than writing its patches.
    fn remake(&mut self, array: Id, patched: &Patched) -> Option<Id> {
        let (b, len) = (self.b, self.b.ty(array).fixed_len()?);
        patched
            .patches
            .iter()
            .find(|patch| 2 * patch.extents.iter().product::<i64>() >= len as i64)?;
        let shape = shape(len, patched.patches.iter().map(|patch| &patch.index))?;
        let scope = Scope::new(b);
        let indices: Vec<Id> = shape.iter().map(|&extent| scope.bind(b.int(extent))).collect();
        let (blank, own) =
            (scope.bind(b.zero(b.ty(array))), Affine::row_major(&shape)?.build(&scope, &indices));
        let copy = scope.write(Write::Put, blank, own, scope.load(scope.import(array), own));
        let (step, operands) = scope.into_step(StepKind::Map(shape.len()), &[copy]);
        self.patched.insert(array, patched.clone());
        let outputs = self.cut(&step, &operands);
        self.patched.remove(&array);
        Some(outputs?[0])
    }

    fn step(&self, step: &Step, operands: &[Id]) -> Vec<Id> {
        self.cut(step, operands).unwrap_or_else(|| self.b.step(step.clone(), operands))
    }

    /// Adds a map that reads patched arrays as one map for each box.
    fn cut(&self, map: &Step, operands: &[Id]) -> Option<Vec<Id>> {
        let b = self.b;
        operands[map.carries().end..].iter().find(|operand| self.patched.contains_key(operand))?;
        let extents = extents(&b.function(), map, operands)?;
        let (body, footprint) = (&map.bodies[0], Footprint::of(&b.function(), map, operands));
        let forms = affine::index_forms(body, &extents);
        let read = |load: Id| {
            let Node::Load([array, index]) = body.node(load) else { return None };
            let (array, index) =
                (self.patched.get(operands.get(array.index())?)?, forms.get(&index)?.clone());
            let locate =
                |patch: &Patch| patch.locate(b.ty(array.base).fixed_len()?, &index, &extents);
            Some(Read {
                spans: array.patches.iter().map(locate).collect::<Option<_>>()?,
                load,
                index,
                array,
            })
        };
        let reads: Vec<Read> = body.ids().filter_map(read).collect();
        let mut cuts: Vec<Vec<i64>> = extents.iter().map(|&extent| vec![0, extent]).collect();
        for Span { position, extent, .. } in
            reads.iter().flat_map(|read| read.spans.iter().flatten())
        {
            for &(axis, sign) in &position.terms {
                let first =
                    if sign > 0 { -position.constant } else { position.constant + 1 - extent };
                cuts[axis].extend([first, first + extent].map(|cut| cut.clamp(0, extents[axis])));
            }
        }
        let mut boxes: Vec<(Vec<i64>, Vec<i64>)> = vec![Default::default()];
        for mut cuts in cuts {
            cuts.sort_unstable();
            cuts.dedup();
            let extend = |(corner, lens): &(Vec<i64>, Vec<i64>), ends: &[i64]| {
                ([corner, &ends[..1]].concat(), [lens, &[ends[1] - ends[0]][..]].concat())
            };
            boxes = boxes
                .iter()
                .flat_map(|each| cuts.windows(2).map(|ends| extend(each, ends)))
                .take(MAX_BOXES + 1)
                .collect();
        }
        let has_order =
            (0..body.results().len()).any(|k| !footprint.is_disjoint(k) && !footprint.only_adds(k));
        if reads.is_empty()
            || has_order
            || boxes.len() > MAX_BOXES
            || body.cost().size.saturating_mul(boxes.len() as u64) > MAX_NODES
        {
            return None;
        }
        self.changed.set(true);
        // With the largest first, a back end need only clear the rest of a new array.
        boxes.sort_by_key(|(_, lens)| {
            std::cmp::Reverse(lens.iter().fold(1i64, |count, &len| count.saturating_mul(len)))
        });
        Some(boxes.iter().fold(operands[map.carries()].to_vec(), |carries, (corner, lens)| {
            let scope = Scope::new(b);
            let index =
                |(&start, &len): (&i64, &i64)| (scope.val(scope.bind(b.int(len))) + start).id;
            let indices: Vec<Id> = corner.iter().zip(lens).map(index).collect();
            let args = [
                indices.clone(),
                scope.bind_all(&carries),
                scope.import_all(&operands[map.carries().end..]),
            ];
            let mut known: FxHashMap<Id, Id> = body.ids().zip(args.concat()).collect();
            known
                .extend(reads.iter().map(|read| (read.load, read.build(&scope, corner, &indices))));
            let results = scope.splice(body, &known, body.results());
            scope.close(map.kind.clone(), &results)
        }))
    }
}
