//! One container.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyList, PyString, PyTuple, PyType};
use smallvec::SmallVec;

use super::registry::{Method, Registration, registry};
use crate::errors::{Outcome, raise};
use crate::key::Key;
use crate::{Object, python};

/// Containers may nest this deep.
const MAX_DEPTH: usize = 200;

/// A container without its children.
pub(crate) enum Node {
    Leaf,
    None,
    Tuple,
    List,
    NamedTuple(Py<PyAny>),
    /// The keys in the order of the children, and in the dict's own.
    Dict(Py<PyTuple>, Py<PyTuple>),
    /// With the static part, if any, and the attributes beside the fields that `__post_init__` has set:
    /// the names of those that are the last children, and the others with their values.
    Registered(Py<Registration>, Option<Py<PyAny>>, Option<Py<PyAny>>),
}

pub(crate) type Children<'py> = SmallVec<[Object<'py>; 8]>;

impl Node {
    /// Takes one container apart, into `children`.
    #[inline]
    pub fn open<'py>(
        value: &Object<'py>,
        children: &mut Children<'py>,
        depth: usize,
    ) -> Outcome<Node> {
        let py = value.py();
        if value.is_exact_instance_of::<PyFloat>()
            || value.is_exact_instance_of::<numpy::PyUntypedArray>()
        {
            return Ok(Node::Leaf);
        }
        if depth > MAX_DEPTH {
            raise!(Value, "a tree nests more than {MAX_DEPTH} deep, or contains itself");
        }
        Ok(if let Ok(items) = value.cast_exact::<PyTuple>() {
            children.extend(items);
            Node::Tuple
        } else if let Ok(items) = value.cast_exact::<PyList>() {
            children.extend(items);
            Node::List
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            let keys = dict.keys();
            let own_order = keys.to_tuple().unbind();
            if keys.sort().is_err() {
                raise!(Type, "the keys of a dict in a tree must be sortable, unlike {keys}");
            }
            for key in &keys {
                children.push(value.get_item(key)?);
            }
            Node::Dict(keys.to_tuple().unbind(), own_order)
        } else if value.is_none() {
            Node::None
        } else if let Some(registration) = registry(py).get_item(value.get_type())? {
            Node::open_registered(value, registration.cast_into()?, children)?
        } else if let Ok(items) = value.cast::<PyTuple>()
            && value.hasattr(pyo3::intern!(py, "_fields"))?
        {
            children.extend(items);
            Node::NamedTuple(value.get_type().into_any().unbind())
        } else {
            Node::Leaf
        })
    }

    fn open_registered<'py>(
        value: &Object<'py>,
        registration: Bound<'py, Registration>,
        children: &mut Children<'py>,
    ) -> Outcome<Node> {
        let py = value.py();
        let (fixed, extras) = match &registration.get().method {
            Method::Fields { data, statics, has_post_init } => {
                for name in data {
                    children.push(value.getattr(name)?);
                }
                let fixed =
                    statics.iter().map(|name| value.getattr(name)).collect::<PyResult<Vec<_>>>()?;
                let has_extras = *has_post_init
                    && value.getattr("__dict__").and_then(|all| all.len()).unwrap_or(0)
                        > data.len() + statics.len();
                let fixed = (!fixed.is_empty()).then(|| PyTuple::new(py, fixed)).transpose()?;
                let mut extras = None;
                if has_extras {
                    let found = python!(py, "arbelos._struct", "extras")?.call1((value,))?;
                    let items: Vec<Object>;
                    (items, extras) = found.extract()?;
                    children.extend(items);
                }
                (fixed.map(|fixed| fixed.into_any().unbind()), extras)
            }
            Method::Functions { to_iter, .. } => {
                let (items, fixed): (Object, Py<PyAny>) =
                    to_iter.bind(py).call1((value,))?.extract()?;
                for item in items.try_iter()? {
                    children.push(item?);
                }
                (Some(fixed), None)
            }
        };
        Ok(Node::Registered(registration.unbind(), fixed, extras))
    }

    /// The container of a class, given the keys of a dict or the static part of what is registered.
    pub fn of(
        class: Object,
        arity: usize,
        detail: Option<Object>,
        extras: Option<Py<PyAny>>,
    ) -> Outcome<Node> {
        let py = class.py();
        let detail = detail.unwrap_or_else(|| py.None().into_bound(py));
        Ok(if let Some(registration) = registry(py).get_item(&class)? {
            let registration = registration.cast_into::<Registration>()?;
            let (has_fixed, extras) = match &registration.get().method {
                Method::Fields { statics, .. } => (!statics.is_empty(), extras),
                Method::Functions { .. } => (true, None),
            };
            Node::Registered(registration.unbind(), has_fixed.then(|| detail.unbind()), extras)
        } else if class.is(py.get_type::<PyDict>()) {
            let own = detail.cast_into::<PyTuple>()?;
            if own.len() != arity {
                raise!(Value, "a dict needs a key for each value");
            }
            let sorted = own.to_list();
            sorted.sort()?;
            Node::Dict(sorted.to_tuple().unbind(), own.unbind())
        } else if class.is(py.get_type::<PyTuple>()) {
            Node::Tuple
        } else if class.is(py.get_type::<PyList>()) {
            Node::List
        } else if class.is(py.None().bind(py).get_type()) {
            Node::None
        } else {
            Node::NamedTuple(class.unbind())
        })
    }

    /// Adds this node to a key. With `ordered`, dicts that list their keys differently differ.
    #[inline]
    pub fn identify<'py>(
        &self,
        py: Python<'py>,
        arity: usize,
        ordered: bool,
        key: &mut Key<'py>,
    ) -> Outcome<()> {
        let mut tag = |tag: u64| key.number(tag + 8 * arity as u64);
        match self {
            Node::Leaf => tag(0),
            Node::None => tag(1),
            Node::Tuple => tag(2),
            Node::List => tag(3),
            Node::NamedTuple(class) => {
                tag(4);
                key.value(class.bind(py))?;
            }
            Node::Dict(sorted, own) => {
                tag(5);
                key.value(if ordered { own } else { sorted }.bind(py))?;
            }
            Node::Registered(registration, fixed, extras) => {
                tag(6);
                key.address(registration.bind(py));
                fixed.iter().chain(extras).try_for_each(|fixed| key.value(fixed.bind(py)))?;
            }
        }
        Ok(())
    }

    pub fn close<'py>(
        &self,
        py: Python<'py>,
        mut children: impl ExactSizeIterator<Item = Object<'py>>,
    ) -> PyResult<Object<'py>> {
        match self {
            Node::Leaf | Node::None => Ok(py.None().into_bound(py)),
            Node::Tuple => Ok(PyTuple::new(py, children)?.into_any()),
            Node::List => Ok(PyList::new(py, children)?.into_any()),
            Node::NamedTuple(class) => {
                class.bind(py).call_method1("_make", (PyTuple::new(py, children)?,))
            }
            Node::Dict(sorted, own) => {
                let dict = PyDict::new(py);
                own.bind(py).iter().try_for_each(|key| dict.set_item(key, py.None()))?;
                for (key, child) in sorted.bind(py).iter().zip(children) {
                    dict.set_item(key, child)?;
                }
                Ok(dict.into_any())
            }
            Node::Registered(registration, fixed, extras) => match &registration.get().method {
                Method::Functions { from_iter, .. } => {
                    from_iter.bind(py).call1((fixed, PyTuple::new(py, children)?))
                }
                Method::Fields { data, statics, .. } => {
                    let fixed = fixed.as_ref().and_then(|all| all.bind(py).cast::<PyTuple>().ok());
                    let fixed = fixed.into_iter().flatten();
                    let fields =
                        data.iter().zip(children.by_ref()).chain(statics.iter().zip(fixed));
                    let value = assemble(registration.get().class.bind(py), fields)?;
                    if let Some(extras) = extras {
                        let rest = PyTuple::new(py, children)?;
                        python!(py, "arbelos._struct", "set_extras")?
                            .call1((&value, extras, rest))?;
                    }
                    Ok(value)
                }
            },
        }
    }
}

/// An instance with these attributes. `__init__` is not run: its checks are not for traced values.
fn assemble<'a, 'py>(
    class: &Bound<'py, PyType>,
    fields: impl Iterator<Item = (&'a Py<PyString>, Object<'py>)>,
) -> PyResult<Object<'py>> {
    let py = class.py();
    let value = python!(py, "arbelos._struct", "allocate")?.call1((class,))?;
    for (name, field) in fields {
        // SAFETY: all three are live objects. This is `object.__setattr__`, which a frozen class needs.
        if unsafe { ffi::PyObject_GenericSetAttr(value.as_ptr(), name.as_ptr(), field.as_ptr()) }
            < 0
        {
            return Err(PyErr::fetch(py));
        }
    }
    Ok(value)
}
