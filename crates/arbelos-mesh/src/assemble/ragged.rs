//! Energies that read the targets through sums of varying arity, so that no one kernel fits them.
//!
//! Each component of each sum counts as one more variable. Kernels tabulate the local derivatives
//! of the energy and of each summand in those variables, and a [`Substitution`] eliminates them.
//! This runs on the host, row by row: a table of all its products would be far larger than the matrix.

use std::slice::ChunksMut;
use std::sync::Arc;

use arbelos_ir::{Poll, Result, fail};
use arbelos_sparse::block::{Couplings, SlotTable, check_size};
use arbelos_sparse::{Coefficient, Lists, QuadraticForm, Substitution, is_finite};

use super::strip::Strip;
use super::table::{Numbers, Tables};
use super::unknowns::{Target, Unknowns};
use super::{Culprit, NonFinite};
use crate::Projection;
use crate::formula::{Formula, Run, Source, State};

/// An instance with up to this many unknowns is projected as a whole, and a larger one form by form.
const MAX_MERGED: usize = 96;
/// The most unknowns that one form may couple, each to each.
const MAX_COUPLED: usize = 4096;

/// A sum that depends on the targets.
struct ActiveSum {
    number: usize,
    summand: Tables,
    /// The variable of its first component in its first row.
    first: u32,
}

pub(super) struct Ragged {
    energy: Tables,
    /// Each comes after those that it reads.
    sums: Vec<ActiveSum>,
    unknowns: u32,
    touched: Vec<u32>,
    cliques: Lists,
    /// The first and the last row of each instance: as blocks, and then as slots.
    spans: Vec<Option<[u32; 2]>>,
}

/// A ragged energy at one state.
pub(super) struct Tabulated<'t> {
    ragged: &'t Ragged,
    state: &'t State,
    projection: Projection,
    energy: Numbers,
    summands: Vec<Numbers>,
    substitution: Substitution,
}

impl ActiveSum {
    /// Its rows, and the components of each.
    fn shape(&self, state: &State) -> [usize; 2] {
        let sum = &state.sums[self.number];
        [state.sets[state.links[sum.link].from].count, sum.summand.width()]
    }

    /// The members of a row, and the share that each has in it.
    fn members<'s>(&self, state: &'s State, row: usize) -> (&'s [u32], f64) {
        let sum = &state.sums[self.number];
        let members = state.links[sum.link].rows.members(row);
        (members, if sum.is_mean { 1.0 / members.len() as f64 } else { 1.0 })
    }
}

impl Ragged {
    /// `None` if the formula reads none of `targets` through a sum.
    pub fn new(run: &Run, formula: &Arc<Formula>, targets: &[Target]) -> Result<Option<Ragged>> {
        let (is_active, mut sums) =
            (|source: Source| source.is_active(run.state, targets), Vec::new());
        for &source in formula.sources.iter().filter(|&&source| is_active(source)) {
            if let Source::Sum(number) = source {
                let summand = Tables::new(run, &run.state.sums[number].summand, is_active)?;
                sums.push(ActiveSum { number, summand, first: 0 });
            }
        }
        if sums.is_empty() {
            return Ok(None);
        }
        let (energy, (unknowns, touched, cliques, spans)) =
            (Tables::new(run, formula, is_active)?, Default::default());
        Ok(Some(Ragged { energy, sums, unknowns, touched, cliques, spans }))
    }

    /// The machine operations in an assembly, roughly.
    pub fn work(&self) -> f64 {
        self.cliques.iter().map(|clique| 100.0 * clique.len().pow(2) as f64).sum()
    }

    /// The unknowns keep their positions as their numbers, and the sums follow.
    fn number_variables(&mut self, run: &Run, unknowns: &Unknowns) -> Result<()> {
        let (mut firsts, mut defined) = (vec![0; run.state.sums.len()], 0);
        self.unknowns = unknowns.len() as u32;
        for sum in &mut self.sums {
            sum.first = self.unknowns + defined as u32;
            firsts[sum.number] = sum.first;
            defined += sum.shape(run.state).iter().product::<usize>();
            check_size(defined)?;
        }
        let number = |source: Source, element: usize| match source {
            Source::Sum(sum) => firsts[sum] + element as u32,
            Source::Data(data) => {
                let target = unknowns.targets.iter().find(|target| target.data == data);
                unknowns.positions[target.expect("active data is a target").first + element]
            }
        };
        let summands = self.sums.iter_mut().map(|sum| &mut sum.summand);
        summands.chain([&mut self.energy]).try_for_each(|tables| tables.place(run, number))
    }

    /// Finds the blocks.
    pub fn place(&mut self, run: &Run, unknowns: &Unknowns, name: &str, poll: Poll) -> Result<()> {
        self.number_variables(run, unknowns)?;
        let blank = self.with_numbers(run.state, Projection::None, |_| Ok(Vec::new()), poll)?;
        let (mut touched, mut cliques, mut spans) = (Vec::new(), Lists::default(), Vec::new());
        let mut entries = 0;
        for instance in 0..self.energy.len() {
            poll()?;
            let (_, gradient, mut forms) = blank.instance(instance);
            touched.extend(gradient.iter().map(|term| term.0));
            let mut blocks: Vec<u32> =
                gradient.iter().map(|term| unknowns.block_of(term.0)).collect();
            blocks.dedup();
            blocks.iter().for_each(|&block| cliques.push([block]));
            for bundle in blank.bundles(&mut forms) {
                let mut coupled = blank.substitution.support(bundle);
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

    pub fn bind(&mut self, found: &SlotTable) {
        self.spans.iter_mut().flatten().flatten().for_each(|end| *end = found.of_row(*end)[0]);
    }

    pub fn mark_touched(&self, is_touched: &mut [bool]) {
        self.touched.iter().for_each(|&position| is_touched[position as usize] = true);
    }

    /// Runs the kernels of the local derivatives.
    pub fn tabulate<'t>(
        &'t self,
        run: &'t Run,
        projection: Projection,
        poll: Poll,
    ) -> Result<Tabulated<'t>> {
        self.with_numbers(run.state, projection, |tables| tables.evaluate(run, poll), poll)
    }

    fn with_numbers<'t>(
        &'t self,
        state: &'t State,
        projection: Projection,
        numbers: impl Fn(&Tables) -> Result<Numbers>,
        poll: Poll,
    ) -> Result<Tabulated<'t>> {
        let (mut substitution, mut summands) = (Substitution::new(self.unknowns), Vec::new());
        for sum in &self.sums {
            let (numbers, [rows, width]) = (numbers(&sum.summand)?, sum.shape(state));
            let mut components = vec![Vec::new(); width];
            for row in 0..rows {
                if row.is_multiple_of(256) {
                    poll()?;
                }
                let (members, share) = sum.members(state, row);
                for &member in members {
                    let instance = sum.summand.instance(&numbers, member as usize);
                    instance.slopes().for_each(|(k, (at, x))| components[k].push((at, share * x)));
                }
                for terms in &mut components {
                    substitution.define(terms)?;
                    terms.clear();
                }
            }
            summands.push(numbers);
        }
        let energy = numbers(&self.energy)?;
        Ok(Tabulated { ragged: self, state, projection, energy, summands, substitution })
    }
}

impl Tabulated<'_> {
    /// An instance's energy, its gradient, and the forms that its Hessian is the sum of: its own
    /// curvature, and that of each summand that it reaches, with the weight that this has in it.
    fn instance(&self, number: usize) -> (f64, Vec<Coefficient>, Vec<QuadraticForm>) {
        let own = self.ragged.energy.instance(&self.energy, number);
        let slopes: Vec<Coefficient> = own.slopes().map(|slope| slope.1).collect();
        let mut forms = Vec::from_iter(own.curvature(&[Some(1.0)]));
        let mut reached = &self.substitution.weights(&slopes)[..];
        while let Some(&(last, _)) = reached.first() {
            let k = self.ragged.sums.partition_point(|sum| sum.first <= last) - 1;
            let sum = &self.ragged.sums[k];
            let width = sum.shape(self.state)[1];
            let row = (last - sum.first) as usize / width;
            let ((members, share), start) =
                (sum.members(self.state, row), sum.first + (row * width) as u32);
            let (mut weights, in_row) =
                (vec![None; width], reached.partition_point(|each| each.0 >= start));
            for &(variable, weight) in &reached[..in_row] {
                weights[(variable - start) as usize] = Some(share * weight);
            }
            let members =
                members.iter().map(|&m| sum.summand.instance(&self.summands[k], m as usize));
            forms.extend(members.filter_map(|member| member.curvature(&weights)));
            reached = &reached[in_row..];
        }
        (own.number(0), self.substitution.linear(&slopes), forms)
    }

    /// The forms that are projected together.
    fn bundles<'f>(&self, forms: &'f mut [QuadraticForm]) -> ChunksMut<'f, QuadraticForm> {
        let is_small = forms.len() > 1 && self.substitution.support(forms).len() <= MAX_MERGED;
        forms.chunks_mut(if is_small { forms.len() } else { 1 })
    }

    /// A bundle's projected sum, in the unknowns. A lone form is projected in its own variables.
    fn projected(&self, bundle: &mut [QuadraticForm]) -> Result<QuadraticForm> {
        if let [only] = bundle {
            self.projection.apply_to(only)?;
            return self.substitution.quadratic(bundle);
        }
        let mut sum = self.substitution.quadratic(bundle)?;
        self.projection.apply_to(&mut sum).map(|()| sum)
    }

    /// Adds what falls in a strip, and says whether those instances' energies are finite.
    pub fn add(&self, strip: &mut Strip, poll: Poll) -> Result<bool> {
        let mut is_finite = true;
        strip.clear_through(u32::MAX);
        for (instance, span) in self.ragged.spans.iter().enumerate() {
            if !span.is_some_and(|span| strip.meets(span)) {
                continue;
            }
            poll()?;
            let (energy, gradient, mut forms) = self.instance(instance);
            is_finite &= energy.is_finite();
            strip.add_gradient(&gradient);
            for bundle in self.bundles(&mut forms) {
                strip.add_form(&self.projected(bundle)?);
            }
        }
        Ok(is_finite)
    }

    /// The first instance with a result that is not finite.
    pub fn culprit(&self, poll: Poll) -> Result<Option<Culprit>> {
        let mut first = None;
        for instance in 0..self.ragged.energy.len() {
            poll()?;
            let (energy, gradient, mut forms) = self.instance(instance);
            let mut has_hessian = true;
            for bundle in self.bundles(&mut forms) {
                has_hessian &= is_finite(&self.substitution.quadratic(bundle)?.matrix);
            }
            let parts = [
                (energy.is_finite(), NonFinite::Energy),
                (gradient.iter().all(|term| term.1.is_finite()), NonFinite::Gradient),
                (has_hessian, NonFinite::Hessian),
            ];
            let non_finite_ones =
                parts.into_iter().filter(|part| !part.0).map(|part| (part.1, instance));
            first = non_finite_ones.chain(first).min();
        }
        Ok(first)
    }
}

impl Couplings for Ragged {
    fn visit(&self, visit: &mut impl FnMut(u32, u32)) {
        for clique in self.cliques.iter() {
            (0..clique.len())
                .for_each(|k| clique[k..].iter().for_each(|&other| visit(clique[k], other)));
        }
    }
}
