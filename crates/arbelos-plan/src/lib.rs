//! Cutting a program into kernels, and following the result.
//!
//! A [`Plan`] is a tree of actions on numbered slots. A map with enough work is a kernel of its own,
//! and the nodes between two such maps are one scalar kernel. A loop or a branch that holds such a
//! map, or a step that no kernel can hold, is an action whose bodies are planned in the same way.
//!
//! A back end implements [`Target`], which gives its thresholds and compiles its kernels, and
//! [`Machine`], which runs them. The loops, the branches and the lifetimes of arrays are shared.
#![forbid(unsafe_code)]

mod machine;
mod planner;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arbelos_ir::{Buffer, Element, External, Function, Site, Type};
use arbelos_transform::Block;

pub use machine::{Machine, Store};
pub use planner::{InnerMaps, Target};

/// The position of a value in a [`Store`]. Scalars and arrays are numbered apart.
pub type PlanSlot = usize;

/// The consecutive slots that take a body's arguments or an action's results.
#[derive(Clone)]
pub struct Slots {
    /// Those of the scalars, in order.
    pub scalars: Range<PlanSlot>,
    /// Those of the arrays, in order.
    pub arrays: Range<PlanSlot>,
}

/// The values that an action reads or a body returns.
#[derive(Default)]
pub struct Operands {
    /// The scalars, in order.
    pub scalars: Vec<PlanSlot>,
    /// The arrays in order, each with whether it may be moved out of its slot.
    pub arrays: Vec<(PlanSlot, bool)>,
}

/// What an action does. Its operands are those of the node that it comes from.
pub enum Task<T: Target> {
    /// Makes an array of equal elements. Those in the block need no value, as a map replaces them.
    Fill(Element, Option<Block>),
    /// Runs a kernel once.
    Kernel(T::Kernel),
    /// Runs a kernel for each instance of a map.
    Map(T::Map),
    /// Runs an external step.
    Routine(Routine),
    /// Runs a body once.
    Call(Arc<PlanBody<T>>),
    /// Runs the first body if the first operand is true, and the second if not.
    Branch([Arc<PlanBody<T>>; 2]),
    /// Runs a body repeatedly.
    Loop(Loop<T>),
}

/// An external step, such as a solver or a large factorisation.
pub struct Routine {
    /// Its code.
    pub external: Arc<dyn External>,
    /// The step's bodies, which are not planned.
    pub bodies: Vec<Arc<Function>>,
    /// The types of its operands.
    pub params: Vec<Type>,
    /// The types of its results.
    pub results: Vec<Type>,
    /// The line that a failure is reported at.
    pub site: Site,
}

/// A loop, or a map whose body is not one kernel. While it runs, its result slots hold the carries.
pub struct Loop<T: Target> {
    /// What it repeats.
    pub body: Arc<PlanBody<T>>,
    /// The number of extents among its operands.
    pub axes: usize,
    /// How its iterations follow each other.
    pub order: Repetition,
}

/// How the iterations of a [`Loop`] follow each other.
#[derive(Clone, Copy, PartialEq)]
pub enum Repetition {
    /// In order, while the first carry is true.
    While,
    /// In order, up to the extent.
    For,
    /// In order, as the instances of a map.
    Instances,
    /// In any order and on any threads: no two instances write the same element.
    Parallel,
}

/// One node of the tree.
pub struct Action<T: Target> {
    /// What it does.
    pub task: Task<T>,
    /// What it reads.
    pub operands: Operands,
    /// Where its results go.
    pub results: Slots,
    /// The arrays that nothing reads after it.
    dead: Vec<PlanSlot>,
}

/// A function as actions. No function runs inside itself, so one set of slots serves all its calls.
pub struct PlanBody<T: Target> {
    /// Where its arguments go.
    pub params: Slots,
    /// What it returns.
    pub results: Operands,
    /// What it does, in order.
    pub actions: Vec<Action<T>>,
    /// An estimate of its machine operations.
    pub work: f64,
    /// The array parameters that nothing reads.
    unused: Vec<PlanSlot>,
}

/// A whole program.
pub struct Plan<T: Target> {
    /// The outermost function, whose parameters have the first slots.
    pub main: PlanBody<T>,
    /// The constant arrays, which stay in their slots.
    pub tables: Vec<(PlanSlot, Buffer<'static>)>,
    /// The bits that each scalar slot starts with, which are those of its constant if it has one.
    scalars: Vec<u64>,
    array_count: usize,
}

/// An outline of the tree, such as `kernel for(fill map kernel)`.
impl<T: Target> fmt::Display for PlanBody<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outline = |action: &Action<T>| match &action.task {
            Task::Fill(..) => "fill".into(),
            Task::Kernel(_) => "kernel".into(),
            Task::Map(_) => "map".into(),
            Task::Routine(_) => "routine".into(),
            Task::Call(body) => format!("call({body})"),
            Task::Branch([yes, no]) => format!("branch({yes}, {no})"),
            Task::Loop(Loop { body, order, .. }) => {
                format!("{}({body})", ["while", "for", "instances", "parallel"][*order as usize])
            }
        };
        out.write_str(&self.actions.iter().map(outline).collect::<Vec<_>>().join(" "))
    }
}
