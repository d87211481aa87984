//! Orders of elimination for the nodes, what a factor costs in them, and when they are found again.

use std::sync::Arc;

use arbelos_ir::Result;

use super::{Blocks, Nodal};
use crate::direct::{Analysis, neighbours};
use crate::ordering::{minimum_degree, nested_dissection};
use crate::{Lists, Pattern};

/// Nested dissection is tried where minimum degree leaves more multiplications than this.
const MIN_DISSECTED: f64 = 3e8;
/// An order serves a new pattern while its multiplications stay below this multiple of the first's.
const MAX_GROWTH: f64 = 1.3;

/// The size of a Cholesky factorisation.
#[derive(Clone, Copy, Debug)]
pub struct FactorCost {
    /// Those that make the factor.
    pub multiplications: f64,
    /// Those of the factor.
    pub entries: f64,
}

impl FactorCost {
    fn of(fronts: &Analysis, size: usize) -> FactorCost {
        let mut cost = FactorCost { multiplications: 0.0, entries: 0.0 };
        for node in &fronts.nodes {
            let [w, u] = [&node.columns, &node.rows].map(|range| (size * range.len()) as f64);
            cost.multiplications += w * (w * w / 6.0 + u * (w + u) / 2.0);
            cost.entries += w * (w / 2.0 + u);
        }
        cost
    }
}

/// What has been found for one pattern.
struct Plan {
    pattern: (usize, Vec<usize>, Vec<u32>),
    /// The order of minimum degree.
    rough: Option<(Vec<u32>, FactorCost)>,
    fronts: Option<Arc<Analysis>>,
    is_inherited: bool,
}

/// Keeps the analysis of the latest pattern.
#[derive(Default)]
pub struct Planner {
    plan: Option<Plan>,
    /// The latest order that was found afresh, with its multiplications.
    ancestor: Option<(Arc<Analysis>, f64)>,
}

fn graph(matrix: &Blocks<f64>) -> (Vec<[u32; 2]>, Lists) {
    let row = |i: usize| matrix.columns[matrix.span(i)].iter().map(move |&j| [i as u32, j]);
    let pairs: Vec<_> = (0..matrix.rows()).flat_map(row).filter(|[i, j]| i < j).collect();
    let graph = neighbours(matrix.rows(), &pairs);
    (pairs, graph)
}

impl Plan {
    fn rough(&mut self, matrix: &Blocks<f64>) -> Result<&(Vec<u32>, FactorCost)> {
        let found = match self.rough.take() {
            Some(known) => known,
            None => {
                let (Lists { starts, members }, size) = (graph(matrix).1, matrix.shape[0] as f64);
                let found =
                    minimum_degree(&Pattern { width: matrix.rows(), starts, columns: members })?;
                let entries = size * size * (found.entries + matrix.rows() as f64);
                let cost =
                    FactorCost { multiplications: size.powi(3) * found.multiplications, entries };
                (found.order.iter().map(|&node| node as u32).collect(), cost)
            }
        };
        Ok(self.rough.insert(found))
    }
}

impl Planner {
    fn plan(&mut self, matrix: &Blocks<f64>) -> &mut Plan {
        let Blocks { shape: [size, _], starts, columns, .. } = matrix;
        self.plan.take_if(|Plan { pattern, .. }| {
            (&pattern.0, &pattern.1, &pattern.2) != (size, starts, columns)
        });
        self.plan.get_or_insert_with(|| {
            let pattern = (*size, starts.clone(), columns.clone());
            Plan { pattern, rough: None, fronts: None, is_inherited: false }
        })
    }

    /// From now on it answers as a new one would.
    pub fn forget(&mut self) {
        self.plan.take_if(|plan| plan.is_inherited);
        self.ancestor = None;
    }

    /// The cost in the order of minimum degree, which is quick to find and may be a few times too high.
    pub fn estimate(&mut self, nodal: &Nodal) -> Result<FactorCost> {
        let matrix = &nodal.scaled.matrix;
        Ok(self.plan(matrix).rough(matrix)?.1)
    }

    /// The cost in the order that a factorisation takes.
    pub fn cost(&mut self, nodal: &Nodal) -> Result<FactorCost> {
        let matrix = &nodal.scaled.matrix;
        Ok(FactorCost::of(&*self.fronts(matrix)?, matrix.shape[0]))
    }

    pub(super) fn fronts(&mut self, matrix: &Blocks<f64>) -> Result<Arc<Analysis>> {
        let work = |fronts: &Analysis| FactorCost::of(fronts, matrix.shape[0]).multiplications;
        let ancestor = self.ancestor.clone().filter(|own| own.0.order.len() == matrix.rows());
        let plan = self.plan(matrix);
        if plan.fronts.is_none() {
            let (pairs, graph) = graph(matrix);
            let ordered = |order: &[u32]| Analysis::ordered(pairs.clone(), &graph, order);
            let inherited = ancestor.and_then(|(old, first)| {
                Some(ordered(&old.order)).filter(|new| work(new) <= MAX_GROWTH * first)
            });
            plan.is_inherited = inherited.is_some();
            plan.fronts = Some(Arc::new(match inherited {
                Some(fronts) => fronts,
                None => {
                    let (order, FactorCost { multiplications, .. }) = plan.rough(matrix)?;
                    let is_large = *multiplications > MIN_DISSECTED;
                    let dissection = is_large.then(|| nested_dissection(&graph)).transpose()?;
                    let dissected = dissection.flatten().map(|order| ordered(&order));
                    let better = dissected.filter(|fronts| work(fronts) < *multiplications);
                    better.unwrap_or_else(|| ordered(order))
                }
            }));
        }
        let fronts = plan.fronts.clone().expect("they have just been found");
        if !plan.is_inherited {
            self.ancestor = Some((fronts.clone(), work(&fronts)));
        }
        Ok(fronts)
    }
}
