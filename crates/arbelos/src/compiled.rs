//! Compiled functions, and their specialisations.

use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, PoisonError, RwLock};

use arbelos_array::{MAX_UNROLLED, Spec, Traced, optimise, trace};
use arbelos_cpu::{Backend, Executable, Values};
use arbelos_ir::{Buffer, Result, fail};
use arbelos_source::c::{Export, Files, Layout, Member, Options};

use crate::tensor::{unwrap, wrap};
use crate::{Array, Tensor, Tensors};

/// A function keeps this many specialisations, and then starts again.
const MAX_KEPT: usize = 512;

/// Compiles `f`, once for each set of shapes and types that it is called with.
pub fn compile<const N: usize, R: Tensors, F: Fn([Tensor; N]) -> R>(f: F) -> Compiled<N, R, F> {
    Compiled { f, backend: None, lowered: RwLock::default() }
}

/// A function of `N` arrays; see [`compile`]. Threads may share it.
pub struct Compiled<const N: usize, R, F> {
    f: F,
    backend: Option<Backend>,
    lowered: RwLock<HashMap<[Spec; N], Arc<Lowered<N, R>>>>,
}

impl<const N: usize, R: Tensors, F: Fn([Tensor; N]) -> R> Compiled<N, R, F> {
    /// This function on a chosen back end, in place of [`Backend::from_environment`].
    pub fn on(self, backend: Backend) -> Self {
        Compiled { backend: Some(backend), ..compile(self.f) }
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
        let traced = trace(&specs, |args| unwrap((self.f)(wrap(Ok(args))).members()))?;
        if !traced.is_closed() {
            fail!(
                Trace,
                "a function that is run reads a tensor of another. Pass it as an argument."
            );
        }
        let backend = self.backend.map_or_else(Backend::from_environment, Ok)?;
        let executable = Executable::new(traced.function(), backend)?;
        let lowered = Arc::new(Lowered { traced, executable, results: PhantomData });
        let mut all = self.lowered.write().unwrap_or_else(PoisonError::into_inner);
        if all.len() >= MAX_KEPT {
            all.clear();
        }
        all.insert(specs, lowered.clone());
        Ok(lowered)
    }
}

/// A function for one set of shapes and types. It displays as its IR.
pub struct Lowered<const N: usize, R> {
    traced: Traced,
    executable: Executable,
    results: PhantomData<fn() -> R>,
}

impl<const N: usize, R: Tensors> Lowered<N, R> {
    /// Runs the function.
    pub fn call(&self, args: [Array; N]) -> Result<R::Arrays> {
        let mut values = Values::default();
        for (arg, expected) in args.into_iter().zip(self.traced.inputs()) {
            if arg.spec != *expected {
                fail!(Signature, "the function was lowered for {expected}, not {}", arg.spec);
            }
            values.push(arg.data, MAX_UNROLLED);
        }
        self.executable.run(&mut values, &|| Ok(()))?;
        let (mut scalars, mut arrays) = (values.scalars.into_iter(), values.arrays.into_iter());
        Ok(R::arrays(|k| {
            let spec = Spec { weak: false, ..self.traced.outputs()[k].clone() };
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
