//! The terms of a scene's energy.

use std::collections::btree_map::{Entry, OccupiedEntry};

use arbelos_array::{Dtype, TracedArray};
use arbelos_ir::sync::lock;
use arbelos_ir::{Result, fail};

use super::{Attribute, Scene};
use crate::Projection;
use crate::formula::state::{Energy, tick};

/// One energy of a scene.
#[derive(Clone)]
pub struct Term {
    pub(super) scene: Scene,
    pub(super) number: usize,
}

impl Scene {
    /// The number of the data that each input is.
    pub(crate) fn inputs(&self, inputs: &[TracedArray]) -> Result<Vec<usize>> {
        let mut numbers = Vec::new();
        for input in inputs {
            self.locate(input)?;
            let number = Attribute::of(input)?.data()?;
            if numbers.contains(&number) {
                fail!(Value, "the attribute '{}' is listed twice", self.state().data[number].name);
            }
            numbers.push(number);
        }
        Ok(numbers)
    }

    /// The same for targets, which hold floats.
    pub(crate) fn targets(&self, targets: &[TracedArray]) -> Result<Vec<usize>> {
        let numbers = self.inputs(targets)?;
        if let Some((target, &k)) =
            targets.iter().zip(&numbers).find(|each| !each.0.dtype().is_float())
        {
            let name = &self.state().data[k].name;
            fail!(Type, "the target '{name}' holds {}. Create it from floats.", target.dtype());
        }
        Ok(numbers)
    }

    /// Adds the sum of `energy` over its primitive's instances. With `targets`, it is
    /// differentiated in those alone.
    pub fn add_energy(
        &self,
        energy: &TracedArray,
        projection: Projection,
        targets: Option<&[TracedArray]>,
        name: Option<&str>,
    ) -> Result<Term> {
        if energy.size() != 1 {
            fail!(Signature, "an energy is one number for each instance, not {}", energy.spec());
        }
        let (nodes, Some(primitive)) = self.locate(&energy.astype(Dtype::F64)?)? else {
            fail!(Signature, "this energy reads no data of the scene, so it has no instances");
        };
        let targets = targets.map(|targets| self.targets(targets)).transpose()?.map(Vec::into);
        let formula = self.formula(primitive, &nodes)?;
        let number = self.change(|state| {
            let (number, set) = (state.energy_count, &state.sets[primitive].name);
            let name =
                name.map_or(format!("{number} of {set}"), |name| format!("'{name}' of {set}"));
            let name = name.into();
            let energy = Energy { name, formula, projection, is_enabled: true, targets };
            state.energies.insert(number, energy);
            (state.energy_count, state.version) = (number + 1, tick());
            Ok(number)
        })?;
        Ok(Term { scene: self.clone(), number })
    }
}

impl Term {
    /// Its scene, and its number there.
    pub fn place(&self) -> (&Scene, usize) {
        (&self.scene, self.number)
    }

    /// A term that has been removed stays as it is.
    fn change(&self, change: impl FnOnce(OccupiedEntry<usize, Energy>)) {
        let mut state = lock(&self.scene.0.state);
        let state = std::sync::Arc::make_mut(&mut state);
        if let Entry::Occupied(entry) = state.energies.entry(self.number) {
            change(entry);
            state.version = tick();
        }
    }

    /// Takes it out of its scene for good.
    pub fn remove(&self) {
        self.change(|entry| drop(entry.remove()));
    }

    /// Whether it has been taken out.
    pub fn is_removed(&self) -> bool {
        !self.scene.state().energies.contains_key(&self.number)
    }

    /// Whether it counts.
    pub fn is_enabled(&self) -> bool {
        self.scene.state().energies.get(&self.number).is_some_and(|energy| energy.is_enabled)
    }

    /// Leaves it out, or takes it in again.
    pub fn set_enabled(&self, is_enabled: bool) {
        self.change(|entry| entry.into_mut().is_enabled = is_enabled);
    }

    /// What is done to each instance's Hessian.
    pub fn projection(&self) -> Projection {
        let state = self.scene.state();
        state.energies.get(&self.number).map_or(Projection::None, |energy| energy.projection)
    }

    /// Chooses another projection.
    pub fn set_projection(&self, projection: Projection) {
        self.change(|entry| entry.into_mut().projection = projection);
    }
}
