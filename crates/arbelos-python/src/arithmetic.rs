//! The arithmetic expressions of rewritten Python, each evaluated in one call.

use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyTuple};
use smallvec::SmallVec;

use crate::Object;
use crate::errors::Outcome;
use crate::region::folded;
use crate::traced::Tracer;

/// Binary operators. Each has a hook, and may have a plain function that serves for two numbers.
#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Arithmetic(Vec<(Option<Py<PyAny>>, Py<PyAny>)>);

fn is_number(value: &Object) -> bool {
    value.is_exact_instance_of::<Tracer>()
        || value.is_exact_instance_of::<PyFloat>()
        || value.is_exact_instance_of::<PyInt>()
}

#[pymethods]
impl Arithmetic {
    #[new]
    fn new(operators: Vec<(Option<Py<PyAny>>, Py<PyAny>)>) -> Arithmetic {
        Arithmetic(operators)
    }

    /// Evaluates postfix code. A byte is an operator's position, or else stands for the next operand.
    #[pyo3(signature = (code, /, *operands))]
    fn __call__<'py>(
        &self,
        code: &[u8],
        operands: &Bound<'py, PyTuple>,
    ) -> Outcome<Option<Object<'py>>> {
        let (py, mut operands) = (operands.py(), operands.iter());
        let mut stack = SmallVec::<[Object; 8]>::new();
        for &byte in code {
            let Some((plain, hook)) = self.0.get(usize::from(byte)) else {
                stack.extend(operands.next());
                continue;
            };
            let (Some(right), Some(left)) = (stack.pop(), stack.pop()) else { return Ok(None) };
            stack.push(match plain {
                Some(plain) if is_number(&left) && is_number(&right) => {
                    folded(plain.bind(py).call1((left, right))?)?
                }
                _ => hook.bind(py).call1((left, right))?,
            });
        }
        Ok(stack.pop())
    }
}
