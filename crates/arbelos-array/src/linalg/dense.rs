//! Running a routine on large matrices.

use std::borrow::Cow;
use std::cell::Cell;

use arbelos_dense::{self as dense, DenseError, MatrixView, Part};
use arbelos_ir::{Element, Error, ErrorKind, Fault, Poll, Result};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use super::routine::Routine;
use crate::Spec;

/// An array's elements. The caller's memory is copied if it is not aligned.
fn elements<T: Pod>(bytes: &[u8]) -> Cow<'_, [T]> {
    bytemuck::try_cast_slice(bytes)
        .map_or_else(|_| Cow::Owned(bytemuck::pod_collect_to_vec(bytes)), Cow::Borrowed)
}

fn is_narrow(spec: &Spec) -> bool {
    spec.is_unrolled() && spec.dtype.element() == Element::F32
}

/// Runs a routine on the scalars and the arrays of its step. An array that is passed as scalars is
/// those words, except that `f32` has to be packed. Of a product, the rows from `first_row` on.
pub(super) fn run(
    routine: Routine,
    [inputs, outputs]: [&[Spec]; 2],
    (mut words, arrays): (&[u64], &[&[u8]]),
    (scalars, results): (&mut [u64], &mut [&mut [u8]]),
    first_row: usize,
    poll: Poll,
) -> Result<()> {
    let (mut args, mut arrays) = (SmallVec::<[Cow<[u8]>; 4]>::new(), arrays.iter());
    for spec in inputs {
        args.extend(match spec.is_unrolled().then(|| words.split_off(..spec.size())).flatten() {
            None => arrays.next().map(|&bytes| bytes.into()),
            Some(own) if is_narrow(spec) => {
                Some(own.iter().flat_map(|&bits| (bits as u32).to_ne_bytes()).collect())
            }
            Some(own) => Some(cast_slice::<u64, u8>(own).into()),
        });
    }
    if let Routine::Solve(system) = routine
        && system.must_be_regular
    {
        let (factors, n) = (elements::<f64>(&args[1]), inputs[0].shape[0]);
        if factors.iter().step_by(n + 1).any(|&pivot| pivot == 0.0) {
            return Err(Fault::Singular.into());
        }
    }
    let (mut targets, mut results) = (SmallVec::<[&mut [u8]; 3]>::new(), results.iter_mut());
    let mut rest = &mut *scalars;
    for spec in outputs {
        let len = spec.size() * spec.dtype.element().size();
        targets.extend(match spec.is_unrolled() {
            true => rest.split_off_mut(..spec.size()).map(|own| &mut cast_slice_mut(own)[..len]),
            false => results.next().map(|bytes| &mut **bytes),
        });
    }
    let reason = Cell::new(None);
    let watch = || {
        poll().map_err(|error| {
            reason.set(Some(error));
            DenseError::Stopped
        })
    };
    let outcome = compute(routine, inputs, &args, &mut targets, first_row, &watch);
    drop(targets);
    // Only a product has an `f32` result, and it has no other.
    if is_narrow(&outputs[0]) {
        (0..scalars.len()).rev().for_each(|k| scalars[k] = cast_slice::<_, u32>(scalars)[k].into());
    }
    match outcome {
        Ok(()) => Ok(()),
        Err(DenseError::Indefinite) => Err(Fault::Indefinite.into()),
        Err(DenseError::Unconverged) => Err(Fault::Unconverged.into()),
        Err(DenseError::Memory | DenseError::Stopped) => Err(reason.take().unwrap_or_else(|| {
            Error::new(ErrorKind::Limit, format!("no memory to work on a matrix, {}", inputs[0]))
        })),
    }
}

fn compute(
    routine: Routine,
    inputs: &[Spec],
    args: &[Cow<[u8]>],
    targets: &mut [&mut [u8]],
    first_row: usize,
    poll: dense::Poll,
) -> dense::Result {
    let (m, n) = (inputs[0].shape[0], inputs[0].shape[1]);
    let a = || elements::<f64>(&args[0]);
    match (routine, targets) {
        (Routine::Lu, [factors, pivots, sign]) => {
            let pivots = cast_slice_mut(pivots);
            dense::lu(&a(), cast_slice_mut(factors), pivots, poll)?;
            let exchanges = pivots.iter().filter(|&&below| below != 0).count();
            cast_slice_mut(sign)[0] = [1f64, -1.0][exchanges % 2];
            Ok(())
        }
        (Routine::Cholesky, [l]) => dense::cholesky(&a(), n, cast_slice_mut(l), poll),
        (Routine::UncheckedCholesky, [l]) => {
            let l = cast_slice_mut(l);
            match dense::cholesky(&a(), n, l, poll) {
                Err(DenseError::Indefinite) => l.fill(f64::NAN),
                outcome => outcome?,
            }
            Ok(())
        }
        (Routine::Qr(_), [q, r]) => {
            dense::qr(&a(), [m, n], cast_slice_mut(q), cast_slice_mut(r), poll)
        }
        (Routine::Eigenvalues, [w]) => dense::eigh(&a(), cast_slice_mut(w), None, poll),
        (Routine::Eigh, [w, v]) => {
            dense::eigh(&a(), cast_slice_mut(w), Some(cast_slice_mut(v)), poll)
        }
        (Routine::Eig, [re, im, v]) => {
            dense::eig(&a(), [cast_slice_mut(re), cast_slice_mut(im)], cast_slice_mut(v), poll)
        }
        (Routine::SingularValues, [s]) => dense::svd(&a(), cast_slice_mut(s), None, poll),
        (Routine::Svd(_), [u, s, v]) => {
            dense::svd(&a(), cast_slice_mut(s), Some([cast_slice_mut(u), cast_slice_mut(v)]), poll)
        }
        (Routine::Solve(system), [x]) => {
            x.copy_from_slice(&args[args.len() - 1]);
            let x = cast_slice_mut(x);
            match args {
                [_, factors, pivots, _] => dense::solve_lu(
                    &elements(factors),
                    &elements(pivots),
                    system.transposed,
                    x,
                    poll,
                ),
                _ => dense::solve_lower(&a(), n, system.transposed, x, poll),
            }
        }
        (Routine::Product(flipped) | Routine::LowerProduct(flipped), [total]) => {
            let [rows, terms] = if flipped[0] { [n, m] } else { [m, n] };
            let part = Part { first_row, is_lower: matches!(routine, Routine::LowerProduct(_)) };
            let sizes = ([rows, terms, inputs[1].size() / terms], part);
            match inputs[0].dtype.element() {
                Element::F32 => multiply(dense::product_f32, args, flipped, sizes, total, poll),
                _ => multiply(dense::product_f64, args, flipped, sizes, total, poll),
            }
        }
        _ => unreachable!("an opaque routine gets one target for each of its outputs"),
    }
}

fn multiply<T: Pod>(
    product: impl Fn([MatrixView<T>; 2], [usize; 3], Part, &mut [T], dense::Poll) -> dense::Result,
    args: &[Cow<[u8]>],
    flipped: [bool; 2],
    (sizes, part): ([usize; 3], Part),
    total: &mut [u8],
    poll: dense::Poll,
) -> dense::Result {
    let data = [0, 1].map(|k| elements::<T>(&args[k]));
    let factors = [0, 1].map(|k| MatrixView { data: &data[k], transposed: flipped[k] });
    product(factors, sizes, part, cast_slice_mut(total), poll)
}
