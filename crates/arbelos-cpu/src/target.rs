//! What the planner needs to know of the processor: which maps deserve lanes and threads.

use arbelos_ir::{Fault, Function, Id, Node, Result, Step, StepKind};
use arbelos_plan::{InnerMaps, Target};

use crate::InstructionSet;
use crate::lanes::{LaneAxis, prefers_inner_lanes};
use crate::map::{MIN_THREADED_WORK, Map};
use crate::point::Point;

/// A smaller map is a loop in the kernel around it. So is one that is too small for threads, unless
/// it makes a long array, its failures should name their instance, or it has lanes only by itself.
const MIN_MAP_WORK: f64 = 2000.0;
/// A larger body gains nothing from sharing a kernel.
const MAX_INNER_SIZE: u64 = 1000;
const MIN_MAP_INSTANCES: f64 = 4.0;
const MAX_PARTIAL_SUMS: f64 = 8.0;
/// Inner maps larger than this gain more from their own lanes than from the outer map's.
const MAX_INNER_INSTANCES: f64 = 16384.0;

pub(crate) struct Processor(pub InstructionSet);

fn is_mostly_maps(body: &Function, inner: InnerMaps) -> bool {
    2.0 * inner.work > body.cost().work
}

/// Whether `f` checks anything but indices.
fn has_check(f: &Function) -> bool {
    f.ids().any(|id| matches!(f.node(id), Node::Check(fault, _) if fault != Fault::Index))
}

/// Whether a map is the few partial sums of a run of traced length. Its work is only a bound, and
/// it has too few instances for threads.
fn is_open_sum(instances: f64, body: &Function) -> bool {
    let is_open = |(step, operands): (&Step, &[Id])| {
        matches!(step.kind, StepKind::For) && body.count(operands[0]).is_none()
    };
    instances <= MAX_PARTIAL_SUMS && body.cost().depth == 1 && body.steps().any(is_open)
}

impl Target for Processor {
    type Kernel = Point;
    type Map = Map;
    const MAX_LOCAL_LEN: usize = 4096;
    const KEEPS_ARGUMENTS: bool = true;

    fn is_wide(&self, f: &Function, id: Id, step: &Step) -> bool {
        let instances = f.iterations(step, f.operands(id));
        let is_long = |&start: &Id| {
            matches!(f.node(start), Node::Fill(_))
                && f.ty(start).fixed_len().is_none_or(|len| len > Self::MAX_LOCAL_LEN)
        };
        let (body, work) = (&step.bodies[0], f.work(id));
        (instances >= MIN_MAP_INSTANCES || body.cost().has_solver)
            && work >= MIN_MAP_WORK
            && (work >= MIN_THREADED_WORK && !is_open_sum(instances, body)
                || f.operands(id)[step.carries()].iter().any(is_long)
                || body.cost().has_solver
                || body.cost().has_opaque
                || has_check(body)
                || body.cost().size > MAX_INNER_SIZE
                || LaneAxis::of(f, step, f.operands(id), self.0.lanes()).is_none()
                    && !prefers_inner_lanes(body))
    }

    fn absorbs(&self, instances: f64, body: &Function, inner: InnerMaps) -> bool {
        !is_mostly_maps(body, inner) || (instances >= 8.0 && inner.widest <= MAX_INNER_INSTANCES)
    }

    fn shares(&self, instances: f64, body: &Function, inner: InnerMaps) -> bool {
        // Threads that go to the inner maps work on one instance's arrays, and so need less memory.
        let is_threaded_within = is_mostly_maps(body, inner) && inner.heaviest >= MIN_THREADED_WORK;
        instances * body.cost().work >= MIN_THREADED_WORK
            && (body.cost().has_opaque || !is_threaded_within)
    }

    fn kernel(&mut self, f: &Function) -> Result<Option<Point>> {
        Point::new(f, self.0)
    }

    fn map(&mut self, f: &Function, id: Id, step: &Step) -> Result<Option<Map>> {
        Map::new(f, step, f.operands(id), self.0)
    }
}
