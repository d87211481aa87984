//! The gradient of the energy, and its derivatives along any number of directions. No matrix is formed.
//!
//! With `k` directions each number becomes a *jet* of `2ᵏ` parts. Part `m` is the number's derivative
//! along the directions whose bits are set in `m`. Jets go forward through the sums of varying arity,
//! and those of the cotangents come back. The result is the last part of the gradient's jet.

use std::sync::Arc;

use arbelos_cpu::{TILE, Tile, for_each};
use arbelos_cuda::DeviceBuffer;
use arbelos_ir::{Builder, Element, Function, Id, Poll, Result, Type, Write};
use arbelos_transform::{optimise, pull_back, push_forward};
use rustc_hash::FxHashMap;

use super::state::{Energy, Sum};
use super::{Formula, Group, Run, Source, device};
use crate::assemble::Target;
use crate::zeros;

/// The tiles that one thread takes at a time, and that all take before their results are added.
const CHUNK: usize = 16;
const BATCH: usize = 64 * CHUNK;

/// For each part, a row for each instance. An empty part is zero.
type Jet = Vec<Vec<f64>>;

/// What a kernel gives for an instance.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Sweep {
    Values,
    /// The cotangents of the active parameters, given those of the results.
    Cotangents,
    /// The gradient of an energy. It is not finite if the energy is not.
    Gradient,
}

/// Its parameters are those of `f`, any cotangents of the results, and then for each further part
/// those of the `active` parameters and of the cotangents. Its results come part by part.
fn kernel(
    f: &Arc<Function>,
    active: &[usize],
    sweep: Sweep,
    order: usize,
) -> Result<Arc<Function>> {
    let (b, float) = (Builder::new(), Type::scalar(Element::F64));
    let (args, mut moving) = (b.params(f.params()), active.to_vec());
    let chosen: Vec<bool> = (0..args.len()).map(|k| active.contains(&k)).collect();
    let results = match sweep {
        Sweep::Values => b.inline(f, &args),
        Sweep::Cotangents => {
            let seeds: Vec<_> = f.results().iter().map(|_| Some(b.param(float))).collect();
            moving.extend(args.len()..args.len() + seeds.len());
            pull_back(&b, f, &args, &chosen, &seeds)?.1
        }
        Sweep::Gradient => {
            let seed = Some(b.number(Element::F64, 1.0));
            let (energy, mut slopes) = pull_back(&b, f, &args, &chosen, &[seed])?;
            if order == 0 {
                slopes[0] = b.val(energy[0]).fma(0.0, b.val(slopes[0])).id;
            }
            slopes
        }
    };
    let mut jet = b.finish(&results);
    for _ in 0..order {
        let b = Builder::new();
        let (args, count) = (b.params(jet.params()), moving.len());
        let mut tangents = vec![None; args.len()];
        moving.iter().for_each(|&k| tangents[k] = Some(b.param(float)));
        moving.extend(args.len()..args.len() + count);
        let (values, slopes) = push_forward(&b, &jet, &args, &tangents)?;
        jet = b.finish(&[values, slopes].concat());
    }
    Ok(optimise(&jet))
}

/// The parameters that read active sources, in rising order, each with its read and its component.
fn active_params(group: &Group, is_active: impl Fn(Source) -> bool) -> Vec<[usize; 3]> {
    let reads = group.variant.reads.iter().enumerate().filter(|each| is_active(each.1.source));
    let mut all: Vec<_> = reads
        .flat_map(|(k, read)| {
            read.params.iter().map(move |&(component, param)| [param, k, component])
        })
        .collect();
    all.sort_unstable();
    all
}

/// Calls `visit` with each element of a sum, each element of the summand in it, and that one's share.
fn for_each_term(run: &Run, sum: &Sum, mut visit: impl FnMut(usize, usize, f64)) {
    let (link, width) = (&run.state.links[sum.link], sum.summand.width());
    for row in 0..run.state.sets[link.from].count {
        let members = link.rows.members(row);
        let share = if sum.is_mean { 1.0 / members.len() as f64 } else { 1.0 };
        for &member in members {
            (0..width).for_each(|k| visit(row * width + k, member as usize * width + k, share));
        }
    }
}

/// One energy's differentiation.
struct Sweeps<'s, 'r> {
    run: &'s Run<'r>,
    name: &'s str,
    order: usize,
    /// Those of the active sources. The first parts are left to the run.
    jets: FxHashMap<Source, Jet>,
}

impl Sweeps<'_, '_> {
    /// Runs a kernel on a group, and hands `take` the first position and the results of each tile.
    fn run(
        &self,
        (group, params): (&Group, &[[usize; 3]]),
        (sweep, seeds): (Sweep, &Jet),
        poll: Poll,
        mut take: impl FnMut(usize, &[Tile<f64>]),
    ) -> Result<()> {
        let (run, shape, reads) = (self.run, &group.variant.shape, &group.variant.reads);
        let key = (Vec::from_iter(params.iter().map(|each| each[0])), sweep, self.order);
        let kernel = shape
            .product(key, |key| run.compile(kernel(&shape.function, &key.0, sweep, self.order)?))?;
        // For each further parameter: its numbers, its column of the group, its width, and its place.
        let (mut further, width) = (Vec::new(), shape.function.results().len());
        for part in 0..1 << self.order {
            for &[_, read, component] in params.iter().filter(|_| part > 0) {
                let (source, column) = (reads[read].source, reads[read].column);
                further.push((
                    &self.jets[&source][part],
                    column,
                    run.state.width(source),
                    component,
                ));
            }
            if let Some(seeds) = seeds.get(part) {
                further.extend((0..width).map(|k| (seeds, Some(0), width, k)));
            }
        }
        let (gather, results) = (run.gather(group)?, kernel.function.results().len());
        let (tiles, last) = (group.len().div_ceil(TILE), group.len() - 1);
        let mut table: Vec<Tile<f64>> = zeros(tiles.min(BATCH) * results)?;
        for first in (0..tiles).step_by(BATCH) {
            let count = BATCH.min(tiles - first);
            let backend = run.backend_for(kernel.work() * (count * TILE) as f64);
            let chunks = table[..count * results].chunks_mut(CHUNK * results);
            for_each(
                backend,
                chunks.zip((first..).step_by(CHUNK)),
                poll,
                |(chunk, first), poll| {
                    poll()?;
                    kernel.with(|runner| {
                        for (own, start) in
                            chunk.chunks_mut(results).zip((first * TILE..).step_by(TILE))
                        {
                            gather.tile(start, runner.inputs());
                            let inputs = &mut runner.inputs()[shape.function.params().len()..];
                            for (input, &(numbers, column, width, k)) in
                                inputs.iter_mut().zip(&further)
                            {
                                *input = std::array::from_fn(|lane| {
                                    let at = last.min(start + lane);
                                    let row = column.map_or(0, |own: usize| group.columns[own][at]);
                                    numbers.get(row as usize * width + k).map_or(0, |x| x.to_bits())
                                });
                            }
                            let at = |lane: usize| {
                                let instance = group.columns[0][last.min(start + lane)];
                                format!("in the energy {}, at instance {instance}", self.name)
                            };
                            own.copy_from_slice(runner.run(poll, at)?);
                        }
                        Ok(())
                    })
                },
            )?;
            (first..first + count)
                .zip(table.chunks(results))
                .for_each(|(k, own)| take(k * TILE, own));
        }
        Ok(())
    }

    /// The jet of a sum.
    fn forward(&self, sum: &Sum, poll: Poll) -> Result<Jet> {
        let (state, width, mut jet) = (self.run.state, sum.summand.width(), vec![Vec::new()]);
        if self.order == 0 {
            return Ok(jet);
        }
        let mut terms = vec![vec![0.0; sum.summand.count(state) * width]; 1 << self.order];
        for group in sum.summand.groups(state)?.iter() {
            let params = active_params(group, |source| self.jets.contains_key(&source));
            self.run((group, &params), (Sweep::Values, &Jet::new()), poll, |start, results| {
                for (k, result) in results.iter().enumerate() {
                    for (&instance, &value) in group.columns[0][start..].iter().zip(result) {
                        terms[k / width][instance as usize * width + k % width] = value;
                    }
                }
            })?;
        }
        for terms in &terms[1..] {
            let mut part = vec![0.0; state.sets[state.links[sum.link].from].count * width];
            for_each_term(self.run, sum, |total, term, share| part[total] += share * terms[term]);
            jet.push(part);
        }
        Ok(jet)
    }

    /// Adds to the cotangents of what a formula reads. Those of data have only their last part.
    fn backward(
        &self,
        formula: &Formula,
        how: (Sweep, &Jet),
        cotangents: &mut FxHashMap<Source, Jet>,
        poll: Poll,
    ) -> Result<()> {
        for group in formula.groups(self.run.state)?.iter() {
            let params = active_params(group, |source| self.jets.contains_key(&source));
            if params.is_empty() {
                continue;
            }
            self.run((group, &params), how, poll, |start, results| {
                for (k, &[_, read, component]) in params.iter().enumerate() {
                    let read = &group.variant.reads[read];
                    let width = self.run.state.width(read.source);
                    let parts = cotangents.get_mut(&read.source).expect("the source is active");
                    let own = results[k..].iter().step_by(params.len()).rev();
                    for (totals, result) in parts.iter_mut().rev().zip(own) {
                        for (at, value) in (start..group.len()).zip(result) {
                            totals[group.row(read, at) * width + component] += value;
                        }
                    }
                }
            })?;
        }
        Ok(())
    }
}

impl Run<'_> {
    /// Adds an energy's share to `total`, which like each direction has the flattened `variables`.
    /// The run must have been prepared for the energy.
    pub fn add_gradient(
        &self,
        (energy, variables): (&Energy, &[Target]),
        directions: &[&[f64]],
        total: &mut [f64],
        poll: Poll,
    ) -> Result<()> {
        let (order, state, parts) = (directions.len(), self.state, 1 << directions.len());
        let mut sweeps = Sweeps { run: self, name: &energy.name, order, jets: Default::default() };
        let (mut cotangents, mut sums) = (FxHashMap::default(), Vec::new());
        let is_read = |own: &&Target| energy.formula.sources.contains(&Source::Data(own.data));
        for variable in variables.iter().filter(is_read) {
            let mut jet = vec![Vec::new(); parts];
            for (k, direction) in directions.iter().enumerate() {
                jet[1 << k] = direction[variable.range()].to_vec();
            }
            sweeps.jets.insert(Source::Data(variable.data), jet);
            cotangents.insert(Source::Data(variable.data), vec![total[variable.range()].to_vec()]);
        }
        for &source in &energy.formula.sources {
            if let Source::Sum(number) = source
                && source.is_active(state, variables)
            {
                let sum = &*state.sums[number];
                let len = state.sets[state.links[sum.link].from].count * sum.summand.width();
                let jet = sweeps.forward(sum, poll)?;
                sweeps.jets.insert(source, jet);
                cotangents.insert(source, vec![vec![-0.0; len]; parts]);
                sums.push((source, sum));
            }
        }
        sweeps.backward(&energy.formula, (Sweep::Gradient, &Jet::new()), &mut cotangents, poll)?;
        for (source, sum) in sums.into_iter().rev() {
            let spread = |totals: &Vec<f64>| {
                let mut seeds = vec![-0.0; sum.summand.count(state) * sum.summand.width()];
                for_each_term(self, sum, |total, term, share| seeds[term] += share * totals[total]);
                seeds
            };
            let seeds: Jet = cotangents[&source].iter().map(spread).collect();
            sweeps.backward(&sum.summand, (Sweep::Cotangents, &seeds), &mut cotangents, poll)?;
        }
        for variable in variables.iter().filter(is_read) {
            total[variable.range()].copy_from_slice(&cotangents[&Source::Data(variable.data)][0]);
        }
        Ok(())
    }

    /// As [`add_gradient`](Self::add_gradient) with no direction, for an energy with no active sum.
    pub fn add_gradient_on_device(
        &self,
        (energy, variables): (&Energy, &[Target]),
        mut total: DeviceBuffer,
        poll: Poll,
    ) -> Result<DeviceBuffer> {
        let find = |source| variables.iter().find(|own| Source::Data(own.data) == source);
        for group in energy.formula.groups(self.state)?.iter() {
            let (shape, reads) = (&group.variant.shape, &group.variant.reads);
            let place = |[param, read, component]: [usize; 3]| {
                Some((param, read, find(reads[read].source)?.first + component))
            };
            let params = active_params(group, |source| find(source).is_some());
            let places: Vec<_> = params.into_iter().filter_map(place).collect();
            if places.is_empty() {
                continue;
            }
            let program = shape.product((places, self.reads(group)), |(places, reads)| {
                let active: Vec<usize> = places.iter().map(|place| place.0).collect();
                let f = kernel(&shape.function, &active, Sweep::Gradient, 0)?;
                let map =
                    device::over_group((&f, reads), Element::F64, |args, entry, mut total| {
                        let slopes: Vec<Id> = total.builder.inline(&f, &args);
                        for (&(_, read, first), slope) in places.iter().zip(slopes) {
                            let row = reads[read].1.map_or(total.builder.index(0), entry);
                            let at = row * reads[read].0 as i64 + first as i64;
                            total = total.write(Write::Add, at, total.with(slope));
                        }
                        total
                    });
                self.compile_for_device(&map)
            })?;
            total = self.launch((&program, group, group.device_columns()?), total, poll)?;
        }
        Ok(total)
    }
}
