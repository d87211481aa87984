//! Scenes, on arrays that Python has already converted.

use arbelos_array::{Dtype, Spec};
use arbelos_cpu::Backend;
use arbelos_ir::{Buffer, Element};
use arbelos_mesh::{self as mesh, Shaped, SolveOptions};
use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::Object;
use crate::cuda::DeviceArray;
use crate::errors::Outcome;
use crate::ndarray::{Copied, from_buffer, vector};
use crate::operand::{Operand, arrays};
use crate::signals::watching;
use crate::traced::Tracer;

impl Copied {
    fn integers(&self) -> &[i64] {
        bytemuck::try_cast_slice(self.1.bytes()).unwrap_or_default()
    }

    fn shaped<T>(&self, convert: impl Fn(u64) -> T) -> Shaped<T> {
        Shaped { shape: self.0.shape.to_vec(), values: self.1.iter().map(convert).collect() }
    }
}

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Scene(mesh::Scene);

#[pymethods]
impl Scene {
    #[new]
    fn new(is_cuda: bool) -> Outcome<Scene> {
        let new = if is_cuda { mesh::Scene::on_cuda } else { mesh::Scene::new };
        Ok(Scene(new(Backend::from_environment()?)?))
    }

    fn primitive(&self, name: &str, count: usize, is_dynamic: bool) -> Outcome<Primitive> {
        Ok(Primitive(self.0.primitive(name, count, is_dynamic)?))
    }

    fn attribute(&self, name: &str, data: Copied) -> Outcome<Tracer> {
        Ok(Tracer::value(self.0.attribute(name, &data.0, data.1)?))
    }

    fn union(&self, name: &str, parts: Vec<Operand>) -> Outcome<Tracer> {
        Ok(Tracer::value(self.0.union(name, &arrays(parts))?))
    }

    fn add_energy(
        &self,
        energy: Operand,
        projection: &str,
        targets: Option<Vec<Operand>>,
        name: Option<&str>,
    ) -> Outcome<Term> {
        let targets = targets.map(arrays);
        Ok(Term(self.0.add_energy(&energy.0, projection.parse()?, targets.as_deref(), name)?))
    }

    /// Each mask holds booleans.
    fn minimizer(&self, targets: Vec<Operand>, fixed: Vec<Option<Copied>>) -> Outcome<Minimizer> {
        let fixed =
            fixed.iter().map(|mask| Some(mask.as_ref()?.shaped(|bits| bits != 0))).collect();
        Ok(Minimizer(mesh::Minimizer::new(&self.0, &arrays(targets), fixed)?))
    }
}

#[pyclass(frozen, eq, module = "arbelos._core")]
#[derive(PartialEq)]
pub(crate) struct Primitive(mesh::Primitive);

#[pymethods]
impl Primitive {
    fn name(&self) -> String {
        self.0.name()
    }

    fn count(&self) -> usize {
        self.0.count()
    }

    fn attribute(&self, name: &str, data: Copied) -> Outcome<Tracer> {
        Ok(Tracer::value(self.0.attribute(name, &data.0, data.1)?))
    }

    fn connect(
        &self,
        target: &Primitive,
        indices: Copied,
        offsets: Option<Copied>,
    ) -> Outcome<Connection> {
        let offsets = offsets.as_ref().map(Copied::integers);
        Ok(Connection(self.0.connect(&target.0, &indices.0.shape, indices.integers(), offsets)?))
    }
}

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Connection(mesh::Connection);

#[pymethods]
impl Connection {
    fn update(&self, indices: Copied, offsets: Option<Copied>) -> Outcome<()> {
        let offsets = offsets.as_ref().map(Copied::integers);
        Ok(self.0.update(&indices.0.shape, indices.integers(), offsets)?)
    }

    fn join(&self, attribute: Operand) -> Outcome<Tracer> {
        Ok(Tracer::value(self.0.join(&attribute.0)?))
    }

    fn sum(&self, attribute: Operand) -> Outcome<Tracer> {
        Ok(Tracer::value(self.0.sum(&attribute.0)?))
    }

    fn mean(&self, attribute: Operand) -> Outcome<Tracer> {
        Ok(Tracer::value(self.0.mean(&attribute.0)?))
    }
}

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Attribute(mesh::Attribute);

#[pymethods]
impl Attribute {
    /// `None` if the array reads no data of a scene.
    #[staticmethod]
    fn of(array: Operand) -> Outcome<Option<Attribute>> {
        Ok(array.0.has_owner().then(|| mesh::Attribute::of(&array.0).map(Attribute)).transpose()?)
    }

    fn is_data(&self) -> bool {
        self.0.is_data()
    }

    fn primitive(&self) -> Option<Primitive> {
        self.0.primitive().map(Primitive)
    }

    fn value<'py>(&self, py: Python<'py>) -> Outcome<Object<'py>> {
        let (spec, values) = self.0.value()?;
        from_buffer(py, &spec, values)
    }

    fn assign(&self, data: Copied) -> Outcome<()> {
        Ok(self.0.assign(&data.0.shape, data.1)?)
    }

    /// A copy on the GPU, or `None` if the scene is not there.
    fn device_value(&self) -> Outcome<Option<DeviceArray>> {
        Ok(self.0.device_value()?.map(|(spec, array)| DeviceArray { spec, array }))
    }

    fn assign_from_device(&self, data: &DeviceArray) -> Outcome<()> {
        Ok(self.0.assign_from_device(&data.spec.shape, &data.array)?)
    }

    fn compute<'py>(&self, py: Python<'py>) -> Outcome<Object<'py>> {
        let (spec, values) = py.detach(|| watching(|poll| self.0.compute(poll)))?;
        from_buffer(py, &spec, values)
    }
}

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Term(mesh::Term);

#[pymethods]
impl Term {
    fn is_enabled(&self) -> bool {
        self.0.is_enabled()
    }

    fn set_enabled(&self, is_enabled: bool) {
        self.0.set_enabled(is_enabled);
    }

    fn projection(&self) -> &'static str {
        self.0.projection().name()
    }

    fn set_projection(&self, name: &str) -> Outcome<()> {
        self.0.set_projection(name.parse()?);
        Ok(())
    }
}

#[pyclass(module = "arbelos._core")]
pub(crate) struct Minimizer(mesh::Minimizer);

fn to_numpy(py: Python<'_>, arrays: Vec<Shaped<f64>>) -> Outcome<Vec<Object<'_>>> {
    let convert = |Shaped { shape, values }: Shaped<f64>| {
        let buffer = Buffer::from_words(Element::F64, values.len(), bytemuck::cast_vec(values));
        from_buffer(py, &Spec::new(&shape, Dtype::F64), buffer)
    };
    arrays.into_iter().map(convert).collect()
}

#[pymethods]
impl Minimizer {
    fn energy(&mut self, py: Python) -> Outcome<f64> {
        Ok(py.detach(|| watching(|poll| self.0.energy(poll)))?)
    }

    fn assemble(&mut self, py: Python) -> Outcome<()> {
        Ok(py.detach(|| watching(|poll| self.0.assemble(poll)))?)
    }

    fn gradient<'py>(&mut self, py: Python<'py>) -> Outcome<Vec<Object<'py>>> {
        to_numpy(py, py.detach(|| watching(|poll| self.0.gradient(poll)))?)
    }

    /// The entries, their columns, and where each row starts.
    fn hessian<'py>(&mut self, py: Python<'py>) -> Outcome<[Object<'py>; 3]> {
        let csr = py.detach(|| watching(|poll| self.0.hessian(poll)))?;
        let columns = PyArray1::<i32>::from_slice(py, bytemuck::cast_slice(csr.pattern.columns()));
        let starts = PyArray1::from_iter(py, csr.pattern.starts().iter().map(|&k| k as i32));
        Ok([vector(py, csr.values), columns.into_any(), starts.into_any()])
    }

    /// Each array of `rhs` holds `float64`.
    fn solve<'py>(
        &mut self,
        py: Python<'py>,
        rtol: f64,
        max_iterations: Option<usize>,
        rhs: Option<Vec<Copied>>,
        method: &str,
    ) -> Outcome<Vec<Object<'py>>> {
        let mut options = SolveOptions::default();
        (options.rtol, options.max_iterations, options.method) =
            (rtol, max_iterations, method.parse()?);
        let rhs: Option<Vec<_>> =
            rhs.map(|all| all.iter().map(|each| each.shaped(f64::from_bits)).collect());
        to_numpy(py, py.detach(|| watching(|poll| self.0.solve(options, rhs.as_deref(), poll)))?)
    }

    fn statistics<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (all, statistics) = (PyDict::new(py), self.0.statistics());
        macro_rules! copy {
            ($($name:ident)*) => { $(all.set_item(stringify!($name), statistics.$name)?;)* };
        }
        copy!(unknowns blocks assemblies compilations restructured iterations residual);
        copy!(structure_seconds assembly_seconds solve_seconds);
        Ok(all)
    }
}
