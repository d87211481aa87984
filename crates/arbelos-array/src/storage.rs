//! The elements behind an array and all its views.

use std::collections::BTreeMap;
use std::sync::Arc;

use arbelos_ir::{Id, Node, Result, Scope, StepKind, Val, Write, fail};
use smallvec::SmallVec;

use crate::aliasing::stale;
use crate::layout::{Layout, display_shape, size};
use crate::recorder::{Context, record};
use crate::{Dtype, MAX_UNROLLED, Spec, TracedArray};

pub(crate) type Ids = SmallVec<[Id; 4]>;

/// The most elements in one array.
const MAX_LEN: usize = u32::MAX as usize;
/// An array with nothing to fold is computed with by maps from this many elements on.
pub(crate) const MIN_MAPPED: usize = 32;

#[derive(Clone)]
pub(crate) enum Storage {
    Scalars(Ids),
    /// An IR array, and the elements that have been assigned one by one since it was made.
    Buffer(Id, BTreeMap<usize, Id>),
    /// So many elements, which are not known, since a write may or may not have reached them.
    Stale(usize),
}

impl Storage {
    pub fn nodes(&self) -> &[Id] {
        match self {
            Storage::Scalars(scalars) => scalars,
            Storage::Buffer(buffer, _) => std::slice::from_ref(buffer),
            Storage::Stale(_) => &[],
        }
    }
}

/// An array as a map reads it: one scalar for all elements, or an IR array with a layout.
pub(crate) struct Source {
    pub id: Id,
    pub layout: Layout,
    shift: Option<Id>,
}

impl Source {
    /// This source, for reading from a scope inside `scope`.
    pub fn within(&self, scope: &Scope) -> Source {
        let shift = self.shift.map(|shift| scope.import(shift));
        Source { id: scope.import(self.id), layout: self.layout.clone(), shift }
    }

    /// The element at a position in the storage.
    pub fn at<'s>(&self, scope: &'s Scope, position: Val<'s>) -> Val<'s> {
        let source = scope.val(scope.import(self.id));
        if !scope.ty(source.id).is_array() {
            return source;
        }
        source.load(self.shift.map_or(position, |shift| position + scope.val(scope.import(shift))))
    }

    /// The element at these indices.
    pub fn read<'s>(&self, scope: &'s Scope, indices: &[Val<'s>]) -> Val<'s> {
        self.at(scope, self.layout.position(scope, indices))
    }
}

pub(crate) fn check_len(shape: &[usize]) -> Result<usize> {
    if shape.iter().fold(1usize, |size, &len| size.saturating_mul(len.max(1))) > MAX_LEN {
        fail!(Limit, "an array of shape {} has more than {MAX_LEN} elements", display_shape(shape));
    }
    Ok(size(shape))
}

impl TracedArray {
    /// A vector of zeros that is one IR array however short, for a map to write.
    pub fn blank(len: usize, dtype: Dtype) -> Result<TracedArray> {
        let len = check_len(&[len])?;
        record(|cx| Ok(cx.array_of_buffer(&[len], dtype, cx.zeros(dtype.element(), len))))
    }
}

impl Context<'_> {
    fn store(&self, storage: Storage, shape: &[usize], dtype: Dtype) -> TracedArray {
        let owner = self.owner(storage.nodes().iter().copied()).unwrap_or_else(|clash| {
            self.recorder.domains.borrow_mut().clash = Some(clash);
            None
        });
        let mut storages = self.recorder.storages.borrow_mut();
        storages.push(storage);
        let (trace, slot) = (self.trace.clone(), storages.len() - 1);
        let owner = self.hold(owner, slot, None);
        TracedArray {
            trace,
            slot,
            layout: Layout::contiguous(shape),
            shift: None,
            dtype,
            weak: false,
            read_only: false,
            owner,
        }
    }

    pub fn array_of_scalars(&self, shape: &[usize], dtype: Dtype, scalars: Ids) -> TracedArray {
        self.store(Storage::Scalars(scalars), shape, dtype)
    }

    pub fn array_of_buffer(&self, shape: &[usize], dtype: Dtype, buffer: Id) -> TracedArray {
        self.store(Storage::Buffer(buffer, BTreeMap::new()), shape, dtype)
    }

    /// An array from the next of the values that stand for it in a signature.
    pub fn array_of(&self, spec: &Spec, values: &mut dyn Iterator<Item = Id>) -> TracedArray {
        let mut values: Ids = values.take(spec.value_count()).collect();
        let storage = if spec.is_unrolled() {
            Storage::Scalars(values)
        } else {
            Storage::Buffer(values.remove(0), BTreeMap::new())
        };
        TracedArray { weak: spec.weak, ..self.store(storage, &spec.shape, spec.dtype) }
    }

    /// The values that stand for an array in a signature.
    pub fn values(&self, array: &TracedArray) -> Result<Ids> {
        if array.spec().is_unrolled() {
            self.scalars(array)
        } else {
            Ok(Ids::from_elem(self.buffer(array)?, 1))
        }
    }

    /// The values of several arrays, one after another.
    pub fn all_values(&self, arrays: &[TracedArray]) -> Result<Vec<Id>> {
        let mut all = Vec::new();
        arrays.iter().try_for_each(|array| self.values(array).map(|values| all.extend(values)))?;
        Ok(all)
    }

    /// Whether operations on an array are better as maps than element by element. A small one has no
    /// constants to fold if a map has made it, or if it is a part of a large array that a traced
    /// index picks or an inner trace reads.
    pub fn is_mapped(&self, array: &TracedArray) -> Result<bool> {
        if !(MIN_MAPPED..=MAX_UNROLLED).contains(&array.size()) {
            return Ok(array.size() > MAX_UNROLLED);
        }
        let is_outer = !Arc::ptr_eq(&array.trace, self.trace);
        self.inspect(array, |cx, slot| {
            let Storage::Buffer(buffer, assigned) = &cx.recorder.storages.borrow()[slot] else {
                return false;
            };
            let f = cx.function();
            match (f.ty(*buffer).fixed_len() > Some(MAX_UNROLLED), f.node(*buffer)) {
                (true, node) => {
                    array.shift.is_some() || is_outer && !matches!(node, Node::Table(_))
                }
                (false, Node::Output(step, _)) if assigned.is_empty() => {
                    let Node::Step(step) = f.node(step) else { return false };
                    matches!(f.step(step).kind, StepKind::Map(_))
                }
                _ => false,
            }
        })
    }

    /// An array that is about to be written. Filling it is cheaper than copying a constant.
    pub fn writable(&self, array: Id) -> Id {
        let Node::Table(table) = self.node(array) else { return array };
        let table = self.function().table(table).clone();
        match table.get(0).filter(|&first| table.iter().all(|bits| bits == first)) {
            Some(bits) => self.fill(self.length(array), self.constant(table.element(), bits)),
            None => array,
        }
    }

    pub fn any_is_mapped<'a>(
        &self,
        arrays: impl IntoIterator<Item = &'a TracedArray>,
    ) -> Result<bool> {
        arrays.into_iter().try_fold(false, |found, array| Ok(found || self.is_mapped(array)?))
    }

    /// What a traced index adds to an array's positions.
    pub fn shift(&self, array: &TracedArray) -> Result<Option<Id>> {
        let fetch = |(trace, id): &(_, Id)| Ok(self.fetch(trace, |_| Ok([*id]))?[0]);
        array.shift.as_ref().map(fetch).transpose()
    }

    /// The elements at these positions of an array's layout.
    pub fn elements(
        &self,
        array: &TracedArray,
        positions: impl Iterator<Item = usize>,
    ) -> Result<Ids> {
        if let Some(shift) = self.shift(array)? {
            let (storage, shift) = (self.val(self.storage(array)?), self.val(shift));
            return Ok(positions
                .map(|position| storage.load(shift + position as i64).id)
                .collect());
        }
        let (trace, slot) = self.locate(array);
        self.fetch(&trace, |cx| {
            Ok(match &cx.recorder.storages.borrow()[slot] {
                Storage::Stale(_) => return Err(stale()),
                Storage::Scalars(scalars) => positions.map(|position| scalars[position]).collect(),
                Storage::Buffer(buffer, assigned) => {
                    let load = |position| cx.load(*buffer, cx.index(position).id);
                    positions
                        .map(|position| {
                            assigned.get(&position).copied().unwrap_or_else(|| load(position))
                        })
                        .collect()
                }
            })
        })
    }

    /// An array's elements in row-major order.
    pub fn scalars(&self, array: &TracedArray) -> Result<Ids> {
        self.elements(array, array.layout.positions())
    }

    /// An array's whole storage as an IR array.
    pub fn storage(&self, array: &TracedArray) -> Result<Id> {
        let (trace, slot) = self.locate(array);
        let [buffer] = self.fetch(&trace, |cx| {
            Ok([match &mut cx.recorder.storages.borrow_mut()[slot] {
                Storage::Stale(_) => return Err(stale()),
                Storage::Scalars(scalars) => cx.pack(array.dtype.element(), scalars),
                Storage::Buffer(buffer, assigned) => {
                    for (position, value) in std::mem::take(assigned) {
                        let (array, position) = (cx.writable(*buffer), cx.index(position).id);
                        *buffer = cx.write(Write::Set, array, position, value);
                    }
                    *buffer
                }
            }])
        })?;
        Ok(buffer)
    }

    pub fn source(&self, array: &TracedArray) -> Result<Source> {
        let Layout { shape, strides, offset } = &array.layout;
        let id = match array.size() > 0
            && shape.iter().zip(strides).all(|(&len, &stride)| len == 1 || stride == 0)
        {
            true => self.elements(array, [*offset as usize].into_iter())?[0],
            false => self.storage(array)?,
        };
        let shift = self.shift(array)?;
        let id =
            if let (Node::Fill([_, value]), None) = (self.node(id), shift) { value } else { id };
        Ok(Source { id, layout: array.layout.clone(), shift })
    }

    /// Whether an array's elements are all those of its `storage`, in order.
    pub fn is_whole(&self, array: &TracedArray, storage: Id) -> bool {
        array.shift.is_none()
            && self.ty(storage).fixed_len().is_some_and(|len| array.layout.is_whole(len))
    }

    /// An IR array of just this array's elements, in row-major order.
    pub fn buffer(&self, array: &TracedArray) -> Result<Id> {
        let storage = self.storage(array)?;
        if self.is_whole(array, storage) {
            return Ok(storage);
        }
        let source = self.source(array)?;
        self.tabulate(array.shape(), array.dtype, |scope, indices| source.read(scope, indices))
    }

    pub fn extents(&self, shape: &[usize]) -> Vec<Id> {
        shape.iter().map(|&len| self.index(len).id).collect()
    }

    /// An IR array whose elements are a formula of their indices.
    pub fn tabulate(
        &self,
        shape: &[usize],
        dtype: Dtype,
        element: impl for<'s> FnOnce(&'s Scope, &[Val<'s>]) -> Val<'s>,
    ) -> Result<Id> {
        let blank = self.zeros(dtype.element(), check_len(shape)?);
        Ok(self.map(&self.extents(shape), blank, |scope, indices, array| {
            array.write(
                Write::Put,
                Layout::contiguous(shape).position(scope, indices),
                element(scope, indices),
            )
        }))
    }

    /// Assigns to positions of an array's layout.
    pub fn set_elements(
        &self,
        array: &TracedArray,
        elements: impl Iterator<Item = (usize, Id)>,
    ) -> Result<()> {
        if let Some(shift) = self.shift(array)? {
            let write = |storage, (position, value)| {
                self.write(Write::Set, storage, (self.val(shift) + position as i64).id, value)
            };
            self.set_storage(array, elements.fold(self.writable(self.storage(array)?), write));
            return Ok(());
        }
        let elements: SmallVec<[(usize, Id); 4]> = elements.collect();
        let slot = self.locate(array).1;
        let storage = &mut self.recorder.storages.borrow_mut()[slot];
        self.owner(storage.nodes().iter().copied().chain(elements.iter().map(|each| each.1)))?;
        match storage {
            Storage::Scalars(scalars) => {
                elements.into_iter().for_each(|(position, value)| scalars[position] = value)
            }
            Storage::Buffer(_, assigned) => assigned.extend(elements),
            Storage::Stale(_) => return Err(stale()),
        }
        Ok(())
    }

    /// Replaces an array's whole storage.
    pub fn set_storage(&self, array: &TracedArray, buffer: Id) {
        let slot = self.locate(array).1;
        self.recorder.storages.borrow_mut()[slot] = Storage::Buffer(buffer, BTreeMap::new());
    }
}
