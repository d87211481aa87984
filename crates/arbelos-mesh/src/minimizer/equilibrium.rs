//! A minimum of a scene's energy as a step of a traced function.
//!
//! The step's argument is the vector `z` of the targets' and the inputs' flattened values. Its
//! derivative follows from the implicit function theorem, and needs two more kinds of step: a solve
//! with the exact Hessian, and a derivative of the gradient along some directions. Both are linear
//! and symmetric in their last argument, so each is its own transpose. Their derivatives in `z` are
//! again of these kinds, which gives every order. A last kind keeps the unknowns that stay at their start.

use std::sync::{Arc, Mutex};

use arbelos_array::tensor::Tensor;
use arbelos_array::{
    Dtype, SolverRule, Spec, TracedArray, Variation, solver, with_tangents, with_transpose,
};
use arbelos_ir::archive::Entry;
use arbelos_ir::sync::lock;
use arbelos_ir::{Buffer, Element, Error, ErrorKind, Poll, Result, fail};
use arbelos_sparse::is_finite;
use arbelos_sparse::nodal::noise;

use super::{Hooks, MinimizeOptions, Minimizer, Shaped, check_count};
use crate::assemble::Target;
use crate::formula::{Source, State};
use crate::scene::Scene;
use crate::solve::{Purpose, SolveOptions};

/// The relative residual that a derivative's solve aims for, and the one that it makes do with.
const RTOLS: [f64; 2] = [1e-10, 1e-6];
/// The same for an arbitrary right-hand side, which only a singular Hessian cannot meet.
const PROBE_RTOLS: [f64; 2] = [1e-6, 1e-5];

/// A minimizer on a private copy of the scene.
struct Worker {
    own: Minimizer,
    /// The `z` that the scene holds, if that is known.
    held: Option<Vec<u64>>,
    /// Whether the Hessian there has been found not to be singular.
    is_regular: bool,
}

pub(super) struct Model {
    origin: Scene,
    pub state: Arc<State>,
    /// The targets, and then the inputs.
    pub variables: Vec<Target>,
    targets: usize,
    /// They keep the variables from being freed.
    arrays: Vec<TracedArray>,
    fixed: Vec<Option<Shaped<bool>>>,
    /// The number of the targets' flattened values.
    unknowns: usize,
    options: (MinimizeOptions, bool),
    hooks: Hooks,
    idle: Mutex<Vec<Worker>>,
}

/// A minimum as a function of its start and of some data. The other data is as it was when this was made.
pub struct Equilibrium(Arc<Model>);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// From `z` to the targets at a minimum.
    Minimum,
    /// From `z` and a right-hand side to the solution on the free unknowns, which must be unique.
    Solve,
    /// Its transpose. Any solution will do: if there is one, the result does not depend on which
    /// minimum was found.
    Adjoint,
    /// From `z` and a vector to its entries at the unknowns that are fixed or that no energy reads.
    Held,
    /// From `z` and some directions to the derivative of the gradient in all of `z` along them.
    Product,
}

#[derive(Clone)]
struct Operation(Arc<Model>, Kind);

impl Minimizer {
    /// The minimum as a function of its start and of the data `inputs`. Unless it `leaves_saddles`,
    /// any stationary point will do.
    pub fn equilibrium(
        &self,
        inputs: &[TracedArray],
        (options, leaves_saddles): (MinimizeOptions, bool),
        hooks: Hooks,
    ) -> Result<Equilibrium> {
        options.check()?;
        let arrays = [&self.arrays[..], inputs].concat();
        let (numbers, mut state) = (self.scene.inputs(&arrays)?, State::clone(&self.scene.state()));
        for &number in &numbers {
            let (data, set) = (&state.data[number], &state.sets[state.data[number].primitive]);
            if set.is_dynamic && hooks.update.is_some() {
                fail!(
                    Value,
                    "the attribute '{}' belongs to the dynamic primitive {}, whose count the hook may \
                     change.\nMake it an attribute of a primitive that stays, and join it.",
                    data.name,
                    set.name
                );
            }
            state.data[number].epoch = set.epoch;
            state.put(number, &vec![0.0; state.data_spec(number).size()])?;
        }
        for energy in state.enabled() {
            let is_left_out = |&&data: &&usize| {
                energy.formula.sources.contains(&Source::Data(data))
                    && energy.targets.as_ref().is_some_and(|own| !own.contains(&data))
            };
            if let Some(&data) = self.targets.iter().find(is_left_out) {
                fail!(
                    Value,
                    "the energy {} reads the target '{}' but is not differentiated in it, so the forces \
                     are not those of one energy.\nAdd it without `targets`.",
                    energy.name,
                    state.data[data].name
                );
            }
        }
        Ok(Equilibrium(Arc::new(Model {
            origin: self.scene.clone(),
            variables: Target::all(&state, &numbers)?,
            targets: self.targets.len(),
            arrays,
            fixed: self.fixed.clone(),
            unknowns: self.free(&state)?.len(),
            state: state.into(),
            options: (options, leaves_saddles),
            hooks,
            idle: Mutex::default(),
        })))
    }
}

impl Equilibrium {
    /// Records it in the open trace. `start` has a value for each target, and `values` one for each input.
    pub fn record(&self, start: &[Tensor], values: &[Tensor]) -> Result<Vec<Tensor>> {
        let Model { state, variables, targets, .. } = &*self.0;
        check_count("the start", start.len(), *targets)?;
        if values.len() != variables.len() - targets {
            let (expected, given) = (variables.len() - targets, values.len());
            fail!(Signature, "the function takes the values of {expected} inputs, not {given}");
        }
        let flat = |(variable, given): (&Target, &Tensor)| {
            let values = state.argument(variable.data, given)?.cast(Dtype::F64);
            Ok(values.with_shape(&[variable.range().len()]))
        };
        let parts: Vec<Tensor> =
            variables.iter().zip(start.iter().chain(values)).map(flat).collect::<Result<_>>()?;
        let x =
            Operation(self.0.clone(), Kind::Minimum).record(&[Tensor::concatenate(&parts, 0)])?;
        let part =
            |target: &Target| x.at(target.range()).with_shape(&state.data_spec(target.data).shape);
        Ok(variables[..*targets].iter().map(part).collect())
    }
}

impl Model {
    pub(super) fn len(&self) -> usize {
        self.variables.last().map_or(0, |last| last.range().end)
    }

    fn worker(&self) -> Worker {
        let numbers: Vec<usize> = self.variables.iter().map(|variable| variable.data).collect();
        let (targets, inputs) = numbers.split_at(self.targets);
        let mut own = Minimizer::of(
            self.origin.fork(self.state.clone()),
            targets.to_vec(),
            self.arrays.clone(),
        );
        (own.origin, own.inputs, own.fixed) =
            (Some(self.origin.clone()), inputs.to_vec(), self.fixed.clone());
        Worker { own, held: None, is_regular: false }
    }

    fn run(
        &self,
        Worker { own, held, is_regular }: &mut Worker,
        kind: Kind,
        args: &[&[f64]],
        poll: Poll,
    ) -> Result<Vec<f64>> {
        let (z, rest) = (bytemuck::cast_slice::<f64, u64>(args[0]), &args[1..]);
        // The result must not depend on what this worker has done before.
        own.solver.forget();
        if held.take().is_none_or(|held| held != z || kind == Kind::Minimum) {
            *is_regular = false;
            own.scene.set_state(self.state.clone());
            own.assign(args[0])?;
            if kind == Kind::Minimum {
                own.descend(self.options, &self.hooks, poll)?;
                return own.values();
            }
            own.update(&self.hooks)?;
        }
        *held = Some(z.to_vec());
        match kind {
            Kind::Solve | Kind::Adjoint if !is_finite(rest[0]) => Ok(vec![f64::NAN; self.unknowns]),
            Kind::Solve | Kind::Adjoint => {
                let found = solve(own, rest[0], RTOLS, poll)?;
                if kind == Kind::Solve && !*is_regular {
                    solve(own, &noise(self.unknowns), PROBE_RTOLS, poll)?;
                    *is_regular = true;
                }
                Ok(found)
            }
            Kind::Held => {
                let state = own.assembled(true, poll)?;
                let is_touched = own.system.unknowns.flattened(&own.system.touched(&state));
                let moves = own.free(&state)?.into_iter().zip(is_touched).map(|(a, b)| a && b);
                Ok(moves.zip(rest[0]).map(|(moves, &x)| if moves { 0.0 } else { x }).collect())
            }
            _ => self.product(own, rest, poll),
        }
    }
}

/// A solve with the exact Hessian.
fn solve(own: &mut Minimizer, rhs: &[f64], rtols: [f64; 2], poll: Poll) -> Result<Vec<f64>> {
    let options = SolveOptions { rtol: rtols[0], exact: true, ..Default::default() };
    let found = own.flat_solve((options, Purpose::Derivative(rtols[1])), [Some(rhs), None], poll);
    found.map_err(|error| match error.kind() {
        ErrorKind::Solver => Error::new(
            error.kind(),
            "the equilibrium has no derivative: its Hessian is singular, so it is not unique.\n\
             Hold every motion by inertia or by fixing instances.",
        ),
        _ => error,
    })
}

impl Operation {
    fn record(&self, args: &[Tensor]) -> Result<Tensor> {
        let (name, len) = match self.1 {
            Kind::Minimum => ("equilibrium", self.0.unknowns),
            Kind::Solve => ("equilibrium_solve", self.0.unknowns),
            Kind::Adjoint => ("equilibrium_adjoint", self.0.unknowns),
            Kind::Held => ("equilibrium_held", self.0.unknowns),
            Kind::Product => ("equilibrium_product", self.0.len()),
        };
        let rule: Arc<dyn SolverRule> = Arc::new(self.clone());
        let native = |args: &[Tensor]| {
            solver(name.into(), args, &[Spec::new(&[len], Dtype::F64)], rule.clone())
        };
        let whole = |args: &[Tensor]| with_tangents(name, args, native, rule.clone());
        let (fixed, linear) = args.split_at(args.len() - 1);
        let body = |fixed: &[Tensor], linear: &[Tensor]| whole(&[fixed, linear].concat());
        let mut results = match self.1 {
            Kind::Minimum => whole(args)?,
            _ => with_transpose(name, [fixed, linear], body, rule.clone())?,
        };
        Ok(results.remove(0))
    }

    fn apply(&self, kind: Kind, z: &Tensor, rest: &[&Tensor]) -> Result<Tensor> {
        let args: Vec<Tensor> = [z].iter().chain(rest).map(|&each| each.clone()).collect();
        Operation(self.0.clone(), kind).record(&args)
    }
}

impl Entry for Operation {
    fn save(&self) -> Result<u32> {
        fail!(
            File,
            "an equilibrium or a time step of a scene cannot be saved.\n\
             Pickle the scene and its minimizer, and make the function again from those."
        )
    }
}

impl SolverRule for Operation {
    fn run(&self, args: Vec<Buffer>, poll: Poll) -> Result<Vec<Buffer<'static>>> {
        let args: Vec<Vec<f64>> =
            args.iter().map(|arg| arg.iter().map(f64::from_bits).collect()).collect();
        let idle = lock(&self.0.idle).pop();
        let mut worker = idle.unwrap_or_else(|| self.0.worker());
        let found =
            self.0.run(&mut worker, self.1, &Vec::from_iter(args.iter().map(Vec::as_slice)), poll);
        lock(&self.0.idle).push(worker);
        Ok(vec![Buffer::collect(Element::F64, found?.into_iter().map(f64::to_bits))])
    }

    fn tangents(
        self: Arc<Self>,
        Variation { args, results, tangents }: Variation,
    ) -> Result<Vec<Tensor>> {
        let (z, n, len) = (&args[0], self.0.unknowns, self.0.len());
        let joined =
            |x: &Tensor, all: &Tensor| Tensor::concatenate(&[x.clone(), all.at(n..len)], 0);
        let sum = |terms: Vec<Tensor>, len| {
            terms.into_iter().reduce(|a, b| a + b).unwrap_or_else(|| Tensor::zeros(&[len]))
        };
        let mut terms = Vec::new();
        let tangent = match (self.1, &tangents[0]) {
            (Kind::Minimum, None) => sum(terms, n),
            (Kind::Minimum, Some(dz)) => {
                let z = joined(&results[0], z);
                let given = self.apply(Kind::Held, &z, &[&dz.at(0..n)])?;
                let push = self.apply(Kind::Product, &z, &[&joined(&given, dz)])?;
                given - self.apply(Kind::Solve, &z, &[&push.at(0..n)])?
            }
            (Kind::Held, _) => {
                self.apply(Kind::Held, z, &[&sum(Vec::from_iter(tangents[1].clone()), n)])?
            }
            (Kind::Solve | Kind::Adjoint, dz) => {
                if let Some(dz) = dz {
                    let solution = joined(&results[0], &Tensor::zeros(&[len]));
                    terms.push(-self.apply(Kind::Product, z, &[&solution, dz])?.at(0..n));
                }
                terms.extend(tangents[1].clone());
                self.apply(self.1, z, &[&sum(terms, n)])?
            }
            (Kind::Product, _) => {
                for (k, tangent) in tangents.iter().enumerate() {
                    let others =
                        (1..args.len()).filter(|&other| other != k).map(|other| &args[other]);
                    if let Some(tangent) = tangent {
                        terms.push(self.apply(
                            Kind::Product,
                            z,
                            &Vec::from_iter(others.chain([tangent])),
                        )?);
                    }
                }
                sum(terms, len)
            }
        };
        Ok(vec![tangent])
    }

    fn transpose(self: Arc<Self>, fixed: &[Tensor], cotangents: &[Tensor]) -> Result<Vec<Tensor>> {
        let kind = match self.1 {
            Kind::Solve => Kind::Adjoint,
            Kind::Adjoint => Kind::Solve,
            symmetric => symmetric,
        };
        Ok(vec![Operation(self.0.clone(), kind).record(&[fixed, cotangents].concat())?])
    }
}
