//! Building the body of a step that reads values of the function around it.

use std::cell::RefCell;
use std::ops::Deref;

use rustc_hash::FxHashMap;

use crate::{Builder, Element, Id, Node, Step, StepKind, Type, Val, Write};

/// The builder of a loop's body. Values imported from outside become the loop's invariants.
pub struct Scope<'o> {
    outer: &'o Builder,
    inner: Builder,
    operands: RefCell<Vec<Id>>,
    imported: RefCell<FxHashMap<Id, Id>>,
}

impl<'o> Scope<'o> {
    /// An empty body inside `outer`.
    pub fn new(outer: &'o Builder) -> Self {
        let (inner, operands, imported) = Default::default();
        Scope { outer, inner, operands, imported }
    }

    /// Adds a parameter that stands for `operand`: an index for an extent, or a carry for its start.
    pub fn bind(&self, operand: Id) -> Id {
        self.operands.borrow_mut().push(operand);
        self.inner.param(self.outer.ty(operand))
    }

    /// [`bind`](Self::bind) for each of `operands`.
    pub fn bind_all(&self, operands: &[Id]) -> Vec<Id> {
        operands.iter().map(|&operand| self.bind(operand)).collect()
    }

    /// An outer value as seen from inside. All extents and carries must have been bound before.
    pub fn import(&self, id: Id) -> Id {
        match self.outer.node(id) {
            Node::Const(element, bits) => self.inner.constant(element, bits),
            Node::Table(index) => self.inner.table(self.outer.function().table(index).clone()),
            _ => *self.imported.borrow_mut().entry(id).or_insert_with(|| self.bind(id)),
        }
    }

    /// [`import`](Self::import) for each of `ids`.
    pub fn import_all(&self, ids: &[Id]) -> Vec<Id> {
        ids.iter().map(|&id| self.import(id)).collect()
    }

    /// The step whose body returns `results`, with its operands.
    pub fn into_step(self, kind: StepKind, results: &[Id]) -> (Step, Vec<Id>) {
        (Step::new(kind, self.inner.finish(results)), self.operands.into_inner())
    }

    /// Adds the step to the outer function and returns its results.
    pub fn close(self, kind: StepKind, results: &[Id]) -> Vec<Id> {
        let outer = self.outer;
        let (step, operands) = self.into_step(kind, results);
        outer.step(step, &operands)
    }
}

impl Deref for Scope<'_> {
    type Target = Builder;
    fn deref(&self) -> &Builder {
        &self.inner
    }
}

impl Builder {
    /// A map that writes one array. `body` gets the indices and the array, and returns the array.
    pub fn map(
        &self,
        extents: &[Id],
        array: Id,
        body: impl for<'s> FnOnce(&'s Scope, &[Val<'s>], Val<'s>) -> Val<'s>,
    ) -> Id {
        let scope = Scope::new(self);
        let indices: Vec<Val> =
            extents.iter().map(|&extent| scope.val(scope.bind(extent))).collect();
        let result = body(&scope, &indices, scope.val(scope.bind(array))).id;
        scope.close(StepKind::Map(extents.len()), &[result])[0]
    }

    /// Copies `len` elements, from `source` at `from` on, into `target` at `to` on.
    pub fn transfer(
        &self,
        mode: Write,
        [target, to]: [Id; 2],
        [source, from]: [Id; 2],
        len: Id,
    ) -> Id {
        self.map(&[len], target, |scope, index, target| {
            let [source, from, to] = [source, from, to].map(|id| scope.val(scope.import(id)));
            target.write(mode, to + index[0], source.load(from + index[0]))
        })
    }

    /// An array of zeros.
    pub fn zeros(&self, element: Element, len: usize) -> Id {
        self.fill(self.index(len).id, self.constant(element, 0))
    }

    /// The zero of a scalar type or of an array type of fixed length.
    pub fn zero(&self, ty: Type) -> Id {
        ty.fixed_len()
            .map_or_else(|| self.constant(ty.element, 0), |len| self.zeros(ty.element, len))
    }
}
