//! An active lane fails as the interpreter does, and an inactive one never fails.

use std::sync::Arc;

use arbelos_ir::{
    Builder, Element, Error, ErrorKind, Fault, Function, Scope, StepKind, Type, Val, Value, Write,
};

use crate::random::values::{ELEMENTS, array};
use crate::{conform, ramp};

/// Enough instances for lanes, and a tail.
const LEN: usize = 1003;
/// The length of the array that the instances index.
const BOUND: usize = 5;

/// Something that may fail, given an array, an index into it, and the position of the instance.
type Attempt<'a> = &'a dyn for<'s> Fn([Val<'s>; 3]) -> Val<'s>;

#[derive(Clone, Copy, Debug)]
enum Guard {
    Branch,
    For,
    While,
}

const GUARDS: [Guard; 3] = [Guard::Branch, Guard::For, Guard::While];

/// A map of `(array, indices, flags)` that makes the attempt in the instances whose flag is set.
fn guarded(guard: Guard, element: Element, attempt: Attempt) -> Arc<Function> {
    let b = Builder::new();
    let [data, indices, flags] = [(element, BOUND), (Element::I64, LEN), (Element::Bool, LEN)]
        .map(|(element, len)| b.val(b.param(Type::array(element, len))));
    let result = b.map(&[b.index(LEN).id], b.zeros(element, LEN), |scope, at, out| {
        let [index, flag] = [indices, flags].map(|column| column.within(scope).load(at[0]));
        let (operands, usual) = ([data.within(scope), index, at[0]], out.like(0.0));
        let (kind, first) = match guard {
            Guard::Branch => {
                let [value] = flag.patch([usual], &operands, |x| [attempt([x[0], x[1], x[2]])]);
                return out.write(Write::Put, at[0], value);
            }
            Guard::For => (StepKind::For, flag.cast(Element::I64)),
            Guard::While => (StepKind::While, flag),
        };
        let inner = Scope::new(scope);
        inner.bind_all(&[first.id, usual.id]);
        let mut results = vec![attempt(operands.map(|operand| operand.within(&inner))).id];
        if let Guard::While = guard {
            results.insert(0, inner.constant(Element::Bool, 0));
        }
        out.write(Write::Put, at[0], scope.val(inner.close(kind, &results).pop().unwrap()))
    });
    b.finish(&[result])
}

/// Every third instance has the `bad` index, and is inactive unless it is the `culprit`.
fn arguments(element: Element, bad: i64, culprit: Option<usize>) -> [Value<'static>; 3] {
    let index = |k: usize| if k.is_multiple_of(3) { bad as u64 } else { (k % BOUND) as u64 };
    let flag = |k: usize| u64::from(!k.is_multiple_of(3) || Some(k) == culprit);
    [
        ramp(element, BOUND),
        array(Element::I64, (0..LEN).map(index)),
        array(Element::Bool, (0..LEN).map(flag)),
    ]
}

fn failure(f: &Arc<Function>, args: &[Value], context: &str) -> Option<ErrorKind> {
    conform(f, args, context).err().map(|error| error.kind())
}

#[test]
fn an_index_out_of_range_fails_in_active_lanes_alone() {
    let attempts: [(&str, Attempt); 2] = [
        ("load", &|[data, index, _]| data.load(index)),
        ("write", &|[data, index, at]| data.write(Write::Set, index, data.like(1.0)).load(at & 3)),
    ];
    // Times the size of an element, the last two wrap round to an offset in range.
    let cases = [(-1, 0), (BOUND as i64, 501), (1 << 40, 6), (1 << 61, LEN - 1), (i64::MIN, 3)];
    for (guard, element) in GUARDS.into_iter().flat_map(|guard| ELEMENTS.map(|e| (guard, e))) {
        for (name, attempt) in attempts {
            let f = guarded(guard, element, attempt);
            for (bad, culprit) in cases {
                let context = format!("{name} of {element} at {bad} in a {guard:?}");
                assert_eq!(failure(&f, &arguments(element, bad, None), &context), None);
                let args = arguments(element, bad, Some(culprit));
                assert_eq!(failure(&f, &args, &context), Some(ErrorKind::Index), "{context}");
            }
        }
    }
}

#[test]
fn a_check_gives_its_own_kind_of_error_in_active_lanes_alone() {
    for (guard, &fault) in GUARDS.iter().flat_map(|&g| Fault::ALL.iter().map(move |f| (g, f))) {
        let f = guarded(guard, Element::I64, &|[_, index, at]| at.require(index.ge(0), fault));
        let context = format!("{fault:?} in a {guard:?}");
        assert_eq!(failure(&f, &arguments(Element::I64, -1, None), &context), None);
        let found = failure(&f, &arguments(Element::I64, -1, Some(999)), &context);
        assert_eq!(found, Some(Error::from(fault).kind()), "{context}");
    }
}

#[test]
fn a_strided_access_fails_exactly_when_it_passes_an_end() {
    for (stride, offset, len, fails) in [
        (1, 0, LEN, false),
        (1, 1, LEN, true),
        (1, -1, LEN, true),
        (-1, LEN as i64 - 1, LEN, false),
        (-1, LEN as i64 - 2, LEN, true),
        (3, 0, 3 * LEN - 2, false),
        (3, 0, 3 * LEN - 3, true),
        (0, 1, 1, true),
        (1 << 62, 0, LEN, true),
    ] {
        let b = Builder::new();
        let data = b.val(b.param(Type::array(Element::F64, len)));
        let extent = [b.index(LEN).id];
        let read = b.map(&extent, b.zeros(Element::F64, LEN), |scope, at, out| {
            out.write(Write::Put, at[0], data.within(scope).load(at[0] * stride + offset))
        });
        let written = b.map(&extent, data.id, |_, at, out| {
            out.write(Write::Set, at[0] * stride + offset, at[0].cast(Element::F64))
        });
        for result in [read, written] {
            let context = format!("{stride} k + {offset} in {len}");
            let found = failure(&b.finish(&[result]), &[ramp(Element::F64, len)], &context);
            assert_eq!(found, fails.then_some(ErrorKind::Index), "{context}");
        }
    }
}
