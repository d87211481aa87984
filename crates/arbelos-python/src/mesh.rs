//! Scenes, on arrays that Python has already converted.

use arbelos_array::tensor::tensors;
use arbelos_cpu::Backend;
use arbelos_mesh::{self as mesh, AttributeImage, SceneImage};
use arbelos_native::KINDS;
use pyo3::prelude::*;

use crate::cuda::DeviceArray;
use crate::minimizer::Minimizer;
use crate::ndarray::{Copied, from_buffer};
use crate::operand::{Operand, arrays};
use crate::signals::detached;
use crate::traced::Tracer;
use crate::{Object, methods};

impl Copied {
    fn integers(&self) -> &[i64] {
        bytemuck::try_cast_slice(self.1.bytes()).unwrap_or_default()
    }
}

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Scene(mesh::Scene);

methods!(Scene {
    #[new]
    new(is_cuda: bool) -> Scene = {
        let new = if is_cuda { mesh::Scene::on_cuda } else { mesh::Scene::new };
        Scene(new(Backend::from_environment()?)?)
    };
    primitive(&self, name: &str, count: usize, is_dynamic: bool) -> Primitive =
        Primitive(self.0.primitive(name, count, is_dynamic)?);
    attribute(&self, name: &str, data: Copied) -> Tracer =
        Tracer::value(self.0.attribute(name, &data.0, data.1)?);
    union(&self, name: &str, parts: Vec<Operand>) -> Tracer =
        Tracer::value(self.0.union(name, &arrays(parts))?);
    add_energy(
        &self, energy: Operand, projection: &str, targets: Option<Vec<Operand>>, name: Option<&str>
    ) -> Term = {
        let targets = targets.map(arrays);
        Term(self.0.add_energy(&energy.0, projection.parse()?, targets.as_deref(), name)?)
    };
    minimizer(&self, targets: Vec<Operand>) -> Minimizer =
        Minimizer(mesh::Minimizer::new(&self.0, &arrays(targets), Vec::new())?);
    function(&self, inputs: Vec<Operand>, attribute: Option<Operand>) -> SceneFunction =
        SceneFunction(self.0.function(&arrays(inputs), attribute.as_ref().map(|own| &own.0))?);
    identity(&self) -> usize = self.0.identity();
    version(&self) -> u64 = self.0.version();
    copy(&self) -> Scene = Scene(self.0.image()?.restore(Backend::from_environment()?)?);
    encode(&self) -> Vec<u8> = self.0.image()?.encode()?;
    #[staticmethod]
    decode(bytes: &[u8]) -> Scene =
        Scene(SceneImage::decode(bytes, KINDS)?.restore(Backend::from_environment()?)?);
    primitive_at(&self, number: usize) -> Primitive = Primitive(self.0.primitive_at(number)?);
    connection_at(&self, number: usize) -> Connection = Connection(self.0.connection_at(number)?);
    term_at(&self, number: usize) -> Term = Term(self.0.term_at(number));
    /// The counterpart of an attribute of the scene that this is a copy of.
    counterpart(&self, attribute: &Attribute) -> Tracer =
        Tracer::value(attribute.0.image()?.restore(&self.0)?);
    decode_attribute(&self, bytes: &[u8]) -> Tracer =
        Tracer::value(AttributeImage::decode(bytes, KINDS)?.restore(&self.0)?);
});

#[pyclass(frozen, eq, module = "arbelos._core")]
#[derive(PartialEq)]
pub(crate) struct Primitive(mesh::Primitive);

methods!(Primitive {
    place(&self) -> (Scene, usize) = (Scene(self.0.place().0.clone()), self.0.place().1);
    name(&self) -> String = self.0.name();
    count(&self) -> usize = self.0.count();
    attribute(&self, name: &str, data: Copied) -> Tracer =
        Tracer::value(self.0.attribute(name, &data.0, data.1)?);
    connect(&self, target: &Primitive, indices: Copied, offsets: Option<Copied>) -> Connection = {
        let offsets = offsets.as_ref().map(Copied::integers);
        Connection(self.0.connect(&target.0, &indices.0.shape, indices.integers(), offsets)?)
    };
});

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Connection(mesh::Connection);

methods!(Connection {
    place(&self) -> (Scene, usize) = (Scene(self.0.place().0.clone()), self.0.place().1);
    update(&self, indices: Copied, offsets: Option<Copied>) -> () =
        self.0.update(&indices.0.shape, indices.integers(), offsets.as_ref().map(Copied::integers))?;
    join(&self, attribute: Operand) -> Tracer = Tracer::value(self.0.join(&attribute.0)?);
    sum(&self, attribute: Operand) -> Tracer = Tracer::value(self.0.sum(&attribute.0)?);
    mean(&self, attribute: Operand) -> Tracer = Tracer::value(self.0.mean(&attribute.0)?);
});

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Attribute(mesh::Attribute);

methods!(Attribute {
    /// `None` if the array reads no data of a scene.
    #[staticmethod]
    of(array: Operand) -> Option<Attribute> =
        array.0.has_owner().then(|| mesh::Attribute::of(&array.0).map(Attribute)).transpose()?;
    scene(&self) -> Scene = Scene(self.0.scene().clone());
    encode(&self) -> Vec<u8> = self.0.image()?.encode()?;
    is_data(&self) -> bool = self.0.is_data();
    primitive(&self) -> Option<Primitive> = self.0.primitive().map(Primitive);
    value<'py>(&self, py: Python<'py>) -> Object<'py> = {
        let (spec, values) = self.0.value()?;
        from_buffer(py, &spec, values)?
    };
    assign(&self, data: Copied) -> () = self.0.assign(&data.0.shape, data.1)?;
    /// A copy on the GPU, or `None` if the scene is not there.
    device_value(&self) -> Option<DeviceArray> =
        self.0.device_value()?.map(|(spec, array)| DeviceArray { spec, array });
    assign_from_device(&self, data: &DeviceArray) -> () =
        self.0.assign_from_device(&data.spec.shape, &data.array)?;
    compute<'py>(&self, py: Python<'py>) -> Object<'py> = {
        let (spec, values) = detached(py, |poll| self.0.compute(poll))?;
        from_buffer(py, &spec, values)?
    };
});

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Term(mesh::Term);

methods!(Term {
    place(&self) -> (Scene, usize) = (Scene(self.0.place().0.clone()), self.0.place().1);
    remove(&self) -> () = self.0.remove();
    is_removed(&self) -> bool = self.0.is_removed();
    is_enabled(&self) -> bool = self.0.is_enabled();
    set_enabled(&self, is_enabled: bool) -> () = self.0.set_enabled(is_enabled);
    projection(&self) -> &'static str = self.0.projection().name();
    set_projection(&self, name: &str) -> () = self.0.set_projection(name.parse()?);
});

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct SceneFunction(mesh::SceneFunction);

methods!(SceneFunction {
    record(&self, args: Vec<Operand>) -> Tracer =
        Tracer::value(self.0.record(&tensors(&arrays(args)))?.into_array()?);
});
