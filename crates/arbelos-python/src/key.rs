//! Keys that are equal exactly when one trace serves for both calls.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PyString, PyTuple};
use smallvec::SmallVec;

use crate::errors::Outcome;
use crate::{Object, python};

/// What can be told by its bits is in `bytes`, and what Python must compare is in `objects`.
#[derive(Default)]
pub(crate) struct Key<'py> {
    bytes: SmallVec<[u8; 256]>,
    objects: Vec<Object<'py>>,
}

impl<'py> Key<'py> {
    /// Adds a number, in as few bytes as it needs, since Python hashes them all.
    #[inline]
    pub fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.bytes.push(number as u8);
    }

    /// Adds an object by identity. The caller keeps it alive as long as the key.
    #[inline]
    pub fn address(&mut self, object: &Object) {
        self.number(object.as_ptr() as u64);
    }

    /// Adds a static value, by its type and its contents.
    pub fn value(&mut self, value: &Object<'py>) -> Outcome<()> {
        self.nested(value, 0)
    }

    fn nested(&mut self, value: &Object<'py>, depth: usize) -> Outcome<()> {
        let is_atom = value.is_exact_instance_of::<PyString>()
            || value.is_exact_instance_of::<PyInt>()
            || value.is_exact_instance_of::<PyBool>()
            || value.is_none();
        if is_atom {
            self.number(value.is_exact_instance_of::<PyBool>().into());
            self.objects.push(value.clone());
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            self.number(2);
            self.number(number.value().to_bits());
        } else if let (Ok(items), 0..4) = (value.cast_exact::<PyTuple>(), depth) {
            self.number(4 + items.len() as u64);
            items.iter().try_for_each(|item| self.nested(&item, depth + 1))?;
        } else {
            self.number(3);
            self.objects.push(python!(value.py(), "arbelos._statics", "freeze")?.call1((value,))?);
        }
        Ok(())
    }

    /// All of the key, unless Python must compare a part of it.
    #[inline]
    pub fn bytes(&self) -> Option<&[u8]> {
        self.objects.is_empty().then_some(&self.bytes)
    }

    #[inline]
    pub fn finish(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let bytes = PyBytes::new(py, &self.bytes).into_any();
        if self.objects.is_empty() {
            return Ok(bytes);
        }
        let items: Vec<&Object> = self.objects.iter().chain([&bytes]).collect();
        Ok(PyTuple::new(py, items)?.into_any())
    }
}
