//! A scene's energy as a function of some of its data.

use std::sync::Arc;
use std::time::Instant;

use arbelos_array::{Spec, TracedArray, display_shape};
use arbelos_ir::{Poll, Result, fail};
use arbelos_sparse::Csr;

use crate::assemble::{NonFinite, System, not_finite};
use crate::formula::{Run, State};
use crate::scene::Scene;
use crate::solve::{SolveMethod, SolveOptions, Solver};

/// What the latest assembly and the latest solve took.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct StepStatistics {
    /// The scalars in the targets.
    pub unknowns: usize,
    /// The blocks that are stored, which are those on and above the diagonal.
    pub blocks: usize,
    /// The assemblies so far.
    pub assemblies: usize,
    /// The kernels that have been compiled so far.
    pub compilations: usize,
    /// The instances whose sparse structure the assembly had to find.
    pub restructured: usize,
    /// The time that this took.
    pub structure_seconds: f64,
    /// The time of the assembly, with its structure and its compilation.
    pub assembly_seconds: f64,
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
    targets: Vec<usize>,
    fixed: Vec<Option<Shaped<bool>>>,
    system: System,
    /// The version of the scene that the system holds.
    assembled: Option<u64>,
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
        let (scene, targets) = (scene.clone(), scene.targets(targets)?);
        if !fixed.is_empty() {
            check_count("fixed", fixed.len(), targets.len())?;
        }
        let (system, assembled, solver, statistics) = Default::default();
        let curvature = Ok(());
        let minimizer =
            Minimizer { scene, targets, fixed, system, assembled, curvature, solver, statistics };
        minimizer.check_masks(&minimizer.scene.state())?;
        Ok(minimizer)
    }

    fn check_masks(&self, state: &State) -> Result<()> {
        for (mask, &data) in self.fixed.iter().zip(&self.targets) {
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
        let mut enabled = state.energies.iter().filter(|energy| energy.is_enabled);
        enabled.try_for_each(|energy| run.prepare(&energy.formula, poll))?;
        Ok(run)
    }

    /// The sum of the energies that are enabled. It assembles nothing.
    pub fn energy(&mut self, poll: Poll) -> Result<f64> {
        let state = self.scene.state();
        let (run, mut total) = (self.run(&state, poll)?, 0.0);
        for energy in state.energies.iter().filter(|energy| energy.is_enabled) {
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
        self.current(poll)?;
        self.curvature.clone()
    }

    /// The scene's state, which has been assembled.
    fn current(&mut self, poll: Poll) -> Result<Arc<State>> {
        let (state, start) = (self.scene.state(), Instant::now());
        if self.assembled == Some(state.version) {
            return Ok(state);
        }
        self.assembled = None;
        let run = self.run(&state, poll)?;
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
        self.assembled = Some(state.version);
        Ok(state)
    }

    fn shaped(&self, state: &State, vector: &[f64]) -> Vec<Shaped<f64>> {
        let shaped =
            |(values, &data)| Shaped { shape: state.data_spec(data).shape.to_vec(), values };
        self.system.unknowns.split(vector).into_iter().zip(&self.targets).map(shaped).collect()
    }

    /// One array for each target. Fixed unknowns have their entries too.
    pub fn gradient(&mut self, poll: Poll) -> Result<Vec<Shaped<f64>>> {
        let state = self.current(poll)?;
        Ok(self.shaped(&state, &self.system.gradient()?))
    }

    /// Both halves, over the targets' flattened values. Fixed unknowns have their entries too.
    pub fn hessian(&mut self, poll: Poll) -> Result<Csr> {
        self.current(poll)?;
        self.curvature.clone()?;
        self.system.hessian()
    }

    /// A right-hand side in the system's order.
    fn placed(&self, state: &State, rhs: &[Shaped<f64>]) -> Result<Vec<f64>> {
        check_count("rhs", rhs.len(), self.targets.len())?;
        let (unknowns, mut vector) = (&self.system.unknowns, vec![0.0; self.system.unknowns.len()]);
        for (given, target) in rhs.iter().zip(&unknowns.targets) {
            let (Spec { shape, .. }, name) =
                (state.data_spec(target.data), &state.data[target.data].name);
            if given.shape[..] != shape[..] || given.values.len() != target.range().len() {
                let (shape, given) = (display_shape(&shape), display_shape(&given.shape));
                fail!(
                    Signature,
                    "the target '{name}' has the shape {shape}, but its rhs has {given}"
                );
            }
            if !given.values.iter().all(|value| value.is_finite()) {
                fail!(NonFinite, "the rhs of the target '{name}' is not finite");
            }
            for (&at, &value) in unknowns.positions[target.range()].iter().zip(&given.values) {
                vector[at as usize] = value;
            }
        }
        Ok(vector)
    }

    /// For each position, whether it may move.
    fn free(&self, state: &State) -> Result<Vec<bool>> {
        self.check_masks(state)?;
        let (unknowns, mut is_free) =
            (&self.system.unknowns, vec![true; self.system.unknowns.len()]);
        for (mask, target) in self.fixed.iter().zip(&unknowns.targets) {
            let Some(mask) = mask else { continue };
            let positions = &unknowns.positions[target.range()];
            let covered = positions.chunks((positions.len() / mask.values.len().max(1)).max(1));
            for (positions, _) in covered.zip(&mask.values).filter(|each| *each.1) {
                positions.iter().for_each(|&at| is_free[at as usize] = false);
            }
        }
        Ok(is_free)
    }

    /// The solution of `H dx = g`, or of `H dx = rhs`, as one array for each target.
    pub fn solve(
        &mut self,
        options: SolveOptions,
        rhs: Option<&[Shaped<f64>]>,
        poll: Poll,
    ) -> Result<Vec<Shaped<f64>>> {
        if !(options.rtol > 0.0 && options.rtol.is_finite()) {
            fail!(Value, "rtol must be positive and finite, not {}", options.rtol);
        }
        let state = self.current(poll)?;
        self.curvature.clone()?;
        let start = Instant::now();
        if options.method == SolveMethod::Cholesky {
            self.system.download()?;
        }
        let rhs = rhs.map_or_else(|| self.system.gradient(), |rhs| self.placed(&state, rhs))?;
        let (is_free, on) = (self.free(&state)?, (&self.system, &*state, self.scene.backend()));
        let step = self.solver.solve(on, (rhs, is_free), options, poll);
        self.statistics.iterations = self.solver.progress.iterations;
        self.statistics.residual = self.solver.progress.residual;
        self.statistics.solve_seconds = start.elapsed().as_secs_f64();
        Ok(self.shaped(&state, &step?))
    }

    /// What the latest assembly and the latest solve took.
    pub fn statistics(&self) -> StepStatistics {
        self.statistics
    }
}
