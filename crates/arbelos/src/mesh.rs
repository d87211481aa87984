//! Energies on meshes: write one instance's energy, and get the global Newton step.
//!
//! An attribute is a [`Tensor`] that stands for one instance's row.
//!
//! ```
//! use arbelos::Array;
//! use arbelos::mesh::{Projection, Scene};
//!
//! let scene = Scene::new()?;
//! let (points, springs) = (scene.primitive("points", 3)?, scene.primitive("springs", 2)?);
//! let x = points.attribute("x", [0.0, 0.3, 3.0])?;
//! let ends = springs.connect(&points, [[0i64, 1], [1, 2]])?.join(&x);
//! scene.add_energy(&(ends.at(1) - ends.at(0) - 1.0).square(), Projection::Abs)?;
//!
//! let mut newton = scene.minimizer_with_fixed(&[&x], &[Some([true, false, false].into())])?;
//! let step = newton.solve(Default::default())?[0].to_vec::<f64>()?;
//! assert!((step[1] + 0.7).abs() < 1e-6 && (step[2] - 1.0).abs() < 1e-6);
//! # Ok::<(), arbelos::Error>(())
//! ```

use arbelos_array::TracedArray;
pub use arbelos_array::linalg::rotation;
use arbelos_mesh as inner;
pub use arbelos_mesh::{
    Csr, Equilibrium, Hooks, MinimizeOptions, Projection, SceneFunction, Shaped,
    SolveMethod as Method, SolveOptions, StepStatistics as Statistics, Term,
};

use crate::{Array, Backend, Result, Scalar, Tensor};

fn traced(tensors: &[&Tensor]) -> Result<Vec<TracedArray>> {
    tensors.iter().map(|tensor| tensor.array().cloned()).collect()
}

fn shaped<T: Scalar>(array: &Array) -> Result<Shaped<T>> {
    Ok(Shaped { shape: array.shape().to_vec(), values: array.to_vec()? })
}

fn arrays(all: Vec<Shaped<f64>>) -> Result<Vec<Array>> {
    all.iter().map(|each| Array::new(&each.shape, &each.values)).collect()
}

/// Primitives with attributes, and energies over them. A clone is the same scene.
#[derive(Clone)]
pub struct Scene(inner::Scene);

impl Scene {
    /// An empty scene, on the back end that the environment chooses.
    pub fn new() -> Result<Scene> {
        Scene::on(Backend::from_environment()?)
    }

    /// An empty scene on this back end.
    pub fn on(backend: Backend) -> Result<Scene> {
        inner::Scene::new(backend).map(Scene)
    }

    /// An empty scene on the first CUDA GPU.
    pub fn on_cuda() -> Result<Scene> {
        inner::Scene::on_cuda(Backend::from_environment()?).map(Scene)
    }

    /// A new set of instances.
    pub fn primitive(&self, name: &str, count: usize) -> Result<Primitive> {
        self.0.primitive(name, count, false).map(Primitive)
    }

    /// A set of instances that takes its count from [`Connection::update`].
    pub fn dynamic_primitive(&self, name: &str, count: usize) -> Result<Primitive> {
        self.0.primitive(name, count, true).map(Primitive)
    }

    /// Data with one value for the whole scene.
    pub fn attribute(&self, name: &str, value: impl Into<Array>) -> Result<Tensor> {
        let Array { spec, data } = value.into();
        self.0.attribute(name, &spec, data).map(Tensor::from)
    }

    /// An attribute over the instances of each part in turn. Others connect to its
    /// [`primitive`](Attribute::primitive).
    pub fn union(&self, name: &str, parts: &[&Tensor]) -> Result<Tensor> {
        self.0.union(name, &traced(parts)?).map(Tensor::from)
    }

    /// Adds the sum of a scalar attribute over its instances.
    pub fn add_energy(&self, energy: &Tensor, projection: Projection) -> Result<Term> {
        self.0.add_energy(energy.array()?, projection, None, None)
    }

    /// Adds an energy that is differentiated in `targets` alone.
    pub fn add_energy_in(
        &self,
        energy: &Tensor,
        projection: Projection,
        targets: &[&Tensor],
    ) -> Result<Term> {
        self.0.add_energy(energy.array()?, projection, Some(&traced(targets)?), None)
    }

    /// The total energy, or `attribute` at all instances, as array code in the data `inputs`.
    pub fn function(
        &self,
        inputs: &[&Tensor],
        attribute: Option<&Tensor>,
    ) -> Result<SceneFunction> {
        self.0.function(&traced(inputs)?, attribute.map(Tensor::array).transpose()?)
    }

    /// The scene's energy as a function of these data attributes.
    pub fn minimizer(&self, targets: &[&Tensor]) -> Result<Minimizer> {
        self.minimizer_with_fixed(targets, &[])
    }

    /// `fixed` has, for each target, a mask of the instances or the components whose step is zero.
    pub fn minimizer_with_fixed(
        &self,
        targets: &[&Tensor],
        fixed: &[Option<Array>],
    ) -> Result<Minimizer> {
        let fixed = fixed.iter().map(|mask| mask.as_ref().map(shaped).transpose());
        inner::Minimizer::new(&self.0, &traced(targets)?, fixed.collect::<Result<_>>()?)
            .map(Minimizer)
    }
}

/// A set of instances, such as the vertices or the tetrahedra of a mesh.
#[derive(Clone, PartialEq)]
pub struct Primitive(inner::Primitive);

impl Primitive {
    /// The number of instances.
    pub fn count(&self) -> usize {
        self.0.count()
    }

    /// Data with a row for each instance.
    pub fn attribute(&self, name: &str, value: impl Into<Array>) -> Result<Tensor> {
        let Array { spec, data } = value.into();
        self.0.attribute(name, &spec, data).map(Tensor::from)
    }

    /// Connects each instance to a row of `indices`, which number the instances of `target`.
    pub fn connect(&self, target: &Primitive, indices: impl Into<Array>) -> Result<Connection> {
        let indices = indices.into();
        self.0.connect(&target.0, indices.shape(), &indices.to_vec()?, None).map(Connection)
    }

    /// Connects instance `k` to `indices[offsets[k]..offsets[k + 1]]`.
    pub fn connect_ragged(
        &self,
        target: &Primitive,
        indices: &[i64],
        offsets: &[i64],
    ) -> Result<Connection> {
        self.0.connect(&target.0, &[indices.len()], indices, Some(offsets)).map(Connection)
    }
}

/// For each instance of one primitive, some instances of another.
#[derive(Clone)]
pub struct Connection(inner::Connection);

impl Connection {
    /// The attribute at the connected instances, along a new first axis.
    #[track_caller]
    pub fn join(&self, attribute: &Tensor) -> Tensor {
        attribute.then(|array| self.0.join(array))
    }

    /// The sum of the attribute over the connected instances.
    #[track_caller]
    pub fn sum(&self, attribute: &Tensor) -> Tensor {
        attribute.then(|array| self.0.sum(array))
    }

    /// The mean of the attribute over the connected instances, or zero if there are none.
    #[track_caller]
    pub fn mean(&self, attribute: &Tensor) -> Tensor {
        attribute.then(|array| self.0.mean(array))
    }

    /// Replaces the indices, and with them the count of a dynamic primitive.
    pub fn update(&self, indices: impl Into<Array>) -> Result<()> {
        let indices = indices.into();
        self.0.update(indices.shape(), &indices.to_vec()?, None)
    }

    /// As [`update`](Self::update), where the arity varies.
    pub fn update_ragged(&self, indices: &[i64], offsets: &[i64]) -> Result<()> {
        self.0.update(&[indices.len()], indices, Some(offsets))
    }
}

/// What a tensor can do if it is an attribute of a scene.
pub trait Attribute {
    /// The values of a data attribute.
    fn value(&self) -> Result<Array>;

    /// Gives a data attribute new values. Nothing is compiled again.
    fn assign(&self, value: impl Into<Array>) -> Result<()>;

    /// The values of any attribute at all instances.
    fn compute(&self) -> Result<Array>;

    /// The primitive of an attribute, or `None` if it has one value for the whole scene.
    fn primitive(&self) -> Result<Option<Primitive>>;
}

impl Attribute for Tensor {
    fn value(&self) -> Result<Array> {
        inner::Attribute::of(self.array()?)?.value().map(|(spec, data)| Array { spec, data })
    }

    fn assign(&self, value: impl Into<Array>) -> Result<()> {
        let Array { spec, data } = value.into();
        inner::Attribute::of(self.array()?)?.assign(&spec.shape, data)
    }

    fn compute(&self) -> Result<Array> {
        let (spec, data) = inner::Attribute::of(self.array()?)?.compute(&|| Ok(()))?;
        Ok(Array { spec, data })
    }

    fn primitive(&self) -> Result<Option<Primitive>> {
        Ok(inner::Attribute::of(self.array()?)?.primitive().map(Primitive))
    }
}

/// The factors of a Hessian. They stay valid when the scene changes.
pub struct Factorization(inner::Factorization);

impl Factorization {
    /// The solution of `H dx = rhs`, as one array for each target.
    pub fn solve(&self, rhs: &[Array]) -> Result<Vec<Array>> {
        arrays(self.0.solve(&rhs.iter().map(shaped).collect::<Result<Vec<_>>>()?)?)
    }
}

/// Each call sees the scene as it then is, and assembles if it has changed.
pub struct Minimizer(inner::Minimizer);

impl Minimizer {
    /// The sum of the terms that are enabled. This needs no assembly.
    pub fn energy(&mut self) -> Result<f64> {
        self.0.energy(&|| Ok(()))
    }

    /// Puts the gradient and the Hessian into the minimizer's own buffers.
    pub fn assemble(&mut self) -> Result<()> {
        self.0.assemble(&|| Ok(()))
    }

    /// One array for each target, shaped like its value. Fixed unknowns have their entries too.
    pub fn gradient(&mut self) -> Result<Vec<Array>> {
        arrays(self.0.gradient(&|| Ok(()))?)
    }

    /// Both halves, over the targets' flattened values. Fixed unknowns have their entries too.
    pub fn hessian(&mut self) -> Result<Csr> {
        self.0.hessian(false, &|| Ok(()))
    }

    /// The same without projection, so that it may be indefinite.
    pub fn exact_hessian(&mut self) -> Result<Csr> {
        self.0.hessian(true, &|| Ok(()))
    }

    /// Replaces the masks of [`Scene::minimizer_with_fixed`].
    pub fn set_fixed(&mut self, fixed: &[Option<Array>]) -> Result<()> {
        let fixed = fixed.iter().map(|mask| mask.as_ref().map(shaped).transpose());
        self.0.set_fixed(fixed.collect::<Result<_>>()?)
    }

    /// The solution of `H dx = g`, as one array for each target.
    pub fn solve(&mut self, options: SolveOptions) -> Result<Vec<Array>> {
        arrays(self.0.solve(options, None, None, &|| Ok(()))?)
    }

    /// The solution of `H dx = rhs`.
    pub fn solve_for(&mut self, rhs: &[Array], options: SolveOptions) -> Result<Vec<Array>> {
        let rhs = rhs.iter().map(shaped).collect::<Result<Vec<_>>>()?;
        arrays(self.0.solve(options, Some(&rhs), None, &|| Ok(()))?)
    }

    /// The solution of `H dx = g`, by an iteration that starts from `guess`.
    pub fn solve_from(&mut self, guess: &[Array], options: SolveOptions) -> Result<Vec<Array>> {
        let guess = guess.iter().map(shaped).collect::<Result<Vec<_>>>()?;
        arrays(self.0.solve(options, None, Some(&guess), &|| Ok(()))?)
    }

    /// The factors of the present Hessian. If it is `exact` it is not projected.
    pub fn factorize(&mut self, exact: bool) -> Result<Factorization> {
        self.0.factorize(exact, &|| Ok(())).map(Factorization)
    }

    /// Moves the targets to a minimum by Newton's method, and returns the number of iterations.
    pub fn minimize(&mut self, options: MinimizeOptions, hooks: &Hooks) -> Result<usize> {
        self.0.minimize(options, hooks, &|| Ok(()))
    }

    /// The minimum as a differentiable function of its start and of the data `inputs`.
    pub fn equilibrium(
        &self,
        inputs: &[&Tensor],
        options: MinimizeOptions,
        hooks: Hooks,
    ) -> Result<Equilibrium> {
        self.0.equilibrium(&traced(inputs)?, (options, true), hooks)
    }

    /// The iterations and times of the latest assembly and solve.
    pub fn statistics(&self) -> Statistics {
        self.0.statistics()
    }
}
