//! The gradient and the Hessian of one instance of a map, as scalars to be added into slots.
//!
//! A function `e(x)` is split into `g(u)` and a linear `u = J x` with the fewest `u`. Only `g` is
//! differentiated twice, and the Hessian is then `Jᵀ g″ J`. Whatever is nonlinear is part of `g`,
//! so no term of the chain rule is left out.

use std::sync::Arc;

use arbelos_ir::{Builder, Element, Function, Id, Node, Result, Val};
use rustc_hash::FxHashMap;

use super::cut;
use crate::{DenseJacobian, jacobian, optimise, pull_back};

/// A derivative, or `None` if it is zero whatever the data.
type Derived<'b> = Option<Val<'b>>;

/// The sum of the products whose factors are both there.
fn dot<'b>(pairs: impl Iterator<Item = (Derived<'b>, Derived<'b>)>) -> Derived<'b> {
    let is_one = |x: Val| x.builder.node(x.id) == Node::Const(Element::F64, 1f64.to_bits());
    pairs.filter_map(|(x, y)| x.zip(y)).fold(None, |sum, (x, y)| {
        Some(match sum {
            None => x * y,
            Some(sum) if is_one(x) => y + sum,
            Some(sum) => x.fma(y, sum),
        })
    })
}

/// One result of a function, differentiated in some of its parameters.
pub struct LocalHessian {
    /// From the parameters to the value, `g′`, `g″`, `J` and `u`.
    parts: Arc<Function>,
    inner: usize,
    variables: usize,
}

/// The Jacobian of `f` in its first parameters, row by row.
fn entries(
    b: &Builder,
    f: &Arc<Function>,
    args: &[Id],
    inputs: usize,
    symmetric: bool,
) -> Result<Vec<Id>> {
    let rows = f.results().len();
    if rows * inputs == 0 {
        return Ok(Vec::new());
    }
    let load = |array, position| b.load(array, b.index(position).id);
    let all = 0..rows * inputs;
    Ok(match jacobian(b, f, args, inputs, Element::F64, symmetric)? {
        DenseJacobian::Entries(entries) => entries,
        DenseJacobian::Rows(array) => all.map(|k| load(array, k)).collect(),
        DenseJacobian::Columns(array) => {
            all.map(|k| load(array, k % inputs * rows + k / inputs)).collect()
        }
    })
}

impl LocalHessian {
    /// `variables` are the numbers of those parameters.
    pub fn new(f: &Function, result: usize, variables: &[usize]) -> Result<LocalHessian> {
        // The same function with the variables first.
        let others = (0..f.params().len()).filter(|k| !variables.contains(k));
        let order: Vec<usize> = variables.iter().copied().chain(others).collect();
        let b = Builder::new();
        let known = order.iter().map(|&k| (Id(k as u32), b.param(f.params()[k]))).collect();
        let e = optimise(&b.finish(&b.splice(f, &known, &[f.results()[result]])));
        let cut = cut::inner_space(&e, variables.len());

        let params =
            |b: &Builder| -> FxHashMap<Id, Id> { e.ids().zip(b.params(e.params())).collect() };
        let b = Builder::new();
        let linear = b.finish(&b.splice(&e, &params(&b), &cut));
        let b = Builder::new();
        let inner: Vec<(Id, Id)> = cut.iter().map(|&id| (id, b.param(e.ty(id)))).collect();
        let mut known = params(&b);
        known.extend(inner);
        let g = b.finish(&b.splice(&e, &known, e.results()));
        let chosen: Vec<bool> = (0..g.params().len()).map(|k| k < cut.len()).collect();
        let slope = |b: &Builder, args: &[Id]| {
            pull_back(b, &g, args, &chosen, &[Some(b.number(Element::F64, 1.0))])
        };
        let b = Builder::new();
        let gradient = b.finish(&slope(&b, &b.params(g.params()))?.1);

        let b = Builder::new();
        let given = b.params(f.params());
        let args: Vec<Id> = order.iter().map(|&k| given[k]).collect();
        let inner_args = [b.inline(&linear, &args), args.clone()].concat();
        let (value, first) = slope(&b, &inner_args)?;
        let second = entries(&b, &gradient, &inner_args, cut.len(), true)?;
        let map = entries(&b, &linear, &args, variables.len(), false)?;
        let parts = optimise(
            &b.finish(&[value, first, second, map, inner_args[..cut.len()].to_vec()].concat()),
        );
        Ok(LocalHessian { parts, inner: cut.len(), variables: variables.len() })
    }

    /// Adds the derivatives at `args` to `b`.
    pub fn at<'b>(&self, b: &'b Builder, args: &[Id]) -> LocalDerivatives<'b> {
        let results = b.inline(&self.parts, args);
        let is_zero = |id| b.node(id).number() == Some(0.0);
        let mut rest = results[1..].iter().map(|&id| (!is_zero(id)).then(|| b.val(id)));
        let mut rows = |count: usize, len: usize| -> Vec<Vec<Derived>> {
            (0..count).map(|_| rest.by_ref().take(len).collect()).collect()
        };
        let (first, second) = (rows(1, self.inner).concat(), rows(self.inner, self.inner));
        let map = rows(self.inner, self.variables);
        let products = vec![None; self.variables];
        let inner = results[results.len() - self.inner..].iter().map(|&id| b.val(id)).collect();
        LocalDerivatives { value: b.val(results[0]), inner, first, second, map, products }
    }
}

/// Entries are recorded as they are asked for, so that few values are live at once.
pub struct LocalDerivatives<'b> {
    /// The result itself.
    pub value: Val<'b>,
    /// `u`.
    pub inner: Vec<Val<'b>>,
    first: Vec<Derived<'b>>,
    /// `g″`, which may be changed until the first entry of the Hessian is asked for.
    pub second: Vec<Vec<Derived<'b>>>,
    /// `J`, by rows.
    pub map: Vec<Vec<Derived<'b>>>,
    /// The columns of `g″ J`.
    products: Vec<Option<Vec<Derived<'b>>>>,
}

impl<'b> LocalDerivatives<'b> {
    fn along(map: &[Vec<Derived<'b>>], variable: usize, vector: &[Derived<'b>]) -> Derived<'b> {
        dot(map.iter().map(|row| row[variable]).zip(vector.iter().copied()))
    }

    /// An entry of the gradient.
    pub fn gradient(&self, variable: usize) -> Derived<'b> {
        Self::along(&self.map, variable, &self.first)
    }

    /// An entry of the Hessian, which is symmetric to the bit.
    pub fn hessian(&mut self, i: usize, j: usize) -> Derived<'b> {
        let (row, column) = (i.min(j), i.max(j));
        let product = self.products[column].get_or_insert_with(|| {
            self.second.iter().map(|line| Self::along(&self.map, column, line)).collect()
        });
        Self::along(&self.map, row, product)
    }
}
