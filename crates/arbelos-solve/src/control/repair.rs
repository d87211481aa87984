//! A plan that has left the model's domain. A real-time iteration takes its whole step untested, so
//! that can happen, and every later solve from that plan would then fail.

use arbelos_array::Dtype;
use arbelos_array::tensor::tables::{iterate, table, tabulate};
use arbelos_array::tensor::{Tensor, cond};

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
        let (sizes, last) = (self.sizes, self.sizes.horizon as i64);
        let attempt = || {
            let (first, rows) = (self.first_undefined(variables), sizes.variables(variables));
            let replaced = || {
                let plan = tabulate(sizes.horizon + 1, |k| {
                    let row = rows.at(k.minimum((&first - 1i64).maximum(0i64)));
                    let states = first.equal(0i64).select(start, row.at(..sizes.carried()));
                    joined(&[states, k.equal(last).select(0.0, row.at(sizes.carried()..))])
                });
                let plan = table(&[plan], 0.0);
                self.first_undefined(&plan).greater(last).select(plan, variables)
            };
            cond(&first.less_equal(last), replaced, || variables.clone())
        };
        cond(may, attempt, || variables.clone())
    }
}
