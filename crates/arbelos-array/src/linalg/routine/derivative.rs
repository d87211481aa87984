//! The derivative rules of the routines.

use std::sync::{Arc, OnceLock};

use arbelos_ir::sync::get_or_make;
use arbelos_ir::{Derivative, Function, Result};
use arbelos_transform::optimise;

use super::{Instance, Routine, Rule};
use crate::linalg::{
    determinant, least_squares, multiply, spectral, spectral_gradient, triangular,
};
use crate::tensor::{Tensor, tensors, unwrap, wrap};
use crate::{Dtype, Spec, TracedArray, trace};

/// An instance's rules. They are traced when first asked for, because each records routines that
/// have rules of their own.
#[derive(Default)]
pub(super) struct Rules {
    tangent: OnceLock<Arc<Function>>,
    /// The same in the form that reverse mode uses, if that differs.
    reverse_tangent: OnceLock<Arc<Function>>,
    /// One for each of the last two arguments.
    transposes: [OnceLock<Arc<Function>>; 2],
}

impl Routine {
    /// The tangents of the float results, given those of the float operands.
    fn tangents(self, args: &[TracedArray], tangents: &[TracedArray]) -> Result<Vec<TracedArray>> {
        let results = self.record(args)?;
        let rule = match self {
            Routine::Solve(system) => {
                return Ok(vec![system.tangent(args, &results[0], tangents)?]);
            }
            Routine::Product(flipped) | Routine::LowerProduct(flipped) => {
                return Ok(vec![multiply::tangent(flipped, args, tangents)?]);
            }
            Routine::Known(rule) => rule,
            _ => {
                let floats = results.iter().filter(|result| result.dtype.is_float());
                return floats
                    .map(|result| TracedArray::full(result.shape(), Dtype::F64, 0.0))
                    .collect();
            }
        };
        let (args, results, da) = (&tensors(args), &tensors(&results), &Tensor::from(&tangents[0]));
        unwrap(&match rule {
            Rule::Same => vec![da.clone()],
            Rule::Det => vec![determinant::det_tangent(wrap(Ok(args)), da)],
            Rule::Cofactors => vec![determinant::cofactors_tangent(&args[0], da)],
            Rule::LogDet => vec![determinant::log_tangent(wrap(Ok(args)), da)],
            Rule::Cholesky => vec![triangular::cholesky_tangent(&results[0], da)],
            Rule::Qr => triangular::qr_tangents(wrap(Ok(results)), da)?,
            Rule::Eigh => spectral::eigh_tangents(wrap(Ok(results)), da)?,
            Rule::Svd => spectral::svd_tangents(wrap(Ok(results)), da)?,
            Rule::Pinv => vec![least_squares::pinv_tangent(wrap(Ok(args)), &results[0], da)?],
        })
    }
}

impl Instance {
    /// A function of the arguments and then of arrays like the floats among `directions`.
    fn rule(
        &self,
        cached: &OnceLock<Arc<Function>>,
        directions: &[Spec],
        rule: impl FnOnce(&[TracedArray], &[TracedArray]) -> Result<Vec<TracedArray>>,
    ) -> Result<Arc<Function>> {
        let make = || {
            let floats = directions.iter().filter(|spec| spec.dtype.is_float());
            let inputs: Vec<Spec> = self.inputs.iter().chain(floats).cloned().collect();
            let traced = trace(&inputs, |all| {
                let (args, directions) = all.split_at(self.inputs.len());
                rule(args, directions)
            })?;
            Ok(optimise(traced.function()))
        };
        get_or_make(cached, make).cloned()
    }

    pub(super) fn forward_rule(&self, chosen: &[bool]) -> Result<Derivative> {
        let count = self.inputs.len();
        let linear_args = match self.routine {
            Routine::Solve(_) => count - 1..count,
            Routine::Product(_) | Routine::LowerProduct(_) => 0..2,
            _ => 0..0,
        };
        for arg in linear_args {
            let linear = self.operands(arg..arg + 1);
            if (0..chosen.len()).any(|k| chosen[k] && !linear.contains(&k)) {
                continue;
            }
            let cached = &self.rules.transposes[count - 1 - arg];
            let transpose = self.rule(cached, &self.outputs, |args, cotangents| {
                Ok(vec![match self.routine {
                    Routine::Product(flipped) | Routine::LowerProduct(flipped) => {
                        multiply::cotangent(flipped, args, arg, &cotangents[0])?
                    }
                    Routine::Solve(system) => system.cotangent(&args[..arg], &cotangents[0])?,
                    _ => unreachable!("no other routine has a linear argument"),
                }])
            })?;
            return Ok(Derivative::Transpose(linear, transpose));
        }
        let rule =
            |args: &[TracedArray], tangents: &[TracedArray]| self.routine.tangents(args, tangents);
        Ok(Derivative::Tangent(self.rule(&self.rules.tangent, &self.inputs, rule)?))
    }

    pub(super) fn reverse_rule(&self, chosen: &[bool]) -> Result<Derivative> {
        let Routine::Known(rule @ (Rule::Eigh | Rule::Svd)) = self.routine else {
            return self.forward_rule(chosen);
        };
        let tangents = |args: &[TracedArray], tangents: &[TracedArray]| {
            let (factors, da) = (Ok(self.routine.record(args)?), Tensor::from(&tangents[0]));
            let mut found = self.routine.tangents(args, tangents)?;
            match rule {
                Rule::Eigh => {
                    found[0] = spectral_gradient::eigenvalue_tangents(&args[0], wrap(factors), da)?
                }
                _ => {
                    found[1] =
                        spectral_gradient::singular_value_tangents(&args[0], wrap(factors), da)?
                }
            }
            Ok(found)
        };
        Ok(Derivative::Tangent(self.rule(&self.rules.reverse_tangent, &self.inputs, tangents)?))
    }
}
