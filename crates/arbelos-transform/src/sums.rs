//! Reshaping maps whose instances add into the same elements, so that they can run in parallel.
//!
//! A sum changes its order only here, in `reductions` and in `patches`, and the order depends on
//! shapes alone. What remains here are scatters, and bodies that are large or have many outputs.

use std::sync::Arc;

use arbelos_ir::{Builder, Function, Id, Scope, Step, StepKind, Write};

use crate::{Footprint, reductions};

/// Partial sums interleave this many ways, to fill the widest vector.
const WAYS: i64 = 8;
/// An output up to this long may be copied for each partial sum.
const MAX_PRIVATE_LEN: usize = 4096;
/// The map must have this much work for each of its elements, to repay the copies.
const MIN_WORK_PER_PRIVATE: f64 = 256.0;
/// A scatter with up to this much work in an instance, and this many instances, is done in a moment
/// if it adds in order. Adding into copies takes each thread half as long again.
const MAX_LIGHT_WORK: f64 = 48.0;
const MAX_LIGHT_INSTANCES: f64 = 1.1e6;
/// A map with this many independent instances has enough of them.
const ENOUGH: i64 = 64;

/// Adds `step` to `b`, as maps with independent instances where that is possible.
pub(crate) fn separate(b: &Builder, step: Step, operands: &[Id]) -> Vec<Id> {
    let StepKind::Map(axes) = step.kind else { return b.step(step, operands) };
    let footprint = Footprint::of(&b.function(), &step, operands);
    let shared: Vec<usize> =
        (0..step.carries().len()).filter(|&k| !footprint.is_disjoint(k)).collect();
    if !shared.is_empty()
        && let Some(outputs) = reductions::accumulate(b, &step, operands, &footprint)
    {
        return outputs;
    }
    let extents: Option<Vec<i64>> =
        operands[..axes].iter().map(|&extent| b.count(extent)).collect();
    let (Some(extents), false) = (extents, shared.is_empty()) else {
        return b.step(step, operands);
    };

    let separating = |&axis: &usize| shared.iter().all(|&k| footprint.separates(k, axis));
    let kept: Vec<usize> = (0..axes).filter(separating).collect();
    let independent: i64 = kept.iter().map(|&axis| extents[axis]).product();
    let instances = extents.iter().map(|&extent| extent as f64).product::<f64>();
    let affordable = instances * step.bodies[0].cost().work / MIN_WORK_PER_PRIVATE;
    let most = MAX_PRIVATE_LEN.min(affordable as usize);
    let is_short = |k: usize| b.ty(operands[axes + k]).fixed_len().is_some_and(|len| len <= most);
    let private: Vec<usize> =
        shared.iter().copied().filter(|&k| footprint.only_adds(k) && is_short(k)).collect();
    let long: Vec<usize> =
        (0..axes).filter(|axis| !kept.contains(axis) && extents[*axis] >= 2 * WAYS).collect();
    let is_light = independent == 1
        && step.bodies[0].cost().work <= MAX_LIGHT_WORK
        && instances <= MAX_LIGHT_INSTANCES
        && shared.iter().all(|&k| footprint.is_flat(k));
    let is_worth_copies = independent < ENOUGH && instances >= ENOUGH as f64 && !is_light;
    if is_worth_copies && !private.is_empty() && !long.is_empty() {
        privatise(
            b,
            &step,
            operands,
            &Tiling::new(b, operands, &extents, &long, &private),
            &private,
        )
    } else if independent > 1 {
        nest(b, &step, operands, &kept)
    } else {
        b.step(step, operands)
    }
}

/// A map over the `kept` axes, around one over the rest. Each element's order of addition stays.
fn nest(b: &Builder, map: &Step, operands: &[Id], kept: &[usize]) -> Vec<Id> {
    let rest: Vec<usize> = (0..map.axes()).filter(|axis| !kept.contains(axis)).collect();
    let outer = Scope::new(b);
    let kept_indices: Vec<Id> = kept.iter().map(|&axis| outer.bind(operands[axis])).collect();
    let carries = outer.bind_all(&operands[map.carries()]);
    let inner = Scope::new(&outer);
    let mut args = vec![Id(0); map.axes()];
    rest.iter().for_each(|&axis| args[axis] = inner.bind(outer.import(operands[axis])));
    args.extend(inner.bind_all(&carries));
    kept.iter().zip(kept_indices).for_each(|(&axis, index)| args[axis] = inner.import(index));
    args.extend(inner.import_all(&outer.import_all(&operands[map.carries().end..])));
    let results = inner.inline(&map.bodies[0], &args);
    let results = inner.close(StepKind::Map(rest.len()), &results);
    outer.close(StepKind::Map(kept.len()), &results)
}

/// How a map is cut into partial sums: contiguous blocks along one axis, for threads, and
/// interleaved ways along one, for lanes.
struct Tiling {
    extents: Vec<i64>,
    block_axis: usize,
    way_axis: usize,
    blocks: i64,
    /// The extents of one partial sum.
    tile: Vec<i64>,
}

impl Tiling {
    fn new(
        b: &Builder,
        operands: &[Id],
        extents: &[i64],
        long: &[usize],
        private: &[usize],
    ) -> Tiling {
        let (block_axis, way_axis) = (long[0], long[long.len() - 1]);
        let instances: i64 = extents.iter().fold(1, |count, &extent| count.saturating_mul(extent));
        let len: usize =
            private.iter().filter_map(|&k| b.ty(operands[extents.len() + k]).fixed_len()).sum();
        // Long enough to pay for its copy of the outputs, and short enough to round little.
        let terms =
            (instances / (16 * WAYS)).clamp(4, 512).max((len as i64).min(instances / (2 * WAYS)));
        let mut tile = extents.to_vec();
        tile[way_axis] = (extents[way_axis] + WAYS - 1) / WAYS;
        let rows = tile[block_axis];
        let per_row = tile.iter().fold(1i64, |count, &extent| count.saturating_mul(extent)) / rows;
        tile[block_axis] = (terms / per_row).clamp(1, rows);
        let blocks = (rows + tile[block_axis] - 1) / tile[block_axis];
        Tiling { extents: extents.to_vec(), block_axis, way_axis, blocks, tile }
    }

    /// The map's own indices, and whether they are inside it.
    fn locate(&self, b: &Builder, [block, way]: [Id; 2], within: &[Id]) -> (Vec<Id>, Option<Id>) {
        let mut inside = None;
        let mut locate = |axis: usize| {
            let (mut index, mut reach) = (b.val(within[axis]), self.tile[axis]);
            if axis == self.block_axis {
                (index, reach) = (b.val(block) * reach + index, reach * self.blocks);
            }
            if axis == self.way_axis {
                (index, reach) = (index * WAYS + b.val(way), reach * WAYS);
            }
            if reach > self.extents[axis] {
                let below = index.lt(self.extents[axis]);
                inside = Some(inside.map_or(below, |inside| below & b.val(inside)).id);
            }
            index.id
        };
        ((0..within.len()).map(&mut locate).collect(), inside)
    }
}

/// Gives each tile its own copy of the `private` outputs, and then adds the copies up.
fn privatise(
    b: &Builder,
    map: &Step,
    operands: &[Id],
    tiling: &Tiling,
    private: &[usize],
) -> Vec<Id> {
    let starts = &operands[map.carries()];
    let tiles = b.index((tiling.blocks * WAYS) as usize);
    let mut targets = starts.to_vec();
    for &k in private {
        targets[k] =
            b.fill((tiles * b.val(b.length(starts[k]))).id, b.constant(b.ty(starts[k]).element, 0));
    }
    let outer = Scope::new(b);
    let (block, way) = (outer.bind(b.int(tiling.blocks)), outer.bind(b.int(WAYS)));
    let targets = outer.bind_all(&targets);
    let mut sums = targets.clone();
    for &k in private {
        let empty = outer.number(b.ty(starts[k]).element, -0.0);
        sums[k] = outer.fill(outer.import(b.length(starts[k])), empty);
    }

    let inner = Scope::new(&outer);
    let within: Vec<Id> = tiling.tile.iter().map(|&extent| inner.bind(outer.int(extent))).collect();
    let sums = inner.bind_all(&sums);
    let (indices, inside) =
        tiling.locate(&inner, [inner.import(block), inner.import(way)], &within);
    let args = [indices, sums, inner.import_all(&outer.import_all(&operands[map.carries().end..]))]
        .concat();
    let results = match inside {
        None => inner.inline(&map.bodies[0], &args),
        Some(inside) => inner.step(guarded(map), &[&[inside], &args[..]].concat()),
    };
    let mut results = inner.close(StepKind::Map(map.axes()), &results);

    for &k in private {
        let len = outer.length(results[k]);
        let offset = (outer.val(block) * WAYS + outer.val(way)) * outer.val(len);
        results[k] =
            outer.transfer(Write::Put, [targets[k], offset.id], [results[k], outer.int(0)], len);
    }
    let mut results = outer.close(StepKind::Map(2), &results);
    for &k in private {
        let (partials, len) = (b.val(results[k]), b.val(b.length(starts[k])));
        results[k] = b.map(&[len.id], starts[k], |scope, element, total| {
            let [partials, len, tiles] = [partials, len, tiles].map(|value| value.within(scope));
            total.with(scope.map(&[tiles.id], total.id, |scope, tile, total| {
                let [partials, len, element] =
                    [partials, len, element[0]].map(|value| value.within(scope));
                total.write(Write::Add, element, partials.load(tile[0] * len + element))
            }))
        });
    }
    results
}

/// A branch that runs one instance of `map`, or leaves its carries as they are.
fn guarded(map: &Step) -> Step {
    let body = &map.bodies[0];
    let arm = |runs: bool| -> Arc<Function> {
        let b = Builder::new();
        b.param(arbelos_ir::Type::BOOL);
        let args = b.params(body.params());
        b.finish(&if runs { b.inline(body, &args) } else { args[map.carries()].to_vec() })
    };
    Step { kind: StepKind::Branch, bodies: vec![arm(true), arm(false)] }
}
