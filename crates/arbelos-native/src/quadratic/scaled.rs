//! A quadratic program in units that level its matrices, so that the user's own do not matter.
//!
//! A constraint on one variable becomes a bound of that variable. The *items* are the variables and
//! then the other constraints, and each item has a value, two bounds and a multiplier.

use arbelos_array::Pattern;
use arbelos_solve::nlp::Request;
use arbelos_sparse::largest;

use super::model::Model;

const EQUILIBRATION_ROUNDS: usize = 12;
const AVERAGING_ROUNDS: usize = 100;
/// A bound this far out, on its open side, is none.
const INFINITE: f64 = 1e100;
/// Two bounds that cross by this fraction are taken to meet.
const ROUNDING: f64 = 1e-14;

/// What one of the user's constraints has become.
#[derive(Clone, Copy)]
enum Row {
    Constant,
    /// A bound on this variable, which it multiplies by this.
    Bound(usize, f64),
    /// This item.
    General(usize),
}

/// What follows from `P` and `A` alone, and so serves again when only the vectors change.
#[derive(Clone)]
pub(super) struct Matrices {
    pub variables: usize,
    /// The pattern of `[[P, Aᵀ], [A, 0]]`, with both triangles and the whole diagonal.
    pub pattern: Pattern,
    pub values: Vec<f64>,
    /// The diagonal of `P`.
    pub curvature: Vec<f64>,
    /// Whether that outweighs the rest of each row, which shows that every direction has curvature.
    pub is_dominant: bool,
    rows: Vec<Row>,
    /// The unit of each variable, and then the factor of each constraint. All are powers of two.
    scales: Vec<f64>,
    /// The factor of the objective.
    cost: f64,
}

fn power_of_two(x: f64) -> f64 {
    x.log2().round().clamp(-1000.0, 1000.0).exp2()
}

/// That of the numbers above zero, if there are any.
fn geometric_mean(numbers: impl Iterator<Item = f64>) -> Option<f64> {
    // The bits of a float are its logarithm to within a few per cent.
    let add = |(sum, count): (u128, u128), x: f64| (sum + u128::from(x.to_bits()), count + 1);
    let (sum, count) = numbers.filter(|&x| x > 0.0).fold((0, 0), add);
    sum.checked_div(count).map(|bits| f64::from_bits(bits as u64))
}

impl Matrices {
    pub fn new(model: &Model) -> Matrices {
        let [m, n] = model.jacobian.shape();
        let mut entries: Vec<(u32, u32, f64)> = Vec::new();
        let mut given = model.curvature.iter();
        for row in 0..n as u32 {
            let own = model.hessian.row(row as usize).iter().zip(given.by_ref());
            entries.extend(own.filter(|entry| *entry.1 != 0.0).map(|(&k, &value)| (row, k, value)));
            if entries.last().is_none_or(|last| (last.0, last.1) != (row, row)) {
                entries.push((row, row, 0.0));
            }
        }
        let mut margins = vec![0.0; n];
        for &(i, j, value) in &entries {
            margins[i as usize] += if i == j { 0.999 * value } else { -value.abs() };
            margins[j as usize] -= if i == j { 0.0 } else { value.abs() };
        }
        let is_dominant = margins.iter().all(|&margin| margin > 0.0);
        let is_diagonal = |entry: &&(u32, u32, f64)| entry.0 == entry.1;
        let mean = geometric_mean(entries.iter().filter(is_diagonal).map(|entry| entry.2));
        let cost = power_of_two(1.0 / mean.unwrap_or(1.0));
        entries.iter_mut().for_each(|entry| entry.2 *= cost);

        let (mut scales, mut given) = (vec![1.0; n], model.rows.iter());
        let mut classify = |row: usize| {
            let (item, first) = (scales.len() as u32, entries.len());
            let own = model.jacobian.row(row).iter().zip(given.by_ref());
            entries
                .extend(own.filter(|entry| *entry.1 != 0.0).map(|(&k, &value)| (item, k, value)));
            match entries[first..] {
                [] => Row::Constant,
                [(_, variable, coefficient)] => {
                    entries.pop();
                    Row::Bound(variable as usize, coefficient)
                }
                _ => {
                    let most =
                        entries[first..].iter().fold(0.0, |most, entry| entry.2.abs().max(most));
                    scales.push(1.0 / most);
                    entries.push((item, item, 0.0));
                    Row::General(item as usize)
                }
            }
        };
        let rows: Vec<Row> = (0..m).map(&mut classify).collect();

        // Ruiz's equilibration brings the largest entry of each row and column near one.
        for _ in 0..EQUILIBRATION_ROUNDS {
            let mut most = vec![0f64; scales.len()];
            for &(i, j, value) in &entries {
                let (i, j) = (i as usize, j as usize);
                let size = (value * scales[i] * scales[j]).abs();
                (most[i], most[j]) = (most[i].max(size), most[j].max(size));
            }
            if most.iter().all(|&most| most == 0.0 || (0.7..1.5).contains(&most)) {
                break;
            }
            let pairs = scales.iter_mut().zip(most).filter(|pair| pair.1 > 0.0);
            pairs.for_each(|(scale, most)| *scale /= most.sqrt());
        }
        scales.iter_mut().for_each(|scale| *scale = power_of_two(*scale));
        for (i, j, value) in &mut entries {
            *value = *value * scales[*i as usize] * scales[*j as usize];
        }

        let lower = Pattern::new([scales.len(); 2], entries.iter().map(|entry| (entry.0, entry.1)));
        let (pattern, sources) = lower.mirrored();
        let values = sources.iter().map(|&k| entries[k as usize].2).collect();
        let curvature = entries.iter().filter(is_diagonal).take(n).map(|entry| entry.2).collect();
        Matrices { variables: n, pattern, values, curvature, is_dominant, rows, scales, cost }
    }

    pub fn items(&self) -> usize {
        self.scales.len()
    }

    /// Whether every variable has curvature.
    pub fn is_curved(&self) -> bool {
        self.curvature.iter().all(|&entry| entry > 0.0)
    }

    /// The columns and the values of each row.
    pub fn lines(&self) -> impl Iterator<Item = (&[u32], &[f64])> {
        let (columns, ranges) = (self.pattern.columns(), self.pattern.starts().windows(2));
        ranges.map(move |ends| (&columns[ends[0]..ends[1]], &self.values[ends[0]..ends[1]]))
    }

    /// For `x` and then `y`, gives `P x + Aᵀ y` and then `A x`.
    pub fn multiply(&self, unknowns: &[f64]) -> Vec<f64> {
        let line = |(columns, values): (&[u32], &[f64])| {
            let terms = columns.iter().zip(values).map(|(&k, value)| value * unknowns[k as usize]);
            terms.fold(0.0, |sum, term| sum + term)
        };
        self.lines().map(line).collect()
    }
}

/// The variables and the multipliers of a scaled program.
#[derive(Clone)]
pub(super) struct Point {
    /// The variables `x`, and then the multipliers `y` of the other items.
    pub unknowns: Vec<f64>,
    /// The multipliers of the variables' bounds.
    pub prices: Vec<f64>,
}

pub(super) struct Scaled<'s> {
    pub matrices: &'s Matrices,
    pub slope: Vec<f64>,
    /// The lower and the upper bound of each item.
    pub bounds: [Vec<f64>; 2],
    /// A typical size of the variables.
    pub length: f64,
    /// A typical ratio of the multipliers to the variables.
    pub stiffness: f64,
    /// For each bound of each variable, the user's constraint that sets it, if one does.
    owners: [Vec<Option<u32>>; 2],
}

impl<'s> Scaled<'s> {
    /// The program, unless a constraint without variables, or those on one, cannot be met.
    pub fn new(matrices: &'s Matrices, model: &Model, request: &Request) -> Option<Scaled<'s>> {
        let Matrices { variables: n, ref scales, cost, .. } = *matrices;
        let mut bounds = request.bounds.map(|bound| {
            let mut all = bound.to_vec();
            all.resize(matrices.items(), 0.0);
            all
        });
        let (mut owners, mut blur) = ([vec![None; n], vec![None; n]], vec![0f64; n]);
        for (k, (&row, offset)) in matrices.rows.iter().zip(&model.offsets).enumerate() {
            let [low, high] = request.constraint_bounds.map(|bound| bound[k] - offset);
            match row {
                Row::Constant if low.max(-high) > ROUNDING * offset.abs() => return None,
                Row::Constant => {}
                Row::General(item) => (bounds[0][item], bounds[1][item]) = (low, high),
                Row::Bound(item, by) => {
                    let (low, high) =
                        if by > 0.0 { (low / by, high / by) } else { (high / by, low / by) };
                    blur[item] = blur[item].max((offset / by).abs());
                    if low > bounds[0][item] {
                        (bounds[0][item], owners[0][item]) = (low, Some(k as u32));
                    }
                    if high < bounds[1][item] {
                        (bounds[1][item], owners[1][item]) = (high, Some(k as u32));
                    }
                }
            }
        }
        let [lower, upper] = &mut bounds;
        for (k, (low, high)) in lower.iter_mut().zip(upper).enumerate() {
            if *low > *high {
                (*low - *high <= ROUNDING * (low.abs() + blur[k])).then_some(())?;
                *low = *high;
            }
            let scale = if k < n { 1.0 / scales[k] } else { scales[k] };
            (*low, *high) = (*low * scale, *high * scale);
            if *low < *high {
                *low = if *low < -INFINITE { f64::NEG_INFINITY } else { *low };
                *high = if *high > INFINITE { f64::INFINITY } else { *high };
            }
        }
        let slope: Vec<f64> = (0..n).map(|k| cost * scales[k] * model.slope[k]).collect();

        // The lower quartile passes over both stray zeros and huge numbers that stand for no bound.
        let mut sizes: Vec<f64> =
            bounds.iter().flatten().map(|x| x.abs()).filter(|x| x.is_normal()).collect();
        let quartile = sizes.len() / 4;
        let reach =
            (!sizes.is_empty()).then(|| *sizes.select_nth_unstable_by(quartile, f64::total_cmp).1);
        let pull =
            |k: usize| matrices.curvature[k].max(slope[k].abs() / reach.unwrap_or(f64::INFINITY));
        let stiffness = geometric_mean((0..n).map(pull))
            .or_else(|| geometric_mean(slope.iter().map(|q| q.abs())));
        // It is rounded, so that a small change of the data leaves the factors as they are.
        let stiffness = (4.0 * (stiffness.unwrap_or(1.0).log2() / 4.0).round()).exp2();
        let both = bounds[0].iter().zip(&bounds[1]);
        let forced = both.fold(0f64, |most, (low, high)| most.max(*low).max(-high));
        let pulled = (largest(&slope) / stiffness).min(reach.unwrap_or(f64::INFINITY));
        let length = Some(forced.max(pulled)).filter(|&length| length > 0.0).unwrap_or(1.0);
        Some(Scaled { matrices, slope, bounds, length, stiffness, owners })
    }

    /// Matrices in the units that bring all coefficients, bounds and slopes nearest to one, by least
    /// squares of their logarithms. Unlike equilibration this has one answer whatever the user's
    /// units were, but a few stray coefficients can spoil it.
    pub fn averaged(&self) -> Matrices {
        let (mut matrices, n) = (self.matrices.clone(), self.slope.len());
        let logarithms: Vec<f64> = matrices.values.iter().map(|value| value.abs().log2()).collect();
        // Each bound and slope asks a shift of its item, up to one that all of its kind share.
        let mut wishes: Vec<(usize, usize, f64)> = Vec::new();
        for k in 0..matrices.items() {
            let sizes =
                self.bounds.iter().map(|bound| bound[k].abs()).filter(|size| size.is_normal());
            wishes.extend(sizes.reduce(f64::min).map(|size| (k, 0, size.log2())));
            let slope = self.slope.get(k).filter(|q| q.is_normal());
            wishes.extend(slope.map(|q| (k, 1, q.abs().log2())));
        }
        let way = |k: usize, kind: usize| if kind == 0 && k < n { -1.0 } else { 1.0 };
        let mut shifts = vec![0.0; matrices.items()];
        for _ in 0..AVERAGING_ROUNDS {
            let mut shared = [(0.0, 0.0); 2];
            for &(k, kind, size) in &wishes {
                shared[kind] =
                    (shared[kind].0 + size + way(k, kind) * shifts[k], shared[kind].1 + 1.0);
            }
            let mut pulls = vec![(0.0, 0.0); shifts.len()];
            for &(k, kind, size) in &wishes {
                let wish = way(k, kind) * (shared[kind].0 / shared[kind].1 - size);
                pulls[k] = (pulls[k].0 + 0.1 * wish, pulls[k].1 + 0.1);
            }
            for (k, (mut sum, mut weight)) in pulls.into_iter().enumerate() {
                let own =
                    matrices.pattern.row(k).iter().zip(&logarithms[matrices.pattern.starts()[k]..]);
                for (&other, size) in own.filter(|entry| entry.1.is_finite()) {
                    let other = other as usize;
                    sum -= if other == k { 0.5 * size } else { size + shifts[other] };
                    weight += 1.0;
                }
                shifts[k] = if weight > 0.0 { sum / weight } else { 0.0 };
            }
        }
        let factors: Vec<f64> = shifts.iter().map(|shift| power_of_two(shift.exp2())).collect();
        for ((i, j), value) in matrices.pattern.entries().zip(&mut matrices.values) {
            *value *= factors[i as usize] * factors[j as usize];
        }
        matrices.scales.iter_mut().zip(&factors).for_each(|(scale, factor)| *scale *= factor);
        for (entry, factor) in matrices.curvature.iter_mut().zip(&factors) {
            *entry *= factor * factor;
        }
        matrices
    }

    pub fn is_equality(&self, item: usize) -> bool {
        self.bounds[0][item] == self.bounds[1][item]
    }

    pub fn origin(&self) -> Point {
        Point { unknowns: vec![0.0; self.matrices.items()], prices: vec![0.0; self.slope.len()] }
    }

    /// Gives each variable whose bounds are equal the multiplier that balances it.
    pub fn price_fixed(&self, point: &mut Point) {
        let mut fixed = (0..self.slope.len()).filter(|&k| self.is_equality(k)).peekable();
        if fixed.peek().is_some() {
            let sums = self.matrices.multiply(&point.unknowns);
            fixed.for_each(|k| point.prices[k] = -sums[k] - self.slope[k]);
        }
    }

    /// The user's variables, and multipliers of the constraints and of the bounds, as a point.
    pub fn point_of(&self, x: &[f64], multipliers: Option<[&[f64]; 2]>) -> Point {
        let (Matrices { scales, cost, rows, .. }, mut point) = (self.matrices, self.origin());
        (0..x.len()).for_each(|k| point.unknowns[k] = x[k] / scales[k]);
        let Some([lam_g, lam_x]) = multipliers else { return point };
        (0..x.len()).for_each(|k| point.prices[k] = cost * scales[k] * lam_x[k]);
        for (&row, lam) in rows.iter().zip(lam_g) {
            match row {
                Row::Constant => {}
                Row::Bound(item, by) => point.prices[item] += cost * scales[item] * by * lam,
                Row::General(item) => point.unknowns[item] = cost * lam / scales[item],
            }
        }
        point
    }

    /// Undoes [`point_of`](Self::point_of).
    pub fn unscaled(&self, point: &Point) -> [Vec<f64>; 3] {
        let Matrices { variables: n, scales, cost, rows, .. } = self.matrices;
        let multiplier = |row: &Row| match *row {
            Row::General(item) => point.unknowns[item] * scales[item] / cost,
            _ => 0.0,
        };
        let (mut lam_g, mut lam_x): (Vec<f64>, _) =
            (rows.iter().map(multiplier).collect(), vec![0.0; *n]);
        for (k, &price) in point.prices.iter().enumerate().filter(|pair| *pair.1 != 0.0) {
            let price = price / scales[k] / cost;
            match self.owners[usize::from(price > 0.0)][k]
                .map(|row| (row as usize, rows[row as usize]))
            {
                Some((row, Row::Bound(_, by))) => lam_g[row] = price / by,
                _ => lam_x[k] = price,
            }
        }
        [(0..*n).map(|k| point.unknowns[k] * scales[k]).collect(), lam_g, lam_x]
    }
}
