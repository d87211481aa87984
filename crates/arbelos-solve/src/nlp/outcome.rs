//! What a solve reports.

macro_rules! statuses {
    ($($name:ident = $code:literal, $message:literal;)*) => {
        /// How a solve ended. The numbers are Ipopt's, but for that of `INACCURATE`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(non_camel_case_types, reason = "the names are the same in Python")]
        #[non_exhaustive]
        #[repr(i32)]
        pub enum Status {
            $(#[doc = concat!("It means that ", $message, ".")] $name = $code,)*
        }

        impl Status {
            /// Every status.
            pub const ALL: &[Status] = &[$(Status::$name),*];

            /// The meaning, in plain words.
            pub fn message(self) -> &'static str {
                match self {
                    $(Status::$name => $message,)*
                }
            }
        }
    };
}

statuses! {
    SOLVED = 0, "an optimal solution was found";
    ACCEPTABLE = 1, "a solution was found to the acceptable tolerances";
    INFEASIBLE = 2, "the problem is infeasible, at least locally: the constraints cannot be met";
    STALLED = 3, "the steps became too small to make progress";
    UNBOUNDED = 4, "the iterates diverge, so the problem may be unbounded";
    STOPPED = 5, "the callback stopped the solve";
    FEASIBLE = 6, "the one feasible point of a square problem was found";
    ITERATION_LIMIT = -1, "the maximum number of iterations was reached";
    RESTORATION_FAILED = -2, "the search for a feasible point failed, so the problem may be infeasible";
    NO_STEP = -3, "no step could be computed";
    CPU_TIME_LIMIT = -4, "the time limit was reached";
    WALL_TIME_LIMIT = -5, "the time limit was reached";
    OVERDETERMINED = -10, "there are more equality constraints than free variables";
    INVALID_PROBLEM = -11, "the solver refused the problem";
    INVALID_OPTION = -12, "the solver refused its options";
    NOT_FINITE = -13, "the model could not be evaluated";
    INACCURATE = -20, "the solver stopped at a point that is no solution";
    OUT_OF_MEMORY = -102, "the solver ran out of memory";
    BROKE_DOWN = -199, "the solver broke down";
}

impl Status {
    /// From its number. One that is not known is a breakdown.
    pub fn from_code(code: i32) -> Status {
        Status::ALL.iter().copied().find(|own| own.code() == code).unwrap_or(Status::BROKE_DOWN)
    }

    /// Its number.
    pub fn code(self) -> i32 {
        self as i32
    }

    /// Whether a solution was found.
    pub fn is_success(self) -> bool {
        matches!(self, Status::SOLVED | Status::ACCEPTABLE | Status::FEASIBLE)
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

    pub(super) fn ending(self, status: Status) -> Solution {
        Solution { status, message: status.message().into(), ..self }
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
