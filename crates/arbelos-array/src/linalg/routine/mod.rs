//! The external steps that linear algebra records, each made once for its operands' shapes.

mod derivative;
mod instance;
mod saved;

use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};

use arbelos_ir::sync::lock;
use arbelos_ir::{Function, Result, Site, Step, StepKind};
use instance::Instance;
use rustc_hash::FxHashMap;
pub(crate) use saved::ROUTINE;
use serde::{Deserialize, Serialize};

use super::solve::System;
use crate::recorder::record;
use crate::tensor::{Tensor, wrap};
use crate::traced::specs;
use crate::{Dtype, Spec, TracedArray};

/// A matrix with up to this many rows and columns is factorised by scalar code in the kernel.
pub(super) const MAX_SMALL: usize = 16;
/// Up to this many, elimination is loops in the kernel, which keep the lanes of a `vmap`.
const MAX_LOOPED: usize = 28;
/// Up to this many, a `vmap` runs such loops in place of `dense`.
const MAX_ACROSS_LANES: usize = 64;
/// The cache starts again at this many steps.
const MAX_CACHED: usize = 4096;

/// A step on single matrices, none of them empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Routine {
    /// From `a` to its factors, which have U's diagonal, its pivots, and their sign.
    Lu,
    /// From `a` to `l`.
    Cholesky,
    /// From `a` to `q`, with this many columns, and `r`.
    Qr(usize),
    /// From `a` to its eigenvalues.
    Eigenvalues,
    /// From `a` to its eigenvalues and eigenvectors.
    Eigh,
    /// From a general `a` to the parts of its eigenvalues, and its eigenvectors in real form.
    Eig,
    /// From an `a` that is not wide to its singular values.
    SingularValues,
    /// From an `a` that is not wide to `u`, with this many columns, `s` and `v`.
    Svd(usize),
    /// From `a`, its factors and pivots unless it is triangular, and `b`, to `x`.
    Solve(System),
    /// From two matrices, or the transposes of the marked ones, to their product.
    Product([bool; 2]),
    /// From `a` and results that are known to the same results, now with their derivative in `a`.
    Known(Rule),
    /// From `a` to `l`, whose last entry is not positive if `a` is not positive definite.
    UncheckedCholesky,
    /// As `Product`, for a square result of which nothing above the diagonal is read.
    LowerProduct([bool; 2]),
}

/// What the operands after `a` are. Those after a semicolon serve the rule and are not results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Rule {
    /// A more accurate value of `a` itself.
    Same,
    /// The determinant; the factors and pivots.
    Det,
    /// The matrix of cofactors.
    Cofactors,
    /// The logarithm of the determinant's magnitude; the factors and pivots.
    LogDet,
    /// `l`.
    Cholesky,
    /// `q` and `r`.
    Qr,
    /// The eigenvalues and eigenvectors.
    Eigh,
    /// `u`, `s` and `v`.
    Svd,
    /// The pseudo-inverse; `u`, `s`, `v`, and whether each singular value is kept.
    Pinv,
}

impl Rule {
    /// The positions of the results among the operands.
    fn results(self) -> Range<usize> {
        match self {
            Rule::Svd => 1..4,
            Rule::Qr | Rule::Eigh => 1..3,
            _ => 1..2,
        }
    }
}

type Cache = FxHashMap<(Routine, Vec<Spec>, Site), (Arc<Instance>, Vec<Arc<Function>>)>;

/// How a routine is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Form {
    /// By a body of scalar IR. LU's factors lie by rows, with a boolean pivot for each pair of rows.
    Scalar,
    /// By `dense`. LU's factors lie by columns, with an `int64` pivot for each row.
    Dense,
    /// By a body of loops, whose solve takes one column. LU's factors lie by rows, with an `int32`
    /// pivot for each row.
    Looped,
}

impl Form {
    /// The form of the LU that made these pivots. In a loaded function, its size does not tell.
    pub fn of_pivots(pivots: Dtype) -> Form {
        match pivots {
            Dtype::Bool => Form::Scalar,
            Dtype::I32 => Form::Looped,
            _ => Form::Dense,
        }
    }
}

impl Routine {
    /// Of a product, which of its factors are transposed.
    fn flipped(self) -> Option<[bool; 2]> {
        match self {
            Routine::Product(flipped) | Routine::LowerProduct(flipped) => Some(flipped),
            _ => None,
        }
    }

    /// The form for these arguments, given the most rows and columns for scalar code and for loops.
    fn form(self, inputs: &[Spec], [max_small, max_looped]: [usize; 2]) -> Form {
        let size = inputs[0].shape.iter().copied().max().unwrap_or(0);
        match (self, inputs) {
            (Routine::Known(_), _) => Form::Scalar,
            (Routine::Eig | Routine::LowerProduct(_), _) => Form::Dense,
            (Routine::Product(_) | Routine::Eigenvalues | Routine::SingularValues, _) => {
                Form::Dense
            }
            (Routine::Solve(_), [_, _, pivots, _]) => Form::of_pivots(pivots.dtype),
            _ if size <= max_small => Form::Scalar,
            (
                Routine::Lu | Routine::Cholesky | Routine::UncheckedCholesky | Routine::Solve(_),
                _,
            ) if size <= max_looped => Form::Looped,
            _ => Form::Dense,
        }
    }

    /// The form that this build records.
    pub fn form_for(self, args: &[&TracedArray]) -> Form {
        self.form(&args.iter().map(|arg| arg.spec()).collect::<Vec<_>>(), [MAX_SMALL, MAX_LOOPED])
    }

    /// Records this routine and returns its `N` results.
    pub fn apply<const N: usize>(self, args: &[&TracedArray]) -> Result<[TracedArray; N]> {
        let args: Vec<TracedArray> = args.iter().map(|&arg| arg.clone().with_weak(false)).collect();
        let results = self.record(&args)?;
        Ok(std::array::from_fn(|k| results[k].clone()))
    }

    /// As [`apply`](Self::apply), for tensors.
    pub fn of<const N: usize>(self, args: &[&Tensor]) -> [Tensor; N] {
        let args: Result<Vec<_>> = args.iter().map(|arg| arg.array()).collect();
        wrap(args.and_then(|args| self.apply::<N>(&args)))
    }

    fn record(self, args: &[TracedArray]) -> Result<Vec<TracedArray>> {
        // Equal steps must be one object for the builder to share them.
        static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
        debug_assert!(self.takes(&specs(args)), "{self:?} would not load with {:?}", specs(args));
        let (instance, bodies) = {
            let mut cache = lock(&CACHE);
            if cache.len() >= MAX_CACHED {
                cache.clear();
            }
            let make = |(_, inputs, own): &(Routine, Vec<Spec>, Site)| {
                let instance =
                    Instance::new(self, inputs.clone(), self.form(inputs, [MAX_SMALL, MAX_LOOPED]));
                let site = own.enter();
                let bodies = instance.body().into_iter().collect();
                site.enter();
                (Arc::new(instance), bodies)
            };
            // A body that can fail holds its line, so other lines cannot share it.
            let may_fail = match self {
                Routine::Solve(system) => system.must_be_regular,
                _ => matches!(self, Routine::Cholesky | Routine::Eigh | Routine::Svd(_)),
            };
            let site = if may_fail { Site::current() } else { Site::NONE };
            cache.entry((self, specs(args), site)).or_insert_with_key(make).clone()
        };
        for output in &instance.outputs {
            crate::storage::check_len(&output.shape)?;
        }
        let step = Step { kind: StepKind::External(instance.clone()), bodies };
        record(|cx| Ok(cx.arrays_of(&instance.outputs, cx.step(step, &cx.all_values(args)?))))
    }

    fn outputs(self, inputs: &[Spec], form: Form) -> Vec<Spec> {
        let real = |shape: &[usize]| Spec::new(shape, Dtype::F64);
        let [m, n] = inputs[0].shape.first_chunk().copied().unwrap_or_default();
        match self {
            Routine::Lu if form == Form::Scalar => {
                vec![real(&[n, n]), Spec::new(&[n * (n - 1) / 2], Dtype::Bool), real(&[])]
            }
            Routine::Lu => {
                let pivots = if form == Form::Looped { Dtype::I32 } else { Dtype::I64 };
                vec![real(&[n, n]), Spec::new(&[n], pivots), real(&[])]
            }
            Routine::Cholesky | Routine::UncheckedCholesky => vec![real(&[n, n])],
            Routine::Qr(kept) => vec![real(&[m, kept]), real(&[kept, n])],
            Routine::Eigenvalues | Routine::SingularValues => vec![real(&[n])],
            Routine::Eigh => vec![real(&[n]), real(&[n, n])],
            Routine::Eig => vec![real(&[n]), real(&[n]), real(&[n, n])],
            Routine::Svd(kept) => vec![real(&[m, kept]), real(&[n]), real(&[n, n])],
            Routine::Solve(_) => inputs[inputs.len() - 1..].to_vec(),
            Routine::Product([first, second]) | Routine::LowerProduct([first, second]) => {
                let (rows, columns) = (usize::from(first), usize::from(!second));
                let shape = [inputs[0].shape[rows], inputs[1].shape[columns]];
                vec![Spec::new(&shape, inputs[0].dtype)]
            }
            Routine::Known(rule) => inputs[rule.results()].to_vec(),
        }
    }
}

pub(super) fn is_small(shape: &[usize]) -> bool {
    shape.iter().all(|&len| len <= MAX_SMALL)
}
