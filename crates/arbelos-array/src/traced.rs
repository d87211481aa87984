//! Tracing a function, and calling the result from another trace.

use std::sync::Arc;

use arbelos_ir::archive::{carry, shared};
use arbelos_ir::{Buffer, Builder, Element, Function, Id, Result, Step, StepKind, Value, fail};
use serde::{Deserialize, Serialize};

use crate::recorder::{Context, MAX_DEPTH, Open, Trace, record};
use crate::signature::SavedFunction;
use crate::storage::check_len;
use crate::{Dtype, Spec, TracedArray};

/// A function of arrays, as IR. Its parameters are those of its inputs and then its captures.
#[derive(Clone, Serialize)]
#[serde(remote = "Self")]
pub struct Traced {
    #[serde(with = "shared")]
    pub(crate) function: Arc<Function>,
    pub(crate) inputs: Vec<Spec>,
    pub(crate) outputs: Vec<Spec>,
    #[serde(skip)]
    pub(crate) captures: Vec<(Arc<Trace>, Id)>,
}

impl Serialize for Traced {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        carry(self.check_closed(), serde::ser::Error::custom)?;
        Traced::serialize(self, out)
    }
}

impl<'d> Deserialize<'d> for Traced {
    fn deserialize<D: serde::Deserializer<'d>>(input: D) -> Result<Traced, D::Error> {
        let adapted = SavedFunction::deserialize(input)?.adapted();
        let (function, [inputs, outputs]) = carry(adapted, serde::de::Error::custom)?;
        Ok(Traced { function, inputs, outputs, captures: Vec::new() })
    }
}

/// Records what `body` does to arrays of the given shapes and types.
pub fn trace(
    inputs: &[Spec],
    body: impl FnOnce(Vec<TracedArray>) -> Result<Vec<TracedArray>>,
) -> Result<Traced> {
    inputs.iter().try_for_each(|spec| check_len(&spec.shape).map(drop))?;
    let _open = Open::new()?;
    let args = record(|cx| Ok(inputs.iter().map(|spec| cx.input(spec)).collect()))?;
    let results = body(args)?;
    record(|cx| {
        let function = cx.finish(&cx.all_values(&results)?);
        if function.cost().depth as usize > 2 * MAX_DEPTH {
            fail!(Limit, "calls and loops nest more than {} deep", 2 * MAX_DEPTH);
        }
        let captures =
            cx.recorder.captures.take().into_iter().map(|(trace, id, _)| (trace, id)).collect();
        let (inputs, outputs) = (inputs.to_vec(), specs(&results));
        Ok(Traced { function, inputs, outputs, captures })
    })
}

/// The shape and type of each array.
pub fn specs(arrays: &[TracedArray]) -> Vec<Spec> {
    arrays.iter().map(TracedArray::spec).collect()
}

/// The functions with all that any of them captures as further arguments, and those arguments.
pub fn close(functions: &[&Traced]) -> Result<(Vec<Traced>, Vec<TracedArray>)> {
    record(|cx| {
        let captured: Vec<Vec<Id>> =
            functions.iter().map(|f| f.captured(cx)).collect::<Result<_>>()?;
        let mut all = captured.concat();
        all.sort_unstable();
        all.dedup();
        let array = |&id: &Id| {
            let dtype = match cx.ty(id).element {
                Element::F64 => Dtype::F64,
                Element::F32 => Dtype::F32,
                Element::I64 => Dtype::I64,
                Element::Bool => Dtype::Bool,
            };
            match cx.ty(id).fixed_len() {
                Some(len) => cx.array_of_buffer(&[len], dtype, id),
                None => cx.array_of_scalars(&[], dtype, [id][..].into()),
            }
        };
        let arrays: Vec<TracedArray> = all.iter().map(array).collect();
        let further = specs(&arrays);
        let closed = |(f, own): (&&Traced, &Vec<Id>)| {
            let (b, types) = (Builder::new(), f.function.params());
            let mut args = b.params(&types[..types.len() - own.len()]);
            let receive = |spec: &Spec| {
                let values = b.params(&spec.types().collect::<Vec<_>>());
                let is_packed = spec.is_unrolled() && !spec.shape.is_empty();
                if is_packed { b.pack(spec.dtype.element(), &values) } else { values[0] }
            };
            let received: Vec<Id> = further.iter().map(receive).collect();
            args.extend(own.iter().map(|id| received[all.partition_point(|other| other < id)]));
            Traced {
                function: b.finish(&b.step(f.step(), &args)),
                inputs: [&f.inputs[..], &further].concat(),
                outputs: f.outputs.clone(),
                captures: Vec::new(),
            }
        };
        Ok((functions.iter().zip(&captured).map(closed).collect(), arrays))
    })
}

impl Traced {
    /// The IR.
    pub fn function(&self) -> &Arc<Function> {
        &self.function
    }

    /// The shapes and types of the arguments.
    pub fn inputs(&self) -> &[Spec] {
        &self.inputs
    }

    /// The shapes and types of the results.
    pub fn outputs(&self) -> &[Spec] {
        &self.outputs
    }

    /// Whether it reads nothing from the traces around it, and so is good after they end.
    pub fn is_closed(&self) -> bool {
        self.captures.is_empty()
    }

    fn check_closed(&self) -> Result<()> {
        if !self.is_closed() {
            fail!(File, "a function that reads a traced value of another cannot be saved");
        }
        Ok(())
    }

    /// The captured values, in the current trace.
    pub(crate) fn captured(&self, cx: &Context) -> Result<Vec<Id>> {
        self.captures.iter().map(|(trace, id)| Ok(cx.fetch(trace, |_| Ok([*id]))?[0])).collect()
    }

    /// The operands of a call.
    pub(crate) fn operands(&self, cx: &Context, args: &[TracedArray]) -> Result<Vec<Id>> {
        let fits = |(arg, spec): (&TracedArray, &Spec)| {
            arg.shape() == &spec.shape[..] && arg.dtype == spec.dtype
        };
        if args.len() != self.inputs.len() || !args.iter().zip(&self.inputs).all(fits) {
            fail!(
                Signature,
                "the arguments do not have the shapes and types that the function was traced for"
            );
        }
        Ok([cx.all_values(args)?, self.captured(cx)?].concat())
    }

    pub(crate) fn step(&self) -> Step {
        Step::new(StepKind::Call, self.function.clone())
    }

    /// Records a call in the current trace.
    pub fn call(&self, args: &[TracedArray]) -> Result<Vec<TracedArray>> {
        record(|cx| {
            let operands = self.operands(cx, args)?;
            // Free symbols are there to be read as formulas, which a call would hide.
            let results = match cx.trace.is_free() {
                true => cx.inline(&arbelos_ir::simplify(&self.function), &operands),
                false => cx.step(self.step(), &operands),
            };
            Ok(cx.arrays_of(&self.outputs, results))
        })
    }
}

impl Context<'_> {
    /// Arrays from the values that stand for them in a signature.
    pub fn arrays_of(&self, specs: &[Spec], values: Vec<Id>) -> Vec<TracedArray> {
        let mut values = values.into_iter();
        specs.iter().map(|spec| self.array_of(spec, &mut values)).collect()
    }
}

/// Each array's elements, from the run-time values that stand for them in a signature.
pub fn from_values<'a>(specs: &[Spec], values: Vec<Value<'a>>) -> Vec<Buffer<'a>> {
    let mut values = values.into_iter();
    let buffer = |spec: &Spec| {
        let own = values.by_ref().take(spec.value_count());
        match spec.is_unrolled() {
            true => Some(Buffer::collect(spec.dtype.element(), own.map(|value| value.bits()))),
            false => own.last().map(Value::into_buffer),
        }
    };
    specs.iter().filter_map(buffer).collect()
}

/// The reverse of [`from_values`].
pub fn to_values(buffers: Vec<Buffer<'_>>) -> Vec<Value<'_>> {
    let mut values = Vec::new();
    for buffer in buffers {
        match buffer.len() <= crate::MAX_UNROLLED {
            true => values.extend(buffer.iter().map(Value::Scalar)),
            false => values.push(Value::Array(buffer)),
        }
    }
    values
}
