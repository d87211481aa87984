//! The choice of instruction set and thread count.

use std::env;

use arbelos_ir::{Result, fail};

/// The instructions that kernels use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InstructionSet {
    /// None: the reference interpreter runs everything.
    Interpreter,
    /// AArch64, or x86-64 with AVX2 and FMA, one instance at a time.
    Scalar,
    /// x86-64 with AVX2 and FMA, on four lanes.
    Avx2,
    /// x86-64 with AVX-512 F, DQ and VL, on eight lanes.
    Avx512,
    /// AArch64, on two lanes.
    Neon,
}

const NAMES: [(InstructionSet, &str); 5] = [
    (InstructionSet::Interpreter, "interpreter"),
    (InstructionSet::Scalar, "scalar"),
    (InstructionSet::Avx2, "avx2"),
    (InstructionSet::Avx512, "avx512"),
    (InstructionSet::Neon, "neon"),
];

impl InstructionSet {
    /// Those that this processor can run, the fastest last.
    pub fn available() -> Vec<InstructionSet> {
        NAMES.iter().map(|entry| entry.0).filter(|set| set.is_available()).collect()
    }

    /// The value of `ARBELOS_BACKEND` that chooses it.
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    fn is_available(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        match self {
            Self::Interpreter => true,
            Self::Neon => false,
            Self::Scalar | Self::Avx2 => {
                is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
            }
            Self::Avx512 => {
                Self::Avx2.is_available()
                    && is_x86_feature_detected!("avx512f")
                    && is_x86_feature_detected!("avx512dq")
                    && is_x86_feature_detected!("avx512vl")
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        {
            let is_arm = cfg!(all(target_arch = "aarch64", target_endian = "little"));
            self == Self::Interpreter || is_arm && matches!(self, Self::Scalar | Self::Neon)
        }
    }

    pub(crate) fn lanes(self) -> usize {
        match self {
            Self::Interpreter | Self::Scalar => 1,
            Self::Neon => 2,
            Self::Avx2 => 4,
            Self::Avx512 => 8,
        }
    }
}

/// How programs run. Results do not depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backend {
    pub(crate) instructions: InstructionSet,
    pub(crate) threads: usize,
}

impl Backend {
    /// The most threads that can be asked for.
    const MAX_THREADS: usize = 1024;

    /// A back end that this processor can run.
    pub fn new(instructions: InstructionSet, threads: usize) -> Result<Backend> {
        if !InstructionSet::available().contains(&instructions) {
            fail!(Value, "this processor cannot run the {} back end", instructions.name());
        }
        if !(1..=Self::MAX_THREADS).contains(&threads) {
            fail!(
                Value,
                "the number of threads must be from 1 to {}, not {threads}",
                Self::MAX_THREADS
            );
        }
        Ok(Backend { instructions, threads })
    }

    /// The fastest back end on all cores, unless `ARBELOS_BACKEND` or `ARBELOS_NUM_THREADS` is set.
    pub fn from_environment() -> Result<Backend> {
        let setting = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let instructions = match setting("ARBELOS_BACKEND") {
            None => InstructionSet::available().pop().unwrap_or(InstructionSet::Interpreter),
            Some(name) => match NAMES.iter().find(|entry| entry.1 == name) {
                Some(entry) => entry.0,
                None => fail!(
                    Value,
                    "ARBELOS_BACKEND is {name:?}; use one of {}",
                    NAMES.map(|entry| entry.1).join(", ")
                ),
            },
        };
        let threads = match setting("ARBELOS_NUM_THREADS") {
            None => crate::threads::cores().min(Self::MAX_THREADS),
            Some(count) => match count.parse() {
                Ok(count @ 1..=Self::MAX_THREADS) => count,
                _ => fail!(
                    Value,
                    "ARBELOS_NUM_THREADS is {count:?}; use a number from 1 to {}",
                    Self::MAX_THREADS
                ),
            },
        };
        Backend::new(instructions, threads)
    }

    /// The instructions that kernels use.
    pub fn instructions(self) -> InstructionSet {
        self.instructions
    }

    /// The same instructions on no more than so many threads, and at least one.
    pub fn with_at_most(self, threads: usize) -> Backend {
        Backend { threads: threads.clamp(1, self.threads), ..self }
    }

    /// The most threads that one map runs on.
    pub fn threads(self) -> usize {
        self.threads
    }
}
