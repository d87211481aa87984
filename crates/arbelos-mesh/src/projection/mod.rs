//! Making an instance's Hessian positive semi-definite.

mod isotropic;

use std::str::FromStr;

use arbelos_array::{Dtype, Spec, TracedArray, Ufunc, linalg, matmul, trace};
use arbelos_ir::{Builder, Element, Error, Id, Result, Step, StepKind, Type, Val, fail};
use arbelos_sparse::QuadraticForm;

/// A scalar, or `None` if it is zero whatever the data.
type Entry<'b> = Option<Val<'b>>;
type Square<'b> = Vec<Vec<Val<'b>>>;

/// The code that projects across lanes grows as the cube of the size, so it stops at this one.
const MAX_UNROLLED: usize = 32;

/// What becomes of the negative eigenvalues of each instance's Hessian.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Projection {
    /// They change their sign.
    #[default]
    Abs,
    /// They become zero.
    Clamp,
    /// They stay, so the Hessian is exact.
    None,
}

impl FromStr for Projection {
    type Err = Error;
    fn from_str(name: &str) -> Result<Projection> {
        let all = [Projection::Abs, Projection::Clamp, Projection::None];
        match all.into_iter().find(|each| each.name() == name) {
            Some(found) => Ok(found),
            None => fail!(Value, "the projection is 'abs', 'clamp' or 'none', not '{name}'"),
        }
    }
}

/// The sets of rows that are coupled to each other and to no others. Empty rows are in none.
fn components(matrix: &[Vec<Entry>]) -> Vec<Vec<usize>> {
    let (mut all, mut is_seen) = (Vec::new(), vec![false; matrix.len()]);
    for start in 0..matrix.len() {
        let (mut rows, mut pending) = (Vec::new(), vec![start]);
        while let Some(row) = pending.pop() {
            for column in (0..matrix.len()).filter(|&column| matrix[row][column].is_some()) {
                if !std::mem::replace(&mut is_seen[column], true) {
                    rows.push(column);
                    pending.push(column);
                }
            }
        }
        rows.sort_unstable();
        all.extend((!rows.is_empty()).then_some(rows));
    }
    all
}

/// Whether elimination meets a pivot that is not positive, in a matrix that is finite.
fn needs_projection<'b>(mut a: Square<'b>) -> Val<'b> {
    let lower = a.iter().enumerate().flat_map(|(i, row)| &row[..=i]);
    let is_finite = lower.fold(a[0][0].like(0.0), |sum, entry| entry.fma(0.0, sum)).eq(0.0);
    let mut is_definite = is_finite;
    for k in 0..a.len() {
        is_definite = is_definite & a[k][k].gt(0.0);
        let reciprocal = -1.0 / a[k][k];
        for i in k + 1..a.len() {
            let factor = a[i][k] * reciprocal;
            (k + 1..=i).for_each(|j| a[i][j] = factor.fma(a[j][k], a[i][j]));
        }
    }
    is_finite & !is_definite
}

/// The symmetric matrix with this lower triangle.
fn unpack<'b>(b: &'b Builder, lower: &[Id], n: usize) -> Square<'b> {
    let entry = |i: usize, j: usize| b.val(lower[i.max(j) * (i.max(j) + 1) / 2 + i.min(j)]);
    (0..n).map(|i| (0..n).map(|j| entry(i, j)).collect()).collect()
}

/// `values`, or where `condition` holds what `make` computes from `given` in a branch.
fn replace_if(
    condition: Val,
    values: &[Id],
    given: &[Id],
    make: impl FnOnce(&Builder, &[Id]) -> Vec<Id>,
) -> Vec<Id> {
    let kept = if given.starts_with(values) { &[] } else { values };
    let (b, operands) = (condition.builder, [&[condition.id], kept, given].concat());
    let types: Vec<Type> = operands.iter().map(|&id| b.ty(id)).collect();
    let (yes, no) = (Builder::new(), Builder::new());
    let made = make(&yes, &yes.params(&types)[1 + kept.len()..]);
    let bodies = vec![yes.finish(&made), no.finish(&no.params(&types)[1..=values.len()])];
    b.step(Step { kind: StepKind::Branch, bodies }, &operands)
}

impl Projection {
    /// `"abs"`, `"clamp"` or `"none"`.
    pub fn name(self) -> &'static str {
        match self {
            Projection::Abs => "abs",
            Projection::Clamp => "clamp",
            Projection::None => "none",
        }
    }

    fn eigenvalue(self, value: Val) -> Val {
        match self {
            Projection::Abs => value.abs(),
            Projection::Clamp => value.max(0.0),
            Projection::None => value,
        }
    }

    /// Projects a symmetric matrix. Which entries are there afterwards is the same for every kind
    /// of projection, so a change of kind leaves the sparse structure alone.
    /// `deformation` has the rows and the values of what may be a 3×3 matrix's entries.
    pub(crate) fn apply(
        self,
        matrix: &mut [Vec<Entry>],
        deformation: Option<Vec<(usize, Val)>>,
    ) -> Result<()> {
        for mut rows in components(matrix) {
            let mut f = Vec::new();
            if let Some(entries) = deformation.as_ref().filter(|own| own.len() == rows.len()) {
                (rows, f) = entries.iter().map(|(row, value)| (*row, value.id)).unzip();
            }
            let Some(any) = matrix[rows[0]].iter().copied().flatten().next() else { continue };
            let pairs = (0..rows.len()).flat_map(|i| (0..=i).map(move |j| (i, j)));
            let entry =
                |(i, j): (usize, usize)| matrix[rows[i]][rows[j]].unwrap_or(any.like(0.0)).id;
            let lower: Vec<Id> = pairs.clone().map(entry).collect();
            let lower = match (self, &lower[..]) {
                (Projection::None, _) => lower,
                (_, &[only]) => vec![self.eigenvalue(any.with(only)).id],
                _ if rows.len() > MAX_UNROLLED => self.large(any.builder, &lower, rows.len())?,
                _ => self.dense(any.builder, &lower, rows.len(), &f),
            };
            for ((i, j), id) in pairs.zip(lower) {
                matrix[rows[i]][rows[j]] = Some(any.with(id));
                matrix[rows[j]][rows[i]] = Some(any.with(id));
            }
        }
        Ok(())
    }

    /// Projects a matrix, given and returned as its lower triangle. One that is positive definite,
    /// or not finite, stays as it is. `f` is empty, or has the entries of a deformation gradient.
    fn dense(self, b: &Builder, lower: &[Id], n: usize, f: &[Id]) -> Vec<Id> {
        let general = |b: &Builder, lower: &[Id]| -> Vec<Id> {
            let projected = linalg::map_eigenvalues(unpack(b, lower, n), |x| self.eigenvalue(x));
            projected.iter().map(|entry| entry.id).collect()
        };
        let given = [lower, f].concat();
        replace_if(needs_projection(unpack(b, lower, n)), lower, &given, |b, given| {
            let (lower, f) = given.split_at(lower.len());
            if f.is_empty() {
                return general(b, lower);
            }
            let f: Square =
                f.chunks(3).map(|row| row.iter().map(|&id| b.val(id)).collect()).collect();
            let (projected, is_right) = isotropic::project(self, &unpack(b, lower, n), &f);
            let projected: Vec<Id> = projected.iter().map(|entry| entry.id).collect();
            replace_if(!is_right, &projected, lower, general)
        })
    }

    /// As [`dense`](Self::dense), with the matrix in memory and by the array layer's routines.
    fn large(self, b: &Builder, lower: &[Id], n: usize) -> Result<Vec<Id>> {
        let projected = trace(&[Spec::new(&[n, n], Dtype::F64)], |a| {
            let (is_finite, zero) = (Ufunc::IsFinite.apply(&[&a[0]])?, TracedArray::float(0.0)?);
            let (values, vectors) = linalg::eigh(&is_finite.select(&a[0], &zero)?)?;
            let values = match self {
                Projection::Abs => Ufunc::Absolute.apply(&[&values])?,
                _ => Ufunc::Maximum.apply(&[&values, &zero])?,
            };
            let product =
                matmul(&Ufunc::Multiply.apply(&[&vectors, &values])?, &vectors.transpose())?;
            Ok(vec![is_finite.select(&product, &a[0])?])
        })?;
        let entries: Vec<Id> = unpack(b, lower, n).iter().flatten().map(|entry| entry.id).collect();
        let matrix = b.inline(projected.function(), &[b.pack(Element::F64, &entries)])[0];
        let row = |i: usize| (0..=i).map(move |j| b.load(matrix, b.index(i * n + j).id));
        Ok((0..n).flat_map(row).collect())
    }

    /// Projects a symmetric matrix of numbers. One that is not finite stays as it is.
    pub(crate) fn apply_to(self, form: &mut QuadraticForm) -> Result<()> {
        let (matrix, n) = (&mut form.matrix[..], form.variables.len());
        if self == Projection::None || n == 0 || !matrix.iter().all(|x| x.is_finite()) {
            return Ok(());
        }
        let (mut values, mut vectors) = (vec![0.0; n], vec![0.0; n * n]);
        if arbelos_dense::eigh(matrix, &mut values, Some(&mut vectors), &|| Ok(())).is_err() {
            return Err(arbelos_ir::Fault::Unconverged.into());
        }
        if values[0] >= 0.0 {
            return Ok(());
        }
        values
            .iter_mut()
            .for_each(|x| *x = if self == Projection::Abs { x.abs() } else { x.max(0.0) });
        for (i, left) in vectors.chunks(n).enumerate() {
            for (j, right) in vectors.chunks(n).enumerate().take(i + 1) {
                let entry = (0..n).map(|k| values[k] * left[k] * right[k]).sum();
                (matrix[i * n + j], matrix[j * n + i]) = (entry, entry);
            }
        }
        Ok(())
    }
}
