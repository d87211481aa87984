//! Stable sorting, with NaNs last.

use arbelos_ir::{Builder, Element, Id, Result, Scope, StepKind, Val, Write};

use crate::recorder::record;
use crate::storage::Ids;
use crate::{Dtype, Index, TracedArray, vmap};

/// A row up to this long is sorted by selects alone.
const MAX_NETWORK: usize = 16;

impl TracedArray {
    /// The elements in ascending order along an axis, and the positions that they came from.
    pub fn sort(&self, axis: isize) -> Result<(TracedArray, TracedArray)> {
        let rows = self.move_axis(axis, -1)?;
        if self.size() == 0 {
            return Ok((self.copy()?, TracedArray::full(self.shape(), Dtype::I64, 0.0)?));
        }
        let flat = rows.reshape(&[-1, rows.shape()[rows.ndim() - 1] as isize])?;
        let sorted = match flat.shape()[0] {
            1 => sort_row(&flat.row(0))?,
            _ => vmap(&[flat], |row| sort_row(&row[0]))?,
        };
        let restore = |k: usize| sorted[k].with_shape(rows.shape())?.move_axis(-1, axis);
        Ok((restore(0)?, restore(1)?))
    }
}

fn precedes<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    match a.element() {
        Element::Bool => !a & b,
        Element::I64 => a.lt(b),
        _ => a.lt(b) | (b.ne(b) & a.eq(a)),
    }
}

fn sort_row(row: &TracedArray) -> Result<Vec<TracedArray>> {
    let (len, order) = (row.size(), TracedArray::arange(row.size())?);
    if len > MAX_NETWORK {
        let keys = row.stop_gradient()?;
        let order = record(|cx| {
            let order = merge_sort(cx, cx.buffer(&keys)?, cx.buffer(&order)?, len);
            Ok(cx.array_of_buffer(&[len], Dtype::I64, order))
        })?;
        return Ok(vec![row.get(&[Index::Array(order.clone())])?, order]);
    }
    record(|cx| {
        let mut columns: [Ids; 2] = [cx.scalars(row)?, cx.scalars(&order)?];
        // Exchanging neighbours alone keeps equal elements in their order.
        for k in (1..len).flat_map(|end| (1..=end).rev()) {
            let swap = precedes(cx.val(columns[0][k]), cx.val(columns[0][k - 1]));
            for column in &mut columns {
                let (low, high) = (cx.val(column[k - 1]), cx.val(column[k]));
                (column[k - 1], column[k]) = (swap.select(high, low).id, swap.select(low, high).id);
            }
        }
        let [values, order] = columns;
        Ok(vec![
            cx.array_of_scalars(&[len], row.dtype, values),
            cx.array_of_scalars(&[len], Dtype::I64, order),
        ])
    })
}

/// Merges runs of `order` that double in length with each pass.
fn merge_sort(b: &Builder, keys: Id, order: Id, len: usize) -> Id {
    let pass = Scope::new(b);
    let doublings = pass.val(pass.bind(b.int(len.next_power_of_two().ilog2().into())));
    let order = pass.val(pass.bind(order));

    let step = Scope::new(&pass);
    let starts = [pass.index(len).id, pass.int(0), pass.zeros(Element::I64, len)];
    let [position, left, merged] = starts.map(|start| step.val(step.bind(start)));
    let (order, keys) = (order.within(&step), pass.val(pass.import(keys)).within(&step));
    let run = (pass.index(1) << doublings).within(&step);
    let start = position & -(run + run);
    let (left, middle) = (position.eq(start).select(start, left), start + run);
    let right = middle + position - left;
    let [first, second] = [left, right].map(|at| order.load(at.min(len as i64 - 1)));
    let has_right = right.lt((middle + run).min(len as i64));
    let takes_right = has_right & (left.ge(middle) | precedes(keys.load(second), keys.load(first)));
    let merged = merged.write(Write::Put, position, takes_right.select(second, first));
    let next = [takes_right.select(left, left + 1).id, merged.id];

    let merged = step.close(StepKind::For, &next)[1];
    pass.close(StepKind::For, &[merged])[0]
}
