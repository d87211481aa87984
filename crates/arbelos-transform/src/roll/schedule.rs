//! An order for a function's nodes in which bundles of one width come together, as loops.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use arbelos_ir::{Function, Id, Node};
use rustc_hash::FxHashSet;

use super::matching::{Bundle, ZERO};

pub(super) enum Event<'e> {
    Node(Id),
    Loop(Vec<&'e Bundle>),
}

struct Scheduler<'s> {
    bundles: &'s [Bundle],
    /// The bundle that computes each node.
    owners: Vec<Option<usize>>,
    /// For each node, the nodes that wait for it, and how many it waits for.
    followers: Vec<Vec<Id>>,
    waits: Vec<u32>,
    /// For each node, the bundles that pass it on, and for each bundle the lanes that are not ready.
    passers: Vec<Vec<usize>>,
    waiting_lanes: Vec<usize>,
    /// The nodes that are ready, by themselves or as lanes, and the bundles by their widths.
    nodes: BinaryHeap<Reverse<Id>>,
    lanes: BTreeSet<Id>,
    ready: BTreeSet<(usize, Id, usize)>,
}

pub(super) fn schedule<'b>(f: &Function, bundles: &'b [Bundle]) -> Vec<Event<'b>> {
    let mut this = Scheduler {
        bundles,
        owners: vec![None; f.node_count()],
        followers: vec![Vec::new(); f.node_count()],
        waits: vec![0; f.node_count()],
        passers: vec![Vec::new(); f.node_count()],
        waiting_lanes: bundles.iter().map(|bundle| bundle.nodes.len()).collect(),
        nodes: BinaryHeap::new(),
        lanes: BTreeSet::new(),
        ready: BTreeSet::new(),
    };
    for (number, bundle) in bundles.iter().enumerate() {
        bundle.own().for_each(|(_, id)| this.owners[id] = Some(number));
        for id in bundle.nodes.iter().filter(|&id| this.owners[id] != Some(number)) {
            this.passers[id].push(number);
        }
    }
    // Checks, and reads and writes of arrays, keep their order.
    let mut previous = None;
    for id in f.ids() {
        let is_ordered = !matches!(f.node(id), Node::Op(..) | Node::Const(..));
        let before = if is_ordered { previous.replace(id) } else { None };
        for earlier in f.operands(id).iter().chain(&before) {
            this.followers[earlier].push(id);
            this.waits[id] += 1;
        }
        if this.waits[id] == 0 {
            this.nodes.push(Reverse(id));
        }
    }
    let mut events = Vec::new();
    loop {
        if let Some(Reverse(id)) = this.nodes.pop() {
            events.push(Event::Node(id));
            this.finish(id);
        } else if let Some(&(width, ..)) = this.ready.first() {
            // Narrow loops come first, since a derivative fills in as it goes.
            events.push(Event::Loop(this.body(width)));
        } else if let Some(&lane) = this.lanes.first() {
            this.dissolve(lane);
        } else {
            return events;
        }
    }
}

impl<'s> Scheduler<'s> {
    /// Takes the bundles of this width that one loop can compute.
    fn body(&mut self, width: usize) -> Vec<&'s Bundle> {
        let (mut body, mut later) = (Vec::new(), Vec::new());
        let (mut vectors, mut nodes) = (FxHashSet::default(), FxHashSet::default());
        let own = (width, Id(0), 0)..(width, ZERO, 0);
        while let Some(&entry) = self.ready.range(own.clone()).next() {
            self.ready.remove(&entry);
            let bundle = &self.bundles[entry.2];
            let is_at_hand = |operand: &Vec<Id>| {
                vectors.contains(operand) || operand.iter().all(|id| !nodes.contains(id))
            };
            if !bundle.operands.iter().all(is_at_hand) {
                later.push(entry);
                continue;
            }
            body.push(bundle);
            vectors.insert(&bundle.nodes);
            for (_, id) in bundle.own() {
                nodes.insert(id);
                self.lanes.remove(&id);
                self.finish(id);
            }
        }
        self.ready.extend(later);
        body
    }

    /// Gives up the bundle of a lane that is ready, since some of its other lanes wait for that one.
    fn dissolve(&mut self, lane: Id) {
        let number = self.owners[lane].expect("a lane has a bundle");
        self.waiting_lanes[number] = usize::MAX;
        for (_, id) in self.bundles[number].own() {
            self.owners[id] = None;
            self.nodes.extend(self.lanes.take(&id).map(Reverse));
        }
    }

    fn finish(&mut self, id: Id) {
        std::mem::take(&mut self.passers[id])
            .into_iter()
            .for_each(|bundle| self.count_lane(bundle));
        for follower in std::mem::take(&mut self.followers[id]) {
            self.waits[follower] -= 1;
            match self.owners[follower] {
                _ if self.waits[follower] > 0 => {}
                None => self.nodes.push(Reverse(follower)),
                Some(bundle) => {
                    self.lanes.insert(follower);
                    self.count_lane(bundle);
                }
            }
        }
    }

    fn count_lane(&mut self, bundle: usize) {
        self.waiting_lanes[bundle] -= 1;
        if self.waiting_lanes[bundle] == 0 {
            let nodes = &self.bundles[bundle].nodes;
            self.ready.insert((nodes.len(), nodes[0], bundle));
        }
    }
}
