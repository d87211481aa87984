//! Sorting as plain IR, which every back end runs.

use arbelos_ir::{Buffer, Builder, Element, Id, Result, Scope, StepKind, Val, Write};

use super::{Goal, MAX_NETWORK};
use crate::recorder::record;
use crate::storage::Ids;
use crate::tensor::Tensor;
use crate::{Dtype, Index, TracedArray, elementwise, vmap};

/// The elements that a goal asks for in each row of a matrix, and their positions.
pub(super) fn arrange(goal: &Goal, rows: &TracedArray) -> Result<[TracedArray; 2]> {
    let found = match rows.shape()[0] {
        1 => arrange_row(goal, &rows.row(0))?,
        _ => vmap(std::slice::from_ref(rows), |row| arrange_row(goal, &row[0]))?,
    };
    let shape = [rows.shape()[0], goal.width(rows.shape()[1])];
    Ok([found[0].with_shape(&shape)?, found[1].with_shape(&shape)?])
}

/// Whether each element of a vector is in another.
pub(super) fn is_in(elements: &TracedArray, table: &TracedArray) -> Result<TracedArray> {
    let (table, elements) = (Tensor::from(&sort_row(table)?[0]), Tensor::from(elements));
    table.at(table.at(..-1).search_sorted(&elements, false)).equal(&elements).into_array()
}

fn arrange_row(goal: &Goal, row: &TracedArray) -> Result<Vec<TracedArray>> {
    let sorted = sort_row(row)?;
    match goal {
        Goal::Sort => Ok(sorted),
        Goal::Partition(rank) => {
            let sides = elementwise(&[row, &sorted[0].row(*rank)], Dtype::I64, |x| {
                let (x, pivot) = (x[0].detach(), x[1].detach());
                precedes(pivot, x).cast(Element::I64) - precedes(x, pivot).cast(Element::I64)
            })?;
            let order = sort_row(&sides)?.remove(1);
            Ok(vec![row.get(&[Index::Array(order.clone())])?, order])
        }
        Goal::Select(ranks) => {
            let data = Buffer::collect(Element::I64, ranks.iter().map(|&rank| rank as u64));
            let ranks = [Index::Array(TracedArray::constant(&[ranks.len()], Dtype::I64, data)?)];
            sorted.iter().map(|each| each.get(&ranks)).collect()
        }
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
