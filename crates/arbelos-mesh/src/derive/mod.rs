//! One instance's gradient and Hessian.
//!
//! A function `e(x)` is split into `g(u)` and a linear `u = J x` with the fewest `u`. Only `g` is
//! differentiated twice and projected, and the Hessian is then `Jᵀ g″ J`. Whatever is nonlinear,
//! under a JOIN or not, is part of `g`, so no term of the chain rule is left out.

mod cut;
mod eigen;
mod projection;

use std::sync::Arc;

use arbelos_ir::{Builder, Element, Function, Id, Node, Result, Val, fail};
use arbelos_transform::{DenseJacobian, jacobian, optimise, pull_back};
use rustc_hash::FxHashMap;

pub use projection::Projection;

/// The most scalars that one instance is differentiated in.
const MAX_VARIABLES: usize = 256;

/// A scalar that may be zero whatever the data.
pub(crate) type Entry<'b> = Option<Val<'b>>;

/// The sum of the products whose factors are both there.
fn dot<'b>(pairs: impl Iterator<Item = (Entry<'b>, Entry<'b>)>) -> Entry<'b> {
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
pub(crate) struct Local {
    /// From the parameters to the value, `g′`, `g″` and `J`.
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

impl Local {
    pub fn new(f: &Function, result: usize, variables: &[usize]) -> Result<Local> {
        if variables.len() > MAX_VARIABLES {
            fail!(
                Limit,
                "one instance reads {} unknowns, and may read {MAX_VARIABLES}.\n\
                 Split the energy into smaller terms, or use a sum with offsets.",
                variables.len()
            );
        }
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
        let parts = optimise(&b.finish(&[value, first, second, map].concat()));
        Ok(Local { parts, inner: cut.len(), variables: variables.len() })
    }

    /// Adds the derivatives at `args` to `b`.
    pub fn at<'b>(
        &self,
        b: &'b Builder,
        args: &[Id],
        projection: Projection,
    ) -> Result<Derivatives<'b>> {
        let results = b.inline(&self.parts, args);
        let is_zero =
            |id| matches!(b.node(id), Node::Const(_, bits) if f64::from_bits(bits) == 0.0);
        let mut rest = results[1..].iter().map(|&id| (!is_zero(id)).then(|| b.val(id)));
        let mut rows = |count: usize, len: usize| -> Vec<Vec<Entry>> {
            (0..count).map(|_| rest.by_ref().take(len).collect()).collect()
        };
        let (first, mut second) = (rows(1, self.inner).concat(), rows(self.inner, self.inner));
        let map = rows(self.inner, self.variables);
        projection.apply(&mut second)?;
        let products = vec![None; self.variables];
        Ok(Derivatives { value: b.val(results[0]), first, second, map, products })
    }
}

/// Entries are recorded as they are asked for, so that few values are live at once.
pub(crate) struct Derivatives<'b> {
    pub value: Val<'b>,
    first: Vec<Entry<'b>>,
    second: Vec<Vec<Entry<'b>>>,
    map: Vec<Vec<Entry<'b>>>,
    /// The columns of `g″ J`.
    products: Vec<Option<Vec<Entry<'b>>>>,
}

impl<'b> Derivatives<'b> {
    fn along(map: &[Vec<Entry<'b>>], variable: usize, vector: &[Entry<'b>]) -> Entry<'b> {
        dot(map.iter().map(|row| row[variable]).zip(vector.iter().copied()))
    }

    pub fn gradient(&self, variable: usize) -> Entry<'b> {
        Self::along(&self.map, variable, &self.first)
    }

    /// An entry of the Hessian, which is symmetric to the bit.
    pub fn hessian(&mut self, i: usize, j: usize) -> Entry<'b> {
        let (row, column) = (i.min(j), i.max(j));
        let product = self.products[column].get_or_insert_with(|| {
            self.second.iter().map(|line| Self::along(&self.map, column, line)).collect()
        });
        Self::along(&self.map, row, product)
    }
}
