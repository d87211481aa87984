//! Settings, arguments and polls.

use std::cell::Cell;
use std::sync::Arc;

use arbelos_cpu::{Backend, InstructionSet};
use arbelos_ir::{
    Buffer, Builder, Element, Error, ErrorKind, Function, Scope, StepKind, Type, Val, Value, Write,
};

use crate::random::values::elements;
use crate::{backends, execute, ramp};

/// Counts from `start` for as long as the count is not negative, which is for ever unless it starts so.
fn count_up(start: Val<'_>) -> Val<'_> {
    let scope = Scope::new(start.builder);
    scope.bind(start.ge(0.0).id);
    let next = scope.val(scope.bind(start.id)) + 1.0;
    let results = [next.ge(0.0).id, next.id];
    start.with(scope.close(StepKind::While, &results)[1])
}

fn assert_poll_stops(f: &Arc<Function>, args: &[Value]) {
    for backend in backends() {
        let polls = Cell::new(0);
        let poll = || {
            polls.set(polls.get() + 1);
            if polls.get() < 3 { Ok(()) } else { Err(Error::new(ErrorKind::Interrupted, "enough")) }
        };
        let error = execute(f, backend, args, &poll).unwrap_err();
        assert_eq!(
            (error.kind(), &*error.to_string()),
            (ErrorKind::Interrupted, "enough"),
            "{backend:?}"
        );
    }
}

#[test]
fn a_poll_error_stops_an_endless_loop() {
    let b = Builder::new();
    let end = count_up(b.val(b.param(Type::scalar(Element::F64))));
    assert_poll_stops(&b.finish(&[end.id]), &[0.0.into()]);
}

#[test]
fn a_poll_error_stops_a_threaded_map_whichever_instances_are_endless() {
    for first_endless in [0.0, 500.0, 999.0] {
        let b = Builder::new();
        let ends = b.map(&[b.int(1000)], b.zeros(Element::F64, 1000), |_, at, out| {
            out.write(Write::Put, at[0], count_up(at[0].cast(Element::F64) - first_endless))
        });
        assert_poll_stops(&b.finish(&[ends]), &[]);
    }
}

#[test]
fn a_poll_error_stops_a_map_of_countless_short_instances() {
    for extents in [[1, 1 << 50], [1 << 50, 1], [1 << 25, 1 << 25]] {
        let b = Builder::new();
        let params = b.params(&[Type::INDEX; 2]);
        let sum = b.map(&params, b.zeros(Element::I64, 1), |scope, at, out| {
            out.write(Write::Add, scope.index(0), at[0] ^ at[1])
        });
        assert_poll_stops(&b.finish(&[sum]), &extents.map(Value::Scalar));
    }
}

#[test]
fn a_poll_error_stops_a_long_loop_of_short_maps() {
    let b = Builder::new();
    let scope = Scope::new(&b);
    let x = scope.bind_all(&[b.int(1 << 60), b.zeros(Element::F64, 3000)])[1];
    let next = scope.map(&[scope.int(3000)], x, |_, at, x| x.write(Write::Add, at[0], x.like(1.0)));
    assert_poll_stops(&b.finish(&scope.close(StepKind::For, &[next])), &[]);
}

#[test]
fn a_thread_count_must_be_from_1_to_1024() {
    for (threads, allowed) in [(0, false), (1, true), (1024, true), (1025, false)] {
        let found = Backend::new(InstructionSet::Interpreter, threads);
        let found = found.map(Backend::threads).map_err(|error| error.to_string());
        let message = format!("the number of threads must be from 1 to 1024, not {threads}");
        assert_eq!(found, if allowed { Ok(threads) } else { Err(message) });
    }
}

#[test]
fn an_instruction_set_is_accepted_exactly_if_it_is_available() {
    use InstructionSet::*;
    assert_eq!(InstructionSet::available()[0], Interpreter);
    for set in [Interpreter, Scalar, Avx2, Avx512, Neon] {
        let found = Backend::new(set, 1).map(Backend::instructions).map_err(|e| e.to_string());
        let message = format!("this processor cannot run the {} back end", set.name());
        let allowed = InstructionSet::available().contains(&set);
        assert_eq!(found, if allowed { Ok(set) } else { Err(message) });
    }
}

/// A function that sets the first element of an `f64[3]`.
fn set_first() -> Arc<Function> {
    let b = Builder::new();
    let x = b.params(&[Type::array(Element::F64, 3), Type::scalar(Element::F64)]);
    b.finish(&[b.write(Write::Set, x[0], b.int(0), x[1])])
}

#[test]
fn arguments_of_the_wrong_number_length_or_type_are_refused() {
    for args in [
        vec![ramp(Element::F64, 3)],
        vec![ramp(Element::F64, 3), 1.0.into(), 1.0.into()],
        vec![1.0.into(), 1.0.into()],
        vec![ramp(Element::F64, 2), 1.0.into()],
        vec![ramp(Element::F32, 3), 1.0.into()],
    ] {
        for backend in backends() {
            let error = execute(&set_first(), backend, &args, &|| Ok(())).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Signature, "{args:?} on {backend:?}");
        }
    }
}

#[test]
fn an_array_that_the_caller_can_still_see_is_not_written() {
    let (shared, bytes) = (ramp(Element::F64, 3), ramp(Element::F64, 3).buffer().bytes().to_vec());
    for input in [shared, Value::Array(Buffer::borrowed(Element::F64, &bytes))] {
        for backend in backends() {
            let found = execute(&set_first(), backend, &[input.clone(), 9.0.into()], &|| Ok(()));
            assert_eq!(elements(&found.unwrap()[0]), [9.0, 1.0, 2.0].map(f64::to_bits));
            assert_eq!(elements(&input), [0.0, 1.0, 2.0].map(f64::to_bits), "{backend:?}");
        }
    }
}
