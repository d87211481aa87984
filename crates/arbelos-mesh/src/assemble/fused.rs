//! Instances that read the targets through joins and unions alone. Each tile of them is gathered,
//! differentiated, projected and added in one go, without leaving the nearest cache.

use std::sync::{Arc, OnceLock};

use arbelos_cpu::{TILE, Tile, prefetch};
use arbelos_cuda::DeviceBuffer;
use arbelos_ir::sync::get_or_make;
use arbelos_ir::{Poll, Result, Write};
use arbelos_sparse::Lists;
use arbelos_sparse::block::{Couplings, SlotTable};

use super::Culprit;
use super::element::Element;
use super::strip::Strip;
use super::unknowns::{Target, Unknowns};
use crate::formula::{Group, Run, Source, TileEvaluator, device};
use crate::{Projection, zeros};

/// The slot of a lane beyond the last instance, which no strip owns.
const NOWHERE: u32 = u32::MAX;
/// The tiles between two polls.
const POLLED: usize = 64;

/// A block that each instance reads.
struct Block {
    read: usize,
    /// Where it is in the flattened values for row zero, and how far apart rows are.
    first: usize,
    stride: usize,
}

/// A run, the kernel that was made for it, and the energy's name.
type Call<'c, 's> = (&'c Run<'s>, &'c TileEvaluator, &'c str);

pub(super) struct Fused {
    group: Group,
    blocks: Vec<Block>,
    /// For each scalar of each block, the parameter that it is.
    params: Vec<Vec<Option<usize>>>,
    element: Arc<Element>,
    may_repeat: bool,
    /// For each tile, one entry for each scatter run. Before the slots are known, blocks stand for theirs.
    slots: Vec<Tile<u32>>,
    /// The first and the last slot of each tile's rows.
    spans: Vec<[u32; 2]>,
    /// The group's columns and then the slots, once the GPU has needed them.
    on_device: OnceLock<DeviceBuffer>,
}

impl Fused {
    /// `None` if the group reads none of `targets`.
    pub fn new(group: &Group, targets: &[Target]) -> Result<Option<Fused>> {
        let (mut blocks, mut params) = (Vec::<Block>::new(), Vec::new());
        for (number, read) in group.variant.reads.iter().enumerate() {
            let is_read = |target: &&Target| read.source == Source::Data(target.data);
            let Some(target) = targets.iter().find(is_read) else { continue };
            let mut components = read.params.clone();
            components.sort_unstable();
            for same in components.chunk_by(|a, b| a.0 / target.size == b.0 / target.size) {
                let (start, mut own) =
                    (same[0].0 / target.size * target.size, vec![None; target.size]);
                same.iter().for_each(|&(component, param)| own[component - start] = Some(param));
                let (first, stride) = (target.first + start, target.width);
                blocks.push(Block { read: number, first, stride });
                params.push(own);
            }
        }
        if blocks.is_empty() {
            return Ok(None);
        }
        let shape = &group.variant.shape;
        let element =
            shape.product(params.clone(), |params| Element::new(&shape.function, params))?;
        let (group, (may_repeat, slots, spans, on_device)) = (group.clone(), Default::default());
        Ok(Some(Fused { group, blocks, params, element, may_repeat, slots, spans, on_device }))
    }

    pub fn len(&self) -> usize {
        self.group.len()
    }

    /// Where an instance's blocks start in the flattened values.
    fn flat_blocks(&self, position: usize) -> impl Iterator<Item = usize> {
        let row =
            move |block: &Block| self.group.row(&self.group.variant.reads[block.read], position);
        self.blocks.iter().map(move |block| block.first + block.stride * row(block))
    }

    pub fn add_cliques(&self, cliques: &mut Lists) {
        for position in (0..self.len()).filter(|_| self.blocks.len() > 1) {
            cliques.push(self.flat_blocks(position).map(|start| start as u32));
        }
    }

    pub fn mark_touched(&self, unknowns: &Unknowns, is_touched: &mut [bool]) {
        for position in 0..self.len() {
            for (start, params) in self.flat_blocks(position).zip(&self.params) {
                let marks = &mut is_touched[unknowns.positions[start] as usize..];
                marks.iter_mut().zip(params).for_each(|(mark, param)| *mark |= param.is_some());
            }
        }
    }

    /// Sorts the instances by their first row, and finds their blocks.
    pub fn place(&mut self, unknowns: &Unknowns) -> Result<()> {
        let key = |position: usize| {
            let first = self.flat_blocks(position).map(|start| unknowns.positions[start]).min();
            (u64::from(first.unwrap_or(0)) << 32) | position as u64
        };
        let mut keys: Vec<u64> = (0..self.len()).map(key).collect();
        keys.sort_unstable();
        self.group = self.group.select(&keys.iter().map(|&key| key as u32).collect::<Vec<_>>());
        let scatter_runs = self.element.scatter_runs.len();
        let mut slots: Vec<Tile<u32>> = zeros(self.len().div_ceil(TILE) * scatter_runs)?;
        slots.fill([NOWHERE; TILE]);
        for position in 0..self.len() {
            let tiles = &mut slots[position / TILE * scatter_runs..];
            for (tile, start) in tiles.iter_mut().zip(self.flat_blocks(position)) {
                tile[position % TILE] = unknowns.positions[start];
            }
        }
        self.slots = slots;
        Ok(())
    }

    /// Looks up the slots, once the matrix has been built from these couplings.
    pub fn bind(&mut self, found: &SlotTable) {
        let (scatter_runs, len) = (&self.element.scatter_runs, self.group.len());
        for (tiles, start) in self.slots.chunks_mut(scatter_runs.len()).zip((0..).step_by(TILE)) {
            let mut span = [NOWHERE, 0];
            // The pairs go first, since they need the blocks.
            for (k, scatter_run) in scatter_runs.iter().enumerate().rev() {
                let [rows, columns] = scatter_run.pair.map(|block| tiles[block]);
                for ((slot, a), b) in tiles[k].iter_mut().zip(rows).zip(columns).take(len - start) {
                    if k < self.blocks.len() {
                        let [first, last] = found.of_row(a);
                        (*slot, span) = (first, [span[0].min(first), span[1].max(last)]);
                    } else {
                        *slot = found.of_pair(a, b);
                        self.may_repeat |= a == b;
                    }
                }
            }
            self.spans.push(span);
        }
    }

    pub fn kernel(&self, run: &Run, projection: Projection) -> Result<Arc<TileEvaluator>> {
        let key = (self.params.clone(), projection, self.may_repeat);
        let make = |_: &_| run.compile(self.element.function(projection, self.may_repeat)?);
        self.group.variant.shape.product(key, make)
    }

    /// Hands `take` the number, the slots and the results of each tile that is wanted.
    fn run<T>(
        &self,
        (run, kernel, name): Call,
        (state, poll): (&mut T, Poll),
        is_wanted: impl Fn(&T, [u32; 2], &[Tile<u32>]) -> bool,
        mut take: impl FnMut(&mut T, usize, &[Tile<u32>], &[Tile<f64>]),
    ) -> Result<()> {
        let (gather, blocks) = (run.gather(&self.group)?, self.blocks.len());
        let tiles = self.slots.chunks(self.element.scatter_runs.len()).zip(&self.spans).enumerate();
        kernel.with(|runner| {
            for (tile, (slots, &span)) in tiles {
                if tile.is_multiple_of(POLLED) {
                    poll()?;
                }
                if !is_wanted(state, span, &slots[..blocks]) {
                    continue;
                }
                (0..slots.len()).for_each(|k| prefetch(slots, slots.len() + k));
                let inputs = runner.inputs();
                gather.tile(tile * TILE, inputs);
                let first = inputs.len() - blocks;
                let own = inputs[first..].as_flattened_mut().iter_mut().zip(slots.as_flattened());
                own.for_each(|(word, &slot)| *word = slot.into());
                let at = |lane| {
                    let instance = self.group.columns[0][tile * TILE + lane];
                    format!("in the energy {name}, at instance {instance}")
                };
                take(state, tile, slots, runner.run(poll, at)?);
            }
            Ok(())
        })
    }

    /// Adds what falls in a strip, and says whether those instances' energies are finite.
    pub fn add(&self, on: Call, strip: &mut Strip, poll: Poll) -> Result<bool> {
        let mut is_finite = true;
        let is_wanted = |strip: &Strip, span, rows: &[Tile<u32>]| {
            strip.meets(span) && rows.as_flattened().iter().any(|&slot| strip.owns(slot))
        };
        self.run(on, (strip, poll), is_wanted, |strip, tile, slots, results| {
            strip.clear_through(self.spans[tile][1]);
            is_finite &= results[0].iter().fold(true, |all, energy| all & energy.is_finite());
            let mut rest = &results[1..];
            for (scatter_run, slots) in self.element.scatter_runs.iter().zip(slots) {
                strip.add_rows(on.0.backend, slots, &rest[..scatter_run.len]);
                rest = &rest[scatter_run.len..];
            }
        })?;
        Ok(is_finite)
    }

    /// Adds all instances to a matrix's values on the GPU. An energy that is not finite spoils one.
    pub fn add_on_device(
        &self,
        (run, projection): (&Run, Projection),
        values: DeviceBuffer,
        poll: Poll,
    ) -> Result<DeviceBuffer> {
        let (group, scatter_runs) = (&self.group, &self.element.scatter_runs);
        let first = group.columns.len();
        let key = (self.params.clone(), projection, self.may_repeat, run.reads(group), first);
        let kernel = group.variant.shape.product(key, |key| {
            let element = self.element.function(projection, self.may_repeat)?;
            let read = (&*group.variant.shape.function, &key.3);
            let map = device::over_group(read, values.element(), |mut args, entry, mut values| {
                args.extend((0..self.blocks.len()).map(|k| entry(first + k).id));
                let mut results = values.builder.inline(&element, &args);
                let [energy, slope] = [0, 1].map(|k| values.with(results[k]));
                results[1] = energy.fma(0.0, slope).id;
                let places = scatter_runs.iter().zip(first..).flat_map(|(scatter_run, column)| {
                    (0..scatter_run.len as i64).map(move |k| entry(column) + k)
                });
                for (place, &result) in places.zip(&results[1..]) {
                    values = values.write(Write::Add, place, values.with(result));
                }
                values
            });
            run.compile_for_device(&map)
        })?;
        let entry = |k: usize, at: usize| match k.checked_sub(first) {
            Some(k) => self.slots[at / TILE * scatter_runs.len() + k][at % TILE],
            None => group.columns[k][at],
        };
        let size = [first + scatter_runs.len(), self.len()];
        let table = get_or_make(&self.on_device, || device::table(size, entry))?;
        run.launch((&kernel, group, table), values, poll)
    }

    /// The first instance with a result that is not finite.
    pub fn culprit(&self, on: Call, poll: Poll) -> Result<Option<Culprit>> {
        let mut first = None;
        let take = |first: &mut Option<Culprit>, tile: usize, _: &[_], results: &[Tile<f64>]| {
            let instances = self.group.columns[0][tile * TILE..].iter().take(TILE);
            for (lane, &instance) in instances.enumerate() {
                let all = results.iter().zip(self.element.meanings());
                let non_finite_ones = all.filter(|each| !each.0[lane].is_finite());
                *first =
                    non_finite_ones.map(|each| (each.1, instance as usize)).chain(*first).min();
            }
        };
        self.run(on, (&mut first, poll), |_, _, _| true, take)?;
        Ok(first)
    }
}

impl Couplings for Fused {
    fn visit(&self, visit: &mut impl FnMut(u32, u32)) {
        for tiles in self.slots.chunks(self.element.scatter_runs.len()) {
            for scatter_run in &self.element.scatter_runs {
                let pairs = tiles[scatter_run.pair[0]].iter().zip(&tiles[scatter_run.pair[1]]);
                pairs.take_while(|pair| *pair.0 != NOWHERE).for_each(|(&a, &b)| visit(a, b));
            }
        }
    }
}
