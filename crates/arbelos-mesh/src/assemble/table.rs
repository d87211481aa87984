//! The local derivatives of one formula, as tables with a row for each instance.

use std::sync::Arc;

use arbelos_ir::{Builder, Poll, Result};
use arbelos_sparse::{Coefficient, QuadraticForm, times};

use super::element::differentiate;
use crate::formula::{Formula, Group, Run, Source, TileEvaluator};
use crate::zeros;

/// The columns of a table: the results, and then the derivatives that are not always zero.
struct Columns {
    kernel: TileEvaluator,
    results: usize,
    /// A result and a variable.
    first: Vec<[usize; 2]>,
    /// A result and two variables that do not descend.
    second: Vec<[usize; 3]>,
}

impl Columns {
    fn new(run: &Run, group: &Group, variables: &[usize]) -> Result<Columns> {
        let (f, b) = (&group.variant.shape.function, Builder::new());
        let (args, results) = (b.params(f.params()), f.results().len());
        let (mut values, mut first, mut second) = (Vec::new(), Vec::new(), Vec::new());
        for result in 0..results {
            let mut derivatives = differentiate(f, result, variables)?.at(&b, &args);
            values.push(derivatives.value.id);
            for j in 0..variables.len() {
                first.extend(derivatives.gradient(j).map(|entry| ([result, j], entry.id)));
                let entry = |i| Some(([result, i, j], derivatives.hessian(i, j)?.id));
                second.extend((0..=j).filter_map(entry));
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

/// That of one group.
struct Table {
    columns: Arc<Columns>,
    /// The read and the component that each local variable is.
    reads: Vec<(usize, usize)>,
    /// For each instance, the number of each local variable.
    variables: Vec<u32>,
}

pub(super) struct Tables {
    formula: Arc<Formula>,
    groups: Arc<[Group]>,
    tables: Vec<Table>,
    /// The group of each instance, and its position there.
    places: Vec<[u32; 2]>,
}

/// For each group, its table's numbers. Where only the structure is wanted there are no groups.
pub(super) type Numbers = Vec<Vec<f64>>;

/// One instance's row.
pub(super) struct Instance<'t> {
    columns: &'t Columns,
    variables: &'t [u32],
    numbers: &'t [f64],
}

impl Instance<'_> {
    /// Without numbers, each counts as one.
    pub fn number(&self, column: usize) -> f64 {
        self.numbers.get(column).copied().unwrap_or(1.0)
    }

    /// The first derivatives, each with its result.
    pub fn slopes(&self) -> impl Iterator<Item = (usize, Coefficient)> {
        let entries = self.columns.first.iter().zip(self.columns.results..);
        entries.map(|(&[result, k], column)| (result, (self.variables[k], self.number(column))))
    }

    /// The Hessian of a weighted sum of the results, unless it is always zero.
    pub fn curvature(&self, weights: &[Option<f64>]) -> Option<QuadraticForm> {
        let Columns { results, first, second, .. } = self.columns;
        let entries =
            second.iter().zip(results + first.len()..).filter_map(|(&[k, i, j], column)| {
                Some(([i, j], times(weights[k]?, self.number(column))))
            });
        let mut curved: Vec<usize> = entries.clone().flat_map(|entry| entry.0).collect();
        curved.sort_unstable();
        curved.dedup();
        let n = curved.len();
        let mut matrix = vec![0.0; n * n];
        for (pair, entry) in entries {
            let [i, j] = pair.map(|variable| curved.partition_point(|&other| other < variable));
            matrix[i * n + j] += entry;
            matrix[j * n + i] = matrix[i * n + j];
        }
        let variables = curved.iter().map(|&k| self.variables[k]).collect();
        (n > 0).then_some(QuadraticForm { variables, matrix })
    }
}

impl Tables {
    /// The derivatives are in the sources that are active.
    pub fn new(
        run: &Run,
        formula: &Arc<Formula>,
        is_active: impl Fn(Source) -> bool,
    ) -> Result<Tables> {
        let (groups, mut tables) = (formula.groups(run.state)?, Vec::new());
        let mut places = vec![[0; 2]; formula.count(run.state)];
        for (group, number) in groups.iter().zip(0..) {
            let (mut reads, mut params) = (Vec::new(), Vec::new());
            let all = group.variant.reads.iter().enumerate();
            for (k, read) in all.filter(|each| is_active(each.1.source)) {
                reads.extend(read.params.iter().map(|&(component, _)| (k, component)));
                params.extend(read.params.iter().map(|&(_, param)| param));
            }
            let columns =
                group.variant.shape.product(params, |params| Columns::new(run, group, params))?;
            tables.push(Table { columns, reads, variables: Vec::new() });
            group.columns[0].iter().zip(0..).for_each(|(&k, at)| places[k as usize] = [number, at]);
        }
        Ok(Tables { formula: formula.clone(), groups, tables, places })
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// Looks up the variables, given the number of each element of a source.
    pub fn place(&mut self, run: &Run, number: impl Fn(Source, usize) -> u32) -> Result<()> {
        for (group, Table { reads, variables, .. }) in self.groups.iter().zip(&mut self.tables) {
            *variables = zeros(group.len() * reads.len())?;
            let all = (0..group.len()).flat_map(|at| reads.iter().map(move |&read| (at, read)));
            for (variable, (position, (read, component))) in variables.iter_mut().zip(all) {
                let read = &group.variant.reads[read];
                let start = group.row(read, position) * run.state.width(read.source);
                *variable = number(read.source, start + component);
            }
        }
        Ok(())
    }

    pub fn evaluate(&self, run: &Run, poll: Poll) -> Result<Numbers> {
        let numbers = |(group, Table { columns, .. }): (&Group, &Table)| {
            let kernel = (&columns.kernel, columns.width());
            run.tabulate(&self.formula, group, kernel, poll).map(bytemuck::cast_vec)
        };
        self.groups.iter().zip(&self.tables).map(numbers).collect()
    }

    pub fn instance<'t>(&'t self, numbers: &'t Numbers, instance: usize) -> Instance<'t> {
        let [group, position] = self.places[instance].map(|k| k as usize);
        let Table { columns, reads, variables } = &self.tables[group];
        let numbers = numbers.get(group).map_or(&[][..], |all| &all[position * columns.width()..]);
        Instance { columns, variables: &variables[position * reads.len()..], numbers }
    }
}
