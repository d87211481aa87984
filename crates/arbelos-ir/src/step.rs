//! Steps: the nodes that run other functions.

use std::sync::Arc;

use crate::{Error, Function, Poll, Result, Type, Value, fail};

/// How a step runs its bodies.
///
/// Except in an external step, operand `k` of the step stands for parameter `k` of each body. The
/// operands of a loop are its extents, then its carries, then its invariants; the body gets an
/// index in place of each extent and returns the next carries.
#[derive(Clone)]
pub enum StepKind {
    /// Runs the body once.
    Call,
    /// Runs the first body if operand 0 is true, and the second if not.
    Branch,
    /// A loop with one extent.
    For,
    /// A loop with no extent, which repeats while its first carry is true.
    While,
    /// A loop over this many extents in row-major order, whose carries are arrays that the body
    /// writes and never reads. Its instances are independent, so they may run in parallel.
    Map(usize),
    /// Something defined outside this crate, such as a solver or a factorisation.
    External(Arc<dyn External>),
}

/// A step's kind, and the functions that it runs.
#[derive(Clone)]
pub struct Step {
    /// How the bodies are run.
    pub kind: StepKind,
    /// Two for a branch, any number for an external step, and otherwise one.
    pub bodies: Vec<Arc<Function>>,
}

impl Step {
    /// A step with one body.
    pub fn new(kind: StepKind, body: Arc<Function>) -> Step {
        Step { kind, bodies: vec![body] }
    }

    /// The same step with each body replaced.
    pub fn map_bodies(&self, rewrite: impl FnMut(&Arc<Function>) -> Arc<Function>) -> Step {
        Step { kind: self.kind.clone(), bodies: self.bodies.iter().map(rewrite).collect() }
    }

    /// The number of extents among the operands.
    pub fn axes(&self) -> usize {
        match self.kind {
            StepKind::For => 1,
            StepKind::Map(axes) => axes,
            _ => 0,
        }
    }

    /// Whether the body runs repeatedly.
    pub fn is_loop(&self) -> bool {
        matches!(self.kind, StepKind::For | StepKind::While | StepKind::Map(_))
    }

    /// The positions of the carries among the operands.
    pub fn carries(&self) -> std::ops::Range<usize> {
        let count = if self.is_loop() { self.bodies[0].results().len() } else { 0 };
        self.axes()..self.axes() + count
    }

    /// Whether only [`External::run`] can compute this step.
    pub fn is_opaque(&self) -> bool {
        matches!(&self.kind, StepKind::External(external) if external.signature().is_some())
    }

    /// The types of the results.
    pub fn result_types(&self) -> Vec<Type> {
        match &self.kind {
            StepKind::External(external) => external.signature().map(|(_, results)| results),
            _ => None,
        }
        .unwrap_or_else(|| self.bodies[0].result_types())
    }
}

/// How an external step is differentiated.
pub enum Derivative {
    /// Through its first body, like a call.
    Body,
    /// Like `Body` where a rule applies the step to its tangents. Elsewhere it is this error.
    WithinRule(Error),
    /// Through this function, from the operands and then one tangent per float operand to one
    /// tangent per float result. It is linear in the tangents, so reverse mode follows from it.
    Tangent(Arc<Function>),
    /// The step is linear in these operands together, which include all the chosen ones. The
    /// function is its transpose, from the operands and then one cotangent per float result to one
    /// per linear operand. On both sides, `-0.0` marks a cotangent that is absent, as that of a
    /// branch not taken is.
    Transpose(std::ops::Range<usize>, Arc<Function>),
}

/// The code of a step that runs on any thread, and writes its results into the caller's memory.
pub trait InPlace: Sync {
    /// Each side has the bits of its scalars and the bytes of its arrays, both in order. The results
    /// start as zeros. Their arrays have fixed lengths, and are aligned. A result that has
    /// [parts](Self::part_len) is given one at a time, with its number.
    fn compute(
        &self,
        operands: (&[u64], &[&[u8]]),
        results: (&mut [u64], &mut [&mut [u8]]),
        part: usize,
        poll: Poll,
    ) -> Result<()>;

    /// If the only result is an array that threads can share out, the bytes of each part but the last.
    fn part_len(&self) -> Option<usize> {
        None
    }
}

/// A kind of step that this crate does not know. Its child programs are the step's bodies.
///
/// Without a [`signature`](Self::signature) the step computes its first body, and exists to keep
/// its own derivative rule until it is expanded.
pub trait External: std::any::Any + Send + Sync {
    /// One word for the kind, then its options.
    fn describe(&self) -> String;

    /// Stores this in the file that is being written, and returns the number of its entry.
    fn save(&self) -> Result<u32> {
        fail!(File, "`{}` cannot be saved", self.describe())
    }

    /// The operand and result types of a step that [`run`](Self::run) computes.
    fn signature(&self) -> Option<(Vec<Type>, Vec<Type>)> {
        None
    }

    /// Computes a step that has a signature. `bodies` are ready for [`crate::interpret`].
    fn run<'a>(
        &self,
        bodies: &[Arc<Function>],
        operands: Vec<Value<'a>>,
        poll: Poll,
    ) -> Result<Vec<Value<'a>>> {
        crate::interpret(&bodies[0], operands, poll)
    }

    /// What [`run`](Self::run) computes, in a form that needs no new arrays.
    fn in_place(&self) -> Option<&dyn InPlace> {
        None
    }

    /// Whether this is a solver: it may fail to converge, takes long, and runs on any thread.
    fn is_solver(&self) -> bool {
        false
    }

    /// Whether the first body is the user's own code, so that its comparisons are a model's switches.
    fn is_users(&self) -> bool {
        false
    }

    /// The same computation without this step, if that shows which results depend on which operands.
    fn plain_form(&self) -> Option<Arc<Function>> {
        None
    }

    /// The same computation in plain steps, for source code.
    fn portable_form(&self) -> Option<Arc<Function>> {
        self.plain_form()
    }

    /// The same computation in plain steps, if a kernel runs those faster than it would call this.
    fn kernel_form(&self) -> Option<Arc<Function>> {
        None
    }

    /// Plain steps that give the same bits, if those are faster across the lanes of a map.
    fn lane_form(&self) -> Option<Arc<Function>> {
        None
    }

    /// The rule for derivatives in the `chosen` operands.
    fn derivative(&self, _bodies: &[Arc<Function>], _chosen: &[bool]) -> Result<Derivative> {
        fail!(Trace, "`{}` has no derivative; give it one with custom_jvp", self.describe())
    }

    /// The rule that reverse mode uses, where another form of it has better derivatives of its own.
    fn reverse_derivative(&self, bodies: &[Arc<Function>], chosen: &[bool]) -> Result<Derivative> {
        self.derivative(bodies, chosen)
    }

    /// The positions among the results of a matrix's eigenvalues or singular values.
    fn spectrum(&self) -> Option<std::ops::Range<usize>> {
        None
    }
}
