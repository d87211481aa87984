//! Energies that read the targets through sums of varying arity.
//!
//! No one kernel fits their instances. Each formula in the chain has its local derivatives tabulated
//! by a kernel (`level`), and those are combined instance by instance (`rule`).

mod device;
mod level;
mod number;
mod rule;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use arbelos_ir::{Poll, Result, fail};
use arbelos_sparse::Lists;
use arbelos_sparse::block::{BlockPattern, Couplings, Slots, check_size};

use super::strip::Strip;
use super::unknowns::{Target, Unknowns};
use super::{Culprit, NonFinite};
use crate::Projection;
use crate::formula::{Formula, Run};
use crate::scene::{Source, State};
use level::Level;
use number::Number;
use rule::{Piece, Sparse};

/// An instance with up to this many unknowns is projected as a whole, and a larger one piece by piece.
const MAX_MERGED: usize = 96;
/// The most unknowns that one piece may couple, each to each.
const MAX_COUPLED: usize = 4096;

pub(super) struct Chain {
    energy: Level,
    sums: BTreeMap<usize, Level>,
    touched: Vec<u32>,
    cliques: Lists,
    /// The first and the last row of each instance: as blocks, and then as slots.
    spans: Vec<Option<[u32; 2]>>,
    /// With a projection, and without.
    on_device: [OnceLock<device::Recording>; 2],
}

pub(super) struct Rule<'r> {
    chain: &'r Chain,
    inner: rule::Rule<'r, f64>,
    projection: Projection,
}

fn is_active(state: &State, targets: &[Target], source: Source) -> bool {
    match source {
        Source::Data(data) => targets.iter().any(|target| target.data == data),
        Source::Sum(sum) => {
            let (sum, is_target) = (&state.sums[sum], |target: &Target| Source::Data(target.data));
            sum.is_float
                && targets.iter().any(|target| sum.summand.sources.contains(&is_target(target)))
        }
    }
}

/// The positions that these pieces couple.
fn support<N>(pieces: &[Piece<N>]) -> Vec<u32> {
    let terms = pieces.iter().flat_map(|piece| piece.rows.iter().flatten());
    let mut positions: Vec<u32> = terms.map(|term| term.0).collect();
    positions.sort_unstable();
    positions.dedup();
    positions
}

/// The pieces that are projected together.
fn bundles<N>(pieces: &mut [Piece<N>]) -> impl Iterator<Item = &mut [Piece<N>]> {
    let is_small = pieces.len() > 1 && support(pieces).len() <= MAX_MERGED;
    pieces.chunks_mut(if is_small { pieces.len() } else { 1 })
}

/// The projected sum of these pieces, over their support.
fn dense<N: Number>(
    pieces: &mut [Piece<N>],
    support: &[u32],
    projection: Projection,
) -> Result<Vec<N>> {
    if let [only] = pieces {
        N::project(&mut only.curvature, only.rows.len(), projection)?;
    }
    let n = support.len();
    let (mut matrix, mut product) = (vec![N::from(0.0); n * n], vec![N::from(0.0); n]);
    for Piece { curvature, rows } in pieces.iter_mut() {
        rows.iter_mut()
            .flatten()
            .for_each(|term| term.0 = support.partition_point(|&k| k < term.0) as u32);
        for (left, line) in rows.iter().zip(curvature.chunks(rows.len())) {
            product.fill(0.0.into());
            for (right, &entry) in rows.iter().zip(line) {
                right.iter().for_each(|&(j, x)| product[j as usize] += entry.times(x));
            }
            for &(i, x) in left.iter().filter(|term| !term.1.is_zero()) {
                let upper = matrix[i as usize * n..][..n].iter_mut().zip(&product).skip(i as usize);
                upper.for_each(|(entry, &y)| *entry += x.times(y));
            }
        }
    }
    (0..n).for_each(|i| (0..i).for_each(|j| matrix[i * n + j] = matrix[j * n + i]));
    if pieces.len() > 1 {
        N::project(&mut matrix, n, projection)?;
    }
    Ok(matrix)
}

/// Hands `add` an instance's numbers with their slots. It says whether it wants the rest of that row.
fn scatter<N: Number>(
    (structure, projection): (&BlockPattern, Projection),
    gradient: Sparse<N>,
    mut pieces: Vec<Piece<N>>,
    mut add: impl FnMut(u32, N) -> bool,
) -> Result<()> {
    let row_of = |position: u32| &structure.rows[structure.row_at(position as usize)];
    for (position, slope) in gradient {
        let row = row_of(position);
        add(row.slot + (position - row.start), slope);
    }
    for bundle in bundles(&mut pieces) {
        let support = support(bundle);
        let matrix = dense(bundle, &support, projection)?;
        for (&i, line) in support.iter().zip(matrix.chunks(support.len().max(1))) {
            let (row, mut end) = (row_of(i), 0);
            let mut block = row.blocks().start;
            for (&j, &entry) in support.iter().zip(line).filter(|each| *each.0 >= row.start) {
                if j >= end {
                    block = structure.find(row, j);
                    end = structure.columns[block] + u32::from(structure.widths[block]);
                }
                let within = (i - row.start) * u32::from(structure.widths[block]) + j
                    - structure.columns[block];
                if !add(structure.slots[block] + within, entry) {
                    break;
                }
            }
        }
    }
    Ok(())
}

impl Chain {
    /// `None` if the formula reads none of `targets` through a sum.
    pub fn new(run: &Run, formula: &Arc<Formula>, targets: &[Target]) -> Result<Option<Chain>> {
        let (is_active, mut sums) =
            (|source| is_active(run.state, targets, source), BTreeMap::new());
        for &source in formula.sources.iter().filter(|&&source| is_active(source)) {
            if let Source::Sum(sum) = source {
                sums.insert(sum, Level::new(run, &run.state.sums[sum].summand, is_active)?);
            }
        }
        if sums.is_empty() {
            return Ok(None);
        }
        let (touched, cliques, spans, on_device) = Default::default();
        Ok(Some(Chain {
            energy: Level::new(run, formula, is_active)?,
            sums,
            touched,
            cliques,
            spans,
            on_device,
        }))
    }

    pub fn len(&self) -> usize {
        self.energy.len()
    }

    /// The machine operations in an assembly, roughly.
    pub fn work(&self) -> f64 {
        self.cliques.iter().map(|clique| 100.0 * clique.len().pow(2) as f64).sum()
    }

    /// Finds the blocks.
    pub fn place(&mut self, run: &Run, unknowns: &Unknowns, name: &str, poll: Poll) -> Result<()> {
        let rule = rule::Rule::<f64>::new(self, (run, unknowns), |_| Ok(Vec::new()), poll)?;
        let (mut touched, mut cliques, mut spans) = (Vec::new(), Lists::default(), Vec::new());
        let mut entries = 0;
        for instance in 0..self.len() {
            poll()?;
            let (_, gradient, mut pieces) = rule.expand(instance);
            touched.extend(gradient.iter().map(|term| term.0));
            let mut blocks: Vec<u32> =
                gradient.iter().map(|term| unknowns.block_of(term.0)).collect();
            blocks.dedup();
            blocks.iter().for_each(|&block| cliques.push([block]));
            for bundle in bundles(&mut pieces) {
                let mut coupled = support(bundle);
                if coupled.len() > MAX_COUPLED {
                    fail!(
                        Limit,
                        "instance {instance} of the energy {name} couples {} unknowns each to each, \
                         and may couple {MAX_COUPLED}.\n\
                         Sum over fewer instances, or make the energy linear in the sum.",
                        coupled.len()
                    );
                }
                entries += coupled.len().pow(2) / 2;
                check_size(entries)?;
                coupled.iter_mut().for_each(|position| *position = unknowns.block_of(*position));
                coupled.dedup();
                blocks.extend(coupled.first().into_iter().chain(coupled.last()));
                cliques.push(coupled);
            }
            spans.push(blocks.iter().min().zip(blocks.iter().max()).map(|(&a, &b)| [a, b]));
        }
        touched.sort_unstable();
        touched.dedup();
        (self.touched, self.cliques, self.spans) = (touched, cliques, spans);
        Ok(())
    }

    pub fn bind(&mut self, found: &Slots) {
        self.spans.iter_mut().flatten().flatten().for_each(|end| *end = found.of_row(*end)[0]);
    }

    pub fn mark_touched(&self, is_touched: &mut [bool]) {
        self.touched.iter().for_each(|&position| is_touched[position as usize] = true);
    }

    /// Tabulates the local derivatives.
    pub fn rule<'r>(
        &'r self,
        on: (&'r Run, &'r Unknowns),
        projection: Projection,
        poll: Poll,
    ) -> Result<Rule<'r>> {
        Ok(Rule {
            chain: self,
            inner: rule::Rule::new(self, on, |level| level.tabulate(on.0, poll), poll)?,
            projection,
        })
    }
}

impl Rule<'_> {
    /// Adds what falls in a strip, and says whether those instances' energies are finite.
    pub fn add(&self, strip: &mut Strip, poll: Poll) -> Result<bool> {
        let (structure, mut is_finite) = (strip.pattern, true);
        strip.clear_through(u32::MAX);
        for (instance, span) in self.chain.spans.iter().enumerate() {
            if !span.is_some_and(|span| strip.meets(span)) {
                continue;
            }
            poll()?;
            let (energy, gradient, pieces) = self.inner.expand(instance);
            is_finite &= energy.is_finite();
            scatter((structure, self.projection), gradient, pieces, |slot, number| {
                strip.get(slot, 1).map(|own| own[0] += number).is_some()
            })?;
        }
        Ok(is_finite)
    }

    /// The first instance with a result that is not finite.
    pub fn culprit(&self, poll: Poll) -> Result<Option<Culprit>> {
        let mut first = None;
        for instance in 0..self.chain.len() {
            poll()?;
            let (energy, gradient, mut pieces) = self.inner.expand(instance);
            let mut is_finite = true;
            for bundle in bundles(&mut pieces) {
                let support = support(bundle);
                is_finite &=
                    dense(bundle, &support, Projection::None)?.iter().all(|x| x.is_finite());
            }
            let has_slopes = gradient.iter().all(|term| term.1.is_finite());
            let parts = [
                (energy.is_finite(), NonFinite::Energy),
                (has_slopes, NonFinite::Gradient),
                (is_finite, NonFinite::Hessian),
            ];
            let flawed = parts.into_iter().filter(|part| !part.0).map(|part| (part.1, instance));
            first = flawed.chain(first).min();
        }
        Ok(first)
    }
}

impl Couplings for Chain {
    fn visit(&self, visit: &mut impl FnMut(u32, u32)) {
        for clique in self.cliques.iter() {
            (0..clique.len())
                .for_each(|k| clique[k..].iter().for_each(|&other| visit(clique[k], other)));
        }
    }
}
