//! Scenes from Rust, on every instruction set and several thread counts.

use arbelos::mesh::{Attribute, Method, Projection, Scene, SolveOptions};
use arbelos::{Array, Backend, ErrorKind, InstructionSet, Result};

/// A wavy sheet of springs, numbered at random, with a sum, a shared unknown and dynamic pairs.
/// Returns the bits of its energy, its gradient, its Hessian and its steps.
fn sheet(backend: Backend, side: usize) -> Result<Vec<u64>> {
    let (scene, count) = (Scene::on(backend)?, side * side);
    let number = |k: usize| (k % count * 7919 % count) as i64;
    let mut start = vec![0.0; 3 * count];
    for k in 0..count {
        let place = [(k / side) as f64, (k % side) as f64, (k as f64).sin()];
        start[3 * number(k) as usize..][..3].copy_from_slice(&place);
    }
    let vertices = scene.primitive("vertices", count)?;
    let x = vertices.attribute("x", Array::new(&[count, 3], &start)?)?;
    let length = scene.attribute("length", 1.5)?;
    scene.add_energy(&(x.square().sum() + length.square()), Projection::Abs)?;

    let corners: Vec<i64> = (0..count).flat_map(|k| [k, k + 1, k + side].map(number)).collect();
    let faces = scene.primitive("faces", count)?;
    let face = faces.connect(&vertices, Array::new(&[count, 3], &corners)?)?.join(&x);
    let (u, v) = (face.at(1) - face.at(0), face.at(2) - face.at(0));
    scene.add_energy(&(u.norm() * v.norm() - 2.0).square().ln_1p(), Projection::Abs)?;

    let offsets: Vec<i64> = (0..=count as i64).map(|k| 3 * k - k % 2).collect();
    let near = faces.connect_ragged(&vertices, &corners, &offsets)?;
    scene.add_energy(&near.mean(&x.sin()).square().sum(), Projection::Clamp)?;

    let pairs = scene
        .dynamic_primitive("pairs", 0)?
        .connect(&vertices, Array::new::<i64>(&[0, 2], &[])?)?;
    let pair = pairs.join(&x);
    scene.add_energy(&((pair.at(0) - pair.at(1)).norm() - &length).square(), Projection::Clamp)?;
    pairs.update(Array::new(&[count, 2], &corners[..2 * count])?)?;

    let mut newton = scene.minimizer(&[&x, &length])?;
    let mut all = [vec![newton.energy()?], newton.hessian()?.values].concat();
    let mut direct = SolveOptions::default();
    direct.method = Method::Cholesky;
    for arrays in [newton.gradient()?, newton.solve(Default::default())?, newton.solve(direct)?] {
        all.extend(arrays[0].to_vec::<f64>()?);
    }
    Ok(all.into_iter().map(f64::to_bits).collect())
}

#[test]
fn results_are_the_same_to_the_bit_for_any_thread_count() -> Result<()> {
    let best = Backend::from_environment()?.instructions();
    let expected = sheet(Backend::new(best, 1)?, 70)?;
    for threads in [2, 3, 8] {
        assert!(sheet(Backend::new(best, threads)?, 70)? == expected, "{threads} threads");
    }
    Ok(())
}

#[test]
fn machine_code_gives_the_interpreters_bits() -> Result<()> {
    let expected = sheet(Backend::new(InstructionSet::Interpreter, 1)?, 6)?;
    for instructions in InstructionSet::available() {
        assert!(sheet(Backend::new(instructions, 1)?, 6)? == expected, "{instructions:?}");
    }
    Ok(())
}

#[test]
fn a_union_follows_its_parts_values() -> Result<()> {
    let scene = Scene::new()?;
    let x = scene.primitive("a", 2)?.attribute("x", [1.0, 2.0])?;
    let y = scene.primitive("b", 1)?.attribute("y", [3.0])?;
    let both = scene.union("both", &[&x, &y.square()])?;
    y.assign([4.0])?;
    assert_eq!(both.compute()?.to_vec::<f64>()?, [1.0, 2.0, 16.0]);
    assert_eq!(both.primitive()?.map(|primitive| primitive.count()), Some(3));
    let mixed = scene.add_energy(&(&x * &y), Projection::Abs);
    assert_eq!(mixed.err().map(|error| error.kind()), Some(ErrorKind::Signature));
    Ok(())
}

#[test]
fn a_ragged_energy_in_one_target_has_its_closed_form() -> Result<()> {
    for scene in [Some(Scene::new()?), Scene::on_cuda().ok()].into_iter().flatten() {
        let points = scene.primitive("points", 2)?;
        let groups = scene.dynamic_primitive("groups", 1)?;
        let x = points.attribute("x", [1.0, 2.0])?;
        let weight = scene.attribute("weight", 3.0)?;
        let members = groups.connect_ragged(&points, &[0], &[0, 1])?;
        let energy = members.sum(&x.square()) * &weight;
        scene.add_energy_in(&energy, Projection::None, &[&x])?;
        members.update_ragged(&[0, 1, 1], &[0, 3])?;

        // The energy is now 3 (x₀² + 2 x₁²).
        let slopes = scene.minimizer(&[&x, &weight])?.gradient()?;
        assert_eq!(slopes[0].to_vec::<f64>()?, [6.0, 24.0]);
        assert_eq!(slopes[1].to_vec::<f64>()?, [0.0]);
        let step = scene.minimizer(&[&x])?.solve_for(&[[6.0, 6.0].into()], Default::default())?;
        let step = step[0].to_vec::<f64>()?;
        assert!((step[0] - 1.0).abs() + (step[1] - 0.5).abs() < 1e-9, "{step:?}");
    }
    Ok(())
}
