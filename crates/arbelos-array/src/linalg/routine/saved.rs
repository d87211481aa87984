//! Loading a routine from a file.

use std::sync::Arc;

use arbelos_ir::Result;
use arbelos_ir::archive::{self, Kind, ensure};
use serde::Deserialize;

use super::{Form, Instance, MAX_LOOPED, MAX_SMALL, Routine};
use crate::signature::{Passed, Signature};
use crate::{Dtype, Spec};

/// What `MAX_SMALL` was for every file of version 1, which does not record the forms.
const VERSION_1_MAX_SMALL: usize = 16;
/// No file has scalar code or loops for a larger matrix.
const MAX_SAVED_SMALL: usize = 64;
const _: () = assert!(MAX_SMALL <= MAX_SAVED_SMALL && MAX_LOOPED <= MAX_SAVED_SMALL);

/// A routine as a file has it. Version 1 ends after the inputs.
#[derive(Deserialize)]
struct SavedRoutine {
    routine: Routine,
    inputs: Vec<Passed>,
    #[serde(default)]
    form: Option<Form>,
    /// Whether each output is passed as scalars.
    #[serde(default)]
    unrolled: Option<Vec<bool>>,
}

pub(crate) const ROUTINE: Kind = Kind {
    name: "linalg",
    load: |bytes| {
        let SavedRoutine { routine, inputs, form, unrolled } = archive::record(bytes)?;
        let specs: Vec<Spec> = inputs.iter().map(|input| input.spec.clone()).collect();
        ensure(routine.takes(&specs), "a routine does not fit its matrices")?;
        let form = form.unwrap_or_else(|| routine.form(&specs, [VERSION_1_MAX_SMALL, 0]));
        let limits = [[0, 0], [0, MAX_SAVED_SMALL], [MAX_SAVED_SMALL, 0]];
        let is_possible = limits.into_iter().any(|limits| routine.form(&specs, limits) == form);
        ensure(is_possible, "a routine has no such form")?;
        let instance = Instance::new(routine, specs, form);
        let is_complete = unrolled.as_ref().is_none_or(|all| all.len() == instance.outputs.len());
        ensure(is_complete, "a routine does not fit its results")?;
        let output = |(k, spec): (usize, &Spec)| {
            crate::storage::check_len(&spec.shape)?;
            Passed::saved(spec.clone(), unrolled.as_ref().map(|all| all[k]))
        };
        let outputs = instance.outputs.iter().enumerate().map(output).collect::<Result<_>>()?;
        Ok(Signature { inputs, outputs }.entry(Arc::new(instance)))
    },
};

impl Routine {
    /// Whether arguments from a file have the shapes that running this relies on.
    pub(super) fn takes(self, inputs: &[Spec]) -> bool {
        let matrix = |k: usize| {
            let spec = inputs.get(k).filter(|spec| spec.size() > 0 && spec.dtype.is_float())?;
            <[usize; 2]>::try_from(&spec.shape[..]).ok()
        };
        let (Some([m, n]), count) = (matrix(0), inputs.len()) else {
            return matches!(self, Routine::Known(rule) if rule.results().end <= inputs.len());
        };
        match self {
            Routine::Known(rule) => rule.results().end <= count,
            Routine::Product(flipped) => {
                count == 2
                    && inputs[0].dtype == inputs[1].dtype
                    && matrix(1).is_some_and(|other| {
                        [n, m][usize::from(flipped[0])] == other[usize::from(flipped[1])]
                    })
            }
            Routine::LowerProduct(flipped) => {
                flipped[0] != flipped[1]
                    && Routine::Product(flipped).takes(inputs)
                    && inputs[0].shape == inputs[1].shape
            }
            _ if inputs[0].dtype != Dtype::F64 => false,
            Routine::Solve(_) => {
                m == n
                    && matrix(count - 1).is_some_and(|rhs| rhs[0] == n)
                    && (count == 2
                        || count == 4
                            && inputs[1..3]
                                == Routine::Lu.outputs(inputs, Form::of_pivots(inputs[2].dtype))
                                    [..2])
            }
            _ if count != 1 => false,
            Routine::Qr(kept) => kept == m || kept == m.min(n),
            Routine::Svd(kept) => m >= n && (kept == m || kept == n),
            Routine::Eig => m == n,
            Routine::SingularValues => m >= n,
            Routine::Lu
            | Routine::Cholesky
            | Routine::UncheckedCholesky
            | Routine::Eigenvalues
            | Routine::Eigh => m == n,
        }
    }
}
