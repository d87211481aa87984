//! Formulas applied element by element, and assignment.

use arbelos_ir::{Fault, Node, Result, Val, Write, fail};
use smallvec::SmallVec;

use crate::layout::{broadcast_shapes, size};
use crate::ranges::Ranges;
use crate::recorder::{Context, record};
use crate::storage::{Ids, Source};
use crate::{Dtype, MAX_UNROLLED, TracedArray};

type Few<T> = SmallVec<[T; 3]>;

/// Broadcasts `inputs` together and applies `formula`, which returns a value of `dtype`.
pub fn elementwise(
    inputs: &[&TracedArray],
    dtype: Dtype,
    formula: impl for<'b> Fn(&[Val<'b>]) -> Val<'b>,
) -> Result<TracedArray> {
    let shape = broadcast_shapes(inputs.iter().map(|input| input.shape()))?;
    let layout = |input: &TracedArray| {
        input.layout.broadcast_to(&shape).expect("the shape is their broadcast")
    };
    record(|cx| {
        if size(&shape) > MAX_UNROLLED || cx.any_is_mapped(inputs.iter().copied())? {
            let sources: Vec<Source> = inputs
                .iter()
                .map(|input| cx.source(&input.view(layout(input))))
                .collect::<Result<_>>()?;
            let buffer = cx.tabulate(&shape, dtype, |scope, indices| {
                let x: Few<_> = sources.iter().map(|source| source.read(scope, indices)).collect();
                Ranges::default().apply(inputs, &x, |x| formula(x))
            })?;
            return Ok(cx.array_of_buffer(&shape, dtype, buffer));
        }
        let columns: Few<Ids> = inputs
            .iter()
            .map(|input| cx.elements(input, layout(input).positions()))
            .collect::<Result<_>>()?;
        let element = |k: usize| {
            let x: Few<_> = columns.iter().map(|column| cx.val(column[k])).collect();
            cx.recorder.ranges.apply(inputs, &x, |x| formula(x)).id
        };
        let elements: Ids = (0..size(&shape)).map(element).collect();
        // A failure that is certain is reported now, while the user's line is known.
        for &element in &elements {
            if let Node::Check(fault, [_, condition]) = cx.node(element)
                && matches!(cx.node(condition), Node::Const(..))
                && !fault.is_solvers()
                && fault != Fault::Raised
            {
                return Err(fault.into());
            }
        }
        Ok(cx.array_of_scalars(&shape, dtype, elements))
    })
}

/// Converts an element of `array` to `dtype`. A Python integer must fit.
pub(crate) fn convert<'b>(value: Val<'b>, array: &TracedArray, dtype: Dtype) -> Val<'b> {
    match dtype.range() {
        Some((low, high)) if array.weak && array.dtype == Dtype::I64 && dtype != Dtype::I64 => {
            value.require(value.ge(low) & value.le(high), Fault::Overflow)
        }
        _ => dtype.convert(value, array.dtype),
    }
}

impl TracedArray {
    /// This array with another element type; itself if it has that type.
    pub fn astype(&self, dtype: Dtype) -> Result<TracedArray> {
        if dtype == self.dtype {
            return Ok(self.clone().with_weak(false));
        }
        elementwise(&[self], dtype, |x| convert(x[0], self, dtype))
    }

    /// `yes` where this array is true and `no` elsewhere. The other side has no effect on derivatives.
    pub fn select(&self, yes: &TracedArray, no: &TracedArray) -> Result<TracedArray> {
        let dtype = Dtype::common([yes, no].map(|array| (array.dtype, array.weak)));
        elementwise(&[self, yes, no], dtype, |x| {
            Dtype::Bool
                .convert(x[0], self.dtype)
                .select(convert(x[1], yes, dtype), convert(x[2], no, dtype))
        })
    }

    /// The same values, with no derivative.
    pub fn stop_gradient(&self) -> Result<TracedArray> {
        Ok(elementwise(&[self], self.dtype, |x| x[0].detach())?.with_weak(self.weak))
    }

    /// This array, whose elements were chosen as the larger, or else the smaller, of `first` and
    /// `second`. Where those tie, each now takes half of the slope.
    pub fn sharing_ties(
        &self,
        first: &TracedArray,
        second: &TracedArray,
        is_larger: bool,
    ) -> Result<TracedArray> {
        let ufunc = if is_larger { crate::Ufunc::Maximum } else { crate::Ufunc::Minimum };
        let shared = elementwise(&[self, first, second], self.dtype, |x| {
            ufunc.sharing_ties(
                x[0],
                &[convert(x[1], first, self.dtype), convert(x[2], second, self.dtype)],
            )
        })?;
        Ok(shared.with_weak(self.weak))
    }

    /// `value` as it would be assigned to an array of this type and that shape.
    pub(crate) fn conform(&self, value: &TracedArray, shape: &[usize]) -> Result<TracedArray> {
        let mut value = value.astype(self.dtype)?;
        while value.ndim() > shape.len() && value.shape()[0] == 1 {
            value = value.row(0);
        }
        if shape.is_empty() && value.ndim() > 0 {
            fail!(Value, "setting an array element with a sequence.");
        }
        value.broadcast_to(shape)
    }

    /// Overwrites this view's elements.
    pub fn assign(&self, value: &TracedArray) -> Result<()> {
        // Python ends `x[key] += y` by assigning the view to itself.
        let is_alike = value.shares_storage(self) && value.layout == self.layout;
        if is_alike && record(|cx| Ok(cx.shift(self)? == cx.shift(value)?))? {
            return record(|cx| cx.prepare_write(self));
        }
        let value = self.conform(&self.apart(value)?, self.shape())?;
        record(|cx| {
            let is_mapped = cx.is_mapped(self)?;
            cx.prepare_write(self)?;
            if !is_mapped {
                return cx.set_elements(self, self.layout.positions().zip(cx.scalars(&value)?));
            }
            if cx.is_whole(self, cx.storage(self)?) {
                cx.set_storage(self, cx.buffer(&value)?);
                return Ok(());
            }
            self.write_by_map(cx, Write::Set, &value)
        })
    }

    /// `self += value`, or else `-=`, with no temporary array. Returns false, and does nothing, unless
    /// this is a part of a large array whose type the result has.
    pub fn add_in_place(&self, value: &TracedArray, is_subtracted: bool) -> Result<bool> {
        let dtype = Dtype::common([self, value].map(|array| (array.dtype, array.weak)));
        let is_part =
            |cx: &Context| Ok(cx.is_mapped(self)? && !cx.is_whole(self, cx.storage(self)?));
        if dtype != self.dtype
            || !(dtype.is_float() || dtype == Dtype::I64)
            || value.layout.broadcast_to(self.shape()).is_none()
            || !record(is_part)?
        {
            return Ok(false);
        }
        let term = match is_subtracted {
            true => elementwise(&[value], dtype, |x| -convert(x[0], value, dtype))?,
            false => self.apart(value)?,
        };
        let term = self.conform(&term, self.shape())?;
        record(|cx| {
            cx.prepare_write(self)?;
            self.write_by_map(cx, Write::Add, &term)
        })?;
        Ok(true)
    }

    /// `value` in another storage than this array's, all of which a map would copy to read and write it.
    fn apart(&self, value: &TracedArray) -> Result<TracedArray> {
        match value.shares_storage(self) {
            true if record(|cx| cx.is_mapped(value))? => {
                record(|cx| Ok(cx.array_of_buffer(value.shape(), value.dtype, cx.buffer(value)?)))
            }
            true => value.copy(),
            false => Ok(value.clone()),
        }
    }

    pub(crate) fn write_by_map(
        &self,
        cx: &Context,
        mode: Write,
        value: &TracedArray,
    ) -> Result<()> {
        let (source, shift) = (cx.source(value)?, cx.val(cx.shift(self)?.unwrap_or(cx.int(0))));
        let storage = cx.map(
            &cx.extents(self.shape()),
            cx.writable(cx.storage(self)?),
            |scope, indices, array| {
                let position = self.layout.position(scope, indices) + shift.within(scope);
                array.write(mode, position, source.read(scope, indices))
            },
        );
        cx.set_storage(self, storage);
        Ok(())
    }
}
