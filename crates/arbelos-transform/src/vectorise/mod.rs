//! Work for the lanes in scalar code. Small arrays are traced as scalars, so that their zeros fold.
//! What is still dense after that, and after any derivative, goes back into arrays and maps here.
//!
//! Products and costly operations repay moving their operands to memory. A cheap operation becomes a
//! map only if its operands are there already, as a loop's carries then are. No bit of a result changes.

mod groups;

use std::ops::Range;
use std::sync::Arc;

use arbelos_ir::{Builder, Function, Id, Node, Op, Step, StepKind, Type, Write};
use rustc_hash::FxHashMap;

use crate::products::{Rounding, Strided, tiled_product};
use crate::rewrite::has_same_bodies;
use groups::{Group, groups};

/// The shortest row of a cheap operation that is worth a map.
const MIN_CHEAP: usize = 32;

type Done = FxHashMap<*const Function, (Arc<Function>, Arc<Function>)>;

/// A function with the same results. The body of a map stays as it is, since its instances have the lanes.
pub fn vectorise(f: &Arc<Function>) -> Arc<Function> {
    visit(f, &mut Done::default())
}

fn visit(f: &Arc<Function>, done: &mut Done) -> Arc<Function> {
    if let Some(known) = done.get(&Arc::as_ptr(f)) {
        return known.1.clone();
    }
    let inner = |(step, _): (&Step, _)| match step.kind {
        StepKind::Map(_) | StepKind::External(_) => (step.clone(), Vec::new()),
        _ => {
            let rows = carried_rows(step);
            (step.map_bodies(|body| visit(&with_arrays(body, step.axes(), &rows), done)), rows)
        }
    };
    let (steps, groups) = (f.steps().map(inner).collect::<Vec<_>>(), groups(f));
    let loads = f.ids().filter(|&id| matches!(f.node(id), Node::Load(_))).count();
    let is_same = f.steps().zip(&steps).all(|(old, new)| has_same_bodies(old.0, &new.0));
    let new = match is_same && groups.is_empty() && loads < MIN_CHEAP {
        true => f.clone(),
        false => Rebuild::new(&Builder::new(), f).function(&steps, groups),
    };
    done.insert(Arc::as_ptr(f), (f.clone(), new.clone()));
    new
}

/// The operation that node `id` is, if it is one on floats.
fn arithmetic(f: &Function, id: Id) -> Option<(Op, Type)> {
    let Node::Op(op, x) = f.node(id) else { return None };
    (f.ty(id).element.is_float() && f.ty(x[0]) == f.ty(id)).then_some((op, f.ty(id)))
}

/// The runs of a loop's carries whose next values are a row of one operation.
fn carried_rows(step: &Step) -> Vec<Range<usize>> {
    let (body, mut start) = (&step.bodies[0], 0);
    let follows = |a: &Id, b: &Id| {
        a.0 + 1 == b.0 && arithmetic(body, *a).is_some_and(|op| Some(op) == arithmetic(body, *b))
    };
    let range = |run: &[Id]| {
        start += run.len();
        start - run.len()..start
    };
    let runs = body.results()[..step.carries().len()].chunk_by(follows).map(range);
    runs.filter(|run| run.len() >= MIN_CHEAP).collect()
}

/// `ids` with an array in place of each of the `rows`, which count from position `first`.
fn packed(
    ids: &[Id],
    first: usize,
    rows: &[Range<usize>],
    mut pack: impl FnMut(&[Id]) -> Id,
) -> Vec<Id> {
    let mut ids = ids.to_vec();
    for row in rows.iter().rev().map(|row| first + row.start..first + row.end) {
        let array = pack(&ids[row.clone()]);
        ids.splice(row, [array]);
    }
    ids
}

/// A loop's body that carries each of these rows as one array.
fn with_arrays(body: &Arc<Function>, axes: usize, rows: &[Range<usize>]) -> Arc<Function> {
    if rows.is_empty() {
        return body.clone();
    }
    let (b, mut args) = (Builder::new(), Vec::new());
    while let Some(&ty) = body.params().get(args.len()) {
        match rows.iter().find(|row| axes + row.start == args.len()) {
            Some(row) => {
                let array = b.param(Type::array(ty.element, row.len()));
                args.extend((0..row.len()).map(|k| b.load(array, b.index(k).id)));
            }
            None => args.push(b.param(ty)),
        }
    }
    let results = b.inline(body, &args);
    b.finish(&packed(&results, 0, rows, |row| b.pack(b.ty(row[0]).element, row)))
}

/// A copy of a function in the making.
struct Rebuild<'r> {
    b: &'r Builder,
    f: &'r Function,
    /// Each node's copy, once it has one.
    values: Vec<Id>,
    /// The new array and the position that hold a node. It is loaded when it is first read.
    places: Vec<Option<(Id, i64)>>,
    packs: FxHashMap<Vec<Id>, Id>,
}

const MISSING: Id = Id(u32::MAX);

impl<'r> Rebuild<'r> {
    fn new(b: &'r Builder, f: &'r Function) -> Self {
        let mut values = b.params(f.params());
        values.resize(f.node_count(), MISSING);
        Rebuild { b, f, values, places: vec![None; f.node_count()], packs: FxHashMap::default() }
    }

    fn function(
        mut self,
        steps: &[(Step, Vec<Range<usize>>)],
        groups: Vec<(Id, Group)>,
    ) -> Arc<Function> {
        let (b, f, mut is_grouped) = (self.b, self.f, vec![false; self.f.node_count()]);
        for (_, group) in &groups {
            match group {
                Group::Product(_, nodes) => {
                    nodes.iter().for_each(|each| is_grouped[each.0.index()] = true)
                }
                Group::Row(_, nodes) => nodes.iter().for_each(|id| is_grouped[id.index()] = true),
            }
        }
        // To read an array after a write to it would cost a copy of it all.
        let mut is_written = vec![false; f.node_count()];
        for id in f.ids() {
            let written = match f.node(id) {
                Node::Write(..) => &f.operands(id)[..1],
                Node::Step(index) if f.step(index).is_loop() => {
                    &f.operands(id)[f.step(index).carries()]
                }
                Node::Step(_) => f.operands(id),
                _ => &[],
            };
            written.iter().for_each(|array| is_written[array.index()] = true);
        }
        let is_inside = |array: Id, index: Id| {
            f.count(index).is_some_and(|at| Some(at as usize) < f.ty(array).fixed_len())
        };
        let (mut groups, mut searched) = (groups.into_iter().peekable(), 0);
        for id in f.ids().skip(f.params().len()) {
            while let Some((_, group)) = groups.next_if(|(before, _)| *before == id) {
                self.group(group);
            }
            if id.0 >= searched && !is_grouped[id.index()] {
                let row = self.cheap_row(id, &is_grouped);
                searched = id.0 + row.len() as u32;
                if let (Some((op, _)), MIN_CHEAP..) = (arithmetic(f, id), row.len()) {
                    self.group(Group::Row(op, row));
                }
            }
            match f.node(id) {
                _ if is_grouped[id.index()] || self.places[id.index()].is_some() => {}
                Node::Output(..) => {}
                Node::Load([array, index])
                    if !is_written[array.index()] && is_inside(array, index) =>
                {
                    self.places[id.index()] =
                        f.count(index).map(|at| (self.values[array.index()], at))
                }
                Node::Pack(_) if !f.operands(id).is_empty() && !is_written[id.index()] => {
                    self.values[id.index()] = self.array(f.operands(id))
                }
                Node::Step(index) => self.step(id, &steps[index as usize]),
                _ => {
                    f.operands(id).iter().for_each(|&operand| _ = self.value(operand));
                    b.copy(f, id, &mut self.values);
                }
            }
        }
        groups.for_each(|(_, group)| self.group(group));
        b.finish(&f.results().iter().map(|&id| self.value(id)).collect::<Vec<_>>())
    }

    fn value(&mut self, id: Id) -> Id {
        if let (MISSING, Some((array, at))) = (self.values[id.index()], self.places[id.index()]) {
            self.values[id.index()] = self.b.load(array, self.b.int(at));
        }
        self.values[id.index()]
    }

    /// An array of just these nodes.
    fn array(&mut self, nodes: &[Id]) -> Id {
        let whole = |found: &Strided| {
            (found.offset, found.strides[1]) == (0, 1)
                && self.b.ty(found.array).fixed_len() == Some(nodes.len())
        };
        match self.in_memory(&[nodes.to_vec()]).filter(whole) {
            Some(found) => found.array,
            None => {
                let scalars: Vec<Id> = nodes.iter().map(|&id| self.value(id)).collect();
                self.b.pack(self.f.ty(nodes[0]).element, &scalars)
            }
        }
    }

    fn step(&mut self, id: Id, (step, rows): &(Step, Vec<Range<usize>>)) {
        let (f, mut arrays) = (self.f, Vec::new());
        let operands = packed(f.operands(id), step.axes(), rows, |row| {
            arrays.push(self.array(row));
            MISSING
        });
        let value = |id| if id == MISSING { arrays.pop().unwrap_or(id) } else { self.value(id) };
        let operands: Vec<Id> = operands.into_iter().map(value).collect();
        f.site(id).enter();
        let outputs = self.b.step(step.clone(), &operands);
        for (k, output) in f.outputs(id) {
            let before = rows.iter().map(|row| k.clamp(row.start, row.end - 1) - row.start);
            let found = outputs[k - before.sum::<usize>()];
            match rows.iter().find(|row| row.contains(&k)) {
                Some(row) => self.places[output.index()] = Some((found, (k - row.start) as i64)),
                None => self.values[output.index()] = found,
            }
        }
    }

    /// The nodes from `first` on that apply one operation to operands that each stay the same or go
    /// through an array. All those operands come before `first`.
    fn cheap_row(&self, first: Id, is_grouped: &[bool]) -> Vec<Id> {
        let (f, op) = (self.f, arithmetic(self.f, first));
        let place = |id: Id| self.places[id.index()];
        if op.is_none() || f.operands(first).iter().all(|&id| place(id).is_none()) {
            return Vec::new();
        }
        let (start, mut moves) = (f.operands(first), [None; 3]);
        let continues = |&id: &Id| {
            let distance = i64::from(id.0 - first.0);
            let mut fits = |k: usize| {
                let is_moving = f.operands(id)[k] != start[k];
                let next = place(start[k]).map(|(array, at)| (array, at + distance));
                *moves[k].get_or_insert(is_moving) == is_moving
                    && (!is_moving || next.is_some() && next == place(f.operands(id)[k]))
            };
            arithmetic(f, id) == op && !is_grouped[id.index()] && (0..start.len()).all(&mut fits)
        };
        [first]
            .into_iter()
            .chain((first.0 + 1..f.node_count() as u32).map(Id).take_while(continues))
            .collect()
    }

    /// Where these rows of nodes are, if they lie in one array as a matrix does.
    fn in_memory(&self, rows: &[Vec<Id>]) -> Option<Strided> {
        let place = |id: Id| self.places[id.index()];
        let (array, offset) = place(rows[0][0])?;
        let step = |id: Option<&Id>| id.map_or(Some(1), |&id| Some(place(id)?.1 - offset));
        let strides = [step(rows.get(1).map(|row| &row[0]))?, step(rows[0].get(1))?];
        let fits = |(i, row): (i64, &Vec<Id>)| {
            (0..).zip(row).all(|(j, &id)| {
                place(id) == Some((array, offset + i * strides[0] + j * strides[1]))
            })
        };
        (0..).zip(rows).all(fits).then_some(Strided { array, offset, strides })
    }

    /// These rows of nodes as a matrix in memory. Those of one that is read `along` them are adjacent.
    fn matrix(&mut self, rows: &[Vec<Id>], along: bool) -> Strided {
        if let Some(found) = self.in_memory(rows).filter(|found| !along || found.strides[1] == 1) {
            return found;
        }
        if let Some(&array) = self.packs.get(&transposed(rows).concat()).filter(|_| !along) {
            return Strided { array, offset: 0, strides: [1, rows.len() as i64] };
        }
        let all = rows.concat();
        let array = self.packs.get(&all).copied().unwrap_or_else(|| self.array(&all));
        self.packs.insert(all, array);
        Strided { array, offset: 0, strides: [rows[0].len() as i64, 1] }
    }

    fn group(&mut self, group: Group) {
        let (b, f) = (self.b, self.f);
        let (array, nodes) = match group {
            Group::Product([rows, columns], nodes) => {
                let right = self.matrix(&transposed(&columns), true);
                let factors = [self.matrix(&rows, false), right];
                let sides = [rows.len(), rows[0].len(), columns.len()];
                (tiled_product(b, factors, sides, (-0.0, Rounding::Separate)), nodes)
            }
            Group::Row(op, nodes) => {
                let operand = |k: usize| {
                    let row: Vec<Id> = nodes.iter().map(|&id| f.operands(id)[k]).collect();
                    match row.iter().all(|&id| id == row[0]) {
                        true => Err(self.value(row[0])),
                        false => Ok(self.matrix(&[row], false)),
                    }
                };
                let operands: Vec<Result<Strided, Id>> = (0..op.arity()).map(operand).collect();
                let blank = b.zeros(f.ty(nodes[0]).element, nodes.len());
                let array = b.map(&[b.index(nodes.len()).id], blank, |scope, at, array| {
                    let read = |operand: &Result<Strided, Id>| match *operand {
                        Ok(Strided { array, offset, strides }) => {
                            scope.load(scope.import(array), (at[0] * strides[1] + offset).id)
                        }
                        Err(shared) => scope.import(shared),
                    };
                    let value = scope.op(op, &operands.iter().map(read).collect::<Vec<_>>());
                    array.write(Write::Put, at[0], scope.val(value))
                });
                (array, nodes.into_iter().zip(0..).collect())
            }
        };
        nodes.into_iter().for_each(|(id, at)| self.places[id.index()] = Some((array, at as i64)));
    }
}

fn transposed(rows: &[Vec<Id>]) -> Vec<Vec<Id>> {
    (0..rows[0].len()).map(|j| rows.iter().map(|row| row[j]).collect()).collect()
}
