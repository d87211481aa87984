//! Whether each array of a signature is passed as scalars or as a buffer, and adapters between the two.
//!
//! This build decides by [`MAX_UNROLLED`], and a file records what its writer decided. What differs
//! is wrapped in an adapter as it is loaded, so the rest of the code knows one convention.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use arbelos_ir::archive::{self, Adapter, ensure, invalid, shared};
use arbelos_ir::{Builder, Error, External, Function, Id, Result, Step, StepKind, Type, fail};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::storage::check_len;
use crate::{Dtype, MAX_UNROLLED, Spec};

/// Version 1 of the format passes an array of up to this many elements as scalars, and does not say so.
const VERSION_1_MAX_UNROLLED: usize = 256;
/// No file passes a longer array as scalars. This bounds the IR that a few bytes can ask for.
const MAX_SAVED_UNROLLED: usize = 4096;
const _: () = assert!(1 <= MAX_UNROLLED && MAX_UNROLLED <= MAX_SAVED_UNROLLED);

/// The form of a [`Spec`] in a file.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedSpec {
    shape: Vec<usize>,
    dtype: Dtype,
    weak: bool,
    /// Version 1 lacks it.
    unrolled: Option<bool>,
}

impl From<Spec> for SavedSpec {
    fn from(spec: Spec) -> SavedSpec {
        let unrolled = Some(spec.is_unrolled());
        SavedSpec { shape: spec.shape.to_vec(), dtype: spec.dtype, weak: spec.weak, unrolled }
    }
}

impl TryFrom<SavedSpec> for Spec {
    type Error = Error;

    fn try_from(saved: SavedSpec) -> Result<Spec> {
        check_len(&saved.shape)?;
        Ok(Spec { shape: saved.shape.into(), dtype: saved.dtype, weak: saved.weak })
    }
}

/// An array, and the way in which it is passed.
#[derive(Deserialize)]
#[serde(try_from = "SavedSpec")]
pub(crate) struct Passed {
    pub spec: Spec,
    is_unrolled: bool,
}

impl TryFrom<SavedSpec> for Passed {
    type Error = Error;

    fn try_from(saved: SavedSpec) -> Result<Passed> {
        let (unrolled, spec) = (saved.unrolled, Spec::try_from(saved)?);
        Passed::saved(spec, unrolled)
    }
}

impl Passed {
    /// As a file says, or as version 1 did if the file does not say.
    pub fn saved(spec: Spec, unrolled: Option<bool>) -> Result<Passed> {
        let is_unrolled = unrolled.unwrap_or(spec.size() <= VERSION_1_MAX_UNROLLED);
        if is_unrolled && spec.size() > MAX_SAVED_UNROLLED || !is_unrolled && spec.size() <= 1 {
            fail!(File, "an array of {spec} is not passed that way");
        }
        Ok(Passed { spec, is_unrolled })
    }

    fn types(&self) -> impl ExactSizeIterator<Item = Type> {
        self.spec.types_if(self.is_unrolled)
    }
}

fn types(arrays: &[Passed]) -> impl Iterator<Item = Type> {
    arrays.iter().flat_map(Passed::types)
}

/// The values of some arrays, passed in another way.
fn converted(b: &Builder, from: &[Passed], to: &[Passed], mut values: &[Id]) -> Vec<Id> {
    let mut all = Vec::new();
    for (from, to) in from.iter().zip(to) {
        let own;
        (own, values) = values.split_at(from.types().len());
        match (from.is_unrolled, to.is_unrolled) {
            (true, false) => all.push(b.pack(to.spec.dtype.element(), own)),
            (false, true) => all.extend((0..to.spec.size()).map(|k| b.load(own[0], b.index(k).id))),
            _ => all.extend(own),
        }
    }
    all
}

/// How a function or a step takes and returns its arrays. It is read from any entry with these fields.
#[derive(Deserialize)]
pub(crate) struct Signature {
    pub inputs: Vec<Passed>,
    pub outputs: Vec<Passed>,
}

impl Signature {
    fn by_rule<'s>(
        sides: [impl Iterator<Item = &'s Spec>; 2],
        is_unrolled: fn(&Spec) -> bool,
    ) -> Signature {
        let passed = |spec: &Spec| Passed { spec: spec.clone(), is_unrolled: is_unrolled(spec) };
        let [inputs, outputs] = sides.map(|specs| specs.map(passed).collect());
        Signature { inputs, outputs }
    }

    /// The signature that passes every array as scalars.
    pub fn of_scalars(inputs: &[Spec], outputs: &[Spec]) -> Signature {
        Signature::by_rule([inputs.iter(), outputs.iter()], |_| true)
    }

    /// How this build passes the same arrays.
    fn native(&self) -> Signature {
        let sides = [&self.inputs, &self.outputs].map(|side| side.iter().map(|each| &each.spec));
        Signature::by_rule(sides, Spec::is_unrolled)
    }

    fn is_native(&self) -> bool {
        let mut all = self.inputs.iter().chain(&self.outputs);
        all.all(|each| each.is_unrolled == each.spec.is_unrolled())
    }

    fn check(&self, f: &Function) -> Result<()> {
        let fits = types(&self.inputs).eq(f.params().iter().copied())
            && types(&self.outputs).eq(f.result_types());
        ensure(fits, "a function does not fit its shapes")
    }

    /// A function with this signature that runs a step with the signature `inner`.
    fn around(&self, inner: &Signature, step: Step) -> Arc<Function> {
        let b = Builder::new();
        let params = b.params(&types(&self.inputs).collect::<Vec<_>>());
        let results = b.step(step, &converted(&b, &self.inputs, &inner.inputs, &params));
        b.finish(&converted(&b, &inner.outputs, &self.outputs, &results))
    }

    /// `f`, which has this signature, as a function that passes arrays as this build does.
    pub fn adapt(&self, f: Arc<Function>) -> Arc<Function> {
        if self.is_native() { f } else { self.native().around(self, Step::new(StepKind::Call, f)) }
    }

    /// What the entry of a step loads as, if the file's functions use the step with this signature.
    pub fn entry(self, external: Arc<dyn External>) -> Box<dyn Any> {
        if self.is_native() {
            return Box::new(external);
        }
        // Equal steps must become calls of one function, to be shared and batched. The file's
        // entries keep the bodies alive, so their addresses tell them apart.
        let known = RefCell::new(FxHashMap::<Vec<*const Function>, Arc<Function>>::default());
        let adapter: Adapter = Rc::new(move |bodies| {
            let key: Vec<_> = bodies.iter().map(Arc::as_ptr).collect();
            if let Some(f) = known.borrow().get(&key) {
                return Ok(f.clone());
            }
            ensure(external.signature().is_some() || !bodies.is_empty(), "a step has no body")?;
            bodies.iter().try_for_each(|body| self.check(body))?;
            let bodies = bodies.iter().map(|body| self.adapt(body.clone())).collect();
            let step = Step { kind: StepKind::External(external.clone()), bodies };
            let f = self.around(&self.native(), step);
            known.borrow_mut().insert(key, f.clone());
            Ok(f)
        });
        Box::new(adapter)
    }
}

/// Loads a kind of step whose entry has `inputs` and `outputs`, with any adapter that it needs.
pub(crate) fn load_step(kind: archive::Kind, bytes: &[u8]) -> Result<Box<dyn Any>> {
    let external = (kind.load)(bytes)?.downcast::<Arc<dyn External>>();
    let external = external.map_err(|_| invalid("an entry is no step"))?;
    Ok(archive::record::<Signature>(bytes)?.entry(*external))
}

/// A [`Traced`](crate::Traced) as a file has it.
#[derive(Deserialize)]
pub(crate) struct SavedFunction {
    #[serde(with = "shared")]
    function: Arc<Function>,
    inputs: Vec<Passed>,
    outputs: Vec<Passed>,
}

impl SavedFunction {
    /// The function as this build calls it, with its inputs and outputs.
    pub fn adapted(self) -> Result<(Arc<Function>, [Vec<Spec>; 2])> {
        let signature = Signature { inputs: self.inputs, outputs: self.outputs };
        signature.check(&self.function)?;
        let specs = |side: Vec<Passed>| side.into_iter().map(|each| each.spec).collect();
        Ok((signature.adapt(self.function), [signature.inputs, signature.outputs].map(specs)))
    }
}
