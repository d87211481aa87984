//! The solvers of the Rust interface, against closed forms.

use arbelos::optimize::{
    Ipopt, Newton, Problem, Quadratic, Sparsity, Status, Tolerances, fit, free, least_squares,
    minimize, root,
};
use arbelos::simulate::{Crossing, Method, Ode, Scheme, discretize};
use arbelos::{ErrorKind, Result, Tensor, compile, grad, hess, jac, vmap};

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64]) {
    assert_eq!(found.len(), expected.len());
    assert!(
        found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6),
        "{found:?} {expected:?}"
    );
}

#[test]
fn hock_schittkowski_71_is_solved_warm_started_and_stopped() -> Result<()> {
    let problem = Problem::new(
        &[1.0, 5.0, 5.0, 1.0],
        [],
        |x, []| x.at(0) * x.at(3) * x.at(..3).sum() + x.at(2),
        |x, []| Tensor::stack(&[x.product(), x.square().sum()], 0),
    )?;
    let request = || {
        problem
            .request()
            .bounds(&[1.0], &[5.0])
            .constraint_bounds(&[25.0, 40.0], &[f64::INFINITY, 40.0])
    };
    let solver = Ipopt::embedded().option("tol", 1e-9)?;
    let cold = request().solve(&solver)?;
    assert_near(&cold.x, &[1.0, 4.7429996, 3.8211500, 1.3794083]);
    assert!(request().warm_start(&cold).solve(&solver)?.iterations < cold.iterations);
    let stopped = request().monitor(|now| Ok(now.iteration < 2)).solve(&solver)?;
    assert_eq!((stopped.status, stopped.iterations), (Status::STOPPED, 2));
    assert_eq!(
        request().bounds(&[2.0], &[1.0]).solve(&solver).unwrap_err().kind(),
        ErrorKind::Value
    );
    assert!(solver.option("toll", 1.0).is_err());
    Ok(())
}

#[test]
fn the_largest_box_has_its_constraints_in_their_shapes_whatever_the_sparsity() -> Result<()> {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("problem cache");
    let _ = std::fs::remove_dir_all(&folder);
    let build = |jacobian: Sparsity| {
        Problem::builder(&[1.0; 3], [6.0.into()])
            .maximize(|x, _| x.product())
            .constraint(|x, [total]| x.sum() - total, &[0.0], &[0.0])
            .constraint(|x, _| x.at(..2), &[0.0], &[1.0, 9.0])
            .sparsity(jacobian, Sparsity::Dense)
            .cache(&folder)
            .build()
    };
    let entries = vec![(0, 0), (0, 1), (0, 2), (1, 0), (2, 1)];
    for (jacobian, count, is_cached) in [
        (Sparsity::Detected, 5, false),
        (Sparsity::Dense, 9, false),
        (Sparsity::Entries(entries.clone()), 5, false),
        (Sparsity::Dense, 9, true),
    ] {
        let problem = build(jacobian)?;
        let (end, built) = (problem.request().solve(&Ipopt::embedded())?, problem.statistics());
        assert_eq!((end.status, built.jacobian_entries), (Status::SOLVED, count));
        assert_eq!(built.is_cached, is_cached);
        assert_near(&[end.objective, end.x[0], end.x[1]], &[6.25, 1.0, 2.5]);
        let multipliers = problem.by_constraint(&end.lam_g)?;
        assert_eq!([multipliers[0].shape(), multipliers[1].shape()], [&[][..], &[2]]);
        assert_near(&multipliers[1].to_vec()?, &[-3.75, 0.0]);
    }
    let lacking = build(Sparsity::Entries(entries[1..].to_vec()))?;
    assert_eq!(lacking.request().solve(&Ipopt::embedded()).unwrap_err().kind(), ErrorKind::Value);
    Ok(())
}

#[test]
fn a_projection_is_a_step_with_its_derivative() -> Result<()> {
    let nearest = |p: &Tensor| {
        let (distance, sum) = (|x: &Tensor| (x - p).square().sum(), Tensor::sum);
        minimize(&Quadratic::default(), p, (distance, free()), (sum, [1.0.into(), 1.0.into()]))
    };
    let [x, slope] = compile(|[p]| [nearest(&p), jac(nearest)(&p)]).call([[3.0, 1.0].into()])?;
    assert_near(&x.to_vec()?, &[1.5, -0.5]);
    assert_near(&slope.to_vec()?, &[0.5, -0.5, -0.5, 0.5]);
    Ok(())
}

#[test]
fn a_fit_is_the_mean_and_a_root_the_cube_root() -> Result<()> {
    assert_near(
        &fit(Tolerances::default(), &[0.0], None, |x| x.exp() - [1.0, 3.0])?.x,
        &[2f64.ln()],
    );
    let mean = |data: &Tensor| {
        least_squares(Tolerances::default(), &[0.0].into(), free(), |x| x - data).sum()
    };
    assert_near(
        &compile(|[data]| grad(mean)(&data)).call([[1.0, 3.0].into()])?.to_vec()?,
        &[0.5, 0.5],
    );
    let cube_root = |a: &Tensor| root(Newton::default(), &1.0.into(), |x| x * x * x - a);
    let bends =
        compile(|[all]| vmap([all], |[a]| hess(cube_root)(&a))).call([[1.0, 8.0].into()])?;
    assert_near(&bends.to_vec()?, &[-2.0 / 9.0, -2.0 / 9.0 / 32.0]);
    Ok(())
}

#[test]
fn a_run_finds_a_corner_and_tells_when_it_stopped() -> Result<()> {
    let found =
        compile(|[x]| {
            let ode = Ode::new(|t, _| (t - 1.0).abs()).method(Method::Tsit45);
            let (end, times) = ode
                .stop_when(Crossing::Rising, |_, x| x - 1.0)
                .solve_with_event_times([0.0, 9.0], x, 1);
            Tensor::stack(&[end, times.at(0).at(0)], 0)
        });
    assert_near(&found.call([0.0.into()])?.to_vec()?, &[1.0, 2.0]);
    Ok(())
}

#[test]
fn equations_have_their_closed_forms_or_fail() -> Result<()> {
    let decay = || Ode::new(|_, x| -x).tolerances(1e-11, 1e-9);
    let found = compile(|[x]| {
        let step = discretize(Scheme::Radau5, |_, x| -x, [&0.0.into(), &x, &1.0.into()], 20);
        let ends = [
            decay().method(Method::Tsit45).sample([0.0, 0.5, 1.0], &x).at(1),
            decay().mass(2.0).solve([0.0, 1.0], &x),
            decay().stop_when(Crossing::Falling, |_, x| x - 0.5).solve([0.0, 1.0], &x),
            decay()
                .reset_when(Crossing::Either, |t, _| t - 0.5, |_, x| 2.0 * x)
                .solve([0.0, 1.0], &x),
            step,
        ];
        Tensor::stack(&ends, 0)
    });
    let (half, whole) = ((-0.5f64).exp(), (-1f64).exp());
    assert_near(&found.call([1.0.into()])?.to_vec()?, &[half, half, 0.5, 2.0 * whole, whole]);
    let blow_up = compile(|[x]| Ode::new(|_, x| x.square()).solve([0.0, 2.0], x));
    assert_eq!(blow_up.call([1.0.into()]).unwrap_err().kind(), ErrorKind::Solver);
    Ok(())
}

#[test]
fn a_regulator_has_riccatis_gain_and_a_bound_that_cannot_be_met_is_blamed() -> Result<()> {
    use arbelos::control::{Bounds, ControlProblem, Culprit, Start};
    let solve = |x0: &Tensor, limit: f64| {
        let problem = ControlProblem::builder(40, [1, 1], |_, x, u, _| x + u)
            .cost(|_, x, u, _| x.square() + u.square())
            .build()?
            .control_bounds(-1.0, 1.0)
            .state_bounds(Bounds::new(-limit, limit));
        problem.step(&problem.guess(0.0, 0.0, 0.0), &Start::Fixed(x0.clone()))
    };
    let gain = compile(|[x0]| jac(|x0| solve(x0, 9.0).map(|end| end.u.at(0)).into())(&x0));
    assert_near(&gain.call([0.5.into()])?.to_vec()?, &[(1.0 - 5f64.sqrt()) / 2.0]);

    let blame = compile(|[x0]| {
        Tensor::from(
            solve(&x0, 1.0).map(|end| Tensor::stack(&[end.status, end.stage, end.culprit], 0)),
        )
    });
    let expected = [Status::INFEASIBLE.code().into(), 1, Culprit::StateBounds as i64];
    assert_eq!(blame.call([2.5.into()])?.to_vec::<i64>()?, expected);
    Ok(())
}
