//! The array layer's contractions, moments, selections, transforms and look-ups, to which Python gives NumPy's signatures.

use arbelos_array::tensor::{Tensor, tensors};
use arbelos_array::{Extrapolation, Interpolant, Interpolation, Sample, linalg};
use pyo3::prelude::*;

use crate::errors::{Outcome, raise};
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

fn method(name: &str) -> Outcome<Interpolation> {
    Ok(match name {
        "hold" => Interpolation::Hold,
        "nearest" => Interpolation::Nearest,
        "linear" => Interpolation::Linear,
        "pchip" => Interpolation::Pchip,
        "bspline" => Interpolation::Cubic,
        _ => raise!(Value, "there is no method of interpolation {name:?}"),
    })
}

/// The rising points of each axis, and the coefficients.
#[pyfunction]
pub(crate) fn fit_table<'py>(
    py: Python<'py>,
    grid: Vec<Vector>,
    data: Operand,
    kind: &str,
) -> Outcome<(Vec<Object<'py>>, Tracer)> {
    let grid: Vec<&[f64]> = grid.iter().map(|points| &points.0[..]).collect();
    let Interpolant { grid, coefficients, .. } = Interpolant::new(&grid, data.0, method(kind)?)?;
    Ok((grid.into_iter().map(|own| vector(py, own)).collect(), made(coefficients)?))
}

#[pyfunction]
pub(crate) fn table_at(
    grid: Vec<Vector>,
    table: Operand,
    kind: &str,
    beyond: &str,
    at: Vec<Operand>,
) -> Outcome<Tracer> {
    let extrapolation = match beyond {
        "extend" => Extrapolation::Extend,
        "linear" => Extrapolation::Linear,
        "hold" => Extrapolation::Hold,
        "nan" => Extrapolation::Nan,
        "raise" => Extrapolation::Raise,
        _ => raise!(Value, "there is no extrapolation {beyond:?}"),
    };
    let (grid, coefficients) = (grid.into_iter().map(|own| own.0).collect(), tensor(table));
    let table = Interpolant { grid, coefficients, method: method(kind)?, extrapolation };
    made(table.at(&tensors(&arrays(at))))
}

#[pyfunction]
pub(crate) fn monotone_slopes(secants: Operand, widths: Operand) -> Outcome<Tracer> {
    made(arbelos_array::monotone_slopes(&tensor(secants), &tensor(widths)))
}
