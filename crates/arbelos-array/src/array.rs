//! Traced arrays, and the ways to make one.

use std::fmt;

use serde::{Deserialize, Serialize};
use std::hash::BuildHasher;
use std::sync::Arc;

use arbelos_ir::{Buffer, Id, Node, Result, Type, fail};
use rustc_hash::FxBuildHasher;

use crate::layout::{Layout, Shape, display_shape, size};
use crate::recorder::{Context, Trace, record};
use crate::signature::SavedSpec;
use crate::storage::{Ids, check_len};
use crate::{Dtype, Owner};

/// An array of up to this many elements is held, and passed to functions, as scalars.
pub const MAX_UNROLLED: usize = 256;

/// All that a trace knows of an argument or a result.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "SavedSpec", try_from = "SavedSpec")]
pub struct Spec {
    /// The length of each axis.
    pub shape: Shape,
    /// The type of the elements.
    pub dtype: Dtype,
    /// Whether it is a Python scalar, which adapts to the type of the array beside it.
    pub weak: bool,
}

/// The IR types that stand for these in a signature.
pub(crate) fn types(specs: &[Spec]) -> impl Iterator<Item = Type> {
    specs.iter().flat_map(Spec::types)
}

impl Spec {
    /// An ordinary array's.
    pub fn new(shape: &[usize], dtype: Dtype) -> Spec {
        Spec { shape: shape.into(), dtype, weak: false }
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        size(&self.shape)
    }

    /// Whether a function takes or returns it as one scalar per element, and not as one IR array.
    pub fn is_unrolled(&self) -> bool {
        self.size() <= MAX_UNROLLED
    }

    /// The number of IR values that stand for it in a signature.
    pub fn value_count(&self) -> usize {
        if self.is_unrolled() { self.size() } else { 1 }
    }

    /// The IR types that stand for it in a signature.
    pub(crate) fn types(&self) -> impl Iterator<Item = Type> + use<> {
        self.types_if(self.is_unrolled())
    }

    /// The same, if it is passed as scalars or if it is not.
    pub(crate) fn types_if(&self, is_unrolled: bool) -> std::iter::RepeatN<Type> {
        match is_unrolled {
            true => std::iter::repeat_n(Type::scalar(self.dtype.element()), self.size()),
            false => std::iter::repeat_n(Type::array(self.dtype.element(), self.size()), 1),
        }
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} of shape {}", self.dtype, display_shape(&self.shape))
    }
}

/// A view of traced elements. As in NumPy, a clone or a slice shares them, writes included.
#[derive(Clone)]
pub struct TracedArray {
    pub(crate) trace: Arc<Trace>,
    pub(crate) slot: usize,
    pub(crate) layout: Layout,
    /// For a view through a traced index: a value of that trace, which adds to every position.
    pub(crate) shift: Option<(Arc<Trace>, Id)>,
    pub(crate) dtype: Dtype,
    pub(crate) weak: bool,
    pub(crate) read_only: bool,
    pub(crate) owner: Option<Owner>,
}

impl TracedArray {
    /// A constant, from its elements in row-major order.
    pub fn constant(shape: &[usize], dtype: Dtype, data: Buffer) -> Result<TracedArray> {
        if data.len() != check_len(shape)? || data.element() != dtype.element() {
            let (len, element, spec) = (data.len(), data.element(), Spec::new(shape, dtype));
            fail!(Value, "{len} {element} values do not make an array of {spec}");
        }
        record(|cx| {
            if data.len() <= MAX_UNROLLED {
                let scalars = data.iter().map(|bits| cx.constant(data.element(), bits));
                return Ok(cx.array_of_scalars(shape, dtype, scalars.collect()));
            }
            let mut constants = cx.recorder.constants.borrow_mut();
            let hash = FxBuildHasher.hash_one((data.element(), data.bytes()));
            let known = constants
                .get(&hash)
                .filter(|known| known.element() == data.element() && known.bytes() == data.bytes());
            let data = known.cloned().map_or_else(|| data.into_owned(), Ok)?;
            constants.insert(hash, data.clone());
            Ok(cx.array_of_buffer(shape, dtype, cx.table(data)))
        })
    }

    /// A weak scalar constant, by its bits.
    pub fn literal(dtype: Dtype, bits: u64) -> Result<TracedArray> {
        let scalar = |cx: &Context| Ids::from_elem(cx.constant(dtype.element(), bits), 1);
        record(|cx| Ok(cx.array_of_scalars(&[], dtype, scalar(cx)).with_weak(true)))
    }

    /// A weak float constant.
    pub fn float(value: f64) -> Result<TracedArray> {
        TracedArray::literal(Dtype::F64, value.to_bits())
    }

    /// A weak integer constant.
    pub fn int(value: i64) -> Result<TracedArray> {
        TracedArray::literal(Dtype::I64, value as u64)
    }

    /// An array of equal elements.
    pub fn full(shape: &[usize], dtype: Dtype, value: f64) -> Result<TracedArray> {
        let len = check_len(shape)?;
        record(|cx| {
            let value = dtype.wrap(cx.val(cx.number(dtype.element(), value))).id;
            Ok(match len <= MAX_UNROLLED {
                true => cx.array_of_scalars(shape, dtype, Ids::from_elem(value, len)),
                false => cx.array_of_buffer(shape, dtype, cx.fill(cx.index(len).id, value)),
            })
        })
    }

    /// The integers below `len`.
    pub fn arange(len: usize) -> Result<TracedArray> {
        record(|cx| {
            let values = match len <= MAX_UNROLLED {
                true => (0..len).map(|k| cx.index(k).id).collect(),
                false => vec![cx.tabulate(&[len], Dtype::I64, |_, index| index[0])?],
            };
            Ok(cx.array_of(&Spec::new(&[len], Dtype::I64), &mut values.into_iter()))
        })
    }

    /// A named unknown that belongs to no function, for looking at the expressions that code makes.
    pub fn symbol(name: &str, spec: &Spec) -> Result<TracedArray> {
        check_len(&spec.shape)?;
        let symbol = Trace::free()
            .visit(|cx| Ok(cx.array_of(spec, &mut spec.types().map(|ty| cx.param(ty)))))?;
        symbol.label(name)?;
        Ok(symbol)
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The number of axes.
    pub fn ndim(&self) -> usize {
        self.layout.shape.len()
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        self.layout.size()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Whether this stands for a Python scalar; see [`Spec::weak`].
    pub fn is_weak(&self) -> bool {
        self.weak
    }

    /// This array, as a Python scalar or not.
    pub fn with_weak(self, weak: bool) -> TracedArray {
        TracedArray { weak, ..self }
    }

    /// The shape and type.
    pub fn spec(&self) -> Spec {
        Spec { shape: self.layout.shape.clone(), dtype: self.dtype, weak: self.weak }
    }

    /// Whether the elements lie side by side in their storage, in row-major order.
    pub fn is_contiguous(&self) -> bool {
        Layout { offset: 0, ..self.layout.clone() }.is_whole(self.size())
    }

    /// Whether a write to one of the two might change the other.
    pub fn shares_storage(&self, other: &TracedArray) -> bool {
        Arc::ptr_eq(&self.trace, &other.trace) && self.slot == other.slot
    }

    /// An array with the same elements and its own storage.
    pub fn copy(&self) -> Result<TracedArray> {
        let spec = Spec { weak: false, ..self.spec() };
        record(|cx| Ok(cx.array_of(&spec, &mut cx.values(self)?.into_iter())))
    }

    /// The elements in row-major order, if they were given as constants or have folded to them.
    pub fn known(&self) -> Result<Option<Buffer<'static>>> {
        let collect = |bits: Option<Vec<u64>>| {
            bits.map(|bits| Buffer::collect(self.dtype.element(), bits.into_iter()))
        };
        record(|cx| {
            if self.size() <= MAX_UNROLLED {
                return Ok(collect(
                    cx.scalars(self)?.iter().map(|&id| cx.node(id).bits()).collect(),
                ));
            }
            let (Node::Table(table), None) = (cx.node(cx.storage(self)?), &self.shift) else {
                return Ok(None);
            };
            let table = cx.function().table(table).clone();
            if self.layout.is_whole(table.len()) {
                return Ok(Some(table));
            }
            Ok(collect(self.layout.positions().map(|position| table.get(position)).collect()))
        })
    }
}
