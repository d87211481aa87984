//! Which axis of a map, or of the maps inside it, runs across the lanes.

use arbelos_ir::{Function, Id, Node, Step, StepKind, Type};
use arbelos_transform::Footprint;

/// An inner map with this many instances on its last axis fills the widest vector.
const MIN_INNER_LEN: i64 = 8;

/// How a map inside a kernel of one lane is spread over more.
#[derive(Clone, Copy)]
pub(crate) struct LaneAxis {
    pub axis: usize,
    pub width: usize,
    /// Whether the last vector may overlap the one before, in place of a scalar tail.
    pub may_repeat: bool,
}

impl LaneAxis {
    /// The choice for a map of `f`, on a processor with so many `lanes`. The last axis is the one
    /// along which elements are adjacent, if any is.
    pub fn of(f: &Function, map: &Step, operands: &[Id], lanes: usize) -> Option<LaneAxis> {
        if lanes == 1 || prefers_inner_lanes(&map.bodies[0]) {
            return None;
        }
        let footprint = Footprint::of(f, map, operands);
        let along = |axis: usize| {
            let extent = f.count(operands[axis]).unwrap_or(i64::MAX);
            let width = width(extent, lanes)?;
            is_free(&footprint, map, axis).then(|| LaneAxis {
                axis,
                width,
                may_repeat: footprint.is_idempotent(),
            })
        };
        (0..map.axes()).rev().find_map(along)
    }
}

/// Whether instances that differ on `axis` never write the same element, so that it can have lanes.
fn is_free(footprint: &Footprint, map: &Step, axis: usize) -> bool {
    (0..map.carries().len()).all(|output| footprint.separates(output, axis))
}

fn has_free_axis(f: &Function, map: &Step, operands: &[Id]) -> bool {
    let footprint = Footprint::of(f, map, operands);
    (0..map.axes()).any(|axis| is_free(&footprint, map, axis))
}

/// The widest vector that so many instances fill. Only eight lanes have a narrower form.
pub(crate) fn width(extent: i64, lanes: usize) -> Option<usize> {
    [lanes, lanes.min(4)].into_iter().find(|&width| width > 1 && width as i64 <= extent)
}

/// Whether the lanes serve better in the maps inside this body of a map. They do if those are most
/// of its work and each instance has its own stretch of memory, which outer lanes would gather.
pub(crate) fn prefers_inner_lanes(body: &Function) -> bool {
    let (work, has_offset) = inner_maps(body);
    has_offset && 2.0 * work > body.cost().work
}

/// The work in the maps of `f` that can fill the lanes, and whether one of them takes an offset.
fn inner_maps(f: &Function) -> (f64, bool) {
    let (mut work, mut has_offset) = (0.0, false);
    for id in f.ids().filter(|_| f.cost().depth > 0) {
        let Node::Step(index) = f.node(id) else { continue };
        let (step, operands) = (f.step(index), f.operands(id));
        match step.kind {
            StepKind::Map(axes @ 1..)
                if f.count(operands[axes - 1]).is_none_or(|len| len >= MIN_INNER_LEN)
                    && has_free_axis(f, step, operands) =>
            {
                work += f.work(id);
                has_offset |= operands[axes..].iter().any(|&id| f.ty(id) == Type::INDEX);
            }
            StepKind::Map(_) | StepKind::For | StepKind::While => {
                let inner = inner_maps(&step.bodies[0]);
                work += inner.0 * f.iterations(step, operands);
                has_offset |= inner.1;
            }
            _ => {}
        }
    }
    (work, has_offset)
}
