//! The opaque step that sorts long rows. It passes every array as a buffer, however small.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use arbelos_ir::archive::Entry;
use arbelos_ir::sync::get_or_make;
use arbelos_ir::{
    Buffer, Builder, Derivative, Element, External, Function, Id, InPlace, Poll, Result, Step,
    StepKind, Type, Value, entry,
};
use bytemuck::cast_slice_mut;
use serde::{Deserialize, Serialize};

use super::keys::Number;
use super::rows::{self, Meter};
use super::{Goal, loops, members};
use crate::recorder::record;
use crate::storage::check_len;
use crate::{Dtype, Index, Spec, TracedArray, trace};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Task {
    /// From a matrix to the elements of each row that a goal asks for.
    Values(Goal),
    /// From a matrix to the positions of those in their rows.
    Positions(Goal),
    /// From two vectors to whether each element of the first is in the second.
    IsIn,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SortStep {
    task: Task,
    dtype: Dtype,
    /// The shape of the matrix, or the lengths of the two vectors.
    lens: [usize; 2],
    #[serde(skip)]
    tangent: OnceLock<Arc<Function>>,
}

entry!("sort", SortStep as dyn External, |step| {
    let is_possible = |spec: &Spec| check_len(&spec.shape).is_ok_and(|size| size > 0);
    step.inputs().iter().all(is_possible)
        && match &step.task {
            Task::Values(goal) | Task::Positions(goal) => goal.fits(step.lens[1]),
            Task::IsIn => true,
        }
});

fn buffer_type(spec: &Spec) -> Type {
    Type::array(spec.dtype.element(), spec.size())
}

/// A function that passes all its arrays as buffers.
fn on_buffers(
    inputs: &[Spec],
    body: impl FnOnce(Vec<TracedArray>) -> Result<Vec<TracedArray>>,
) -> Result<Arc<Function>> {
    let (traced, b) = (trace(inputs, body)?, Builder::new());
    let params = b.params(&inputs.iter().map(buffer_type).collect::<Vec<_>>());
    let mut args: Vec<Id> = Vec::new();
    for (spec, param) in inputs.iter().zip(params) {
        match spec.is_unrolled() {
            true => args.extend((0..spec.size()).map(|k| b.load(param, b.index(k).id))),
            false => args.push(param),
        }
    }
    let mut found = b.inline(traced.function(), &args).into_iter();
    let result = |spec: &Spec| {
        let own: Vec<Id> = found.by_ref().take(spec.value_count()).collect();
        if spec.is_unrolled() { b.pack(spec.dtype.element(), &own) } else { own[0] }
    };
    Ok(b.finish(&traced.outputs.iter().map(result).collect::<Vec<_>>()))
}

impl SortStep {
    /// Records a task on arrays of one type, none of them empty.
    pub(super) fn record(task: Task, args: &[TracedArray]) -> Result<TracedArray> {
        let lens: Vec<usize> = args.iter().flat_map(|arg| arg.shape()).copied().collect();
        let (dtype, lens) = (args[0].dtype, [lens[0], lens[1]]);
        let external = Arc::new(SortStep { task, dtype, lens, tangent: OnceLock::new() });
        let output = external.output();
        let step = Step { kind: StepKind::External(external), bodies: vec![] };
        record(|cx| {
            let operands: Vec<Id> = args.iter().map(|arg| cx.buffer(arg)).collect::<Result<_>>()?;
            Ok(cx.array_of_buffer(&output.shape, output.dtype, cx.step(step, &operands)[0]))
        })
    }

    fn inputs(&self) -> Vec<Spec> {
        match self.task {
            Task::IsIn => self.lens.map(|len| Spec::new(&[len], self.dtype)).into(),
            _ => vec![Spec::new(&self.lens, self.dtype)],
        }
    }

    fn output(&self) -> Spec {
        let [count, len] = self.lens;
        match &self.task {
            Task::Values(goal) => Spec::new(&[count, goal.width(len)], self.dtype),
            Task::Positions(goal) => Spec::new(&[count, goal.width(len)], Dtype::I64),
            Task::IsIn => Spec::new(&[count], Dtype::Bool),
        }
    }

    fn compute_as<N: Number>(&self, args: &[&[u8]], out: &mut [u8], poll: Poll) -> Result<()> {
        // The caller's memory need not be aligned.
        let arg = |k: usize| match bytemuck::try_cast_slice::<u8, N>(args[k]) {
            Ok(aligned) => Cow::Borrowed(aligned),
            Err(_) => Cow::Owned(bytemuck::pod_collect_to_vec(args[k])),
        };
        let (first, len, meter) = (&arg(0)[..], self.lens[1], &mut Meter::new(poll));
        match &self.task {
            Task::Values(goal) => rows::values(goal, (first, len), cast_slice_mut(out), meter),
            Task::Positions(Goal::Sort) if self.dtype == Dtype::Bool => {
                rows::positions_of_booleans((args[0], len), cast_slice_mut(out), meter)
            }
            Task::Positions(goal) => {
                rows::positions(goal, (first, len), cast_slice_mut(out), meter)
            }
            Task::IsIn => members::mark(first, &arg(1), out, meter),
        }
    }
}

impl InPlace for SortStep {
    fn compute(
        &self,
        (_, args): (&[u64], &[&[u8]]),
        (_, results): (&mut [u64], &mut [&mut [u8]]),
        _: usize,
        poll: Poll,
    ) -> Result<()> {
        match self.dtype.element() {
            Element::F64 => self.compute_as::<f64>(args, results[0], poll),
            Element::F32 => self.compute_as::<f32>(args, results[0], poll),
            Element::I64 => self.compute_as::<i64>(args, results[0], poll),
            Element::Bool => self.compute_as::<u8>(args, results[0], poll),
        }
    }
}

impl External for SortStep {
    fn describe(&self) -> String {
        format!("sort {:?} {}{:?}", self.task, self.dtype, self.lens)
    }

    fn save(&self) -> Result<u32> {
        Entry::save(self)
    }

    fn signature(&self) -> Option<(Vec<Type>, Vec<Type>)> {
        Some((self.inputs().iter().map(buffer_type).collect(), vec![buffer_type(&self.output())]))
    }

    fn run<'a>(
        &self,
        _: &[Arc<Function>],
        operands: Vec<Value<'a>>,
        poll: Poll,
    ) -> Result<Vec<Value<'a>>> {
        let args: Vec<&[u8]> = operands.iter().map(|operand| operand.buffer().bytes()).collect();
        let output = self.output();
        let mut result = Buffer::filled(output.dtype.element(), output.size(), 0)?;
        self.compute((&[], &args), (&mut [], &mut [result.bytes_mut()?]), 0, poll)?;
        Ok(vec![Value::Array(result)])
    }

    fn in_place(&self) -> Option<&dyn InPlace> {
        Some(self)
    }

    fn plain_form(&self) -> Option<Arc<Function>> {
        let body = |args: Vec<TracedArray>| match &self.task {
            Task::Values(goal) => loops::arrange(goal, &args[0]).map(|[values, _]| values),
            Task::Positions(goal) => loops::arrange(goal, &args[0]).map(|[_, order]| order),
            Task::IsIn => loops::is_in(&args[0], &args[1]),
        };
        on_buffers(&self.inputs(), |args| Ok(vec![body(args)?])).ok()
    }

    /// Each value takes the tangent at the position that it came from.
    fn derivative(&self, _: &[Arc<Function>], _: &[bool]) -> Result<Derivative> {
        let rule = |args: Vec<TracedArray>| {
            let Task::Values(goal) = &self.task else { return Ok(vec![]) };
            let order = SortStep::record(Task::Positions(goal.clone()), &args[..1])?;
            let rows = TracedArray::arange(self.lens[0])?.expand(1)?;
            Ok(vec![args[1].get(&[Index::Array(rows), Index::Array(order)])?])
        };
        let make = || on_buffers(&[self.inputs(), self.inputs()].concat(), rule);
        Ok(Derivative::Tangent(get_or_make(&self.tangent, make)?.clone()))
    }
}
