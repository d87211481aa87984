//! A solve as a step of a program, whose derivative follows from the optimality conditions.
//!
//! The sides that are active stay so, and the rest keep no multiplier. Those equations are solved for
//! the tangents by iterative refinement with constant factors. Since only their residual is
//! differentiated, derivatives of higher order are right too.

use std::sync::Arc;

use arbelos_array::tensor::tables::iterate;
use arbelos_array::tensor::{Tensor, Tensors, Threshold, wrap};
use arbelos_array::{Dtype, SolverRule, Variation, carry, with_tangents};
use arbelos_ir::{Fault, Result, entry};
use serde::{Deserialize, Serialize};

use super::interior::End;
use super::layout::{Sizes, joined};
use super::model::{Functions, Hessian, Model};
use super::newton::{Compliance, Linear, Newton, Prices, Targets, regularisation};
use super::program::{Data, Point, Program};
use crate::algebra::{along, number};

/// Each refinement gains several digits, or one more order of derivative.
const REFINEMENTS: usize = 6;
/// A minimum that is flat in some direction needs a shift, which must stay small for the refinement.
const FIRST_SHIFT: Threshold = Threshold(1e-12, 1e-6);
const MAX_SHIFT: Threshold = Threshold(1e-7, 1e-4);

carry! {
    /// The step's arguments, which the parameters of its model follow.
    struct Arguments { data: Data, guess: [Tensor; 3], is_valid }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Optimum {
    sizes: Sizes,
    /// Without functions, the parameters are the tables of a quadratic program.
    functions: Option<Functions>,
    given: usize,
}

entry!("control", Optimum as dyn SolverRule);

fn detached(all: &[Tensor]) -> Vec<Tensor> {
    let is_real = |x: &Tensor| matches!(x.dtype(), Ok(Dtype::F64 | Dtype::F32));
    all.iter().map(|x| if is_real(x) { x.stop_gradient() } else { x.clone() }).collect()
}

impl Optimum {
    /// Records [`Program::solve`].
    pub(super) fn record(
        program: &Program,
        guess: [Tensor; 3],
        is_valid: Tensor,
        hessian: Hessian,
        is_quadratic: bool,
    ) -> Result<End> {
        let (functions, params) = match &program.model {
            Model::Functions(functions, params) => (Some((*functions).clone()), params.to_vec()),
            Model::Quadratic(tables) => (None, tables.members()),
        };
        let rule = Arc::new(Optimum { sizes: program.sizes, functions, given: program.given });
        let guess = guess.map(|table| table.stop_gradient());
        let args =
            [Arguments { data: program.data.clone(), guess, is_valid }.members(), params].concat();
        let solve = |args: &[Tensor]| {
            let Arguments { guess, is_valid, .. } = wrap(Ok(args));
            Ok(rule.program(args).solve(guess, &is_valid, hessian, is_quadratic).members())
        };
        Ok(wrap(Ok(with_tangents("control", &args, solve, rule.clone())?)))
    }

    fn program<'p>(&'p self, args: &'p [Tensor]) -> Program<'p> {
        let params = args.get(Arguments::LEN..).unwrap_or_default();
        let model = match &self.functions {
            Some(functions) => Model::Functions(functions, params),
            None => Model::Quadratic(Box::new(wrap(Ok(params)))),
        };
        Program { sizes: self.sizes, model, data: wrap(Ok(args)), given: self.given }
    }
}

impl SolverRule for Optimum {
    fn tangents(self: Arc<Self>, at: Variation) -> Result<Vec<Tensor>> {
        let (constants, end): (_, End) = (detached(at.args), wrap(Ok(detached(at.results))));
        let (program, point) = (&self.program(&constants), &end.point);
        let (sides, status) = (program.sides(), end.status.cast(Dtype::F64));
        let units = end.units.require_quoting(&status.equal(0.0), Fault::Unsolved, &status);
        let (values, expansion) =
            (program.values(&point.variables), program.expand(point, Hessian::Exact));
        let scales = program.scales(point, &values.gaps, &units, &expansion);
        let system = &program.system(&expansion.matrices);
        let factor = |weights: &Tensor, limit: Tensor| {
            let shifts = &scales.objective / scales.columns.square();
            let next = |shift: &Tensor| (10.0 * shift).at_least(FIRST_SHIFT);
            system.factor(&sides.spread(self.sizes, weights), &shifts, [number(0.0), limit], next)
        };

        // A step that takes the barrier away removes most of each slack that is zero without it.
        let (compliance, zero) = (&Compliance::new(sides, point, &scales), number(0.0));
        let weights = &compliance.weights;
        let linear = Linear { program, system, factors: &factor(weights, number(1.0)), weights };
        let prices = &Prices {
            excess: &point.y + &point.v - &sides.l2 * &point.excess,
            slack: &point.z - &point.y,
        };
        let newton =
            Newton { linear, at: point, compliance, prices, residual: &expansion.residual };
        let change = newton
            .direction(&Targets {
                misses: program.misses(&values.gaps, point),
                defects: values.defects,
                slack_product: zero.clone(),
                excess_product: zero,
            })
            .change;
        let is_tight = &sides.is_on & (change.slack.less(-0.5 * &point.slack) | &sides.is_equality);
        let is_exceeded = &is_tight & &sides.is_soft & change.excess.greater(-0.5 * &point.excess);
        let is_active = is_tight & !&is_exceeded;

        let stiffness = 1.0 / (regularisation(&scales) * sides.is_elastic.select(1.0, 1e-6));
        let weights = &is_active.select(&stiffness, is_exceeded.select(&sides.l2, 0.0));
        let factors = &factor(weights, MAX_SHIFT.into());
        let gain =
            is_active.select(stiffness, 1.0).require(&factors.is_positive, Fault::NoStrictMinimum);
        let linear = Linear { program, system, factors, weights };

        let Point { variables, costates, y, .. } = wrap(Ok(at.results));
        let unknowns = [variables, costates, y];
        let [stationary, closed] = [unknowns[0].size()?, unknowns[0].size()? + unknowns[1].size()?];
        let conditions = |all: &[Tensor]| {
            let (program, y) = (self.program(&all[3..]), &all[2]);
            let ([_, residual], values) =
                (program.slopes(&all[0], &all[1], y), program.values(&all[0]));
            let price = &program.sides().l1 - &program.sides().l2 * &values.gaps;
            let sides = is_active.select(&values.gaps, y - is_exceeded.select(price, 0.0));
            joined(&[residual, values.defects, sides])
        };
        let (all, zeros) =
            ([&unknowns, at.args].concat(), unknowns.each_ref().map(|x| x.full_like(0.0)));
        let ([variables, costates, y], []) = iterate(REFINEMENTS, zeros, |so_far, _| {
            let rest = along(&all, &[&so_far.clone().map(Some), at.tangents].concat(), conditions);
            let pushes = &gain * rest.at(closed..);
            let change =
                linear.solve(&rest.at(..stationary), &rest.at(stationary..closed), &pushes);
            (std::array::from_fn(|j| &so_far[j] + &change[j]), [])
        });
        let none = y.full_like(0.0);
        let point = Point {
            variables,
            costates,
            y,
            slack: none.clone(),
            excess: none.clone(),
            z: none.clone(),
            v: none,
        };
        Ok([point.members(), vec![units.full_like(0.0)]].concat())
    }
}
