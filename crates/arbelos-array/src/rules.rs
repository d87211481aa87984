//! Steps whose derivatives are written as array code, as those of solvers are.
//!
//! A rule is traced when it is first needed, so it may record steps that have rules of their own.

use std::sync::{Arc, Mutex, Weak};

use arbelos_ir::archive::{self, Kind, ensure, shared};
use arbelos_ir::sync::lock;
use arbelos_ir::{Builder, Derivative, Element, External, Function, Result, Step, StepKind};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::recorder::record;
use crate::tensor::{Tensor, tensors, unwrap};
use crate::traced::specs;
use crate::{
    Dtype, MAX_UNROLLED, SolverRule, Spec, TracedArray, Ufunc, Variation, concatenate, elementwise,
    trace,
};

type Results = Result<Vec<Tensor>>;

/// A step whose body is differentiated by a rule.
#[derive(Serialize, Deserialize)]
struct CustomJvpStep {
    #[serde(skip)]
    this: Weak<CustomJvpStep>,
    name: String,
    inputs: Vec<Spec>,
    outputs: Vec<Spec>,
    /// If the rule is a transpose, the number of arguments before the linear ones.
    fixed: Option<usize>,
    #[serde(with = "shared")]
    #[serde(rename = "recipe")]
    solver_rule: Arc<dyn SolverRule>,
    /// The rule's traces, by the arguments that vary. None holds this step, which would never be freed.
    #[serde(skip)]
    traces: Mutex<FxHashMap<Vec<bool>, Arc<Function>>>,
}

pub(crate) const CUSTOM_RULE: Kind = Kind {
    name: "rule",
    load: |bytes| {
        let custom: CustomJvpStep = archive::record(bytes)?;
        let has_all = custom.fixed.is_none_or(|fixed| fixed <= custom.inputs.len());
        ensure(has_all, "a rule lacks arguments")?;
        let step: Arc<dyn External> =
            Arc::new_cyclic(|this| CustomJvpStep { this: this.clone(), ..custom });
        Ok(Box::new(step))
    },
};

/// Whether any of a cotangent's entries along `axis` is present, and not the `-0.0` of a branch that
/// is not taken. The axis stays, with length one.
pub(crate) fn present(cotangent: &TracedArray, axis: isize) -> Result<TracedArray> {
    let is_present = elementwise(&[cotangent], Dtype::Bool, |x| {
        x[0].cast(Element::F64).bits().ne((-0f64).to_bits() as i64)
    })?;
    if cotangent.size() <= MAX_UNROLLED {
        return is_present.reduce(Ufunc::LogicalOr, &[axis], true);
    }
    // A sum fuses with its terms, and keeps its lanes along either axis.
    is_present.reduce(Ufunc::Add, &[axis], true)?.astype(Dtype::Bool)
}

/// `values` as a cotangent that is absent wherever it is not `present`.
pub(crate) fn only_where(present: &TracedArray, values: &TracedArray) -> Result<TracedArray> {
    elementwise(&[present, values], values.dtype, |x| x[0].select(x[1] + 0.0, -0.0))
}

fn record_step(
    name: &'static str,
    args: &[Tensor],
    body: impl FnOnce(&[Tensor]) -> Results,
    (fixed, solver_rule): (Option<usize>, Arc<dyn SolverRule>),
) -> Results {
    let strong = |array: &TracedArray| array.clone().with_weak(false);
    let args: Vec<TracedArray> = unwrap(args)?.iter().map(strong).collect();
    let body = trace(&specs(&args), |args| {
        Ok(unwrap(&body(&tensors(&args))?)?.iter().map(strong).collect())
    })?;
    assert!(body.is_closed(), "a rule must know of all that its step reads");
    let (inputs, outputs, traces) = (body.inputs.clone(), body.outputs.clone(), Mutex::default());
    let custom = Arc::new_cyclic(|this| CustomJvpStep {
        this: this.clone(),
        name: name.into(),
        inputs,
        outputs,
        fixed,
        solver_rule,
        traces,
    });
    let step = Step::new(StepKind::External(custom), body.function.clone());
    record(|cx| Ok(tensors(&cx.arrays_of(&body.outputs, cx.step(step, &cx.all_values(&args)?)))))
}

/// `body(args)`, which reads nothing else. Its derivative is [`SolverRule::tangents`].
pub fn with_tangents(
    name: &'static str,
    args: &[Tensor],
    body: impl FnOnce(&[Tensor]) -> Results,
    solver_rule: Arc<dyn SolverRule>,
) -> Results {
    record_step(name, args, body, (None, solver_rule))
}

/// `body(fixed, linear)`, which reads nothing else and is linear in the floats `linear`. Their
/// cotangents are [`SolverRule::transpose`]. In `fixed` it is differentiated as it is written.
pub fn with_transpose(
    name: &'static str,
    [fixed, linear]: [&[Tensor]; 2],
    body: impl FnOnce(&[Tensor], &[Tensor]) -> Results,
    solver_rule: Arc<dyn SolverRule>,
) -> Results {
    let (args, count) = ([fixed, linear].concat(), fixed.len());
    let body = |args: &[Tensor]| body(&args[..count], &args[count..]);
    record_step(name, &args, body, (Some(count), solver_rule))
}

impl CustomJvpStep {
    fn traced(
        &self,
        varied: &[bool],
        further: &[Spec],
        rule: impl FnOnce(&[TracedArray], &[TracedArray]) -> Result<Vec<TracedArray>>,
    ) -> Result<Arc<Function>> {
        let traces = || lock(&self.traces);
        if let Some(known) = traces().get(varied) {
            return Ok(known.clone());
        }
        let traced = trace(&[&self.inputs, further].concat(), |all| {
            rule(&all[..self.inputs.len()], &all[self.inputs.len()..])
        })?;
        Ok(traces().entry(varied.to_vec()).or_insert(traced.function).clone())
    }

    fn tangent(&self, body: &Arc<Function>, varied: &[bool]) -> Result<Derivative> {
        let floats = self.inputs.iter().filter(|spec| spec.dtype.is_float());
        let further: Vec<Spec> = self.outputs.iter().chain(floats).cloned().collect();
        let traced = self.traced(varied, &further, |args, rest| {
            let (results, given) = rest.split_at(self.outputs.len());
            let mut given = given.iter().map(Tensor::from);
            let tangent = |(arg, &varies): (&TracedArray, &bool)| {
                arg.dtype.is_float().then(|| given.next()).flatten().filter(|_| varies)
            };
            let tangents: Vec<_> = args.iter().zip(varied).map(tangent).collect();
            let (args, results, tangents) = (&tensors(args), &tensors(results), &tangents);
            unwrap(&self.solver_rule.clone().tangents(Variation { args, results, tangents })?)
        })?;
        let (b, this) = (Builder::new(), self.this.upgrade().expect("the step is in use"));
        let mut args = b.params(body.params());
        args.extend(b.step(Step::new(StepKind::External(this), body.clone()), &args));
        args.extend(b.params(&traced.params()[args.len()..]));
        Ok(Derivative::Tangent(b.finish(&b.inline(&traced, &args))))
    }
}

impl External for CustomJvpStep {
    fn describe(&self) -> String {
        self.name.clone()
    }

    fn save(&self) -> Result<u32> {
        archive::put(CUSTOM_RULE.name, self, || Ok(self))
    }

    fn derivative(&self, bodies: &[Arc<Function>], chosen: &[bool]) -> Result<Derivative> {
        let mut rest = chosen;
        let varies = |spec: &Spec| {
            rest.split_off(..spec.value_count()).is_some_and(|own| own.contains(&true))
        };
        let varied: Vec<bool> = self.inputs.iter().map(varies).collect();
        let Some(fixed) = self.fixed else { return self.tangent(&bodies[0], &varied) };
        if varied[..fixed].contains(&true) {
            return Ok(Derivative::Body);
        }
        let transpose = self.traced(&[], &self.outputs, |args, cotangents| {
            let is_present = |cotangent: &TracedArray| present(&cotangent.reshape(&[-1])?, 0);
            let any =
                concatenate(&cotangents.iter().map(is_present).collect::<Result<Vec<_>>>()?, 0)?;
            let any = any.reduce(Ufunc::LogicalOr, &[0], false)?;
            let (fixed, cotangents) = (tensors(&args[..fixed]), tensors(cotangents));
            let found = self.solver_rule.clone().transpose(&fixed, &cotangents)?;
            found.iter().map(|found| only_where(&any, found.array()?)).collect()
        })?;
        let start = self.inputs[..fixed].iter().map(Spec::value_count).sum();
        Ok(Derivative::Transpose(start..chosen.len(), transpose))
    }
}
