//! What a solve reports.

/// How a solve ended, by Ipopt's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub i32);

impl Status {
    /// The tolerances are met.
    pub const SOLVED: Status = Status(0);
    /// Looser tolerances are met, and no more progress is made.
    pub const ACCEPTABLE: Status = Status(1);
    /// The constraints cannot be met.
    pub const INFEASIBLE: Status = Status(2);
    /// The objective has no least value.
    pub const UNBOUNDED: Status = Status(4);
    /// The callback asked to stop.
    pub const STOPPED: Status = Status(5);
    /// The limit on iterations was reached.
    pub const ITERATION_LIMIT: Status = Status(-1);
    /// No step could be computed.
    pub const NO_STEP: Status = Status(-3);
    /// The model could not be evaluated.
    pub const NOT_FINITE: Status = Status(-13);

    /// Whether a solution was found.
    pub fn is_success(self) -> bool {
        matches!(self.0, 0 | 1 | 6)
    }

    /// The meaning, in plain words.
    pub fn message(self) -> &'static str {
        match self.0 {
            0 => "an optimal solution was found",
            1 => "a solution was found to the acceptable tolerances",
            2 => "the problem is infeasible, at least locally: the constraints cannot be met",
            3 => "the steps became too small to make progress",
            4 => "the iterates diverge, so the problem may be unbounded",
            5 => "the callback stopped the solve",
            6 => "the one feasible point of a square problem was found",
            -1 => "the maximum number of iterations was reached",
            -2 => "the search for a feasible point failed, so the problem may be infeasible",
            -3 => "no step could be computed",
            -4 | -5 => "the time limit was reached",
            -10 => "there are more equality constraints than free variables",
            -11 => "the solver refused the problem",
            -12 => "the solver refused its options",
            -13 => "the model could not be evaluated",
            -102 => "the solver ran out of memory",
            _ => "the solver broke down",
        }
    }
}

/// How often something ran in one solve, and for how long in all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Timing {
    /// The number of runs.
    pub calls: u64,
    /// Their time.
    pub seconds: f64,
}

/// Where the time of one solve went. What the parts leave of the total is the solver's own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Statistics {
    /// The whole solve, without compiling.
    pub total: Timing,
    /// The objective.
    pub objective: Timing,
    /// Its gradient.
    pub gradient: Timing,
    /// The constraints.
    pub constraints: Timing,
    /// Their Jacobian.
    pub jacobian: Timing,
    /// The Hessian of the Lagrangian.
    pub hessian: Timing,
}

/// The end of a solve, successful or not. At a solution, `∇f + Jᵀ lam_g + lam_x = 0`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Solution {
    /// The variables.
    pub x: Vec<f64>,
    /// The objective there.
    pub objective: f64,
    /// The constraints there.
    pub constraints: Vec<f64>,
    /// The multipliers of the constraints.
    pub lam_g: Vec<f64>,
    /// The multipliers of the variables' bounds.
    pub lam_x: Vec<f64>,
    /// How it ended.
    pub status: Status,
    /// The same in words, with any value that was not finite.
    pub message: String,
    /// The number of iterations.
    pub iterations: usize,
    /// Where the time went.
    pub statistics: Statistics,
}

impl Solution {
    /// A solution at which the model has not been evaluated.
    #[doc(hidden)]
    pub fn new([x, lam_g, lam_x]: [Vec<f64>; 3], status: Status, iterations: usize) -> Solution {
        Solution {
            objective: f64::NAN,
            constraints: vec![f64::NAN; lam_g.len()],
            message: status.message().into(),
            statistics: Statistics::default(),
            x,
            lam_g,
            lam_x,
            status,
            iterations,
        }
    }
}

/// The state of a solve after an iteration.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Iterate<'i> {
    /// The iterations so far.
    pub iteration: usize,
    /// The variables.
    pub x: &'i [f64],
    /// The objective there.
    pub objective: f64,
    /// The largest violation of a constraint.
    pub primal_infeasibility: f64,
    /// The largest element of the scaled Lagrangian's gradient.
    pub dual_infeasibility: f64,
    /// The barrier parameter.
    pub barrier: f64,
}
