//! What compiling a function takes, estimated before it starts.

use std::sync::Arc;

use arbelos_ir::{Function, Node, Result, fail, interrupt, memory};
use rustc_hash::FxHashSet;

/// What lowering, register allocation and emission together hold for each instruction, with the
/// spare capacity of their tables.
const BYTES_PER_INSTRUCTION: usize = 128;
/// A function of fewer nodes is compiled in a moment, and in little memory.
const MIN_LARGE_SIZE: u64 = 4096;
/// One of more nodes takes so long that a thread of its own adds nothing to that.
const MIN_SLOW_SIZE: u64 = 50_000;

/// `compile(f)`, which Ctrl-C need not wait for.
pub fn interruptibly<T: Send + 'static>(
    f: &Arc<Function>,
    compile: impl FnOnce(&Arc<Function>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let f = f.clone();
    interrupt::abandonable(f.cost().size > MIN_SLOW_SIZE, move || compile(&f))
}

/// Fails unless there is memory to make one kernel of `f`, and the wish to go on.
pub(crate) fn check_kernel(f: &Function) -> Result<()> {
    if f.cost().size < MIN_LARGE_SIZE {
        return Ok(());
    }
    interrupt::check()?;
    let (mut pending, mut seen, mut instructions) = (vec![f], FxHashSet::default(), 0);
    while let Some(f) = pending.pop() {
        let size = |id| match f.node(id) {
            Node::Op(op, _) => op.expansion(f.ty(id).element).map_or(1, |own| own.node_count()),
            _ => 1,
        };
        instructions += f.ids().map(size).sum::<usize>();
        let bodies = f.steps().flat_map(|(step, _)| &step.bodies);
        pending.extend(bodies.filter(|body| seen.insert(Arc::as_ptr(body))).map(|body| &**body));
    }
    let bytes = instructions * BYTES_PER_INSTRUCTION;
    if !memory::has_room(bytes) {
        fail!(
            Limit,
            "there is no memory to emit {instructions} instructions, which takes about {}.\n\
             Use scan or vmap in place of long Python loops.",
            memory::display(bytes)
        );
    }
    Ok(())
}
