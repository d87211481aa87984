//! Calling a compiled function: from arguments to the program that was traced for their like.

use std::sync::OnceLock;

use arbelos_array::Dtype;
use arbelos_ir::ErrorKind;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use crate::cuda::{DeviceArray, Resident};
use crate::errors::{Outcome, raise};
use crate::key::Key;
use crate::ndarray::Form;
use crate::operand::Leaf;
use crate::program::Program;
use crate::tree::{Children, Node};
use crate::{Object, python};

/// The base of `arbelos.Function`, which supplies `_specialise` for calls that miss the cache.
#[pyclass(frozen, subclass, module = "arbelos._core")]
pub(crate) struct Dispatcher {
    #[pyo3(get, name = "_programs")]
    programs: Py<PyDict>,
    /// The first entry of `programs` that was asked for again. Most functions have no other, and
    /// this one is found without making a Python key.
    usual: OnceLock<(Box<[u8]>, Py<Program>)>,
    /// For each positional parameter, the keyword that may stand for it.
    keywords: Vec<Option<Py<PyString>>>,
    static_positions: Vec<usize>,
    static_keywords: Vec<String>,
    /// Whether a first argument that is neither numbers nor a container is static by identity.
    has_receiver: bool,
    is_cuda: bool,
}

/// The arguments of one call, taken apart.
#[derive(Default)]
struct Arguments<'py> {
    key: Key<'py>,
    leaves: SmallVec<[Leaf<'py>; 16]>,
    /// `None` unless the call is to run on the card.
    resident: Option<Resident>,
}

impl<'py> Arguments<'py> {
    /// Adds a tree. Returns false at a leaf that is not numbers.
    fn add(&mut self, value: &Object<'py>, depth: usize) -> Outcome<bool> {
        let mut children = Children::new();
        let node = Node::open(value, &mut children, depth)?;
        if !matches!(node, Node::Leaf) {
            node.identify(value.py(), children.len(), true, &mut self.key)?;
            for child in &children {
                if !self.add(child, depth + 1)? {
                    return Ok(false);
                }
            }
            return Ok(true);
        }
        let leaf = match Leaf::plain(value)? {
            Some(leaf) => leaf,
            None if self.add_resident(value)? => return Ok(true),
            None if python!(value.py(), "arbelos._conversion", "is_numbers")?
                .call1((value,))?
                .is_truthy()? =>
            {
                Leaf::of(value)?
            }
            None => return Ok(false),
        };
        self.describe(leaf.describe());
        self.leaves.push(leaf);
        Ok(true)
    }

    /// Adds a leaf if it is on the card and can stay there.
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

    /// The program for a call, whose leaves are left in `parts`.
    #[inline]
    fn find<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        parts: &mut Arguments<'py>,
    ) -> Outcome<Bound<'py, Program>> {
        const STATIC: u64 = 7;
        let (py, own) = (this.py(), this.get());
        let mut args: Children = args.iter().collect();
        let kwargs = kwargs.map(|kwargs| own.normalise(&mut args, kwargs)).transpose()?;
        let (mut complete, mut is_bound) = (true, false);
        for (position, arg) in args.iter().enumerate() {
            if own.static_positions.contains(&position) {
                parts.key.number(STATIC);
                parts.key.value(arg)?;
            } else if !parts.add(arg, 0)? {
                let is_receiver = position == 0 && own.has_receiver;
                is_bound |=
                    is_receiver && matches!(Node::open(arg, &mut Children::new(), 0)?, Node::Leaf);
                complete &= is_bound && position == 0;
                parts.key.number(STATIC + 8);
                parts.key.address(arg);
            }
        }
        for (name, arg) in kwargs.iter().flatten() {
            parts.key.number(STATIC + 16);
            parts.key.value(&name)?;
            match own
                .static_keywords
                .iter()
                .any(|keyword| name.cast::<PyString>().is_ok_and(|name| name == keyword.as_str()))
            {
                true => parts.key.value(&arg)?,
                false => complete &= parts.add(&arg, 0)?,
            }
        }
        // A receiver's address may come to stand for another object.
        let bytes = parts.key.bytes().filter(|_| complete && !is_bound);
        if let Some((usual, program)) = own.usual.get()
            && bytes == Some(usual)
        {
            return Ok(program.bind(py).clone());
        }
        let bytes = bytes.filter(|_| own.usual.get().is_none()).map(Box::from);
        let key = parts.key.finish(py)?;
        let program = match own.programs.bind(py).get_item(&key)? {
            Some(program) => {
                if let (Some(bytes), Ok(program)) = (bytes, program.cast::<Program>()) {
                    own.usual.get_or_init(|| (bytes, program.clone().unbind()));
                }
                program
            }
            None => {
                let (args, kwargs) =
                    (PyTuple::new(py, args)?, kwargs.unwrap_or_else(|| PyDict::new(py)));
                this.call_method1("_specialise", (key, args, kwargs, is_bound))?
            }
        };
        if !complete {
            return raise(ErrorKind::Type, "an argument is not a tree of numbers");
        }
        Ok(program.cast_into().map_err(PyErr::from)?)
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
        has_receiver: bool,
        is_cuda: bool,
    ) -> Dispatcher {
        let programs = PyDict::new(py).unbind();
        Dispatcher {
            programs,
            usual: OnceLock::new(),
            keywords,
            static_positions,
            static_keywords,
            has_receiver,
            is_cuda,
        }
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<Object<'py>> {
        let (py, mut parts) = (this.py(), Arguments::default());
        if this.get().is_cuda {
            this.call_method0("_check_device")?;
            parts.resident = (!arbelos_array::is_tracing()).then(Vec::new);
        }
        let program = Dispatcher::find(this, args, kwargs, &mut parts)?;
        match parts.resident.take() {
            Some(resident) if !program.get().is_symbolic(&parts.leaves) => {
                program.get().call_on_card(py, &parts.leaves, resident)
            }
            _ => program.get().call(py, &parts.leaves),
        }
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn _program<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<Bound<'py, Program>> {
        let resident = this.get().is_cuda.then(Vec::new);
        Dispatcher::find(this, args, kwargs, &mut Arguments { resident, ..Arguments::default() })
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(self.usual.get().map(|usual| &usual.1))?;
        visit.call(&self.programs)
    }
}
