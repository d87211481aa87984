//! The chain rule through sums, on sparse rows.

use std::collections::BTreeMap;

use arbelos_ir::{Poll, Result};

use super::Chain;
use super::level::{Instance, Level, Numbers};
use super::number::Number;
use crate::assemble::unknowns::Unknowns;
use crate::formula::Run;
use crate::scene::Source;
use arbelos_sparse::block::check_size;

/// Positions of unknowns, which rise, each with a number.
pub(super) type Sparse<N> = Vec<(u32, N)>;

/// `Rᵀ C R`: the curvature `C` of one instance of one formula, and its variables' derivatives `R`.
pub(super) struct Piece<N> {
    pub curvature: Vec<N>,
    pub rows: Vec<Sparse<N>>,
}

fn merge<N: Number>(terms: &mut Sparse<N>) {
    terms.sort_by_key(|term| term.0);
    terms.dedup_by(|next, kept| {
        next.0 == kept.0 && {
            kept.1 += next.1;
            true
        }
    });
}

/// A chain at one state.
pub(super) struct Rule<'r, N> {
    chain: &'r Chain,
    run: &'r Run<'r>,
    unknowns: &'r Unknowns,
    energy: Numbers<N>,
    /// For each sum, its summand's numbers, and the derivative of each component of each row.
    sums: BTreeMap<usize, (Numbers<N>, Vec<Sparse<N>>)>,
}

impl<'r, N: Number> Rule<'r, N> {
    /// `numbers` is asked for the energy's level, and then for each sum's. If it gives none, only the
    /// positions in the results mean anything.
    pub fn new(
        chain: &'r Chain,
        (run, unknowns): (&'r Run, &'r Unknowns),
        mut numbers: impl FnMut(&Level) -> Result<Numbers<N>>,
        poll: Poll,
    ) -> Result<Self> {
        let mut rule =
            Rule { chain, run, unknowns, energy: numbers(&chain.energy)?, sums: BTreeMap::new() };
        for (&sum, level) in &chain.sums {
            let (numbers, width) = (numbers(level)?, run.state.width(Source::Sum(sum)));
            let link = &run.state.links[run.state.sums[sum].link];
            let (mut rows, mut total) =
                (vec![Sparse::new(); run.state.sets[link.from].count * width], 0);
            for (row, components) in rows.chunks_mut(width).enumerate() {
                if row.is_multiple_of(256) {
                    poll()?;
                }
                let (members, share) = rule.members(sum, row);
                for &member in members {
                    let instance = level.instance(&numbers, member as usize);
                    for ([result, variable], slope) in instance.first() {
                        rule.add_row(
                            &instance,
                            variable,
                            slope.times(share),
                            &mut components[result],
                        );
                    }
                }
                components.iter_mut().for_each(merge);
                total += components.iter().map(Vec::len).sum::<usize>();
                check_size(4 * total)?;
            }
            rule.sums.insert(sum, (numbers, rows));
        }
        Ok(rule)
    }

    /// The members of a sum's row, and the share that each has in it.
    fn members(&self, sum: usize, row: usize) -> (&'r [u32], N) {
        let sum = &self.run.state.sums[sum];
        let members = self.run.state.links[sum.link].rows.members(row);
        (members, N::from(if sum.is_mean { 1.0 / members.len() as f64 } else { 1.0 }))
    }

    /// Appends a multiple of a variable's derivative in the unknowns.
    fn add_row(&self, instance: &Instance<N>, variable: usize, factor: N, terms: &mut Sparse<N>) {
        let (source, row, component) = instance.variable(variable);
        let at = row * self.run.state.width(source) + component;
        match source {
            Source::Sum(sum) => {
                terms.extend(self.sums[&sum].1[at].iter().map(|&(k, x)| (k, factor.times(x))))
            }
            Source::Data(data) => {
                let targets = self.unknowns.targets.iter().filter(|target| target.data == data);
                terms.extend(
                    targets.map(|target| (self.unknowns.positions[target.first + at], factor)),
                );
            }
        }
    }

    /// The curvature of a weighted sum of an instance's results, unless it is always zero.
    fn piece(&self, instance: &Instance<N>, weights: &[Option<N>]) -> Option<Piece<N>> {
        let entries =
            || instance.second().filter_map(|([k, i, j], x)| Some(([i, j], weights[k]?.times(x))));
        let mut variables: Vec<usize> = entries().flat_map(|entry| entry.0).collect();
        variables.sort_unstable();
        variables.dedup();
        let n = variables.len();
        let mut curvature = vec![N::from(0.0); n * n];
        for (pair, entry) in entries() {
            let [i, j] = pair.map(|variable| variables.partition_point(|&other| other < variable));
            curvature[i * n + j] += entry;
            curvature[j * n + i] = curvature[i * n + j];
        }
        let row = |&variable: &usize| {
            let mut row = Sparse::new();
            self.add_row(instance, variable, 1.0.into(), &mut row);
            row
        };
        (n > 0).then(|| Piece { curvature, rows: variables.iter().map(row).collect() })
    }

    /// One instance's energy, its gradient, and the pieces that its Hessian is the sum of.
    pub fn expand(&self, number: usize) -> (N, Sparse<N>, Vec<Piece<N>>) {
        let top = self.chain.energy.instance(&self.energy, number);
        let mut gradient = Sparse::new();
        top.first()
            .for_each(|([_, variable], slope)| self.add_row(&top, variable, slope, &mut gradient));
        merge(&mut gradient);

        // For rows of sums, the energy's derivative in each component. A sum reads earlier ones only.
        type Pending<N> = BTreeMap<(usize, usize), Vec<Option<N>>>;
        let (mut pending, mut pieces) = (Pending::new(), Vec::new());
        let mut descend =
            |instance: &Instance<N>, weights: &[Option<N>], pending: &mut Pending<N>| {
                pieces.extend(self.piece(instance, weights));
                for ([result, variable], slope) in instance.first() {
                    if let (source @ Source::Sum(sum), row, component) = instance.variable(variable)
                        && let Some(weight) = weights[result]
                    {
                        let own = pending
                            .entry((sum, row))
                            .or_insert_with(|| vec![None; self.run.state.width(source)]);
                        *own[component].get_or_insert(0.0.into()) += weight.times(slope);
                    }
                }
            };
        descend(&top, &[Some(1.0.into())], &mut pending);
        while let Some(((sum, row), mut weights)) = pending.pop_last() {
            let (members, share) = self.members(sum, row);
            weights.iter_mut().flatten().for_each(|weight| *weight = weight.times(share));
            for &member in members {
                let instance = self.chain.sums[&sum].instance(&self.sums[&sum].0, member as usize);
                descend(&instance, &weights, &mut pending);
            }
        }
        (top.number(0), gradient, pieces)
    }
}
