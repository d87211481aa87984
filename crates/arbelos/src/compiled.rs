//! Compiled functions, and their specialisations.

use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use arbelos_array::tensor::{trace, wrap};
use arbelos_array::{MAX_UNROLLED, Saved, Spec, Traced, optimise};
use arbelos_cpu::{Backend, Executable, Values};
use arbelos_ir::archive::{Archive, Kind, read_file, write_file};
use arbelos_ir::{Buffer, Result, fail};
use arbelos_source::c::{Export, Files, Layout, Member, Options};

use crate::{Array, Tensor, Tensors};

/// A function keeps this many specialisations, and then starts again.
const MAX_KEPT: usize = 512;

/// Compiles `f`, once for each set of shapes and types that it is called with.
pub fn compile<const N: usize, R: Tensors, F: Fn([Tensor; N]) -> R>(f: F) -> Compiled<N, R, F> {
    Compiled { f, backend: None, is_cuda: false, lowered: RwLock::default() }
}

/// A function of `N` arrays; see [`compile`]. Threads may share it.
pub struct Compiled<const N: usize, R, F> {
    f: F,
    backend: Option<Backend>,
    is_cuda: bool,
    lowered: RwLock<HashMap<[Spec; N], Arc<Lowered<N, R>>>>,
}

impl<const N: usize, R: Tensors, F: Fn([Tensor; N]) -> R> Compiled<N, R, F> {
    /// This function on a chosen back end, in place of [`Backend::from_environment`].
    pub fn on(self, backend: Backend) -> Self {
        Compiled { backend: Some(backend), ..compile(self.f) }
    }

    /// This function on the first CUDA GPU. Its arguments are copied there, and its results back.
    pub fn on_cuda(self) -> Self {
        Compiled { is_cuda: true, ..compile(self.f) }
    }

    /// Runs the function.
    pub fn call(&self, args: [Array; N]) -> Result<R::Arrays> {
        self.lower(&args)?.call(args)
    }

    /// The function for arguments like these, as machine code.
    pub fn lower(&self, args: &[Array; N]) -> Result<Arc<Lowered<N, R>>> {
        let specs = args.each_ref().map(|arg| arg.spec.clone());
        if let Some(known) = self.lowered.read().unwrap_or_else(PoisonError::into_inner).get(&specs)
        {
            return Ok(known.clone());
        }
        let traced = trace(&specs, |args| Ok((self.f)(wrap(Ok(args)))))?;
        if !traced.is_closed() {
            fail!(
                Trace,
                "a function that is run reads a tensor of another. Pass it as an argument."
            );
        }
        let backend = self.backend.map_or_else(Backend::from_environment, Ok)?;
        let code = match self.is_cuda {
            true => Code::Device(arbelos_cuda::DeviceProgram::new(&traced.on_buffers(N))?),
            false => Code::Host(Executable::new(traced.function(), backend)?),
        };
        let lowered = Arc::new(Lowered { traced, code, results: PhantomData });
        let mut all = self.lowered.write().unwrap_or_else(PoisonError::into_inner);
        if all.len() >= MAX_KEPT {
            all.clear();
        }
        all.insert(specs, lowered.clone());
        Ok(lowered)
    }
}

enum Code {
    Host(Executable),
    Device(arbelos_cuda::DeviceProgram),
}

/// A function for one set of shapes and types. It displays as its IR.
pub struct Lowered<const N: usize, R> {
    traced: Traced,
    code: Code,
    results: PhantomData<fn() -> R>,
}

/// The kinds of entry in a file that this build has beyond those of arrays.
#[cfg(feature = "solvers")]
const SOLVERS: &[&[Kind]] = arbelos_native::KINDS;
#[cfg(not(feature = "solvers"))]
const SOLVERS: &[&[Kind]] = &[];

impl<const N: usize, R: Tensors> Lowered<N, R> {
    /// Writes the function to a file, as IR that loads on any processor.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let saved =
            Saved { subject: self.traced.clone(), interface: String::new(), arrays: Vec::new() };
        write_file(path.as_ref(), &saved.encode()?)
    }

    /// A function that was saved from Rust or from Python, where the leaves of its trees are its
    /// arguments and results.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let traced =
            Saved::<Traced>::load(&Archive::open(&read_file(path.as_ref())?)?, SOLVERS)?.subject;
        let (inputs, outputs) = (traced.inputs().len(), traced.outputs().len());
        let wanted = R::LEN;
        if (inputs, outputs) != (N, wanted) {
            fail!(
                Signature,
                "the saved function has {inputs} arguments and {outputs} results, not {N} and {wanted}"
            );
        }
        let code = Code::Host(Executable::new(traced.function(), Backend::from_environment()?)?);
        Ok(Lowered { traced, code, results: PhantomData })
    }

    /// Calls it inside another function, which may differentiate it.
    #[track_caller]
    pub fn apply(&self, args: [&Tensor; N]) -> R {
        wrap(Tensor::derive(args, |args| self.traced.call(&args.map(Clone::clone))))
    }

    /// Runs the function.
    pub fn call(&self, args: [Array; N]) -> Result<R::Arrays> {
        for (arg, expected) in args.iter().zip(self.traced.inputs()) {
            if (&arg.spec.shape, arg.spec.dtype) != (&expected.shape, expected.dtype) {
                fail!(Signature, "the function was lowered for {expected}, not {}", arg.spec);
            }
        }
        let mut values = Values::default();
        match &self.code {
            Code::Host(code) => {
                args.into_iter().for_each(|arg| values.push(arg.data, MAX_UNROLLED));
                code.run(&mut values, &|| Ok(()))?;
            }
            Code::Device(code) => {
                let args = args.iter().map(|arg| arbelos_cuda::DeviceBuffer::upload(&arg.data));
                for result in code.call(args.collect::<Result<_>>()?, &|| Ok(()))? {
                    values.push(result.download()?, MAX_UNROLLED);
                }
            }
        }
        let (mut scalars, mut arrays) = (values.scalars.into_iter(), values.arrays.into_iter());
        let mut outputs = self.traced.outputs().iter();
        Ok(R::arrays(&mut || {
            let spec =
                Spec { weak: false, ..outputs.next().expect("each result has a spec").clone() };
            let data = match spec.is_unrolled() {
                true => Buffer::collect(spec.dtype.element(), scalars.by_ref().take(spec.size())),
                false => arrays.next().expect("each large result is an array"),
            };
            Array { spec, data }
        }))
    }

    /// The function as two files of C99, with these names for its arguments and results.
    pub fn codegen(
        &self,
        name: &str,
        arguments: [&str; N],
        results: &[&str],
        options: Options,
    ) -> Result<Files> {
        let outputs = self.traced.outputs();
        if results.len() != outputs.len() {
            fail!(Signature, "there are {} results, but {} names", outputs.len(), results.len());
        }
        let members = |names: &[&str], specs: &[Spec]| {
            let member =
                |(name, spec): (&&str, &Spec)| Member::new(*name, Layout::Leaf(spec.clone()));
            names.iter().zip(specs).map(member).collect()
        };
        let (arguments, results) =
            (members(&arguments, self.traced.inputs()), members(results, outputs));
        Export {
            name,
            function: self.traced.function(),
            arguments,
            results,
            state: vec![],
            written: vec![],
            examples: &[],
            options,
        }
        .print()
    }

    /// The arithmetic operations, with a loop's body counted once.
    pub fn op_count(&self) -> u64 {
        optimise(self.traced.function()).op_count()
    }
}

impl<const N: usize, R> fmt::Display for Lowered<N, R> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        optimise(self.traced.function()).fmt(out)
    }
}
