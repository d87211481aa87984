//! The array layer's contractions, moments, selections, transforms and look-ups, to which Python gives NumPy's signatures.

use arbelos_array::tensor::{Tensor, tensors};
use arbelos_array::{Interpolant, Sample, linalg};
use pyo3::prelude::*;

use crate::errors::Outcome;
use crate::ndarray::{Vector, vector};
use crate::operand::{Operand, arrays};
use crate::traced::Tracer;
use crate::{Object, functions};

/// The axes, whether they stay, and any mask.
type Elements = (Vec<isize>, bool, Option<Operand>);

fn tensor(operand: Operand) -> Tensor {
    operand.0.into()
}

fn made(result: impl Into<Tensor>) -> Outcome<Tracer> {
    Ok(Tracer::value(result.into().into_array()?))
}

fn sample((axes, keepdims, mask): Elements) -> Sample {
    Sample { axes, keepdims, mask: mask.map(tensor) }
}

functions! {
    einsum(subscripts: &str, operands: Vec<Operand>) -> Tracer =
        made(Tensor::einsum(subscripts, &tensors(&arrays(operands))))?;
    mean(x: Operand, over: Elements) -> Tracer = made(sample(over).mean(&tensor(x)))?;
    var(x: Operand, over: Elements, ddof: Operand) -> Tracer =
        made(sample(over).var(&tensor(x), &tensor(ddof)))?;
    deviation(x: Operand, over: Elements, ddof: Operand) -> Tracer =
        made(sample(over).std(&tensor(x), &tensor(ddof)))?;
    order_statistics(x: Operand, ranks: Vec<usize>, axis: isize) -> Tracer =
        made(x.0.order_statistics(&ranks, axis)?)?;
    is_in(x: Operand, table: Operand) -> Tracer = made(x.0.is_in(&table.0)?)?;
    fourier(real: Operand, imag: Operand, radices: Vec<usize>) -> [Tracer; 2] =
        arbelos_array::fourier([&real.0, &imag.0], &radices)?.map(Tracer::value);
    search_sorted(table: Operand, values: Operand, is_right: bool) -> Tracer =
        made(tensor(table).search_sorted(&tensor(values), is_right))?;
    interp(x: Operand, xp: Operand, fp: Operand, beyond: [Option<Operand>; 2]) -> Tracer =
        made(tensor(x).interp_within(&tensor(xp), &tensor(fp), beyond.map(|end| end.map(tensor))))?;
    rotation(f: Operand) -> Tracer = made(linalg::rotation(&tensor(f)))?;
}

/// The elements, and the positions that they came from.
#[pyfunction]
pub(crate) fn partition(x: Operand, rank: usize, axis: isize) -> Outcome<(Tracer, Tracer)> {
    let (values, order) = x.0.partition(rank, axis)?;
    Ok((Tracer::value(values), Tracer::value(order)))
}

/// The knots of each axis, and the coefficients.
#[pyfunction]
pub(crate) fn fit_spline(
    py: Python<'_>,
    grid: Vec<Vector>,
    data: Operand,
    is_cubic: bool,
) -> Outcome<(Vec<Object<'_>>, Tracer)> {
    let grid: Vec<&[f64]> = grid.iter().map(|points| &points.0[..]).collect();
    let fit = if is_cubic { Interpolant::cubic } else { Interpolant::linear };
    let Interpolant { knots, coefficients } = fit(&grid, data.0)?;
    Ok((knots.into_iter().map(|own| vector(py, own)).collect(), made(coefficients)?))
}

#[pyfunction]
pub(crate) fn spline_at(knots: Vec<Vector>, table: Operand, at: Vec<Operand>) -> Outcome<Tracer> {
    let knots = knots.into_iter().map(|own| own.0).collect();
    made(Interpolant { knots, coefficients: tensor(table) }.at(&tensors(&arrays(at))))
}
