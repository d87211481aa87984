//! The terms of a scene's energy.

use arbelos_array::{Dtype, TracedArray};
use arbelos_ir::sync::lock;
use arbelos_ir::{Result, fail};

use super::{Attribute, Scene};
use crate::Projection;
use crate::formula::state::Energy;

/// One energy of a scene.
#[derive(Clone)]
pub struct Term {
    scene: Scene,
    number: usize,
}

impl Scene {
    /// The number of the data that each target is.
    pub(crate) fn targets(&self, targets: &[TracedArray]) -> Result<Vec<usize>> {
        let mut numbers = Vec::new();
        for target in targets {
            self.locate(target)?;
            let number = Attribute::of(target)?.data()?;
            let name = &self.state().data[number].name;
            if !target.dtype().is_float() {
                fail!(Type, "the target '{name}' holds {}. Create it from floats.", target.dtype());
            }
            if numbers.contains(&number) {
                fail!(Value, "the target '{name}' is listed twice");
            }
            numbers.push(number);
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
            let (number, set) = (state.energies.len(), &state.sets[primitive].name);
            let name =
                name.map_or(format!("{number} of {set}"), |name| format!("'{name}' of {set}"));
            let name = name.into();
            state.energies.push(Energy { name, formula, projection, is_enabled: true, targets });
            state.version += 1;
            Ok(number)
        })?;
        Ok(Term { scene: self.clone(), number })
    }
}

impl Term {
    fn change(&self, change: impl FnOnce(&mut Energy)) {
        let mut state = lock(&self.scene.0.state);
        let state = std::sync::Arc::make_mut(&mut state);
        change(&mut state.energies[self.number]);
        state.version += 1;
    }

    /// Whether it counts.
    pub fn is_enabled(&self) -> bool {
        self.scene.state().energies[self.number].is_enabled
    }

    /// Leaves it out, or takes it in again.
    pub fn set_enabled(&self, is_enabled: bool) {
        self.change(|energy| energy.is_enabled = is_enabled);
    }

    /// What is done to each instance's Hessian.
    pub fn projection(&self) -> Projection {
        self.scene.state().energies[self.number].projection
    }

    /// Chooses another projection.
    pub fn set_projection(&self, projection: Projection) {
        self.change(|energy| energy.projection = projection);
    }
}
