//! The balancing of Parlett and Reinsch, which keeps the eigenvalues of a badly scaled matrix accurate.

use super::complex::Complex;
use super::rows;
use super::workspace::{Matrix, Workspace, index};
use crate::tensor::Tensor;

/// A row and its column are scaled only if that takes their norms below this fraction.
const WORTHWHILE: f64 = 0.95;

/// A matrix as `diag(units) permutation matrix permutationᵀ diag(units)⁻¹`.
pub(super) struct Balanced {
    pub matrix: Complex,
    pub permutation: Tensor,
    pub units: Tensor,
}

/// `a` must be finite.
pub(super) fn balanced(a: &Complex) -> Balanced {
    let (space, n) = (&Workspace::new(), rows(&a.re));
    let (a, permutation) = (space.matrix(a), space.matrix(&Tensor::eye(n).into()));
    let units = space.matrix(&Tensor::full(&[n, 1], 1.0).into());
    let all = [&index(0), &index(n)];
    let exchange = |p: &Tensor, q: &Tensor| {
        for matrix in [a, a.t(), permutation.t()] {
            space.each(all, &|j| {
                let (first, second) = (matrix.get(p, j), matrix.get(q, j));
                matrix.set(p, j, second);
                matrix.set(q, j, first);
            });
        }
    };
    // A row that is zero off the diagonal shows an eigenvalue, and moves out of the active block.
    // So does such a column, at the other end.
    let is_isolated = |matrix: Matrix, i: &Tensor, within: [&Tensor; 2]| {
        let add = |j: &Tensor, sum: Complex| sum + j.equal(i).select(0.0, matrix.get(i, j).size());
        space.fold(within, 0.0, &add).re.equal(0.0)
    };
    let until_steady = |edge: &Tensor, pass: &dyn Fn(&Tensor) -> Tensor| {
        let again = |[edge, _]: [Tensor; 2]| [pass(&edge), edge];
        space.repeat([edge.clone(), edge + 1], &|[new, old]| new.not_equal(old), &again)[0].clone()
    };
    let end = &until_steady(all[1], &|end| {
        let [_, end] =
            space.repeat([end - 1, end.clone()], &|[i, _]| i.greater_equal(0), &|[i, end]| {
                let moves = is_isolated(a, &i, [all[0], &end]);
                space.when(&moves, &|| exchange(&i, &(&end - 1)));
                [i - 1, end - moves]
            });
        end
    });
    let start = &until_steady(all[0], &|start| {
        let [_, start] =
            space.repeat([start.clone(), start.clone()], &|[j, _]| j.less(end), &|[j, start]| {
                let moves = is_isolated(a.t(), &j, [&start, end]);
                space.when(&moves, &|| exchange(&j, &start));
                [j + 1, start + moves]
            });
        start
    });
    let norm = |matrix: Matrix, i: &Tensor| {
        space.fold([start, end], 0.0, &|j, norm| norm.re.hypot(matrix.get(i, j).abs()).into()).re
    };
    let rescale = |i: &Tensor, changes: Complex| {
        let (row, column) = (norm(a, i), norm(a.t(), i));
        let factor = (0.5 * (row.log2() - column.log2() - 1.0)).ceil().exp2();
        let unit = units.get(i, all[0]) * &factor;
        let is_better = (&column * &factor + &row / &factor).less(WORTHWHILE * (row + column));
        let is_in_range = unit.re.log2().abs().less(Tensor::threshold(500.0, 60.0));
        let scales = is_better & is_in_range;
        space.when(&scales, &|| {
            units.set(i, all[0], &unit);
            space.each(all, &|j| {
                let factor = j.equal(i).select(1.0, &factor);
                a.set(i, j, a.get(i, j) / &factor);
                a.set(j, i, a.get(j, i) * factor);
            });
        });
        changes + scales.select(1.0, 0.0)
    };
    let sweep = |_| space.fold([start, end], 0.0, &rescale).re;
    space.repeat(super::scalar(1.0), &|changes| changes.greater(0.0), &sweep);
    let permutation = permutation.value().re;
    Balanced {
        matrix: a.value(),
        units: permutation.times(units.value().re.at((.., 0))),
        permutation,
    }
}
