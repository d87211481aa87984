//! The values and the derivatives of all stages. One stage is differentiated, and mapped over the rest.

use arbelos_array::tensor::tables::{table, tabulate};
use arbelos_array::tensor::{Tensor, grad, hess, jac};
use arbelos_array::{Traced, carry};
use serde::{Deserialize, Serialize};

use super::layout::{Part, Rows, Sizes, joined, view};

/// Which second derivatives a step uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hessian {
    /// Those of the Lagrangian.
    Exact,
    /// Those of the costs, and `JᵀJ` for the residuals. The curvature of the residuals, the dynamics
    /// and the constraints is left out.
    GaussNewton,
}

/// For each part, a closed function from a stage's variables, its number and the parameters to a [`Stage`].
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Functions(pub [Traced; 2]);

carry! {
    pub(super) struct Stage { cost, residuals, constraints, next }

    /// The Jacobians of a stage's next state and constraints, and its Hessian.
    pub(super) struct Matrices { dynamics, constraints, hessian }

    /// A part's values and derivatives about some variables, each in a table.
    pub(super) struct Taylor { constraints, next, gradient, matrices: Matrices }

    /// A quadratic program that stands for the problem near the variables `about`.
    pub(super) struct Quadratic { about, path: Taylor, last: Taylor }

    /// A stage's share of the objective, its constraints, and its next state.
    struct Outputs { objective, constraints, next }

    /// The gradients of a stage's objective and of the Lagrangian.
    struct Slopes { gradient, residual }
}

#[derive(Clone)]
pub(super) enum Model<'m> {
    Functions(&'m Functions, &'m [Tensor]),
    Quadratic(Box<Quadratic>),
}

/// The model at some variables.
pub(super) struct Evaluation {
    pub objectives: [Tensor; 2],
    pub constraints: Tensor,
    /// Each stage's next state, less the state that the next stage has.
    pub defects: Tensor,
}

/// The multipliers of the dynamics, and those of the bounds, which are positive at an upper one.
pub(super) struct Multipliers<'m> {
    pub costates: &'m Tensor,
    pub rows: &'m Rows,
}

pub(super) struct Expansion {
    /// The gradient of the objective.
    pub gradient: Tensor,
    /// The gradient of the Lagrangian.
    pub residual: Tensor,
    pub matrices: [Matrices; 2],
}

impl Stage {
    pub fn objective(&self) -> Tensor {
        &self.cost + 0.5 * self.residuals.square().sum()
    }
}

impl Matrices {
    fn map(&self, f: impl Fn(&Tensor) -> Tensor) -> Matrices {
        let Matrices { dynamics, constraints, hessian } = self;
        Matrices { dynamics: f(dynamics), constraints: f(constraints), hessian: f(hessian) }
    }

    /// Those of one stage.
    pub fn at(&self, k: &Tensor) -> Matrices {
        self.map(|all| all.at(k))
    }
}

impl Quadratic {
    /// A part's tables, each with a leading axis of stages.
    fn of(&self, part: Part) -> Taylor {
        let (own, width) = ([&self.path, &self.last][part.index], part.variables);
        let rows = |table, len| view(table, 0, &[part.count, len]);
        let matrices = |table, len| view(table, 0, &[part.count, len, width]);
        Taylor {
            constraints: rows(&own.constraints, part.constraints),
            next: rows(&own.next, part.next),
            gradient: rows(&own.gradient, width),
            matrices: Matrices {
                dynamics: matrices(&own.matrices.dynamics, part.next),
                constraints: matrices(&own.matrices.constraints, part.constraints),
                hessian: matrices(&own.matrices.hessian, width),
            },
        }
    }
}

/// The model of one stage.
struct Local<'l> {
    sizes: Sizes,
    model: &'l Model<'l>,
    part: Part,
    /// The stage's position in its part.
    k: Tensor,
}

impl Local<'_> {
    fn variables(&self, table: &Tensor) -> Tensor {
        self.sizes.variables_of(self.part, table).at(&self.k)
    }

    /// The row of a table of defects that belongs to this stage's dynamics.
    fn following(&self, table: &Tensor) -> Tensor {
        view(table, self.sizes.carried(), &[self.part.count, self.part.next]).at(&self.k)
    }

    fn stage(&self, functions: &Functions, params: &[Tensor], w: &Tensor) -> Stage {
        functions.0[self.part.index].apply(&[&[w.clone(), self.k.clone()], params].concat())
    }

    fn outputs(&self, w: &Tensor) -> Outputs {
        match self.model {
            Model::Functions(functions, params) => {
                let stage = self.stage(functions, params, w);
                Outputs {
                    objective: stage.objective(),
                    constraints: stage.constraints,
                    next: stage.next,
                }
            }
            Model::Quadratic(program) => {
                let (own, k) = (program.of(self.part), &self.k);
                let (change, matrices) = (w - self.variables(&program.about), own.matrices.at(k));
                let mean_slope = own.gradient.at(k) + 0.5 * change.times(matrices.hessian);
                Outputs {
                    objective: mean_slope.times(&change),
                    constraints: own.constraints.at(k) + matrices.constraints.times(&change),
                    next: own.next.at(k) + matrices.dynamics.times(&change),
                }
            }
        }
    }

    /// The multipliers of this stage's dynamics and constraints.
    fn weights(&self, of: &Multipliers) -> [Tensor; 2] {
        let constraints = self.sizes.constraints_of(self.part, &of.rows.constraints);
        [self.following(of.costates), constraints.at(&self.k)]
    }

    fn lagrangian(&self, w: &Tensor, [costates, prices]: &[Tensor; 2]) -> Tensor {
        let own = self.outputs(w);
        own.objective + own.next.times(costates) + own.constraints.times(prices)
    }

    fn slopes(&self, w: &Tensor, of: &Multipliers) -> Slopes {
        let (weights, k) = (self.weights(of), &self.k);
        let (gradient, total) = match self.model {
            Model::Functions(..) => {
                (grad(|w| self.outputs(w).objective)(w), grad(|w| self.lagrangian(w, &weights))(w))
            }
            Model::Quadratic(program) => {
                let own = program.of(self.part);
                let (change, matrices) = (w - self.variables(&program.about), own.matrices.at(k));
                let gradient = own.gradient.at(k) + change.times(matrices.hessian);
                let pull =
                    weights[0].times(matrices.dynamics) + weights[1].times(matrices.constraints);
                (gradient.clone(), gradient + pull)
            }
        };
        let n = self.sizes.carried();
        let own = self.sizes.defects(of.costates).at(k + self.part.first as i64);
        Slopes { gradient, residual: joined(&[total.at(..n) - own, total.at(n..)]) }
    }

    fn matrices(&self, w: &Tensor, of: &Multipliers, kind: Hessian) -> Matrices {
        let (next, bounded) = (self.part.next, self.part.next + self.part.constraints);
        let (slopes, hessian) = match (self.model, kind) {
            (Model::Functions(functions, params), Hessian::GaussNewton) => {
                let stage = |w: &Tensor| self.stage(functions, params, w);
                let slopes = jac(|w| {
                    let Stage { next, constraints, residuals, .. } = stage(w);
                    joined(&[next, constraints, residuals])
                })(w);
                let residuals = slopes.at(bounded..);
                (slopes, hess(|w| stage(w).cost)(w) + residuals.t().times(&residuals))
            }
            _ => {
                let slopes = jac(|w| {
                    let Outputs { next, constraints, .. } = self.outputs(w);
                    joined(&[next, constraints])
                })(w);
                (slopes, hess(|w| self.lagrangian(w, &self.weights(of)))(w))
            }
        };
        Matrices { dynamics: slopes.at(..next), constraints: slopes.at(next..bounded), hessian }
    }
}

carry! {
    struct Derivatives { slopes: Slopes, matrices: Matrices }
}

impl Model<'_> {
    fn each_stage<R: arbelos_array::tensor::Tensors>(
        &self,
        sizes: Sizes,
        f: impl Fn(Local) -> R,
    ) -> [R; 2] {
        sizes.parts().map(|part| tabulate(part.count, |k| f(Local { sizes, model: self, part, k })))
    }

    /// `first` is the defect of the initial state.
    pub fn evaluate(&self, sizes: Sizes, w: &Tensor, first: Tensor) -> Evaluation {
        let [path, last] = self.each_stage(sizes, |local| {
            let own = local.outputs(&local.variables(w));
            let next = match local.part.next {
                0 => own.next,
                n => own.next - sizes.variables(w).at(&local.k + 1i64).at(..n),
            };
            Outputs { next, ..own }
        });
        Evaluation {
            objectives: [path.objective, last.objective],
            constraints: table(&[path.constraints, last.constraints], 0.0),
            defects: table(&[first, path.next], 0.0),
        }
    }

    /// A table with a number for each stage, which is finite only if all of its values are.
    pub fn sums(&self, sizes: Sizes, w: &Tensor) -> Tensor {
        let sum = |local: Local| {
            let own = local.outputs(&local.variables(w));
            own.objective + own.constraints.sum() + own.next.sum()
        };
        table(&self.each_stage(sizes, sum), 0.0)
    }

    fn gathered(sizes: Sizes, [path, last]: [&Slopes; 2], of: &Multipliers) -> [Tensor; 2] {
        let residual = sizes.table_of(&path.residual, &last.residual) + &of.rows.variables;
        [sizes.table_of(&path.gradient, &last.gradient), residual]
    }

    /// The gradients of the objective and of the Lagrangian.
    pub fn slopes(&self, sizes: Sizes, w: &Tensor, of: &Multipliers) -> [Tensor; 2] {
        let parts = self.each_stage(sizes, |local| local.slopes(&local.variables(w), of));
        Model::gathered(sizes, parts.each_ref(), of)
    }

    pub fn expand(&self, sizes: Sizes, w: &Tensor, of: &Multipliers, kind: Hessian) -> Expansion {
        let ([gradient, residual], matrices) = match self {
            Model::Quadratic(program) => {
                (self.slopes(sizes, w, of), sizes.parts().map(|part| program.of(part).matrices))
            }
            Model::Functions(..) => {
                let [path, last] = self.each_stage(sizes, |local| {
                    let w = local.variables(w);
                    Derivatives {
                        slopes: local.slopes(&w, of),
                        matrices: local.matrices(&w, of, kind),
                    }
                });
                (
                    Model::gathered(sizes, [&path.slopes, &last.slopes], of),
                    [path.matrices, last.matrices],
                )
            }
        };
        Expansion { gradient, residual, matrices }
    }

    pub fn linearise(
        &self,
        sizes: Sizes,
        about: &Tensor,
        of: &Multipliers,
        kind: Hessian,
    ) -> Quadratic {
        let flat = |all: &Tensor| table(std::slice::from_ref(all), 0.0);
        let [path, last] = self
            .each_stage(sizes, |local| {
                let w = local.variables(about);
                let Outputs { constraints, next, .. } = local.outputs(&w);
                let gradient = grad(|w| local.outputs(w).objective)(&w);
                Taylor { constraints, next, gradient, matrices: local.matrices(&w, of, kind) }
            })
            .map(|all| Taylor {
                constraints: flat(&all.constraints),
                next: flat(&all.next),
                gradient: flat(&all.gradient),
                matrices: all.matrices.map(flat),
            });
        Quadratic { about: about.clone(), path, last }
    }
}
