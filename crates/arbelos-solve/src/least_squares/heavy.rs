//! Residuals that far outweigh the others, and so act as constraints.

use arbelos_array::Pattern;

/// Rows are heavy if no lighter one comes within this factor of them.
const MIN_GAP: f64 = 1e3;

/// A weight for each row of a Jacobian that leaves the heavy ones at most `ratio` times the next, if
/// that changes any.
pub(super) fn lightened(pattern: &Pattern, entries: &[f64], ratio: f64) -> Option<Vec<f64>> {
    let ([m, n], starts) = (pattern.shape(), pattern.starts());
    let size = |row: usize| {
        entries[starts[row]..starts[row + 1]].iter().fold(0f64, |most, x| most.max(x.abs()))
    };
    let mut rows: Vec<(f64, usize)> =
        (0..m).map(|row| (size(row), row)).filter(|row| row.0.is_normal()).collect();
    let (least, most) =
        rows.iter().fold((f64::MAX, 0f64), |(a, b), row| (a.min(row.0), b.max(row.0)));
    if most <= ratio.max(MIN_GAP) * least {
        return None;
    }
    rows.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (mut weights, mut weight) = (vec![1.0; m], 1.0);
    for k in 1..rows.len() {
        // A few light rows do not count where the others are enough to fix every variable.
        let (gap, matters) = (rows[k].0 / rows[k - 1].0, rows.len() - k < n || 10 * k >= m);
        if matters && gap > ratio.max(MIN_GAP) {
            weight *= ratio / gap;
        }
        weights[rows[k].1] = weight;
    }
    (weight < 1.0).then_some(weights)
}
