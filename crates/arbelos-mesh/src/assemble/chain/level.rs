//! The local derivatives of one formula in a chain of sums, as tables with a row for each instance.

use std::sync::Arc;

use arbelos_ir::{Builder, Poll, Result};

use crate::Projection;
use crate::derive::Local;
use crate::formula::{Formula, Group, Kernel, Run};
use crate::scene::Source;

/// The columns of a table: the results, and then the derivatives that are not always zero.
pub(super) struct Columns {
    kernel: Kernel,
    pub results: usize,
    /// A result and a variable.
    pub first: Vec<[usize; 2]>,
    /// A result and two variables that do not descend.
    pub second: Vec<[usize; 3]>,
}

impl Columns {
    fn new(run: &Run, group: &Group, variables: &[usize]) -> Result<Columns> {
        let (f, b) = (&group.variant.shape.function, Builder::new());
        let (args, results) = (b.params(f.params()), f.results().len());
        let (mut values, mut first, mut second) = (Vec::new(), Vec::new(), Vec::new());
        for result in 0..results {
            let mut derivatives =
                Local::new(f, result, variables)?.at(&b, &args, Projection::None)?;
            values.push(derivatives.value.id);
            for j in 0..variables.len() {
                first.extend(derivatives.gradient(j).map(|entry| ([result, j], entry.id)));
                second.extend(
                    (0..=j).filter_map(|i| Some(([result, i, j], derivatives.hessian(i, j)?.id))),
                );
            }
        }
        values.extend(first.iter().map(|entry| entry.1).chain(second.iter().map(|entry| entry.1)));
        Ok(Columns {
            kernel: run.compile(b.finish(&values))?,
            results,
            first: first.into_iter().map(|entry| entry.0).collect(),
            second: second.into_iter().map(|entry| entry.0).collect(),
        })
    }

    fn width(&self) -> usize {
        self.results + self.first.len() + self.second.len()
    }
}

struct Table {
    /// The read and the component that each variable is.
    variables: Vec<(usize, usize)>,
    columns: Arc<Columns>,
}

pub(super) struct Level {
    formula: Arc<Formula>,
    groups: Arc<[Group]>,
    tables: Vec<Table>,
    /// The group of each instance, and its position there.
    places: Vec<[u32; 2]>,
}

/// For each group, its table's numbers.
pub(super) type Numbers = Vec<Vec<f64>>;

/// One instance's row.
pub(super) struct Instance<'l> {
    group: &'l Group,
    position: usize,
    variables: &'l [(usize, usize)],
    pub columns: &'l Columns,
    /// Where only the structure is wanted there are none, and each counts as one.
    numbers: &'l [f64],
}

impl Instance<'_> {
    /// The source, the row and the component that a variable is.
    pub fn variable(&self, variable: usize) -> (Source, usize, usize) {
        let (read, component) = self.variables[variable];
        let read = &self.group.variant.reads[read];
        (read.source, self.group.row(read, self.position), component)
    }

    pub fn number(&self, column: usize) -> f64 {
        self.numbers.get(column).copied().unwrap_or(1.0)
    }

    pub fn first(&self) -> impl Iterator<Item = ([usize; 2], f64)> {
        let numbers = (self.columns.results..).map(|column| self.number(column));
        self.columns.first.iter().copied().zip(numbers)
    }

    pub fn second(&self) -> impl Iterator<Item = ([usize; 3], f64)> {
        let numbers = (self.columns.results + self.columns.first.len()..).map(|k| self.number(k));
        self.columns.second.iter().copied().zip(numbers)
    }
}

impl Level {
    pub fn new(
        run: &Run,
        formula: &Arc<Formula>,
        is_active: impl Fn(Source) -> bool,
    ) -> Result<Level> {
        let (groups, mut tables) = (formula.groups(run.state)?, Vec::new());
        let mut places = vec![[0; 2]; formula.count(run.state)];
        for (group, number) in groups.iter().zip(0..) {
            let (mut variables, mut params) = (Vec::new(), Vec::new());
            for (k, read) in
                group.variant.reads.iter().enumerate().filter(|each| is_active(each.1.source))
            {
                variables.extend(read.params.iter().map(|&(component, _)| (k, component)));
                params.extend(read.params.iter().map(|&(_, param)| param));
            }
            let columns =
                group.variant.shape.product(params, |params| Columns::new(run, group, params))?;
            tables.push(Table { variables, columns });
            group.columns[0].iter().zip(0..).for_each(|(&k, at)| places[k as usize] = [number, at]);
        }
        Ok(Level { formula: formula.clone(), groups, tables, places })
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn tabulate(&self, run: &Run, poll: Poll) -> Result<Numbers> {
        let numbers = |(group, Table { columns, .. }): (&Group, &Table)| {
            let words =
                run.tabulate(&self.formula, group, (&columns.kernel, columns.width()), poll)?;
            Ok(bytemuck::cast_vec(words))
        };
        self.groups.iter().zip(&self.tables).map(numbers).collect()
    }

    pub fn instance<'l>(&'l self, numbers: &'l Numbers, instance: usize) -> Instance<'l> {
        let [group, position] = self.places[instance].map(|k| k as usize);
        let Table { variables, columns } = &self.tables[group];
        let numbers = numbers.get(group).map_or(&[][..], |all| &all[position * columns.width()..]);
        Instance { group: &self.groups[group], position, variables, columns, numbers }
    }
}
