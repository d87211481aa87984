//! Fixed steps of Runge-Kutta methods, as traced code.

use std::str::FromStr;

use arbelos_array::tensor::{Tensor, trace, unwrap, wrap};
use arbelos_array::{Dtype, TracedArray, scan};
use arbelos_ir::{Error, Result, fail};

use crate::algebra::{call, flat};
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

type Rate<'r> = &'r dyn Fn(&Tensor, &Tensor) -> Tensor;

fn rk4(rate: Rate, t: &Tensor, x: &Tensor, step: &Tensor) -> Tensor {
    let half = &(step / 2.0);
    let k1 = rate(t, x);
    let k2 = rate(&(t + half), &(x + half * &k1));
    let k3 = rate(&(t + half), &(x + half * &k2));
    let k4 = rate(&(t + step), &(x + step * &k3));
    x + step / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4)
}

fn radau5(rate: Rate, t: &Tensor, x: &Tensor, step: &Tensor) -> Result<Tensor> {
    let r = 6f64.sqrt();
    let nodes = [(4.0 - r) / 10.0, (4.0 + r) / 10.0, 1.0];
    let weights = [
        [(88.0 - 7.0 * r) / 360.0, (296.0 - 169.0 * r) / 1800.0, (-2.0 + 3.0 * r) / 225.0],
        [(296.0 + 169.0 * r) / 1800.0, (88.0 + 7.0 * r) / 360.0, (-2.0 - 3.0 * r) / 225.0],
        [(16.0 - r) / 36.0, (16.0 + r) / 36.0, 1.0 / 9.0],
    ];
    let (start, shape) = (flat(x), x.shape()?);
    let stages = root(Newton::default(), &start.broadcast_to(&[3, x.size()?]), |stages| {
        let slope = |k: usize| flat(&rate(&(t + step * nodes[k]), &stages.at(k).with_shape(shape)));
        let weights = Tensor::from(weights.concat()).reshape(&[3, 3]);
        stages - &start - step * weights.times(Tensor::stack(&[0, 1, 2].map(slope), 0))
    })?;
    Ok(stages.at(-1).with_shape(shape))
}

/// The state after `duration`, by `count` steps from the state `x` at the time `t`.
pub fn discretize(
    scheme: Scheme,
    rate: impl FnOnce(&Tensor, &Tensor) -> Tensor,
    [t, x, duration]: [&Tensor; 3],
    count: usize,
) -> Result<Tensor> {
    if count == 0 || t.size()? != 1 || duration.size()? != 1 {
        fail!(Value, "the time and dt must each be one number, and n_steps at least 1");
    }
    let real =
        |x: &TracedArray| x.astype(if x.dtype().is_float() { x.dtype() } else { Dtype::F64 });
    let scalar = |x: &TracedArray| Ok(real(x)?.reshape(&[])?.with_weak(x.is_weak()));
    let (t, x, step) = (t.then(scalar), x.then(real), duration.then(scalar) / count as f64);
    let (time, given) = (t.array()?.spec(), x.array()?.spec());
    // Radau's iteration needs all the digits.
    let mut state = given.clone();
    state.dtype = if scheme == Scheme::Radau5 { Dtype::F64 } else { state.dtype };
    let traced = trace(&[time.clone(), state.clone()], |args| {
        let slope = rate(&args[0], &args[1]);
        match (state.size(), slope.size()?) {
            (n, found) if found == n => Ok(slope.with_shape(&state.shape)),
            (n, found) => {
                fail!(Signature, "the right-hand side must return {n} number(s), not {found}")
            }
        }
    })?;
    let rate =
        |t: &Tensor, x: &Tensor| call(&traced, &[&t.cast(time.dtype), &x.cast(state.dtype)], &[]);
    let advance = |t: &Tensor, x: &Tensor| {
        match scheme {
            Scheme::Euler => x + &step * rate(t, x),
            Scheme::Rk4 => rk4(&rate, t, x, &step),
            Scheme::Radau5 => radau5(&rate, t, x, &step).into(),
        }
        .cast(given.dtype)
    };
    if count == 1 {
        return Ok(advance(&t, &x));
    }
    let body = |args: Vec<TracedArray>| {
        let [x, k]: [Tensor; 2] = wrap(Ok(args));
        unwrap(&[advance(&(&t + &step * k), &x)])
    };
    Ok(wrap(scan(&unwrap(&[x])?, &[], Some(count), body)))
}
