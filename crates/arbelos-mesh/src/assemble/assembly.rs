//! Energies that share a matrix, and whose structure is found together.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arbelos_cpu::for_each;
use arbelos_cuda::{DeviceBuffer, DeviceMatrix};
use arbelos_ir::{Poll, Result, fail};
use arbelos_sparse::Lists;
use arbelos_sparse::block::{BlockMatrix, Couplings, Scratch};

use super::fused::Fused;
use super::ragged::{Ragged, Tabulated};
use super::strip::strips;
use super::unknowns::{Target, Unknowns};
use super::{NonFinite, not_finite};
use crate::formula::{Run, State, TileEvaluator, blame};

/// Some of an energy's instances.
enum Part {
    Fused(Fused),
    Ragged(Box<Ragged>),
}

/// A part with what it needs at one state.
enum Ready<'p> {
    Fused(&'p Fused, Arc<TileEvaluator>),
    Ragged(Tabulated<'p>),
}

/// The groups of instances to assemble. Each is paired with the index of its energy term.
#[derive(Default)]
struct Parts(Vec<(usize, Part)>);

impl Couplings for Parts {
    fn visit(&self, visit: &mut impl FnMut(u32, u32)) {
        for (_, part) in &self.0 {
            match part {
                Part::Fused(fused) => fused.visit(visit),
                Part::Ragged(ragged) => ragged.visit(visit),
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Assembly {
    parts: Parts,
    pub matrix: BlockMatrix,
    /// Where the values are, if the scene is on the GPU.
    pub on_device: Option<DeviceMatrix>,
}

impl Assembly {
    /// Takes on these energies, and returns the number of their instances. [`place`](Self::place)
    /// must follow.
    pub fn load(&mut self, run: &Run, energies: &[usize], targets: &[Target]) -> Result<usize> {
        let (parts, mut instances) = (&mut self.parts.0, 0);
        parts.clear();
        for &number in energies {
            let energy = &run.state.energies[&number];
            if energy.formula.count(run.state) == 0 {
                continue;
            }
            energy.formula.check(run.state)?;
            instances += energy.formula.count(run.state);
            let targets = energy.chosen(targets);
            if let Some(ragged) = Ragged::new(run, &energy.formula, &targets)? {
                parts.push((number, Part::Ragged(ragged.into())));
                continue;
            }
            for group in energy.formula.groups(run.state)?.iter() {
                let fused = Fused::new(group, &targets)?;
                parts.extend(fused.map(|fused| (number, Part::Fused(fused))));
            }
        }
        Ok(instances)
    }

    /// The blocks that each instance couples, as they are flattened.
    pub fn cliques(&self) -> Lists {
        let mut cliques = Lists::default();
        for (_, part) in &self.parts.0 {
            if let Part::Fused(fused) = part {
                fused.add_cliques(&mut cliques);
            }
        }
        cliques
    }

    /// Builds the matrix, and looks up the slots.
    pub fn place(
        &mut self,
        run: &Run,
        unknowns: &Unknowns,
        scratch: &mut Scratch,
        poll: Poll,
    ) -> Result<()> {
        for (energy, part) in &mut self.parts.0 {
            poll()?;
            match part {
                Part::Fused(fused) => fused.place(unknowns)?,
                Part::Ragged(ragged) => {
                    ragged.place(run, unknowns, &run.state.energies[&*energy].name, poll)?
                }
            }
        }
        let slots = self.matrix.rebuild(&unknowns.sizes, &self.parts, scratch)?;
        for (_, part) in &mut self.parts.0 {
            match part {
                Part::Fused(fused) => fused.bind(&slots),
                Part::Ragged(ragged) => ragged.bind(&slots),
            }
        }
        self.on_device =
            run.state.is_on_device.then(|| DeviceMatrix::like(&self.matrix)).transpose()?;
        Ok(())
    }

    pub fn mark_touched(&self, state: &State, unknowns: &Unknowns, is_touched: &mut [bool]) {
        for (_, part) in self.parts.0.iter().filter(|each| state.energies[&each.0].is_enabled) {
            match part {
                Part::Fused(fused) => fused.mark_touched(unknowns, is_touched),
                Part::Ragged(ragged) => ragged.mark_touched(is_touched),
            }
        }
    }

    /// Fills the matrix. The run must have been prepared for the energies that are enabled. The inner
    /// error concerns the Hessian alone.
    pub fn assemble(&mut self, run: &Run, poll: Poll) -> Result<Result<()>> {
        let Assembly { parts, matrix, on_device } = self;
        let diagnose = || diagnose(run, &parts.ready(run, true, poll)?.0, poll);
        // The GPU adds the fused parts, to what the host has made of any others.
        let (ready, work) = parts.ready(run, on_device.is_none(), poll)?;
        let uses_host = on_device.is_none() || !ready.is_empty();
        let mut is_finite = !uses_host || add_on_host((run, work), &ready, matrix, poll)?;
        if let Some(there) = on_device {
            let start = uses_host.then_some(&matrix.values[..]);
            let added = there.assemble(start, |values| parts.add_on_device(run, values, poll));
            is_finite &= added.map_err(|error| blame(error, diagnose))?;
        }
        if is_finite { Ok(Ok(())) } else { diagnose() }
    }
}

/// Fills the matrix, and says whether it and the energies are finite.
fn add_on_host(
    (run, work): (&Run, f64),
    ready: &[(&str, Ready)],
    matrix: &mut BlockMatrix,
    poll: Poll,
) -> Result<bool> {
    let (backend, is_finite) = (run.backend_for(work), AtomicBool::new(true));
    for_each(backend, strips(matrix, backend.threads()), poll, |mut strip, poll| {
        for (name, part) in ready {
            let has_finite_energies = match part {
                Ready::Fused(fused, kernel) => fused.add((run, kernel, name), &mut strip, poll)?,
                Ready::Ragged(tabulated) => tabulated.add(&mut strip, poll)?,
            };
            is_finite.fetch_and(has_finite_energies, Relaxed);
        }
        is_finite.fetch_and(strip.finish(), Relaxed);
        Ok(())
    })?;
    Ok(is_finite.into_inner())
}

impl Parts {
    /// Those that are enabled, each with its energy's name, and the machine operations that they take.
    fn ready<'p>(
        &'p self,
        run: &'p Run,
        with_fused: bool,
        poll: Poll,
    ) -> Result<(Vec<(&'p str, Ready<'p>)>, f64)> {
        let (mut ready, mut work) = (Vec::new(), 0.0);
        for (energy, part) in self.0.iter().map(|(k, part)| (&run.state.energies[k], part)) {
            poll()?;
            match part {
                _ if !energy.is_enabled => {}
                Part::Fused(_) if !with_fused => {}
                Part::Fused(fused) => {
                    let kernel = fused.kernel(run, run.projection(energy))?;
                    work += kernel.work() * fused.len() as f64;
                    ready.push((&*energy.name, Ready::Fused(fused, kernel)));
                }
                Part::Ragged(ragged) => {
                    work += ragged.work();
                    let tabulated = ragged.tabulate(run, run.projection(energy), poll)?;
                    ready.push((&*energy.name, Ready::Ragged(tabulated)));
                }
            }
        }
        Ok((ready, work))
    }

    fn add_on_device(
        &self,
        run: &Run,
        mut values: DeviceBuffer,
        poll: Poll,
    ) -> Result<DeviceBuffer> {
        for (energy, part) in self.0.iter().map(|(k, part)| (&run.state.energies[k], part)) {
            if let (Part::Fused(fused), true) = (part, energy.is_enabled) {
                values = fused.add_on_device((run, run.projection(energy)), values, poll)?;
            }
        }
        Ok(values)
    }
}

/// The error for a matrix that is not finite, as [`Assembly::assemble`] gives it.
fn diagnose(run: &Run, ready: &[(&str, Ready)], poll: Poll) -> Result<Result<()>> {
    let mut culprits = Vec::new();
    for &(name, ref part) in ready {
        let found = match part {
            Ready::Fused(fused, kernel) => fused.culprit((run, kernel, name), poll)?,
            Ready::Ragged(tabulated) => tabulated.culprit(poll)?,
        };
        culprits.extend(found.map(|(non_finite, instance)| (non_finite, name, instance)));
    }
    let Some((non_finite, name, instance)) = culprits.into_iter().min() else {
        fail!(NonFinite, "the sum of the energies' derivatives overflows");
    };
    let error = not_finite(name, (non_finite, instance));
    if non_finite == NonFinite::Hessian { Ok(Err(error)) } else { Err(error) }
}
