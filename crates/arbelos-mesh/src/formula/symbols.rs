//! What each free symbol of a scene stands for.

use std::sync::Arc;

use arbelos_array::Domain;
use arbelos_ir::{Element, Id, Result};
use rustc_hash::FxHashMap;

use super::Source;

/// One scalar of one instance.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Meaning {
    /// A component of the instance's own row.
    Read(Source, usize),
    /// A node's value at the instance that a slot of a connection names.
    Join { link: usize, slot: usize, node: Id },
    /// For each member of a union, a node.
    Union { primitive: usize, nodes: Vec<Id> },
}

/// Equal meanings have one symbol, so a JOIN that is written twice is read once.
#[derive(Default)]
pub(crate) struct Symbols {
    pub meanings: FxHashMap<Id, Meaning>,
    known: FxHashMap<Meaning, Id>,
    /// The number of each sum, by its connection, whether it is a mean, and its summand.
    pub sums: FxHashMap<(usize, bool, Vec<Id>), usize>,
}

impl Symbols {
    /// The symbols of an array called `name`.
    pub fn intern(
        &mut self,
        domain: &Domain,
        element: Element,
        name: &str,
        meanings: Vec<Meaning>,
    ) -> Result<Vec<Id>> {
        let (name, is_numbered): (Arc<str>, _) = (name.into(), meanings.len() > 1);
        let symbol = |(position, meaning): (usize, Meaning)| {
            if let Some(&id) = self.known.get(&meaning) {
                return Ok(id);
            }
            let id = domain.symbol(element, &name, is_numbered.then_some(position))?;
            self.meanings.insert(id, meaning.clone());
            self.known.insert(meaning, id);
            Ok(id)
        };
        meanings.into_iter().enumerate().map(symbol).collect()
    }
}
