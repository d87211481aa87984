//! Freeing what nothing can read any more, and working on a scene without changing it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use arbelos_ir::sync::lock;
use arbelos_ir::{Buffer, Element, Result};
use rustc_hash::FxHashSet;

use super::{Scene, Shared};
use crate::formula::state::{FREED, Rows, tick, united};
use crate::formula::{Formula, Meaning, Source, State, Symbols, WHOLE};

/// A collection waits for at least this many new bytes.
pub(super) const MIN_GARBAGE: usize = 1 << 20;

/// What can still be read.
#[derive(Default)]
struct Live {
    sources: FxHashSet<Source>,
    links: FxHashSet<usize>,
}

impl Live {
    fn add(&mut self, formula: &Formula) {
        self.sources.extend(&formula.sources);
        self.links.extend(&formula.links);
    }

    fn covers(&self, formula: &Formula) -> bool {
        formula.sources.iter().all(|source| self.sources.contains(source))
            && formula.links.iter().all(|link| self.links.contains(link))
    }

    /// What the energies, the arrays and the connections that exist lead to. Also the nodes visited.
    fn of(state: &State, symbols: &Symbols) -> Result<(Live, usize)> {
        let (mut live, domain) = (Live::default(), &state.sets[WHOLE].domain);
        state.energies.values().for_each(|energy| live.add(&energy.formula));
        live.links
            .extend((0..state.links.len()).filter(|&k| state.links[k].handle.strong_count() > 0));
        let (mut pending, mut seen) = (domain.held_nodes()?, FxHashSet::default());
        domain.read(|free| {
            while let Some(id) = pending.pop() {
                if !seen.insert(id) {
                    continue;
                }
                pending.extend(free.operands(id).iter());
                match symbols.meanings.get(&id) {
                    Some(&Meaning::Read(source, _)) => {
                        if let (true, Source::Sum(sum)) = (live.sources.insert(source), source) {
                            live.links.insert(state.sums[sum].link);
                            live.add(&state.sums[sum].summand);
                        }
                    }
                    Some(&Meaning::Join { link, node, .. }) => {
                        live.links.insert(link);
                        pending.push(node);
                    }
                    Some(Meaning::Union { nodes, .. }) => pending.extend(nodes),
                    None => {}
                }
            }
            Ok(())
        })?;
        Ok((live, seen.len() + state.data.len() + state.links.len()))
    }
}

/// Lets one thread at a time lend a state to a scene. That thread may do so again meanwhile.
#[derive(Default)]
pub(super) struct Turn {
    taken: Mutex<()>,
    holder: Mutex<Option<ThreadId>>,
}

impl State {
    /// Takes on what has been added to another state of the same scene, but for its energies.
    fn catch_up(&mut self, other: &State) {
        fn extend<T: Clone>(own: &mut Vec<T>, other: &[T]) {
            own.extend_from_slice(other.get(own.len()..).unwrap_or_default());
        }
        for set in other.sets.iter().skip(self.sets.len()) {
            let mut set = set.clone();
            if !set.members.is_empty() {
                (set.count, set.epoch) = united(&self.sets, &set.members).unwrap_or((0, tick()));
            }
            self.sets.push(set);
        }
        extend(&mut self.data, &other.data);
        extend(&mut self.links, &other.links);
        extend(&mut self.sums, &other.sums);
        self.energy_count = self.energy_count.max(other.energy_count);
    }
}

impl Scene {
    /// Notes that the scene is about to grow. Once enough has come in, it frees what is dead.
    pub(super) fn make_room(&self, bytes: usize) -> Result<()> {
        let left = self.0.allowance.load(Relaxed);
        if bytes < left {
            self.0.allowance.store(left - bytes, Relaxed);
            return Ok(());
        }
        let symbols = lock(&self.0.symbols);
        let live = self.change(|state| {
            let ((live, visited), mut kept) = (Live::of(state, &symbols)?, 0);
            for (k, data) in state.data.iter_mut().enumerate().filter(|each| each.1.epoch != FREED)
            {
                if live.sources.contains(&Source::Data(k)) {
                    kept += 8 * state.sets[data.primitive].count * data.symbols.len();
                } else {
                    (data.values, data.epoch) = (Buffer::filled(Element::F64, 0, 0)?.into(), FREED);
                }
            }
            for (_, link) in
                state.links.iter_mut().enumerate().filter(|k| !live.links.contains(&k.0))
            {
                (link.rows, link.epoch) = (Arc::new(Rows::default()), FREED);
            }
            let sums = state.sums.iter().enumerate();
            let dead = sums.filter(|each| !live.sources.contains(&Source::Sum(each.0)));
            dead.for_each(|(_, sum)| sum.summand.forget_groups());
            self.0.allowance.store(MIN_GARBAGE.max(kept / 4).max(64 * visited), Relaxed);
            Ok(live)
        })?;
        lock(&self.0.formulas).retain(|_, formula| live.covers(formula));
        Ok(())
    }

    /// A scene with this state and no attributes, whose changes concern no other.
    pub(crate) fn fork(&self, state: Arc<State>) -> Scene {
        Scene(Arc::new(Shared::new(self.backend(), state)))
    }

    pub(crate) fn set_state(&self, state: Arc<State>) {
        *lock(&self.0.state) = state;
    }

    /// Runs `job` while this scene shows the state of its `fork`, which gets the changes.
    pub(crate) fn lend<T>(&self, fork: &Scene, job: impl FnOnce() -> T) -> T {
        let (Turn { taken, holder }, this) = (&self.0.turn, Some(thread::current().id()));
        let is_nested = *lock(holder) == this;
        let _turn = (!is_nested).then(|| lock(taken));
        let swap = || {
            let (mut own, mut other) = (lock(&self.0.state), lock(&fork.0.state));
            Arc::make_mut(&mut other).catch_up(&own);
            std::mem::swap(&mut *own, &mut *other);
        };
        let before = std::mem::replace(&mut *lock(holder), this);
        swap();
        let outcome = job();
        swap();
        *lock(holder) = before;
        outcome
    }
}
