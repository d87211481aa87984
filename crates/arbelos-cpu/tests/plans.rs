//! What the planner makes of loops and batches, and that running one allocates only at its start.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use arbelos_array::linalg::{cholesky, solve};
use arbelos_array::{
    Dtype, MAX_UNROLLED, Spec, TracedArray, Ufunc, callback, matmul, scan, trace, vmap,
};
use arbelos_cpu::{Backend, Executable, InstructionSet, Values};
use arbelos_ir::{Buffer, Element, Result};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does the work, and the counter needs no memory.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

type Model<'m> = &'m dyn Fn(&[TracedArray]) -> Result<TracedArray>;

/// A model of `float64` arrays, on the fastest back end with this many threads.
fn compile(shapes: &[&[usize]], threads: usize, model: Model) -> Executable {
    let specs: Vec<Spec> = shapes.iter().map(|shape| Spec::new(shape, Dtype::F64)).collect();
    let traced = trace(&specs, |args| Ok(vec![model(&args)?])).unwrap();
    let backend = Backend::new(InstructionSet::available().pop().unwrap(), threads).unwrap();
    Executable::new(traced.function(), backend).unwrap()
}

/// Arguments whose matrices are positive definite.
fn arguments(shapes: &[&[usize]]) -> Values<'static> {
    let mut values = Values::default();
    for shape in shapes {
        let n = shape[shape.len() - 1];
        let entry = |k: usize| f64::from(k / n % n == k % n) + 0.01 / (1 + k % 7) as f64;
        let entries = (0..shape.iter().product()).map(|k| entry(k).to_bits());
        values.push(Buffer::collect(Element::F64, entries), MAX_UNROLLED);
    }
    values
}

/// The allocations in the first call of a `scan` of `step(carry, matrix)`.
fn allocations(shapes: &[&[usize]], len: usize, step: Model) -> usize {
    let executable = compile(shapes, 1, &|args| {
        let body = |own: Vec<TracedArray>| Ok(vec![step(&[own[0].clone(), args[1].clone()])?]);
        Ok(scan(&args[..1], &[], Some(len), body)?.remove(0))
    });
    let (mut values, before) = (arguments(shapes), ALLOCATIONS.get());
    executable.run(&mut values, &|| Ok(())).unwrap();
    ALLOCATIONS.get() - before
}

#[test]
fn a_scan_allocates_nothing_in_an_iteration() {
    let varying = |args: &[TracedArray]| {
        let small = TracedArray::full(&[], Dtype::F64, 1e-3)?;
        let change = Ufunc::Multiply.apply(&[&Ufunc::Tanh.apply(&[&args[0]])?, &small])?;
        Ufunc::Add.apply(&[&args[1], &change])
    };
    let cases: [(&str, [&[usize]; 2], Model); 5] = [
        ("solve", [&[17], &[17, 17]], &|args| solve(&varying(args)?, &args[0])),
        ("solve for a matrix", [&[17, 17], &[17, 17]], &|args| solve(&varying(args)?, &args[0])),
        ("cholesky", [&[20, 20], &[20, 20]], &|args| cholesky(&varying(args)?)),
        ("a large map", [&[5000], &[5000]], &varying),
        ("a large product", [&[40, 40], &[40, 40]], &|args| matmul(&varying(args)?, &args[1])),
    ];
    for (name, shapes, step) in cases {
        // The first run on a thread also makes its frame.
        let [_, short, long] = [5, 5, 50].map(|len| allocations(&shapes, len, step));
        assert!(short > 0 && long == short, "{name}: {short} allocations and then {long}");
    }
}

#[test]
fn a_workspace_allocates_in_its_first_run_alone() {
    let executable = compile(&[&[5000]], 1, &|args| {
        let body = |own: Vec<TracedArray>| Ok(vec![Ufunc::Cos.apply(&[&own[0]])?]);
        Ok(scan(args, &[], Some(3), body)?.remove(0))
    });
    assert_eq!(executable.outline(), "for(fill map)");
    let mut workspace = executable.workspace().unwrap();
    workspace.run(&|| Ok(())).unwrap();
    let before = ALLOCATIONS.get();
    workspace.run(&|| Ok(())).unwrap();
    assert_eq!(ALLOCATIONS.get(), before);
    let found: &[f64] = bytemuck::cast_slice(workspace.result(0));
    assert!(found.iter().all(|x| (x - 1f64.cos().cos()).abs() < 1e-15) && found.len() == 5000);
    assert!(found.as_ptr().addr().is_multiple_of(64));
}

fn batched(n: usize, threads: usize, each: Model) -> Executable {
    let batch = |args: &[TracedArray]| Ok(vmap(args, |own| Ok(vec![each(&own)?]))?.remove(0));
    compile(&[&[100, n, n], &[100, n]], threads, &batch)
}

#[test]
fn a_batch_of_small_eliminations_is_one_kernel() {
    for n in [16, 17, 28, 29, 56] {
        assert_eq!(batched(n, 1, &|args| solve(&args[0], &args[1])).outline(), "fill map", "{n}");
        assert_eq!(batched(n, 1, &|args| cholesky(&args[0])).outline(), "fill map", "{n}");
    }
}

#[test]
fn a_batch_of_larger_ones_gets_threads_and_the_same_bits() {
    let [one, three] = [1, 3].map(|threads| {
        let executable = batched(68, threads, &|args| solve(&args[0], &args[1]));
        assert!(executable.outline().starts_with("fill parallel("), "{}", executable.outline());
        let mut values = arguments(&[&[100, 68, 68], &[100, 68]]);
        executable.run(&mut values, &|| Ok(())).unwrap();
        values.arrays[0].iter().collect::<Vec<u64>>()
    });
    assert!(one == three && !one.contains(&0));
}

#[test]
fn a_batch_of_callbacks_stays_on_its_thread() {
    let same = |args: Vec<Buffer>| args.into_iter().map(Buffer::into_owned).collect();
    let executable = batched(3, 3, &|args| {
        Ok(callback("same", &args[1..], &[args[1].spec()], Box::new(same))?.remove(0))
    });
    assert_eq!(executable.outline(), "fill instances(kernel routine kernel)");
}
