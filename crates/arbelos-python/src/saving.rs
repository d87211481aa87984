//! Programs and problems as bytes. What they mean to Python is left to `arbelos._saving`.

use std::path::PathBuf;

use arbelos_array::{Saved, Subject, Traced};
use arbelos_ir::archive::{self, Archive};
use arbelos_native::KINDS;
use arbelos_solve::nlp::SavedProblem;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::errors::{Outcome, raise};
use crate::ndarray::{Copied, from_buffer};
use crate::nlp::Problem;
use crate::program::Program;
use crate::tree::flatten;
use crate::{Object, functions};

/// The bytes of a file that holds a `Program` or a `Problem`.
#[pyfunction]
pub(crate) fn encode(subject: &Object, interface: String, arrays: Vec<Copied>) -> Outcome<Vec<u8>> {
    let (py, arrays) = (subject.py(), arrays.into_iter().map(|array| (array.0, array.1)).collect());
    if let Ok(program) = subject.cast::<Program>() {
        let saved = Saved { subject: program.get().traced.clone(), interface, arrays };
        return Ok(py.detach(|| saved.encode())?);
    }
    let problem = subject.cast::<Problem>()?.get();
    if !problem.captured.is_empty() {
        raise!(File, "a Problem that reads a traced value cannot be saved");
    }
    let saved = Saved { subject: SavedProblem(problem.inner.clone()), interface, arrays };
    Ok(py.detach(|| saved.encode())?)
}

/// The reverse of `encode`. A program gives its results as a list.
#[pyfunction]
pub(crate) fn decode<'py>(
    py: Python<'py>,
    bytes: &[u8],
) -> Outcome<(Object<'py>, String, Vec<Object<'py>>)> {
    let archive = Archive::open(bytes)?;
    let (subject, interface, arrays) = if archive.holds() == SavedProblem::NAME {
        let Saved { subject: SavedProblem(inner), interface, arrays } =
            Saved::load(&archive, KINDS)?;
        (Bound::new(py, Problem { inner, captured: Vec::new() })?.into_any(), interface, arrays)
    } else {
        let Saved { subject, interface, arrays } = Saved::<Traced>::load(&archive, KINDS)?;
        let mutable: Vec<bool> =
            subject.outputs().iter().map(|spec| !spec.shape.is_empty()).collect();
        let results = Py::new(py, flatten(PyList::new(py, &mutable)?.as_any(), None)?.1)?;
        (Bound::new(py, Program::of(subject, results, mutable))?.into_any(), interface, arrays)
    };
    let arrays = arrays.into_iter().map(|(spec, array)| from_buffer(py, &spec, array));
    Ok((subject, interface, arrays.collect::<Outcome<_>>()?))
}

functions! {
    read_file(py: Python, path: PathBuf) -> Vec<u8> = py.detach(|| archive::read_file(&path))?;
    write_file(py: Python, path: PathBuf, bytes: &[u8]) -> () =
        py.detach(|| archive::write_file(&path, bytes))?;
}
