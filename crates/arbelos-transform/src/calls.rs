//! Batching: independent calls of one function, as a Python loop makes them, become one map.

use std::collections::BTreeMap;
use std::sync::Arc;

use arbelos_ir::{Builder, Element, Function, Id, Node, Scope, Step, StepKind, Write};
use rustc_hash::FxHashMap;

use crate::rewrite::Copier;

/// A batch has at least this many calls, with this much work in all.
const MIN_CALLS: usize = 8;
const MIN_WORK: f64 = 1000.0;
/// In a program up to this size, calls are looked for behind any few others.
const SMALL: u64 = 200_000;

fn callee(step: &Step) -> Option<&Arc<Function>> {
    matches!(step.kind, StepKind::Call).then(|| &step.bodies[0])
}

fn sites(f: &Function) -> FxHashMap<*const Function, usize> {
    let mut sites = FxHashMap::default();
    for body in f.steps().filter_map(|(step, _)| callee(step)) {
        *sites.entry(Arc::as_ptr(body)).or_insert(0) += 1;
    }
    sites
}

/// Adds `f(args)` to `b`, with the rare calls inlined that may hide frequent ones.
fn open(b: &Builder, f: &Function, args: &[Id], max_sites: usize) -> Vec<Id> {
    let sites = sites(f);
    let is_rare = |body: &&Arc<Function>| sites[&Arc::as_ptr(body)] <= max_sites;
    b.inline_with(f, args, |step, operands| match callee(step).filter(is_rare) {
        Some(body) if body.cost().depth > 0 => open(b, body, operands, max_sites),
        _ => b.step(step.clone(), operands),
    })
}

/// Whether `f` may call one function often enough.
fn has_repeated_calls(f: &Function) -> bool {
    let (mut pending, mut counts) = (vec![f], FxHashMap::default());
    while let Some(f) = pending.pop() {
        for body in f.steps().filter_map(|(step, _)| callee(step)) {
            let count = counts.entry(Arc::as_ptr(body)).or_insert(0);
            *count += 1;
            if *count == MIN_CALLS {
                return true;
            }
            pending.push(body);
        }
    }
    false
}

/// A function with the same results, to the bit.
pub fn batch(original: &Arc<Function>) -> Arc<Function> {
    if !has_repeated_calls(original) {
        return original.clone();
    }
    let (b, is_small) = (Builder::new(), original.cost().size <= SMALL);
    let max_sites = if is_small { MIN_CALLS - 1 } else { 1 };
    let f = b.finish(&open(&b, original, &b.params(original.params()), max_sites));

    // Calls with equally many others on the way to them do not depend on each other.
    let (sites, mut levels) = (sites(&f), Vec::<u32>::with_capacity(f.node_count()));
    let (mut numbers, mut groups) = (FxHashMap::default(), BTreeMap::<_, Vec<Id>>::new());
    for id in f.ids() {
        let level = f.operands(id).iter().map(|id| levels[id]).max().unwrap_or(0);
        let body = if let Node::Step(index) = f.node(id) { callee(f.step(index)) } else { None };
        let body =
            body.filter(|body| sites[&Arc::as_ptr(body)] >= MIN_CALLS && is_worth_a_map(body));
        if let Some(body) = body {
            let arrays: Vec<Id> =
                f.operands(id).iter().copied().filter(|&id| f.ty(id).is_array()).collect();
            let next = numbers.len();
            let number = *numbers.entry((Arc::as_ptr(body), arrays)).or_insert(next);
            groups.entry((level + 1, number)).or_default().push(id);
        }
        levels.push(level + u32::from(body.is_some()));
    }
    groups.retain(|_, calls| {
        calls.len() >= MIN_CALLS && calls.len() as f64 * f.work(calls[0]) >= MIN_WORK
    });
    if groups.is_empty() {
        return original.clone();
    }

    let b = Builder::new();
    let mut copier = Copier::new(&b, &f, &b.params(f.params()));
    let mut order: Vec<Id> = f.ids().collect();
    order.sort_by_key(|id| levels[id]);
    let mut is_batched = vec![false; f.node_count()];
    for id in order {
        while let Some(group) = groups.first_entry().filter(|group| group.key().0 <= levels[id]) {
            let calls = group.remove();
            calls.iter().for_each(|call| is_batched[call] = true);
            map_calls(&b, &f, &calls, &mut copier.values);
        }
        if !is_batched[id] {
            copier.copy(id);
        }
    }
    b.finish(&copier.results())
}

/// Whether a function returns scalars, and does more than it takes to pass them.
fn is_worth_a_map(body: &Function) -> bool {
    body.cost().work >= (body.params().len() + body.results().len()) as f64
        && body.results().iter().all(|&id| !body.ty(id).is_array())
}

/// Adds calls of `f` to `b` as a map, which has one array of operands and one of results for each
/// type. An operand's or a result's values lie side by side.
fn map_calls(b: &Builder, f: &Function, calls: &[Id], values: &mut [Id]) {
    let Node::Step(index) = f.node(calls[0]) else { unreachable!("a call is a step") };
    let (step, count) = (f.step(index), calls.len());
    let types = step.result_types();
    // The room that the results of each type take, and where each result's values start in that.
    let (mut lens, mut offsets) = ([0; 4], Vec::new());
    for ty in &types {
        offsets.push(lens[ty.element as usize]);
        lens[ty.element as usize] += count;
    }

    let scope = Scope::new(b);
    let at = scope.val(scope.bind(b.index(count).id));
    let mut results =
        Element::ALL.map(|element| scope.bind(b.zeros(element, lens[element as usize])));
    let mut packed: [Vec<Id>; 4] = Default::default();
    let mut place = |k: usize| {
        let column: Vec<Id> = calls.iter().map(|&call| values[f.operands(call)[k]]).collect();
        if column.iter().all(|&id| id == column[0]) {
            return Err(column[0]);
        }
        let element = b.ty(column[0]).element as usize;
        packed[element].extend(column);
        Ok((element, packed[element].len() - count))
    };
    let places: Vec<_> = (0..f.operands(calls[0]).len()).map(&mut place).collect();
    let packs = Element::ALL.map(|element| b.pack(element, &packed[element as usize]));
    let arg = |place| match place {
        Ok((element, offset)) => scope.load(scope.import(packs[element]), (at + offset as i64).id),
        Err(shared) => scope.import(shared),
    };
    let found = scope.step(step.clone(), &places.into_iter().map(arg).collect::<Vec<_>>());
    for ((value, ty), &offset) in found.into_iter().zip(&types).zip(&offsets) {
        let array = &mut results[ty.element as usize];
        *array = scope.write(Write::Put, *array, (at + offset as i64).id, value);
    }
    let arrays = scope.close(StepKind::Map(1), &results);
    for (instance, &call) in calls.iter().enumerate() {
        for (k, output) in f.outputs(call) {
            let position = b.index(offsets[k] + instance).id;
            values[output] = b.load(arrays[types[k].element as usize], position);
        }
    }
}
