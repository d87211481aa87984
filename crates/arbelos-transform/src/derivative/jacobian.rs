//! Dense Jacobians, by whichever mode costs less.

use std::sync::Arc;

use arbelos_ir::{Builder, Element, Function, Id, Node, Op, Result, Scope, StepKind, Type, Write};

use super::forward::{Forward, Tangents, find};
use super::kinks;
use super::reverse::{Primal, Reverse};
use super::term::{self, ABSENT, Term};

/// Up to this many directions are written out side by side, so that their zeros vanish...
const MAX_DIRECTIONS: usize = 256;
/// ...if that takes up to this many nodes. Beyond either, a map runs over the directions.
const MAX_NODES: f64 = 500_000.0;

/// A matrix in row-major order.
pub enum DenseJacobian {
    /// One scalar per entry.
    Entries(Vec<Id>),
    /// An array.
    Rows(Id),
    /// An array of the transpose.
    Columns(Id),
}

/// Adds to `b` the Jacobian of `f`'s results in its first `inputs` parameters. Those parameters,
/// like the results, are either float scalars or one float array, and the entries have the type
/// `element`. Only one triangle of a `symmetric` matrix need be computed.
pub fn jacobian(
    b: &Builder,
    f: &Arc<Function>,
    args: &[Id],
    inputs: usize,
    element: Element,
    symmetric: bool,
) -> Result<DenseJacobian> {
    let f = &kinks::differentiable(f, |k| k < inputs);
    let (columns, rows) = (width(&f.params()[..inputs]), width(&f.result_types()));
    let (forward, reverse) = (Estimate::new(f, inputs, true), Estimate::new(f, inputs, false));
    let is_forward =
        symmetric || forward.work <= reverse.work && !(rows == 1 && kinks::favours_reverse(f));
    let (directions, len) = if is_forward { (columns, rows) } else { (rows, columns) };
    let f = &if is_forward { f.clone() } else { super::reads::gathered(f) };
    let problem = Problem { f, inputs, is_forward };
    let oriented = if is_forward { DenseJacobian::Columns } else { DenseJacobian::Rows };

    if directions > MAX_DIRECTIONS
        || (directions > 1 && if is_forward { forward } else { reverse }.nodes > MAX_NODES)
    {
        let scope = Scope::new(b);
        let direction = scope.bind(b.index(directions).id);
        let matrix = scope.bind(b.zeros(element, rows * columns));
        let line = problem.lines(&scope, &scope.import_all(args), &[direction])?.remove(0);
        let offset = scope.val(direction) * len as i64;
        let matrix = match line[..] {
            [array] if scope.ty(array).is_array() => {
                scope.map(&[scope.index(len).id], matrix, |inner, index, matrix| {
                    let entry = scope.val(array).within(inner).load(index[0]).cast(element);
                    matrix.write(Write::Put, offset.within(inner) + index[0], entry)
                })
            }
            _ => line.iter().enumerate().fold(matrix, |matrix, (k, &entry)| {
                let (at, entry) = (offset + k as i64, scope.val(entry).cast(element));
                scope.write(Write::Put, matrix, at.id, entry.id)
            }),
        };
        return Ok(oriented(scope.close(StepKind::Map(1), &[matrix])[0]));
    }

    let lines =
        problem.lines(b, args, &(0..directions).map(|k| b.index(k).id).collect::<Vec<_>>())?;
    if lines.iter().flatten().any(|&line| b.ty(line).is_array()) {
        // One map reads all the lines, so that it can be fused with the map that makes them.
        let [along, across] =
            if is_forward { [columns, 1] } else { [1, columns] }.map(|stride| stride as i64);
        let (extent, blank) = (b.index(len).id, b.zeros(element, rows * columns));
        return Ok(DenseJacobian::Rows(b.map(&[extent], blank, |scope, index, matrix| {
            lines.iter().enumerate().fold(matrix, |matrix, (k, line)| {
                let entry = b.val(line[0]).within(scope).load(index[0]).cast(element);
                matrix.write(Write::Put, index[0] * along + k as i64 * across, entry)
            })
        })));
    }
    let entry = |position: usize| {
        let (row, column) = (position / columns, position % columns);
        let entry = match is_forward {
            true if symmetric => lines[row.min(column)][row.max(column)],
            true => lines[column][row],
            false => lines[row][column],
        };
        b.val(entry).cast(element).id
    };
    Ok(DenseJacobian::Entries((0..rows * columns).map(entry).collect()))
}

fn width(types: &[Type]) -> usize {
    types.iter().map(|ty| ty.fixed_len().unwrap_or(1)).sum()
}

struct Problem<'f> {
    f: &'f Function,
    inputs: usize,
    is_forward: bool,
}

impl Problem<'_> {
    /// The columns, or in reverse the rows, whose numbers are the `directions`.
    fn lines(&self, b: &Builder, args: &[Id], directions: &[Id]) -> Result<Vec<Vec<Id>>> {
        let unit = |ty: Type, position: usize, direction: Id| {
            let one = b.number(ty.element, 1.0);
            let Some(len) = ty.fixed_len() else {
                return Term::masked(b, one, b.op(Op::Eq, &[direction, b.index(position).id]));
            };
            let absent = b.fill(b.index(len).id, b.number(ty.element, ABSENT));
            Some(Term::new(b.write(Write::Put, absent, direction, one)))
        };
        if self.is_forward {
            let seed = |k: usize| -> Tangents {
                let along = |(d, &direction)| Some((d, unit(self.f.params()[k], k, direction)?));
                (0..).zip(directions).filter_map(along).collect()
            };
            let mut seeds: Vec<Tangents> = (0..self.inputs).map(seed).collect();
            seeds.resize(args.len(), vec![]);
            let (results, tangents) = Forward::default().sweep(b, self.f, args, &seeds)?;
            let column = |d: u32| {
                let entries = tangents.iter().zip(&results);
                entries.map(|(own, &result)| term::plain(b, find(own, d), result)).collect()
            };
            return Ok((0..directions.len() as u32).map(column).collect());
        }
        let chosen: Vec<bool> = (0..args.len()).map(|k| k < self.inputs).collect();
        let (primal, mut reverse) = (Primal::record(b, self.f, args, &chosen), Reverse::default());
        let row = |&direction: &Id| {
            let types = self.f.result_types().into_iter().enumerate();
            let seeds: Vec<_> = types.map(|(k, ty)| unit(ty, k, direction)).collect();
            let terms = reverse.sweep(&primal, &seeds, &[])?;
            Ok((0..self.inputs).map(|k| term::plain(b, terms[k], args[k])).collect())
        };
        directions.iter().map(row).collect()
    }
}

/// What one mode would cost, from the number of directions that reach each node.
#[derive(Clone, Copy)]
struct Estimate {
    work: f64,
    nodes: f64,
}

impl Estimate {
    fn new(f: &Function, inputs: usize, is_forward: bool) -> Estimate {
        let seeds: Vec<Id> =
            if is_forward { f.ids().take(inputs).collect() } else { f.results().to_vec() };
        let directions = width(&seeds.iter().map(|&id| f.ty(id)).collect::<Vec<_>>());
        // Directions share the 64 bits of a word evenly; an array has them all.
        let bits = seeds.len().clamp(1, 64);
        let mut reach = vec![0u64; f.node_count()];
        for (k, id) in seeds.iter().enumerate() {
            reach[id] |= 1 << (k * bits / seeds.len());
        }
        let active = f.depends_on(|k| k < inputs);
        let edges = f.ids().flat_map(|user| f.operands(user).iter().map(move |&used| (user, used)));
        match is_forward {
            true => edges.for_each(|(user, used)| reach[user] |= reach[used]),
            false => edges.rev().for_each(|(user, used)| reach[used] |= reach[user]),
        }
        let mut estimate = Estimate { work: 0.0, nodes: 0.0 };
        for id in f.ids().filter(|id| active[id]) {
            let count = f64::from(reach[id].count_ones()) * directions as f64 / bits as f64;
            let (work, nodes) = match f.node(id) {
                // In reverse a step is also recorded or recomputed.
                Node::Step(index) => {
                    let size: u64 = f.step(index).bodies.iter().map(|body| body.cost().size).sum();
                    (f.work(id) * if is_forward { 1.0 } else { 2.0 }, size as f64)
                }
                _ => (1.0, 1.0),
            };
            estimate.work += count * work;
            estimate.nodes += 2.0 * count * nodes;
        }
        estimate
    }
}
