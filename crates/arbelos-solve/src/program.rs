//! The functions that a solver calls, compiled once and run without allocating.

use std::sync::{Arc, OnceLock};

use arbelos_array::tensor::{Tensor, Tensors, trace, wrap};
use arbelos_array::{Pattern, Sparse, Spec, prepare};
use arbelos_cpu::{Backend, Executable, Workspace, for_each, interruptibly};
use arbelos_ir::archive::shared;
use arbelos_ir::sync::get_or_make;
use arbelos_ir::{Buffer, Element, Function, Poll, Result, Type};
use serde::{Deserialize, Serialize};

/// A program of fewer nodes is compiled before another thread would have started.
const MIN_SHARED_SIZE: u64 = 2000;

/// The elements of an `f64` array.
pub(crate) fn numbers(buffer: &Buffer) -> Vec<f64> {
    bytemuck::pod_collect_to_vec(buffer.bytes())
}

pub(crate) fn buffer(numbers: Vec<f64>) -> Buffer<'static> {
    Buffer::from_words(Element::F64, numbers.len(), bytemuck::cast_vec(numbers))
}

/// A function from `f64` arrays that change with each call, and parameters that stay for a whole
/// solve, to `f64` arrays.
pub(crate) struct ModelFunction {
    function: Arc<Function>,
    variables: usize,
    prepared: OnceLock<Arc<Function>>,
    executable: OnceLock<Executable>,
}

/// A program is never differentiated, so a file has it with all passes done.
#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(with = "shared")]
    prepared: Arc<Function>,
    variables: usize,
}

impl Serialize for ModelFunction {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let prepared = self.prepared.get_or_init(|| prepare(&self.function)).clone();
        Stored { prepared, variables: self.variables }.serialize(out)
    }
}

impl<'d> Deserialize<'d> for ModelFunction {
    fn deserialize<D: serde::Deserializer<'d>>(input: D) -> Result<Self, D::Error> {
        let Stored { prepared, variables } = Stored::deserialize(input)?;
        let (function, executable) = (prepared.clone(), OnceLock::new());
        Ok(ModelFunction { function, variables, prepared: prepared.into(), executable })
    }
}

impl ModelFunction {
    pub fn trace<const N: usize, R: Tensors>(
        variables: &[Spec; N],
        params: &[Spec],
        body: impl FnOnce([Tensor; N], &[Tensor]) -> Result<R>,
    ) -> Result<ModelFunction> {
        let count = variables.len();
        let traced =
            trace(&[variables, params].concat(), |all| body(wrap(Ok(all)), &all[count..]))?;
        let (function, (prepared, executable)) = (traced.on_buffers(count), Default::default());
        Ok(ModelFunction { function, variables: count, prepared, executable })
    }

    /// The program of a sparse matrix's entries, and its pattern.
    pub fn of_matrix<const N: usize>(
        variables: &[Spec; N],
        params: &[Spec],
        body: impl FnOnce([Tensor; N], &[Tensor]) -> Result<Sparse>,
    ) -> Result<(ModelFunction, Arc<Pattern>)> {
        let mut matrix = None;
        let values = |own, params: &[Tensor]| Ok(matrix.insert(body(own, params)?).values.clone());
        let program = ModelFunction::trace(variables, params, values)?;
        Ok((program, matrix.expect("it was traced").pattern))
    }

    /// Whether it takes variables of these lengths, and has so many results.
    pub fn takes(&self, variables: &[usize], results: usize) -> bool {
        let types: Vec<Type> =
            variables.iter().map(|&len| Type::array(Element::F64, len)).collect();
        self.variables == types.len()
            && self.function.params().starts_with(&types)
            && self.function.result_types().len() == results
    }

    /// Whether it takes variables of these lengths, and has one result of that.
    pub fn has_lengths(&self, variables: &[usize], result: usize) -> bool {
        self.takes(variables, 1)
            && self.function.result_types() == [Type::array(Element::F64, result)]
    }

    pub fn is_compiled(&self) -> bool {
        self.executable.get().is_some()
    }

    fn executable(&self) -> Result<&Executable> {
        get_or_make(&self.executable, || {
            let (prepared, backend) = (self.prepared.get().cloned(), Backend::from_environment()?);
            interruptibly(&self.function, move |f| {
                Executable::of_prepared(prepared.unwrap_or_else(|| prepare(f)), backend)
            })
        })
    }

    /// Makes the machine code of those that are large side by side, the largest first.
    pub fn compile_together<'p>(
        all: impl Iterator<Item = &'p ModelFunction>,
        poll: Poll,
    ) -> Result<()> {
        let size = |program: &ModelFunction| program.function.cost().size;
        let mut large: Vec<_> =
            all.filter(|each| !each.is_compiled() && size(each) > MIN_SHARED_SIZE).collect();
        if large.len() < 2 {
            return Ok(());
        }
        large.sort_by_key(|program| std::cmp::Reverse(size(program)));
        for_each(Backend::from_environment()?, large, poll, |program, _| {
            program.executable().map(drop)
        })
    }

    /// The program with these parameters, in a workspace that an earlier solve left if there is one.
    pub fn bind(&self, params: &[Buffer]) -> Result<Bound<'_>> {
        let (mut workspace, types) = (self.executable()?.workspace()?, self.function.params());
        let (mut arrays, mut scalars) = (self.variables, 0);
        for param in params.iter().filter(|param| !param.is_empty()) {
            // A loaded program takes each as scalars or as a buffer, as the build that saved it did.
            if types.get(arrays + scalars).is_some_and(|ty| ty.is_array()) {
                workspace.array_mut(arrays).copy_from_slice(param.bytes());
                arrays += 1;
            } else {
                let words = workspace.scalars_mut()[scalars..][..param.len()].iter_mut();
                words.zip(param.iter()).for_each(|(word, bits)| *word = bits);
                scalars += param.len();
            }
        }
        Ok(Bound(workspace))
    }
}

pub(crate) struct Bound<'p>(Workspace<'p>);

impl Bound<'_> {
    /// Runs the program, and returns its first result.
    #[inline]
    pub fn call(&mut self, variables: &[&[f64]], poll: Poll) -> Result<&[f64]> {
        for (position, variable) in variables.iter().enumerate() {
            self.0.array_mut(position).copy_from_slice(bytemuck::cast_slice(variable));
        }
        self.0.run(poll)?;
        Ok(self.result(0))
    }

    #[inline]
    pub fn result(&self, position: usize) -> &[f64] {
        bytemuck::cast_slice(self.0.result(position))
    }

    /// A variable of the last call.
    pub fn variable(&self, position: usize) -> &[f64] {
        bytemuck::cast_slice(self.0.array(position))
    }
}
