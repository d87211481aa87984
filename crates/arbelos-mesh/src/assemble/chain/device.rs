//! A chain on the GPU. Kernels tabulate its levels there, and the rule is recorded once as a tape.

use arbelos_cuda::{DeviceBuffer, Tape};
use arbelos_ir::sync::get_or_make;
use arbelos_ir::{Poll, Result};

use super::number::{Number, Record, Recorded};
use super::rule::Rule;
use super::{Chain, Level, scatter};
use crate::Projection;
use crate::assemble::{BlockMatrix, Unknowns};
use crate::formula::Run;

pub(super) struct Recording {
    tape: Tape,
    /// For each level, a table for each group.
    tables: Vec<Vec<DeviceBuffer>>,
}

impl Chain {
    fn record(
        &self,
        on: (&Run, &Unknowns),
        (matrix, projection): (&BlockMatrix, Projection),
        poll: Poll,
    ) -> Result<Recording> {
        let (record, mut tables) = (Record::default(), Vec::new());
        let numbers = |level: &Level| {
            let (numbers, own) = level.inputs(&record)?;
            tables.push(own);
            Ok(numbers)
        };
        let rule = Rule::new(self, on, numbers, poll)?;
        for (instance, span) in self.spans.iter().enumerate() {
            let Some([slot, _]) = *span else { continue };
            poll()?;
            let (energy, gradient, pieces) = rule.expand(instance);
            scatter((&matrix.pattern, projection), gradient, pieces, |slot, number| {
                record.output(slot, number);
                true
            })?;
            // An energy that is not finite spoils a value.
            let mut flaw = energy.times(Recorded::from(-1.0));
            flaw += energy;
            record.output(slot, flaw.times(2.0.into()));
            record.reserve(0)?;
        }
        Ok(Recording { tape: record.finish(matrix.values.len())?, tables })
    }

    /// Adds all instances to the values of `matrix` on the GPU.
    pub fn add_on_device(
        &self,
        on: (&Run, &Unknowns),
        (matrix, projection): (&BlockMatrix, Projection),
        values: DeviceBuffer,
        poll: Poll,
    ) -> Result<DeviceBuffer> {
        let known = &self.on_device[usize::from(projection == Projection::None)];
        let Recording { tape, tables } =
            get_or_make(known, || self.record(on, (matrix, projection), poll))?;
        let mut cells = tape.cells()?;
        for (level, tables) in [&self.energy].into_iter().chain(self.sums.values()).zip(tables) {
            cells = level.tabulate_on_device(on.0, tables, cells, poll)?;
        }
        tape.run(cells, values, if projection == Projection::Abs { -1.0 } else { 0.0 })
    }
}
