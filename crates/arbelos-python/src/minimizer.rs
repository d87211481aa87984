//! A scene's minimizer, its factors and its equilibria.

use arbelos_array::tensor::{tensors, unwrap};
use arbelos_array::{Dtype, Spec};
use arbelos_ir::{Buffer, Element};
use arbelos_mesh::{self as mesh, Hooks, MinimizeOptions, Shaped, SolveOptions};
use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::{Outcome, carry};
use crate::ndarray::{Copied, from_buffer, vector};
use crate::operand::{Operand, arrays};
use crate::signals::detached;
use crate::traced::Tracer;
use crate::transforms::values;
use crate::{Object, methods};

/// The tolerance, the most iterations, and the hooks `update` and `limit`.
type Settings = (Option<f64>, usize, Option<Py<PyAny>>, Option<Py<PyAny>>);

impl Copied {
    fn shaped<T>(&self, convert: impl Fn(u64) -> T) -> Shaped<T> {
        Shaped { shape: self.0.shape.to_vec(), values: self.1.iter().map(convert).collect() }
    }
}

/// Each array holds `float64`.
fn floats(arrays: Vec<Copied>) -> Vec<Shaped<f64>> {
    arrays.iter().map(|each| each.shaped(f64::from_bits)).collect()
}

fn newton((tolerance, max_iterations, update, limit): Settings) -> (MinimizeOptions, Hooks) {
    let (mut options, mut hooks) = (MinimizeOptions::default(), Hooks::default());
    (options.tolerance, options.max_iterations) = (tolerance, max_iterations);
    if let Some(update) = update {
        let call = move |py: Python| Ok(update.call0(py).map(drop)?);
        hooks.update = Some(Box::new(move || Python::attach(|py| carry(|| call(py)))));
    }
    if let Some(limit) = limit {
        let call = move |py: Python, steps| {
            Ok(limit.bind(py).call1((to_numpy(py, steps)?,))?.extract::<f64>()?)
        };
        hooks.limit = Some(Box::new(move |steps| Python::attach(|py| carry(|| call(py, steps)))));
    }
    (options, hooks)
}

#[pyclass(module = "arbelos._core")]
pub(crate) struct Minimizer(pub mesh::Minimizer);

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
    fn hessian<'py>(&mut self, py: Python<'py>, exact: bool) -> Outcome<[Object<'py>; 3]> {
        let csr = detached(py, |poll| self.0.hessian(exact, poll))?;
        let columns = PyArray1::<i32>::from_slice(py, bytemuck::cast_slice(csr.pattern.columns()));
        let starts = PyArray1::from_iter(py, csr.pattern.starts().iter().map(|&k| k as i32));
        Ok([vector(py, csr.values), columns.into_any(), starts.into_any()])
    }

    /// Each mask holds booleans.
    fn set_fixed(&mut self, fixed: Vec<Option<Copied>>) -> Outcome<()> {
        let fixed = fixed.iter().map(|mask| Some(mask.as_ref()?.shaped(|bits| bits != 0)));
        Ok(self.0.set_fixed(fixed.collect())?)
    }

    fn solve<'py>(
        &mut self,
        py: Python<'py>,
        options: (f64, Option<usize>, String, bool),
        rhs: Option<Vec<Copied>>,
        guess: Option<Vec<Copied>>,
    ) -> Outcome<Vec<Object<'py>>> {
        let (mut own, rhs, guess) = (SolveOptions::default(), rhs.map(floats), guess.map(floats));
        (own.rtol, own.max_iterations, own.method, own.exact) =
            (options.0, options.1, options.2.parse()?, options.3);
        to_numpy(
            py,
            detached(py, |poll| self.0.solve(own, rhs.as_deref(), guess.as_deref(), poll))?,
        )
    }

    fn factorize(&mut self, py: Python, exact: bool) -> Outcome<Factorization> {
        Ok(Factorization(detached(py, |poll| self.0.factorize(exact, poll))?))
    }

    fn minimize(&mut self, py: Python, settings: Settings) -> Outcome<usize> {
        let (options, hooks) = newton(settings);
        Ok(detached(py, |poll| self.0.minimize(options, &hooks, poll))?)
    }

    fn equilibrium(
        &self,
        inputs: Vec<Operand>,
        settings: Settings,
        leaves_saddles: bool,
    ) -> Outcome<Equilibrium> {
        let (options, hooks) = newton(settings);
        Ok(Equilibrium(self.0.equilibrium(&arrays(inputs), (options, leaves_saddles), hooks)?))
    }

    fn statistics<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (all, statistics) = (PyDict::new(py), self.0.statistics());
        macro_rules! copy {
            ($($name:ident)*) => { $(all.set_item(stringify!($name), statistics.$name)?;)* };
        }
        copy!(unknowns blocks assemblies factorizations compilations restructured iterations residual);
        copy!(structure_seconds assembly_seconds solve_seconds);
        all.set_item("method", statistics.method.name())?;
        Ok(all)
    }
}

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Factorization(mesh::Factorization);

methods!(Factorization {
    solve<'py>(&self, py: Python<'py>, rhs: Vec<Copied>) -> Vec<Object<'py>> = {
        let rhs = floats(rhs);
        to_numpy(py, py.detach(|| self.0.solve(&rhs))?)?
    };
});

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Equilibrium(mesh::Equilibrium);

methods!(Equilibrium {
    record(&self, start: Vec<Operand>, inputs: Vec<Operand>) -> Vec<Tracer> = {
        let [start, inputs] = [start, inputs].map(|each| tensors(&arrays(each)));
        values(unwrap(&self.0.record(&start, &inputs)?)?)
    };
});
