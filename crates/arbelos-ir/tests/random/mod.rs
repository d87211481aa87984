//! Seeded random programs that never fail, for the tests of the IR, the transforms and the back ends.
//!
//! A *pool* lists the values that the next statement may read, the youngest last.

#![allow(dead_code, reason = "each test binary uses a part")]

mod maps;
mod steps;
pub mod values;

use std::ops::Range;
use std::sync::Arc;

use arbelos_ir::{Builder, Element, Function, Id, Op, Type, Val, Value, Write};
use fastrand::Rng;
use values::ELEMENTS;

/// Arrays up to this long are written and carried; longer ones are only read.
const MAX_LOCAL_LEN: usize = 24;

#[derive(Clone, Copy, PartialEq)]
pub enum Domain {
    /// Every operation and type, with special values.
    Wild,
    /// Moderate `f64` values, and operations whose derivatives are bounded.
    Smooth,
}

/// The first `usual` seeds, or the range that `ARBELOS_TEST_SEEDS` gives, such as `0..100000`.
pub fn seeds(usual: u64) -> Range<u64> {
    let Ok(range) = std::env::var("ARBELOS_TEST_SEEDS") else { return 0..usual };
    let (start, end) = range.split_once("..").expect("a range has the form `start..end`");
    start.parse().unwrap()..end.parse().unwrap()
}

/// Every list of operand types that an operation accepts.
pub fn signatures(op: Op) -> Vec<Vec<Element>> {
    let uniform = ELEMENTS.map(|element| vec![element; op.arity()]);
    let chosen = ELEMENTS.map(|element| vec![Element::Bool, element, element]);
    uniform.into_iter().chain(chosen.into_iter().take(3)).filter(|list| op.accepts(list)).collect()
}

/// Applies an operation, with the operands kept to where its result is defined to the bit.
pub fn apply(b: &Builder, op: Op, operands: &[Id]) -> Id {
    let mut operands = operands.to_vec();
    let last = b.val(operands[op.arity() - 1]);
    operands[op.arity() - 1] = match op {
        // These would reveal the sign or the payload of a NaN.
        Op::ToBits | Op::CopySign => last.eq(last).select(last, 7.0),
        // These take a small whole number.
        Op::LongReduce | Op::Polygamma => {
            last.lt(0.0).select(last.like(0.0), last.lt(1.0).select(last.like(1.0), 2.0))
        }
        _ => last,
    }
    .id;
    b.op(op, &operands)
}

pub struct Generator {
    pub rng: Rng,
    domain: Domain,
    /// How many more steps may nest here.
    depth: u32,
    callees: Vec<Arc<Function>>,
}

impl Generator {
    pub fn new(seed: u64, domain: Domain) -> Generator {
        Generator { rng: Rng::with_seed(seed), domain, depth: 2, callees: Vec::new() }
    }

    pub fn arguments(&mut self, f: &Function) -> Vec<Value<'static>> {
        values::arguments(&mut self.rng, self.domain, f.params())
    }

    /// A function of so many statements, which returns all that they compute.
    pub fn function(&mut self, statements: usize) -> Arc<Function> {
        let b = Builder::new();
        let mut pool = self.params(&b, 7);
        let params = pool.len();
        self.block(&b, &mut pool, statements);
        b.finish(&pool[params..])
    }

    /// A few maps with `columns` instances on their last axis, each free to read the earlier ones.
    pub fn program(&mut self, columns: usize, statements: usize) -> Arc<Function> {
        let b = Builder::new();
        let mut pool = self.params(&b, 200);
        let mut results = Vec::new();
        for _ in 0..self.rng.usize(1..4) {
            self.block(&b, &mut pool, 2);
            let mut extents: Vec<usize> =
                (0..self.rng.usize(..3)).map(|_| self.rng.usize(1..4)).collect();
            let position = if self.rng.u8(..4) == 0 { 0 } else { extents.len() };
            extents.insert(position, columns);
            // Only the last map's outputs are sure to be kept, so that the others can be fused.
            results.retain(|_| self.rng.bool());
            let outputs = self.map(&b, &pool, &extents, statements);
            pool.extend(&outputs);
            results.extend(outputs);
        }
        b.finish(&results)
    }

    fn params(&mut self, b: &Builder, len: usize) -> Vec<Id> {
        let elements = match self.domain {
            Domain::Wild => ELEMENTS,
            Domain::Smooth => [Element::F64, Element::F64, Element::I64, Element::Bool],
        };
        b.params(
            &[elements.map(|each| Type::array(each, len)), elements.map(Type::scalar)].concat(),
        )
    }

    fn element(&mut self) -> Element {
        match self.domain {
            Domain::Wild => ELEMENTS[self.rng.usize(..6) % 4],
            Domain::Smooth => Element::F64,
        }
    }

    /// One of the values whose type passes `test`, more likely a young one.
    fn find(&mut self, b: &Builder, pool: &[Id], test: impl Fn(Type) -> bool) -> Option<Id> {
        let fitting: Vec<Id> = pool.iter().rev().copied().filter(|&id| test(b.ty(id))).collect();
        let reach = if self.rng.bool() { fitting.len().min(2) } else { fitting.len() };
        self.rng.choice(&fitting[..reach]).copied()
    }

    fn pick(&mut self, b: &Builder, pool: &[Id], ty: Type) -> Id {
        let found = self.find(b, pool, |other| other == ty);
        found.filter(|_| self.rng.u8(..10) > 0).unwrap_or_else(|| {
            let constant =
                b.constant(ty.element, values::scalar(&mut self.rng, self.domain, ty.element));
            ty.fixed_len().map_or(constant, |len| b.fill(b.index(len).id, constant))
        })
    }

    fn scalar<'b>(&mut self, b: &'b Builder, pool: &[Id], element: Element) -> Val<'b> {
        b.val(self.pick(b, pool, Type::scalar(element)))
    }

    fn condition<'b>(&mut self, b: &'b Builder, pool: &[Id]) -> Val<'b> {
        match self.rng.u8(..4) {
            0 => self.scalar(b, pool, Element::Bool),
            1 => (self.scalar(b, pool, Element::I64) & 1).eq(0),
            _ => self.scalar(b, pool, Element::F64).lt(self.rng.f64() - 0.5),
        }
    }

    /// An integer in `0..len`.
    fn below<'b>(&mut self, b: &'b Builder, pool: &[Id], len: usize) -> Val<'b> {
        if self.rng.u8(..4) == 0 {
            return b.index(self.rng.usize(..len));
        }
        let mask = len.next_power_of_two() as i64 - 1;
        (self.scalar(b, pool, Element::I64) & mask).min(len as i64 - 1)
    }

    fn block(&mut self, b: &Builder, pool: &mut Vec<Id>, statements: usize) {
        for _ in 0..statements {
            let made = match self.rng.u8(..20) {
                0..4 if self.depth > 0 => {
                    self.depth -= 1;
                    let outputs = self.step(b, pool);
                    self.depth += 1;
                    outputs
                }
                4..9 => vec![self.access(b, pool)],
                _ => vec![self.operation(b, pool)],
            };
            pool.extend(made);
        }
    }

    fn operation(&mut self, b: &Builder, pool: &[Id]) -> Id {
        use Op::*;
        if self.domain == Domain::Smooth {
            let [x, y] = [(); 2].map(|()| self.scalar(b, pool, Element::F64));
            return match self.rng.u8(..7) {
                0 => x + y,
                1 => x - 0.5 * y,
                2 => x * y.apply(Sin),
                3 => x / (y * y + 1.0),
                4 => (x * y).apply(Atan),
                5 => self.scalar(b, pool, Element::I64) + self.below(b, pool, 5),
                _ => self.condition(b, pool).select(x, y),
            }
            .id;
        }
        let frequent = [Add, Sub, Mul, Neg, Fma, Select, Lt, Ne, Xor, ToF64, ToF32, ToI64];
        let ops = if self.rng.u8(..3) == 0 { Op::ALL } else { &frequent };
        // A marker makes promises about its operands, which random ones would not keep.
        let op = self.rng.choice(ops).copied().filter(|op| !op.is_marker()).unwrap_or(Detach);
        let elements = self.rng.choice(signatures(op)).unwrap();
        let operands: Vec<Id> =
            elements.iter().map(|&each| self.scalar(b, pool, each).id).collect();
        apply(b, op, &operands)
    }

    /// Makes, reads or writes an array.
    fn access(&mut self, b: &Builder, pool: &[Id]) -> Id {
        let Some(array) = self.find(b, pool, Type::is_array).filter(|_| self.rng.u8(..6) > 0)
        else {
            let (element, len) = (self.element(), self.rng.choice([1, 3, 7, 20]).unwrap());
            let scalars: Vec<Id> = (0..len).map(|_| self.scalar(b, pool, element).id).collect();
            return match self.rng.bool() {
                true => b.pack(element, &scalars),
                false => b.fill(b.index(len).id, scalars[0]),
            };
        };
        let (element, len) = (b.ty(array).element, b.ty(array).fixed_len().unwrap());
        let index = self.below(b, pool, len).id;
        if len > MAX_LOCAL_LEN || self.rng.bool() {
            return b.load(array, index);
        }
        b.write(self.mode(element), array, index, self.scalar(b, pool, element).id)
    }

    fn mode(&mut self, element: Element) -> Write {
        if element == Element::Bool || self.rng.bool() { Write::Set } else { Write::Add }
    }
}
