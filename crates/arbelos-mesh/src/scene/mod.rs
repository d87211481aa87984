//! Describing a scene: primitives, their attributes and connections, and energies.

mod attribute;
mod connection;
mod function;
mod image;
mod lifetime;
mod term;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use arbelos_array::{Domain, Dtype, Spec, TracedArray, display_shape};
use arbelos_cpu::Backend;
use arbelos_ir::sync::lock;
use arbelos_ir::{Buffer, Id, Result, fail};
use rustc_hash::FxHashMap;

pub use attribute::Attribute;
pub use connection::Connection;
pub use function::SceneFunction;
pub use image::{AttributeImage, SceneImage};
pub use term::Term;

use crate::formula::state::{MAX_COUNT, Set, united};
use crate::formula::{Formula, Meaning, State, Symbols, WHOLE};

/// The most elements that one instance has in an attribute that is data, joined, summed or united.
const MAX_WIDTH: usize = 1 << 14;
/// A scene keeps the code of this many computed attributes, and then starts again.
const MAX_KEPT_FORMULAS: usize = 256;

/// By primitive and nodes.
type Formulas = FxHashMap<(usize, Vec<Id>), Arc<Formula>>;

struct Shared {
    backend: Backend,
    state: Mutex<Arc<State>>,
    /// It is locked before the state.
    symbols: Mutex<Symbols>,
    formulas: Mutex<Formulas>,
    /// The bytes that may be added before dead data is looked for.
    allowance: AtomicUsize,
    turn: lifetime::Turn,
}

impl Shared {
    fn new(backend: Backend, state: Arc<State>) -> Shared {
        let (symbols, formulas, turn) = Default::default();
        let allowance = lifetime::MIN_GARBAGE.into();
        Shared { backend, state: state.into(), symbols, formulas, allowance, turn }
    }
}

/// Primitives with attributes, and energies over them. A clone is the same scene.
#[derive(Clone)]
pub struct Scene(Arc<Shared>);

impl PartialEq for Scene {
    fn eq(&self, other: &Scene) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// A set of instances, such as the vertices or the tetrahedra of a mesh.
#[derive(Clone, PartialEq)]
pub struct Primitive {
    scene: Scene,
    number: usize,
}

fn check_width(shape: &[usize]) -> Result<usize> {
    let width = shape.iter().fold(1usize, |width, &len| width.saturating_mul(len));
    if !(1..=MAX_WIDTH).contains(&width) {
        let shape = display_shape(shape);
        match width {
            0 => fail!(Signature, "an attribute of shape {shape} for each instance is empty"),
            _ => fail!(
                Limit,
                "an attribute may have {MAX_WIDTH} elements for each instance, not the shape {shape}.\n\
                 Make its first axis a primitive, and connect to that."
            ),
        }
    }
    Ok(width)
}

impl Scene {
    /// An empty scene.
    pub fn new(backend: Backend) -> Result<Scene> {
        let scene = Scene(Arc::new(Shared::new(backend, Arc::default())));
        scene.change(|state| scene.add_set(state, "the scene".into(), 1, false))?;
        Ok(scene)
    }

    /// An empty scene on the GPU. `backend` finds the instance to blame when something fails.
    pub fn on_cuda(backend: Backend) -> Result<Scene> {
        arbelos_cuda::check_available()?;
        let scene = Scene::new(backend)?;
        Arc::make_mut(&mut lock(&scene.0.state)).is_on_device = true;
        Ok(scene)
    }

    pub(crate) fn backend(&self) -> Backend {
        self.0.backend
    }

    pub(crate) fn state(&self) -> Arc<State> {
        lock(&self.0.state).clone()
    }

    /// `change` must leave the state as it was if it fails.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        change(Arc::make_mut(&mut lock(&self.0.state)))
    }

    fn add_set(
        &self,
        state: &mut State,
        name: String,
        count: usize,
        is_dynamic: bool,
    ) -> Result<usize> {
        let (parent, owner) = (state.sets.first().map(|set| &set.domain), Arc::downgrade(&self.0));
        let domain = Domain::new(name.clone(), parent, owner)?;
        state.sets.push(Set { name, count, is_dynamic, members: Vec::new(), epoch: 0, domain });
        Ok(state.sets.len() - 1)
    }

    /// A new primitive. The count of a dynamic one follows its connections' updates.
    pub fn primitive(&self, name: &str, count: usize, is_dynamic: bool) -> Result<Primitive> {
        if count > MAX_COUNT {
            fail!(Limit, "a primitive may have up to {MAX_COUNT} instances, not {count}");
        }
        let number =
            self.change(|state| self.add_set(state, format!("'{name}'"), count, is_dynamic))?;
        Ok(Primitive { scene: self.clone(), number })
    }

    /// Data with one value for the whole scene.
    pub fn attribute(&self, name: &str, spec: &Spec, values: Buffer) -> Result<TracedArray> {
        Primitive { scene: self.clone(), number: WHOLE }.attribute(name, spec, values)
    }

    /// An attribute over the instances of each part's primitive in turn. Unions over the same
    /// primitives, in the same order, belong to one primitive.
    pub fn union(&self, name: &str, parts: &[TracedArray]) -> Result<TracedArray> {
        let Some(first) = parts.first() else {
            fail!(Value, "the union '{name}' needs at least one attribute");
        };
        let width = check_width(first.shape())?;
        let dtype = Dtype::common(parts.iter().map(|part| (part.dtype(), false)));
        let (mut members, mut nodes) = (Vec::new(), Vec::new());
        for (k, part) in parts.iter().enumerate() {
            if part.shape() != first.shape() {
                let [a, b] = [first, part].map(|each| display_shape(each.shape()));
                fail!(
                    Signature,
                    "the parts of the union '{name}' have the shapes {a} and {b} for each instance"
                );
            }
            match self.locate(&part.astype(dtype)?)? {
                (own, Some(primitive)) if primitive != WHOLE => {
                    members.push(primitive);
                    nodes.push(own);
                }
                _ => fail!(
                    Signature,
                    "part {k} of the union '{name}' reads no primitive's data, so it has no instances.\n\
                     Make it an attribute of a primitive."
                ),
            }
        }
        let (primitive, domain) = self.change(|state| {
            let number = match state.sets.iter().position(|set| set.members == members) {
                Some(known) => known,
                None => {
                    let (count, epoch) = united(&state.sets, &members)?;
                    let is_dynamic = members.iter().any(|&member| state.sets[member].is_dynamic);
                    let number = self.add_set(state, format!("'{name}'"), count, is_dynamic)?;
                    (state.sets[number].members, state.sets[number].epoch) = (members, epoch);
                    number
                }
            };
            Ok((number, state.sets[number].domain.clone()))
        })?;
        let meaning =
            |k| Meaning::Union { primitive, nodes: nodes.iter().map(|own| own[k]).collect() };
        let meanings = (0..width).map(meaning).collect();
        let symbols = lock(&self.0.symbols).intern(
            (&self.state(), primitive),
            dtype.element(),
            name,
            meanings,
        )?;
        domain.array((first.shape(), dtype), &symbols, false)
    }

    /// The nodes of an attribute of this scene or of a constant, and the attribute's primitive.
    fn locate(&self, array: &TracedArray) -> Result<(Vec<Id>, Option<usize>)> {
        let (nodes, found) = array.free_nodes()?;
        let Some((domain, _)) = found else { return Ok((nodes, None)) };
        match self.state().sets.iter().position(|set| set.domain == domain) {
            Some(primitive) => Ok((nodes, Some(primitive))),
            None => fail!(Signature, "this attribute belongs to another scene"),
        }
    }

    /// These nodes at each instance of a primitive.
    fn formula(&self, primitive: usize, nodes: &[Id]) -> Result<Arc<Formula>> {
        let key = (primitive, nodes.to_vec());
        if let Some(known) = lock(&self.0.formulas).get(&key) {
            return Ok(known.clone());
        }
        let formula = {
            let symbols = lock(&self.0.symbols);
            Arc::new(Formula::new(&self.state(), &symbols, primitive, nodes)?)
        };
        let mut formulas = lock(&self.0.formulas);
        if formulas.len() >= MAX_KEPT_FORMULAS {
            formulas.clear();
        }
        formulas.insert(key, formula.clone());
        Ok(formula)
    }
}

impl Primitive {
    /// Its scene, and its number there.
    pub fn place(&self) -> (&Scene, usize) {
        (&self.scene, self.number)
    }

    /// The name that it was given.
    pub fn name(&self) -> String {
        let name = &self.scene.state().sets[self.number].name;
        name[1..name.len() - 1].into()
    }

    /// The number of instances.
    pub fn count(&self) -> usize {
        self.scene.state().sets[self.number].count
    }
}
