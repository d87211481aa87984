//! A routine for operands of given shapes, as an external step: its body, its other forms, and how
//! it runs.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arbelos_ir::{
    Buffer, Builder, Derivative, External, Function, Id, InPlace, Poll, Result, Type, Value,
    archive,
};

use super::derivative::Rules;
use super::{Form, MAX_ACROSS_LANES, ROUTINE, Routine, Rule};
use crate::linalg::{dense, kernel, loops, multiply};
use crate::signature::Signature;
use crate::{Spec, trace};

/// A routine for operands of given shapes.
pub(super) struct Instance {
    pub routine: Routine,
    form: Form,
    pub inputs: Vec<Spec>,
    pub outputs: Vec<Spec>,
    pub rules: Rules,
    kernel_form: OnceLock<Option<Arc<Function>>>,
    lane_form: OnceLock<Arc<Function>>,
}

fn types(specs: &[Spec]) -> Vec<Type> {
    crate::array::types(specs).collect()
}

impl Instance {
    pub fn new(routine: Routine, inputs: Vec<Spec>, form: Form) -> Instance {
        let outputs = routine.outputs(&inputs, form);
        Instance {
            routine,
            form,
            inputs,
            outputs,
            rules: Rules::default(),
            kernel_form: OnceLock::new(),
            lane_form: OnceLock::new(),
        }
    }

    /// The positions among the step's operands of the values that stand for some arguments.
    pub fn operands(&self, args: Range<usize>) -> Range<usize> {
        let before = |end: usize| self.inputs[..end].iter().map(Spec::value_count).sum();
        before(args.start)..before(args.end)
    }

    fn part_rows(&self) -> Option<usize> {
        self.routine.flipped()?;
        multiply::part_rows(self.outputs[0].shape[0], self.inputs[1].size())
    }

    fn is_opaque(&self) -> bool {
        self.form == Form::Dense
    }

    pub fn body(&self) -> Option<Arc<Function>> {
        if self.is_opaque() {
            return None;
        }
        let b = Builder::new();
        if let Routine::Known(rule) = self.routine {
            return Some(b.finish(&b.params(&types(&self.inputs))[self.operands(rule.results())]));
        }
        if self.form == Form::Looped {
            return Some(self.looped_body());
        }
        let arg = |spec: &Spec| {
            (0..spec.size()).map(|_| b.val(b.param(Type::scalar(spec.dtype.element())))).collect()
        };
        let args: Vec<_> = self.inputs.iter().map(arg).collect();
        let results = kernel::build(self.routine, self.inputs[0].shape[0], &args);
        let body = b.finish(&results.iter().map(|result| result.id).collect::<Vec<_>>());
        // The factors in a loaded function may be larger than what this build unrolls.
        Some(Signature::of_scalars(&self.inputs, &self.outputs).adapt(body))
    }

    fn looped_body(&self) -> Arc<Function> {
        let b = Builder::new();
        let params = b.params(&types(&self.inputs));
        let array = |(k, spec): (usize, &Spec)| {
            let own = &params[self.operands(k..k + 1)];
            b.val(if spec.is_unrolled() { b.pack(spec.dtype.element(), own) } else { own[0] })
        };
        let args: Vec<_> = self.inputs.iter().enumerate().map(array).collect();
        let arrays = kernel::looped::build(self.routine, self.form, self.inputs[0].shape[0], &args);
        let mut results: Vec<Id> = Vec::new();
        for (array, spec) in arrays.into_iter().zip(&self.outputs) {
            match spec.is_unrolled() {
                true => results.extend((0..spec.size()).map(|k| array.load(b.index(k)).id)),
                false => results.push(array.id),
            }
        }
        b.finish(&results)
    }
}

impl InPlace for Instance {
    fn compute(
        &self,
        operands: (&[u64], &[&[u8]]),
        results: (&mut [u64], &mut [&mut [u8]]),
        part: usize,
        poll: Poll,
    ) -> Result<()> {
        let first_row = part * self.part_rows().unwrap_or(0);
        dense::run(self.routine, [&self.inputs, &self.outputs], operands, results, first_row, poll)
    }

    fn part_len(&self) -> Option<usize> {
        let total = &self.outputs[0];
        Some(self.part_rows()? * total.shape[1] * total.dtype.element().size())
    }
}

impl External for Instance {
    fn describe(&self) -> String {
        let shapes = self.inputs.iter().map(|spec| format!(" {}{:?}", spec.dtype, spec.shape));
        format!("linalg {:?}{}", self.routine, shapes.collect::<String>())
    }

    fn save(&self) -> Result<u32> {
        let unrolled: Vec<bool> = self.outputs.iter().map(Spec::is_unrolled).collect();
        archive::put(ROUTINE.name, self, || Ok((self.routine, &self.inputs, self.form, unrolled)))
    }

    fn signature(&self) -> Option<(Vec<Type>, Vec<Type>)> {
        self.is_opaque().then(|| (types(&self.inputs), types(&self.outputs)))
    }

    fn run<'a>(
        &self,
        bodies: &[Arc<Function>],
        operands: Vec<Value<'a>>,
        poll: Poll,
    ) -> Result<Vec<Value<'a>>> {
        if let Some(body) = bodies.first() {
            return arbelos_ir::interpret(body, operands, poll);
        }
        let (mut words, mut args) = (Vec::new(), Vec::new());
        for operand in &operands {
            match operand {
                Value::Scalar(bits) => words.push(*bits),
                Value::Array(array) => args.push(array.bytes()),
            }
        }
        let types = types(&self.outputs);
        let zeros = |ty: &Type| Some(Buffer::filled(ty.element, ty.fixed_len()?, 0));
        let mut arrays = types.iter().filter_map(zeros).collect::<Result<Vec<_>>>()?;
        let mut scalars = vec![0; types.len() - arrays.len()];
        let mut targets = arrays.iter_mut().map(Buffer::bytes_mut).collect::<Result<Vec<_>>>()?;
        match self.part_len() {
            None => self.compute((&words, &args), (&mut scalars, &mut targets), 0, poll)?,
            Some(len) => targets[0].chunks_mut(len).enumerate().try_for_each(|(k, part)| {
                self.compute((&words, &args), (&mut [], &mut [part]), k, poll)
            })?,
        }
        let (mut scalars, mut arrays) =
            (scalars.into_iter().map(Value::Scalar), arrays.into_iter().map(Value::Array));
        let next = |ty: &Type| if ty.is_array() { arrays.next() } else { scalars.next() };
        Ok(types.iter().filter_map(next).collect())
    }

    fn in_place(&self) -> Option<&dyn InPlace> {
        self.is_opaque().then_some(self as _)
    }

    fn plain_form(&self) -> Option<Arc<Function>> {
        let flipped = self.routine.flipped()?;
        let traced = trace(&self.inputs, |args| Ok(vec![multiply::as_map(flipped, &args)?]));
        Some(traced.ok()?.function().clone())
    }

    fn kernel_form(&self) -> Option<Arc<Function>> {
        let flipped = self.routine.flipped()?;
        self.kernel_form.get_or_init(|| multiply::as_tiles(flipped, &self.inputs)).clone()
    }

    fn lane_form(&self) -> Option<Arc<Function>> {
        let has_loops = match (self.routine, &self.inputs[..]) {
            (Routine::Solve(system), [_, _, _, b]) => !system.transposed && b.shape[1] == 1,
            (Routine::Lu | Routine::Cholesky | Routine::UncheckedCholesky, _) => true,
            _ => false,
        };
        (has_loops && self.is_opaque() && self.inputs[0].shape[0] <= MAX_ACROSS_LANES)
            .then(|| self.lane_form.get_or_init(|| self.looped_body()).clone())
    }

    fn portable_form(&self) -> Option<Arc<Function>> {
        let traced = trace(&self.inputs, |args| match self.routine {
            Routine::Lu => loops::lu(&args[0]),
            Routine::Cholesky | Routine::UncheckedCholesky => {
                Ok(vec![loops::cholesky(&args[0], self.routine == Routine::Cholesky)?])
            }
            Routine::Solve(system) => Ok(vec![loops::solve(system, &args)?]),
            _ => arbelos_ir::fail!(Codegen, "there is no loop for {:?}", self.routine),
        });
        traced.ok().map(|traced| traced.function().clone()).or_else(|| self.plain_form())
    }

    fn derivative(&self, _: &[Arc<Function>], chosen: &[bool]) -> Result<Derivative> {
        self.forward_rule(chosen)
    }

    fn reverse_derivative(&self, _: &[Arc<Function>], chosen: &[bool]) -> Result<Derivative> {
        self.reverse_rule(chosen)
    }

    fn spectrum(&self) -> Option<Range<usize>> {
        let position = match self.routine {
            Routine::Known(Rule::Eigh) => 0,
            Routine::Known(Rule::Svd) => 1,
            _ => return None,
        };
        let start = self.outputs[..position].iter().map(Spec::value_count).sum();
        Some(start..start + self.outputs[position].value_count())
    }
}
