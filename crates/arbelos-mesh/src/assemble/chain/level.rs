//! The local derivatives of one formula in a chain of sums, as tables with a row for each instance.

use std::sync::Arc;

use arbelos_cuda::DeviceBuffer;
use arbelos_ir::{Builder, Element, Poll, Result, Write};

use super::number::{Number, Record, Recorded};
use crate::Projection;
use crate::derive::Local;
use crate::formula::{Formula, Group, Run, TileEvaluator, device};
use crate::scene::Source;

/// The columns of a table: the results, and then the derivatives that are not always zero.
pub(super) struct Columns {
    kernel: TileEvaluator,
    /// The parameter that each variable is.
    variables: Vec<usize>,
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
            variables: variables.into(),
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
pub(super) type Numbers<N> = Vec<Vec<N>>;

/// One instance's row.
pub(super) struct Instance<'l, N> {
    group: &'l Group,
    position: usize,
    variables: &'l [(usize, usize)],
    pub columns: &'l Columns,
    /// Where only the structure is wanted there are none, and each counts as one.
    numbers: &'l [N],
}

impl<N: Number> Instance<'_, N> {
    /// The source, the row and the component that a variable is.
    pub fn variable(&self, variable: usize) -> (Source, usize, usize) {
        let (read, component) = self.variables[variable];
        let read = &self.group.variant.reads[read];
        (read.source, self.group.row(read, self.position), component)
    }

    pub fn number(&self, column: usize) -> N {
        self.numbers.get(column).copied().unwrap_or(1.0.into())
    }

    pub fn first(&self) -> impl Iterator<Item = ([usize; 2], N)> {
        let numbers = (self.columns.results..).map(|column| self.number(column));
        self.columns.first.iter().copied().zip(numbers)
    }

    pub fn second(&self) -> impl Iterator<Item = ([usize; 3], N)> {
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

    pub fn tabulate(&self, run: &Run, poll: Poll) -> Result<Numbers<f64>> {
        let numbers = |(group, Table { columns, .. }): (&Group, &Table)| {
            let words =
                run.tabulate(&self.formula, group, (&columns.kernel, columns.width()), poll)?;
            Ok(bytemuck::cast_vec(words))
        };
        self.groups.iter().zip(&self.tables).map(numbers).collect()
    }

    /// Cells for the numbers. Each group gets a table of its columns, and then of its rows' first cells.
    pub fn inputs<'r>(
        &self,
        record: &'r Record,
    ) -> Result<(Numbers<Recorded<'r>>, Vec<DeviceBuffer>)> {
        let inputs = |(group, Table { columns, .. }): (&Group, &Table)| {
            let (width, count) = (columns.width(), group.columns.len());
            let start = record.reserve(group.len() * width)?;
            let entry = |k: usize, at: usize| {
                group.columns.get(k).map_or(start + (at * width) as u32, |column| column[at])
            };
            let numbers = (start..).take(group.len() * width).map(|cell| record.input(cell));
            Ok((numbers.collect(), device::table([count + 1, group.len()], entry)?))
        };
        self.groups.iter().zip(&self.tables).map(inputs).collect()
    }

    /// Adds the numbers to their cells.
    pub fn tabulate_on_device(
        &self,
        run: &Run,
        tables: &[DeviceBuffer],
        mut cells: DeviceBuffer,
        poll: Poll,
    ) -> Result<DeviceBuffer> {
        for ((group, Table { columns, .. }), table) in
            self.groups.iter().zip(&self.tables).zip(tables)
        {
            let (f, last) = (&*columns.kernel.function, group.columns.len());
            let key = (columns.variables.clone(), run.reads(group), last);
            let kernel = group.variant.shape.product(key, |key| {
                let map = device::over_group((f, &key.1), Element::F64, |args, entry, cells| {
                    let results = cells.builder.inline(f, &args).into_iter().zip(0i64..);
                    results.fold(cells, |cells, (result, k)| {
                        cells.write(
                            Write::Add,
                            entry(last) + k,
                            cells.with(result).cast(Element::F64),
                        )
                    })
                });
                run.compile_for_device(&map)
            })?;
            cells = run.launch((&kernel, group, table), cells, poll)?;
        }
        Ok(cells)
    }

    pub fn instance<'l, N>(&'l self, numbers: &'l Numbers<N>, instance: usize) -> Instance<'l, N> {
        let [group, position] = self.places[instance].map(|k| k as usize);
        let Table { variables, columns } = &self.tables[group];
        let numbers = numbers.get(group).map_or(&[][..], |all| &all[position * columns.width()..]);
        Instance { group: &self.groups[group], position, variables, columns, numbers }
    }
}
