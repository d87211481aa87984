//! Random arguments, and comparing results.

use arbelos_ir::{Buffer, Element, Function, Result, Type, Value, interpret};
use fastrand::Rng;

use super::Domain;

pub const ELEMENTS: [Element; 4] = [Element::F64, Element::F32, Element::I64, Element::Bool];

/// The values of a type at which implementations tend to differ.
pub fn special(element: Element) -> Vec<u64> {
    const TWO_TO_63: f64 = -(i64::MIN as f64);
    const ORDINARY: [f64; 12] = [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 0.1, 88.8, 710.0, 1e9, 1e22];
    const EXTREME: [f64; 6] = [5e-324, 1e-310, 1e-40, TWO_TO_63, f64::MAX, f64::INFINITY];
    const INTEGERS: [i64; 12] =
        [0, 1, 2, 3, 7, 63, 64, 65, 1 << 31, 1 << 32, (1 << 53) + 1, i64::MAX];
    match element {
        Element::Bool => vec![0, 1],
        Element::I64 => {
            INTEGERS.iter().flat_map(|&n| [n, -n]).chain([i64::MIN]).map(|n| n as u64).collect()
        }
        _ => {
            let signed = ORDINARY.iter().chain(&EXTREME).flat_map(|&x| [x, -x]);
            signed.chain([f64::NAN]).map(|x| element.encode(x)).collect()
        }
    }
}

pub fn scalar(rng: &mut Rng, domain: Domain, element: Element) -> u64 {
    match element {
        Element::Bool => rng.u64(..2),
        _ if domain == Domain::Wild && rng.u8(..6) == 0 => rng.choice(special(element)).unwrap(),
        Element::I64 => rng.i64(-9..40) as u64,
        _ => element.encode(4.0 * rng.f64() - 2.0),
    }
}

pub fn arguments(rng: &mut Rng, domain: Domain, types: &[Type]) -> Vec<Value<'static>> {
    let argument = |ty: &Type| match ty.fixed_len() {
        None => Value::Scalar(scalar(rng, domain, ty.element)),
        Some(len) => array(ty.element, (0..len).map(|_| scalar(rng, domain, ty.element))),
    };
    types.iter().map(argument).collect()
}

pub fn array(element: Element, bits: impl ExactSizeIterator<Item = u64>) -> Value<'static> {
    Value::Array(Buffer::collect(element, bits))
}

/// The bits of a scalar, or of each element of an array.
pub fn elements(value: &Value) -> Vec<u64> {
    match value {
        Value::Scalar(bits) => vec![*bits],
        Value::Array(buffer) => buffer.iter().collect(),
    }
}

pub fn run<'a>(f: &Function, args: &[Value<'a>]) -> Result<Vec<Value<'a>>> {
    interpret(f, args.to_vec(), &|| Ok(()))
}

/// Demands equal bits in every result, except that any NaN equals any other.
#[track_caller]
pub fn assert_identical(types: &[Type], found: &[Value], expected: &[Value], context: &str) {
    assert_eq!((found.len(), expected.len()), (types.len(), types.len()), "{context}");
    for (k, Type { element, .. }) in types.iter().enumerate() {
        let (found, expected) = (elements(&found[k]), elements(&expected[k]));
        assert_eq!(found.len(), expected.len(), "{context}: the length of result {k}");
        for (at, (&found, &expected)) in found.iter().zip(&expected).enumerate() {
            assert!(
                found == expected || [found, expected].iter().all(|&x| element.decode(x).is_nan()),
                "{context}: element {at} of result {k} is {} ({found:#x}), not {} ({expected:#x})",
                element.display(found),
                element.display(expected),
            );
        }
    }
}
