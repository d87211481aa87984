//! A plan that has left the model's domain. A real-time iteration takes its whole step untested, so
//! that can happen, and every later solve from that plan would then fail.

use arbelos_array::Dtype;
use arbelos_array::tensor::tables::{iterate, table, tabulate};
use arbelos_array::tensor::{Tensor, while_loop};

use super::ControlProblem;
use super::layout::joined;

impl ControlProblem {
    /// The first stage at which the model is not finite, or the number of stages.
    fn first_undefined(&self, variables: &Tensor) -> Tensor {
        let (sums, count) = (self.model().sums(self.sizes, variables), self.sizes.horizon + 1);
        let earlier = |first: Tensor, k: Tensor| {
            (sums.at(&k).is_finite().select(&first, first.minimum(&k)), [])
        };
        iterate(count, Tensor::from(count as i64).cast(Dtype::I64), earlier).0
    }

    /// If it `may`, repeats the last stage at which the model is finite in place of all later ones.
    /// Where there is none, it repeats the states `start`. If that does not help, the plan is not at
    /// fault, and stays as it is.
    pub(super) fn repaired(&self, variables: &Tensor, start: &Tensor, may: &Tensor) -> Tensor {
        let (sizes, count) = (self.sizes, self.sizes.horizon as i64 + 1);
        let replaced_from = |cut: &Tensor| {
            let plan = tabulate(sizes.horizon + 1, |k| {
                let row = sizes.variables(variables).at(k.minimum((cut - 1i64).maximum(0i64)));
                let states = cut.equal(0i64).select(start, row.at(..sizes.carried()));
                joined(&[states, k.equal(count - 1).select(0.0, row.at(sizes.carried()..))])
            });
            table(&[plan], 0.0)
        };
        // The plan and then its repair are tested by one loop, so that the model's code is there once.
        let tested = |[cut, _]: [Tensor; 2]| {
            let first = self.first_undefined(&replaced_from(&cut));
            let (is_defined, is_repair) = (first.equal(count), cut.less(count));
            [is_defined.select(cut, is_repair.select(count, first)), !(is_defined | is_repair)]
        };
        let untested = [Tensor::from(count).cast(Dtype::I64), may.clone()];
        replaced_from(&while_loop(untested, None, |[_, is_open]| is_open, tested)[0])
    }
}
