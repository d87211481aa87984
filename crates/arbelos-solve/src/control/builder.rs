//! The functions of a control problem, and their tracing.

use arbelos_array::tensor::tables::index_below;
use arbelos_array::tensor::{Tensor, tensors, trace};
use arbelos_array::{Dtype, Spec, Traced, close};
use arbelos_ir::{Result, fail};

use super::ControlProblem;
use super::layout::{Part, Sizes, joined};
use super::model::{Functions, Stage};
use crate::algebra::{flat, number, real};
use crate::degree;

/// The most numbers in the Hessians of all stages together.
const MAX_ENTRIES: usize = 1 << 28;

type StageFunction<'f> = Box<dyn FnOnce(&Tensor, &Tensor, &Tensor, &Tensor) -> Tensor + 'f>;

/// The functions of one part. Each is absent until it is given.
#[derive(Default)]
struct Given<'f> {
    cost: Option<StageFunction<'f>>,
    residuals: Option<StageFunction<'f>>,
    constraints: Option<StageFunction<'f>>,
    dynamics: Option<StageFunction<'f>>,
}

/// A [`ControlProblem`] whose functions are being given.
///
/// A stage's function takes the stage's number `k`, the state `x`, the controls `u` and the free
/// parameters `p`. A terminal one takes `x` and `p`. Any other parameter is a tensor that it captures.
#[must_use]
pub struct ControlBuilder<'f> {
    sizes: Sizes,
    parts: [Given<'f>; 2],
}

macro_rules! setters {
    ($($(#[$doc:meta])* $stage:ident $terminal:ident;)*) => {$(
        $(#[$doc])*
        pub fn $stage(mut self, f: impl FnOnce(&Tensor, &Tensor, &Tensor, &Tensor) -> Tensor + 'f) -> Self {
            self.parts[0].$stage = Some(Box::new(f));
            self
        }

        /// The same, for the last stage.
        pub fn $terminal(mut self, f: impl FnOnce(&Tensor, &Tensor) -> Tensor + 'f) -> Self {
            self.parts[1].$stage = Some(Box::new(|_, x, _, p| f(x, p)));
            self
        }
    )*};
}

impl ControlProblem {
    /// Begins a problem of `horizon` steps, with so many states and controls. `dynamics` gives the
    /// next state, as a step of `discretize` does.
    pub fn builder<'f>(
        horizon: usize,
        [states, controls]: [usize; 2],
        dynamics: impl FnOnce(&Tensor, &Tensor, &Tensor, &Tensor) -> Tensor + 'f,
    ) -> ControlBuilder<'f> {
        let sizes = Sizes { horizon, states, parameters: 0, controls, constraints: 0, terminal: 0 };
        let path = Given { dynamics: Some(Box::new(dynamics)), ..Given::default() };
        ControlBuilder { sizes, parts: [path, Given::default()] }
    }
}

impl<'f> ControlBuilder<'f> {
    setters! {
        /// The cost of each stage but the last, as one number.
        cost terminal_cost;
        /// Half the sum of their squares is a further cost.
        residuals terminal_residuals;
        /// They must be zero, unless they are given bounds.
        constraints terminal_constraints;
    }

    /// The number of parameters that are unknowns, such as a final time.
    pub fn free_parameters(mut self, count: usize) -> Self {
        self.sizes.parameters = count;
        self
    }

    /// Traces the functions.
    pub fn build(self) -> Result<ControlProblem> {
        let ControlBuilder { sizes, parts: [path, last] } = self;
        if sizes.horizon == 0 || sizes.states == 0 {
            fail!(Value, "a control problem needs at least one step and one state");
        }
        let width = sizes.states.saturating_add(sizes.parameters).saturating_add(sizes.controls);
        if width.saturating_mul(width).saturating_mul(sizes.horizon) > MAX_ENTRIES {
            let horizon = sizes.horizon;
            fail!(
                Limit,
                "the Hessians of {horizon} stages of {width} variables have over {MAX_ENTRIES} entries"
            );
        }
        let parts = sizes.parts();
        let traced = [path.traced(sizes, parts[0])?, last.traced(sizes, parts[1])?];
        let [constraints, terminal] = traced.each_ref().map(|own| own.outputs()[2].size());
        let is_quadratic = is_quadratic(&traced[0])? && is_quadratic(&traced[1])?;
        let (closed, params) = close(&traced.each_ref())?;
        let functions = Functions([closed[0].clone(), closed[1].clone()]);
        Ok(ControlProblem::new(
            Sizes { constraints, terminal, ..sizes },
            functions,
            tensors(&params),
            is_quadratic,
        ))
    }
}

impl Given<'_> {
    fn traced(self, sizes: Sizes, part: Part) -> Result<Traced> {
        trace(&[real(&[part.variables]), Spec::new(&[], Dtype::I64)], |args| {
            let (w, k) = (&args[0], index_below(part.count, args[1].array()?)?);
            let (x, p, u) = (
                w.at(..sizes.states),
                w.at(sizes.states..sizes.carried()),
                w.at(sizes.carried()..),
            );
            let call = |f: Option<StageFunction>| f.map(|f| flat(&f(&k, &x, &u, &p)));
            let next = match call(self.dynamics) {
                None => Tensor::zeros(&[0]),
                Some(next) if next.size()? == sizes.states => joined(&[next, p.clone()]),
                Some(next) => {
                    fail!(
                        Signature,
                        "there are {} states, but the dynamics give {}",
                        sizes.states,
                        next.size()?
                    )
                }
            };
            let cost = match call(self.cost) {
                None => number(0.0),
                Some(cost) if cost.size()? == 1 => cost.at(0),
                Some(cost) => fail!(Signature, "a cost must be one number, not {}", cost.size()?),
            };
            let [residuals, constraints] = [self.residuals, self.constraints]
                .map(|f| call(f).unwrap_or_else(|| Tensor::zeros(&[0])));
            Ok(Stage { cost, residuals, constraints, next })
        })
    }
}

/// Whether the operations of a stage show that its cost is quadratic, and all else linear.
fn is_quadratic(stage: &Traced) -> Result<bool> {
    let linear = trace(stage.inputs(), |args| {
        let own: Stage = stage.apply(args);
        Ok([own.residuals, own.constraints, own.next])
    })?;
    Ok(degree(stage) <= 2 && degree(&linear) <= 1)
}
