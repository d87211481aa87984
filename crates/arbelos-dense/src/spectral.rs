//! Eigenvalues and singular values.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{
    ComputeEigenvectors, evd_real, evd_scratch, self_adjoint_evd, self_adjoint_evd_scratch,
};
use faer::linalg::svd::{ComputeSvdVectors, svd_scratch};
use faer::{Mat, Par};

use crate::{DenseError, Poll, Result, by_columns, magnitude, store, zeros};

/// Up to this product of the three loop lengths, a decomposition is over too soon to need a poll.
const MAX_UNPOLLED: f64 = 2e7;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// `faer` cannot be interrupted, so a long job gets a thread while this one polls. A job that is
/// given up runs to its end there.
fn watch<T: Send + 'static>(
    work: f64,
    poll: Poll,
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if work <= MAX_UNPOLLED {
        return job();
    }
    let (sender, receiver) = channel();
    std::thread::Builder::new()
        .spawn(move || sender.send(job()))
        .map_err(|_| DenseError::Memory)?;
    loop {
        match receiver.recv_timeout(POLL_INTERVAL) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) => poll()?,
            Err(RecvTimeoutError::Disconnected) => return Err(DenseError::Unconverged),
        }
    }
}

/// Divides `a` by its magnitude, so that squares stay in range, and returns that.
fn normalise(a: &mut Mat<f64>) -> Result<f64> {
    let entries = || (0..a.ncols()).flat_map(|j| a.col_as_slice(j)).copied();
    if !entries().all(f64::is_finite) {
        return Err(DenseError::Unconverged);
    }
    let scale = magnitude(entries());
    (0..a.ncols()).for_each(|j| a.col_as_slice_mut(j).iter_mut().for_each(|x| *x *= 1.0 / scale));
    Ok(scale)
}

fn rescale(found: &Mat<f64>, scale: f64, values: &mut [f64]) {
    values.iter_mut().zip(found.col_as_slice(0)).for_each(|(value, found)| *value = found * scale);
}

/// The ascending eigenvalues of the symmetric matrix that has the lower triangle of `a`, and if
/// asked for, its eigenvectors as columns.
pub fn eigh(a: &[f64], values: &mut [f64], vectors: Option<&mut [f64]>, poll: Poll) -> Result {
    let n = values.len();
    let mut a = by_columns(a, n, n)?;
    (0..n).for_each(|j| a.col_as_slice_mut(j)[..j].fill(0.0));
    let scale = normalise(&mut a)?;
    let (mut w, mut v) = (zeros(n, 1)?, vectors.is_some().then(|| zeros(n, n)).transpose()?);
    let (w, v) = watch((n as f64).powi(3), poll, move || {
        let wanted = if v.is_some() { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
        let space = self_adjoint_evd_scratch::<f64>(n, wanted, Par::Seq, Default::default());
        self_adjoint_evd(
            a.as_ref(),
            w.col_mut(0).as_diagonal_mut(),
            v.as_mut().map(Mat::as_mut),
            Par::Seq,
            MemStack::new(&mut MemBuffer::try_new(space).map_err(|_| DenseError::Memory)?),
            Default::default(),
        )
        .map_err(|_| DenseError::Unconverged)?;
        Ok((w, v))
    })?;
    rescale(&w, scale, values);
    v.iter().zip(vectors).for_each(|(v, vectors)| store(v.as_ref(), vectors));
    Ok(())
}

/// The real and the imaginary parts of the eigenvalues of `a`, and its eigenvectors as columns of any
/// length. A conjugate pair is adjacent, with its positive imaginary part first. Its two columns are
/// the parts of that first vector.
pub fn eig(a: &[f64], [re, im]: [&mut [f64]; 2], vectors: &mut [f64], poll: Poll) -> Result {
    let n = re.len();
    let mut a = by_columns(a, n, n)?;
    let scale = normalise(&mut a)?;
    let (mut x, mut y, mut v) = (zeros(n, 1)?, zeros(n, 1)?, zeros(n, n)?);
    let (x, y, mut v) = watch((n as f64).powi(3), poll, move || {
        let (left, right) = (ComputeEigenvectors::No, ComputeEigenvectors::Yes);
        let space = evd_scratch::<f64>(n, left, right, Par::Seq, Default::default());
        evd_real(
            a.as_ref(),
            x.col_mut(0).as_diagonal_mut(),
            y.col_mut(0).as_diagonal_mut(),
            None,
            Some(v.as_mut()),
            Par::Seq,
            MemStack::new(&mut MemBuffer::try_new(space).map_err(|_| DenseError::Memory)?),
            Default::default(),
        )
        .map_err(|_| DenseError::Unconverged)?;
        Ok((x, y, v))
    })?;
    rescale(&x, scale, re);
    rescale(&y, scale, im);
    let mut firsts = 0..n - 1;
    while let Some(j) = firsts.find(|&j| im[j] != 0.0) {
        let sign = im[j].signum();
        v.col_as_slice_mut(j + 1).iter_mut().for_each(|entry| *entry *= sign);
        (re[j + 1], im[j], im[j + 1]) = (re[j], im[j].abs(), -im[j].abs());
        firsts.next();
    }
    store(v.as_ref(), vectors);
    Ok(())
}

/// The descending singular values of `a`, which has a column for each and no fewer rows. If asked
/// for, also the left and the right singular vectors as columns; the left may be a square matrix.
pub fn svd(a: &[f64], values: &mut [f64], vectors: Option<[&mut [f64]; 2]>, poll: Poll) -> Result {
    let (m, n) = (a.len() / values.len(), values.len());
    let mut a = by_columns(a, m, n)?;
    let scale = normalise(&mut a)?;
    let kept = vectors.as_ref().map(|[left, _]| left.len() / m);
    let mut s = zeros(n, 1)?;
    let mut u = kept.map(|kept| zeros(m, kept)).transpose()?;
    let mut v = kept.map(|_| zeros(n, n)).transpose()?;
    let wanted = match kept {
        None => ComputeSvdVectors::No,
        Some(kept) if kept == n => ComputeSvdVectors::Thin,
        Some(_) => ComputeSvdVectors::Full,
    };
    let (s, u, v) = watch((m * n) as f64 * kept.unwrap_or(n) as f64, poll, move || {
        let space = svd_scratch::<f64>(m, n, wanted, wanted, Par::Seq, Default::default());
        faer::linalg::svd::svd(
            a.as_ref(),
            s.col_mut(0).as_diagonal_mut(),
            u.as_mut().map(Mat::as_mut),
            v.as_mut().map(Mat::as_mut),
            Par::Seq,
            MemStack::new(&mut MemBuffer::try_new(space).map_err(|_| DenseError::Memory)?),
            Default::default(),
        )
        .map_err(|_| DenseError::Unconverged)?;
        Ok((s, u, v))
    })?;
    rescale(&s, scale, values);
    let targets = vectors.into_iter().flatten();
    u.iter().chain(&v).zip(targets).for_each(|(found, target)| store(found.as_ref(), target));
    Ok(())
}
