//! Nothing walks a function recursively.

use arbelos_cpu::{Backend, InstructionSet};
use arbelos_ir::{Builder, Element, Type};
use arbelos_transform::{pull_back, push_forward};

use crate::execute;

#[test]
fn a_chain_of_a_million_operations_and_its_derivatives_run_on_a_small_stack() {
    const LINKS: i32 = 500_000;
    const RATE: f64 = 1.0 + 1e-6;
    let chain = || {
        let b = Builder::new();
        let x = b.val(b.param(Type::scalar(Element::F64)));
        let f = b.finish(&[(0..LINKS).fold(x, |y, _| y * RATE + 0.5).id]);
        assert_eq!(f.op_count(), 1_000_000);

        let b = Builder::new();
        let x = b.params(&[Type::scalar(Element::F64); 2]);
        let (values, tangents) = push_forward(&b, &f, &x[..1], &[Some(x[1])]).unwrap();
        let (_, gradient) = pull_back(&b, &f, &x[..1], &[true], &[Some(x[1])]).unwrap();
        let all = b.finish(&[values, tangents, gradient].concat());

        let value = (0..LINKS).fold(2.0, |y, _| y * RATE + 0.5);
        let slope = (0..LINKS).fold(3.0, |slope, _| slope * RATE);
        for set in InstructionSet::available() {
            let backend = Backend::new(set, 1).unwrap();
            let found = execute(&all, backend, &[2.0.into(), 3.0.into()], &|| Ok(())).unwrap();
            let found: Vec<f64> = found.iter().map(|x| f64::from_bits(x.bits())).collect();
            assert_eq!(found, [value, slope, slope], "{set:?}");
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(chain).unwrap().join().unwrap();
}
