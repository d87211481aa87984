//! Sums of products of partial derivatives, and the steps that add them into their slots.

use std::collections::BTreeMap;

use arbelos_ir::{Buffer, Builder, Element, Id, Scope, Val, Write};
use rustc_hash::FxHashMap;

use super::kernel::LocalJacobian;
use crate::derivative::term::{self, ABSENT, Presence, Term, accumulate, encode};

/// Sums may feed each other this deep.
const MAX_STAGES: usize = 64;
/// Up to this many sums of scalars are written out at once. More would grow with a map's extent.
const MAX_UNROLLED: usize = 4096;

/// Where numbers come from at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    One,
    Scalars,
    Kernel(u16),
    /// Sums of products of what the sources before it hold.
    Stage(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Factor {
    source: Source,
    position: u32,
}

const ONE: Factor = Factor { source: Source::One, position: 0 };

/// A partial derivative: a constant times one number from a source.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    scale: f64,
    factor: Factor,
}

impl Entry {
    pub const ONE: Entry = Entry::constant(1.0);

    pub const fn constant(scale: f64) -> Entry {
        Entry { scale, factor: ONE }
    }

    pub fn of_kernel(kernel: u16, position: usize) -> Entry {
        let factor = Factor { source: Source::Kernel(kernel), position: position as u32 };
        Entry { scale: 1.0, factor }
    }
}

/// A constant times two numbers, the later source first.
#[derive(Clone, Copy)]
pub(super) struct Weight {
    scale: f64,
    factors: [Factor; 2],
}

impl From<Entry> for Weight {
    fn from(Entry { scale, factor }: Entry) -> Weight {
        Weight { scale, factors: [factor, ONE] }
    }
}

impl Weight {
    pub fn constant(self) -> Option<f64> {
        (self.factors[0] == ONE).then_some(self.scale)
    }

    /// The product of a weight that [`Weights::sum`] gave, and so has one factor.
    pub fn times(self, entry: Entry) -> Weight {
        let (own, other) = (self.factors[0], entry.factor);
        Weight { scale: self.scale * entry.scale, factors: [own.max(other), own.min(other)] }
    }
}

#[derive(Default)]
struct Stage {
    len: u32,
    terms: Vec<(u32, Weight)>,
}

pub(super) struct Weights<'b> {
    b: &'b Builder,
    scalars: Vec<Term>,
    positions: FxHashMap<Term, u32>,
    pub kernels: Vec<LocalJacobian>,
    stages: Vec<Stage>,
    /// The sources that are in memory, with their absent elements marked.
    stored: BTreeMap<Source, Id>,
}

impl<'b> Weights<'b> {
    pub fn new(b: &'b Builder) -> Self {
        let (scalars, positions, kernels, stages, stored) = Default::default();
        Weights { b, scalars, positions, kernels, stages, stored }
    }

    pub fn scalar(&mut self, term: Term) -> Entry {
        if let Some(constant) = term.constant(self.b) {
            return Entry::constant(constant);
        }
        let position = *self.positions.entry(term).or_insert_with(|| {
            self.scalars.push(term.widened(self.b));
            self.scalars.len() as u32 - 1
        });
        Entry { scale: 1.0, factor: Factor { source: Source::Scalars, position } }
    }

    /// The sum of weights whose factors are all scalars.
    fn scalar_sum(&self, terms: impl Iterator<Item = Weight>) -> Option<Term> {
        let mut total = None;
        for Weight { scale, factors } in terms {
            let start = Some(Term::new(self.b.number(Element::F64, scale)));
            let times = |product: Option<Term>, factor: &Factor| {
                self.scalars[factor.position as usize].times(self.b, product?)
            };
            let product = factors.iter().filter(|&&factor| factor != ONE).fold(start, times);
            accumulate(self.b, &mut total, product);
        }
        total
    }

    /// The sum of some of the `fan_in` of weights on one vertex, as a weight with one factor.
    pub fn sum(
        &mut self,
        terms: impl ExactSizeIterator<Item = Weight> + Clone,
        fan_in: usize,
    ) -> Option<Weight> {
        let first = terms.clone().next()?;
        if terms.len() == 1 && first.factors[1] == ONE {
            return Some(first);
        }
        let depth = match terms.clone().map(|term| term.factors[0].source).max()? {
            Source::One => return Some(Entry::constant(terms.map(|term| term.scale).sum()).into()),
            Source::Scalars if fan_in <= MAX_UNROLLED.max(terms.len()) => {
                let sum = self.scalar_sum(terms);
                return Some(sum.map_or(Entry::constant(0.0), |sum| self.scalar(sum)).into());
            }
            Source::Stage(depth) => usize::from(depth) + 1,
            _ => 0,
        };
        (depth < MAX_STAGES).then_some(())?;
        self.stages.resize_with(self.stages.len().max(depth + 1), Stage::default);
        let Stage { len, terms: all } = &mut self.stages[depth];
        let factor = Factor { source: Source::Stage(depth as u16), position: *len };
        all.extend(terms.map(|term| (factor.position, term)));
        *len += 1;
        Some(Entry { scale: 1.0, factor }.into())
    }

    /// The array of `len` sums, from terms that are sorted by their slots.
    pub fn finish(mut self, len: usize, terms: Vec<(u32, Weight)>) -> Id {
        for (stage, depth) in std::mem::take(&mut self.stages).into_iter().zip(0..) {
            let sums = self.assemble(stage.len as usize, stage.terms, false);
            self.stored.insert(Source::Stage(depth), sums);
        }
        self.assemble(len, terms, true)
    }

    fn assemble(&mut self, len: usize, terms: Vec<(u32, Weight)>, is_last: bool) -> Id {
        let is_scalar = |term: &&(u32, Weight)| term.1.factors[0].source == Source::Scalars;
        let unrolls =
            terms.iter().filter(is_scalar).count() <= MAX_UNROLLED + 8 * self.scalars.len();
        let mut groups: BTreeMap<[Source; 2], Vec<(u32, Weight)>> = BTreeMap::new();
        let (mut constants, mut scalars) = (Vec::new(), Vec::new());
        for term in terms {
            match term.1.factors.map(|factor| factor.source) {
                [Source::One, _] => constants.push(term),
                [Source::Scalars, _] if unrolls => scalars.push(term),
                [first, second] => groups.entry([second, first]).or_default().push(term),
            }
        }
        let mut sums = self.start(len, &constants, &scalars, is_last);
        // Products go first. What they have stored is then read, and not computed again.
        for ([second, first], terms) in groups.into_iter().rev() {
            let fused = match (first, second) {
                (Source::Kernel(k), Source::One)
                    if is_last && !self.stored.contains_key(&first) =>
                {
                    let uses =
                        terms.iter().map(|(slot, w)| (w.factors[0].position, *slot, w.scale));
                    self.kernels[usize::from(k)].add_into(self.b, sums, uses)
                }
                _ => None,
            };
            sums = fused.unwrap_or_else(|| self.gather(sums, [first, second], &terms));
        }
        sums
    }

    /// An array that holds the constant and the scalar terms.
    fn start(
        &self,
        len: usize,
        constants: &[(u32, Weight)],
        scalars: &[(u32, Weight)],
        is_last: bool,
    ) -> Id {
        let (b, empty) = (self.b, if is_last { 0.0 } else { ABSENT });
        let mut numbers = vec![empty; len];
        constants.iter().for_each(|(slot, weight)| numbers[*slot as usize] += weight.scale);
        let sum = |same: &[(u32, Weight)]| {
            let term = self.scalar_sum(same.iter().map(|term| term.1))?;
            let value = match is_last {
                true => term::plain(b, Some(term), term.value),
                false => encode(b, Some(term), term.value, Presence::Sometimes),
            };
            Some((same[0].0 as usize, b.val(value)))
        };
        let sums: Vec<(usize, Val)> = scalars.chunk_by(|a, b| a.0 == b.0).filter_map(sum).collect();
        if len <= 4 * sums.len() + 16 {
            let mut all: Vec<Id> = numbers.iter().map(|&x| b.number(Element::F64, x)).collect();
            for (slot, sum) in sums {
                all[slot] = if numbers[slot] == 0.0 { sum } else { sum + numbers[slot] }.id;
            }
            return b.pack(Element::F64, &all);
        }
        let start = match constants {
            [] => b.fill(b.index(len).id, b.number(Element::F64, empty)),
            _ => b.table(Buffer::collect(Element::F64, numbers.into_iter().map(f64::to_bits))),
        };
        let add = |array, &(slot, sum): &(usize, Val)| {
            b.write(Write::Add, array, b.index(slot).id, sum.id)
        };
        sums.iter().fold(start, add)
    }

    /// An array that holds these numbers of a source, and their positions in it.
    fn store(&mut self, source: Source, mut positions: Vec<u32>) -> (Id, Vec<u32>) {
        let b = self.b;
        if let Source::Kernel(k) = source {
            self.stored.entry(source).or_insert_with(|| self.kernels[usize::from(k)].tabulate(b));
        }
        if let Some(&array) = self.stored.get(&source) {
            return (array, positions);
        }
        let (mut packed, mut places) = (Vec::new(), FxHashMap::default());
        for position in &mut positions {
            let term = self.scalars[*position as usize];
            *position = *places.entry(*position).or_insert_with(|| {
                packed.push(encode(b, Some(term), term.value, Presence::Sometimes));
                packed.len() as u32 - 1
            });
        }
        (b.pack(Element::F64, &packed), positions)
    }

    /// Adds terms with the same sources to `sums`, in one map.
    fn gather(&mut self, sums: Id, sources: [Source; 2], terms: &[(u32, Weight)]) -> Id {
        let positions = |k: usize| terms.iter().map(|term| term.1.factors[k].position).collect();
        let used = (0..2).filter(|&k| sources[k] != Source::One);
        let arrays: Vec<_> = used.map(|k| self.store(sources[k], positions(k))).collect();
        self.b.map(&[self.b.index(terms.len()).id], sums, |scope, index, sums| {
            let scale = number_at(scope, index[0], terms.iter().map(|term| term.1.scale).collect());
            let times = |product: Option<Term>, (array, positions): &(Id, Vec<u32>)| {
                let factor =
                    scope.load(scope.import(*array), index_at(scope, index[0], positions).id);
                Term::decode(scope, factor, Presence::Sometimes)?.times(scope, product?)
            };
            let product = arrays.iter().fold(Some(Term::new(scale.id)), times);
            let slots: Vec<u32> = terms.iter().map(|term| term.0).collect();
            let product = scale.with(encode(scope, product, scale.id, Presence::Sometimes));
            sums.write(Write::Add, index_at(scope, index[0], &slots), product)
        })
    }
}

/// `indices[at]`, as a formula if they are evenly spaced.
pub(super) fn index_at<'s>(scope: &'s Scope, at: Val<'s>, indices: &[u32]) -> Val<'s> {
    let mut steps = indices.windows(2).map(|pair| i64::from(pair[1]) - i64::from(pair[0]));
    let step = steps.next().unwrap_or(0);
    if steps.all(|other| other == step) {
        return at * step + i64::from(indices[0]);
    }
    let table = Buffer::collect(Element::I64, indices.iter().map(|&index| index.into()));
    scope.val(scope.table(table)).load(at)
}

/// `numbers[at]`, as a constant if they are equal.
pub(super) fn number_at<'s>(scope: &'s Scope, at: Val<'s>, numbers: Vec<f64>) -> Val<'s> {
    if numbers.iter().all(|&number| number == numbers[0]) {
        return scope.val(scope.number(Element::F64, numbers[0]));
    }
    let table = Buffer::collect(Element::F64, numbers.into_iter().map(f64::to_bits));
    scope.val(scope.table(table)).load(at)
}
