//! Indexing, by NumPy's rules.

use arbelos_ir::{Buffer, Element, Fault, Result, Scope, StepKind, Write, fail};

use crate::elementwise::elementwise;
use crate::layout::{Layout, Shape, broadcast_shapes, display_shape};
use crate::recorder::record;
use crate::storage::Ids;
use crate::{Dtype, MAX_UNROLLED, TracedArray, Ufunc};

/// One entry of an index.
#[derive(Clone)]
pub enum Index {
    /// One position, which may count from the end.
    At(i64),
    /// Python's `start:stop:step`.
    Slice(Option<i64>, Option<i64>, Option<i64>),
    /// A new axis of length one.
    NewAxis,
    /// As many whole axes as are left.
    Ellipsis,
    /// Integer positions, or a boolean mask.
    Array(TracedArray),
}

impl Index {
    /// A whole axis.
    pub const ALL: Index = Index::Slice(None, None, None);

    /// Whether this is a mask whose values are not known, so that neither is the count that it picks.
    pub fn is_traced_mask(&self) -> Result<bool> {
        match self {
            Index::Array(mask) if mask.dtype == Dtype::Bool => Ok(mask.known()?.is_none()),
            _ => Ok(false),
        }
    }

    fn axes(&self) -> usize {
        match self {
            Index::NewAxis | Index::Ellipsis => 0,
            Index::Array(mask) if mask.dtype == Dtype::Bool => mask.ndim(),
            _ => 1,
        }
    }
}

/// The elements that an index picks.
enum Selection {
    View(TracedArray),
    /// Their positions in the storage.
    Scattered(TracedArray),
}

/// Python's slice of an axis: the first position, the step and the count.
fn slice(
    len: i64,
    start: Option<i64>,
    stop: Option<i64>,
    step: Option<i64>,
) -> Result<(i64, i64, usize)> {
    let step = step.unwrap_or(1).clamp(-len - 1, len + 1);
    if step == 0 {
        fail!(Value, "slice step cannot be zero");
    }
    let (first, last) = if step > 0 { (0, len) } else { (len - 1, -1) };
    let bound = |given: i64| {
        (if given < 0 { given + len } else { given }).clamp(first.min(last), first.max(last))
    };
    let (start, stop) = (start.map_or(first, bound), stop.map_or(last, bound));
    let count = ((stop - start + step - step.signum()) / step).max(0);
    Ok((if count == 0 { 0 } else { start }, step, count as usize))
}

fn position(index: i64, axis: usize, len: usize) -> Result<i64> {
    if !(-(len as i64)..len as i64).contains(&index) {
        fail!(Index, "index {index} is out of bounds for axis {axis} with size {len}");
    }
    Ok(index.rem_euclid(len as i64))
}

fn integers(shape: &[usize], values: Vec<u64>) -> Result<TracedArray> {
    TracedArray::constant(shape, Dtype::I64, Buffer::collect(Element::I64, values.into_iter()))
}

impl TracedArray {
    /// The offsets in the storage that an array of indices picks from `axis` on.
    fn offsets(&self, index: &TracedArray, axis: usize) -> Result<TracedArray> {
        if index.dtype == Dtype::Bool {
            let axes: Shape = (axis..axis + index.ndim()).collect();
            let covered = Layout { offset: 0, ..self.with_axes(&axes).layout };
            if covered.shape[..] != *index.shape() {
                let (mask, axes) = (display_shape(index.shape()), display_shape(&covered.shape));
                fail!(
                    Index,
                    "boolean index of shape {mask} did not match indexed axes of shape {axes}"
                );
            }
            let Some(mask) = index.known()? else {
                fail!(
                    Trace,
                    "a traced mask would give an array whose length depends on values.\nUse np.where(mask, a, b), or assign a scalar under the mask."
                );
            };
            let chosen: Vec<u64> = covered
                .positions()
                .zip(mask.iter())
                .filter(|entry| entry.1 != 0)
                .map(|entry| entry.0 as u64)
                .collect();
            return integers(&[chosen.len()], chosen);
        }
        if index.dtype.is_float() {
            fail!(Index, "arrays used as indices must be of integer (or boolean) type");
        }
        let (len, stride) = (self.shape()[axis], self.layout.strides[axis]);
        if let Some(known) = index.known()? {
            let offset = |bits| Ok((position(bits as i64, axis, len)? * stride) as u64);
            return integers(index.shape(), known.iter().map(offset).collect::<Result<_>>()?);
        }
        elementwise(&[index], Dtype::I64, |x| {
            let position = x[0].lt(0).select(x[0] + len as i64, x[0]);
            position.require(position.ge(0) & position.lt(len as i64), Fault::Index) * stride
        })
    }

    fn selection(&self, indices: &[Index]) -> Result<Selection> {
        let used: usize = indices.iter().map(Index::axes).sum();
        if used > self.ndim() {
            fail!(
                Index,
                "too many indices for array: array is {}-dimensional, but {used} were indexed",
                self.ndim()
            );
        }
        let ellipses = indices.iter().filter(|index| matches!(index, Index::Ellipsis)).count();
        if ellipses > 1 {
            fail!(Index, "an index can only have a single ellipsis ('...')");
        }
        let mut layout = Layout { offset: self.layout.offset, ..Layout::contiguous(&[]) };
        // The entries that pick, each with the number of axes kept before it.
        let (mut axis, mut picks, mut offsets) = (0, Vec::new(), Vec::new());
        for (entry, index) in
            indices.iter().chain((ellipses == 0).then_some(&Index::Ellipsis)).enumerate()
        {
            let mut keep = |len: usize, stride: i64| {
                layout.shape.push(len);
                layout.strides.push(stride);
            };
            match index {
                Index::NewAxis => keep(1, 0),
                Index::Ellipsis => {
                    (axis..axis + self.ndim() - used)
                        .for_each(|axis| keep(self.shape()[axis], self.layout.strides[axis]));
                    axis += self.ndim() - used;
                }
                &Index::Slice(start, stop, step) => {
                    let (start, step, count) = slice(self.shape()[axis] as i64, start, stop, step)?;
                    keep(count, if count > 1 { step } else { 1 } * self.layout.strides[axis]);
                    layout.offset += start * self.layout.strides[axis];
                }
                Index::At(index) => {
                    layout.offset +=
                        position(*index, axis, self.shape()[axis])? * self.layout.strides[axis]
                }
                Index::Array(index) => offsets.push(self.offsets(index, axis)?),
            }
            if matches!(index, Index::At(_) | Index::Array(_))
                && indices.iter().any(|index| matches!(index, Index::Array(_)))
            {
                picks.push((entry, layout.shape.len()));
            }
            axis += index.axes();
        }
        let (Some(&(first, kept_before)), Some(&(last, _))) = (picks.first(), picks.last()) else {
            return Ok(Selection::View(self.view(layout)));
        };
        let Ok(picked) = broadcast_shapes(offsets.iter().map(TracedArray::shape)) else {
            fail!(Index, "shape mismatch: indexing arrays could not be broadcast together");
        };
        // The picked axes take the place of the entries that pick if those are adjacent, and else come first.
        let before = if last - first + 1 == picks.len() { kept_before } else { 0 };
        let after = layout.shape.len() - before;
        let padded = |array: &TracedArray, trailing: usize| {
            array.with_shape(&[array.shape(), &vec![1; trailing]].concat())
        };
        let mut total = record(|cx| {
            let shift = cx.val(cx.shift(self)?.unwrap_or(cx.int(0))) + layout.offset;
            Ok(cx.array_of_scalars(&[], Dtype::I64, Ids::from_elem(shift.id, 1)))
        })?;
        for offset in &offsets {
            total = Ufunc::Add.apply(&[&total, &padded(offset, after)?])?;
        }
        if picked.is_empty() {
            return record(|cx| {
                let (position, view) = (cx.scalars(&total)?[0], self.view(layout));
                let offset = cx.count(position);
                let shift = offset.is_none().then(|| (cx.trace.clone(), position));
                // The layout keeps an offset at which no position is negative.
                let offset = offset.unwrap_or(view.layout.offset);
                let shift = shift.map(|(trace, id)| (trace, (cx.val(id) - offset).id));
                let held = shift.as_ref().map(|shift| shift.1);
                Ok(Selection::View(TracedArray {
                    owner: cx.hold(view.owner.clone(), view.slot, held),
                    shift,
                    layout: Layout { offset, ..view.layout },
                    ..view
                }))
            });
        }
        for (axis, (&len, &stride)) in layout.shape.iter().zip(&layout.strides).enumerate() {
            let trailing =
                layout.shape.len() - 1 - axis + if axis < before { picked.len() } else { 0 };
            total = elementwise(
                &[&total, &padded(&TracedArray::arange(len)?, trailing)?],
                Dtype::I64,
                |x| x[0] + x[1] * stride,
            )?;
        }
        Ok(Selection::Scattered(total))
    }

    /// `self[indices]`: a view, or a copy if any index is a mask or has axes.
    pub fn get(&self, indices: &[Index]) -> Result<TracedArray> {
        let positions = match self.selection(indices)? {
            Selection::View(view) => return Ok(view),
            Selection::Scattered(positions) => positions,
        };
        let (shape, known) = (
            positions.shape(),
            (positions.size() <= MAX_UNROLLED).then(|| positions.known()).transpose()?.flatten(),
        );
        record(|cx| {
            if let Some(known) = known {
                return Ok(cx.array_of_scalars(
                    shape,
                    self.dtype,
                    cx.elements(self, known.iter().map(|bits| bits as usize))?,
                ));
            }
            let storage = cx.storage(self)?;
            if positions.size() <= MAX_UNROLLED {
                let elements: Ids = cx
                    .scalars(&positions)?
                    .iter()
                    .map(|&position| cx.load(storage, position))
                    .collect();
                return Ok(cx.array_of_scalars(shape, self.dtype, elements));
            }
            let source = cx.source(&positions)?;
            let buffer = cx.tabulate(shape, self.dtype, |scope, indices| {
                cx.val(storage).within(scope).load(source.read(scope, indices))
            })?;
            Ok(cx.array_of_buffer(shape, self.dtype, buffer))
        })
    }

    /// `self[indices] = value`. Where an index repeats, the last value stays.
    pub fn set(&self, indices: &[Index], value: &TracedArray) -> Result<()> {
        let masks: Vec<bool> = indices.iter().map(Index::is_traced_mask).collect::<Result<_>>()?;
        let is_basic = |(index, &mask): (&Index, &bool)| mask || !matches!(index, Index::Array(_));
        match masks.iter().position(|&mask| mask) {
            Some(entry)
                if value.size() == 1
                    && indices.iter().zip(&masks).all(is_basic)
                    && !masks[entry + 1..].contains(&true) =>
            {
                self.set_under_mask(indices, entry, value)
            }
            _ => self.update(Write::Set, indices, value),
        }
    }

    fn set_under_mask(&self, indices: &[Index], entry: usize, value: &TracedArray) -> Result<()> {
        let Index::Array(mask) = &indices[entry] else { unreachable!("the entry is a mask") };
        let whole =
            [&indices[..entry], &vec![Index::ALL; mask.ndim()], &indices[entry + 1..]].concat();
        let view = self.get(&whole)?;
        let kept = |indices: &[Index]| {
            indices
                .iter()
                .filter(|index| matches!(index, Index::Slice(..) | Index::NewAxis))
                .count()
        };
        let after = match indices[..entry].iter().any(|index| matches!(index, Index::Ellipsis)) {
            true => kept(&indices[entry + 1..]),
            false => view.ndim() - kept(&indices[..entry]) - mask.ndim(),
        };
        if !view.shape()[..view.ndim() - after].ends_with(mask.shape()) {
            fail!(
                Index,
                "boolean index of shape {} did not match indexed array of shape {}",
                display_shape(mask.shape()),
                display_shape(self.shape())
            );
        }
        let mask = mask.with_shape(&[mask.shape(), &vec![1; after]].concat())?;
        view.assign(&mask.select(&self.conform(value, &[])?, &view)?)
    }

    /// `np.add.at(self, indices, value)`: where an index repeats, every value is added.
    pub fn add_at(&self, indices: &[Index], value: &TracedArray) -> Result<()> {
        if self.dtype.element() != Element::I64 && !self.dtype.is_float()
            || self.dtype.element() == Element::I64 && self.dtype != Dtype::I64
        {
            let wide = self.astype(Dtype::I64)?;
            wide.add_at(indices, value)?;
            return self.assign(&wide);
        }
        self.update(Write::Add, indices, value)
    }

    fn update(&self, mode: Write, indices: &[Index], value: &TracedArray) -> Result<()> {
        let positions = match self.selection(indices)? {
            Selection::View(view) if mode == Write::Add => {
                return view
                    .assign(&Ufunc::Add.apply(&[&view, &view.conform(value, view.shape())?])?);
            }
            Selection::View(view) => return view.assign(value),
            Selection::Scattered(positions) => positions,
        };
        let value = if value.shares_storage(self) { &value.copy()? } else { value };
        let (value, positions) =
            (self.conform(value, positions.shape())?.reshape(&[-1])?, positions.reshape(&[-1])?);
        let known =
            (positions.size() <= MAX_UNROLLED).then(|| positions.known()).transpose()?.flatten();
        record(|cx| {
            cx.prepare_write(self)?;
            if let Some(known) = known {
                for (position, mut value) in
                    known.iter().map(|bits| bits as usize).zip(cx.scalars(&value)?)
                {
                    if mode == Write::Add {
                        value = (cx.val(cx.elements(self, [position].into_iter())?[0])
                            + cx.val(value))
                        .id;
                    }
                    cx.set_elements(self, [(position, value)].into_iter())?;
                }
                return Ok(());
            }
            let mut storage = cx.storage(self)?;
            if positions.size() <= MAX_UNROLLED {
                let writes = cx.scalars(&positions)?.into_iter().zip(cx.scalars(&value)?);
                storage = writes.fold(storage, |storage, (position, value)| {
                    cx.write(mode, storage, position, value)
                });
            } else {
                let (scope, count) = (Scope::new(cx), cx.index(positions.size()).id);
                let (positions, value) = (cx.source(&positions)?, cx.source(&value)?);
                let (index, array) =
                    ([scope.val(scope.bind(count))], scope.val(scope.bind(storage)));
                let array = array
                    .write(mode, positions.read(&scope, &index), value.read(&scope, &index))
                    .id;
                // Overwriting one element twice makes the instances depend on their order.
                storage = scope.close(
                    if mode == Write::Add { StepKind::Map(1) } else { StepKind::For },
                    &[array],
                )[0];
            }
            cx.set_storage(self, storage);
            Ok(())
        })
    }
}
