//! Data attributes, and the values of any attribute.

use arbelos_array::{Dtype, Spec, TracedArray, display_shape};
use arbelos_cuda::DeviceBuffer;
use arbelos_ir::sync::lock;
use arbelos_ir::{Buffer, Element, Id, Poll, Result, fail};

use super::{Primitive, Scene, Shared, check_width};
use crate::formula::state::{Data, tick};
use crate::formula::{Meaning, MirroredBuffer, Run, Source, State, WHOLE};

/// A traced array as the scene that it belongs to sees it.
pub struct Attribute {
    pub(crate) scene: Scene,
    pub(super) primitive: usize,
    pub(super) nodes: Vec<Id>,
    pub(super) spec: Spec,
    /// It keeps what it reads from being freed.
    pub(super) array: TracedArray,
}

/// `values` as data of this type stores them, unless that would change one.
fn stored(name: &str, dtype: Dtype, values: Buffer) -> Result<Buffer<'static>> {
    let (from, to) = (values.element(), if dtype.is_float() { Element::F64 } else { Element::I64 });
    if from == to && dtype != Dtype::Bool {
        return values.into_owned();
    }
    let numbers = || values.iter().map(|bits| from.decode(bits));
    let fits = |&x: &f64| match dtype {
        Dtype::F64 => true,
        Dtype::Bool => x == 0.0 || x == 1.0,
        _ => x.fract() == 0.0 && x.abs() < 2f64.powi(63),
    };
    if let Some(odd) = numbers().find(|x| !fits(x)) {
        fail!(Type, "the attribute '{name}' holds {dtype}, not {odd}. Create it from floats.");
    }
    Ok(Buffer::collect(to, numbers().map(|x| to.encode(x))))
}

/// Stored words as an array of this type.
fn narrowed(dtype: Dtype, words: Buffer<'static>) -> Buffer<'static> {
    match dtype.element() {
        Element::F64 | Element::I64 => words,
        to => Buffer::collect(to, words.iter().map(|x| to.encode(words.element().decode(x)))),
    }
}

impl State {
    /// Gives data the numbers of all its instances.
    pub(crate) fn put(&mut self, number: usize, values: &[f64]) -> Result<()> {
        let (size, data) = (self.data_spec(number).size(), &mut self.data[number]);
        if size != values.len() {
            fail!(
                Signature,
                "the count of the attribute '{}' has changed during a solve",
                data.name
            );
        }
        let values = Buffer::collect(Element::F64, values.iter().map(|value| value.to_bits()));
        data.values = stored(&data.name, data.spec.dtype, values)?.into();
        (data.epoch, self.version) = (self.sets[data.primitive].epoch, tick());
        Ok(())
    }
}

impl Primitive {
    /// Data with one row for each instance. Floats are kept as `f64`, and integers as `i64`.
    pub fn attribute(&self, name: &str, spec: &Spec, values: Buffer) -> Result<TracedArray> {
        let dtype = match spec.dtype.element() {
            Element::F64 | Element::F32 => Dtype::F64,
            Element::I64 => Dtype::I64,
            Element::Bool => Dtype::Bool,
        };
        let shape = spec.shape.get(usize::from(self.number != WHOLE)..).unwrap_or_default();
        let (width, values) = (check_width(shape)?, stored(name, dtype, values)?.into());
        self.scene.make_room(8 * spec.size())?;
        let mut table = lock(&self.scene.0.symbols);
        self.scene.change(|state| {
            let set = &state.sets[self.number];
            if state.whole_spec(self.number, &Spec::new(shape, dtype)).shape != spec.shape {
                let (owner, count, shape) = (&set.name, set.count, display_shape(&spec.shape));
                fail!(
                    Signature,
                    "{owner} has {count} instances, but the attribute '{name}' has the shape {shape}"
                );
            }
            let meanings = (0..width).map(|k| Meaning::Read(Source::Data(state.data.len()), k));
            let symbols = table.intern((state, self.number), dtype.element(), name, meanings.collect())?;
            let (array, epoch) = (set.domain.array((shape, dtype), &symbols, true)?, set.epoch);
            let (name, primitive, symbols) = (name.into(), self.number, symbols.into());
            state.data.push(Data { name, primitive, spec: array.spec(), symbols, values, epoch });
            Ok(array)
        })
    }
}

impl Attribute {
    /// An array that reads a scene's data.
    pub fn of(array: &TracedArray) -> Result<Attribute> {
        let owner = array.free_nodes()?.1.and_then(|(_, owner)| owner.downcast::<Shared>().ok());
        let Some(scene) = owner.map(Scene) else {
            fail!(Signature, "this array reads no data of a scene, so it is not an attribute");
        };
        let (nodes, primitive) = scene.locate(array)?;
        let primitive = primitive.unwrap_or(WHOLE);
        Ok(Attribute { scene, primitive, nodes, spec: array.spec(), array: array.clone() })
    }

    /// The scene that it belongs to.
    pub fn scene(&self) -> &Scene {
        &self.scene
    }

    /// The primitive that it belongs to, or `None` if it has one value for the whole scene.
    pub fn primitive(&self) -> Option<Primitive> {
        let (scene, number) = (self.scene.clone(), self.primitive);
        (number != WHOLE).then_some(Primitive { scene, number })
    }

    /// The number of the data that this is.
    pub(crate) fn data(&self) -> Result<usize> {
        let table = lock(&self.scene.0.symbols);
        if let Some(&Meaning::Read(Source::Data(number), _)) =
            self.nodes.first().and_then(|first| table.meanings.get(first))
            && let data = &self.scene.state().data[number]
            && (&data.symbols[..], &data.spec) == (&self.nodes, &self.spec)
            && self.array.is_read_only()
        {
            return Ok(number);
        }
        fail!(
            Value,
            "a data attribute is needed here, but this one is computed.\n\
             Use the data that it is computed from. For its values, call compute()."
        )
    }

    /// Whether it holds values, and is not computed from others.
    pub fn is_data(&self) -> bool {
        self.data().is_ok()
    }

    /// The values of a data attribute.
    pub fn value(&self) -> Result<(Spec, Buffer<'static>)> {
        let (number, state) = (self.data()?, self.scene.state());
        state.check_data(number)?;
        let (spec, values) = (self.whole_spec(&state), state.data[number].values.on_host()?);
        let values =
            if spec.size() > 0 { values } else { &Buffer::filled(values.element(), 0, 0)? };
        Ok((spec, narrowed(self.spec.dtype, values.clone())))
    }

    /// Gives a data attribute new values.
    pub fn assign(&self, shape: &[usize], values: Buffer) -> Result<()> {
        let number = self.data()?;
        let name = self.scene.state().data[number].name.clone();
        self.replace(shape, stored(&name, self.spec.dtype, values)?.into())
    }

    /// A copy of a data attribute's values that stays on the GPU, if the scene is there.
    pub fn device_value(&self) -> Result<Option<(Spec, DeviceBuffer)>> {
        let (number, state) = (self.data()?, self.scene.state());
        state.check_data(number)?;
        let spec = self.whole_spec(&state);
        let array = match state.is_on_device {
            false => return Ok(None),
            true if spec.dtype == Dtype::Bool || spec.size() == 0 => {
                DeviceBuffer::upload(&self.value()?.1)?
            }
            true => state.data[number].values.on_device()?.clone().into_unique()?,
        };
        Ok(Some((spec, array)))
    }

    /// Gives a data attribute a copy of an array. One of another type is converted on the host.
    pub fn assign_from_device(&self, shape: &[usize], values: &DeviceBuffer) -> Result<()> {
        match self.spec.dtype {
            Dtype::F64 | Dtype::I64 if values.element() == self.spec.dtype.element() => {
                self.replace(shape, values.clone().into_unique()?.into())
            }
            _ => self.assign(shape, values.download()?),
        }
    }

    fn replace(&self, shape: &[usize], values: MirroredBuffer) -> Result<()> {
        let number = self.data()?;
        self.scene.change(|state| {
            let (expected, name) = (self.whole_spec(state), &state.data[number].name);
            if expected.shape[..] != *shape && !(expected.size() == 0 && shape.contains(&0)) {
                let [own, given] = [&expected.shape[..], shape].map(display_shape);
                fail!(Signature, "the attribute '{name}' has the shape {own}, not {given}");
            }
            let data = &mut state.data[number];
            (data.values, data.epoch) = (values, state.sets[self.primitive].epoch);
            state.version = tick();
            Ok(())
        })
    }

    /// The values at all instances.
    pub fn compute(&self, poll: Poll) -> Result<(Spec, Buffer<'static>)> {
        let formula = self.scene.formula(self.primitive, &self.nodes)?;
        let state = self.scene.state();
        let mut run = Run::new(&state, self.scene.backend());
        run.prepare(&formula, poll)?;
        let words = run.evaluate(&formula, poll)?.on_host()?.clone();
        let element = if self.spec.dtype.is_float() { Element::F64 } else { Element::I64 };
        let words = words.reinterpreted(element);
        Ok((self.whole_spec(&state), narrowed(self.spec.dtype, words)))
    }

    fn whole_spec(&self, state: &State) -> Spec {
        state.whole_spec(self.primitive, &self.spec)
    }
}
