//! The fast Fourier transform, as Stockham's passes. Each is a map, so derivatives follow.

use std::f64::consts::FRAC_PI_2;

use arbelos_ir::{Buffer, Builder, Id, Result, Scope, StepKind, Val, Write, fail};

use crate::TracedArray;
use crate::recorder::record;

/// The most points of one butterfly, whose code grows with their square if they are a prime.
const MAX_RADIX: usize = 64;

/// A real and an imaginary part.
type Complex<'b> = [Val<'b>; 2];

/// The discrete Fourier transform of each row of a complex matrix, given as its two parts. The
/// `radices` are the factors of a row's length, one for each pass.
pub fn fourier(parts: [&TracedArray; 2], radices: &[usize]) -> Result<[TracedArray; 2]> {
    let (shape, dtype) = (parts[0].shape(), parts[0].dtype);
    let len = radices.iter().try_fold(1usize, |len, &radix| {
        len.checked_mul(radix).filter(|_| (2..=MAX_RADIX).contains(&radix))
    });
    if shape.len() != 2 || Some(shape[1]) != len {
        fail!(Value, "the radices {radices:?} do not fit {}", parts[0].spec());
    } else if !dtype.is_float() || (parts[1].shape(), parts[1].dtype) != (shape, dtype) {
        fail!(Type, "the parts of a complex array must be floats of one shape and type");
    }
    record(|cx| {
        let (mut buffers, mut done) = ([cx.buffer(parts[0])?, cx.buffer(parts[1])?], 1);
        for &radix in radices.iter().filter(|_| shape[0] > 0) {
            buffers = pass(cx, buffers, radix, [shape[0], shape[1] / done / radix, done]);
            done *= radix;
        }
        Ok(buffers.map(|buffer| cx.array_of_buffer(shape, dtype, buffer)))
    })
}

/// Each row holds `done` interleaved sequences of `radix * left` points. This splits each of them
/// into `radix` sequences of `left` points, whose transforms interleave to its own.
fn pass(b: &Builder, parts: [Id; 2], radix: usize, extents: [usize; 3]) -> [Id; 2] {
    let ([rows, left, done], element) = (extents, b.ty(parts[0]).element);
    let (scope, len) = (Scope::new(b), radix * left * done);
    let [row, point, sequence] = extents.map(|extent| match extent {
        1 => scope.index(0),
        _ => scope.val(scope.bind(b.index(extent).id)),
    });
    let mut results = parts.map(|_| scope.val(scope.bind(b.zeros(element, rows * len))));
    let (parts, start) = (parts.map(|id| b.val(id).within(&scope)), row * len as i64 + sequence);
    let read = |k: usize| start + point * done as i64 + (k * left * done) as i64;
    let points: Vec<Complex> = (0..radix).map(|k| parts.map(|part| part.load(read(k)))).collect();
    for (k, mut value) in butterfly(&points).into_iter().enumerate() {
        if k > 0 && left > 1 {
            let roots: Vec<_> = (0..left).map(|point| root(point * k, radix * left)).collect();
            let twiddle = [0, 1].map(|part| {
                let bits = roots.iter().map(|root| element.encode(root[part]));
                scope.val(scope.table(Buffer::collect(element, bits))).load(point)
            });
            value = product(value, twiddle);
        }
        let at = start + point * (radix * done) as i64 + (k * done) as i64;
        results = [0, 1].map(|part| results[part].write(Write::Put, at, value[part]));
    }
    let (axes, results) = (extents.iter().filter(|&&n| n > 1).count(), results.map(|x| x.id));
    let outputs = scope.close(StepKind::Map(axes), &results);
    [outputs[0], outputs[1]]
}

/// `exp(-2πi k / n)`. Whole quarters of a turn are taken exactly.
fn root(k: usize, n: usize) -> [f64; 2] {
    let quarters = (4 * k + n / 2) / n;
    let (sin, cos) = (FRAC_PI_2 * ((4 * k) as f64 - (quarters * n) as f64) / n as f64).sin_cos();
    [[cos, -sin], [-sin, -cos], [-cos, sin], [sin, cos]][quarters % 4]
}

fn product<'b>([a, b]: Complex<'b>, [c, d]: Complex<'b>) -> Complex<'b> {
    [a * c - b * d, a * d + b * c]
}

/// `z` times `root(k, n)`.
fn turned(z: Complex, k: usize, n: usize) -> Complex {
    match k % n {
        0 => z,
        k if 4 * k == n => [z[1], -z[0]],
        k => product(z, root(k, n).map(|part| z[0].like(part))),
    }
}

/// The transform of a few points, which is halved while their number is even.
fn butterfly<'b>(points: &[Complex<'b>]) -> Vec<Complex<'b>> {
    let (n, sum) = (points.len(), |a: Complex<'b>, b: Complex<'b>| [a[0] + b[0], a[1] + b[1]]);
    if n % 2 == 1 {
        let entry = |k: usize| (1..n).map(|j| turned(points[j], j * k, n)).fold(points[0], sum);
        return (0..n).map(entry).collect();
    }
    let [even, odd] =
        [0, 1].map(|k| butterfly(&points[k..].iter().step_by(2).copied().collect::<Vec<_>>()));
    let pairs = || (0..n / 2).map(|k| (even[k], turned(odd[k], k, n)));
    let differences = pairs().map(|(a, b)| [a[0] - b[0], a[1] - b[1]]);
    pairs().map(|(a, b)| sum(a, b)).chain(differences).collect()
}
