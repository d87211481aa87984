//! Calling a compiled function: from arguments to the program that was traced for their like.

use arbelos_array::Dtype;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::cache::{Cache, Specialisation};
use crate::cuda::{DeviceArray, Resident};
use crate::errors::{Outcome, Returned};
use crate::guards::{Call, Registers};
use crate::key::Key;
use crate::ndarray::{Form, is_complex_array};
use crate::operand::{Leaf, Leaves};
use crate::tree::{Children, Node};
use crate::{Object, python};

/// The base of `arbelos.Function`, whose methods take the calls that miss the cache, those that are
/// made in a trace, and those that fail without a message.
#[pyclass(frozen, subclass, module = "arbelos._core")]
pub(crate) struct Dispatcher {
    cache: Cache,
    /// For each positional parameter, the keyword that may stand for it.
    keywords: Vec<Option<Py<PyString>>>,
    static_positions: Vec<usize>,
    static_keywords: Vec<String>,
    is_cuda: bool,
}

/// The arguments of one call, taken apart.
#[derive(Default)]
struct Arguments<'py> {
    key: Key<'py>,
    leaves: Leaves<'py>,
    /// `None` unless the call is to run on the GPU.
    resident: Option<Resident>,
}

impl<'py> Arguments<'py> {
    /// Adds a tree. A leaf that is not numbers is left to the guards.
    fn add(&mut self, value: &Object<'py>, depth: usize) -> Outcome<()> {
        const OBJECT: u64 = 15;
        let (py, mut children) = (value.py(), Children::new());
        let node = Node::open(value, &mut children, depth)?;
        if !matches!(node, Node::Leaf) {
            node.identify(py, children.len(), true, &mut self.key)?;
            return children.iter().try_for_each(|child| self.add(child, depth + 1));
        }
        if is_complex_array(value) {
            self.key.number(OBJECT);
            return Ok(());
        }
        let is_complex = || python!(py, "numpy", "iscomplexobj")?.call1((value,))?.is_truthy();
        let is_numbers =
            || python!(py, "arbelos._conversion", "is_numbers")?.call1((value,))?.is_truthy();
        let plain = match Leaf::plain(value) {
            Err(_) if is_complex()? => None,
            other => other?,
        };
        let leaf = match plain {
            Some(leaf) => leaf,
            None if self.add_resident(value)? => return Ok(()),
            None if is_numbers()? => Leaf::of(value)?,
            None => {
                self.key.number(OBJECT);
                return Ok(());
            }
        };
        self.describe(leaf.describe());
        self.leaves.push(leaf);
        Ok(())
    }

    /// Adds a leaf if it is on the GPU and can stay there.
    fn add_resident(&mut self, value: &Object) -> Outcome<bool> {
        let Some(resident) = &mut self.resident else { return Ok(false) };
        let Some(DeviceArray { spec, array }) = DeviceArray::view(value)? else { return Ok(false) };
        resident.push((self.leaves.len() + resident.len(), array));
        self.describe((&spec.shape, spec.dtype, Form::Array));
        Ok(true)
    }

    #[inline]
    fn describe(&mut self, (shape, dtype, form): (&[usize], Dtype, Form)) {
        // The low bits are those of a leaf's tag.
        self.key.number(8 * (dtype as u64 + 16 * (form as u64 + 4 * shape.len() as u64)));
        shape.iter().for_each(|&len| self.key.number(len as u64));
    }
}

impl Dispatcher {
    /// Moves keyword arguments to their positions, so that either way of calling has one trace.
    fn normalise<'py>(
        &self,
        args: &mut Children<'py>,
        kwargs: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let rest = kwargs.copy()?;
        while let Some(Some(keyword)) = self.keywords.get(args.len())
            && let Some(value) = rest.get_item(keyword)?
        {
            rest.del_item(keyword)?;
            args.push(value);
        }
        Ok(rest)
    }

    /// The specialisation for a call. Its arguments' leaves, and then its hidden inputs, are left in
    /// `parts`, and what its guards have read in `registers`.
    #[inline]
    fn find<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        parts: &mut Arguments<'py>,
        registers: &mut Registers<'py>,
    ) -> Outcome<Bound<'py, Specialisation>> {
        const STATIC: u64 = 7;
        let (py, own) = (this.py(), this.get());
        let mut args: Children = args.iter().collect();
        let kwargs = kwargs.map(|kwargs| own.normalise(&mut args, kwargs)).transpose()?;
        for (position, arg) in args.iter().enumerate() {
            if own.static_positions.contains(&position) {
                parts.key.number(STATIC);
                parts.key.value(arg)?;
            } else {
                parts.add(arg, 0)?;
            }
        }
        for (name, arg) in kwargs.iter().flatten() {
            parts.key.number(STATIC + 16);
            parts.key.value(&name)?;
            let name = name.cast::<PyString>();
            match name
                .is_ok_and(|name| own.static_keywords.iter().any(|each| name == each.as_str()))
            {
                true => parts.key.value(&arg)?,
                false => parts.add(&arg, 0)?,
            }
        }
        let call = Call { args: &args, kwargs: kwargs.as_ref() };
        let mut fits = |found: &Specialisation| {
            let count = parts.leaves.len();
            let fits = found.guards.hold(py, &call, registers, &mut parts.leaves)
                && found.admits(py, &parts.leaves)?;
            if !fits {
                parts.leaves.truncate(count);
            }
            Ok(fits)
        };
        if let Some(latest) = own.cache.latest(py, &parts.key)
            && fits(latest.get())?
        {
            return Ok(latest);
        }
        let key = parts.key.finish(py)?;
        if let Some(found) = own.cache.find(&key, &parts.key, &mut fits)? {
            return Ok(found);
        }
        let given = (PyTuple::new(py, &args)?, kwargs.clone().unwrap_or_else(|| PyDict::new(py)));
        let made: Bound<Specialisation> = this.call_method1("_specialise", given)?.cast_into()?;
        // Its condition was made from this call's own values.
        if !made.get().guards.hold(py, &call, registers, &mut parts.leaves) {
            return Err(PyErr::from_value(this.call_method0("_unsteady")?).into());
        }
        own.cache.insert(&key, &made)?;
        Ok(made)
    }
}

#[pymethods]
impl Dispatcher {
    #[new]
    fn new(
        py: Python,
        keywords: Vec<Option<Py<PyString>>>,
        static_positions: Vec<usize>,
        static_keywords: Vec<String>,
        is_cuda: bool,
    ) -> Dispatcher {
        Dispatcher { cache: Cache::new(py), keywords, static_positions, static_keywords, is_cuda }
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Returned<'py> {
        let (py, mut parts, mut registers) = (this.py(), Arguments::default(), Registers::new());
        if arbelos_array::is_tracing() {
            return Ok(this.call_method("_call_in_trace", args, kwargs)?);
        }
        if this.get().is_cuda {
            this.call_method0("_check_device")?;
            parts.resident = Some(Vec::new());
        }
        let found = Dispatcher::find(this, args, kwargs, &mut parts, &mut registers)?;
        let outcome = found.get().call(py, &parts.leaves, parts.resident.take(), &registers);
        outcome.or_else(|error| {
            let error = PyErr::from(error);
            match error.is_instance(py, python!(py, "arbelos._refusals", "Unexplained")?) {
                true => Ok(this.call_method("_explain", args, kwargs)?),
                false => Err(error.into()),
            }
        })
    }

    /// The specialisation for a call, its inputs, and what its guards have read.
    #[pyo3(signature = (*args, **kwargs))]
    fn _find<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<(Bound<'py, Specialisation>, Vec<Object<'py>>, Vec<Object<'py>>)> {
        let resident = this.get().is_cuda.then(Vec::new);
        let (mut parts, mut registers) =
            (Arguments { resident, ..Arguments::default() }, Registers::new());
        let found = Dispatcher::find(this, args, kwargs, &mut parts, &mut registers)?;
        let inputs =
            parts.leaves.iter().map(|leaf| leaf.object(this.py())).collect::<Outcome<_>>()?;
        Ok((found, inputs, registers.into_vec()))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.cache.traverse(&visit)
    }

    fn __clear__(&self) {
        self.cache.forget_latest();
    }
}
