//! LDLᵀ factors of a quasi-definite matrix, whose pivots have known signs and so need no search.

use arbelos_array::Pattern;
use arbelos_ir::{Error, ErrorKind, Poll, Result};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::ldlt::factor::LdltRegularization;
use faer::perm::PermRef;
use faer::sparse::linalg::cholesky::{
    CholeskySymbolicParams, LdltRef, SymbolicCholesky, SymmetricOrdering,
    factorize_symbolic_cholesky,
};
use faer::sparse::linalg::{SupernodalThreshold, amd};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMat};
use faer::{Conj, MatMut, Par, Side};

/// With more operations than this for each entry of the factor, dense blocks are faster.
const MIN_BLOCKED_WORK: f64 = 30.0;

fn too_large<E>(_: E) -> Error {
    Error::new(ErrorKind::Limit, "no memory for the factors of a quadratic program")
}

fn zeros<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut all = Vec::new();
    all.try_reserve_exact(len).map_err(too_large)?;
    all.resize(len, T::default());
    Ok(all)
}

pub(super) struct Ldl {
    /// The first so many pivots, in the given order, are positive, and the rest negative.
    positives: usize,
    form: Form,
}

enum Form {
    Scalar(Box<Scalar>),
    Blocked(Box<Blocked>),
}

impl Ldl {
    /// For a symmetric pattern with both triangles and the whole diagonal.
    pub fn new(pattern: &Pattern, positives: usize) -> Result<Ldl> {
        let (n, columns) = (pattern.shape()[0], pattern.columns().iter().map(|&k| k as usize));
        let structure = SymbolicSparseColMat::new_checked(
            n,
            n,
            pattern.starts().to_vec(),
            None,
            columns.collect(),
        );
        let (mut order, mut places) = (vec![0; n], vec![0; n]);
        let room = amd::order_scratch::<usize>(n, pattern.columns().len());
        let mut room = MemBuffer::try_new(room).map_err(too_large)?;
        let stack = MemStack::new(&mut room);
        let work =
            amd::order(&mut order, &mut places, structure.as_ref(), Default::default(), stack)
                .map_err(too_large)?;
        let form = match work.n_mult_subs_ldl > MIN_BLOCKED_WORK * work.n_div {
            true => Form::Blocked(Box::new(Blocked::new(structure, &order, &places)?)),
            false => Form::Scalar(Box::new(Scalar::new(pattern, &order, &places)?)),
        };
        Ok(Ldl { positives, form })
    }

    /// Whether a factorisation takes much longer than a solve.
    pub fn is_costly(&self) -> bool {
        matches!(self.form, Form::Blocked(_))
    }

    /// Factorises the matrix with these entries, and with `added` added to its diagonal. A pivot
    /// that rounding has wiped out is replaced, which leaves an error for refinement to remove.
    ///
    /// `before` is what was added last time if the entries are the same as then, and else is empty.
    pub fn factor(
        &mut self,
        values: &[f64],
        [added, before]: [&[f64]; 2],
        poll: Poll,
    ) -> Result<()> {
        poll()?;
        match &mut self.form {
            Form::Scalar(factors) => factors.factor(values, [added, before], self.positives),
            Form::Blocked(factors) => factors.factor(values, added, self.positives),
        }
        Ok(())
    }

    pub fn solve(&mut self, x: &mut [f64]) {
        match &mut self.form {
            Form::Scalar(factors) => factors.solve(x),
            Form::Blocked(factors) => factors.solve(x),
        }
    }
}

/// The factors entry by entry, each row of `L` from those above it.
struct Scalar {
    /// The given row of each pivot.
    order: Vec<u32>,
    /// The reordered lower triangle, with the given position of each entry.
    matrix: (Pattern, Vec<u32>),
    /// `L` by columns, without its diagonal.
    columns: Pattern,
    /// `L` by rows, with the position in `columns` of each entry.
    rows: (Pattern, Vec<u32>),
    entries: Vec<f64>,
    /// The reciprocals of `D`.
    reciprocals: Vec<f64>,
    work: Vec<f64>,
}

impl Scalar {
    fn new(pattern: &Pattern, order: &[usize], places: &[usize]) -> Result<Scalar> {
        let (n, mut upper) = (order.len(), Vec::new());
        for (place, &row) in order.iter().enumerate() {
            let own = pattern.row(row).iter().zip(pattern.starts()[row] as u32..);
            let own = own.map(|(&column, k)| (place as u32, places[column as usize] as u32, k));
            upper.extend(own.filter(|entry| entry.1 >= entry.0));
        }
        let (lower, positions) =
            Pattern::new([n, n], upper.iter().map(|e| (e.0, e.1))).transposed();
        let sources = positions.iter().map(|&k| upper[k as usize].2).collect();

        // Row `k` of `L` has the nodes of the elimination tree on the paths up from its own entries.
        let (mut parents, mut marks) = (vec![u32::MAX; n], vec![u32::MAX; n]);
        let mut found: Vec<(u32, u32)> = Vec::new();
        for row in 0..n as u32 {
            found.try_reserve(row as usize).map_err(too_large)?;
            marks[row as usize] = row;
            for mut node in lower.row(row as usize).iter().map(|&k| k as usize) {
                while marks[node] != row {
                    found.push((row, node as u32));
                    (marks[node], parents[node]) = (row, parents[node].min(row));
                    node = parents[node] as usize;
                }
            }
        }
        u32::try_from(found.len()).map_err(too_large)?;
        let columns = Pattern::new([n, n], found.into_iter()).transposed().0;
        Ok(Scalar {
            order: order.iter().map(|&k| k as u32).collect(),
            matrix: (lower, sources),
            rows: columns.transposed(),
            entries: zeros(columns.columns().len())?,
            columns,
            reciprocals: vec![0.0; n],
            work: vec![0.0; n],
        })
    }

    fn factor(&mut self, values: &[f64], [added, before]: [&[f64]; 2], positives: usize) {
        let (work, entries) = (&mut self.work[..], &mut self.entries[..]);
        let (starts, below) = (self.columns.starts(), self.columns.columns());
        work.fill(0.0);
        // A row changes only with its own diagonal, or with a row below it in the elimination tree.
        let mut is_stale: Vec<bool> = self
            .order
            .iter()
            .map(|&k| before.get(k as usize) != Some(&added[k as usize]))
            .collect();
        for (row, &given) in self.order.iter().enumerate() {
            if !is_stale[row] {
                continue;
            }
            if let Some(&parent) = self.columns.row(row).first() {
                is_stale[parent as usize] = true;
            }
            let (matrix, sources) = &self.matrix;
            for (&column, &k) in matrix.row(row).iter().zip(&sources[matrix.starts()[row]..]) {
                work[column as usize] = values[k as usize];
            }
            let mut pivot = std::mem::take(&mut work[row]) + added[given as usize];
            let (mut size, (rows, slots)) = (pivot.abs(), &self.rows);
            for (&column, &slot) in rows.row(row).iter().zip(&slots[rows.starts()[row]..]) {
                let (column, slot) = (column as usize, slot as usize);
                let (value, earlier) = (std::mem::take(&mut work[column]), starts[column]..slot);
                if value != 0.0 {
                    for (&k, entry) in below[earlier.clone()].iter().zip(&entries[earlier]) {
                        // SAFETY: the indices of `L` are below its order, which is the length of `work`.
                        *unsafe { work.get_unchecked_mut(k as usize) } -= entry * value;
                    }
                }
                entries[slot] = value * self.reciprocals[column];
                pivot -= entries[slot] * value;
                size += (entries[slot] * value).abs();
            }
            let sign = if (given as usize) < positives { 1.0 } else { -1.0 };
            let noise = 4.0 * f64::EPSILON * size;
            self.reciprocals[row] =
                sign / if sign * pivot > noise { sign * pivot } else { pivot.abs() + 16.0 * noise };
        }
    }

    fn solve(&mut self, x: &mut [f64]) {
        let (work, below) = (&mut self.work[..], self.columns.columns());
        let columns = || {
            let ranges = self.columns.starts().windows(2).map(|ends| ends[0]..ends[1]);
            ranges.map(|range| below[range.clone()].iter().zip(&self.entries[range])).enumerate()
        };
        work.iter_mut().zip(&self.order).for_each(|(work, &k)| *work = x[k as usize]);
        for (k, column) in columns() {
            let value = work[k];
            for (&row, entry) in column {
                // SAFETY: the indices of `L` are below its order, which is the length of `work`.
                *unsafe { work.get_unchecked_mut(row as usize) } -= entry * value;
            }
        }
        for (k, column) in columns().rev() {
            let first = work[k] * self.reciprocals[k];
            work[k] =
                column.rev().fold(first, |sum, (&row, entry)| sum - entry * work[row as usize]);
            x[self.order[k] as usize] = work[k];
        }
    }
}

/// The factors in dense blocks, on `faer`.
struct Blocked {
    structure: SymbolicSparseColMat<usize>,
    symbolic: SymbolicCholesky<usize>,
    entries: Vec<f64>,
    scratch: MemBuffer,
    is_factored: bool,
}

impl Blocked {
    fn new(
        structure: SymbolicSparseColMat<usize>,
        order: &[usize],
        places: &[usize],
    ) -> Result<Blocked> {
        let ordering = SymmetricOrdering::Custom(PermRef::new_checked(order, places, order.len()));
        let params = CholeskySymbolicParams {
            supernodal_flop_ratio_threshold: SupernodalThreshold::FORCE_SUPERNODAL,
            ..Default::default()
        };
        let symbolic =
            factorize_symbolic_cholesky(structure.as_ref(), Side::Lower, ordering, params)
                .map_err(too_large)?;
        let room = symbolic.factorize_numeric_ldlt_scratch::<f64>(Par::Seq, Default::default());
        let room = room.or(symbolic.solve_in_place_scratch::<f64>(1, Par::Seq));
        let (entries, scratch) =
            (zeros(symbolic.len_val())?, MemBuffer::try_new(room).map_err(too_large)?);
        Ok(Blocked { structure, symbolic, entries, scratch, is_factored: false })
    }

    fn factor(&mut self, values: &[f64], added: &[f64], positives: usize) {
        let (mut values, starts, rows) =
            (values.to_vec(), self.structure.col_ptr(), self.structure.row_idx());
        for (k, added) in added.iter().enumerate() {
            values[starts[k] + rows[starts[k]..starts[k + 1]].partition_point(|&row| row < k)] +=
                added;
        }
        let signs: Vec<i8> = (0..added.len()).map(|k| if k < positives { 1 } else { -1 }).collect();
        let regularization = LdltRegularization {
            dynamic_regularization_signs: Some(&signs),
            dynamic_regularization_delta: 1e-6,
            dynamic_regularization_epsilon: 1e-20,
        };
        let (matrix, stack) = (
            SparseColMatRef::new(self.structure.as_ref(), &values),
            MemStack::new(&mut self.scratch),
        );
        self.is_factored = self
            .symbolic
            .factorize_numeric_ldlt(
                &mut self.entries,
                matrix,
                Side::Lower,
                regularization,
                Par::Seq,
                stack,
                Default::default(),
            )
            .is_ok();
    }

    fn solve(&mut self, x: &mut [f64]) {
        if !self.is_factored {
            return x.fill(f64::NAN);
        }
        let (len, stack) = (x.len(), MemStack::new(&mut self.scratch));
        let x = MatMut::from_column_major_slice_mut(x, len, 1);
        LdltRef::new(&self.symbolic, &self.entries).solve_in_place_with_conj(
            Conj::No,
            x,
            Par::Seq,
            stack,
        );
    }
}
