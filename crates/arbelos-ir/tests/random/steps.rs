//! Random branches, loops and calls.

use std::sync::Arc;

use arbelos_ir::{Builder, Element, Fault, Function, Id, Step, StepKind, Type};

use super::{Generator, MAX_LOCAL_LEN};

fn types(b: &Builder, ids: &[Id]) -> Vec<Type> {
    ids.iter().map(|&id| b.ty(id)).collect()
}

impl Generator {
    pub(super) fn step(&mut self, b: &Builder, pool: &[Id]) -> Vec<Id> {
        let is_small = |ty: Type| ty.fixed_len().is_none_or(|len| len <= MAX_LOCAL_LEN);
        let carries: Vec<Id> =
            (0..self.rng.usize(1..4)).filter_map(|_| self.find(b, pool, is_small)).collect();
        let invariants: Vec<Id> = (0..4).filter_map(|_| self.find(b, pool, |_| true)).collect();
        let (carried, rest) = (types(b, &carries), [carries, invariants].concat());
        match self.rng.u8(..8) {
            0 | 1 => {
                let operands = [vec![self.condition(b, pool).id], rest].concat();
                let bodies = (0..2).map(|_| self.body(&types(b, &operands), &carried, 7)).collect();
                b.step(Step { kind: StepKind::Branch, bodies }, &operands)
            }
            2 | 3 => {
                let count = self.below(b, pool, 6) - 1;
                let operands = [vec![count.id], rest].concat();
                let body = self.body(&types(b, &operands), &carried, 9);
                b.step(Step::new(StepKind::For, body), &operands)
            }
            4 => self.conditional_loop(b, pool, &rest, &carried),
            5 => self.calls(b, pool),
            6 => self.guarded_load(b, pool).into_iter().collect(),
            _ => {
                let extents: Vec<usize> =
                    (0..self.rng.usize(1..3)).map(|_| self.rng.usize(1..4)).collect();
                self.map(b, &rest, &extents, 3)
            }
        }
    }

    fn body(&mut self, params: &[Type], results: &[Type], limit: usize) -> Arc<Function> {
        let b = Builder::new();
        let mut pool = b.params(params);
        let statements = self.rng.usize(..limit);
        self.block(&b, &mut pool, statements);
        b.finish(&results.iter().map(|&ty| self.pick(&b, &pool, ty)).collect::<Vec<_>>())
    }

    /// A loop that ends on a condition of its data, or else when a counter runs out.
    fn conditional_loop(
        &mut self,
        b: &Builder,
        pool: &[Id],
        rest: &[Id],
        carried: &[Type],
    ) -> Vec<Id> {
        let operands = [&[self.condition(b, pool).id, self.below(b, pool, 5).id], rest].concat();
        let inner = Builder::new();
        let mut pool = inner.params(&types(b, &operands));
        let left = inner.val(pool[1]);
        self.block(&inner, &mut pool, 6);
        let more = left.gt(0) & (self.condition(&inner, &pool) | left.gt(2));
        let mut results = vec![more.id, (left - 1).id];
        results.extend(carried.iter().map(|&ty| self.pick(&inner, &pool, ty)));
        b.step(Step::new(StepKind::While, inner.finish(&results)), &operands)
    }

    /// Two calls of one function, which other parts of the program may call too.
    fn calls(&mut self, b: &Builder, pool: &[Id]) -> Vec<Id> {
        if self.callees.is_empty() || self.rng.bool() {
            let mut params: Vec<Type> = (0..4).map(|_| Type::scalar(self.element())).collect();
            params.push(Type::INDEX);
            params.extend((self.rng.u8(..4) == 0).then(|| Type::array(self.element(), 3)));
            let callee = self.body(&params, &params, 60);
            self.callees.push(callee);
        }
        // A callee from further out would nest too deep.
        let depth = self.depth;
        let shallow = self.callees.iter().filter(|callee| callee.cost().depth <= depth + 2);
        let Some(callee) = self.rng.choice(shallow.cloned().collect::<Vec<_>>()) else {
            return vec![];
        };
        let mut pool = pool.to_vec();
        let before = pool.len();
        for _ in 0..2 {
            let args: Vec<Id> = callee.params().iter().map(|&ty| self.pick(b, &pool, ty)).collect();
            pool.extend(b.step(Step::new(StepKind::Call, callee.clone()), &args));
        }
        pool.split_off(before)
    }

    /// A checked load at any index, in a branch that only the indices in range take.
    fn guarded_load(&mut self, b: &Builder, pool: &[Id]) -> Option<Id> {
        let array = b.val(self.find(b, pool, Type::is_array)?);
        let index = self.scalar(b, pool, Element::I64);
        let inside = index.ge(0) & index.lt(b.val(b.length(array.id)));
        let usual = self.scalar(b, pool, array.element());
        let [loaded] = inside.patch([usual], &[array, index], |x| {
            [x[0].load(x[1]).require(x[1].ge(0), Fault::Overflow)]
        });
        Some(loaded.id)
    }
}
