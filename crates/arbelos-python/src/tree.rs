//! Trees: taking containers apart, and putting them together again.

use arbelos_ir::ErrorKind;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyFloat, PyList, PyString, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit, ffi};
use smallvec::SmallVec;

use crate::errors::{Outcome, raise};
use crate::key::Key;
use crate::{Object, python};

/// Containers may nest this deep.
const MAX_DEPTH: usize = 200;

/// How the instances of a registered class come apart. It is kept for good, and its class too.
#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Registration {
    class: Py<PyType>,
    method: Method,
}

enum Method {
    /// A struct: its children are the attributes `data`, and its other fields are `statics`.
    Fields {
        data: Vec<Py<PyString>>,
        statics: Vec<Py<PyString>>,
        has_post_init: bool,
    },
    Functions {
        to_iter: Py<PyAny>,
        from_iter: Py<PyAny>,
    },
}

fn registry(py: Python<'_>) -> &Bound<'_, PyDict> {
    static REGISTRY: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    REGISTRY.get_or_init(py, || PyDict::new(py).unbind()).bind(py)
}

fn register(class: Bound<PyType>, method: Method) -> Outcome<()> {
    let registry = registry(class.py());
    if registry.contains(&class)? {
        return raise(ErrorKind::Value, format!("{class} is already registered as a tree node"));
    }
    Ok(registry.set_item(&class, Registration { class: class.clone().unbind(), method })?)
}

#[pyfunction]
pub(crate) fn register_fields(
    class: Bound<PyType>,
    data: Vec<String>,
    statics: Vec<String>,
    has_post_init: bool,
) -> Outcome<()> {
    let intern = |names: Vec<String>| {
        names.iter().map(|name| PyString::intern(class.py(), name).unbind()).collect()
    };

    let method = Method::Fields { data: intern(data), statics: intern(statics), has_post_init };
    register(class, method)
}

#[pyfunction]
pub(crate) fn register_node(
    class: Bound<PyType>,
    to_iter: Py<PyAny>,
    from_iter: Py<PyAny>,
) -> Outcome<()> {
    register(class, Method::Functions { to_iter, from_iter })
}

/// Each registered class, with the names of its data and its static fields if it is a struct.
#[pyfunction]
pub(crate) fn registered(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    let all = PyDict::new(py);
    for (class, registration) in registry(py) {
        match &registration.cast::<Registration>()?.get().method {
            Method::Fields { data, statics, .. } => all.set_item(class, (data, statics))?,
            Method::Functions { .. } => all.set_item(class, py.None())?,
        }
    }
    Ok(all)
}

/// A container without its children.
pub(crate) enum Node {
    Leaf,
    None,
    Tuple,
    List,
    NamedTuple(Py<PyAny>),
    /// The keys in the order of the children, and in the dict's own.
    Dict(Py<PyTuple>, Py<PyTuple>),
    /// With the static part, if any, and whether `__post_init__` has attributes to restore.
    Registered(Py<Registration>, Option<Py<PyAny>>, bool),
}

/// A node's class unless it is a leaf, its number of children, its keys or its static part, and
/// whether `__post_init__` has attributes to restore.
type Description<'py> = (Option<Object<'py>>, usize, Option<Object<'py>>, bool);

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
            return raise(
                ErrorKind::Value,
                format!("a tree nests more than {MAX_DEPTH} deep, or contains itself"),
            );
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
                return raise(
                    ErrorKind::Type,
                    format!("the keys of a dict in a tree must be sortable, unlike {keys}"),
                );
            }
            for key in &keys {
                children.push(value.get_item(key)?);
            }
            Node::Dict(keys.to_tuple().unbind(), own_order)
        } else if value.is_none() {
            Node::None
        } else if let Some(registration) = registry(py).get_item(value.get_type())? {
            Node::open_registered(value, registration.cast_into().map_err(PyErr::from)?, children)?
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
        let (fixed, restores) = match &registration.get().method {
            Method::Fields { data, statics, has_post_init } => {
                for name in data {
                    children.push(value.getattr(name)?);
                }
                let fixed =
                    statics.iter().map(|name| value.getattr(name)).collect::<PyResult<Vec<_>>>()?;
                let restores = *has_post_init
                    && value.getattr("__dict__").and_then(|all| all.len()).unwrap_or(0)
                        > data.len() + statics.len();
                let fixed = (!fixed.is_empty()).then(|| PyTuple::new(py, fixed)).transpose()?;
                (fixed.map(|fixed| fixed.into_any().unbind()), restores)
            }
            Method::Functions { to_iter, .. } => {
                let (items, fixed): (Object, Py<PyAny>) =
                    to_iter.bind(py).call1((value,))?.extract()?;
                for item in items.try_iter()? {
                    children.push(item?);
                }
                (Some(fixed), false)
            }
        };
        Ok(Node::Registered(registration.unbind(), fixed, restores))
    }

    /// The container of a class, given the keys of a dict or the static part of what is registered.
    fn of(class: Object, arity: usize, detail: Option<Object>, restores: bool) -> Outcome<Node> {
        let py = class.py();
        let detail = detail.unwrap_or_else(|| py.None().into_bound(py));
        Ok(if let Some(registration) = registry(py).get_item(&class)? {
            let registration = registration.cast_into::<Registration>().map_err(PyErr::from)?;
            let (has_fixed, restores) = match &registration.get().method {
                Method::Fields { statics, has_post_init, .. } => {
                    (!statics.is_empty(), restores && *has_post_init)
                }
                Method::Functions { .. } => (true, false),
            };
            Node::Registered(registration.unbind(), has_fixed.then(|| detail.unbind()), restores)
        } else if class.is(py.get_type::<PyDict>()) {
            let own = detail.cast_into::<PyTuple>().map_err(PyErr::from)?;
            if own.len() != arity {
                return raise(ErrorKind::Value, "a dict needs a key for each value");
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
            Node::Registered(registration, fixed, _) => {
                tag(6);
                key.address(registration.bind(py));
                fixed.iter().try_for_each(|fixed| key.value(fixed.bind(py)))?;
            }
        }
        Ok(())
    }

    fn close<'py>(
        &self,
        py: Python<'py>,
        children: impl ExactSizeIterator<Item = Object<'py>>,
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
                sorted
                    .bind(py)
                    .iter()
                    .zip(children)
                    .try_for_each(|(key, child)| dict.set_item(key, child))?;
                Ok(dict.into_any())
            }
            Node::Registered(registration, fixed, restores) => match &registration.get().method {
                Method::Functions { from_iter, .. } => {
                    from_iter.bind(py).call1((fixed, PyTuple::new(py, children)?))
                }
                Method::Fields { data, statics, .. } => {
                    let fixed = fixed
                        .iter()
                        .filter_map(|fixed| fixed.bind(py).cast::<PyTuple>().ok())
                        .flatten();
                    let fields = data.iter().zip(children).chain(statics.iter().zip(fixed));
                    let value = assemble(registration.get().class.bind(py), fields)?;
                    if *restores {
                        python!(py, "arbelos._struct", "restore")?.call1((&value,))?;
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

/// The structure of a tree: everything but its leaves.
#[pyclass(frozen, module = "arbelos.tree")]
pub(crate) struct TreeDef {
    /// Each node with the number of its children, which come before it.
    nodes: Vec<(Node, usize)>,
    /// The number of leaves.
    #[pyo3(get)]
    pub num_leaves: usize,
}

/// The leaves of a tree, and its structure.
#[pyfunction]
#[pyo3(signature = (tree, is_leaf=None))]
pub(crate) fn flatten<'py>(
    tree: &Object<'py>,
    is_leaf: Option<&Object<'py>>,
) -> Outcome<(Vec<Object<'py>>, TreeDef)> {
    type Parts<'py> = (Vec<Object<'py>>, Vec<(Node, usize)>);
    fn visit<'py>(
        value: &Object<'py>,
        is_leaf: Option<&Object<'py>>,
        depth: usize,
        parts: &mut Parts<'py>,
    ) -> Outcome<()> {
        let mut children = Children::new();
        let node = match is_leaf {
            Some(is_leaf) if is_leaf.call1((value,))?.is_truthy()? => Node::Leaf,
            _ => Node::open(value, &mut children, depth)?,
        };
        children.iter().try_for_each(|child| visit(child, is_leaf, depth + 1, parts))?;
        parts.0.extend(matches!(node, Node::Leaf).then(|| value.clone()));
        parts.1.push((node, children.len()));
        Ok(())
    }
    let mut parts = Parts::default();
    visit(tree, is_leaf, 0, &mut parts)?;
    let (leaves, nodes) = parts;
    let num_leaves = leaves.len();
    Ok((leaves, TreeDef { nodes, num_leaves }))
}

impl TreeDef {
    /// The tree whose leaves `next` gives in order.
    #[inline]
    pub fn build<'py>(
        &self,
        py: Python<'py>,
        mut next: impl FnMut() -> Outcome<Object<'py>>,
    ) -> Outcome<Object<'py>> {
        if let [(Node::Leaf, _)] = self.nodes[..] {
            return next();
        }
        let mut stack = SmallVec::<[Object; 16]>::new();
        for (node, arity) in &self.nodes {
            let value = match node {
                Node::Leaf => next()?,
                _ => node.close(py, stack.drain(stack.len() - arity..))?,
            };
            stack.push(value);
        }
        Ok(stack.remove(0))
    }

    fn key<'py>(py: Python<'py>, nodes: &[(Node, usize)]) -> Outcome<Object<'py>> {
        let mut key = Key::default();
        nodes.iter().try_for_each(|(node, arity)| node.identify(py, *arity, false, &mut key))?;
        Ok(key.finish(py)?)
    }
}

#[pymethods]
impl TreeDef {
    /// The tree with this structure and these leaves.
    fn unflatten<'py>(&self, leaves: &Object<'py>) -> Outcome<Object<'py>> {
        let (py, mut all) = (leaves.py(), leaves.try_iter()?.collect::<PyResult<Vec<_>>>()?);
        if all.len() != self.num_leaves {
            return raise(
                ErrorKind::Value,
                format!("the tree has {} leaves, not {}", self.num_leaves, all.len()),
            );
        }
        all.reverse();
        self.build(py, || Ok(all.pop().expect("the leaves were counted")))
    }

    /// The parts of `tree` that stand where this structure has its leaves.
    fn flatten_up_to<'py>(&self, tree: &Object<'py>) -> Outcome<Vec<Object<'py>>> {
        let (py, mut pending, mut parts) = (tree.py(), vec![tree.clone()], Vec::new());
        for expected in self.nodes.iter().rev() {
            let value = pending.pop().expect("the nodes so far have matched");
            if let Node::Leaf = expected.0 {
                parts.push(value);
                continue;
            }
            let mut children = Children::new();
            let found = (Node::open(&value, &mut children, 0)?, children.len());
            if TreeDef::key(py, &[found])?.ne(TreeDef::key(py, std::slice::from_ref(expected))?)? {
                let (own, other) = (self.__repr__(py)?, flatten(tree, None)?.1.__repr__(py)?);
                return raise(
                    ErrorKind::Signature,
                    format!("trees must have the same structure, unlike {own} and {other}"),
                );
            }
            pending.extend(children);
        }
        parts.reverse();
        Ok(parts)
    }

    /// Each node, after its children.
    fn _nodes<'py>(&self, py: Python<'py>) -> Vec<Description<'py>> {
        let describe = |(node, arity): &(Node, usize)| {
            let (class, detail) = match node {
                Node::Leaf => return (None, 0, None, false),
                Node::None => (py.None().bind(py).get_type().into_any(), None),
                Node::Tuple => (py.get_type::<PyTuple>().into_any(), None),
                Node::List => (py.get_type::<PyList>().into_any(), None),
                Node::NamedTuple(class) => (class.bind(py).clone(), None),
                Node::Dict(_, own) => {
                    (py.get_type::<PyDict>().into_any(), Some(own.bind(py).as_any()))
                }
                Node::Registered(registration, fixed, _) => (
                    registration.get().class.bind(py).clone().into_any(),
                    fixed.as_ref().map(|fixed| fixed.bind(py)),
                ),
            };
            (Some(class), *arity, detail.cloned(), matches!(node, Node::Registered(_, _, true)))
        };
        self.nodes.iter().map(describe).collect()
    }

    /// The reverse of `_nodes`.
    #[staticmethod]
    fn _of(described: Vec<Description>) -> Outcome<TreeDef> {
        let (mut nodes, mut open) = (Vec::new(), Some(0usize));
        for (class, arity, detail, restores) in described {
            open = open.and_then(|open| open.checked_sub(arity)).map(|open| open + 1);
            nodes.push((
                class.map_or(Ok(Node::Leaf), |class| Node::of(class, arity, detail, restores))?,
                arity,
            ));
        }
        if open != Some(1)
            || nodes.iter().any(|(node, arity)| matches!(node, Node::Leaf) && *arity > 0)
        {
            return raise(ErrorKind::Value, "the nodes are not those of one tree");
        }
        Ok(TreeDef {
            num_leaves: nodes.iter().filter(|each| matches!(each.0, Node::Leaf)).count(),
            nodes,
        })
    }

    fn __reduce__<'py>(
        this: &Bound<'py, Self>,
    ) -> PyResult<(Object<'py>, (Vec<Description<'py>>,))> {
        Ok((this.getattr("_of")?, (this.get()._nodes(this.py()),)))
    }

    fn __eq__(&self, other: &Self, py: Python) -> Outcome<bool> {
        Ok(TreeDef::key(py, &self.nodes)?.eq(TreeDef::key(py, &other.nodes)?)?)
    }

    fn __hash__(&self, py: Python) -> Outcome<isize> {
        Ok(TreeDef::key(py, &self.nodes)?.hash()?)
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let mut stack: Vec<String> = Vec::new();
        for (node, arity) in &self.nodes {
            let mut parts = stack.split_off(stack.len() - arity);
            let text = match node {
                Node::Leaf => "*".into(),
                Node::None => "None".into(),
                Node::Tuple => {
                    format!("({}{})", parts.join(", "), if *arity == 1 { "," } else { "" })
                }
                Node::List => format!("[{}]", parts.join(", ")),
                Node::NamedTuple(class) => {
                    format!("{}({})", class.getattr(py, "__name__")?, parts.join(", "))
                }
                Node::Dict(keys, _) => {
                    let entries = keys
                        .bind(py)
                        .iter()
                        .zip(parts)
                        .map(|(key, part)| format!("{key:?}: {part}"));
                    format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
                }
                Node::Registered(registration, fixed, _) => {
                    parts.extend(fixed.iter().map(|fixed| format!("static={:?}", fixed.bind(py))));
                    format!("{}({})", registration.get().class.bind(py).name()?, parts.join(", "))
                }
            };
            stack.push(text);
        }
        Ok(format!("TreeDef({})", stack[0]))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.nodes.iter().try_for_each(|(node, _)| match node {
            Node::Registered(_, fixed, _) => visit.call(fixed),
            _ => Ok(()),
        })
    }
}
