//! Choosing the bundles. A *region* grows from products that share a factor, through operands and
//! readers, for as long as its lanes stay alike. The regions that save the most are taken first.

use std::collections::{BTreeMap, BinaryHeap};

use arbelos_ir::{Element, Function, Id, Op, interrupt};
use rustc_hash::{FxHashMap, FxHashSet};

use super::matching::{Bundle, Matcher, ZERO};
use super::savings;

/// The fewest operations that a region must save.
const MIN_SAVED: i64 = 8;
const MAX_LANES: usize = 256;
/// The search ends after this many steps for each node, which bounds the time of an export.
const STEPS_PER_NODE: usize = 200;

struct Search<'s> {
    matcher: Matcher<'s>,
    taken: Vec<Bundle>,
    /// The nodes of those bundles.
    is_taken: Vec<bool>,
    steps_left: usize,
}

pub(super) fn bundles(f: &Function, element: Element) -> Vec<Bundle> {
    let mut search = Search {
        matcher: Matcher::new(f, element),
        taken: Vec::new(),
        is_taken: vec![false; f.node_count()],
        steps_left: STEPS_PER_NODE * f.node_count(),
    };
    while search.round() {}
    search.taken
}

impl Search<'_> {
    /// Takes regions from the seeds that there are now, and tells whether it found any.
    fn round(&mut self) -> bool {
        let (mut covered, mut queue) = (FxHashSet::default(), BinaryHeap::new());
        for seed in self.seeds() {
            if !covered.contains(&seed) {
                let region = self.grown(&seed);
                queue.push((self.saved(&region), seed));
                covered.extend(region.into_iter().map(|bundle| bundle.nodes));
            }
        }
        let before = self.taken.len();
        while let Some((MIN_SAVED.., seed)) = queue.pop().filter(|_| interrupt::check().is_ok()) {
            let region = self.grown(&seed);
            let region = self.independent(region);
            let region = self.trimmed(region);
            let saved = self.saved(&region);
            if saved < queue.peek().map_or(0, |next| next.0).max(MIN_SAVED) {
                queue.push((saved, seed));
                continue;
            }
            for bundle in region {
                for (_, id) in bundle.own() {
                    (self.matcher.is_free[id], self.is_taken[id]) = (false, true);
                }
                self.matcher.vectors.extend(bundle.vectors().chain([&bundle.nodes]).cloned());
                self.taken.push(bundle);
            }
        }
        self.taken.len() > before
    }

    /// Lists of products by one factor, the latest first. A factor may serve several vectors, so
    /// those products are also parted by their other factors, and by the gaps between them.
    fn seeds(&self) -> Vec<Vec<Id>> {
        let (matcher, f, mut seeds) = (&self.matcher, self.matcher.f, Vec::new());
        for factor in f.ids() {
            let mut all = matcher.users[factor].clone();
            all.retain(|&id| matcher.op(id) == Some(Op::Mul));
            all.dedup();
            let mut by_key = BTreeMap::<_, Vec<Id>>::new();
            for &id in &all {
                let other = f.operands(id)[usize::from(f.operands(id)[0] == factor)];
                for key in matcher.keys[other].map_or(vec![None], |keys| keys.map(Some).to_vec()) {
                    by_key.entry(key).or_default().push(id);
                }
            }
            let mut gaps: Vec<u32> = all.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
            gaps.sort_unstable();
            let near = gaps.get(gaps.len() / 2).map_or(0, |median| 3 * median);
            seeds.extend(all.chunk_by(|a, b| b.0 - a.0 <= near).map(<[Id]>::to_vec));
            seeds.extend(by_key.into_values().chain([all]));
        }
        seeds.iter_mut().for_each(Vec::dedup);
        seeds.retain(|seed| (2..=MAX_LANES).contains(&seed.len()));
        seeds.sort_unstable_by(|a, b| b.cmp(a));
        seeds.dedup();
        seeds
    }

    fn grown(&mut self, seed: &[Id]) -> Vec<Bundle> {
        let (mut region, mut seen, mut edge) = (Vec::<Bundle>::new(), Vec::new(), Vec::new());
        let (mut pending, mut climbed, mut is_retried) = (vec![seed.to_vec()], 0, false);
        let mut defined = FxHashSet::default();
        while self.steps_left > 0 {
            let (nodes, is_operand) = match pending.pop() {
                Some(nodes) => (nodes, true),
                None => match self.next_readers(&region, &mut climbed) {
                    Some(nodes) => (nodes, false),
                    // The vectors that have been found since may settle what was in doubt.
                    None if !std::mem::replace(&mut is_retried, true) => {
                        pending = std::mem::take(&mut edge);
                        continue;
                    }
                    None => break,
                },
            };
            if defined.contains(&nodes) {
                continue;
            }
            self.steps_left = self.steps_left.saturating_sub(nodes.len());
            let are_distinct =
                FxHashSet::from_iter(nodes.iter().filter(|&&id| id < ZERO)).len() == nodes.len();
            let Some(bundle) = self.matcher.bundle(&nodes).filter(|_| are_distinct) else {
                // Readers that make no bundle are not tried again.
                climbed += usize::from(!is_operand);
                edge.extend(is_operand.then_some(nodes));
                continue;
            };
            bundle.own().for_each(|(_, id)| self.matcher.is_free[id] = false);
            for vector in bundle.vectors().chain([&nodes]) {
                seen.extend(self.matcher.vectors.insert(vector.clone()).then(|| vector.clone()));
            }
            pending.extend(bundle.vectors().cloned());
            defined.insert(nodes);
            region.push(bundle);
        }
        region.iter().flat_map(Bundle::own).for_each(|(_, id)| self.matcher.is_free[id] = true);
        seen.iter().for_each(|vector| _ = self.matcher.vectors.remove(vector));
        region
    }

    /// The next list of like readers of a vector in the region. `climbed` counts the places that
    /// have been tried, of which each bundle has `PLACES`.
    fn next_readers(&self, region: &[Bundle], climbed: &mut usize) -> Option<Vec<Id>> {
        const PLACES: usize = 64;
        loop {
            let nodes = &region.get(*climbed / PLACES)?.nodes;
            match self.matcher.users[nodes[0]].get(*climbed % PLACES) {
                None => *climbed = (*climbed + 1).next_multiple_of(PLACES),
                Some(&first) => match self.matcher.readers(nodes, first) {
                    None => *climbed += 1,
                    found => return found,
                },
            }
        }
    }

    /// The bundles in which no lane depends on another lane of the region.
    fn independent(&mut self, mut region: Vec<Bundle>) -> Vec<Bundle> {
        const NONE: usize = usize::MAX;
        const SEVERAL: usize = usize::MAX - 1;
        let f = self.matcher.f;
        let mut lanes = vec![NONE; f.node_count()];
        region.iter().flat_map(Bundle::own).for_each(|(lane, id)| lanes[id] = lane);
        let first = region.iter().flat_map(Bundle::own).map(|(_, id)| id.index()).min();
        let last = region.iter().flat_map(|bundle| &bundle.nodes).map(|id| id.index()).max();
        let between = first.unwrap_or(0)..last.map_or(0, |last| last + 1);
        self.steps_left = self.steps_left.saturating_sub(between.len() / 16);
        for id in between.map(|position| Id(position as u32)) {
            for operand in f.operands(id) {
                lanes[id] = match (lanes[id], lanes[operand]) {
                    (NONE, lane) | (lane, NONE) => lane,
                    (own, other) => [SEVERAL, own][usize::from(own == other)],
                };
            }
        }
        let is_apart = |(lane, id): (usize, &Id)| [lane, NONE].contains(&lanes[id]);
        region.retain(|bundle| bundle.nodes.iter().enumerate().all(is_apart));
        region
    }

    /// The region without the bundles at its edge whose values cost more to move than to compute.
    fn trimmed(&self, region: Vec<Bundle>) -> Vec<Bundle> {
        let Matcher { vectors, users, .. } = &self.matcher;
        let mut own: FxHashSet<Id> = region.iter().flat_map(Bundle::own).map(|x| x.1).collect();
        let mut made: FxHashSet<&Vec<Id>> = region.iter().map(|bundle| &bundle.nodes).collect();
        let mut reads = FxHashMap::<&Vec<Id>, usize>::default();
        region.iter().flat_map(Bundle::vectors).for_each(|x| *reads.entry(x).or_default() += 1);
        let mut pending: Vec<&Bundle> = region.iter().collect();
        loop {
            let before = pending.len();
            pending.retain(|bundle| {
                let is_scalar = |user: &Id| !self.is_taken[user] && !own.contains(user);
                let is_read = |id: &Id| *id < ZERO && users[id].iter().any(is_scalar);
                let gather = |x: &Vec<Id>| if vectors.contains(x) { 1 } else { 1 + x.len() };
                let mut spared = bundle.own().filter(|(_, id)| is_read(id)).count();
                let is_used = reads.get(&bundle.nodes).is_some_and(|&count| count > 0);
                let mut added = if is_used { gather(&bundle.nodes) } else { 0 };
                for operand in bundle.vectors() {
                    match made.contains(operand) {
                        true => added += operand.iter().filter(|id| !is_read(id)).count(),
                        false if reads[operand] == 1 => spared += gather(operand),
                        false => {}
                    }
                }
                let is_kept = spared < added + bundle.own().count();
                if !is_kept {
                    made.remove(&bundle.nodes);
                    bundle.own().for_each(|(_, id)| _ = own.remove(&id));
                    bundle.vectors().for_each(|x| *reads.entry(x).or_default() -= 1);
                }
                is_kept
            });
            if pending.len() == before {
                break;
            }
        }
        let are_kept: Vec<bool> = region.iter().map(|x| made.contains(&x.nodes)).collect();
        region.into_iter().zip(are_kept).filter(|each| each.1).map(|each| each.0).collect()
    }

    fn saved(&self, region: &[Bundle]) -> i64 {
        let Matcher { vectors, users, .. } = &self.matcher;
        let own: FxHashSet<Id> = region.iter().flat_map(Bundle::own).map(|(_, id)| id).collect();
        let is_scalar = |user: &Id| !self.is_taken[user] && !own.contains(user);
        let body: Vec<&Bundle> = region.iter().collect();
        savings(&body, |vector| vectors.contains(vector), |id| users[id].iter().any(is_scalar))
    }
}
