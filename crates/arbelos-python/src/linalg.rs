//! The array layer's linear algebra, under `arbelos._numpy.linalg`.

use arbelos_array::linalg::general::{self, Time};
use arbelos_array::{TracedArray, linalg};

use crate::functions;
use crate::operand::Operand;
use crate::traced::Tracer;

fn several<const N: usize>(results: impl Into<[TracedArray; N]>) -> [Tracer; N] {
    results.into().map(Tracer::value)
}

fn time(is_discrete: bool) -> Time {
    if is_discrete { Time::Discrete } else { Time::Continuous }
}

functions! {
    expm(a: Operand) -> Tracer = Tracer::value(general::expm(&a.0)?);
    eig(real: Operand, imag: Option<Operand>) -> [Tracer; 4] =
        several(general::eig(&real.0, imag.as_ref().map(|imag| &imag.0))?);
    eigvals(real: Operand, imag: Option<Operand>) -> [Tracer; 2] =
        several(general::eigvals(&real.0, imag.as_ref().map(|imag| &imag.0))?);
    solve_lyapunov(a: Operand, q: Operand, is_discrete: bool) -> Tracer =
        Tracer::value(general::solve_lyapunov(time(is_discrete), &a.0, &q.0)?);
    solve_riccati(matrices: [Operand; 5], is_discrete: bool, must_exist: bool) -> Tracer =
        Tracer::value(general::solve_riccati(
            time(is_discrete),
            matrices.each_ref().map(|x| &x.0),
            must_exist,
        )?);
    lu_factor(a: Operand) -> [Tracer; 2] = several(general::lu_factor(&a.0)?);
    lu_solve(lu: Operand, pivots: Operand, b: Operand, is_transposed: bool) -> Tracer =
        Tracer::value(general::lu_solve([&lu.0, &pivots.0, &b.0], is_transposed)?);
    solve_triangular(a: Operand, b: Operand, is_lower: bool) -> Tracer =
        Tracer::value(general::solve_triangular(&a.0, &b.0, is_lower)?);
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
