//! The one error type of all Arbelos crates.

use std::fmt;
use std::sync::Arc;

/// The result of anything in Arbelos that can fail.
pub type Result<T> = std::result::Result<T, Error>;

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
    /// There is no card or no compiler for it, the card has failed, or a step has no form for it.
    Device,
    /// A file that is not one of ours, or is damaged, or something that cannot be saved.
    File,
    /// The system could not read or write a file; see [`std::error::Error::source`].
    Io,
    /// An error from the caller's own code; see [`std::error::Error::source`].
    Foreign,
    /// The run was told to stop, as by Ctrl-C. No solver recovers from this.
    Interrupted,
}

/// An error with a message that names its cause.
#[derive(Clone, Debug)]
pub struct Error(Arc<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error(Arc::new(Details { kind, message: message.into(), source: None }))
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
        Error(Arc::new(Details { kind, message: message.into(), source: Some(Arc::new(source)) }))
    }

    /// This error, as that of one instance of a map.
    pub fn in_instance(self, index: &[u64]) -> Error {
        match self.kind() {
            ErrorKind::Foreign | ErrorKind::Interrupted => self,
            kind => {
                let message = format!("{self} (in instance {index:?} of a map)");
                Error(Arc::new(Details { kind, message, source: self.0.source.clone() }))
            }
        }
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
    ($($variant:ident $name:literal $kind:ident $message:literal;)*) => {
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

            fn description(self) -> (ErrorKind, &'static str) {
                match self { $(Fault::$variant => (ErrorKind::$kind, $message),)* }
            }
        }
    };
}

impl Fault {
    /// Whether the message quotes the value that was checked, as those of solvers do.
    pub fn has_evidence(self) -> bool {
        self.description().1.contains("{}")
    }

    /// The error for a failed check of the `f64` `evidence`.
    pub fn error(self, evidence: f64) -> Error {
        let (kind, message) = self.description();
        Error::new(kind, message.replace("{}", &format!("{evidence:?}")))
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Error {
        fault.error(f64::NAN)
    }
}

faults! {
    Index "index" Index "an index computed at run time is out of bounds";
    Singular "singular" LinAlg "Singular matrix";
    Indefinite "indefinite" LinAlg "Matrix is not positive definite";
    Unconverged "unconverged" LinAlg "The matrix decomposition did not converge";
    Overflow "overflow" Overflow "a Python integer left the range of its integer type";
    ZeroDivision "zero_division" ZeroDivision "a Python number was divided by zero";
    NegativePower "negative_power" Value "Integers to negative integer powers are not allowed.";
    StepLimit "step_limit" Solver "while_loop did not finish within max_steps";
    NoRoot "no_root" Solver "Newton's method found no root: the largest residual is still {}";
    Stalled "stalled" Solver "the integration failed at t = {}: the step size collapsed, or the state is not finite";
    TooManySteps "too_many_steps" Solver "the integration failed at t = {}: it took max_num_steps steps. Raise that, unless the model is stiff or chatters there.";
    Times "times" Value "the time {} is out of place: t_span must be finite, and t_eval run in order within it";
    Unsolved "unsolved" Solver "a solve that failed, with status {}, has no derivative";
    Sliding "sliding" Solver "the integration failed at t = {}: the model chatters in a sliding mode, in which both sides of a switch push the state back onto it.\nGive the model a case for staying there, or smooth the switch, as np.tanh(x / width) does np.sign(x).";
}
