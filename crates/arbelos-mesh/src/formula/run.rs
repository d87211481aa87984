//! Evaluating formulas on one state of a scene.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arbelos_cpu::{Backend, TILE, Tile, for_each, load_rows, prefetch};
use arbelos_ir::{Buffer, Element, Error, ErrorKind, Function, Poll, Result};
use rustc_hash::FxHashMap;

use super::state::Energy;
use super::{Formula, Group, MirroredBuffer, Source, State, TileEvaluator};
use crate::{Projection, zeros};

/// Less work than this is done before another thread would have woken.
const MIN_SHARE: f64 = 5e5;
/// The instances between two polls.
const CHUNK: usize = 32 * TILE;

/// A state, with the values of the sums that have been needed so far.
pub(crate) struct Run<'s> {
    pub state: &'s State,
    pub backend: Backend,
    /// Whether no Hessian is projected.
    pub is_exact: bool,
    sums: FxHashMap<usize, MirroredBuffer>,
    compilations: AtomicUsize,
}

/// A group's sources, ready to be read.
pub(crate) struct Gather<'r> {
    group: &'r Group,
    /// For each read, the source's words and its width.
    sources: Vec<(&'r [u64], usize)>,
}

impl Gather<'_> {
    /// Sets the arguments of the tile that starts at a position. A short tile repeats its last.
    pub fn tile(&self, start: usize, inputs: &mut [Tile<u64>]) {
        let last = self.group.len() - 1;
        for (read, &(words, width)) in self.group.variant.reads.iter().zip(&self.sources) {
            let Some(column) = read.column.map(|column| &self.group.columns[column]) else {
                read.params.iter().for_each(|&(component, k)| inputs[k] = [words[component]; TILE]);
                continue;
            };
            prefetch(column, start + 4 * TILE);
            let rows = |start: usize| {
                let whole = column.get(start..).and_then(<[u32]>::first_chunk).copied();
                whole.unwrap_or_else(|| std::array::from_fn(|lane| column[last.min(start + lane)]))
            };
            let next: Tile<u32> = rows(start + 2 * TILE);
            // Small rows share their lines, or were read not long ago.
            next.iter()
                .step_by(if width < 4 { 8 } else { 1 })
                .for_each(|&row| prefetch(words, row as usize * width));
            load_rows(words, width, &rows(start), &read.params, inputs);
        }
    }
}

fn on_host(words: Vec<u64>) -> MirroredBuffer {
    Buffer::from_words(Element::I64, words.len(), words).into()
}

/// The GPU's error, or if an instance has failed there, the one that names it, from a run on the host.
pub(crate) fn blame<T>(error: Error, rerun: impl FnOnce() -> Result<T>) -> Error {
    match error.kind() {
        ErrorKind::Device | ErrorKind::Interrupted | ErrorKind::Limit => error,
        _ => rerun().err().unwrap_or(error),
    }
}

impl<'s> Run<'s> {
    pub fn new(state: &'s State, backend: Backend) -> Run<'s> {
        let (sums, compilations) = Default::default();
        Run { state, backend, is_exact: false, sums, compilations }
    }

    pub fn projection(&self, energy: &Energy) -> Projection {
        if self.is_exact { Projection::None } else { energy.projection }
    }

    pub fn compile(&self, function: Arc<Function>) -> Result<TileEvaluator> {
        self.count_compilation();
        TileEvaluator::new(function, self.backend)
    }

    pub(super) fn count_compilation(&self) {
        self.compilations.fetch_add(1, Relaxed);
    }

    pub fn compilations(&self) -> usize {
        self.compilations.load(Relaxed)
    }

    /// The back end for so many machine operations.
    pub fn backend_for(&self, work: f64) -> Backend {
        self.backend.with_at_most((work / MIN_SHARE) as usize)
    }

    /// Checks a formula, and computes the sums that it reads.
    pub fn prepare(&mut self, formula: &Formula, poll: Poll) -> Result<()> {
        if formula.count(self.state) == 0 {
            return Ok(());
        }
        formula.check(self.state)?;
        for &source in &formula.sources {
            if let Source::Sum(sum) = source
                && !self.sums.contains_key(&sum)
            {
                self.sums.insert(sum, self.sum(sum, poll)?);
            }
        }
        Ok(())
    }

    fn sum(&self, number: usize, poll: Poll) -> Result<MirroredBuffer> {
        let sum = &self.state.sums[number];
        let (link, width) = (&self.state.links[sum.link], sum.summand.width());
        let terms = self.evaluate(&sum.summand, poll)?;
        if self.state.is_on_device && self.state.sets[link.from].count > 0 {
            return self.sum_on_device(number, &terms, poll);
        }
        let terms = terms.bits()?;
        let mut totals = zeros(self.state.sets[link.from].count * width)?;
        for (instance, totals) in totals.chunks_mut(width).enumerate() {
            let members = link.rows.members(instance);
            for (k, total) in totals.iter_mut().enumerate() {
                let terms = members.iter().map(|&member| terms[member as usize * width + k]);
                let divisor = if sum.is_mean { members.len().max(1) } else { 1 };
                *total = match sum.is_float {
                    true => {
                        (terms.fold(0.0, |x, y| x + f64::from_bits(y)) / divisor as f64).to_bits()
                    }
                    false => terms.fold(0, u64::wrapping_add),
                };
            }
        }
        Ok(on_host(totals))
    }

    pub(super) fn words(&self, source: Source) -> &MirroredBuffer {
        match source {
            Source::Data(data) => &self.state.data[data].values,
            Source::Sum(sum) => &self.sums[&sum],
        }
    }

    pub fn gather<'r>(&'r self, group: &'r Group) -> Result<Gather<'r>> {
        let sources = group.variant.reads.iter().map(|read| read.source);
        let sources = sources.map(|k| Ok((self.words(k).bits()?, self.state.width(k))));
        Ok(Gather { group, sources: sources.collect::<Result<_>>()? })
    }

    /// For each instance of a group of `formula`, in the group's order, a kernel's `width` results.
    pub fn tabulate(
        &self,
        formula: &Formula,
        group: &Group,
        (kernel, width): (&TileEvaluator, usize),
        poll: Poll,
    ) -> Result<Vec<u64>> {
        let (mut table, gather) = (zeros(group.len() * width)?, self.gather(group)?);
        let chunks = table.chunks_mut(CHUNK * width.max(1)).zip((0..).step_by(CHUNK));
        let name = &self.state.sets[formula.primitive()].name;
        let backend = self.backend_for(kernel.work() * group.len() as f64);
        for_each(backend, chunks, poll, |(chunk, first), poll| {
            poll()?;
            kernel.with(|runner| {
                for (rows, start) in chunk.chunks_mut(TILE * width).zip((first..).step_by(TILE)) {
                    gather.tile(start, runner.inputs());
                    let at =
                        |lane| format!("at instance {} of {name}", group.columns[0][start + lane]);
                    let results = runner.run(poll, at)?;
                    for (lane, row) in rows.chunks_mut(width).enumerate() {
                        row.iter_mut().zip(results).for_each(|(x, all)| *x = all[lane].to_bits());
                    }
                }
                Ok(())
            })
        })?;
        Ok(table)
    }

    /// The words of a prepared formula, one row for each instance.
    pub fn evaluate(&self, formula: &Formula, poll: Poll) -> Result<MirroredBuffer> {
        let here = || self.evaluate_on_host(formula, poll).map(on_host);
        match self.state.is_on_device {
            true => self.evaluate_on_device(formula, poll).map_err(|error| blame(error, here)),
            false => here(),
        }
    }

    fn evaluate_on_host(&self, formula: &Formula, poll: Poll) -> Result<Vec<u64>> {
        let (width, groups) = (formula.width(), formula.groups(self.state)?);
        let tabulate = |group: &Group| {
            let shape = &group.variant.shape;
            let kernel = shape.product((), |()| self.compile(shape.function.clone()))?;
            self.tabulate(formula, group, (&kernel, width), poll)
        };
        if let [only] = &groups[..] {
            return tabulate(only);
        }
        let mut all = zeros(formula.count(self.state) * width)?;
        for group in groups.iter() {
            for (row, &instance) in tabulate(group)?.chunks(width.max(1)).zip(&group.columns[0]) {
                all[instance as usize * width..][..width].copy_from_slice(row);
            }
        }
        Ok(all)
    }
}
