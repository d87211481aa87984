//! One suite for every back end: each must give the reference interpreter's results, to the bit.

mod c;
mod cuda;
mod depth;
mod faults;
mod inner_maps;
mod interface;
mod loops;
mod mutants;
mod programs;
#[path = "../../../arbelos-ir/tests/random/mod.rs"]
mod random;
mod rolling;
mod shapes;

use std::sync::Arc;

use arbelos_cpu::{Backend, Executable, InstructionSet, Values};
use arbelos_ir::{Builder, Element, Function, Poll, Result, Value, verify};
use arbelos_transform::prepare;
use random::values::{array, assert_identical, run};

fn backends() -> impl Iterator<Item = Backend> {
    let with_threads = |set| [1, 3].map(|threads| Backend::new(set, threads).unwrap());
    InstructionSet::available().into_iter().flat_map(with_threads)
}

fn execute<'a>(
    f: &Arc<Function>,
    backend: Backend,
    args: &[Value<'a>],
    poll: Poll,
) -> Result<Vec<Value<'a>>> {
    let mut values = Values::default();
    for arg in args {
        match arg {
            Value::Scalar(bits) => values.scalars.push(*bits),
            Value::Array(buffer) => values.arrays.push(buffer.clone()),
        }
    }
    Executable::new(f, backend).expect("a verified function compiles").run(&mut values, poll)?;
    let mut scalars = values.scalars.into_iter().map(Value::Scalar);
    let mut arrays = values.arrays.into_iter().map(Value::Array);
    let next = |ty: arbelos_ir::Type| if ty.is_array() { arrays.next() } else { scalars.next() };
    Ok(f.result_types().into_iter().map(next).map(Option::unwrap).collect())
}

/// The bytes of each result, from the second of two runs in one workspace, if all lengths are fixed.
fn execute_planned(f: &Function, backend: Backend, args: &[Value]) -> Option<Vec<Vec<u8>>> {
    let b = Builder::new();
    let array = |id| if b.ty(id).is_array() { id } else { b.pack(b.ty(id).element, &[id]) };
    let results: Vec<_> = b.inline(f, &b.params(f.params())).into_iter().map(array).collect();
    let executable = Executable::new(&b.finish(&results), backend).unwrap();
    let (mut workspace, mut scalars, mut arrays) = (executable.workspace().ok()?, 0.., 0..);
    for arg in args {
        match arg {
            Value::Scalar(bits) => workspace.scalars_mut()[scalars.next()?] = *bits,
            Value::Array(buffer) => {
                workspace.array_mut(arrays.next()?).copy_from_slice(buffer.bytes())
            }
        }
    }
    (0..2).for_each(|_| workspace.run(&|| Ok(())).unwrap());
    Some((0..results.len()).map(|k| workspace.result(k).to_vec()).collect())
}

/// Demands the interpreter's results, or its kind of error, from every back end, and returns them.
#[track_caller]
fn conform<'a>(f: &Arc<Function>, args: &[Value<'a>], context: &str) -> Result<Vec<Value<'a>>> {
    // Preparation fixes the order of sums, so the prepared program is the one with defined bits.
    let prepared = prepare(f);
    verify(&prepared).unwrap_or_else(|error| panic!("{context}: {error}"));
    let expected = run(&prepared, args);
    for (dialect, outcome) in
        [("C", c::execute(f, args, context)), ("CUDA", cuda::execute(f, args, context))]
    {
        let context = format!("{context} in {dialect}");
        match (outcome, &expected) {
            (None, _) => {}
            (Some(Ok(found)), Ok(expected)) => {
                assert_identical(&f.result_types(), &found, expected, &context)
            }
            (Some(found), expected) => assert_eq!(
                found.err().map(|error| error.kind()),
                expected.as_ref().err().map(|error| error.kind()),
                "{context}"
            ),
        }
    }
    for backend in backends() {
        let context = format!("{context} on {backend:?}");
        match (execute(f, backend, args, &|| Ok(())), &expected) {
            (Ok(found), Ok(expected)) => {
                let types = f.result_types();
                assert_identical(&types, &found, expected, &context);
                if let Some(planned) =
                    (backend.threads() > 1).then(|| execute_planned(f, backend, args)).flatten()
                {
                    let value = |(bytes, ty): (&Vec<u8>, &arbelos_ir::Type)| {
                        let buffer =
                            arbelos_ir::Buffer::borrowed(ty.element, bytes).into_owned().unwrap();
                        if ty.is_array() {
                            Value::Array(buffer)
                        } else {
                            Value::Scalar(buffer.get(0).unwrap())
                        }
                    };
                    let found: Vec<Value> = planned.iter().zip(&types).map(value).collect();
                    assert_identical(&types, &found, expected, &format!("{context}, planned"));
                }
            }
            (found, expected) => assert_eq!(
                found.err().map(|error| error.kind()),
                expected.as_ref().err().map(|error| error.kind()),
                "{context}"
            ),
        }
    }
    expected
}

/// The numbers `0..len` in the given type.
fn ramp(element: Element, len: usize) -> Value<'static> {
    array(element, (0..len).map(|k| element.encode(k as f64)))
}
