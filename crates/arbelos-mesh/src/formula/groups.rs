//! Sorting instances by the members of unions that they reach.

use std::sync::{Arc, OnceLock};

use arbelos_ir::sync::lock;
use arbelos_ir::{Builder, Id, Result, Type, fail};
use rustc_hash::FxHashMap;

use super::cached::{CachedFunction, Fingerprint};
use super::{Formula, Input, Source, State, WHOLE};

/// The most functions that one attribute may unfold into.
const MAX_SHAPES: usize = 4096;

/// One row of a source that each instance reads.
pub(crate) struct Read {
    pub source: Source,
    /// The group's column that has the row's number. Data of the whole scene has one row, and none.
    pub column: Option<usize>,
    /// Each component that is used, with the parameter that it is.
    pub params: Vec<(usize, usize)>,
}

/// A formula for one choice of members.
pub(crate) struct Variant {
    pub shape: Arc<CachedFunction>,
    pub reads: Vec<Read>,
}

/// Instances with one variant.
#[derive(Clone)]
pub(crate) struct Group {
    pub variant: Arc<Variant>,
    /// For each place that they reach, the instance there. The first has their own numbers.
    pub columns: Vec<Vec<u32>>,
    /// The columns, once the GPU has needed them.
    pub(super) on_device: OnceLock<arbelos_cuda::DeviceBuffer>,
}

impl Group {
    fn new(variant: Arc<Variant>, columns: Vec<Vec<u32>>) -> Group {
        Group { variant, columns, on_device: OnceLock::new() }
    }

    pub fn len(&self) -> usize {
        self.columns[0].len()
    }

    /// The row that the instance at a position reads.
    pub fn row(&self, read: &Read, position: usize) -> usize {
        read.column.map_or(0, |column| self.columns[column][position] as usize)
    }

    /// The instances at these positions.
    pub fn select(&self, positions: &[u32]) -> Group {
        Group::new(self.variant.clone(), select(&self.columns, positions))
    }
}

fn select(columns: &[Vec<u32>], positions: &[u32]) -> Vec<Vec<u32>> {
    columns.iter().map(|column| positions.iter().map(|&k| column[k as usize]).collect()).collect()
}

#[derive(Default)]
pub(super) struct Cache {
    /// By the places that they reach.
    variants: FxHashMap<Vec<usize>, Arc<Variant>>,
    shapes: FxHashMap<Fingerprint, Arc<CachedFunction>>,
    /// The latest, with its stamp.
    groups: Option<(u64, Arc<[Group]>)>,
}

impl Formula {
    /// Frees the groups, which can be found again.
    pub fn forget_groups(&self) {
        lock(&self.cache).groups = None;
    }

    /// The groups of all instances. The formula must have been checked.
    pub fn groups(&self, state: &State) -> Result<Arc<[Group]>> {
        let (stamp, cache) = (self.stamp(state), &mut *lock(&self.cache));
        if let Some((_, known)) = cache.groups.as_ref().filter(|known| known.0 == stamp) {
            return Ok(known.clone());
        }
        let mut groups = Vec::new();
        // Each has the places so far, their columns, and how many of them have been followed.
        let mut pending = vec![(vec![0], vec![Vec::from_iter(0..self.count(state) as u32)], 0)];
        while let Some((mut reached, mut columns, next)) = pending.pop() {
            if columns[0].is_empty() {
                continue;
            }
            let Some(place) = reached.get(next).map(|&place| &self.places[place]) else {
                groups.push(Group::new(self.variant(state, reached, cache)?, columns));
                continue;
            };
            for &(beyond, link, slot) in &place.joins {
                let link = &state.links[link];
                let (indices, arity) = (&link.rows.indices, link.arity.unwrap_or(0));
                reached.push(beyond);
                let joined = |&k: &u32| indices[k as usize * arity + slot];
                columns.push(columns[next].iter().map(joined).collect());
            }
            if place.members.is_empty() {
                pending.push((reached, columns, next + 1));
                continue;
            }
            let mut starts = vec![0];
            for &member in &place.members {
                let count = state.sets[self.places[member].primitive].count as u32;
                starts.push(starts[starts.len() - 1] + count);
            }
            let mut shares = vec![Vec::new(); place.members.len()];
            for (position, &instance) in (0..).zip(&columns[next]) {
                shares[starts.partition_point(|&start| start <= instance) - 1].push(position);
            }
            for (k, share) in shares.iter().enumerate().rev().filter(|each| !each.1.is_empty()) {
                let mut columns = select(&columns, share);
                columns.push(columns[next].iter().map(|instance| instance - starts[k]).collect());
                pending.push(([&reached[..], &[place.members[k]]].concat(), columns, next + 1));
            }
        }
        Ok(cache.groups.insert((stamp, groups.into())).1.clone())
    }

    fn variant(
        &self,
        state: &State,
        reached: Vec<usize>,
        cache: &mut Cache,
    ) -> Result<Arc<Variant>> {
        if let Some(known) = cache.variants.get(&reached) {
            return Ok(known.clone());
        }
        let (b, mut reads) = (Builder::new(), Vec::<Read>::new());
        let (mut read_numbers, mut params) = (FxHashMap::default(), FxHashMap::default());
        let mut results: FxHashMap<usize, Vec<Id>> = FxHashMap::default();
        for (column, &number) in reached.iter().enumerate().rev() {
            let place = &self.places[number];
            let member = place.members.iter().find_map(|member| results.get(member));
            let argument = |(input, &ty): (&Input, &Type)| match *input {
                Input::Joined(beyond, result) => results[&beyond][result],
                Input::Member(result) => member.expect("each instance is of one member")[result],
                Input::Read(source, component) => {
                    let is_shared =
                        matches!(source, Source::Data(k) if state.data[k].primitive == WHOLE);
                    let column = (!is_shared).then_some(column);
                    let read = *read_numbers.entry((source, column)).or_insert_with(|| {
                        reads.push(Read { source, column, params: Vec::new() });
                        reads.len() - 1
                    });
                    let count = params.len();
                    *params.entry((read, component)).or_insert_with(|| {
                        reads[read].params.push((component, count));
                        b.param(ty)
                    })
                }
            };
            let inputs = place.inputs.iter().zip(place.function.params());
            let args: Vec<Id> = inputs.map::<Id, _>(argument).collect();
            results.insert(number, b.inline(&place.function, &args));
        }
        let function = b.finish(&results[&0]);
        let fingerprint = Fingerprint::of(&function);
        if cache.shapes.len() >= MAX_SHAPES && !cache.shapes.contains_key(&fingerprint) {
            fail!(
                Limit,
                "the instances of {} reach more than {MAX_SHAPES} mixes of a union's kinds.\n\
                 Join fewer instances of the union at once, or use a sum with offsets.",
                state.sets[self.primitive()].name
            );
        }
        let shape =
            cache.shapes.entry(fingerprint).or_insert_with(|| CachedFunction::new(function).into());
        let variant = Arc::new(Variant { shape: shape.clone(), reads });
        cache.variants.insert(reached, variant.clone());
        Ok(variant)
    }
}
