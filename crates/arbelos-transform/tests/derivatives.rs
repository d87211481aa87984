//! Derivatives and fusion of seeded random programs.

#[path = "../../arbelos-ir/tests/random/mod.rs"]
mod random;

use std::sync::Arc;

use arbelos_ir::{Builder, Element, Function, Type, Value};
use arbelos_transform::{optimise, prepare, pull_back, push_forward};
use random::values::{arguments, array, assert_identical, elements, run};
use random::{Domain, Generator, seeds};

fn is_float(ty: &Type) -> bool {
    ty.element.is_float()
}

fn floats(types: &[Type], values: &[Value]) -> Vec<f64> {
    let chosen = types.iter().zip(values).filter(|(ty, _)| is_float(ty));
    chosen.flat_map(|(_, value)| elements(value)).map(f64::from_bits).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn moved<'a>(types: &[Type], x: &[Value<'a>], v: &[Value], step: f64) -> Vec<Value<'a>> {
    let one = |((ty, x), v): ((&Type, &Value<'a>), &Value)| {
        let pairs = elements(x).into_iter().zip(elements(v));
        let mut sums = pairs.map(|(x, v)| (f64::from_bits(x) + step * f64::from_bits(v)).to_bits());
        match x {
            _ if !is_float(ty) => x.clone(),
            Value::Scalar(_) => Value::Scalar(sums.next().unwrap()),
            Value::Array(_) => array(Element::F64, sums),
        }
    };
    types.iter().zip(x).zip(v).map(one).collect()
}

fn sample(seed: u64, domain: Domain) -> (Generator, Arc<Function>) {
    let mut generator = Generator::new(seed, domain);
    let columns = 3 + seed as usize % 30;
    let f =
        if seed.is_multiple_of(2) { generator.function(25) } else { generator.program(columns, 8) };
    (generator, f)
}

#[test]
fn forward_mode_agrees_with_differences_and_reverse_with_forward() {
    for seed in seeds(300) {
        let (mut generator, f) = sample(seed, Domain::Smooth);
        let (inputs, outputs) = (f.params(), &f.result_types()[..]);
        let [x, v, w] = [inputs, inputs, outputs]
            .map(|types| arguments(&mut generator.rng, Domain::Smooth, types));
        let directions = |b: &Builder, types: &[Type]| -> Vec<_> {
            types.iter().map(|ty| Some(b.param(*ty)).filter(|_| is_float(ty))).collect()
        };

        let b = Builder::new();
        let (args, tangents) = (b.params(inputs), directions(&b, inputs));
        let forward = b.finish(&push_forward(&b, &f, &args, &tangents).unwrap().1);
        let tangent = floats(outputs, &run(&prepare(&forward), &[&x[..], &v].concat()).unwrap());
        let at = |step| floats(outputs, &run(&f, &moved(inputs, &x, &v, step)).unwrap());
        // A kink may lie on one side of the point.
        let (here, h) = (at(0.0), 1e-8);
        for (k, (ahead, behind)) in at(h).iter().zip(at(-h)).enumerate() {
            let rises = [ahead - here[k], here[k] - behind, (ahead - behind) / 2.0];
            let error = rises.map(|rise| (rise / h - tangent[k]).abs());
            let scale = 1.0 + tangent[k].abs() + here[k].abs();
            assert!(error.iter().any(|&error| error < 1e-4 * scale), "seed {seed}: {error:?}");
        }

        let b = Builder::new();
        let (args, weights) = (b.params(inputs), directions(&b, outputs));
        let chosen: Vec<bool> = inputs.iter().map(is_float).collect();
        let reverse = b.finish(&pull_back(&b, &f, &args, &chosen, &weights).unwrap().1);
        let gradient = run(&prepare(&reverse), &[&x[..], &w].concat()).unwrap();
        let back = dot(&floats(&reverse.result_types(), &gradient), &floats(inputs, &v));
        let forth = dot(&tangent, &floats(outputs, &w));
        assert!(
            (back - forth).abs() < 1e-9 * (1.0 + dot(&tangent, &tangent).sqrt()),
            "seed {seed}"
        );
    }
}

#[test]
fn fusion_keeps_every_bit() {
    for seed in seeds(300) {
        let (mut generator, f) = sample(seed, Domain::Wild);
        let args = generator.arguments(&f);
        let (found, expected) = (run(&optimise(&f), &args).unwrap(), run(&f, &args).unwrap());
        assert_identical(&f.result_types(), &found, &expected, &format!("seed {seed}"));
    }
}
