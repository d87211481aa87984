//! Random maps.

use arbelos_ir::{Builder, Id, Scope, Step, StepKind, Type, Val, Write};

use super::{Domain, Generator};

/// Where the instances of a map write one output.
#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    /// Each puts this many adjacent elements, in row-major order.
    Rows(usize),
    /// Each writes one element, in column-major order and backwards.
    Transposed,
    /// Each writes its own element if a condition holds.
    Guarded,
    /// Each writes twice at computed positions in an array of this length.
    Scattered(usize),
    /// Each adds at its position on this axis.
    Along(usize),
}

fn flat<'b>(b: &'b Builder, axes: impl Iterator<Item = (Val<'b>, usize)>) -> Val<'b> {
    axes.fold(b.index(0), |flat, (index, extent)| flat * extent as i64 + index)
}

impl Generator {
    pub(super) fn map(
        &mut self,
        b: &Builder,
        outer: &[Id],
        extents: &[usize],
        statements: usize,
    ) -> Vec<Id> {
        let scope = Scope::new(b);
        let indices: Vec<Val> =
            extents.iter().map(|&extent| scope.val(scope.bind(b.index(extent).id))).collect();
        let instances: usize = extents.iter().product();
        let mut outputs = Vec::new();
        for _ in 0..self.rng.usize(1..4) {
            let (pattern, element) = (self.pattern(extents.len(), statements), self.element());
            let len = match pattern {
                Pattern::Rows(width) => width * instances,
                Pattern::Transposed | Pattern::Guarded => instances,
                Pattern::Scattered(len) => len,
                Pattern::Along(axis) => extents[axis],
            };
            let start = match pattern {
                Pattern::Rows(_) => b.zeros(element, len),
                _ => self.pick(b, outer, Type::array(element, len)),
            };
            outputs.push((pattern, len, scope.val(scope.bind(start))));
        }

        let axes = || indices.iter().copied().zip(extents.iter().copied());
        let own = flat(&scope, axes());
        let mut pool = scope.import_all(outer);
        pool.extend(indices.iter().map(|index| index.id));
        for array in pool.clone() {
            let position = match scope.ty(array).fixed_len() {
                Some(len) if len == instances && self.rng.bool() => own,
                Some(len) => self.strided(&scope, axes(), len),
                None => continue,
            };
            pool.push(scope.load(array, position.id));
        }
        self.block(&scope, &mut pool, statements);

        let mut results = Vec::new();
        for (pattern, len, array) in outputs {
            let (element, pool) = (array.element(), &pool[..]);
            let value = self.scalar(&scope, pool, element);
            // Overwrites that collide or that hide in a branch have no reverse derivative.
            let mode = if self.domain == Domain::Smooth { Write::Add } else { self.mode(element) };
            let written = match pattern {
                Pattern::Rows(width) => (0..width as i64).fold(array, |array, k| {
                    let value = self.scalar(&scope, pool, element);
                    array.write(Write::Put, own * width as i64 + k, value)
                }),
                Pattern::Transposed => {
                    let position = scope.index(len - 1) - flat(&scope, axes().rev());
                    array.write(self.mode(element), position, value)
                }
                Pattern::Guarded => {
                    let holds = self.condition(&scope, pool);
                    guarded_write(holds, mode, [array, own, value])
                }
                Pattern::Scattered(_) => (0..2).fold(array, |array, _| {
                    let position = self.below(&scope, pool, len);
                    array.write(mode, position, self.scalar(&scope, pool, element))
                }),
                Pattern::Along(axis) => array.write(mode, indices[axis], value),
            };
            results.push(written.id);
        }
        scope.close(StepKind::Map(extents.len()), &results)
    }

    fn pattern(&mut self, axes: usize, statements: usize) -> Pattern {
        match self.rng.u8(..12) {
            0..3 => Pattern::Rows(1),
            3..7 => Pattern::Rows(self.rng.usize(1..2 + statements / 2)),
            7 => Pattern::Transposed,
            8 => Pattern::Guarded,
            9 | 10 => Pattern::Scattered(self.rng.choice([1, 3, 7]).unwrap()),
            _ => Pattern::Along(self.rng.usize(..axes)),
        }
    }

    /// An affine index that stays in `0..len`, with strides of either sign.
    fn strided<'b>(
        &mut self,
        b: &'b Builder,
        axes: impl DoubleEndedIterator<Item = (Val<'b>, usize)>,
        len: usize,
    ) -> Val<'b> {
        let (mut position, mut room) = (b.index(0), len as i64 - 1);
        for (index, extent) in axes.rev() {
            let last = extent as i64 - 1;
            let stride = self.rng.choice([0, 1, 1, 1, 2, 5]).unwrap().min(room / last.max(1));
            let index = if self.rng.u8(..4) == 0 { -index + last } else { index };
            (position, room) = (position + index * stride, room - stride * last);
        }
        position + self.rng.i64(0..=room)
    }
}

fn guarded_write<'b>(holds: Val<'b>, mode: Write, operands: [Val<'b>; 3]) -> Val<'b> {
    let b = holds.builder;
    let operands = [&[holds.id][..], &operands.map(|operand| operand.id)].concat();
    let arm = |writes: bool| {
        let arm = Builder::new();
        let x: Vec<Id> = operands.iter().map(|&id| arm.param(b.ty(id))).collect();
        arm.finish(&[if writes { arm.write(mode, x[1], x[2], x[3]) } else { x[1] }])
    };
    let step = Step { kind: StepKind::Branch, bodies: vec![arm(true), arm(false)] };
    b.val(b.step(step, &operands)[0])
}
