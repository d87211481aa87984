//! The text form, the verifier and the simplifier.

mod random;

use std::sync::Arc;

use arbelos_ir::{ErrorKind, Function, Result, parse, simplify, verify};
use random::values::{assert_identical, run};
use random::{Domain, Generator, seeds};

fn read(text: &str) -> Result<Arc<Function>> {
    parse(text, &|_| None)
}

#[test]
fn text_and_simplification_keep_every_bit_of_a_random_function() {
    for seed in seeds(200) {
        let mut generator = Generator::new(seed, Domain::Wild);
        let f = if seed % 2 == 0 { generator.function(40) } else { generator.program(5, 10) };
        let (args, text) = (generator.arguments(&f), f.to_string());
        let reread = read(&text).unwrap();
        assert_eq!(reread.to_string(), text);
        for other in [reread, simplify(&f)] {
            verify(&other).unwrap();
            let (found, expected) = (run(&other, &args).unwrap(), run(&f, &args).unwrap());
            assert_identical(&f.result_types(), &found, &expected, &format!("seed {seed}"));
        }
    }
}

#[test]
fn invariant_work_leaves_a_loop_and_an_unused_carry_goes() {
    let before = "
        fn @body(%i: i64, %sum: f64, %unused: f64, %x: f64) {
          %wave: f64 = sin %x
          %next: f64 = add %sum %wave
          %twice: f64 = add %unused %unused
          return %next %twice
        }
        fn @main(%x: f64) {
          %count: i64 = const 5
          %loop = for @body %count %x %x %x
          %sum: f64 = output %loop 0
          return %sum
        }";
    let after = "
        fn @body(%i: i64, %sum: f64, %wave: f64) {
          %next: f64 = add %sum %wave
          return %next
        }
        fn @main(%x: f64) {
          %count: i64 = const 5
          %wave: f64 = sin %x
          %loop = for @body %count %x %wave
          %sum: f64 = output %loop 0
          return %sum
        }";
    assert_eq!(simplify(&read(before).unwrap()).to_string(), read(after).unwrap().to_string());
}

#[test]
fn broken_functions_are_refused_with_the_reason() {
    const READS_ITS_OUTPUT: &str = "
        fn @0(%i: i64, %out: f64[3]) {
          %old: f64 = load %out %i
          %new: f64[3] = set %out %i %old
          return %new
        }
        fn @1(%n: i64, %a: f64[3]) {
          %map = map 1 @0 %n %a
          return
        }";
    let cases = [
        ("", "without a complete function"),
        ("fn @0(%x: f64) {\n return %y\n}", "line 2: `%y` is not a defined value"),
        ("fn @0(%x: f16) {", "`f16` is not a type"),
        ("fn @0(%x: f64) {\n %x: f64 = neg %x", "not a new name"),
        ("fn @0(%x: f64) {\n %y: f64 = add %x", "that many operands"),
        ("fn @0(%x: f64, %n: i64) {\n %y: f64 = add %x %n\n}", "do not fit"),
        ("fn @0(%x: f64, %n: i64) {\n %y: f64 = neg %x\n %z: f64 = neg %n\n}", "do not fit"),
        ("fn @0(%x: f64, %a: f64[2]) {\n %y: f64 = neg %x\n %z: f64 = neg %a\n}", "do not fit"),
        ("fn @0(%x: f64) {\n %y: f64 = neg %x\n %z: f32 = neg %y\n}", "do not fit"),
        ("fn @0(%x: f64[2]) {\n %y: f64 = sin %x\n}", "do not fit"),
        ("fn @0(%x: f64) {\n %s = call @0 %x\n}", "not a defined function"),
        ("fn @0(%x: f64) {\n %s = external solver %x\n}", "not a known step"),
        ("fn @0(%x: f64) {\n}\nfn @1(%x: f64) {\n %s = branch @0 @0 %x\n}", "must be a condition"),
        (READS_ITS_OUTPUT, "writes and never reads"),
    ];
    for (text, words) in cases {
        let error = read(text).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidIr && error.to_string().contains(words),
            "{error}"
        );
    }
}
