//! Source code out: programs as C, and formulas regrouped.

use std::path::PathBuf;

use arbelos_array::Spec;
use arbelos_ir::Poll;
use arbelos_source::c::{Export, Layout, Member, Options};
use arbelos_source::regroup::{Graph, Signed, Statement, TermKind};
use pyo3::prelude::*;

use crate::Object;
use crate::errors::Outcome;
use crate::operand::concrete;
use crate::program::Program;
use crate::signals::detached;

/// A name, a layout and a description. A layout is `None` for a leaf, a list, or a struct's name
/// and members.
type Described<'py> = (String, Object<'py>, Option<String>);
type Specs<'s> = std::slice::Iter<'s, Spec>;

fn members(given: Vec<Described>, specs: &mut Specs) -> PyResult<Vec<Member>> {
    let member = |(name, own, description): Described| {
        let mut member = Member::new(name, layout(&own, specs)?);
        member.description = description;
        Ok(member)
    };
    given.into_iter().map(member).collect()
}

fn layout(given: &Object, specs: &mut Specs) -> PyResult<Layout> {
    if given.is_none() {
        return Ok(Layout::Leaf(specs.next().expect("the layout is of these leaves").clone()));
    }
    if given.is_instance_of::<pyo3::types::PyList>() {
        let items = given.try_iter()?.map(|item| layout(&item?, specs));
        return items.collect::<PyResult<_>>().map(Layout::List);
    }
    let (name, own) = given.extract()?;
    Ok(Layout::Struct(name, members(own, specs)?))
}

/// Writes the two files. `sides` are the arguments, the results and the state.
/// `types` says whether numbers are doubles, and whether integers are wide.
#[pyfunction]
pub(crate) fn export<'py>(
    program: &Program,
    name: &str,
    sides: [Vec<Described<'py>>; 3],
    written: Vec<usize>,
    examples: Vec<Object<'py>>,
    types: (bool, bool),
    folder: PathBuf,
) -> Outcome<[PathBuf; 2]> {
    let (traced, examples, mut options) =
        (&program.traced, concrete(&examples)?, Options::default());
    (options.is_double, options.is_wide) = types;
    let ([arguments, results, state], mut inputs) = (sides, traced.inputs().iter());
    let export = Export {
        name,
        function: traced.function(),
        arguments: members(arguments, &mut inputs)?,
        state: members(state, &mut inputs)?,
        written,
        results: members(results, &mut traced.outputs().iter())?,
        examples: &examples.iter().map(|example| example.buffer()).collect::<Vec<_>>(),
        options,
    };
    Ok(export.print()?.write(&folder)?)
}

/// For each result in single precision: its absolute and relative error, and the worst sample.
#[pyfunction]
pub(crate) fn rounding_errors(
    py: Python,
    program: &Program,
    samples: Vec<Vec<Object>>,
) -> Outcome<Vec<(f64, f64, usize)>> {
    let samples: Vec<_> = samples.iter().map(|sample| concrete(sample)).collect::<Outcome<_>>()?;
    let samples: Vec<Vec<_>> =
        samples.iter().map(|sample| sample.iter().map(|leaf| leaf.buffer()).collect()).collect();
    let measure = |poll: Poll| arbelos_source::c::rounding_errors(&program.traced, &samples, poll);
    let errors = detached(py, measure)?;
    Ok(errors.iter().map(|error| (error.absolute, error.relative, error.sample)).collect())
}

const SUM: i32 = -1;
const PRODUCT: i32 = -2;

/// Each node's label and operands. An operand is twice a node's position, plus one for its negative.
type Nodes = Vec<(i32, Vec<u32>)>;

/// The new nodes and results, and the statements: a node to name, or `!k` to store result `k`.
#[pyfunction]
pub(crate) fn regroup(
    py: Python,
    nodes: Nodes,
    results: Vec<u32>,
    inline: Vec<u32>,
    named: Vec<u32>,
) -> (Nodes, Vec<u32>, Vec<isize>) {
    py.detach(|| {
        let (mut graph, mut moved) = (Graph::default(), Vec::new());
        let at = |moved: &[Signed], old: &[u32]| -> Vec<Signed> {
            old.iter().map(|x| Signed(moved[*x as usize / 2].0 ^ (x & 1))).collect()
        };
        for (label, operands) in nodes {
            let operands = at(&moved, &operands);
            moved.push(match label {
                SUM => graph.sum(&operands),
                PRODUCT => graph.product(&operands),
                _ => graph.apply(label as u32, &operands),
            });
        }
        let (graph, results) = graph.regrouped(&at(&moved, &results));
        let plain = |all: &[Signed]| all.iter().map(|x| x.0).collect::<Vec<_>>();
        let nodes = graph.nodes().iter().map(|node| match node.kind {
            TermKind::Sum => (SUM, plain(&node.operands)),
            TermKind::Product => (PRODUCT, plain(&node.operands)),
            TermKind::Apply(label) => (label as i32, plain(&node.operands)),
        });
        let order = graph.schedule(&results, &inline, &named).into_iter().map(|line| match line {
            Statement::Temporary(node) => node as isize,
            Statement::Result(k) => !(k as isize),
        });
        (nodes.collect(), plain(&results), order.collect())
    })
}
