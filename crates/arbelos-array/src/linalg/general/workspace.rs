//! Matrices that traced loops change in place, one entry at a time.
//!
//! They share one buffer, which every loop and branch carries. So an algorithm reads as it would in
//! an imperative language, and its code does not grow with the size of the matrices.

use std::cell::RefCell;

use arbelos_ir::Write;
use smallvec::smallvec;

use super::complex::Complex;
use super::rows;
use crate::recorder::record;
use crate::tensor::{Tensor, Tensors, cond, unwrap, wrap};
use crate::{Dtype, MAX_UNROLLED, TracedArray};

/// An index, which unlike a literal has no checks for overflow.
pub(super) fn index(value: usize) -> Tensor {
    Tensor::from(value as i64).cast(Dtype::I64)
}

pub(super) struct Workspace(RefCell<Tensor>);

/// A matrix in a workspace. A border of zeros lies around it, one entry wide.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'w> {
    space: &'w Workspace,
    start: usize,
    /// The rows and the columns, with the border.
    shape: [usize; 2],
    is_transposed: bool,
    pub is_complex: bool,
}

impl Workspace {
    pub fn new() -> Workspace {
        // An array that is any shorter would be passed to each loop as scalars.
        Workspace(RefCell::new(Tensor::zeros(&[MAX_UNROLLED + 1])))
    }

    /// Adds a matrix with these entries. It must not be called inside a loop or a branch.
    pub fn matrix(&self, entries: &Complex) -> Matrix<'_> {
        let shape = [rows(&entries.re) + 2, rows(&entries.re.t()) + 2];
        let bordered = |part: &Tensor| {
            Tensor::zeros(&shape).with((1..shape[0] - 1, 1..shape[1] - 1), part).reshape(&[-1])
        };
        let mut parts = vec![self.0.borrow().clone(), bordered(&entries.re)];
        parts.extend(entries.im.as_ref().map(bordered));
        let (start, is_complex) = (parts[0].size().unwrap_or(0), entries.im.is_some());
        self.0.replace(Tensor::concatenate(&parts, 0));
        Matrix { space: self, start, shape, is_transposed: false, is_complex }
    }

    fn load(&self, position: &Tensor) -> Tensor {
        let found = Tensor::derive([&self.0.borrow(), position], |[all, position]| {
            record(|cx| {
                let entry = cx.load(cx.buffer(all)?, cx.scalars(position)?[0]);
                Ok(cx.array_of_scalars(&[], Dtype::F64, smallvec![entry]))
            })
        });
        found.into()
    }

    fn store(&self, position: &Tensor, value: &Tensor) {
        let changed =
            Tensor::derive([&self.0.borrow(), position, value], |[all, position, value]| {
                record(|cx| {
                    let [position, value] = [cx.scalars(position)?[0], cx.scalars(value)?[0]];
                    let buffer = cx.write(Write::Set, cx.buffer(all)?, position, value);
                    Ok(cx.array_of_buffer(all.shape(), Dtype::F64, buffer))
                })
            });
        self.0.replace(changed.into());
    }

    /// Applies `body` to the carry while `condition` holds.
    pub fn repeat<C: Tensors>(
        &self,
        start: C,
        condition: &dyn Fn(C) -> Tensor,
        body: &dyn Fn(C) -> C,
    ) -> C {
        let packed = |carry: C| unwrap(&[vec![self.0.borrow().clone()], carry.members()].concat());
        let unpacked = |all: arbelos_ir::Result<Vec<TracedArray>>| {
            self.0.replace(wrap(all.clone()));
            wrap::<C>(all.map(|mut all| all.split_off(1)))
        };
        let test = |all| condition(unpacked(Ok(all))).into_array();
        let step = |all| packed(body(unpacked(Ok(all))));
        unpacked(packed(start).and_then(|start| crate::while_loop(&start, None, test, step)))
    }

    /// What `body` makes of `start`, when it has had each index from `from` up to but not `to`.
    pub fn fold(
        &self,
        [from, to]: [&Tensor; 2],
        start: impl Into<Complex>,
        body: &dyn Fn(&Tensor, Complex) -> Complex,
    ) -> Complex {
        let start: Complex = start.into();
        let carry = |k: Tensor, value: Complex| {
            let [re, im] = value.parts();
            [k, re, im]
        };
        let value = |[_, re, im]: [Tensor; 3]| Complex { re, im: start.im.is_some().then_some(im) };
        let step = |old: [Tensor; 3]| carry(&old[0] + 1, body(&old[0], value(old.clone())));
        value(self.repeat(carry(from.clone(), start.clone()), &|old| old[0].less(to), &step))
    }

    /// Runs `body` for each index from `from` up to but not `to`.
    pub fn each(&self, [from, to]: [&Tensor; 2], body: &dyn Fn(&Tensor)) {
        self.repeat(from.clone(), &|k| k.less(to), &|k| {
            body(&k);
            k + 1
        });
    }

    /// As [`each`](Self::each), from the last index to the first.
    pub fn each_back(&self, [from, to]: [&Tensor; 2], body: &dyn Fn(&Tensor)) {
        self.each([from, to], &|k| body(&(from + to - 1 - k)));
    }

    /// Runs `body` if the condition holds.
    pub fn when(&self, condition: &Tensor, body: &dyn Fn()) {
        let before = self.0.borrow().clone();
        let changed = || {
            body();
            self.0.borrow().clone()
        };
        let after = cond(condition, changed, || before);
        self.0.replace(after);
    }
}

impl Matrix<'_> {
    pub fn t(self) -> Self {
        Matrix { is_transposed: !self.is_transposed, ..self }
    }

    fn len(self) -> usize {
        self.shape[0] * self.shape[1]
    }

    fn positions(self, i: &Tensor, j: &Tensor) -> [Tensor; 2] {
        let ([i, j], width) = (if self.is_transposed { [j, i] } else { [i, j] }, self.shape[1]);
        let within = i * width as i64 + j;
        [0, self.len()].map(|part| &within + (self.start + part + width + 1) as i64)
    }

    pub fn get(self, i: &Tensor, j: &Tensor) -> Complex {
        let [re, im] = self.positions(i, j);
        Complex { re: self.space.load(&re), im: self.is_complex.then(|| self.space.load(&im)) }
    }

    pub fn set(self, i: &Tensor, j: &Tensor, value: impl Into<Complex>) {
        let places = self.positions(i, j).into_iter().zip(value.into().parts());
        places.take(1 + usize::from(self.is_complex)).for_each(|(at, x)| self.space.store(&at, &x));
    }

    /// The entries as they are now.
    pub fn value(self) -> Complex {
        let part = |start: usize| {
            let all = self.space.0.borrow().at(start..start + self.len());
            all.with_shape(&self.shape).at((1..self.shape[0] - 1, 1..self.shape[1] - 1))
        };
        Complex { re: part(self.start), im: self.is_complex.then(|| part(self.start + self.len())) }
    }
}
