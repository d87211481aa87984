"""Collocation against problems whose solutions are known in closed form."""

import dataclasses

import arbelos as ab
import everywhere
import numpy as np
import pytest
from arbelos.experimental import coco
from everywhere import close

MESH = coco.RadauFiniteElements([3, 4], [0.2])


def pushed(boundary, path=(), cost=lambda x0, t0, xf, tf, q, p: q, **changes):
    """A unit mass, with half the square of its force as the integrand."""
    parts = {"ode": lambda t, x, u, p: [x[1], u[0]], "quad": lambda t, x, u, p: u**2 / 2} | changes
    return coco.OptimalControlProblem(
        2, 1, cost=cost, boundary_constraints=boundary, path_constraints=path, **parts
    )


def ends(first, last, *duration):
    fixed = coco.start_time(0), coco.initial_condition(first), coco.final_condition(last)
    return [*fixed, *map(coco.end_time, duration)]


def test_a_mesh_integrates_and_differentiates_polynomials_exactly():
    nodes = MESH.nodes
    close(MESH.weights @ nodes[:-1] ** 4, 0.4)
    close(MESH.diff_matrix @ nodes**3, 3 * nodes[:-1] ** 2)
    close(MESH.local_to_global(1), 0.6 + 0.4 * MESH.elements[1].nodes)
    nodes = coco.gauss_lobatto(60)[0]
    poly = coco.LagrangePolynomial(nodes)
    close(poly.diff_matrix @ np.sin(nodes), np.cos(nodes))
    close(poly.interpolate(np.c_[np.sin(nodes), nodes], [0.3, 1]), [np.sin(0.3), 0.3, np.sin(1), 1])
    close(ab.grad(lambda x: poly.interpolate(np.exp(nodes), x))(1.0), np.e)


@pytest.mark.parametrize("mesh", [MESH, coco.RadauInterval(3), coco.RadauFiniteElements([3] * 200)])
def test_the_least_effort_from_rest_to_rest_is_a_cubic(mesh):
    found = pushed(ends([0, 0], [1, 0], 1)).solve(mesh, options={"ipopt.print_level": 0})
    t = np.linspace(0, 1, 9)
    close(found.x(t), np.c_[3 * t**2 - 2 * t**3, 6 * t - 6 * t**2], 1e-7)
    close((found.u(t), found.u(0.25), found.x(7.0)), (6 - 12 * t, 3, 1, 0), 1e-6)
    assert found.xp.shape == (mesh.n_nodes + 1, 2) and found.up.shape == (mesh.n_nodes, 1)


def test_the_least_time_is_bang_bang():
    problem = pushed(ends([0, 0], [1, 0]), [coco.control_bounds(-1, 1)], lambda *args: args[3])
    found = problem.solve(coco.RadauFiniteElements([3, 3]), (0, 3), lambda t: [t / 3, 0.3])
    close((found.tf, found.up), (2, 1, 1, 1, -1, -1, -1), 1e-6)


def test_bryson_and_denhams_path_rests_on_its_bound():
    problem = pushed(ends([0, 1], [0, -1], 1), [coco.state_bounds(-np.inf, [1 / 9, np.inf])])
    mesh = coco.RadauFiniteElements([4, 4, 4], [-1 / 3, 1 / 3])
    close(problem.build_objective(mesh)(problem.solve(mesh).dvs), 4, 1e-3)


def test_bounds_hold_for_the_final_state_and_for_the_parameters():
    boundary = coco.start_time(0), coco.end_time(1), coco.initial_condition([0, 0])
    problem = pushed(
        [*boundary, coco.parameter_bounds([1], [2])],
        [coco.state_bounds(-9, [0.5, 9])],
        lambda x0, t0, xf, tf, q, p: q - 9 * xf[0] + p[0],
        np=1,
    )
    found = problem.solve(MESH)
    close((found.xp[-1, 0], found.p), (0.5, 1), 1e-6)


def test_stages_follow_each_other_in_time():
    start, first, last, stop = ends([0, 0], [1, 0], 1)
    halfway = coco.Constraint(lambda ends: ends.xf[0] - 0.104, 1)
    link = coco.Constraint(lambda ends: ends[0].xf - ends[1].x0, 2)
    stages = [pushed([start, first, halfway]), pushed([last, stop])]
    problem = coco.MultiStageOptimalControlProblem(stages, [link])
    early, late = problem.solve([MESH, MESH], [0, 0.3, 1], lambda t: [t, 1])
    close((early.tf, late.t0, late.u(0.75)), (0.2, 0.2, -3), 1e-6)


def test_refinement_converges_on_a_boundary_layer():
    problem = coco.OptimalControlProblem(
        *(1, 1, lambda t, x, u, p: u - x, lambda t, x, u, p: x**2 + u**2, lambda *args: args[4]),
        boundary_constraints=ends([1], [0], 60),
    )
    mesh, guesses = coco.RadauInterval(6), ()
    for _ in range(9):
        found = problem.solve(mesh, (0, 60), *guesses)
        residuals, guesses = coco.midpoint_residuals(problem, mesh, found), (found.x, found.u)
        is_fine, mesh = coco.refine_mesh_bisection(mesh, residuals, 1e-6, rho=2)
        if is_fine:
            break
    t = np.linspace(0, 60, 200)
    assert is_fine and mesh.n_elements > 1
    close(found.x(t), np.exp(-np.sqrt(2) * t), 1e-5)


def test_a_solve_can_be_compiled_batched_differentiated_and_saved(tmp_path):
    def solve(z):
        problem = pushed(ends([0, 0], [z[0], 0], z[1]), ode=lambda t, x, u, p: [x[1], u[0] * z[2]])
        found = problem.solve(MESH, (0, z[1]))
        return found, found.u(0.1)

    z = np.array([1.0, 2, 3])
    close(solve(z)[1], 0.45, 1e-7)
    everywhere.check(solve, z, tmp_path, has_c=False, tolerance=1e-7)
    found = solve(z)[0]
    everywhere.check(lambda t: (found.x(t), found.u(t[0])), z / 2.3, tmp_path)


def test_a_problem_that_is_infeasible_or_ill_posed_is_refused():
    problem = pushed(ends([0, 0], [1, 0], 1))
    with pytest.raises(ab.SolverError, match="infeasible"):
        dataclasses.replace(problem, path_constraints=[coco.control_bounds(-1, 1)]).solve(MESH)
    for changes, words in [
        ({"ode": lambda t, x, u, p: u}, "nx is 2"),
        ({"boundary_constraints": [coco.initial_condition(0)]}, "x0 has 2 values"),
        ({"path_constraints": [coco.state_bounds(0, 1)]}, "nc=1 gives 2"),
    ]:
        with pytest.raises(ValueError, match=words):
            dataclasses.replace(problem, **changes).solve(MESH)
    with pytest.raises(ValueError, match="x_guess must give 2"):
        problem.solve(MESH, x_guess=lambda t: t)
    for knots in [1.0], []:
        with pytest.raises(ValueError, match="knots"):
            coco.RadauFiniteElements([2, 2], knots)


def test_an_element_integrates_slopes_and_measures_how_far_a_path_misses_the_dynamics():
    element = coco.RadauInterval(3)
    nodes, times = element.nodes, element.time_nodes(1.0, 4.0)
    np.testing.assert_allclose(element.diff_inv @ (3 * nodes[:-1] ** 2), nodes[1:] ** 3 + 1)
    problem = coco.OptimalControlProblem(1, 1, lambda t, x, u, p: t * u, None, None)
    path = problem.postprocess(np.hstack([times**2, np.ones(3), 1, 4]), element)
    residual = problem.dynamics_residual(path, element, path.xp, 1.0, 4.0)
    np.testing.assert_allclose(residual(np.array([2.0, 3.0])), [[3.0], [4.5]])
