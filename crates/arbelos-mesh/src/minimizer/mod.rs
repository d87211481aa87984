//! A scene's energy as a function of some of its data.

mod differences;
mod equilibrium;
mod factorization;
mod newton;
mod product;
mod scales;
mod stationary;

use std::sync::Arc;
use std::time::Instant;

use arbelos_array::{Shape, TracedArray, display_shape};
use arbelos_cuda::DeviceBuffer;
use arbelos_ir::{Element, Poll, Result, fail};
use arbelos_sparse::{Csr, is_finite};

pub use equilibrium::Equilibrium;
pub use factorization::Factorization;
pub use newton::{Hooks, MinimizeOptions};

use crate::Projection;
use crate::assemble::{NonFinite, System, Target, not_finite};
use crate::formula::{Run, Source, State, blame};
use crate::scene::Scene;
use crate::solve::{Matrix, Progress, Purpose, SolveMethod, SolveOptions, Solver};

/// What the latest assembly and the latest solve took.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct StepStatistics {
    /// The scalars in the targets.
    pub unknowns: usize,
    /// The blocks that are stored, which are those on and above the diagonal.
    pub blocks: usize,
    /// The Hessians that have been assembled so far.
    pub assemblies: usize,
    /// The factorisations so far.
    pub factorizations: usize,
    /// The kernels that have been compiled so far.
    pub compilations: usize,
    /// The instances whose sparse structure the assembly had to find.
    pub restructured: usize,
    /// The time that this took.
    pub structure_seconds: f64,
    /// The time of the assembly, with its structure and its compilation.
    pub assembly_seconds: f64,
    /// The method that finished the solve.
    pub method: SolveMethod,
    /// The iterations of conjugate gradients, or of refinement.
    pub iterations: usize,
    /// The residual's norm, relative to the right-hand side's.
    pub residual: f64,
    /// The time of the solve, without any assembly.
    pub solve_seconds: f64,
}

/// Numbers for each instance of a target, or for each of its scalars.
#[derive(Clone, Debug)]
pub struct Shaped<T> {
    /// The lengths of the axes.
    pub shape: Vec<usize>,
    /// The elements, row-major.
    pub values: Vec<T>,
}

/// The energy, the gradient, the Hessian and the Newton step of a scene, as it is at each call.
pub struct Minimizer {
    scene: Scene,
    /// If `scene` is a private copy, the one that hooks work on.
    origin: Option<Scene>,
    targets: Vec<usize>,
    /// The further data that an equilibrium is a function of.
    inputs: Vec<usize>,
    /// They keep that data from being freed.
    arrays: Vec<TracedArray>,
    fixed: Vec<Option<Shaped<bool>>>,
    system: System,
    /// The version of the scene that the system holds, and whether its Hessian is exact.
    assembled: Option<(u64, bool)>,
    /// Whether its Hessian is finite.
    curvature: Result<()>,
    solver: Solver,
    statistics: StepStatistics,
}

/// A sum whose error does not grow with its length, so that a line search can compare two.
fn pairwise(terms: &[f64]) -> f64 {
    match terms.split_at(terms.len() / 2) {
        (left, right) if left.len() > 8 => pairwise(left) + pairwise(right),
        _ => terms.iter().fold(0.0, |sum, term| sum + term),
    }
}

fn check_count(what: &str, given: usize, targets: usize) -> Result<()> {
    if given != targets {
        fail!(Signature, "{what} needs one entry for each of the {targets} targets, not {given}");
    }
    Ok(())
}

/// The name and the shape of each target.
struct Layout(Vec<(Arc<str>, Shape)>);

impl Layout {
    /// `what` has an array of finite numbers for each target.
    fn flatten(&self, what: &str, arrays: &[Shaped<f64>]) -> Result<Vec<f64>> {
        check_count(what, arrays.len(), self.0.len())?;
        let mut flat = Vec::new();
        for (given, (name, shape)) in arrays.iter().zip(&self.0) {
            if given.shape[..] != shape[..] || given.values.len() != shape.iter().product::<usize>()
            {
                let (shape, given) = (display_shape(shape), display_shape(&given.shape));
                fail!(
                    Signature,
                    "the target '{name}' has the shape {shape}, but its {what} has {given}"
                );
            }
            if !is_finite(&given.values) {
                fail!(NonFinite, "the {what} of the target '{name}' is not finite");
            }
            flat.extend(&given.values);
        }
        Ok(flat)
    }

    fn split(&self, mut flat: &[f64]) -> Vec<Shaped<f64>> {
        let part = |(_, shape): &(Arc<str>, Shape)| {
            let values = flat.split_off(..shape.iter().product::<usize>()).unwrap_or_default();
            Shaped { shape: shape.to_vec(), values: values.to_vec() }
        };
        self.0.iter().map(part).collect()
    }
}

impl Minimizer {
    /// `targets` are data attributes. `fixed` is empty, or has for each target a mask of the instances
    /// or the scalars whose step is zero.
    pub fn new(
        scene: &Scene,
        targets: &[TracedArray],
        fixed: Vec<Option<Shaped<bool>>>,
    ) -> Result<Minimizer> {
        if targets.is_empty() {
            fail!(Value, "a minimizer needs at least one target");
        }
        let mut minimizer = Minimizer::of(scene.clone(), scene.targets(targets)?, targets.to_vec());
        minimizer.set_fixed(fixed)?;
        Ok(minimizer)
    }

    fn of(scene: Scene, targets: Vec<usize>, arrays: Vec<TracedArray>) -> Minimizer {
        let (origin, inputs, fixed, system, assembled, solver, statistics) = Default::default();
        let curvature = Ok(());
        Minimizer {
            scene,
            origin,
            targets,
            inputs,
            arrays,
            fixed,
            system,
            assembled,
            curvature,
            solver,
            statistics,
        }
    }

    /// Replaces the masks that [`new`](Self::new) was given.
    pub fn set_fixed(&mut self, fixed: Vec<Option<Shaped<bool>>>) -> Result<()> {
        if !fixed.is_empty() {
            check_count("fixed", fixed.len(), self.targets.len())?;
        }
        self.check_masks(&self.scene.state(), &fixed)?;
        self.fixed = fixed;
        Ok(())
    }

    fn check_masks(&self, state: &State, fixed: &[Option<Shaped<bool>>]) -> Result<()> {
        for (mask, &data) in fixed.iter().zip(&self.targets) {
            let shape = state.data_spec(data).shape;
            if let Some(mask) = mask
                && !(shape.starts_with(&mask.shape)
                    && mask.values.len() == mask.shape.iter().product::<usize>())
            {
                let (shape, given) = (display_shape(&shape), display_shape(&mask.shape));
                let name = &state.data[data].name;
                fail!(
                    Signature,
                    "the target '{name}' has the shape {shape}, so its mask cannot have the shape {given}"
                );
            }
        }
        Ok(())
    }

    /// A run with what the enabled energies read.
    fn run<'s>(&self, state: &'s State, poll: Poll) -> Result<Run<'s>> {
        let mut run = Run::new(state, self.scene.backend());
        state.enabled().try_for_each(|energy| run.prepare(&energy.formula, poll))?;
        Ok(run)
    }

    /// The sum of the energies that are enabled. It assembles nothing.
    pub fn energy(&mut self, poll: Poll) -> Result<f64> {
        let state = self.scene.state();
        let (run, mut total) = (self.run(&state, poll)?, 0.0);
        for energy in state.enabled() {
            let terms = run.evaluate(&energy.formula, poll)?;
            total += match state.is_on_device {
                true => pairwise(&terms.on_device()?.partial_sums()?),
                false => pairwise(bytemuck::cast_slice(terms.bits()?)),
            };
            if !total.is_finite() {
                return match terms.bits()?.iter().position(|&x| !f64::from_bits(x).is_finite()) {
                    Some(instance) => Err(not_finite(&energy.name, (NonFinite::Energy, instance))),
                    None => fail!(NonFinite, "the sum overflows at the energy {}", energy.name),
                };
            }
        }
        self.statistics.compilations += run.compilations();
        Ok(total)
    }

    /// Puts the gradient and the Hessian into the minimizer's own buffers.
    pub fn assemble(&mut self, poll: Poll) -> Result<()> {
        self.assembled = None;
        self.current(false, poll).map(drop)
    }

    /// The scene's state, which has been assembled with a finite Hessian.
    fn current(&mut self, exact: bool, poll: Poll) -> Result<Arc<State>> {
        let state = self.assembled(exact, poll)?;
        self.curvature.clone().map(|()| state)
    }

    /// The same, where the Hessian need not be finite.
    fn assembled(&mut self, exact: bool, poll: Poll) -> Result<Arc<State>> {
        let (state, start) = (self.scene.state(), Instant::now());
        let exact = exact || state.enabled().all(|energy| energy.projection == Projection::None);
        if self.assembled == Some((state.version, exact)) {
            return Ok(state);
        }
        self.assembled = None;
        let mut run = self.run(&state, poll)?;
        run.is_exact = exact;
        let (statistics, structure) = (&mut self.statistics, Instant::now());
        statistics.restructured = self.system.refresh(&run, &self.targets, poll)?;
        statistics.structure_seconds = structure.elapsed().as_secs_f64();
        self.curvature = self.system.assemble(&run, poll)?;
        statistics.unknowns = self.system.unknowns.len();
        statistics.blocks =
            self.system.matrices().iter().map(|each| each.pattern.columns.len()).sum();
        statistics.assemblies += 1;
        statistics.compilations += run.compilations();
        statistics.assembly_seconds = start.elapsed().as_secs_f64();
        self.assembled = Some((state.version, exact));
        Ok(state)
    }

    fn layout(&self, state: &State) -> Layout {
        let entry = |&data: &usize| (state.data[data].name.clone(), state.data_spec(data).shape);
        Layout(self.targets.iter().map(entry).collect())
    }

    /// The targets' flattened values.
    fn values(&self) -> Result<Vec<f64>> {
        let (state, mut all) = (self.scene.state(), Vec::new());
        for target in Target::all(&state, &self.targets)? {
            let bits = state.data[target.data].values.bits()?.iter().take(target.range().len());
            all.extend(bits.map(|&bits| f64::from_bits(bits)));
        }
        Ok(all)
    }

    fn flat_gradient(&mut self, poll: Poll) -> Result<Vec<f64>> {
        let state = self.scene.state();
        let (run, targets) = (self.run(&state, poll)?, Target::all(&state, &self.targets)?);
        let len = targets.last().map_or(0, |last| last.range().end);
        let (mut total, mut on_device) = (crate::zeros(len)?, None);
        for energy in state.enabled().filter(|energy| energy.formula.count(&state) > 0) {
            let chosen = energy.chosen(&targets);
            let is_ragged =
                |own: &Source| matches!(own, Source::Sum(_)) && own.is_active(&state, &chosen);
            if state.is_on_device && !energy.formula.sources.iter().any(is_ragged) {
                let sums = on_device.map_or_else(|| DeviceBuffer::zeros(Element::F64, len), Ok)?;
                let added = run.add_gradient_on_device((energy, &chosen), sums, poll);
                let on_host = || run.add_gradient((energy, &chosen), &[], &mut total, poll);
                on_device = Some(added.map_err(|error| blame(error, on_host))?);
            } else {
                run.add_gradient((energy, &chosen), &[], &mut total, poll)?;
            }
        }
        if let Some(sums) = on_device {
            total
                .iter_mut()
                .zip(sums.download()?.iter())
                .for_each(|(x, y)| *x += f64::from_bits(y));
        }
        self.statistics.compilations += run.compilations();
        if is_finite(&total) {
            return Ok(total);
        }
        // An assembly finds the instance to blame.
        self.assembled(true, poll)?;
        Ok(self.system.unknowns.flattened(&self.system.gradient()?))
    }

    /// One array for each target. Fixed unknowns have their entries too. It assembles nothing.
    pub fn gradient(&mut self, poll: Poll) -> Result<Vec<Shaped<f64>>> {
        let flat = self.flat_gradient(poll)?;
        Ok(self.layout(&self.scene.state()).split(&flat))
    }

    /// Both halves, over the targets' flattened values. Fixed unknowns have their entries too. If it
    /// is `exact`, nothing is projected.
    pub fn hessian(&mut self, exact: bool, poll: Poll) -> Result<Csr> {
        self.current(exact, poll)?;
        self.system.hessian()
    }

    /// For each of the targets' flattened values, whether it may move.
    fn free(&self, state: &State) -> Result<Vec<bool>> {
        self.check_masks(state, &self.fixed)?;
        let mut is_free = Vec::new();
        for (k, &data) in self.targets.iter().enumerate() {
            let len = state.data_spec(data).size();
            let mask =
                self.fixed.get(k).and_then(Option::as_ref).map_or(&[false][..], |own| &own.values);
            mask.iter().for_each(|&is_fixed| {
                is_free.extend(std::iter::repeat_n(!is_fixed, len / mask.len()))
            });
        }
        Ok(is_free)
    }

    /// The Hessian that has been assembled for this state.
    fn matrix<'m>(&'m mut self, state: &'m State) -> Result<(&'m mut Solver, Matrix<'m>)> {
        let (is_free, backend) =
            (self.system.unknowns.placed(&self.free(state)?), self.scene.backend());
        Ok((
            &mut self.solver,
            Matrix { system: &mut self.system, state, backend, is_free, shift: None },
        ))
    }

    /// A solve in the targets' flattened values. Without a right-hand side it takes the gradient.
    fn flat_solve(
        &mut self,
        how: (SolveOptions, Purpose),
        rhs_and_guess: [Option<&[f64]>; 2],
        poll: Poll,
    ) -> Result<Vec<f64>> {
        let (state, start) = (self.current(how.0.exact, poll)?, Instant::now());
        let [rhs, guess] = rhs_and_guess.map(|given| Some(self.system.unknowns.placed(given?)));
        let rhs = rhs.map_or_else(|| self.system.gradient(), Ok)?;
        let (solver, mut matrix) = self.matrix(&state)?;
        let step = solver.solve(&mut matrix, (rhs, guess), how, poll);
        self.statistics.solve_seconds = start.elapsed().as_secs_f64();
        Ok(self.system.unknowns.flattened(&step?))
    }

    /// The solution of `H dx = g`, or of `H dx = rhs`, as one array for each target. An iteration
    /// starts from `guess`.
    pub fn solve(
        &mut self,
        options: SolveOptions,
        rhs: Option<&[Shaped<f64>]>,
        guess: Option<&[Shaped<f64>]>,
        poll: Poll,
    ) -> Result<Vec<Shaped<f64>>> {
        if !(options.rtol > 0.0 && options.rtol.is_finite()) {
            fail!(Value, "rtol must be positive and finite, not {}", options.rtol);
        }
        let layout = self.layout(&self.scene.state());
        let rhs = rhs.map(|given| layout.flatten("rhs", given)).transpose()?;
        let guess = guess.map(|given| layout.flatten("guess", given)).transpose()?;
        let step =
            self.flat_solve((options, Purpose::User), [rhs.as_deref(), guess.as_deref()], poll)?;
        Ok(layout.split(&step))
    }

    /// What the latest assembly and the latest solve took.
    pub fn statistics(&self) -> StepStatistics {
        let Progress { method, iterations, residual, factorizations } = self.solver.progress;
        StepStatistics { method, iterations, residual, factorizations, ..self.statistics }
    }
}
