//! The loop that improves a solution until its true residual is small.

use arbelos_ir::{Poll, Result};

/// A solve under way.
pub trait Iteration {
    /// Goes on until it expects the residual's norm to be `goal`, for up to `most` iterations.
    /// Returns their number, and `false` if the method has broken down.
    fn iterate(&mut self, goal: f64, most: usize, poll: Poll) -> Result<(usize, bool)>;

    /// Starts again from the true residual, and returns its norm.
    fn restart(&mut self, poll: Poll) -> Result<f64>;
}

/// When to stop.
#[derive(Clone, Copy)]
pub struct Goal {
    /// The norm of the right-hand side.
    pub norm: f64,
    /// The residual's norm may be this part of that.
    pub rtol: f64,
    /// The most iterations in all.
    pub max_iterations: usize,
    /// From one restart to the next, the residual must fall below this multiple of what it was.
    pub max_ratio: f64,
}

/// Why an iteration has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Termination {
    /// The residual is small enough.
    Converged,
    /// Conjugate gradients have met a direction in which the matrix is not positive.
    Breakdown,
    /// No iteration is left.
    Exhausted,
    /// The residual no longer falls.
    Stalled,
}

/// How an iteration has ended.
#[derive(Clone, Copy, Debug)]
pub struct Convergence {
    /// The reason.
    pub stop: Termination,
    /// The iterations that were made.
    pub iterations: usize,
    /// The norm of the true residual.
    pub residual: f64,
}

/// A method's own residual drifts from the true one. Where that matters, it starts again from that.
pub fn converge(iteration: &mut dyn Iteration, goal: Goal, poll: Poll) -> Result<Convergence> {
    let (tolerance, mut before, mut iterations) = (goal.rtol * goal.norm, goal.norm, 0);
    loop {
        let (done, is_sound) =
            iteration.iterate(tolerance, goal.max_iterations - iterations, poll)?;
        let residual = iteration.restart(poll)?;
        iterations += done;
        let stop = match () {
            () if !is_sound => Termination::Breakdown,
            () if residual <= tolerance => Termination::Converged,
            () if iterations >= goal.max_iterations => Termination::Exhausted,
            () if residual < goal.max_ratio * before => {
                before = residual;
                continue;
            }
            () => Termination::Stalled,
        };
        return Ok(Convergence { stop, iterations, residual });
    }
}

/// Sets its second argument to the residual at its first, and returns that residual's norm.
type Measure<'m> = &'m dyn Fn(&[f64], &mut [f64]) -> Result<f64>;

struct Refinement<'r> {
    solve: &'r mut dyn FnMut(&mut [f64]) -> Result<()>,
    measure: Measure<'r>,
    x: Vec<f64>,
    residual: Vec<f64>,
}

impl Iteration for Refinement<'_> {
    fn iterate(&mut self, _: f64, _: usize, poll: Poll) -> Result<(usize, bool)> {
        poll()?;
        (self.solve)(&mut self.residual)?;
        self.x.iter_mut().zip(&self.residual).for_each(|(x, step)| *x += step);
        Ok((1, true))
    }

    fn restart(&mut self, _: Poll) -> Result<f64> {
        (self.measure)(&self.x, &mut self.residual)
    }
}

/// Iterative refinement. `solve` replaces a vector by a rough solution for it.
pub fn refine(
    solve: &mut dyn FnMut(&mut [f64]) -> Result<()>,
    measure: Measure,
    rhs: &[f64],
    goal: Goal,
    poll: Poll,
) -> Result<(Vec<f64>, Convergence)> {
    let mut own = Refinement { solve, measure, x: vec![0.0; rhs.len()], residual: rhs.into() };
    converge(&mut own, goal, poll).map(|end| (own.x, end))
}
