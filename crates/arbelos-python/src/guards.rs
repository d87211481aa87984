//! Guards: what a trace read outside itself, checked again before each call.
//!
//! Each guard reads one object into the next *register*, from an argument or from an earlier
//! object, and tests it. `arbelos._rewrite.outside` writes the list.

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyTuple};
use pyo3::{PyTraverseError, PyVisit, ffi, intern};
use smallvec::SmallVec;

use crate::errors::Outcome;
use crate::ndarray::{Concrete, Form};
use crate::operand::{Leaf, Leaves};
use crate::tree::{Children, Node};
use crate::{Object, python};

pub(crate) type Registers<'py> = SmallVec<[Object<'py>; 16]>;

/// The arguments of a call, with keywords at their positions.
pub(crate) struct Call<'c, 'py> {
    pub args: &'c [Object<'py>],
    pub kwargs: Option<&'c Bound<'py, PyDict>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Read {
    /// The argument whose position or name is the key.
    Argument,
    /// The owner itself.
    Owner,
    Attribute,
    /// An attribute, without the class's `__getattr__`.
    Field,
    /// An entry of a dict, without `__missing__`.
    Entry,
    /// An item of a sequence.
    Item,
    /// A child of a node of a tree.
    Child,
}

#[derive(Clone, Copy, PartialEq)]
enum Test {
    Any,
    Missing,
    Is,
    /// It is the object in an earlier register.
    Same,
    Type,
    Length,
    /// It is a dict with these keys, in this order.
    Keys,
    /// It has the type and the value, and for a float the sign of zero.
    Equal,
    /// It is an array with the dtype, the shape and the bytes.
    Bytes,
    /// It is numbers of the type and shape, and is the next hidden input.
    Input,
    /// It is the owner's method of this function.
    Method,
    /// This function returns true for it.
    Predicate,
}

struct Guard {
    read: Read,
    /// An earlier register, or else the owner is `object`.
    register: Option<usize>,
    object: Py<PyAny>,
    key: Py<PyAny>,
    test: Test,
    expected: Py<PyAny>,
    /// For an input, what it must be like.
    like: Option<(Vec<usize>, arbelos_array::Dtype, Form)>,
}

/// A read with its register, owner and key, and a test with what it expects.
pub(crate) type Described<'py> =
    (String, Option<usize>, Object<'py>, Object<'py>, String, Object<'py>);

#[derive(Default)]
pub(crate) struct Guards {
    all: Vec<Guard>,
    /// Pairs of registers that must not be one object, or arrays that overlap.
    apart: Vec<(usize, usize)>,
}

impl Guards {
    pub fn new(described: Vec<Described>, apart: Vec<(usize, usize)>) -> Outcome<Guards> {
        let guard = |(read, register, object, key, test, expected): Described| {
            let read = match read.as_str() {
                "argument" => Read::Argument,
                "attribute" => Read::Attribute,
                "field" => Read::Field,
                "entry" => Read::Entry,
                "item" => Read::Item,
                "child" => Read::Child,
                _ => Read::Owner,
            };
            let test = match test.as_str() {
                "missing" => Test::Missing,
                "is" => Test::Is,
                "same" => Test::Same,
                "type" => Test::Type,
                "length" => Test::Length,
                "keys" => Test::Keys,
                "equal" => Test::Equal,
                "bytes" => Test::Bytes,
                "input" => Test::Input,
                "method" => Test::Method,
                "predicate" => Test::Predicate,
                _ => Test::Any,
            };
            let example = (test == Test::Input).then(|| Leaf::of(&expected)).transpose()?;
            let like = example.as_ref().map(Leaf::describe);
            let like = like.map(|(shape, dtype, form)| (shape.to_vec(), dtype, form));
            let expected = if like.is_some() { key.py().None() } else { expected.unbind() };
            let (object, key) = (object.unbind(), key.unbind());
            Ok(Guard { read, register, object, key, test, expected, like })
        };
        Ok(Guards { all: described.into_iter().map(guard).collect::<Outcome<_>>()?, apart })
    }

    /// Whether all hold. If so, the hidden inputs have been added to `leaves`.
    #[inline]
    pub fn hold<'py>(
        &self,
        py: Python<'py>,
        call: &Call<'_, 'py>,
        registers: &mut Registers<'py>,
        leaves: &mut Leaves<'py>,
    ) -> bool {
        let count = leaves.len();
        registers.clear();
        let holds = self.all.iter().all(|guard| guard.holds(py, call, registers, leaves))
            && self.apart.iter().all(|&(a, b)| !overlap(&registers[a], &registers[b]));
        if !holds {
            leaves.truncate(count);
        }
        holds
    }

    pub fn traverse(&self, visit: &PyVisit) -> Result<(), PyTraverseError> {
        let objects =
            self.all.iter().flat_map(|guard| [&guard.object, &guard.key, &guard.expected]);
        objects.into_iter().try_for_each(|object| visit.call(object))
    }
}

impl Guard {
    #[inline]
    fn holds<'py>(
        &self,
        py: Python<'py>,
        call: &Call<'_, 'py>,
        registers: &mut Registers<'py>,
        leaves: &mut Leaves<'py>,
    ) -> bool {
        let owner = self.register.map_or_else(|| self.object.bind(py), |k| &registers[k]);
        let Some(value) = self.read(call, owner) else {
            registers.push(py.None().into_bound(py));
            return self.test == Test::Missing;
        };
        let expected = self.expected.bind(py);
        let holds = match self.test {
            Test::Any => true,
            Test::Missing => false,
            Test::Is => value.is(expected),
            Test::Same => expected.extract::<usize>().is_ok_and(|k| value.is(&registers[k])),
            Test::Type => value.get_type_ptr().cast() == expected.as_ptr(),
            Test::Length => value.len().ok() == expected.extract().ok(),
            Test::Keys => has_keys(&value, expected).unwrap_or(false),
            Test::Equal => value.is(expected) || is_equal(&value, expected),
            Test::Bytes => has_bytes(&value, expected),
            Test::Input => {
                let fits = |leaf: &Leaf| {
                    let like = self.like.as_ref().map(|like| (&like.0[..], like.1, like.2));
                    matches!(leaf, Leaf::Concrete(_)) && Some(leaf.describe()) == like
                };
                let leaf = Leaf::plain(&value).ok().flatten().filter(fits);
                leaf.map(|leaf| leaves.push(leaf)).is_some()
            }
            Test::Method => {
                value.getattr(intern!(py, "__func__")).is_ok_and(|func| func.is(expected))
                    && value.getattr(intern!(py, "__self__")).is_ok_and(|bound| bound.is(owner))
            }
            Test::Predicate => {
                expected.call1((&value,)).and_then(|x| x.is_truthy()).unwrap_or(false)
            }
        };
        registers.push(value);
        holds
    }

    #[inline]
    fn read<'py>(&self, call: &Call<'_, 'py>, owner: &Object<'py>) -> Option<Object<'py>> {
        let key = self.key.bind(owner.py());
        match self.read {
            Read::Argument => match key.extract::<usize>() {
                Ok(position) => call.args.get(position).cloned(),
                Err(_) => call.kwargs?.get_item(key).ok()?,
            },
            Read::Owner => Some(owner.clone()),
            Read::Attribute => owner.getattr(key.cast::<pyo3::types::PyString>().ok()?).ok(),
            // SAFETY: both are live objects, and the function returns a new reference or null.
            Read::Field => unsafe {
                let value = ffi::PyObject_GenericGetAttr(owner.as_ptr(), key.as_ptr());
                Bound::from_owned_ptr_or_err(owner.py(), value).ok()
            },
            Read::Entry => owner.cast::<PyDict>().ok()?.get_item(key).ok()?,
            Read::Item => match owner.cast_exact::<PyTuple>() {
                Ok(tuple) => tuple.get_item(key.extract().ok()?).ok(),
                Err(_) => owner.get_item(key).ok(),
            },
            Read::Child => {
                let mut children = Children::new();
                Node::open(owner, &mut children, 0).ok()?;
                children.get(key.extract::<usize>().ok()?).cloned()
            }
        }
    }
}

fn is_equal(value: &Object, expected: &Object) -> bool {
    if value.get_type_ptr() != expected.get_type_ptr() {
        return false;
    }
    match (value.cast::<PyFloat>(), expected.cast::<PyFloat>()) {
        (Ok(a), Ok(b)) => a.value().to_bits() == b.value().to_bits(),
        _ => value.eq(expected).unwrap_or(false),
    }
}

fn has_keys(value: &Object, expected: &Object) -> PyResult<bool> {
    let (dict, keys) = (value.cast::<PyDict>()?, expected.cast::<PyTuple>()?);
    let is_same =
        |((found, _), key): ((Object, Object), Object)| found.is(&key) || is_equal(&found, &key);
    Ok(dict.len() == keys.len() && dict.iter().zip(keys).all(is_same))
}

fn has_bytes(value: &Object, expected: &Object) -> bool {
    let (Ok(Some(a)), Ok(Some(b))) = (Concrete::plain(value), Concrete::plain(expected)) else {
        return false;
    };
    (a.shape(), a.dtype, a.form) == (b.shape(), b.dtype, b.form)
        && a.buffer().bytes() == b.buffer().bytes()
}

/// The addresses from an array's lowest byte to beyond its highest.
fn extent(array: &Bound<PyUntypedArray>) -> std::ops::Range<isize> {
    // SAFETY: the array is live, and only its address is read.
    let start = unsafe { (*array.as_array_ptr()).fields.data } as isize;
    let reaches =
        array.shape().iter().zip(array.strides()).map(|(&len, step)| (len as isize - 1) * step);
    // No element is longer than eight bytes, and NumPy has the last word.
    reaches.fold(start..start + 8, |all, reach| all.start + reach.min(0)..all.end + reach.max(0))
}

fn overlap(a: &Object, b: &Object) -> bool {
    let (Ok(first), Ok(second)) = (a.cast::<PyUntypedArray>(), b.cast::<PyUntypedArray>()) else {
        return a.is(b);
    };
    let (first, second) = (extent(first), extent(second));
    let shares = || python!(a.py(), "numpy", "shares_memory")?.call1((a, b))?.is_truthy();
    a.is(b) || (first.start < second.end && second.start < first.end && shares().unwrap_or(true))
}
