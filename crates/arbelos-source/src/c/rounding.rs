//! How far an export in `float` is from one in `double`, found without a C compiler.
//!
//! The program that is printed is interpreted twice, once with every `f64` made an `f32`. That has the
//! bits of the C code, but for the last place of libm's elementary functions.

use std::sync::Arc;

use arbelos_array::{Traced, from_values, to_values};
use arbelos_ir::{
    Buffer, Builder, Element, ErrorKind, Function, Id, Node, Op, Poll, Result, Type, interpret,
};
use rustc_hash::FxHashMap;

use super::portable;

/// The error of one result in single precision, over all its elements and all samples. It is infinite
/// if only single precision fails, or if only one of the two is finite.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct RoundingError {
    /// The largest difference.
    pub absolute: f64,
    /// The largest difference as a share of the result's largest magnitude in the same sample.
    pub relative: f64,
    /// The position of the sample with the largest difference.
    pub sample: usize,
}

/// The error of each result of `traced`, where each sample has an array for each argument.
pub fn rounding_errors(
    traced: &Traced,
    samples: &[Vec<Buffer>],
    poll: Poll,
) -> Result<Vec<RoundingError>> {
    let double = portable::prepare(traced.function(), true)?;
    let single = narrowed(&portable::prepare(traced.function(), false)?, &mut FxHashMap::default());
    let mut errors = vec![RoundingError::default(); traced.outputs().len()];
    for (sample, args) in samples.iter().enumerate() {
        let exact =
            from_values(traced.outputs(), interpret(&double, to_values(args.clone()), poll)?);
        let rounded = match interpret(&single, to_values(args.iter().map(rounded).collect()), poll)
        {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            outcome => outcome.ok(),
        };
        let mut numbers =
            rounded.iter().flatten().zip(single.result_types()).flat_map(|(value, ty)| {
                let bits: Vec<u64> = if ty.is_array() {
                    value.buffer().iter().collect()
                } else {
                    vec![value.bits()]
                };
                bits.into_iter().map(move |bits| ty.element.decode(bits))
            });
        for (error, exact) in errors.iter_mut().zip(exact) {
            let (mut difference, mut size) = (0f64, 0f64);
            for exact in exact.iter().map(|bits| exact.element().decode(bits)) {
                difference =
                    difference.max(numbers.next().map_or(f64::INFINITY, |x| distance(x, exact)));
                size = size.max(if exact.is_finite() { exact.abs() } else { 0.0 });
            }
            if difference > error.absolute {
                (error.absolute, error.sample) = (difference, sample);
            }
            // `max` passes over the NaN of a result that is zero in both.
            error.relative = error.relative.max(difference / size);
        }
    }
    Ok(errors)
}

fn distance(a: f64, b: f64) -> f64 {
    match (a - b).abs() {
        _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        distance if distance.is_nan() => f64::INFINITY,
        distance => distance,
    }
}

fn single(element: Element) -> Element {
    if element == Element::F64 { Element::F32 } else { element }
}

/// The bits of a scalar in single precision. The largest number stays the largest, as it is printed.
fn rounded_bits(element: Element, bits: u64) -> u64 {
    match element.decode(bits) {
        _ if element != Element::F64 => bits,
        number if number.abs() == f64::MAX => f32::MAX.copysign(number as f32).to_bits().into(),
        number => Element::F32.encode(number),
    }
}

fn rounded(array: &Buffer) -> Buffer<'static> {
    let element = array.element();
    Buffer::collect(single(element), array.iter().map(|bits| rounded_bits(element, bits)))
}

/// `f` with `f32` for every `f64`.
fn narrowed(
    f: &Arc<Function>,
    done: &mut FxHashMap<*const Function, Arc<Function>>,
) -> Arc<Function> {
    if let Some(done) = done.get(&Arc::as_ptr(f)) {
        return done.clone();
    }
    let b = Builder::new();
    let param = |&ty: &Type| b.param(Type { element: single(ty.element), ..ty });
    let mut values: Vec<Id> = f.params().iter().map(param).collect();
    values.resize(f.node_count(), Id(0));
    for id in f.ids() {
        let x: Vec<Id> = f.operands(id).iter().map(|id| values[id.index()]).collect();
        let widened = || b.op(Op::ToF64, &x);
        values[id.index()] = match f.node(id) {
            Node::Const(element, bits) => b.constant(single(element), rounded_bits(element, bits)),
            Node::Table(index) => b.table(rounded(f.table(index))),
            Node::Fill(_) => {
                b.fill_as(Type { element: single(f.ty(id).element), ..f.ty(id) }, x[0], x[1])
            }
            Node::Pack(_) => b.pack(single(f.ty(id).element), &x),
            Node::Op(Op::ToF64 | Op::ToF32, _) => b.op(Op::ToF32, &[widened()]),
            Node::Op(op @ (Op::ToI64 | Op::ToBits), _) => b.op(op, &[widened()]),
            Node::Op(Op::FromBits, _) => b.op(Op::ToF32, &[b.op(Op::FromBits, &x)]),
            Node::Step(index) => {
                let outputs = b.step(f.step(index).map_bodies(|body| narrowed(body, done)), &x);
                f.outputs(id).for_each(|(k, output)| values[output.index()] = outputs[k]);
                continue;
            }
            _ => {
                b.copy(f, id, &mut values);
                continue;
            }
        };
    }
    let found = b.finish(&f.results().iter().map(|id| values[id.index()]).collect::<Vec<_>>());
    done.insert(Arc::as_ptr(f), found.clone());
    found
}
