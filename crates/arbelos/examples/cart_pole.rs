//! Balances a pole on a cart: linearise, design a regulator, and try it from 10,000 starts.
//!
//! Run with `cargo run --release --example cart_pole`.

use arbelos::{Array, Result, Tensor, compile, jac, scan, vmap};

const DT: f64 = 0.02;

/// The state is the cart's position, the pole's angle from upright, and their rates.
fn dynamics(x: &Tensor, force: &Tensor) -> Tensor {
    let (cart, pole, length, gravity) = (1.0, 0.2, 0.5, 9.81);
    let (sin, cos, spin) = (x.at(1).sin(), x.at(1).cos(), x.at(3));
    let push = force.at(0) + pole * &sin * (length * spin.square() - gravity * &cos);
    let acceleration = push / (cart + pole * sin.square());
    let swing = (gravity * sin - cos * &acceleration) / length;
    Tensor::stack(&[x.at(2), spin, acceleration, swing], 0)
}

fn step(x: &Tensor, force: &Tensor) -> Tensor {
    let k1 = dynamics(x, force);
    let k2 = dynamics(&(x + DT / 2.0 * &k1), force);
    let k3 = dynamics(&(x + DT / 2.0 * &k2), force);
    let k4 = dynamics(&(x + DT * &k3), force);
    x + DT / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4)
}

/// The LQR gain at the upright state, by iterating the Riccati equation.
fn regulator(effort: &Tensor) -> Tensor {
    let (rest, idle) = (Tensor::zeros(&[4]), Tensor::zeros(&[1]));
    let (a, b) = (jac(|x| step(x, &idle))(&rest), jac(|u| step(&rest, u))(&idle));
    let (_, gains): (Tensor, Tensor) = scan(Tensor::eye(4), Tensor::arange(1000), |cost, _| {
        let weighted = b.t().matmul(&cost);
        let gain = (effort + weighted.matmul(&b)).solve(weighted.matmul(&a));
        (Tensor::eye(4) + a.t().matmul(cost).matmul(&a - b.matmul(&gain)), gain)
    });
    gains.at(-1)
}

fn main() -> Result<()> {
    let trial = compile(|[starts, effort]| {
        let gain = regulator(&effort);
        let ends = vmap([starts], |[start]| {
            let control = |x: Tensor, _| (step(&x, &-gain.matmul(&x).clamp(-20.0, 20.0)), []);
            scan(start, Tensor::arange(750), control).0
        });
        [gain, ends.abs().max()]
    });
    let count = 10_000;
    let tilt = |k: usize| 0.8 * (k as f64 / count as f64 - 0.5);
    let starts: Vec<f64> = (0..count).flat_map(|k| [0.0, tilt(k), 0.0, 0.0]).collect();

    let [gain, worst] = trial.call([Array::new(&[count, 4], &starts)?, 0.1.into()])?;
    let worst: f64 = worst.item()?;
    println!("gain: {:.2?}", gain.to_vec::<f64>()?);
    println!("largest state after 15 s, over {count} starts: {worst:.1e}");
    assert!(worst < 1e-4, "the regulator must balance the pole");
    Ok(())
}
