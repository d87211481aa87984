//! The derivatives of an equilibrium's forces along some directions.

use arbelos_ir::{Poll, Result, fail};
use arbelos_sparse::{is_finite, largest};

use super::equilibrium::Model;
use super::{Minimizer, differences};
use crate::assemble::Target;
use crate::formula::state::Energy;
use crate::formula::{Source, State};

impl Model {
    fn floats(&self) -> Vec<Target> {
        let is_float = |variable: &&Target| self.state.data[variable.data].spec.dtype.is_float();
        self.variables.iter().filter(is_float).copied().collect()
    }

    pub(super) fn product(
        &self,
        own: &Minimizer,
        directions: &[&[f64]],
        poll: Poll,
    ) -> Result<Vec<f64>> {
        let (state, floats) = (own.scene.state(), self.floats());
        let (run, mut total) = (own.run(&state, poll)?, vec![0.0; self.len()]);
        let energies = || state.enabled().filter(|energy| energy.formula.count(&state) > 0);
        for energy in energies() {
            run.add_gradient((energy, &floats), directions, &mut total, poll)?;
        }
        if directions.len() > 1 && !is_finite(&total) && directions.iter().all(|d| is_finite(d)) {
            total.fill(0.0);
            for energy in energies() {
                let share = self.share_at_kinks(own, energy, directions, poll)?;
                total.iter_mut().zip(share).for_each(|(total, share)| *total += share);
            }
        }
        Ok(total)
    }

    /// An energy's share of a product, by differences where the formula gives no number.
    fn share_at_kinks(
        &self,
        own: &Minimizer,
        energy: &Energy,
        directions: &[&[f64]],
        poll: Poll,
    ) -> Result<Vec<f64>> {
        let (state, mut read) = (own.scene.state(), self.floats());
        read.retain(|variable| energy.formula.sources.contains(&Source::Data(variable.data)));
        let share_at = |state: &State, directions: &[&[f64]]| -> Result<Vec<f64>> {
            let mut share = vec![0.0; self.len()];
            own.run(state, poll)?.add_gradient((energy, &read), directions, &mut share, poll)?;
            Ok(share)
        };
        let (mut share, middle) =
            (share_at(&state, directions)?, share_at(&state, &directions[..1])?);
        // Where the Hessian is not finite either, as in an input that nobody asks about, NaN is right.
        let lost: Vec<usize> =
            (0..share.len()).filter(|&k| !share[k].is_finite() && middle[k].is_finite()).collect();
        if lost.is_empty() {
            return Ok(share);
        }
        let (along, mut longest, mut values) = (directions[1], f64::INFINITY, Vec::new());
        for variable in &read {
            let all: &[f64] = bytemuck::cast_slice(state.data[variable.data].values.bits()?);
            let all = &all[..variable.range().len()];
            longest = longest.min(largest(all).max(1.0) / largest(&along[variable.range()]));
            values.push(all);
        }
        let picked = |all: &[f64]| Vec::from_iter(lost.iter().map(|&k| all[k]));
        let beside = |h: f64| {
            let mut moved = State::clone(&state);
            for (variable, values) in read.iter().zip(&values) {
                let point = values.iter().zip(&along[variable.range()]).map(|(x, d)| x + h * d);
                moved.put(variable.data, &Vec::from_iter(point))?;
            }
            Ok(picked(&share_at(&moved, &directions[..1])?))
        };
        let found = match directions.len() {
            _ if longest.is_infinite() => Some(vec![0.0; lost.len()]),
            2 => differences::derivative(beside, &picked(&middle), longest)?,
            _ => None,
        };
        let Some(found) = found else {
            let order = directions.len();
            fail!(
                NonFinite,
                "a derivative of order {order} through an equilibrium needs one of order {} of the energy \
                 {}, which has a kink there, as at a zero norm or where singular values meet.\n\
                 Write the energy without the kink, or use derivatives of a lower order.",
                order + 1,
                energy.name
            );
        };
        lost.into_iter().zip(found).for_each(|(k, value)| share[k] = value);
        Ok(share)
    }
}
