//! Scenes, on arrays that Python has already converted.

use arbelos_array::{Dtype, Spec};
use arbelos_cpu::Backend;
use arbelos_ir::{Buffer, Element};
use arbelos_mesh::{self as mesh, Shaped, SolveOptions};
use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::cuda::DeviceArray;
use crate::errors::Outcome;
use crate::ndarray::{Copied, from_buffer, vector};
use crate::operand::{Operand, arrays};
use crate::signals::detached;
use crate::traced::Tracer;
use crate::{Object, methods};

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

methods!(Scene {
    #[new]
    new(is_cuda: bool) -> Scene = {
        let new = if is_cuda { mesh::Scene::on_cuda } else { mesh::Scene::new };
        Scene(new(Backend::from_environment()?)?)
    };
    primitive(&self, name: &str, count: usize, is_dynamic: bool) -> Primitive =
        Primitive(self.0.primitive(name, count, is_dynamic)?);
    attribute(&self, name: &str, data: Copied) -> Tracer =
        Tracer::value(self.0.attribute(name, &data.0, data.1)?);
    union(&self, name: &str, parts: Vec<Operand>) -> Tracer =
        Tracer::value(self.0.union(name, &arrays(parts))?);
    add_energy(
        &self, energy: Operand, projection: &str, targets: Option<Vec<Operand>>, name: Option<&str>
    ) -> Term = {
        let targets = targets.map(arrays);
        Term(self.0.add_energy(&energy.0, projection.parse()?, targets.as_deref(), name)?)
    };
    /// Each mask holds booleans.
    minimizer(&self, targets: Vec<Operand>, fixed: Vec<Option<Copied>>) -> Minimizer = {
        let fixed = fixed.iter().map(|mask| Some(mask.as_ref()?.shaped(|bits| bits != 0)));
        Minimizer(mesh::Minimizer::new(&self.0, &arrays(targets), fixed.collect())?)
    };
});

#[pyclass(frozen, eq, module = "arbelos._core")]
#[derive(PartialEq)]
pub(crate) struct Primitive(mesh::Primitive);

methods!(Primitive {
    name(&self) -> String = self.0.name();
    count(&self) -> usize = self.0.count();
    attribute(&self, name: &str, data: Copied) -> Tracer =
        Tracer::value(self.0.attribute(name, &data.0, data.1)?);
    connect(&self, target: &Primitive, indices: Copied, offsets: Option<Copied>) -> Connection = {
        let offsets = offsets.as_ref().map(Copied::integers);
        Connection(self.0.connect(&target.0, &indices.0.shape, indices.integers(), offsets)?)
    };
});

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Connection(mesh::Connection);

methods!(Connection {
    update(&self, indices: Copied, offsets: Option<Copied>) -> () =
        self.0.update(&indices.0.shape, indices.integers(), offsets.as_ref().map(Copied::integers))?;
    join(&self, attribute: Operand) -> Tracer = Tracer::value(self.0.join(&attribute.0)?);
    sum(&self, attribute: Operand) -> Tracer = Tracer::value(self.0.sum(&attribute.0)?);
    mean(&self, attribute: Operand) -> Tracer = Tracer::value(self.0.mean(&attribute.0)?);
});

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Attribute(mesh::Attribute);

methods!(Attribute {
    /// `None` if the array reads no data of a scene.
    #[staticmethod]
    of(array: Operand) -> Option<Attribute> =
        array.0.has_owner().then(|| mesh::Attribute::of(&array.0).map(Attribute)).transpose()?;
    is_data(&self) -> bool = self.0.is_data();
    primitive(&self) -> Option<Primitive> = self.0.primitive().map(Primitive);
    value<'py>(&self, py: Python<'py>) -> Object<'py> = {
        let (spec, values) = self.0.value()?;
        from_buffer(py, &spec, values)?
    };
    assign(&self, data: Copied) -> () = self.0.assign(&data.0.shape, data.1)?;
    /// A copy on the GPU, or `None` if the scene is not there.
    device_value(&self) -> Option<DeviceArray> =
        self.0.device_value()?.map(|(spec, array)| DeviceArray { spec, array });
    assign_from_device(&self, data: &DeviceArray) -> () =
        self.0.assign_from_device(&data.spec.shape, &data.array)?;
    compute<'py>(&self, py: Python<'py>) -> Object<'py> = {
        let (spec, values) = detached(py, |poll| self.0.compute(poll))?;
        from_buffer(py, &spec, values)?
    };
});

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Term(mesh::Term);

methods!(Term {
    is_enabled(&self) -> bool = self.0.is_enabled();
    set_enabled(&self, is_enabled: bool) -> () = self.0.set_enabled(is_enabled);
    projection(&self) -> &'static str = self.0.projection().name();
    set_projection(&self, name: &str) -> () = self.0.set_projection(name.parse()?);
});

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
        Ok(detached(py, |poll| self.0.energy(poll))?)
    }

    fn assemble(&mut self, py: Python) -> Outcome<()> {
        Ok(detached(py, |poll| self.0.assemble(poll))?)
    }

    fn gradient<'py>(&mut self, py: Python<'py>) -> Outcome<Vec<Object<'py>>> {
        to_numpy(py, detached(py, |poll| self.0.gradient(poll))?)
    }

    /// The entries, their columns, and where each row starts.
    fn hessian<'py>(&mut self, py: Python<'py>) -> Outcome<[Object<'py>; 3]> {
        let csr = detached(py, |poll| self.0.hessian(poll))?;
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
        to_numpy(py, detached(py, |poll| self.0.solve(options, rhs.as_deref(), poll))?)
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
