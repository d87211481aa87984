//! Corners that are touched and not crossed, as that of `abs(1 - cos(x))` is at zero.
//!
//! Where the level of a corner is stationary and its Hessian is semidefinite, the level stays on one
//! side to second order. The second derivative is then that side's, and not the mean of the two.

use std::sync::Arc;

use arbelos_ir::{Builder, Element, Function, Id, Node, Op, Type, Val};

use super::slope::rounding;
use crate::derivative::forward::{Forward, Tangents, find};
use crate::derivative::term::{self, Term};
use crate::rewrite::Copier;

/// A level is followed back through this many operations...
const MAX_OPERATIONS: usize = 48;
/// ...to this many values that vary.
const MAX_VARIABLES: usize = 4;

/// The operations of one function that give the level of a corner.
#[derive(Default)]
struct Formula {
    /// Each comes after its operands.
    operations: Vec<Id>,
    variables: Vec<Id>,
    fixed: Vec<Id>,
    is_curved: bool,
}

fn is_curve(op: Op) -> bool {
    use Op::*;
    matches!(op, Sqrt | Cbrt | Pow | Exp | Exp2 | Expm1 | Log | Log2 | Log10 | Log1p | Erf | Erfc)
        || matches!(op, Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Atanh)
}

impl Formula {
    /// Adds node `id` and what it is made of, unless that is too much.
    fn add(
        &mut self,
        f: &Function,
        id: Id,
        varies: &dyn Fn(Id) -> bool,
        depth: usize,
    ) -> Option<()> {
        if [&self.operations, &self.variables, &self.fixed].iter().any(|ids| ids.contains(&id)) {
            return Some(());
        }
        let operands = match f.node(id) {
            _ if !varies(id) => {
                self.fixed.push(id);
                return Some(());
            }
            Node::Op(Op::Larger | Op::Smaller, _) => &f.operands(id)[1..],
            Node::Op(Op::Add | Op::Sub | Op::Neg, _) => f.operands(id),
            Node::Op(op @ (Op::Mul | Op::Fma | Op::Div), x) => {
                self.is_curved |= varies(x[1]) && (op == Op::Div || varies(x[0]));
                f.operands(id)
            }
            Node::Op(op, _) if is_curve(op) => {
                self.is_curved = true;
                f.operands(id)
            }
            _ => {
                self.variables.push(id);
                return (self.variables.len() <= MAX_VARIABLES).then_some(());
            }
        };
        (depth + self.operations.len() < MAX_OPERATIONS).then_some(())?;
        operands.iter().try_for_each(|&operand| self.add(f, operand, varies, depth + 1))?;
        self.operations.push(id);
        Some(())
    }

    /// The gradient of the difference between `sides`, or of the only one, in the variables. The
    /// fixed values follow them as parameters.
    fn gradient(&self, f: &Function, sides: &[Id]) -> Option<Arc<Function>> {
        let mut ids = [&self.variables[..], &self.fixed].concat();
        let (b, types) = (Builder::new(), ids.iter().map(|&id| f.ty(id)).collect::<Vec<Type>>());
        let mut values = b.params(&types);
        let at = |ids: &[Id], values: &[Id], id: Id| {
            ids.iter().position(|&own| own == id).map(|k| b.val(values[k]))
        };
        for &id in &self.operations {
            let Node::Op(op, x) = f.node(id) else { return None };
            let x = x.map(|id| at(&ids, &values, id));
            values.push(match op {
                Op::Larger => x[1]?.gt(x[2]?).select(x[1]?, x[2]?).id,
                Op::Smaller => x[1]?.lt(x[2]?).select(x[1]?, x[2]?).id,
                _ => b.op(op, &x[..op.arity()].iter().flatten().map(|x| x.id).collect::<Vec<_>>()),
            });
            ids.push(id);
        }
        let level = sides.iter().filter_map(|&id| at(&ids, &values, id)).reduce(|a, b| a - b)?.id;
        let (level, b) = (b.finish(&[level]), Builder::new());
        let args = b.params(&types);
        let (_, rows) = self.slopes(&b, &level, &args)?;
        Some(b.finish(&rows[0].iter().map(|slope| slope.id).collect::<Vec<_>>()))
    }

    /// The results of `f`, and the gradient of each in the variables.
    fn slopes<'b>(
        &self,
        b: &'b Builder,
        f: &Function,
        args: &[Id],
    ) -> Option<(Vec<Id>, Vec<Vec<Val<'b>>>)> {
        let directions = 0..self.variables.len() as u32;
        let seed = |k: u32| vec![(k, Term::new(b.val(args[k as usize]).like(1.0).id))];
        let mut seeds: Vec<Tangents> = directions.clone().map(seed).collect();
        seeds.resize(args.len(), vec![]);
        let (results, tangents) = Forward::default().sweep(b, f, args, &seeds).ok()?;
        let row = |own: &Tangents| {
            directions.clone().map(|k| b.val(term::plain(b, find(own, k), args[0]))).collect()
        };
        Some((results, tangents.iter().map(row).collect()))
    }
}

/// `marked`, which stands for the corner `id`, with the derivatives of one side where its level only
/// touches zero. A first derivative is the same either way, so the side is found only once limits
/// are taken.
pub(super) fn with_side<'b>(
    marked: Val<'b>,
    &Copier { f, ref values, .. }: &Copier,
    id: Id,
    varies: &dyn Fn(Id) -> bool,
) -> Option<Val<'b>> {
    let (b, Node::Op(op, x)) = (marked.builder, f.node(id)) else { return None };
    let at = |id: Id| b.val(values[id]);
    let sides = match op {
        Op::Abs => &x[..1],
        Op::Larger | Op::Smaller => &x[1..],
        _ => return None,
    };
    let mut formula = Formula::default();
    sides.iter().try_for_each(|&side| formula.add(f, side, varies, 0))?;
    formula.is_curved.then_some(())?;
    let gradient = formula.gradient(f, sides)?;
    let is_steady = |&slope: &Id| gradient.node(slope).number().is_some_and(|slope| slope != 0.0);
    if gradient.results().iter().any(is_steady) {
        return None;
    }
    let args: Vec<Id> =
        formula.variables.iter().chain(&formula.fixed).map(|&id| at(id).id).collect();
    let (slopes, hessian) = formula.slopes(b, &gradient, &args)?;
    let trace = hessian.iter().enumerate().map(|(k, row)| row[k]).reduce(|sum, own| sum + own)?;
    if b.node(trace.id).number() == Some(0.0) {
        return None;
    }

    let (is_closed, above, below) = match op {
        Op::Abs => (at(x[0]).eq(0.0), at(x[0]), -at(x[0])),
        Op::Larger => (at(x[1]).eq(at(x[2])), at(x[1]), at(x[2])),
        _ => (at(x[1]).eq(at(x[2])), at(x[2]), at(x[1])),
    };
    let mut touches = is_closed & is_semidefinite(hessian, trace);
    // `1 - cos(x)` rounds to zero as far out as this.
    let near = match trace.element() {
        Element::F32 => trace.like(3.5e-4),
        _ => trace.threshold(1.5e-8, 3.5e-4),
    };
    for slope in slopes {
        touches = touches & b.val(slope).abs().le(trace.abs() * near);
    }
    for &inner in &formula.operations {
        if let Node::Op(Op::Larger | Op::Smaller, [_, first, second]) = f.node(inner) {
            touches = touches & at(first).ne(at(second));
        }
    }
    let zero = marked.like(0.0);
    let flag = zero.apply2(Op::Limit, touches.select(zero.like(1.0), zero).apply(Op::Sealed));
    Some(flag.ne(0.0).select(trace.gt(0.0).select(above, below), marked))
}

/// Whether a symmetric matrix over its `trace` has no negative eigenvalue, to within rounding.
fn is_semidefinite<'b>(mut matrix: Vec<Vec<Val<'b>>>, trace: Val<'b>) -> Val<'b> {
    let mut holds = trace.ne(0.0);
    while let Some(last) = matrix.pop() {
        let pivot = last[matrix.len()] + trace * rounding(trace);
        holds = holds & (pivot / trace).gt(0.0);
        for (row, &own) in matrix.iter_mut().zip(&last) {
            row.iter_mut()
                .zip(&last)
                .for_each(|(entry, &other)| *entry = *entry - own / pivot * other);
        }
    }
    holds
}
