//! Source code out.
//!
//! [`c`] prints a program as two files of C99, with its arguments and results as structs. [`regroup`]
//! takes formulas whose sums and products have no order, and finds a short way to compute them.
//!
//! ```
//! use arbelos_array::{Dtype, Spec, Ufunc, trace};
//! use arbelos_source::c::{Export, Layout, Member, Options};
//!
//! let x = Spec::new(&[], Dtype::F64);
//! let sine = trace(&[x.clone()], |x| Ok(vec![Ufunc::Sin.apply(&[&x[0]])?]))?;
//! let files = Export {
//!     name: "wave",
//!     function: sine.function(),
//!     arguments: vec![Member::new("angle", Layout::Leaf(x.clone()))],
//!     results: vec![Member::new("height", Layout::Leaf(x))],
//!     state: vec![],
//!     written: vec![],
//!     examples: &[],
//!     options: Options::default(),
//! }
//! .print()?;
//! assert!(files.source.contains("res->height = sinf("));
//! # Ok::<(), arbelos_ir::Error>(())
//! ```

#![forbid(unsafe_code)]

pub mod c;
pub mod regroup;
