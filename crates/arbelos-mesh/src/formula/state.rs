//! What a scene holds at one moment. A run works on a snapshot, so it holds no lock.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use arbelos_array::{Domain, Spec};
use arbelos_ir::{Id, Result, fail};
use serde::{Deserialize, Serialize};

use super::{Formula, MirroredBuffer};
use crate::Projection;
use crate::assemble::Target;

/// The scene itself, as a primitive of one instance.
pub(crate) const WHOLE: usize = 0;
/// The most instances in a primitive, and indices in a connection.
pub(crate) const MAX_COUNT: usize = i32::MAX as usize;
/// The epoch of what has no values any more.
pub(crate) const FREED: u64 = u64::MAX;

/// A moment that is later than all before it. States that have gone separate ways share their
/// caches, so no two changes may have the same one.
pub(crate) fn tick() -> u64 {
    static CLOCK: AtomicU64 = AtomicU64::new(1);
    CLOCK.fetch_add(1, Relaxed)
}

#[derive(Clone)]
pub(crate) struct Set {
    /// As messages name it, in quotes.
    pub name: String,
    pub count: usize,
    pub is_dynamic: bool,
    /// The primitives that a union is made of.
    pub members: Vec<usize>,
    /// When the count last changed. What was assigned in an earlier epoch is stale.
    pub epoch: u64,
    pub domain: Domain,
}

#[derive(Clone)]
pub(crate) struct Data {
    pub name: Arc<str>,
    pub primitive: usize,
    /// That of one instance.
    pub spec: Spec,
    pub symbols: Arc<[Id]>,
    /// Booleans are integers.
    pub values: MirroredBuffer,
    pub epoch: u64,
}

/// The indices of a connection.
#[derive(Default)]
pub(crate) struct Rows {
    pub indices: Vec<u32>,
    /// Empty if the arity is fixed.
    pub offsets: Vec<u32>,
    /// One more than the largest index.
    pub bound: usize,
    /// The indices and the offsets, once a sum on the GPU has needed them.
    pub on_device: OnceLock<[arbelos_cuda::DeviceBuffer; 2]>,
}

impl Rows {
    pub fn new(indices: Vec<u32>, offsets: Vec<u32>) -> Rows {
        let bound = indices.iter().max().map_or(0, |&last| last as usize + 1);
        Rows { indices, offsets, bound, on_device: OnceLock::new() }
    }

    /// The members of an instance, where the arity varies.
    pub fn members(&self, instance: usize) -> &[u32] {
        &self.indices[self.offsets[instance] as usize..self.offsets[instance + 1] as usize]
    }
}

#[derive(Clone)]
pub(crate) struct Link {
    pub from: usize,
    pub to: usize,
    /// `None` if it varies.
    pub arity: Option<usize>,
    pub rows: Arc<Rows>,
    pub epoch: u64,
    /// When it was last updated.
    pub revision: u64,
    /// It is alive while a [`Connection`](crate::Connection) is.
    pub handle: Weak<()>,
}

/// A sum or a mean over a connection whose arity varies.
pub(crate) struct Sum {
    pub link: usize,
    pub is_mean: bool,
    pub is_float: bool,
    pub summand: Arc<Formula>,
}

/// An array with one row for each instance of a primitive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Source {
    Data(usize),
    Sum(usize),
}

impl Source {
    /// Whether it has a derivative in these targets.
    pub fn is_active(self, state: &State, targets: &[Target]) -> bool {
        let mut sources = targets.iter().map(|target| Source::Data(target.data));
        match self {
            Source::Data(_) => sources.any(|own| own == self),
            Source::Sum(sum) => {
                let sum = &state.sums[sum];
                sum.is_float && sources.any(|own| sum.summand.sources.contains(&own))
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct Energy {
    pub name: Arc<str>,
    pub formula: Arc<Formula>,
    pub projection: Projection,
    pub is_enabled: bool,
    /// The only data that it is differentiated in.
    pub targets: Option<Arc<[usize]>>,
}

impl Energy {
    /// Those of a minimizer's targets that it is differentiated in.
    pub fn chosen(&self, targets: &[Target]) -> Vec<Target> {
        let is_chosen =
            |each: &Target| self.targets.as_ref().is_none_or(|own| own.contains(&each.data));
        targets.iter().copied().filter(is_chosen).collect()
    }
}

#[derive(Clone, Default)]
pub(crate) struct State {
    pub sets: Vec<Set>,
    pub data: Vec<Data>,
    pub links: Vec<Link>,
    pub sums: Vec<Arc<Sum>>,
    pub energies: BTreeMap<usize, Energy>,
    /// The energies that have been added so far.
    pub energy_count: usize,
    /// The moment of the latest change that an energy could notice.
    pub version: u64,
    pub is_on_device: bool,
}

impl State {
    pub fn enabled(&self) -> impl Iterator<Item = &Energy> {
        self.energies.values().filter(|energy| energy.is_enabled)
    }

    /// The elements in one row.
    pub fn width(&self, source: Source) -> usize {
        match source {
            Source::Data(data) => self.data[data].symbols.len(),
            Source::Sum(sum) => self.sums[sum].summand.width(),
        }
    }

    /// That of all instances' values together, given that of one.
    pub fn whole_spec(&self, primitive: usize, one: &Spec) -> Spec {
        let count = (primitive != WHOLE).then_some(self.sets[primitive].count);
        Spec::new(&Vec::from_iter(count.into_iter().chain(one.shape.iter().copied())), one.dtype)
    }

    pub fn data_spec(&self, data: usize) -> Spec {
        self.whole_spec(self.data[data].primitive, &self.data[data].spec)
    }

    /// Gives a dynamic primitive a count, and the unions over it theirs.
    pub fn set_count(&mut self, primitive: usize, count: usize) -> Result<()> {
        if self.sets[primitive].count == count {
            return Ok(());
        }
        let mut sets = self.sets.clone();
        sets[primitive].count = count;
        sets[primitive].epoch = tick();
        for k in primitive + 1..sets.len() {
            if !sets[k].members.is_empty() {
                (sets[k].count, sets[k].epoch) = united(&sets, &sets[k].members)?;
            }
        }
        self.sets = sets;
        Ok(())
    }

    /// Fails if data was assigned before its primitive's count last changed.
    pub fn check_data(&self, data: usize) -> Result<()> {
        let Data { name, primitive, epoch, .. } = &self.data[data];
        let Set { name: set, count, epoch: current, .. } = &self.sets[*primitive];
        if epoch != current && *count > 0 {
            fail!(
                Signature,
                "the count of {set} has changed, to {count}. Assign its attribute '{name}' again."
            );
        }
        Ok(())
    }

    /// Fails if a connection no longer fits the counts at its ends.
    pub fn check_link(&self, link: usize) -> Result<()> {
        let Link { from, to, rows, epoch, .. } = &self.links[link];
        let Set { name: from, count, epoch: current, .. } = &self.sets[*from];
        let Set { name: to, count: reach, .. } = &self.sets[*to];
        if *count > 0 && epoch != current {
            fail!(
                Signature,
                "the count of {from} has changed, to {count}. Update its connection to {to} again."
            );
        }
        if *count > 0 && rows.bound > *reach {
            let index = rows.bound - 1;
            fail!(
                Index,
                "the connection from {from} has the index {index}, but {to} now has {reach} instances. Update it."
            );
        }
        Ok(())
    }
}

/// The count and the epoch of a union.
pub(crate) fn united(sets: &[Set], members: &[usize]) -> Result<(usize, u64)> {
    let count = members.iter().map(|&member| sets[member].count).sum();
    if count > MAX_COUNT {
        fail!(Limit, "a union may have up to {MAX_COUNT} instances, not {count}");
    }
    Ok((count, members.iter().map(|&member| sets[member].epoch).max().unwrap_or(0)))
}
