//! Fixed steps of Runge-Kutta methods, as traced code.

use std::str::FromStr;

use arbelos_array::{Dtype, Index, TracedArray, Ufunc, matmul, scan, stack, trace};
use arbelos_ir::{Error, Result, fail};

use crate::algebra::{call, constant, flat, formula, shaped};
use crate::{Newton, root};

/// A method with a fixed step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheme {
    /// The explicit method of order 1.
    Euler,
    /// The classical explicit method of order 4.
    Rk4,
    /// Radau IIA of order 5, for stiff problems.
    Radau5,
}

impl FromStr for Scheme {
    type Err = Error;

    fn from_str(name: &str) -> Result<Scheme> {
        Ok(match name {
            "euler" => Scheme::Euler,
            "rk4" => Scheme::Rk4,
            "radau5" => Scheme::Radau5,
            _ => fail!(Value, "there is no method {name:?}; use euler, rk4 or radau5"),
        })
    }
}

type Rate<'r> = &'r dyn Fn(&TracedArray, &TracedArray) -> Result<TracedArray>;

/// `x + step × slope`, with NumPy's types.
fn moved(x: &TracedArray, step: &TracedArray, slope: &TracedArray) -> Result<TracedArray> {
    Ufunc::Add.operate(&[x, &Ufunc::Multiply.operate(&[step, slope])?])
}

fn rk4(rate: Rate, t: &TracedArray, x: &TracedArray, step: &TracedArray) -> Result<TracedArray> {
    let [one, two, six] =
        [TracedArray::float(1.0)?, TracedArray::float(2.0)?, TracedArray::float(6.0)?];
    let half = Ufunc::Divide.operate(&[step, &two])?;
    let middle = moved(t, &half, &one)?;
    let k1 = rate(t, x)?;
    let k2 = rate(&middle, &moved(x, &half, &k1)?)?;
    let k3 = rate(&middle, &moved(x, &half, &k2)?)?;
    let k4 = rate(&moved(t, step, &one)?, &moved(x, step, &k3)?)?;
    let sum = Ufunc::Add.operate(&[&moved(&moved(&k1, &two, &k2)?, &two, &k3)?, &k4])?;
    moved(x, &Ufunc::Divide.operate(&[step, &six])?, &sum)
}

fn radau5(rate: Rate, t: &TracedArray, x: &TracedArray, step: &TracedArray) -> Result<TracedArray> {
    let r = 6f64.sqrt();
    let nodes = [(4.0 - r) / 10.0, (4.0 + r) / 10.0, 1.0];
    let weights = [
        [(88.0 - 7.0 * r) / 360.0, (296.0 - 169.0 * r) / 1800.0, (-2.0 + 3.0 * r) / 225.0],
        [(296.0 + 169.0 * r) / 1800.0, (88.0 + 7.0 * r) / 360.0, (-2.0 - 3.0 * r) / 225.0],
        [(16.0 - r) / 36.0, (16.0 + r) / 36.0, 1.0 / 9.0],
    ];
    let (start, length) = (flat(x)?, step.astype(Dtype::F64)?);
    let stages = root(&start.broadcast_to(&[3, x.size()])?, Newton::default(), |stages| {
        let slope = |k: usize| {
            let stage = shaped(&stages.get(&[Index::At(k as i64)])?, x.shape())?;
            flat(&rate(&moved(t, step, &TracedArray::float(nodes[k])?)?, &stage)?)
        };
        let slopes = stack(&(0..3).map(slope).collect::<Result<Vec<_>>>()?, 0)?;
        let mixed = matmul(&shaped(&constant(weights.concat())?, &[3, 3])?, &slopes)?;
        formula([&stages, &start, &length, &mixed], |[stage, start, step, slope]| {
            stage - start - step * slope
        })
    })?;
    shaped(&stages.get(&[Index::At(2)])?, x.shape())?.astype(x.dtype())
}

/// The state after `duration`, by `count` steps from the state `x` at the time `t`.
pub fn discretize(
    scheme: Scheme,
    rate: impl FnOnce(TracedArray, TracedArray) -> Result<TracedArray>,
    [t, x, duration]: [&TracedArray; 3],
    count: usize,
) -> Result<TracedArray> {
    if count == 0 || t.size() != 1 || duration.size() != 1 {
        fail!(Value, "the time and dt must each be one number, and n_steps at least 1");
    }
    let real = |x: &TracedArray| {
        if x.dtype().is_float() {
            Ok::<_, Error>(x.clone())
        } else {
            Ok(x.astype(Dtype::F64)?.with_weak(x.is_weak()))
        }
    };
    let scalar = |x: &TracedArray| Ok::<_, Error>(real(x)?.reshape(&[])?.with_weak(x.is_weak()));
    let (t, x) = (scalar(t)?, real(x)?.with_weak(false));
    let step = Ufunc::Divide.operate(&[&scalar(duration)?, &TracedArray::float(count as f64)?])?;
    // Radau's iteration needs all the digits.
    let mut state = x.spec();
    state.dtype = if scheme == Scheme::Radau5 { Dtype::F64 } else { state.dtype };
    let traced =
        trace(&[t.spec(), state.clone()], |args| match rate(args[0].clone(), args[1].clone())? {
            slope if slope.size() == x.size() => Ok(vec![shaped(&slope, x.shape())?]),
            slope => fail!(
                Signature,
                "the right-hand side must return {} number(s), not {}",
                x.size(),
                slope.size()
            ),
        })?;
    let rate = |at: &TracedArray, x: &TracedArray| {
        call(&traced, &[&at.astype(t.dtype())?, &x.astype(state.dtype)?], &[])
    };
    let advance = |t: &TracedArray, from: &TracedArray| {
        match scheme {
            Scheme::Euler => moved(from, &step, &rate(t, from)?),
            Scheme::Rk4 => rk4(&rate, t, from, &step),
            Scheme::Radau5 => radau5(&rate, t, from, &step),
        }?
        .astype(x.dtype())
    };
    if count == 1 {
        return advance(&t, &x);
    }
    let body = |args: Vec<TracedArray>| Ok(vec![advance(&moved(&t, &step, &args[1])?, &args[0])?]);
    Ok(scan(std::slice::from_ref(&x), &[], Some(count), body)?.swap_remove(0))
}
