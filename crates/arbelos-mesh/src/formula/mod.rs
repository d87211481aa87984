//! An attribute as plain functions of data, and running those on all instances.
//!
//! Following an attribute's symbols gives a tree of *places*: the instance itself, the instances
//! that it joins, the members of a union that those may be, and so on. Instances that reach the
//! same members form a *group*, for which the tree unfolds into one function.
//!
//! A formula reads a snapshot of its scene (`state`), and knows nothing of how that was made.

mod cached;
pub(crate) mod device;
mod directional;
mod groups;
mod mirrored;
mod run;
pub(crate) mod state;
mod symbols;
mod tiles;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use arbelos_ir::{Builder, Function, Id, Node, Result, fail};
use rustc_hash::FxHashMap;

pub(crate) use groups::Group;
pub(crate) use mirrored::MirroredBuffer;
pub(crate) use run::{Run, blame};
pub(crate) use state::{Source, State, WHOLE};
pub(crate) use symbols::{Meaning, Symbols};
pub(crate) use tiles::TileEvaluator;

/// The most places that one instance may reach.
const MAX_PLACES: usize = 1 << 16;
/// Sums of varying arity may nest this deep.
const MAX_SUM_DEPTH: usize = 64;

/// Where a parameter of a place's function comes from.
enum Input {
    Read(Source, usize),
    /// A result of this place.
    Joined(usize, usize),
    /// A result of the member that the instance is.
    Member(usize),
}

struct Place {
    function: Arc<Function>,
    inputs: Vec<Input>,
    /// The places beyond, each with its connection and slot.
    joins: Vec<(usize, usize, usize)>,
    /// If a union is looked into, the place of each member.
    members: Vec<usize>,
    primitive: usize,
}

/// Some scalars of each instance of a primitive, with all that has been compiled for them.
pub(crate) struct Formula {
    pub nodes: Vec<Id>,
    /// Each comes before those beyond it.
    places: Vec<Place>,
    /// What it reads, inside its sums too. A sum comes after those that it reads.
    pub sources: BTreeSet<Source>,
    pub links: BTreeSet<usize>,
    sets: BTreeSet<usize>,
    sum_depth: usize,
    cache: Mutex<groups::Cache>,
}

/// The nodes as a function of the symbols that they read, and those symbols.
pub(crate) fn extract(free: &Function, nodes: &[Id]) -> (Arc<Function>, Vec<Id>) {
    let (b, needed) = (Builder::new(), free.needed(nodes, |_| false));
    let is_symbol = |id: &Id| needed[id] && matches!(free.node(*id), Node::Param(_));
    let symbols: Vec<Id> = free.ids().filter(is_symbol).collect();
    let known = symbols.iter().map(|&id| (id, b.param(free.ty(id)))).collect();
    (b.finish(&b.splice(free, &known, nodes)), symbols)
}

impl Formula {
    pub fn new(state: &State, table: &Symbols, primitive: usize, nodes: &[Id]) -> Result<Formula> {
        let mut wanted = vec![(primitive, nodes.to_vec())];
        let (mut places, mut extracted) = (Vec::new(), FxHashMap::default());
        while let Some((primitive, nodes)) = wanted.get(places.len()).cloned() {
            if wanted.len() > MAX_PLACES {
                fail!(
                    Limit,
                    "one instance reaches more than {MAX_PLACES} others through joins and unions.\n\
                     Connect to what it needs directly, or use a sum with offsets."
                );
            }
            if !extracted.contains_key(&nodes) {
                let found = state.sets[primitive].domain.read(|free| Ok(extract(free, &nodes)))?;
                extracted.insert(nodes.clone(), found);
            }
            let (function, symbols) = &extracted[&nodes];
            let (mut inputs, mut joins, mut members) = (Vec::new(), Vec::new(), Vec::new());
            let mut beyond = FxHashMap::default();
            for symbol in symbols {
                inputs.push(match table.meanings.get(symbol) {
                    Some(&Meaning::Read(source, component)) => Input::Read(source, component),
                    Some(&Meaning::Join { link, slot, node }) => {
                        let place = *beyond.entry((link, slot)).or_insert_with(|| {
                            joins.push((wanted.len(), link, slot));
                            wanted.push((state.links[link].to, Vec::new()));
                            wanted.len() - 1
                        });
                        wanted[place].1.push(node);
                        Input::Joined(place, wanted[place].1.len() - 1)
                    }
                    Some(Meaning::Union { nodes, .. }) => {
                        if members.is_empty() {
                            members.extend(wanted.len()..wanted.len() + nodes.len());
                            let sets = &state.sets[primitive].members;
                            wanted.extend(sets.iter().map(|&set| (set, Vec::new())));
                        }
                        members.iter().zip(nodes).for_each(|(&k, &node)| wanted[k].1.push(node));
                        Input::Member(wanted[members[0]].1.len() - 1)
                    }
                    None => fail!(Trace, "an attribute reads a symbol that is not of its scene"),
                });
            }
            places.push(Place { function: function.clone(), inputs, joins, members, primitive });
        }
        Formula::over(state, nodes.to_vec(), places)
    }

    fn over(state: &State, nodes: Vec<Id>, places: Vec<Place>) -> Result<Formula> {
        let (mut sources, mut links, mut sets) =
            <(BTreeSet<_>, BTreeSet<_>, BTreeSet<_>)>::default();
        let mut sum_depth = 0;
        for place in &places {
            sets.insert(place.primitive);
            links.extend(place.joins.iter().map(|join| join.1));
            for input in &place.inputs {
                if let &Input::Read(source, _) = input
                    && sources.insert(source)
                    && let Source::Sum(sum) = source
                {
                    let (sum, summand) = (&state.sums[sum], &state.sums[sum].summand);
                    sources.extend(&summand.sources);
                    links.extend(summand.links.iter().chain([&sum.link]));
                    sets.extend(&summand.sets);
                    sum_depth = sum_depth.max(summand.sum_depth + 1);
                }
            }
        }
        if sum_depth > MAX_SUM_DEPTH {
            fail!(Limit, "sums of varying arity nest more than {MAX_SUM_DEPTH} deep");
        }
        Ok(Formula { nodes, places, sources, links, sets, sum_depth, cache: Mutex::default() })
    }

    pub fn primitive(&self) -> usize {
        self.places[0].primitive
    }

    /// The number of scalars.
    pub fn width(&self) -> usize {
        self.places[0].function.results().len()
    }

    /// Whether its instances, or those that they reach, can change.
    pub fn is_dynamic(&self, state: &State) -> bool {
        self.sets.iter().any(|&set| state.sets[set].is_dynamic)
    }

    /// The moment at which they last did.
    pub fn stamp(&self, state: &State) -> u64 {
        let revisions = self.links.iter().map(|&link| state.links[link].revision);
        revisions.chain(self.sets.iter().map(|&set| state.sets[set].epoch)).max().unwrap_or(0)
    }

    /// Fails if anything that it reads is stale. Otherwise every index that it follows is in range.
    pub fn check(&self, state: &State) -> Result<()> {
        self.links.iter().try_for_each(|&link| state.check_link(link))?;
        self.sources.iter().try_for_each(|source| match *source {
            Source::Data(data) => state.check_data(data),
            Source::Sum(_) => Ok(()),
        })
    }

    pub fn count(&self, state: &State) -> usize {
        state.sets[self.primitive()].count
    }
}
