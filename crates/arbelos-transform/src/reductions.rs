//! Maps that sum over some of their axes, as loops that keep the sums in registers.
//!
//! The lanes go on the axis along which the terms lie side by side. If that axis is summed, the
//! terms are dealt out to a fixed number of partial sums, so the order is the same on every machine.

use std::sync::Arc;

use arbelos_ir::{Builder, Function, Id, Node, Op, Scope, Step, StepKind, Type, Val, Write};
use rustc_hash::FxHashMap;

use crate::affine::{self, Affine};
use crate::{Footprint, sums};

/// Partial sums interleave this many ways, to fill the widest vector.
const WAYS: i64 = 8;
/// A term of up to this much work is written out several times, so that additions overlap.
const MAX_LIGHT_WORK: f64 = 24.0;
const COPIES: i64 = 4;
/// A sum of up to this many such terms is written out whole.
const MAX_UNROLLED: i64 = 16;
/// A larger body is not worth the copies.
const MAX_SIZE: u64 = 500;
/// A long sum is cut into blocks of about this many terms, for threads and to round less...
const BLOCK_TERMS: i64 = 2048;
/// ...if it has fewer results than this.
const ENOUGH: i64 = 64;
/// A walk down the columns of an array with more elements than this leaves the cache. It is cut
/// into blocks of [`MAX_UNROLLED`] rows.
const MAX_CACHED_LEN: i64 = 1 << 15;
/// A bound beyond this says nothing. One that is not known stays beyond it when it is divided.
const UNBOUNDED: i64 = 1 << 48;

/// Outputs of a map to each of which an instance adds one term, at a place that does not depend on
/// the `summed` axes.
struct Reduction<'m> {
    map: &'m Step,
    /// The most that each extent can be.
    bounds: Vec<i64>,
    kept: Vec<usize>,
    summed: Vec<usize>,
    /// The summed axis that has the lanes. Without one, the last kept axis has them.
    ways: Option<usize>,
    /// The nodes of the body that give each output's place and its term.
    places: Vec<Id>,
    terms: Vec<Id>,
}

/// One value for each parameter of the map's body, and then where each axis starts. An axis that
/// is still to be looped over has its extent in place of an index.
type Args = Vec<Id>;
/// Gives the totals with more terms added to them.
type Addition<'a> = &'a dyn Fn(&Builder, Vec<Id>, &Args) -> Vec<Id>;
/// The same, at one index of a loop.
type Iteration<'a> = &'a dyn Fn(&Builder, Val, Vec<Id>, &Args) -> Vec<Id>;

/// Adds `map` to `b` in that form, if it is a reduction.
pub(crate) fn accumulate(
    b: &Builder,
    map: &Step,
    operands: &[Id],
    footprint: &Footprint,
) -> Option<Vec<Id>> {
    let (body, axes) = (&map.bodies[0], map.axes());
    let cost = body.cost();
    // A body may read the length of an output that is not fixed.
    let is_open = body.ids().any(|id| matches!(body.node(id), Node::Length(_)));
    if cost.size > MAX_SIZE || cost.has_solver || cost.has_opaque || is_open {
        return None;
    }
    let bound = |&extent: &Id| b.function().bound(extent).unwrap_or(i64::MAX);
    let bounds: Vec<i64> = operands[..axes].iter().map(bound).collect();
    let variable = |id: Id| (id, Affine::counter(id.index(), UNBOUNDED));
    let params = body.ids().take(body.params().len()).filter(|&id| body.ty(id) == Type::INDEX);
    let forms = affine::forms(body, params.map(variable).collect());
    let is_from_outputs = body.depends_on(|k| map.carries().contains(&k));
    let summed_axes = |output: usize| {
        let Node::Write(Write::Add, [array, place, term]) = body.node(body.results()[output])
        else {
            return None;
        };
        // A step may give the term and write another output too.
        (!is_from_outputs[term.index()]).then_some(())?;
        let place = forms.get(&place).filter(|_| array.index() == axes + output)?;
        let (summed, kept): (Vec<usize>, Vec<usize>) =
            (0..axes).partition(|&axis| place.coefficient(axis) == 0);
        let is_apart = kept.iter().all(|&axis| footprint.separates(output, axis));
        (is_apart && summed.iter().any(|&axis| bounds[axis] > 1)).then_some(summed)
    };
    let kinds: Vec<Option<Vec<usize>>> = (0..body.results().len()).map(summed_axes).collect();
    let summed = kinds.iter().flatten().next().filter(|_| bounds.iter().all(|&most| most > 0))?;
    let (own, others): (Vec<usize>, Vec<usize>) =
        (0..kinds.len()).partition(|&output| kinds[output].as_ref() == Some(summed));
    if !others.is_empty() {
        return (body.cost().work <= 2.0 * MAX_LIGHT_WORK)
            .then(|| apart(b, map, operands, [&own, &others]));
    }

    let operand = |k: usize| body.results().iter().map(|&id| body.operands(id)[k]).collect();
    let kept = (0..axes).filter(|axis| !summed.contains(axis)).collect();
    let (places, terms) = (operand(1), operand(2));
    let mut reduction =
        Reduction { map, bounds, kept, summed: summed.clone(), ways: None, places, terms };
    let load = |id: Id| match body.node(id) {
        Node::Load([array, index]) => Some((forms.get(&index)?, body.ty(array).fixed_len())),
        _ => None,
    };
    let loads: Vec<(&Affine, Option<usize>)> = body.ids().filter_map(load).collect();
    reduction.choose_lanes(&loads);
    let args = [operands, &vec![b.int(0); axes]].concat();
    let is_fixed = operands[..axes].iter().all(|&extent| b.count(extent).is_some());
    Some(match reduction.blocks(&loads).filter(|_| is_fixed) {
        Some((axis, len)) => reduction.in_blocks(b, &args, axis, len),
        None => reduction.whole(b, &args),
    })
}

/// Adds one map for each group of outputs. They repeat the work that they share.
fn apart(b: &Builder, map: &Step, operands: &[Id], groups: [&[usize]; 2]) -> Vec<Id> {
    let (body, mut outputs) = (&map.bodies[0], operands[map.carries()].to_vec());
    for group in groups {
        let (scope, carries) = (Scope::new(b), group.iter().map(|output| map.axes() + output));
        let bind = |k: usize| (Id(k as u32), scope.bind(operands[k]));
        let mut known: FxHashMap<Id, Id> = (0..map.axes()).chain(carries).map(bind).collect();
        let invariants = body.ids().zip(operands).skip(map.carries().end);
        known.extend(invariants.map(|(param, &operand)| (param, scope.import(operand))));
        let wanted: Vec<Id> = group.iter().map(|&output| body.results()[output]).collect();
        let results = scope.splice(body, &known, &wanted);
        let (step, operands) = scope.into_step(map.kind.clone(), &results);
        group.iter().zip(sums::separate(b, step, &operands)).for_each(|(&k, id)| outputs[k] = id);
    }
    outputs
}

/// The carries after `body` has had each index below `count`, which is at most `bound`.
fn repeat(
    b: &Builder,
    (count, bound): (Val, i64),
    carries: Vec<Id>,
    args: &Args,
    body: Iteration,
) -> Vec<Id> {
    match b.count(count.id) {
        _ if bound <= 0 => carries,
        Some(..=0) => carries,
        Some(1) => body(b, b.index(0), carries, args),
        _ => {
            let scope = Scope::new(b);
            let index =
                scope.val(scope.bind(if bound < UNBOUNDED { count.min(bound) } else { count }.id));
            let carries = scope.bind_all(&carries);
            let results = body(&scope, index, carries, &scope.import_all(args));
            scope.close(StepKind::For, &results)
        }
    }
}

fn added(b: &Builder, totals: &[Id], terms: &[Id]) -> Vec<Id> {
    totals.iter().zip(terms).map(|(&total, &term)| b.op(Op::Add, &[total, term])).collect()
}

/// The sum of several lists of terms, in pairs.
fn pairwise(b: &Builder, lists: &[Vec<Id>]) -> Vec<Id> {
    let [only] = lists else {
        let (first, second) = lists.split_at(lists.len() / 2);
        return added(b, &pairwise(b, first), &pairwise(b, second));
    };
    only.clone()
}

impl Reduction<'_> {
    fn body(&self) -> &Arc<Function> {
        &self.map.bodies[0]
    }

    fn is_light(&self) -> bool {
        self.body().cost().work <= MAX_LIGHT_WORK * self.terms.len() as f64 && self.terms.len() <= 2
    }

    fn count(&self, axes: &[usize]) -> i64 {
        axes.iter().fold(1, |count, &axis| count.saturating_mul(self.bounds[axis]))
    }

    /// Gives the lanes to the axis along which the fewest loads leave gaps. A kept one wins a tie.
    fn choose_lanes(&mut self, loads: &[(&Affine, Option<usize>)]) {
        let gaps = |axis: usize| {
            loads.iter().filter(|(index, _)| !(0..=1).contains(&index.coefficient(axis))).count()
        };
        let best = |axes: &[usize], least: i64| {
            let long = axes.iter().rev().filter(|&&axis| self.bounds[axis] >= least);
            long.copied().min_by_key(|&axis| gaps(axis))
        };
        let kept = best(&self.kept, WAYS / 2);
        let summed = best(&self.summed, if kept.is_some() { 4 * WAYS } else { 2 * WAYS });
        self.ways = summed.filter(|&axis| kept.is_none_or(|kept| gaps(axis) < gaps(kept)));
        match self.ways {
            Some(ways) => self.summed.sort_by_key(|&axis| axis == ways),
            None => self.kept.sort_by_key(|&axis| Some(axis) == kept),
        }
    }

    /// The summed axis that is better cut into blocks, and their length.
    fn blocks(&self, loads: &[(&Affine, Option<usize>)]) -> Option<(usize, i64)> {
        let (results, terms) = (self.count(&self.kept), self.count(&self.summed));
        let axis = *self.summed.iter().find(|&&axis| self.bounds[axis] >= 2 * WAYS)?;
        let others = terms / self.bounds[axis];
        if results < ENOUGH {
            let unit = if self.ways == Some(axis) { COPIES * WAYS } else { 1 };
            let len = (BLOCK_TERMS / others / unit).max(1) * unit;
            return (terms > 2 * BLOCK_TERMS).then_some((axis, len));
        }
        // The partial sums must take less memory than the terms that they are made of.
        let walks_down = |&(index, len): &(&Affine, Option<usize>)| {
            index.coefficient(axis).abs() >= ENOUGH
                && len.is_some_and(|len| len as i64 >= results.saturating_mul(terms))
        };
        (self.ways.is_none()
            && self.bounds[axis] > 4 * MAX_UNROLLED
            && results.saturating_mul(terms) > MAX_CACHED_LEN
            && loads.iter().any(walks_down))
        .then_some((axis, MAX_UNROLLED))
    }

    /// Some nodes of the body, once every axis that they depend on has its index.
    fn evaluate(&self, b: &Builder, args: &Args, nodes: &[Id]) -> Vec<Id> {
        let params = self.body().ids().take(self.body().params().len());
        b.splice(self.body(), &params.zip(args.iter().copied()).collect(), nodes)
    }

    fn at(&self, b: &Builder, args: &Args, axis: usize, index: Val) -> Args {
        let mut args = args.clone();
        args[axis] = (b.val(args[self.body().params().len() + axis]) + b.val(index.id)).id;
        args
    }

    fn nothing(&self, b: &Builder) -> Vec<Id> {
        self.terms.iter().map(|&term| b.number(self.body().ty(term).element, -0.0)).collect()
    }

    /// `totals` after `inner` has had each index of these axes.
    fn over(
        &self,
        b: &Builder,
        axes: &[usize],
        totals: Vec<Id>,
        args: &Args,
        inner: Addition,
    ) -> Vec<Id> {
        let Some((&axis, rest)) = axes.split_first() else { return inner(b, totals, args) };
        let each = |b: &Builder, index: Val, totals: Vec<Id>, args: &Args| {
            self.over(b, rest, totals, &self.at(b, args, axis, index), inner)
        };
        let is_short = self.ways.is_none() && self.is_light() && self.count(axes) <= MAX_UNROLLED;
        match b.count(args[axis]).filter(|_| is_short) {
            Some(len) => {
                (0..len as usize).fold(totals, |totals, k| each(b, b.index(k), totals, args))
            }
            None => repeat(b, (b.val(args[axis]), self.bounds[axis]), totals, args, &each),
        }
    }

    /// The sums over the summed axes.
    fn totals(&self, b: &Builder, args: &Args) -> Vec<Id> {
        let add = |b: &Builder, totals: Vec<Id>, args: &Args| {
            added(b, &totals, &self.evaluate(b, args, &self.terms))
        };
        let Some(axis) = self.ways else {
            return self.over(b, &self.summed, self.nothing(b), args, &add);
        };
        let (outer, bound) = (&self.summed[..self.summed.len() - 1], self.bounds[axis]);
        let mut args = args.clone();
        args[axis] = b.val(args[axis]).max(0).id;

        let scope = Scope::new(b);
        let way = scope.val(scope.bind(b.int(WAYS)));
        let blank = |&term: &Id| scope.bind(b.zeros(self.body().ty(term).element, WAYS as usize));
        let blanks: Vec<Id> = self.terms.iter().map(blank).collect();
        let mut own = scope.import_all(&args);
        let start = self.body().params().len() + axis;
        own[start] = (scope.val(own[start]) + way).id;
        let copies = if self.is_light() && bound >= 2 * COPIES * WAYS { COPIES } else { 1 };
        // Adding a few terms to each other first shortens the chain of additions to the total.
        let rows = |b: &Builder, totals: Vec<Id>, args: &Args| {
            let (len, unit) = (b.val(args[axis]), copies * WAYS);
            let group = |b: &Builder, k: Val, totals: Vec<Id>, args: &Args| {
                let term = |copy: i64| {
                    self.evaluate(b, &self.at(b, args, axis, k * unit + copy * WAYS), &self.terms)
                };
                added(b, &totals, &pairwise(b, &(0..copies).map(term).collect::<Vec<_>>()))
            };
            let groups = (len >> i64::from(unit.ilog2()), bound / unit);
            let totals = repeat(b, groups, totals, args, &group);
            let singles = ((len & (unit - 1)) >> i64::from(WAYS.ilog2()), copies - 1);
            repeat(b, singles, totals, args, &|b, k, totals, args| {
                let k = b.val(k.id);
                add(b, totals, &self.at(b, args, axis, (b.val(args[axis]) & -unit) + k * WAYS))
            })
        };
        let partials = self.over(&scope, outer, self.nothing(&scope), &own, &rows);
        let put = |(&blank, partial)| scope.write(Write::Put, blank, way.id, partial);
        let results: Vec<Id> = blanks.iter().zip(partials).map(put).collect();
        let arrays = scope.close(StepKind::Map(1), &results);

        let way = |k: i64| arrays.iter().map(|&array| b.load(array, b.int(k))).collect();
        let totals = pairwise(b, &(0..WAYS).map(way).collect::<Vec<_>>());
        self.over(b, outer, totals, &args, &|b, totals, args| {
            let rest = (b.val(args[axis]) & (WAYS - 1), WAYS - 1);
            repeat(b, rest, totals, args, &|b, k, totals, args| {
                add(b, totals, &self.at(b, args, axis, (b.val(args[axis]) & -WAYS) + b.val(k.id)))
            })
        })
    }

    /// A map over these `extents` and the kept axes. `each` gets the indices of the former, the
    /// `outputs`, and the arguments with the indices of the latter.
    fn for_kept(
        &self,
        b: &Builder,
        extents: &[Id],
        outputs: &[Id],
        args: &Args,
        each: impl Fn(&Builder, &[Id], &[Id], Args) -> Vec<Id>,
    ) -> Vec<Id> {
        let mut args = args.clone();
        // The terms read no output, which must not be passed to the map a second time.
        args[self.map.carries()].fill(b.int(0));
        if extents.is_empty() && self.kept.is_empty() {
            return each(b, &[], outputs, args);
        }
        let scope = Scope::new(b);
        let first = scope.bind_all(extents);
        let indices: Vec<Id> = self.kept.iter().map(|&axis| scope.bind(args[axis])).collect();
        let (outputs, mut args) = (scope.bind_all(outputs), scope.import_all(&args));
        self.kept.iter().zip(indices).for_each(|(&axis, index)| args[axis] = index);
        let results = each(&scope, &first, &outputs, args);
        scope.close(StepKind::Map(extents.len() + self.kept.len()), &results)
    }

    fn whole(&self, b: &Builder, args: &Args) -> Vec<Id> {
        let starts = &args[self.map.carries()];
        let constant = |&start: &Id| match b.node(start) {
            Node::Fill([_, value]) => Some(b.node(value)),
            _ => None,
        };
        let constants: Vec<Option<Node>> = starts.iter().map(constant).collect();
        self.for_kept(b, &[], starts, args, |b, _, outputs, mut args| {
            let totals = self.totals(b, &args);
            self.summed.iter().for_each(|&axis| args[axis] = b.int(0));
            let places = self.evaluate(b, &args, &self.places);
            let write = |k: usize| match constants[k] {
                // A back end need not clear what is only replaced.
                Some(Node::Const(element, bits)) => {
                    let total = b.op(Op::Add, &[b.constant(element, bits), totals[k]]);
                    b.write(Write::Put, outputs[k], places[k], total)
                }
                _ => b.write(Write::Add, outputs[k], places[k], totals[k]),
            };
            (0..outputs.len()).map(write).collect()
        })
    }

    /// Sums each block of `len` positions along `axis`, and then the blocks.
    fn in_blocks(&mut self, b: &Builder, args: &Args, axis: usize, len: i64) -> Vec<Id> {
        let (extent, results) =
            (std::mem::replace(&mut self.bounds[axis], len), self.count(&self.kept));
        let (full, rest) = (extent / len, extent % len);
        let blocks = full + i64::from(rest > 0);
        let position = |b: &Builder, block: Id, args: &Args| {
            let next = |sum, &axis: &usize| (b.val(sum) * self.bounds[axis] + b.val(args[axis])).id;
            self.kept.iter().fold(block, next)
        };
        let blank = |&term: &Id| b.zeros(self.body().ty(term).element, (blocks * results) as usize);
        let mut partials: Vec<Id> = self.terms.iter().map(blank).collect();
        for (first, count, own) in [(0, full, len), (full, blocks - full, rest)] {
            let each = |b: &Builder, block: &[Id], outputs: &[Id], mut args: Args| {
                let block = b.val(block[0]) + first;
                (args[axis], args[self.body().params().len() + axis]) =
                    (b.int(own), (block * len).id);
                let (totals, at) = (self.totals(b, &args), position(b, block.id, &args));
                outputs
                    .iter()
                    .zip(totals)
                    .map(|(&all, total)| b.write(Write::Put, all, at, total))
                    .collect()
            };
            if count > 0 {
                partials = self.for_kept(b, &[b.int(count)], &partials, args, each);
            }
        }

        let scope = Scope::new(b);
        let block = scope.bind(b.int(blocks));
        let indices: Vec<Id> = self.kept.iter().map(|&axis| scope.bind(args[axis])).collect();
        let outputs = scope.bind_all(&args[self.map.carries()]);
        let is_read = |k: usize| k >= self.map.carries().end;
        let import = |(k, &arg)| if is_read(k) { scope.import(arg) } else { scope.int(0) };
        let mut own: Args = args.iter().enumerate().map(import).collect();
        self.kept.iter().zip(indices).for_each(|(&axis, index)| own[axis] = index);
        let (at, places) =
            (position(&scope, block, &own), self.evaluate(&scope, &own, &self.places));
        let add = |k: usize| {
            scope.write(
                Write::Add,
                outputs[k],
                places[k],
                scope.load(scope.import(partials[k]), at),
            )
        };
        let results: Vec<Id> = (0..outputs.len()).map(add).collect();
        let (step, operands) = scope.into_step(StepKind::Map(1 + self.kept.len()), &results);
        sums::separate(b, step, &operands)
    }
}
