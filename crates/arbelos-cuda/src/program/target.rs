//! What the planner needs to know of the GPU.
//!
//! A wide map is a kernel with a thread for each instance. The nodes between two such maps are a
//! kernel of one thread, whose scalars stay on the GPU. The host runs only the steps around wide maps.

use arbelos_ir::{Function, Id, Result, Step, Type};
use arbelos_plan::{InnerMaps, Target};
use arbelos_source::c::cuda::{Instances, KernelSource};
use arbelos_transform::Footprint;

/// A map with less work than this is done before a launch of its own would have started.
const MIN_MAP_WORK: f64 = 2000.0;
/// The host loops over a map of up to this many instances, if each holds a far wider map.
const MAX_HOST_ITERATIONS: f64 = 64.0;

/// The kernels that have been printed, which become one module.
#[derive(Default)]
pub(super) struct Gpu(pub Vec<KernelSource>);

pub(super) struct Launch {
    /// The kernel's position in the module.
    pub number: usize,
    pub axes: usize,
    pub params: Vec<Type>,
}

/// The instances of a map, if they can run side by side.
fn parallel(f: &Function, id: Id, step: &Step) -> Option<Instances> {
    let footprint = Footprint::of(f, step, f.operands(id));
    let is_shared: Vec<bool> =
        (0..step.carries().len()).map(|k| !footprint.is_disjoint(k)).collect();
    // Where instances replace one element, the last must win.
    let has_no_order = (0..is_shared.len()).all(|k| !is_shared[k] || footprint.only_adds(k));
    let extents = f.operands(id)[..step.axes()].iter().map(|&extent| f.count(extent)).collect();
    has_no_order.then_some(Instances { extents, is_shared })
}

impl Gpu {
    fn print(&mut self, f: &Function, instances: &Instances) -> Result<Launch> {
        let number = self.0.len();
        self.0.push(KernelSource::print(&format!("k{number}"), f, instances)?);
        Ok(Launch { number, axes: instances.extents.len(), params: f.params().to_vec() })
    }
}

impl Target for Gpu {
    type Kernel = Launch;
    type Map = Launch;
    const MAX_LOCAL_LEN: usize = 256;
    const KEEPS_ARGUMENTS: bool = false;

    fn is_wide(&self, f: &Function, id: Id, step: &Step) -> bool {
        f.iterations(step, f.operands(id)) > 1.0
            && f.work(id) >= MIN_MAP_WORK
            && parallel(f, id, step).is_some()
    }

    fn absorbs(&self, instances: f64, _: &Function, inner: InnerMaps) -> bool {
        inner.widest <= 256.0 * instances || instances > MAX_HOST_ITERATIONS
    }

    fn kernel(&mut self, f: &Function) -> Result<Option<Launch>> {
        self.print(f, &Instances::default()).map(Some)
    }

    fn map(&mut self, f: &Function, id: Id, step: &Step) -> Result<Option<Launch>> {
        parallel(f, id, step).map(|instances| self.print(&step.bodies[0], &instances)).transpose()
    }
}
