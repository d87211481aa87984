//! The global gradient and Hessian.
//!
//! The static energies share one matrix, whose structure is found once. Each dynamic energy has its
//! own, so that a new set of contacts costs what those contacts cost. The Hessian is their sum.

mod assembly;
mod element;
mod fused;
mod ragged;
mod strip;
mod table;
mod unknowns;

use std::collections::BTreeMap;

use arbelos_ir::{Error, ErrorKind, Poll, Result};
use arbelos_sparse::Csr;
use arbelos_sparse::block::{BlockMatrix, Scratch, to_csr};

use assembly::Assembly;
pub(crate) use unknowns::{Target, Unknowns};

use crate::formula::state::tick;
use crate::formula::{Run, State};

/// What is not finite.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NonFinite {
    Energy,
    Gradient,
    Hessian,
}

/// What is not finite, with the instance that has it.
type Culprit = (NonFinite, usize);

pub(crate) fn not_finite(energy: &str, (non_finite, instance): Culprit) -> Error {
    let message = match non_finite {
        NonFinite::Energy => format!(
            "the energy {energy} is not finite at instance {instance}.\n\
             Check the data that it reads there, or take a shorter step."
        ),
        _ => format!(
            "the {} of the energy {energy} is not finite at instance {instance}.\n\
             Look for a root, a power or a quotient at zero, and keep it out with np.where. Repeated \
             singular values or eigenvalues do this to their vectors: use mesh.rotation.",
            if non_finite == NonFinite::Gradient { "gradient" } else { "Hessian" }
        ),
    };
    Error::new(ErrorKind::NonFinite, message)
}

#[derive(Default)]
pub(crate) struct System {
    pub unknowns: Unknowns,
    /// The static energies that the unknowns and `static_part` were built for: all that have been enabled.
    statics: Option<Vec<usize>>,
    static_part: Assembly,
    /// By energy, with the stamp that each was built for.
    dynamic: BTreeMap<usize, (Option<u64>, Assembly)>,
    scratch: Scratch,
    /// The moment of the latest assembly.
    pub moment: u64,
    is_downloaded: bool,
}

impl System {
    /// Brings the structure up to date, and returns the number of instances that this concerned.
    pub fn refresh(&mut self, run: &Run, targets: &[usize], poll: Poll) -> Result<usize> {
        let (state, mut instances) = (run.state, 0);
        let targets = Target::all(state, targets)?;
        let is_known =
            |number: &usize| self.statics.as_ref().is_some_and(|known| known.contains(number));
        let all = state.energies.keys().copied();
        let wanted = all.filter(|k| state.energies[k].is_enabled || is_known(k));
        let (dynamic, statics): (Vec<usize>, _) =
            wanted.partition(|k| state.energies[k].formula.is_dynamic(state));
        if self.statics.as_ref() != Some(&statics) || self.unknowns.targets != targets {
            self.statics = None;
            self.dynamic.values_mut().for_each(|each| each.0 = None);
            instances += self.static_part.load(run, &statics, &targets)?;
            self.unknowns = Unknowns::new(targets, &self.static_part.cliques());
            self.static_part.place(run, &self.unknowns, &mut self.scratch, poll)?;
            self.statics = Some(statics);
        }
        self.dynamic.retain(|number, _| dynamic.contains(number));
        for number in dynamic {
            let stamp = Some(state.energies[&number].formula.stamp(state));
            let (built_for, assembly) = self.dynamic.entry(number).or_default();
            if *built_for != stamp {
                *built_for = None;
                instances += assembly.load(run, &[number], &self.unknowns.targets)?;
                assembly.place(run, &self.unknowns, &mut self.scratch, poll)?;
                *built_for = stamp;
            }
        }
        Ok(instances)
    }

    /// Fills the matrices, whose structure must be up to date. The inner error is that of a Hessian
    /// which is not finite, and leaves the gradient good.
    pub fn assemble(&mut self, run: &Run, poll: Poll) -> Result<Result<()>> {
        (self.moment, self.is_downloaded) = (tick(), false);
        let add =
            |all: Result<()>, assembly: &mut Assembly| Ok(all.and(assembly.assemble(run, poll)?));
        self.assemblies_mut().try_fold(Ok(()), add)
    }

    fn assemblies_mut(&mut self) -> impl Iterator<Item = &mut Assembly> {
        let dynamic = self.dynamic.values_mut().map(|each| &mut each.1);
        [&mut self.static_part].into_iter().chain(dynamic)
    }

    fn assemblies(&self) -> impl Iterator<Item = &Assembly> {
        [&self.static_part].into_iter().chain(self.dynamic.values().map(|each| &each.1))
    }

    pub fn matrices(&self) -> Vec<&BlockMatrix> {
        self.assemblies().map(|assembly| &assembly.matrix).collect()
    }

    /// The matrices' sum, if they are on the GPU.
    pub fn on_device(&self) -> Result<Option<arbelos_cuda::DeviceSystem<'_>>> {
        let matrices: Option<_> =
            self.assemblies().map(|assembly| assembly.on_device.as_ref()).collect();
        matrices.map(|all| arbelos_cuda::DeviceSystem::new(all, &self.unknowns.sizes)).transpose()
    }

    pub fn gradient(&self) -> Result<Vec<f64>> {
        if let Some(system) = self.on_device()? {
            return system.gradient();
        }
        let mut gradient = vec![0.0; self.unknowns.len()];
        for BlockMatrix { pattern, values } in self.matrices() {
            for row in &pattern.rows {
                let own = gradient[row.range()].iter_mut().zip(&values[row.slot as usize..]);
                own.for_each(|(total, part)| *total += part);
            }
        }
        Ok(gradient)
    }

    /// Copies the matrices' values to the host, if they are on the GPU.
    pub fn download(&mut self) -> Result<()> {
        if self.is_downloaded {
            return Ok(());
        }
        for assembly in self.assemblies_mut() {
            if let Some(there) = &assembly.on_device {
                assembly.matrix.values =
                    there.values().download()?.iter().map(f64::from_bits).collect();
            }
        }
        self.is_downloaded = true;
        Ok(())
    }

    /// Over the targets' flattened values.
    pub fn hessian(&mut self) -> Result<Csr> {
        self.download()?;
        let mut numbers = vec![0; self.unknowns.len()];
        for (&at, number) in self.unknowns.positions.iter().zip(0..) {
            numbers[at as usize] = number;
        }
        to_csr(&self.matrices(), &numbers, numbers.len())
    }

    /// For each position, whether an energy that is enabled reads it.
    pub fn touched(&self, state: &State) -> Vec<bool> {
        let mut is_touched = vec![false; self.unknowns.len()];
        self.assemblies()
            .for_each(|assembly| assembly.mark_touched(state, &self.unknowns, &mut is_touched));
        is_touched
    }
}
