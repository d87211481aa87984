//! The switches of a traced function: held in given modes, or moved out of a solver's model.

use arbelos_ir::{Result, Step, StepKind};
use arbelos_transform::{Held, Motion, hold_switches, lift_switches};

use crate::recorder::record;
use crate::{Dtype, Spec, Traced, trace};

impl Traced {
    /// The number of the switches that change no rate, and that derivatives need all the same.
    pub const UNSEEN_SWITCHES: u32 = Held::UNSEEN;
    /// The mode of a layer that is too wide to need one.
    pub const WIDE_LAYER: f64 = Held::WIDE;

    /// This model of a solver, with the switches that read only what it captured computed in the
    /// open trace. A differential equation around the solver then finds them.
    pub fn with_switches_lifted(self) -> Result<Traced> {
        let count = self.function.params().len();
        let fixed: Vec<bool> = (0..count).map(|k| k + self.captures.len() >= count).collect();
        let Some(lifted) = lift_switches(&self.function, &fixed) else { return Ok(self) };
        let (trace, moved) = record(|cx| {
            let own = &self.function.params()[..count - self.captures.len()];
            let unread = own.iter().map(|&ty| cx.zero(ty));
            let operands: Vec<_> = unread.chain(self.captured(cx)?).collect();
            Ok((cx.trace.clone(), cx.inline(&lifted.outside, &operands)))
        })?;
        let mut captures = self.captures;
        captures.extend(moved.into_iter().map(|id| (trace.clone(), id)));
        Ok(Traced { function: lifted.inside.clone(), captures, ..self })
    }

    /// This function of the time and a state, as one that also takes a vector of modes, if it has
    /// switches. [`Held`] tells of its further results, and of the numbers.
    pub fn with_switches_held(&self) -> Result<Option<(Traced, Vec<u32>)>> {
        let motion = |(spec, motion): (&Spec, Motion)| vec![motion; spec.value_count()];
        let mut motions: Vec<Motion> =
            self.inputs.iter().zip([Motion::Time, Motion::State]).flat_map(motion).collect();
        motions.resize(self.function.params().len(), Motion::Fixed);
        let Some(held) = hold_switches(&self.function, &motions) else { return Ok(None) };
        let shape = [held.origins.len()];
        let inputs = [&self.inputs[..], &[Spec::new(&shape, Dtype::F64)]].concat();
        let traced = trace(&inputs, |mut args| {
            let modes = args.remove(self.inputs.len());
            record(|cx| {
                let operands = [self.operands(cx, &args)?, vec![cx.buffer(&modes)?]].concat();
                let mut results = cx.step(Step::new(StepKind::Call, held.function), &operands);
                let found = results.split_off(self.function.results().len()).into_iter();
                let found = found.map(|buffer| cx.array_of_buffer(&shape, Dtype::F64, buffer));
                Ok(cx.arrays_of(&self.outputs, results).into_iter().chain(found).collect())
            })
        })?;
        Ok(Some((traced, held.origins)))
    }
}
