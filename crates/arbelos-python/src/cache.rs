//! A function's specialisations, by the key of their arguments and then by their guards.

use std::sync::Mutex;

use arbelos_ir::sync::lock;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::Object;
use crate::cuda::Resident;
use crate::errors::{Outcome, Returned};
use crate::guards::{Described, Guards, Registers};
use crate::key::Key;
use crate::operand::Leaf;
use crate::program::Program;
use crate::signals::is_interruption;

/// A function keeps this many specialisations, and then drops the oldest.
const MAX_SPECIALISATIONS: usize = 512;
/// Each condition takes a run to test, so fewer of those are kept for one kind of arguments.
const MAX_CONDITIONAL: usize = 32;

/// A program, with the guards under which it means what the function does.
#[pyclass(frozen, weakref, module = "arbelos._core")]
pub(crate) struct Specialisation {
    #[pyo3(get)]
    program: Py<Program>,
    pub guards: Guards,
    /// A program of the same inputs, which fails unless the values that were assumed are right.
    condition: Option<Py<Program>>,
    /// Where there is more to a call than results that are numbers, Python does the rest. The plan's
    /// `begin` gets the registers, its `end` the program's results, and its `fail` an exception.
    #[pyo3(get)]
    plan: Option<Py<PyAny>>,
    /// The Python functions that the program calls, held here so that the collector sees them.
    callbacks: Option<Py<PyAny>>,
}

#[pymethods]
impl Specialisation {
    #[new]
    fn new(
        program: Py<Program>,
        guards: Vec<Described>,
        apart: Vec<(usize, usize)>,
        condition: Option<Py<Program>>,
        plan: Option<Py<PyAny>>,
        callbacks: Option<Py<PyAny>>,
    ) -> Outcome<Specialisation> {
        let guards = Guards::new(guards, apart)?;
        Ok(Specialisation { program, guards, condition, plan, callbacks })
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.program)?;
        visit.call(&self.condition)?;
        visit.call(&self.plan)?;
        visit.call(&self.callbacks)?;
        self.guards.traverse(&visit)
    }
}

impl Specialisation {
    /// Whether its condition holds for these inputs. Only an interruption is an error.
    #[inline]
    pub fn admits<'py>(&self, py: Python<'py>, leaves: &[Leaf<'py>]) -> PyResult<bool> {
        let Some(condition) = &self.condition else { return Ok(true) };
        if condition.get().is_symbolic(leaves) {
            return Ok(false);
        }
        match condition.get().call(py, leaves).map_err(PyErr::from) {
            Ok(_) => Ok(true),
            Err(error) if is_interruption(py, &error) => Err(error),
            Err(_) => Ok(false),
        }
    }

    #[inline]
    pub fn call<'py>(
        &self,
        py: Python<'py>,
        leaves: &[Leaf<'py>],
        resident: Option<Resident>,
        registers: &Registers<'py>,
    ) -> Returned<'py> {
        let program = self.program.get();
        // A call that is recorded may outlive this.
        if let Some(callbacks) = self.callbacks.as_ref().filter(|_| program.is_symbolic(leaves)) {
            callbacks.call_method0(py, "give_back")?;
        }
        let run = || match resident {
            Some(resident) if !program.is_symbolic(leaves) => {
                program.call_on_device(py, leaves, resident)
            }
            _ => program.call(py, leaves),
        };
        let Some(plan) = &self.plan else { return run() };
        let (plan, registers) = (plan.bind(py), PyTuple::new(py, registers)?);
        plan.call_method1(pyo3::intern!(py, "begin"), (&registers,))?;
        Ok(match run() {
            Ok(results) => plan.call_method1(pyo3::intern!(py, "end"), (registers, results))?,
            Err(error) => plan.call_method1("fail", (PyErr::from(error),))?,
        })
    }
}

type Keyed = (Box<[u8]>, Py<Specialisation>);

pub(crate) struct Cache {
    /// For each key, a list of specialisations with the oldest first.
    all: Py<PyDict>,
    /// The one that was last asked for again, which is found without making a Python key.
    latest: Mutex<Option<Keyed>>,
}

impl Cache {
    pub fn new(py: Python) -> Cache {
        Cache { all: PyDict::new(py).unbind(), latest: Mutex::new(None) }
    }

    #[inline]
    pub fn latest<'py>(&self, py: Python<'py>, key: &Key) -> Option<Bound<'py, Specialisation>> {
        let latest = lock(&self.latest);
        let (bytes, found) = latest.as_ref()?;
        (key.bytes() == Some(bytes)).then(|| found.bind(py).clone())
    }

    /// The newest specialisation under a key that `fits`.
    pub fn find<'py>(
        &self,
        hashed: &Object<'py>,
        key: &Key,
        mut fits: impl FnMut(&Specialisation) -> PyResult<bool>,
    ) -> PyResult<Option<Bound<'py, Specialisation>>> {
        let Some(list) = self.all.bind(hashed.py()).get_item(hashed)? else { return Ok(None) };
        for found in list.extract::<Vec<Bound<Specialisation>>>()?.into_iter().rev() {
            if fits(found.get())? {
                if let Some(bytes) = key.bytes() {
                    // The old one is dropped without the lock, since that may run any code.
                    let old = lock(&self.latest).replace((bytes.into(), found.clone().unbind()));
                    drop(old);
                }
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub fn insert(&self, hashed: &Object, made: &Bound<Specialisation>) -> PyResult<()> {
        let (py, all) = (hashed.py(), self.all.bind(hashed.py()));
        if !made.get().program.get().is_closed() {
            return Ok(());
        }
        let own =
            all.call_method1("setdefault", (hashed, PyList::empty(py)))?.cast_into::<PyList>()?;
        own.append(made)?;
        if made.get().condition.is_some() && own.len() > MAX_CONDITIONAL {
            self.forget_latest();
            own.del_item(0)?;
        }
        let lists = all.values();
        if lists.iter().map(|list| list.len().unwrap_or(0)).sum::<usize>() > MAX_SPECIALISATIONS {
            self.forget_latest();
            let oldest = lists.get_item(0)?;
            oldest.del_item(0)?;
            if oldest.is_empty()? {
                all.del_item(all.keys().get_item(0)?)?;
            }
        }
        Ok(())
    }

    pub fn forget_latest(&self) {
        let old = lock(&self.latest).take();
        drop(old);
    }

    pub fn traverse(&self, visit: &PyVisit) -> Result<(), PyTraverseError> {
        // No Python code runs under the lock, so no collection can start while it is held.
        visit.call(lock(&self.latest).as_ref().map(|latest| &latest.1))?;
        visit.call(&self.all)
    }
}
