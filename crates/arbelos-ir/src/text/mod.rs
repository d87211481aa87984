//! The text form. Bodies come before the functions that run them, and the last is the program.
//!
//! ```text
//! fn @0(%0: i64, %1: f64[3], %2: f64[3]) {
//!   %3: f64 = load %2 %0
//!   %4: f64 = sin %3
//!   %5: f64[3] = put %1 %0 %4
//!   return %5
//! }
//! fn @1(%0: f64[3]) {
//!   %1: i64 = const 3
//!   %2: f64 = const 0.0
//!   %3: f64[3] = fill %1 %2
//!   %4 = map 1 @0 %1 %3 %0
//!   %5: f64[3] = output %4 0
//!   return %5
//! }
//! ```

mod parse;
mod print;

pub use parse::parse;

use crate::Write;

const WRITES: [(Write, &str); 3] =
    [(Write::Set, "set"), (Write::Put, "put"), (Write::Add, "add_at")];
