//! The kernel that gives one instance's blocks, laid out as the matrix has them.

use std::sync::Arc;

use arbelos_ir::{Builder, Function, Id, Result, Type, Val, fail};
use arbelos_transform::{LocalDerivatives, LocalHessian};

use super::NonFinite;
use crate::Projection;

/// The most scalars that one instance is differentiated in.
const MAX_VARIABLES: usize = 256;

/// One result of `f`, differentiated in these parameters.
pub(super) fn differentiate(
    f: &Function,
    result: usize,
    variables: &[usize],
) -> Result<LocalHessian> {
    if variables.len() > MAX_VARIABLES {
        fail!(
            Limit,
            "one instance reads {} unknowns, and may read {MAX_VARIABLES}.\n\
             Split the energy into smaller terms, or use a sum with offsets.",
            variables.len()
        );
    }
    LocalHessian::new(f, result, variables)
}

/// Values that are added at one slot: a block's gradient with its diagonal block, or the block of a
/// pair.
#[derive(Clone, Copy)]
pub(super) struct ScatterRun {
    pub pair: [usize; 2],
    pub len: usize,
}

pub(super) struct Element {
    params: Vec<Type>,
    local: LocalHessian,
    /// For each scalar of each block, the variable that it is, if it is read.
    blocks: Vec<Vec<Option<usize>>>,
    /// Those of the blocks themselves come first.
    pub scatter_runs: Vec<ScatterRun>,
}

impl Element {
    /// `blocks` has, for each scalar of each block, the parameter of `energy` that it is.
    pub fn new(energy: &Function, blocks: &[Vec<Option<usize>>]) -> Result<Element> {
        let variables: Vec<usize> = blocks.iter().flatten().flatten().copied().collect();
        let local = differentiate(energy, 0, &variables)?;
        let number = |param: &Option<usize>| variables.iter().position(|&k| Some(k) == *param);
        let blocks: Vec<Vec<_>> =
            blocks.iter().map(|block| block.iter().map(number).collect()).collect();

        let b = Builder::new();
        let mut derivatives = local.at(&b, &b.params(energy.params()));
        Projection::None.apply(&mut derivatives.second, None)?;
        let mut area = |row: usize, column: usize| {
            let read = |block: usize| blocks[block].iter().flatten();
            let is_there =
                read(row).any(|&i| read(column).any(|&j| derivatives.hessian(i, j).is_some()));
            if is_there { blocks[row].len() * blocks[column].len() } else { 0 }
        };
        let own = |k: usize| ScatterRun { pair: [k, k], len: blocks[k].len() + area(k, k) };
        let mut scatter_runs: Vec<ScatterRun> = (0..blocks.len()).map(own).collect();
        let pairs = (0..blocks.len()).flat_map(|column| (0..column).map(move |row| [row, column]));
        let pairs = pairs.map(|pair| ScatterRun { pair, len: area(pair[0], pair[1]) });
        scatter_runs.extend(pairs.filter(|scatter_run| scatter_run.len > 0));
        Ok(Element { params: energy.params().to_vec(), local, blocks, scatter_runs })
    }

    /// If the energy reads nine combinations of its points, three along each axis, they may be the
    /// entries of a deformation gradient. Returns them row by row, each with its number.
    fn deformation<'b>(&self, local: &LocalDerivatives<'b>) -> Option<Vec<(usize, Val<'b>)>> {
        let mut rows = [const { Vec::new() }; 3];
        for (number, (&value, slopes)) in local.inner.iter().zip(&local.map).enumerate() {
            let scalars = self.blocks.iter().flat_map(|block| block.iter().enumerate());
            let mut axes = scalars.filter_map(|(axis, &k)| slopes[k?].map(|_| axis));
            let axis = axes.next().filter(|&first| axes.all(|axis| axis == first))?;
            rows.get_mut(axis)?.push((number, value));
        }
        rows.iter().all(|row| row.len() == 3).then(|| rows.concat())
    }

    /// What each result of the function belongs to.
    pub fn meanings(&self) -> impl Iterator<Item = NonFinite> {
        let own = |&ScatterRun { pair: [row, column], len }| {
            let slopes = if row == column { self.blocks[row].len() } else { 0 };
            (0..len).map(move |k| if k < slopes { NonFinite::Gradient } else { NonFinite::Hessian })
        };
        [NonFinite::Energy].into_iter().chain(self.scatter_runs.iter().flat_map(own))
    }

    /// From the energy's parameters and each block's slot to the energy and the scatter runs' values. A
    /// pair is transposed where its slots descend. With `may_repeat`, they may be equal too.
    pub fn function(&self, projection: Projection, may_repeat: bool) -> Result<Arc<Function>> {
        let b = Builder::new();
        let args = b.params(&self.params);
        let slot = |_| b.val(b.param(Type::scalar(arbelos_ir::Element::I64)));
        let slots: Vec<Val> = self.blocks.iter().map(slot).collect();
        let mut derivatives = self.local.at(&b, &args);
        let deformation = self.deformation(&derivatives);
        projection.apply(&mut derivatives.second, deformation)?;
        let zero = derivatives.value.like(0.0);
        let mut results: Vec<Vec<Id>> = vec![Vec::new(); self.scatter_runs.len()];
        // Column by column, so that few values are live at once.
        let mut order: Vec<usize> = (0..results.len()).collect();
        order.sort_by_key(|&k| self.scatter_runs[k].pair[1]);
        for k in order {
            let ScatterRun { pair: [row, column], len } = self.scatter_runs[k];
            let (rows, columns) = (&self.blocks[row], &self.blocks[column]);
            let mut entries: Vec<Option<Val>> = Vec::new();
            if row == column {
                entries.extend(rows.iter().map(|&i| derivatives.gradient(i?)));
            }
            let pairs = rows.iter().flat_map(|&i| columns.iter().map(move |&j| i.zip(j)));
            entries.extend(pairs.map(|pair| pair.and_then(|(i, j)| derivatives.hessian(i, j))));
            let entries: Vec<Val> =
                entries[..len].iter().map(|entry| entry.unwrap_or(zero)).collect();
            let placed = |at: usize| {
                if row == column {
                    return entries[at].id;
                }
                let mirrored = entries[at % rows.len() * columns.len() + at / rows.len()];
                let placed = slots[row].lt(slots[column]).select(entries[at], mirrored);
                match may_repeat && rows.len() == columns.len() {
                    true => slots[row].eq(slots[column]).select(entries[at] + mirrored, placed).id,
                    false => placed.id,
                }
            };
            results[k] = (0..len).map(placed).collect();
        }
        Ok(b.finish(&[vec![derivatives.value.id], results.concat()].concat()))
    }
}
