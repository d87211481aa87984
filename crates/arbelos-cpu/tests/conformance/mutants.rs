//! Damaged texts: the parser refuses them, or else they are programs like any other.

use arbelos_ir::{ErrorKind, Function, Node, StepKind, parse};
use fastrand::Rng;

use crate::conform;
use crate::random::{Domain, Generator, seeds};

const ODD_WORDS: [&str; 12] = [
    "",
    "0",
    "-1",
    "255",
    "9223372036854775807",
    "18446744073709551616",
    "NaN",
    "f64[?]",
    "i64[0]",
    "f32[4294967295]",
    "}",
    "é\0",
];

fn mutate(text: &str, rng: &mut Rng) -> String {
    let mut lines: Vec<Vec<&str>> =
        text.lines().map(|line| line.split_whitespace().collect()).collect();
    lines.retain(|line| !line.is_empty());
    let at = rng.usize(..lines.len());
    let near = (at + rng.usize(..9)).saturating_sub(6).min(lines.len() - 1);
    let k = rng.usize(..lines[at].len());
    match rng.u8(..12) {
        0 => drop(lines.remove(at)),
        1 => lines.swap(at, near),
        2 => lines[at][k] = rng.choice(ODD_WORDS).unwrap(),
        3 => lines[at].truncate(k),
        4..8 => lines[at][k] = lines[near][k.min(lines[near].len() - 1)],
        _ => lines[at][k] = lines[near][0].trim_end_matches(':'),
    }
    Vec::from_iter(lines.iter().map(|line| line.join(" "))).join("\n")
}

/// Whether it surely ends soon, in little memory.
fn is_tame(f: &Function) -> bool {
    let is_small = |id| f.ty(id).fixed_len().is_none_or(|len| len < 10_000);
    let is_counted = |&id: &_| f.count(id).is_some_and(|count| count < 10_000);
    f.ids().all(is_small)
        && f.ids().all(|id| !matches!(f.node(id), Node::Fill([len, _]) if !is_counted(&len)))
        && f.steps().all(|(step, operands)| {
            !matches!(step.kind, StepKind::While)
                && operands[..step.axes()].iter().all(is_counted)
                && step.bodies.iter().all(|body| is_tame(body))
        })
}

#[test]
fn a_damaged_text_is_refused_or_agrees_on_every_back_end() {
    let (mut refused, mut run) = (0, 0);
    for seed in seeds(150) {
        let mut generator = Generator::new(seed, Domain::Wild);
        let f = if seed % 2 == 0 { generator.function(12) } else { generator.program(21, 3) };
        let (text, mut is_first) = (f.to_string(), true);
        for _ in 0..200 {
            let damaged = mutate(&text, &mut generator.rng);
            match parse(&damaged, &|_| None) {
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::InvalidIr);
                    refused += 1;
                }
                Ok(mutant) if is_first && is_tame(&mutant) && mutant.to_string() != text => {
                    let context = format!("seed {seed}:\n{mutant}");
                    let _ = conform(&mutant, &generator.arguments(&mutant), &context);
                    (is_first, run) = (false, run + 1);
                }
                Ok(mutant) => drop(arbelos_transform::prepare(&mutant)),
            }
        }
    }
    assert!(refused > 0 && run > 0, "{refused} refused, and {run} run");
}
