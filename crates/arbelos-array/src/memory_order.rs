//! The order of axes in memory, which decides whether a reshape is a view and so shares writes.

use arbelos_ir::Result;

use crate::TracedArray;
use crate::layout::Shape;

impl TracedArray {
    /// The axes from the outermost in memory to the innermost. Those that take no room stay in place.
    pub fn memory_order(&self) -> Shape {
        let stride = |axis: usize| self.layout.strides[axis].unsigned_abs();
        let takes_room = |axis: &usize| self.shape()[*axis] > 1 && stride(*axis) > 0;
        let mut moved: Shape = (0..self.ndim()).filter(takes_room).collect();
        moved.sort_by_key(|&axis| std::cmp::Reverse(stride(axis)));
        let mut order: Shape = (0..self.ndim()).collect();
        (0..self.ndim()).filter(takes_room).zip(moved).for_each(|(at, axis)| order[at] = axis);
        order
    }
}

/// `apply(operands)` for an elementwise function. As in NumPy, the result's axes lie in memory as those
/// of the operands do, and in C order if they disagree.
pub fn in_kept_order(
    operands: &[&TracedArray],
    apply: impl FnOnce(&[&TracedArray]) -> Result<TracedArray>,
) -> Result<TracedArray> {
    let is_turned = |x: &&&TracedArray| x.ndim() > 1 && !x.memory_order().is_sorted();
    let Some(leader) = operands.iter().find(is_turned) else { return apply(operands) };
    let order = leader.memory_order();
    let turned = |x: &&TracedArray| match x.ndim() {
        0 => Some((*x).clone()),
        _ => {
            let turned = x.broadcast_to(leader.shape()).ok()?.with_axes(&order);
            turned.memory_order().is_sorted().then_some(turned)
        }
    };
    let Some(turned) = operands.iter().map(turned).collect::<Option<Vec<TracedArray>>>() else {
        return apply(operands);
    };
    let mut back: Shape = (0..order.len()).collect();
    back.sort_unstable_by_key(|&position| order[position]);
    Ok(apply(&turned.iter().collect::<Vec<_>>())?.with_axes(&back))
}
