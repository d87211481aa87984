//! A whole tree.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use super::{Children, Node};
use crate::Object;
use crate::errors::{Outcome, Returned, raise};
use crate::key::Key;

/// A node's class unless it is a leaf, its number of children, its keys or its static part, and
/// the attributes beside its fields.
type Description<'py> = (Option<Object<'py>>, usize, Option<Object<'py>>, Option<Py<PyAny>>);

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
        mut next: impl FnMut() -> Returned<'py>,
    ) -> Returned<'py> {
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

    fn key<'py>(py: Python<'py>, nodes: &[(Node, usize)]) -> Returned<'py> {
        let mut key = Key::default();
        nodes.iter().try_for_each(|(node, arity)| node.identify(py, *arity, false, &mut key))?;
        Ok(key.finish(py)?)
    }
}

#[pymethods]
impl TreeDef {
    /// The tree with this structure and these leaves.
    fn unflatten<'py>(&self, leaves: &Object<'py>) -> Returned<'py> {
        let (py, mut all) = (leaves.py(), leaves.try_iter()?.collect::<PyResult<Vec<_>>>()?);
        if all.len() != self.num_leaves {
            raise!(Value, "the tree has {} leaves, not {}", self.num_leaves, all.len());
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
                raise!(Signature, "trees must have the same structure, unlike {own} and {other}");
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
                Node::Leaf => return (None, 0, None, None),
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
            let extras =
                if let Node::Registered(_, _, extras) = node { extras.as_ref() } else { None };
            (Some(class), *arity, detail.cloned(), extras.map(|extras| extras.clone_ref(py)))
        };
        self.nodes.iter().map(describe).collect()
    }

    /// The reverse of `_nodes`.
    #[staticmethod]
    fn _of(described: Vec<Description>) -> Outcome<TreeDef> {
        let (mut nodes, mut open) = (Vec::new(), Some(0usize));
        for (class, arity, detail, extras) in described {
            open = open.and_then(|open| open.checked_sub(arity)).map(|open| open + 1);
            let node = class.map_or(Ok(Node::Leaf), |class| Node::of(class, arity, detail, extras));
            nodes.push((node?, arity));
        }
        let is_misfit = |(node, arity): &(Node, usize)| matches!(node, Node::Leaf) && *arity > 0;
        if open != Some(1) || nodes.iter().any(is_misfit) {
            raise!(Value, "the nodes are not those of one tree");
        }
        let num_leaves = nodes.iter().filter(|each| matches!(each.0, Node::Leaf)).count();
        Ok(TreeDef { nodes, num_leaves })
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        (this.getattr("_of")?, (this.get()._nodes(this.py()),)).into_pyobject(this.py())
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
                    let entry = |(key, part)| format!("{key:?}: {part}");
                    let entries: Vec<_> = keys.bind(py).iter().zip(parts).map(entry).collect();
                    format!("{{{}}}", entries.join(", "))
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
            Node::Registered(_, fixed, extras) => {
                visit.call(fixed).and_then(|()| visit.call(extras))
            }
            _ => Ok(()),
        })
    }
}
