//! The array layer's linear algebra, under `arbelos._numpy.linalg`.

use arbelos_array::{TracedArray, linalg};

use crate::functions;
use crate::operand::Operand;
use crate::traced::Tracer;

fn several<const N: usize>(results: impl Into<[TracedArray; N]>) -> [Tracer; N] {
    results.into().map(Tracer::value)
}

functions! {
    solve(a: Operand, b: Operand) -> Tracer = Tracer::value(linalg::solve(&a.0, &b.0)?);
    inv(a: Operand) -> Tracer = Tracer::value(linalg::inv(&a.0)?);
    det(a: Operand) -> Tracer = Tracer::value(linalg::det(&a.0)?);
    slogdet(a: Operand) -> [Tracer; 2] = several(linalg::slogdet(&a.0)?);
    cholesky(a: Operand) -> Tracer = Tracer::value(linalg::cholesky(&a.0)?);
    try_cholesky(a: Operand) -> [Tracer; 2] = several(linalg::try_cholesky(&a.0)?);
    qr(a: Operand, complete: bool) -> [Tracer; 2] = several(linalg::qr(&a.0, complete)?);
    eigh(a: Operand) -> [Tracer; 2] = several(linalg::eigh(&a.0)?);
    eigvalsh(a: Operand) -> Tracer = Tracer::value(linalg::eigvalsh(&a.0)?);
    svd(a: Operand, full_matrices: bool) -> [Tracer; 3] =
        several(linalg::svd(&a.0, full_matrices)?);
    svdvals(a: Operand) -> Tracer = Tracer::value(linalg::svdvals(&a.0)?);
    pinv(a: Operand, rcond: f64) -> Tracer = Tracer::value(linalg::pinv(&a.0, rcond)?);
    lstsq(a: Operand, b: Operand, rcond: f64) -> [Tracer; 3] =
        several(linalg::lstsq(&a.0, &b.0, rcond)?);
    norm(x: Operand, axes: Vec<isize>, keepdims: bool) -> Tracer =
        Tracer::value(linalg::norm(&x.0, &axes, keepdims)?);
}
