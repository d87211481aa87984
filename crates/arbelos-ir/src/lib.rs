//! The intermediate representation, and the interpreter that defines its meaning.
//!
//! A [`Function`] is a straight line of [`Node`]s in single-assignment form over scalars and flat
//! arrays. Control flow is a node too: a [`Step`] runs other functions as a call, a branch, a loop
//! or a map. The outermost function is the *program* and the body of a map is a *kernel*; they
//! share one type, so every pass is written once.
//!
//! ```
//! use arbelos_ir::{Builder, Element, Type, Value, interpret};
//!
//! let b = Builder::new();
//! let x = b.val(b.param(Type::scalar(Element::F64)));
//! let y = (x * x + 1.0).id;
//! let f = b.finish(&[y]);
//! assert_eq!(f.op_count(), 2);
//!
//! let results = interpret(&f, vec![Value::from(3.0)], &|| Ok(()))?;
//! assert_eq!(results[0].bits(), 10f64.to_bits());
//! # Ok::<(), arbelos_ir::Error>(())
//! ```
#![forbid(unsafe_code)]

pub mod archive;
mod builder;
mod draft;
mod elementary;
mod error;
mod fold;
mod function;
mod interpreter;
pub mod interrupt;
mod lookup;
pub mod memory;
mod observer;
mod op;
mod prune;
mod scope;
mod simplify;
mod site;
mod step;
pub mod sync;
mod text;
mod types;
mod val;
mod value;
mod verify;

pub use builder::Builder;
pub use draft::Draft;
pub use elementary::{HALF_PI, TWO_OVER_PI};
pub use error::{Error, ErrorKind, Fault, Result};
pub use function::{Cost, Function, Id, Node, Write};
pub use interpreter::{Poll, interpret};
pub use observer::{Observation, Origin, Tally, observe};
pub use op::{Factor, Op, Partial};
pub use scope::Scope;
pub use simplify::{Goal, simplify, simplify_for};
pub use site::{Place, Site};
pub use step::{Derivative, External, InPlace, Step, StepKind};
pub use text::parse;
pub use types::{Element, Extent, Type};
pub use val::{Operand, Val};
pub use value::{Buffer, Value};
pub use verify::verify;
