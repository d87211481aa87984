//! The Rust interface, against closed forms.

use arbelos::{
    Array, Backend, Dtype, ErrorKind, Extrapolation, InstructionSet, Interpolant, Interpolation,
    NewAxis, Result, Tensor, Time, callback, compile, cond, custom_jvp, grad, hess, jac, jvp, scan,
    switch, value_and_grad, vjp, vmap, while_loop,
};

#[track_caller]
fn assert_near(found: &Array, shape: &[usize], expected: &[f64]) {
    assert_eq!(found.shape(), shape);
    for (found, expected) in found.to_vec::<f64>().unwrap().iter().zip(expected) {
        assert!((found - expected).abs() <= 1e-13 * (1.0 + expected.abs()), "{found} {expected}");
    }
}

fn rosenbrock(x: &Tensor) -> Tensor {
    (100.0 * (x.at(1..) - x.at(..-1).square()).square() + (1.0 - x.at(..-1)).square()).sum()
}

#[test]
fn rosenbrock_has_its_textbook_derivatives() -> Result<()> {
    let all = compile(|[x]| {
        let [value, gradient] = value_and_grad(rosenbrock)(&x);
        [value, gradient, hess(rosenbrock)(&x)]
    });
    let [value, gradient, hessian] = all.call([[-1.2, 1.0].into()])?;
    assert_near(&value, &[], &[24.2]);
    assert_near(&gradient, &[2], &[-215.6, -88.0]);
    assert_near(&hessian, &[2, 2], &[1330.0, 480.0, 480.0, 200.0]);
    Ok(())
}

#[test]
fn products_with_a_jacobian_agree_with_the_matrix() -> Result<()> {
    let polar = |p: &Tensor| p.at(0) * Tensor::stack(&[p.at(1).cos(), p.at(1).sin()], 0);
    let all = compile(|[p, v]| [jac(polar)(&p), jvp(polar)(&p, &v), vjp(polar)(&p, &v)]);
    let [matrix, right, left] = all.call([[2.0, 0.5].into(), [1.0, 3.0].into()])?;
    let (sin, cos) = 0.5f64.sin_cos();
    assert_near(&matrix, &[2, 2], &[cos, -2.0 * sin, sin, 2.0 * cos]);
    assert_near(&right, &[2], &[cos - 6.0 * sin, sin + 6.0 * cos]);
    assert_near(&left, &[2], &[cos + 3.0 * sin, 6.0 * cos - 2.0 * sin]);
    Ok(())
}

#[test]
fn newtons_square_root_has_its_derivative_in_a_batch_on_every_back_end() -> Result<()> {
    let root = |a: &Tensor| {
        let is_off = |x: Tensor| (x.square() - a).abs().greater(1e-15 * a);
        while_loop(a.clone(), Some(99), is_off, |x| 0.5 * (&x + a / &x))
    };
    let squares: Vec<f64> = (2..1003).map(f64::from).collect();
    let slopes: Vec<f64> = squares.iter().map(|a| 0.5 / a.sqrt()).collect();
    for instructions in InstructionSet::available() {
        let f = compile(|[a]| vmap([a], |[a]| grad(root)(&a))).on(Backend::new(instructions, 2)?);
        assert_near(&f.call([squares.clone().into()])?, &[1001], &slopes);
    }
    Ok(())
}

#[test]
fn scan_returns_its_last_carry_and_its_outputs() -> Result<()> {
    let f = compile(|[xs]| {
        let (total, before): (Tensor, Tensor) =
            scan(Tensor::from(0.0), xs, |sum, x| (&sum + x, sum));
        [total, before]
    });
    let [total, before] = f.call([[1.0, 2.0, 4.0].into()])?;
    assert_near(&total, &[], &[7.0]);
    assert_near(&before, &[3], &[0.0, 1.0, 3.0]);
    Ok(())
}

#[test]
fn a_branch_not_taken_has_no_effect_on_the_gradient() -> Result<()> {
    let f = compile(|[x]| grad(|x| cond(&x.greater(0.0), || x.sqrt(), || 3.0 * x))(&x));
    assert_eq!(f.call([(-1.0).into()])?.item::<f64>()?, 3.0);
    assert_eq!(f.call([4.0.into()])?.item::<f64>()?, 0.25);
    Ok(())
}

#[test]
fn subscripts_follow_numpy_and_change_nothing_in_place() -> Result<()> {
    let f = compile(|[m, k]| {
        [m.with((0, 1..), 9.0), m.at((.., -1)), m.at((&k, NewAxis)), m.t().at(0usize), m]
    });
    let m = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let [changed, last, row, first, same] = f.call([m.into(), 1i64.into()])?;
    assert_near(&changed, &[2, 3], &[1.0, 9.0, 9.0, 4.0, 5.0, 6.0]);
    assert_near(&last, &[2], &[3.0, 6.0]);
    assert_near(&row, &[1, 3], &m[1]);
    assert_near(&first, &[2], &[1.0, 4.0]);
    assert_near(&same, &[2, 3], m.as_flattened());
    let error = f.call([m.into(), 2i64.into()]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Index);
    Ok(())
}

#[test]
fn a_literal_takes_the_type_beside_it() -> Result<()> {
    let found = compile(|[x]| 0.1 * x + 1).call([[1f32, 2.0].into()])?;
    assert_eq!((found.dtype(), found.to_vec::<f32>()?), (Dtype::F32, vec![1.1, 1.2]));
    assert_eq!(found.to_vec::<f64>().unwrap_err().kind(), ErrorKind::Type);
    Ok(())
}

#[test]
fn the_first_mistake_is_returned_with_its_line() {
    let (f, line) = (compile(|[x, y]| grad(|x| (x + &y).sin().at(7).sum())(&x)), line!());
    let error = f.call([[1.0, 2.0].into(), [1.0, 2.0, 3.0].into()]).unwrap_err();
    let message = error.to_string();
    assert!(message.contains("shapes (2,) (3,)"), "{message}");
    assert!(message.contains(&format!("interface.rs:{line}:")), "{message}");
}

#[test]
fn a_singular_matrix_is_an_error_of_the_call() -> Result<()> {
    let solve = compile(|[a]| a.solve([1.0, 2.0]));
    assert_near(&solve.call([[[0.0, 2.0], [4.0, 0.0]].into()])?, &[2], &[0.5, 0.5]);
    let error = solve.call([[[1.0, 2.0], [2.0, 4.0]].into()]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LinAlg);
    Ok(())
}

#[test]
fn a_lowered_function_refuses_other_shapes_and_is_shared_by_threads() -> Result<()> {
    let f = compile(|[x]| x.square().sum());
    let lowered = f.lower(&[[0.0; 3].into()])?;
    assert_eq!(lowered.op_count(), 5);
    assert_eq!(lowered.call([[0.0; 2].into()]).unwrap_err().kind(), ErrorKind::Signature);
    std::thread::scope(|scope| {
        for len in [2, 3, 500, 500] {
            let f = &f;
            scope.spawn(move || {
                assert_near(&f.call([vec![2.0; len].into()]).unwrap(), &[], &[4.0 * len as f64])
            });
        }
    });
    Ok(())
}

#[test]
fn sparse_derivatives_hold_the_entries_that_can_be_non_zero() -> Result<()> {
    let hessian =
        compile(|[x]| arbelos::sparse_hess(rosenbrock)(&x)).call([vec![1.0; 1000].into()])?;
    assert_eq!(hessian.values.shape(), [2998]);
    assert_eq!(hessian.values.to_vec::<f64>()?[..4], [802.0, -400.0, -400.0, 1002.0]);
    let products = arbelos::sparse_jac(|x| x.at(1..) * x.at(..-1));
    let jacobian = compile(|[x]| products(&x)).call([[2.0, 3.0, 5.0].into()])?;
    assert_eq!(jacobian.rows.to_vec::<i64>()?, [0, 0, 1, 1]);
    assert_eq!(jacobian.columns.to_vec::<i64>()?, [0, 1, 1, 2]);
    assert_near(&jacobian.values, &[4], &[3.0, 2.0, 5.0, 3.0]);
    Ok(())
}

#[test]
fn a_function_is_exported_as_c() {
    let wave = arbelos::compile(|[x]| x.sin());
    let lowered = wave.lower(&[0.5.into()]).unwrap();
    let export = |results| lowered.codegen("wave", ["angle"], results, Default::default());
    assert!(export(&["height"]).unwrap().source.contains("res->height = sinf(arg->angle);"));
    assert_eq!(export(&[]).unwrap_err().kind(), arbelos::ErrorKind::Signature);
}

#[test]
fn the_gpu_gives_the_cpus_answer_or_says_what_to_install() {
    let model = |[x]: [Tensor; 1]| x.sin() * &x;
    let expected = compile(model).call([Array::from([0.5, 2.0])]).unwrap();
    match compile(model).on_cuda().call([Array::from([0.5, 2.0])]) {
        Ok(found) => assert_eq!(found.to_vec::<f64>().unwrap(), expected.to_vec::<f64>().unwrap()),
        Err(error) => {
            assert!(std::env::var_os("EMULATOR_NVRTC").is_none(), "{error}");
            assert!(error.to_string().to_lowercase().contains("install"), "{error}");
        }
    }
}

#[test]
fn a_loop_carries_a_struct() -> Result<()> {
    arbelos::carry! { struct Euclid { pair: [Tensor; 2], steps } }
    let f = compile(|pair| {
        let next =
            |Euclid { pair: [a, b], steps }| Euclid { pair: [b.clone(), a % b], steps: steps + 1 };
        while_loop(Euclid { pair, steps: 0.into() }, None, |now| now.pair[1].greater(0), next)
    });
    let end = f.call([1071i64.into(), 462i64.into()])?;
    assert_eq!(end.iter().map(Array::item).collect::<Result<Vec<i64>>>()?, [21, 0, 3]);
    Ok(())
}

#[test]
fn switch_clamps_its_index() -> Result<()> {
    let f = compile(|[k, x]| switch(&k, &[&|| &x + 1.0, &|| &x * 2.0, &|| -&x]));
    for (k, expected) in [(-5, 4.0), (0, 4.0), (1, 6.0), (2, -3.0), (9i64, -3.0)] {
        assert_near(&f.call([k.into(), 3.0.into()])?, &[], &[expected]);
    }
    let empty = compile(|[k]| switch::<Tensor>(&k, &[]));
    assert_eq!(empty.call([0i64.into()]).unwrap_err().kind(), ErrorKind::Value);
    Ok(())
}

#[test]
fn a_callback_has_the_derivatives_of_its_rule() -> Result<()> {
    fn exp(x: &Tensor) -> Tensor {
        let outside = |[x]: [Array; 1]| Ok([x.item::<f64>()?.exp().into()]);
        let value = |x| callback([x], [(&[], Dtype::F64)], outside)[0].clone();
        custom_jvp(x.clone(), value, |x, dx| exp(&x) * dx)
    }
    let f = |x: &Tensor| exp(&(2.0 * x));
    let all = compile(|[x]| Tensor::stack(&[f(&x), grad(f)(&x), hess(f)(&x)], 0));
    assert_near(&all.call([0.5.into()])?, &[3], &[1.0, 2.0, 4.0].map(|k| k * std::f64::consts::E));
    let turned = compile(|[x]| callback([x], [(&[2, 1], Dtype::F64)], Ok));
    assert_eq!(turned.call([[[1.0, 2.0]].into()]).unwrap_err().kind(), ErrorKind::Signature);
    Ok(())
}

#[test]
fn least_squares_fits_a_line_and_a_singular_matrix_has_a_pseudo_inverse() -> Result<()> {
    let line = compile(|[a]| a.lstsq([6.0, 0.0, 0.0], 0.0));
    assert_near(&line.call([[[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]].into()])?, &[2], &[5.0, -3.0]);
    let inverse = compile(|[a]| a.pinv(1e-15)).call([[[1.0, 2.0], [2.0, 4.0]].into()])?;
    assert_near(&inverse, &[2, 2], &[0.04, 0.08, 0.08, 0.16]);
    let logs = compile(|[a]| Tensor::stack(&a.slogdet(), 0));
    assert_near(&logs.call([[[0.0, 2.0], [4.0, 0.0]].into()])?, &[2], &[-1.0, 8f64.ln()]);
    Ok(())
}

#[test]
fn moments_have_their_textbook_values() -> Result<()> {
    let all =
        compile(|[x]| [x.mean(), x.var(1.0), x.std(0.0), x.mean_along(0), x.var_along(-1, 0.0)]);
    let [mean, var, std, columns, rows] = all.call([[[2i64, 4, 4, 4], [5, 5, 7, 9]].into()])?;
    assert_near(&mean, &[], &[5.0]);
    assert_near(&var, &[], &[32.0 / 7.0]);
    assert_near(&std, &[], &[2.0]);
    assert_near(&columns, &[4], &[3.5, 4.5, 5.5, 6.5]);
    assert_near(&rows, &[2], &[0.75, 2.75]);
    Ok(())
}

#[test]
fn einsum_contracts_and_refuses_subscripts_that_do_not_fit() -> Result<()> {
    let einsum = |subscripts, count| {
        let f = compile(|[a]| Tensor::einsum(subscripts, &vec![a; count]));
        f.call([[[1.0, 2.0], [3.0, 4.0]].into()])
    };
    assert_near(&einsum("ii", 1)?, &[], &[5.0]);
    assert_near(&einsum("...i,...i", 2)?, &[2], &[5.0, 25.0]);
    assert_near(&einsum("ij,jk,kl->li", 3)?, &[2, 2], &[37.0, 81.0, 54.0, 118.0]);
    for wrong in ["i", "ij,jk", "ij->ii", "ij->k", "é"] {
        assert_eq!(einsum(wrong, 1).unwrap_err().kind(), ErrorKind::Value, "{wrong}");
    }
    Ok(())
}

#[test]
fn splines_reproduce_polynomials_of_their_degree() -> Result<()> {
    let points = [4.0, 3.5, 2.0, 1.0, 0.5, -1.0];
    let cubic = Interpolant::cubic(&[&points], points.map(|x| x * x * x - x))?;
    let f = compile(|[x]| cubic.at(&[x]));
    assert_near(&f.call([[-2.0, 1.5, 3.0].into()])?, &[3], &[-6.0, 1.875, 24.0]);
    let plane = compile(|[data]| {
        let table = Interpolant::linear(&[&[0.0, 1.0], &[0.0, 10.0]], data);
        Tensor::from(table.map(|table| table.at(&[0.5.into(), 20.0.into()])))
    });
    let found = plane.call([[[0.0, 1.0], [2.0, 3.0]].into()])?;
    assert_near(&found, &[], &[3.0]);
    let level = compile(|[x]| x.interp(&[0.0, 1.0, 3.0].into(), &[0.0, 2.0, 3.0].into()));
    assert_near(&level.call([[-1.0, 0.5, 2.0, 9.0].into()])?, &[4], &[0.0, 1.0, 2.5, 3.0]);
    assert_eq!(
        Interpolant::cubic(&[&[0.0, 1.0]], [0.0, 1.0]).unwrap_err().kind(),
        ErrorKind::Value
    );
    Ok(())
}

#[test]
fn a_table_of_vectors_holds_its_edges() -> Result<()> {
    let data = Array::from([[0.0, 5.0], [1.0, 5.0], [1.0, 5.0]]);
    let table = Interpolant::new(&[&[0.0, 1.0, 2.0]], data, Interpolation::Pchip)?
        .extrapolating(Extrapolation::Hold);
    let found = compile(|[x]| table.at(&[x])).call([[-3.0, 1.5].into()])?;
    assert_near(&found, &[2, 2], &[0.0, 5.0, 1.0, 5.0]);
    Ok(())
}

#[test]
fn the_double_integrator_has_its_transition_and_its_regulator() -> Result<()> {
    let a = || Array::from([[0.0, 1.0], [0.0, 0.0]]);
    assert_near(&compile(|[a]| a.expm()).call([a()])?, &[2, 2], &[1.0, 1.0, 0.0, 1.0]);
    let cost = compile(|[a, b]| {
        a.solve_riccati(Time::Continuous, [&b, &Tensor::eye(2), &Tensor::eye(1)], None)
    });
    let root = 3f64.sqrt();
    assert_near(&cost.call([a(), [[0.0], [1.0]].into()])?, &[2, 2], &[root, 1.0, 1.0, root]);
    assert_eq!(cost.call([a(), [[1.0], [0.0]].into()]).unwrap_err().kind(), ErrorKind::LinAlg);
    Ok(())
}
