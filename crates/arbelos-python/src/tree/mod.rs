//! Trees: taking containers apart, and putting them together again.

mod node;
mod registry;
mod structure;

pub(crate) use node::{Children, Node};
pub(crate) use registry::{register_fields, register_node, registered};
pub(crate) use structure::{TreeDef, flatten};
