//! Finding the scalar nodes that make a product of dense matrices, or a row of one costly operation.

use arbelos_ir::{Element, Function, Id, Node, Op};
use rustc_hash::FxHashMap;

/// The least rows, columns and terms of a product.
const MIN_SIDE: usize = 4;
/// A product must have this many terms for each entry that is moved to memory or back.
const MIN_TERMS_PER_ENTRY: f64 = 2.25;
/// The shortest rows of elementary functions, and of quotients or roots, that repay those moves.
const MIN_ELEMENTARY: usize = 8;
const MIN_QUOTIENTS: usize = 24;

/// Nodes that are computed together, none of which depends on another.
pub(super) enum Group {
    /// The rows of the first factor, the columns of the second, and each node's place in the product.
    Product([Vec<Vec<Id>>; 2], Vec<(Id, usize)>),
    Row(Op, Vec<Id>),
}

/// The groups of `f`, each with the node before which it is needed.
pub(super) fn groups(f: &Function) -> Vec<(Id, Group)> {
    let chains = Chains::of(f);
    let (mut found, mut waiting, mut is_waiting) = (vec![], vec![], vec![false; f.node_count()]);
    for id in f.ids().chain([Id(u32::MAX)]) {
        let is_last = id.index() >= f.node_count();
        if !waiting.is_empty()
            && (is_last || f.operands(id).iter().any(|id| is_waiting[id.index()]))
        {
            if waiting.len() >= MIN_ELEMENTARY {
                found.extend(
                    rows(f, &waiting).chain(chains.products(&waiting)).map(|group| (id, group)),
                );
            }
            waiting.drain(..).for_each(|id: Id| is_waiting[id.index()] = false);
        }
        if !is_last && (least_row(f, id).is_some() || chains.ends_at(id)) {
            waiting.push(id);
            is_waiting[id.index()] = true;
        }
    }
    found
}

/// A costly operation, with how many like it make a row.
fn least_row(f: &Function, id: Id) -> Option<(Op, usize)> {
    match f.node(id) {
        Node::Op(op, _) if op.is_elementary() => Some((op, MIN_ELEMENTARY)),
        Node::Op(op @ (Op::Div | Op::Sqrt), _) if f.ty(id).element.is_float() => {
            Some((op, MIN_QUOTIENTS))
        }
        _ => None,
    }
}

/// Items by their keys, in the order in which the keys first come.
fn grouped<K: std::hash::Hash + Eq + Clone, T>(
    items: impl Iterator<Item = (K, T)>,
) -> Vec<(K, Vec<T>)> {
    let (mut numbers, mut groups) = (FxHashMap::default(), Vec::new());
    for (key, item) in items {
        let number = *numbers.entry(key.clone()).or_insert(groups.len());
        if number == groups.len() {
            groups.push((key, Vec::new()));
        }
        groups[number].1.push(item);
    }
    groups
}

fn rows(f: &Function, nodes: &[Id]) -> impl Iterator<Item = Group> {
    let key = |&id: &Id| Some(((least_row(f, id)?, f.ty(id).element), id));
    let row = |(((op, least), _), nodes): (((Op, usize), Element), Vec<Id>)| {
        (nodes.len() >= least).then_some(Group::Row(op, nodes))
    };
    grouped(nodes.iter().filter_map(key)).into_iter().filter_map(row)
}

/// The sums of products that are added up from left to right, and whose factors are much used.
struct Chains<'f> {
    f: &'f Function,
    /// For each node, the terms of the chain that it is, or zero once a longer one continues it.
    lens: Vec<u16>,
}

impl Chains<'_> {
    fn of(f: &Function) -> Chains<'_> {
        let (mut uses, mut lens) = (vec![0u8; f.node_count()], vec![0u16; f.node_count()]);
        for id in f.ids() {
            if let Node::Op(Op::Mul, x) = f.node(id) {
                x[..2].iter().for_each(|id| uses[id.index()] = uses[id.index()].saturating_add(1));
            }
        }
        let is_term = |id: Id| {
            let is_shared = |id: &Id| usize::from(uses[id.index()]) >= MIN_SIDE;
            matches!(f.node(id), Node::Op(Op::Mul, x) if x[..2].iter().all(is_shared))
        };
        for id in f.ids().filter(|&id| f.ty(id).element.is_float()) {
            let Node::Op(Op::Add, [a, b, _]) = f.node(id) else { continue };
            lens[id.index()] = match (is_term(a), is_term(b)) {
                (true, true) => 2,
                (false, false) => 0,
                (is_first, _) => {
                    match std::mem::take(&mut lens[[a, b][usize::from(is_first)].index()]) {
                        0 | u16::MAX => 0,
                        len => len + 1,
                    }
                }
            };
        }
        Chains { f, lens }
    }

    fn ends_at(&self, id: Id) -> bool {
        usize::from(self.lens[id.index()]) >= MIN_SIDE
    }

    /// The two factors of each term of a chain, in no particular order within a term.
    fn terms(&self, mut sum: Id) -> Vec<[Id; 2]> {
        let (f, mut terms) = (self.f, Vec::new());
        let factors = |id: Id| [0, 1].map(|k| f.operands(id)[k]);
        while let Node::Op(Op::Add, [a, b, _]) = f.node(sum) {
            let (rest, term) =
                if matches!(f.node(b), Node::Op(Op::Mul, _)) { (a, b) } else { (b, a) };
            terms.push(factors(term));
            sum = rest;
        }
        terms.push(factors(sum));
        terms.reverse();
        terms
    }

    /// The products among independent nodes. Each chain is a dot product of two vectors, and the
    /// vectors that meet the same others are the rows of one factor.
    fn products(&self, nodes: &[Id]) -> Vec<Group> {
        let chains: Vec<Id> = nodes.iter().copied().filter(|&id| self.ends_at(id)).collect();
        if chains.len() < MIN_SIDE * MIN_SIDE {
            return Vec::new();
        }
        let all: Vec<Vec<[Id; 2]>> = chains.iter().map(|&id| self.terms(id)).collect();
        // Two entries of one vector are together in many chains.
        let mut together = FxHashMap::<[Id; 2], u32>::default();
        for terms in &all {
            for (first, later) in
                terms[0].iter().flat_map(|x| terms[1..].as_flattened().iter().map(move |y| (x, y)))
            {
                *together.entry([*first, *later]).or_default() += 1;
            }
        }
        let (mut numbers, mut vectors) = (FxHashMap::<Vec<Id>, usize>::default(), Vec::new());
        let mut meetings = Vec::new();
        for (&chain, terms) in chains.iter().zip(&all) {
            let [p, q] = terms[0];
            let fit =
                |x: Id, y: Id| [[p, x], [q, y]].map(|pair| together[&pair]).iter().sum::<u32>();
            let sorted = |&[x, y]: &[Id; 2]| if fit(x, y) >= fit(y, x) { (x, y) } else { (y, x) };
            let pair: (Vec<Id>, Vec<Id>) =
                [(p, q)].into_iter().chain(terms[1..].iter().map(sorted)).unzip();
            let [u, v] = <[Vec<Id>; 2]>::from(pair).map(|vector| {
                *numbers.entry(vector).or_insert_with_key(|vector| {
                    vectors.push(vector.clone());
                    vectors.len() - 1
                })
            });
            meetings.push(([u, v], chain));
            meetings.extend((u != v).then_some(([v, u], chain)));
        }
        let partners = grouped(meetings.iter().map(|&([u, v], _)| (u, v)));
        let sorted = |(u, mut others): (usize, Vec<usize>)| {
            others.sort_unstable();
            (others, u)
        };
        let mut chain_of: FxHashMap<[usize; 2], Id> = meetings.iter().copied().collect();
        let mut products = Vec::new();
        for (mut columns, mut rows) in grouped(partners.into_iter().map(sorted)) {
            if rows.len().min(columns.len()) < MIN_SIDE {
                continue;
            }
            // Tracing went along the rows, in which later readers expect the entries too.
            if chain_of.get(&[rows[0], columns[1]]) > chain_of.get(&[rows[1], columns[0]]) {
                std::mem::swap(&mut rows, &mut columns);
            }
            let pairs = || rows.iter().flat_map(|&u| columns.iter().map(move |&v| [u, v]));
            let own =
                pairs().enumerate().filter_map(|(at, pair)| Some((*chain_of.get(&pair)?, at)));
            let own: Vec<(Id, usize)> = own.collect();
            let k = vectors[rows[0]].len();
            let moved = (rows.len() + columns.len()) * k + own.len();
            if (own.len() * k) as f64 >= MIN_TERMS_PER_ENTRY * moved as f64 {
                for [u, v] in pairs() {
                    chain_of.remove(&[u, v]);
                    chain_of.remove(&[v, u]);
                }
                let factors =
                    [&rows, &columns].map(|all| all.iter().map(|&u| vectors[u].clone()).collect());
                products.push(Group::Product(factors, own));
            }
        }
        products
    }
}
