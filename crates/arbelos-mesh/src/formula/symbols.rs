//! What each free symbol of a scene stands for.

use std::sync::Arc;

use arbelos_ir::{Element, Id, Result};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Source, State};

/// One scalar of one instance. `N` names a node.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Meaning<N = Id> {
    /// A component of the instance's own row.
    Read(Source, usize),
    /// A node's value at the instance that a slot of a connection names.
    Join { link: usize, slot: usize, node: N },
    /// For each member of a union, a node.
    Union { primitive: usize, nodes: Vec<N> },
}

impl<N> Meaning<N> {
    pub fn map<M>(&self, mut rename: impl FnMut(&N) -> M) -> Meaning<M> {
        match *self {
            Meaning::Read(source, component) => Meaning::Read(source, component),
            Meaning::Join { link, slot, ref node } => {
                Meaning::Join { link, slot, node: rename(node) }
            }
            Meaning::Union { primitive, ref nodes } => {
                Meaning::Union { primitive, nodes: nodes.iter().map(rename).collect() }
            }
        }
    }
}

/// The name of a symbol's array, and its position there if that has several elements.
type Label = (Arc<str>, Option<usize>);

pub(crate) struct Symbol {
    pub id: Id,
    pub primitive: usize,
    pub element: Element,
    pub label: Label,
}

/// Equal meanings have one symbol, so a JOIN that is written twice is read once.
#[derive(Default)]
pub(crate) struct Symbols {
    /// In the order of their making, in which their nodes rise.
    pub all: Vec<Symbol>,
    pub meanings: FxHashMap<Id, Meaning>,
    known: FxHashMap<Meaning, Id>,
    /// The number of each sum, by its connection, whether it is a mean, and its summand.
    pub sums: FxHashMap<(usize, bool, Vec<Id>), usize>,
}

impl Symbols {
    /// A new symbol, which must then be given its meaning.
    pub fn add(
        &mut self,
        state: &State,
        primitive: usize,
        element: Element,
        label: Label,
    ) -> Result<Id> {
        let id = state.sets[primitive].domain.symbol(element, &label.0, label.1)?;
        self.all.push(Symbol { id, primitive, element, label });
        Ok(id)
    }

    pub fn define(&mut self, id: Id, meaning: Meaning) {
        self.meanings.insert(id, meaning.clone());
        self.known.insert(meaning, id);
    }

    /// The symbols of an array of a primitive that is called `name`.
    pub fn intern(
        &mut self,
        (state, primitive): (&State, usize),
        element: Element,
        name: &str,
        meanings: Vec<Meaning>,
    ) -> Result<Vec<Id>> {
        let (name, is_numbered): (Arc<str>, _) = (name.into(), meanings.len() > 1);
        let symbol = |(position, meaning): (usize, Meaning)| {
            if let Some(&id) = self.known.get(&meaning) {
                return Ok(id);
            }
            let id = self.add(
                state,
                primitive,
                element,
                (name.clone(), is_numbered.then_some(position)),
            )?;
            self.define(id, meaning);
            Ok(id)
        };
        meanings.into_iter().enumerate().map(symbol).collect()
    }
}
