//! The user's own steps: functions with their own derivative, and calls out to other code.

use std::cell::Cell;
use std::sync::Arc;

use arbelos_ir::archive::{Entry, shared};
use arbelos_ir::{
    Buffer, Builder, Derivative, Error, ErrorKind, External, Function, Id, Poll, Result, Step,
    StepKind, Type, Value, entry, fail,
};
use serde::{Deserialize, Serialize};

use crate::array::types;
use crate::recorder::record;
use crate::tensor::{Tensor, tensors, unwrap};
use crate::traced::specs;
use crate::{SolverRule, Spec, TracedArray, from_values, to_values, trace};

/// A rule may use functions that have rules, its own included. They are traced this deep, and a
/// derivative that needs more is an error. But a rule may apply its own function to a tangent, as
/// that of a linear solve does. The function is linear there, and at this depth is taken as written.
const MAX_ORDER: usize = 4;

thread_local! {
    static RULE_DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// A step whose bodies are a function and, unless it is too deep inside other rules, its rule.
#[derive(Serialize, Deserialize)]
pub(crate) struct Custom {
    /// The operands beyond this many are captured values, which the rule knows nothing of.
    arguments: usize,
}

entry!("custom_jvp", Custom as dyn External);

impl External for Custom {
    fn save(&self) -> Result<u32> {
        Entry::save(self)
    }
    fn describe(&self) -> String {
        format!("custom_jvp {}", self.arguments)
    }

    fn is_users(&self) -> bool {
        true
    }

    fn derivative(&self, bodies: &[Arc<Function>], chosen: &[bool]) -> Result<Derivative> {
        if chosen.iter().skip(self.arguments).any(|&is_chosen| is_chosen) {
            fail!(
                Trace,
                "a custom_jvp function closes over a value that is being differentiated.\nPass that value as an argument, so that the rule covers it."
            );
        }
        let too_deep = || {
            let message = format!(
                "a custom_jvp rule that uses functions with rules is followed to order {MAX_ORDER}, and this derivative needs more.\nWrite the rule with functions that need none."
            );
            Derivative::WithinRule(Error::new(ErrorKind::Limit, message))
        };
        Ok(bodies.get(1).map_or_else(too_deep, |rule| Derivative::Tangent(rule.clone())))
    }
}

/// `function(args)`, differentiated by `rule(args, tangents)`, which returns the results' tangents
/// and must be linear in its own. Integers have tangents too, which are zero or ignored.
pub fn custom_jvp(
    args: &[TracedArray],
    function: impl FnOnce(Vec<TracedArray>) -> Result<Vec<TracedArray>>,
    rule: impl FnOnce(Vec<TracedArray>, Vec<TracedArray>) -> Result<Vec<TracedArray>>,
) -> Result<Vec<TracedArray>> {
    let f = trace(&specs(args), function)?;
    let floats = f.inputs.iter().filter(|spec| spec.dtype.is_float()).cloned();
    let tangent_rule = |mut primals: Vec<TracedArray>| {
        let mut given = primals.split_off(args.len()).into_iter().peekable();
        let tangent = |arg: &TracedArray| match given.next_if(|_| arg.dtype.is_float()) {
            Some(tangent) => Ok(tangent),
            None => TracedArray::full(arg.shape(), arg.dtype, 0.0),
        };
        let found = rule(primals, args.iter().map(tangent).collect::<Result<_>>()?)?;
        if !found.iter().map(TracedArray::shape).eq(f.outputs.iter().map(|spec| &spec.shape[..])) {
            fail!(
                Signature,
                "the tangents that a custom_jvp rule returns must have the shapes of the function's results"
            );
        }
        let floats = found.iter().zip(&f.outputs).filter(|(_, spec)| spec.dtype.is_float());
        floats.map(|(tangent, spec)| tangent.astype(spec.dtype)).collect()
    };
    let depth = RULE_DEPTH.replace(RULE_DEPTH.get() + 1);
    let rule = (depth < MAX_ORDER)
        .then(|| trace(&f.inputs.iter().cloned().chain(floats).collect::<Vec<_>>(), tangent_rule));
    RULE_DEPTH.set(depth);
    let rule = rule.transpose()?;

    record(|cx| {
        let arguments = cx.all_values(args)?.len();
        let mut operands = f.operands(cx, args)?;
        let own = operands.len();
        operands
            .extend(rule.as_ref().map(|rule| rule.captured(cx)).transpose()?.unwrap_or_default());
        let types: Vec<Type> = operands.iter().map(|&id| cx.ty(id)).collect();
        let b = Builder::new();
        let mut bodies = vec![b.finish(&b.step(f.step(), &b.params(&types)[..own]))];
        if let Some(rule) = rule {
            let b = Builder::new();
            let params = b.params(&types);
            let floats = types.iter().enumerate().filter(|(_, ty)| ty.element.is_float());
            let tangents = floats.map(|(k, &ty)| (k, b.param(ty))).filter(|&(k, _)| k < arguments);
            let tangents: Vec<Id> = tangents.map(|(_, param)| param).collect();
            let args = [&params[..arguments], &tangents, &params[own..]].concat();
            bodies.push(b.finish(&b.step(rule.step(), &args)));
        }
        let step = Step { kind: StepKind::External(Arc::new(Custom { arguments })), bodies };
        Ok(cx.arrays_of(&f.outputs, cx.step(step, &operands)))
    })
}

/// Computes arrays from arrays at run time, each as its elements in row-major order.
pub type Callback = dyn Fn(Vec<Buffer>) -> Result<Vec<Buffer<'static>>> + Send + Sync;

/// The user's own function, with its name.
struct Foreign(String, Box<Callback>);

impl Entry for Foreign {
    fn save(&self) -> Result<u32> {
        fail!(
            File,
            "the callback `{}` cannot be saved, since it is not compiled code.\nWrite it with functions that can be traced.",
            self.0
        )
    }
}

impl SolverRule for Foreign {
    fn run(&self, args: Vec<Buffer>, _: Poll) -> Result<Vec<Buffer<'static>>> {
        self.1(args)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CallOut {
    /// A solver's name and options. The user's own callback has none.
    solver: Option<String>,
    #[serde(with = "shared")]
    #[serde(rename = "recipe")]
    solver_rule: Arc<dyn SolverRule>,
    inputs: Vec<Spec>,
    outputs: Vec<Spec>,
}

entry!("solver", CallOut as dyn External);

impl External for CallOut {
    fn describe(&self) -> String {
        self.solver.as_deref().unwrap_or("callback").into()
    }

    fn save(&self) -> Result<u32> {
        Entry::save(self)
    }

    fn is_solver(&self) -> bool {
        self.solver.is_some()
    }

    fn signature(&self) -> Option<(Vec<Type>, Vec<Type>)> {
        Some((types(&self.inputs).collect(), types(&self.outputs).collect()))
    }

    fn run<'a>(
        &self,
        _: &[Arc<Function>],
        operands: Vec<Value<'a>>,
        poll: Poll,
    ) -> Result<Vec<Value<'a>>> {
        let results = self.solver_rule.run(from_values(&self.inputs, operands), poll)?;
        let found = results.iter().map(|result| (result.element(), result.len()));
        if !found.eq(self.outputs.iter().map(|spec| (spec.dtype.element(), spec.size()))) {
            fail!(Signature, "a callback did not return the arrays that it declared");
        }
        Ok(to_values(results))
    }
}

/// Calls `function` on the values of `args` whenever the results are needed. It has no derivative.
pub fn callback(
    name: &str,
    args: &[TracedArray],
    outputs: &[Spec],
    function: Box<Callback>,
) -> Result<Vec<TracedArray>> {
    call_out(None, args, outputs, Arc::new(Foreign(name.into(), function)))
}

/// As [`callback`], for a solver. `description` is one word for its kind, and then its options.
pub fn solver(
    description: String,
    args: &[Tensor],
    outputs: &[Spec],
    solver_rule: Arc<dyn SolverRule>,
) -> Result<Vec<Tensor>> {
    Ok(tensors(&call_out(Some(description), &unwrap(args)?, outputs, solver_rule)?))
}

fn call_out(
    solver: Option<String>,
    args: &[TracedArray],
    outputs: &[Spec],
    solver_rule: Arc<dyn SolverRule>,
) -> Result<Vec<TracedArray>> {
    outputs.iter().try_for_each(|spec| crate::storage::check_len(&spec.shape).map(drop))?;
    let external =
        Arc::new(CallOut { solver, solver_rule, inputs: specs(args), outputs: outputs.to_vec() });
    let step = Step { kind: StepKind::External(external), bodies: vec![] };
    record(|cx| Ok(cx.arrays_of(outputs, cx.step(step, &cx.all_values(args)?))))
}
