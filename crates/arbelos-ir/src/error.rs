//! The one error type of all Arbelos crates.

use std::fmt;
use std::sync::Arc;

use crate::Site;

/// The result of anything in Arbelos that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the classes that a caller may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes that do not fit together, or a value outside an operation's domain.
    Value,
    /// An operation that the element types do not support.
    Type,
    /// An index out of range.
    Index,
    /// An axis out of range.
    Axis,
    /// Arguments or results whose shapes or types differ from the ones required.
    Signature,
    /// Something that cannot be traced or differentiated.
    Trace,
    /// A matrix that cannot be factorised.
    LinAlg,
    /// An iteration that did not finish.
    Solver,
    /// An energy of a scene, or a derivative of one, that is infinite or not a number.
    NonFinite,
    /// An integer that does not fit.
    Overflow,
    /// An integer or a Python number divided by zero.
    ZeroDivision,
    /// Memory ran out, or a stated limit of size or nesting was passed.
    Limit,
    /// Something that cannot be written out as source code.
    Codegen,
    /// IR that does not parse or verify.
    InvalidIr,
    /// There is no GPU or no compiler for it, the GPU has failed, or a step has no form for it.
    Device,
    /// A file that is not one of ours, or is damaged, or something that cannot be saved.
    File,
    /// The system could not read or write a file; see [`std::error::Error::source`].
    Io,
    /// An error from the caller's own code; see [`std::error::Error::source`].
    Foreign,
    /// A check that the user wrote has failed; see [`Error::site`].
    Raised,
    /// The run was told to stop, as by Ctrl-C. No solver recovers from this.
    Interrupted,
}

/// An error with a message that names its cause.
#[derive(Clone, Debug)]
pub struct Error(Arc<Details>);

#[derive(Clone, Debug)]
struct Details {
    site: Site,
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error(Arc::new(Details { kind, message: message.into(), source: None, site: Site::NONE }))
    }

    /// Carries the caller's own error through a trace or a run.
    pub fn foreign(source: impl std::error::Error + Send + Sync + 'static) -> Error {
        Error::caused(ErrorKind::Foreign, "a callback failed", source)
    }

    /// An error that `source` led to.
    pub fn caused(
        kind: ErrorKind,
        message: impl Into<String>,
        source: impl std::error::Error + Send + Sync + 'static,
    ) -> Error {
        let (message, site) = (message.into(), Site::NONE);
        Error(Arc::new(Details { kind, message, source: Some(Arc::new(source)), site }))
    }

    /// This error, as that of one instance of a map.
    pub fn in_instance(self, index: &[u64]) -> Error {
        match self.kind() {
            ErrorKind::Foreign | ErrorKind::Interrupted => self,
            _ => {
                let message = format!("{self} (in instance {index:?} of a map)");
                Error(Arc::new(Details { message, ..(*self.0).clone() }))
            }
        }
    }

    /// This error, as that of a line of source, unless it has its line already.
    pub fn at(self, site: Site) -> Error {
        if self.0.site != Site::NONE || site == Site::NONE {
            return self;
        }
        let raised = site.place().filter(|_| self.kind() == ErrorKind::Raised);
        let message = match raised.as_ref().and_then(|place| place.raises.as_ref()) {
            Some((class, message)) => format!("{class}: {message}"),
            None => self.0.message.clone(),
        };
        Error(Arc::new(Details { site, message, ..(*self.0).clone() }))
    }

    /// The line of source at which a run failed.
    pub fn site(&self) -> Site {
        self.0.site
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_ref().map(|source| &**source as _)
    }
}

/// Returns an [`Error`] of the named kind, with a formatted message.
#[macro_export]
macro_rules! fail {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)*)))
    };
}

macro_rules! faults {
    ($($variant:ident $name:literal $kind:ident quotes: $quotes:literal solver: $solver:literal $message:literal;)*) => {
        /// Why an instance fails at run time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Fault {
            $(#[doc = $message] $variant,)*
        }

        impl Fault {
            /// Every fault, in the order of its discriminant.
            pub const ALL: &[Fault] = &[$(Fault::$variant),*];

            /// The name in the text form.
            pub fn name(self) -> &'static str {
                match self { $(Fault::$variant => $name,)* }
            }

            /// Whether the message quotes the value that was checked.
            pub fn quotes_value(self) -> bool {
                match self { $(Fault::$variant => $quotes,)* }
            }

            /// Whether it is the failure of a solver, which is reported with its instance.
            pub fn is_solvers(self) -> bool {
                match self { $(Fault::$variant => $solver,)* }
            }

            fn description(self) -> (ErrorKind, &'static str) {
                match self { $(Fault::$variant => (ErrorKind::$kind, $message),)* }
            }
        }
    };
}

impl Fault {
    /// The error for a failed check of this value.
    pub fn error(self, value: f64) -> Error {
        let (kind, message) = self.description();
        Error::new(kind, message.replace("{}", &format!("{value:?}")))
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Error {
        fault.error(f64::NAN)
    }
}

faults! {
    Index "index" Index quotes: false solver: false
        "an index computed at run time is out of bounds";
    Singular "singular" LinAlg quotes: false solver: false
        "Singular matrix";
    Indefinite "indefinite" LinAlg quotes: false solver: false
        "Matrix is not positive definite";
    Unconverged "unconverged" LinAlg quotes: false solver: false
        "The matrix decomposition did not converge";
    Overflow "overflow" Overflow quotes: false solver: false
        "a Python integer left the range of its integer type";
    ZeroDivision "zero_division" ZeroDivision quotes: false solver: false
        "a Python number was divided by zero";
    NegativePower "negative_power" Value quotes: false solver: false
        "Integers to negative integer powers are not allowed.";
    StepLimit "step_limit" Solver quotes: false solver: false
        "while_loop did not finish within max_steps";
    NoRoot "no_root" Solver quotes: true solver: true
        "Newton's method found no root: the largest residual is still {}";
    Stalled "stalled" Solver quotes: true solver: true
        "the integration failed at t = {}: the step size collapsed, or the state is not finite";
    TooManySteps "too_many_steps" Solver quotes: true solver: true
        "the integration failed at t = {}: it took max_num_steps steps. Raise that, unless the model is stiff or chatters there.";
    Times "times" Value quotes: true solver: true
        "the time {} is out of place: t_span must be finite, and t_eval run in order within it";
    Unsolved "unsolved" Solver quotes: true solver: true
        "a solve that failed, with status {}, has no derivative";
    Raised "raised" Raised quotes: false solver: false
        "an assert or a raise statement of the model was reached";
    WideInteger "wide_integer" Limit quotes: false solver: false
        "a Python integer overflows: compiled code holds one in 64 bits.\nUse floats for numbers this large.";
    Sliding "sliding" Solver quotes: true solver: true
        "the integration failed at t = {}: the model chatters in a sliding mode, in which both sides of a switch push the state back onto it.\nGive the model a case for staying there, or smooth the switch, as np.tanh(x / width) does np.sign(x).";
    Switches "switches" Limit quotes: true solver: true
        "a loop in the right-hand side of a differential equation compares the time or the state in more than {} iterations, so its switches cannot be followed.\nGive the loop a fixed length, or use %, np.floor or np.searchsorted in its place.";
    WideUnsigned "wide_unsigned" Limit quotes: false solver: false
        "a uint64, such as a sum of unsigned integers, has gone below 0 or reached 2**63, which compiled code does not hold.\nConvert with astype(int) or astype(float) first.";
    Riccati "riccati" LinAlg quotes: false solver: false
        "the Riccati equation has no stabilising solution, or is too near to one that has none";
    Lyapunov "lyapunov" LinAlg quotes: false solver: false
        "the Lyapunov equation is singular: two eigenvalues sum to zero, or in discrete time multiply to one";
    OffGrid "off_grid" Value quotes: true solver: false
        "the coordinate {} is outside the grid of a table";
    CrossedBounds "crossed_bounds" Value quotes: false solver: false
        "a lower bound of the control problem is above its upper bound, or no number can meet it";
    Price "price" Value quotes: false solver: false
        "the prices l1 and l2 of a soft bound must not be negative, and l2 must be finite";
    NoStrictMinimum "no_strict_minimum" Solver quotes: false solver: true
        "the solution of the control problem is no strict minimum, so it has no derivative";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_has_a_place_for_the_value_exactly_if_it_quotes_one() {
        for fault in Fault::ALL {
            assert_eq!(fault.description().1.contains("{}"), fault.quotes_value(), "{fault:?}");
        }
    }
}
