"""A scene's gradient and Hessian are those of its energy, written out over whole arrays."""

import itertools

import arbelos as ab
import numpy as np
import pytest
import solids
from solids import assert_close, assert_derivatives, flat, projected

PROJECTIONS = "abs", "clamp", "none"


def random(seed):
    return np.random.default_rng(seed)


def total(energy, *rows):
    return sum(energy(*each) for each in zip(*rows, strict=True))


def ragged(rng, count, bound, most=4):
    offsets = np.cumsum([0, *rng.integers(most + 1, size=count)])
    indices = rng.integers(bound, size=offsets[-1])
    matrix = np.zeros((count, bound))
    np.add.at(matrix, (np.repeat(np.arange(count), np.diff(offsets)), indices), 1)
    return indices, offsets, matrix


def test_a_solid_has_the_derivatives_of_its_energy():
    points, cells, moved = solids.block(2, 2, 1)
    scene, x, _ = solids.elastic(points, cells, moved)

    def energy(corners, rest):
        return solids.neo_hookean((corners[1:] - corners[0]).T @ rest)

    rest = solids.rest_inverses(points, cells)
    assert_derivatives(scene.minimizer([x]), lambda x: total(energy, x[cells], rest), moved)


def test_a_solid_is_projected_in_its_deformation_gradient():
    points, cells, moved = solids.block(2, 2, 2)
    scene, x, term = solids.elastic(points, cells, moved)
    newton, curvature = scene.minimizer([x]), ab.hess(solids.neo_hookean)
    for term.projection in PROJECTIONS:
        expected = np.zeros((moved.size, moved.size))
        for cell, rest in zip(cells, solids.rest_inverses(points, cells), strict=True):
            edges = np.eye(len(points))[cell[1:]] - np.eye(len(points))[cell[0]]
            J = np.einsum("kv,kj,ia->ijva", edges, rest, np.eye(3)).reshape(9, -1)
            inner = curvature((J @ moved.ravel()).reshape(3, 3)).reshape(9, 9)
            expected += J.T @ projected(inner, term.projection) @ J
        assert_close(newton.hessian().toarray(), expected)


def matrices(n, rng):
    """Symmetric ones that are hard on an eigensolver."""
    turn = np.linalg.qr(rng.normal(size=(n, n)))[0]
    spectra = [rng.normal(size=n) for _ in range(20)]
    spectra += [rng.integers(-1, 2, n) for _ in range(10)]
    spectra += [rng.choice([-1, 1], n) * 10.0 ** rng.uniform(-18, 0, n) for _ in range(10)]
    spectra += [np.zeros(n), -np.ones(n), 1 + rng.random(n), -1 + 1e-15 * np.arange(n)]
    plain = [*(turn * each @ turn.T for each in spectra), *map(np.diag, spectra), np.eye(n)[::-1]]
    plain += [np.triu(rng.integers(-1, 2, (n, n)) * (rng.random((n, n)) < 0.3)) for _ in range(20)]
    return np.array([scale * (each + each.T) for each in plain for scale in (1, 1e-170, 1e170)])


@pytest.mark.parametrize("projection", ["abs", "clamp"])
@pytest.mark.parametrize("n", [1, 2, 3, 5, 9, 12, 15])
def test_a_projection_is_that_of_numpys_eigenvalues(n, projection):
    all_of_them, scene = matrices(n, random(n)), ab.Scene()
    nodes = scene.primitive("nodes", len(all_of_them))
    x = nodes.attribute("x", np.ones((len(all_of_them), n)))
    scene.add_energy(0.5 * x @ nodes.attribute("A", all_of_them) @ x, projection)
    hessian = scene.minimizer([x]).hessian()
    for k, matrix in enumerate(all_of_them):
        own, size = slice(k * n, k * n + n), np.abs(matrix).max() or 1
        assert_close(
            hessian[own, own].toarray() / size, projected(matrix / size, projection), 1e-13
        )


def test_a_wide_instance_is_projected_too():
    scene, start = ab.Scene(), random(0).normal(size=(3, 36))
    x = scene.primitive("nodes", 3).attribute("x", start)

    def energy(x):
        return np.sin(np.sum(x * np.roll(x, 1)))

    scene.add_energy(energy(x), "clamp")
    found = scene.minimizer([x]).hessian().toarray()[-36:, -36:]
    assert_close(found, projected(ab.hess(energy)(start[-1]), "clamp"))


@pytest.mark.parametrize("seed", range(3))
def test_one_energy_serves_soft_affine_turning_and_fixed_points(seed):
    rng, scene = random(seed), ab.Scene()
    values = [rng.normal(size=shape) for shape in [(5, 3), (2, 3, 3), (2, 3), (2,), ()]]
    rest, owners, walls = rng.normal(size=(6, 3)), rng.integers(2, size=6), rng.normal(size=(3, 3))
    # Some pairs name one point twice, or two points of one body.
    indices = rng.integers(5 + 6 + 6 + 3, size=(70, 2))

    def turned(angle, rest):
        return np.cos(angle) * rest + np.sin(angle) * np.cross(rest, [0.0, 0.0, 1.0])

    def contact(pair, stiffness):
        return np.exp(stiffness - np.sum((pair[0] - pair[1] / 2) ** 2) / 9)

    bodies, attached = scene.primitive("bodies", 2), scene.primitive("attached", 6)
    x, k = scene.primitive("soft", 5).attribute("x", values[0]), scene.attribute("k", values[4])
    A, t, angle = map(bodies.attribute, ["A", "t", "angle"], values[1:4])
    body, r = attached.connect(bodies, owners), attached.attribute("rest", rest)
    moving = scene.union(
        "moving", [body.join(A)[0] @ r + body.join(t)[0], turned(body.join(angle)[0], r)]
    )
    everything = scene.union("all", [x, moving, scene.primitive("walls", 3).attribute("x", walls)])
    pairs = scene.primitive("pairs", len(indices)).connect(everything.primitive, indices)
    scene.add_energy(contact(pairs.join(everything), k), "none")

    def expected(x, A, t, angle, k):
        affine = np.einsum("nij,nj->ni", A[owners], rest) + t[owners]
        points = np.vstack([x, affine, turned(angle[owners, None], rest), walls])
        return np.sum(ab.vmap(contact, (0, None))(points[indices], k))

    assert_derivatives(scene.minimizer([x, A, t, angle, k]), expected, *values)


def test_a_nonlinear_attribute_under_two_joins_keeps_its_second_derivative():
    rng, scene = random(0), ab.Scene()
    start, ends, sides = (
        rng.normal(size=(9, 2)),
        rng.integers(9, size=(12, 2)),
        rng.integers(12, size=(20, 3)),
    )
    vertices, edges = scene.primitive("vertices", 9), scene.primitive("edges", 12)
    x = vertices.attribute("x", start)
    pair = edges.connect(vertices, ends).join(np.sin(x))
    lengths = scene.primitive("faces", 20).connect(edges, sides).join(pair[0] @ pair[1] ** 2)
    scene.add_energy(np.prod(lengths), "none")

    def expected(x):
        pairs = np.sin(x)[ends]
        return np.prod(np.sum(pairs[:, 0] * pairs[:, 1] ** 2, 1)[sides], 1).sum()

    assert_derivatives(scene.minimizer([x]), expected, start)


@pytest.mark.parametrize("seed", range(4))
def test_nested_sums_and_means_are_differentiable(seed):
    rng, scene = random(seed), ab.Scene()
    start, weights = rng.normal(size=(40, 2)), rng.normal(size=7)
    *near, N = ragged(rng, 40, 40)
    *within, W = ragged(rng, 7, 47, most=3 + 20 * seed)
    ends = rng.integers(7, size=(5, 2))
    vertices, cells = scene.primitive("vertices", 40), scene.primitive("cells", 7)
    x, w = vertices.attribute("x", start), cells.attribute("w", weights)
    smooth = vertices.connect(vertices, *near).mean(np.sin(x) * x[::-1]) - x
    both = scene.union("both", [smooth**2, w * np.ones(2)])
    summed = cells.connect(both.primitive, *within).sum(both)
    pair = scene.primitive("pairs", 5).connect(cells, ends).join(w * summed)
    scene.add_energy(np.cos(pair[0] @ pair[1] / 50), "none")
    scene.add_energy(summed[0], "none")

    def expected(x, w):
        smooth = N / np.maximum(N.sum(1, keepdims=True), 1) @ (np.sin(x) * x[:, ::-1]) - x
        summed = W @ np.vstack([smooth**2, w[:, None] * np.ones(2)])
        pairs = (w[:, None] * summed)[ends]
        return np.cos(np.sum(pairs[:, 0] * pairs[:, 1], 1) / 50).sum() + summed[:, 0].sum()

    assert_derivatives(scene.minimizer([x, w]), expected, start, weights)


@pytest.mark.parametrize("projection", ["abs", "clamp"])
@pytest.mark.parametrize("count", [5, 60])
def test_an_energy_of_a_sum_is_projected(count, projection):
    scene, start = ab.Scene(), random(0).normal(size=(count, 2))
    vertices = scene.primitive("vertices", count)
    x = vertices.attribute("x", start)
    everything = scene.primitive("body", 1).connect(vertices, np.arange(count), [0, count])
    scene.add_energy(np.prod(everything.sum(np.sin(x))), projection)
    found = scene.minimizer([x]).hessian().toarray()
    exact = ab.hess(lambda x: np.prod(np.sin(x).sum(0)))(start).reshape(found.shape)
    assert min(np.linalg.eigvalsh(found)[0], np.linalg.eigvalsh(found - exact)[0]) > -1e-10
    if count == 5:
        assert_close(found, projected(exact, projection))


def test_a_long_sum_is_sparse_if_the_energy_is_linear_in_it_and_refused_if_not():
    scene, n = ab.Scene(), 50_000
    vertices = scene.primitive("vertices", n)
    x = vertices.attribute("x", np.ones(n))
    summed = scene.primitive("body", 1).connect(vertices, np.arange(n), [0, n]).sum(x**3)
    scene.add_energy(summed)
    newton = scene.minimizer([x])
    assert newton.hessian().nnz == n and (newton.hessian().data == 6).all()
    dense = scene.add_energy(summed**2)
    with pytest.raises(ab.LimitError, match="couples 50000 unknowns"):
        newton.assemble()
    dense.enabled = False
    assert (newton.gradient()[0] == 3).all()


def test_a_term_is_differentiated_in_its_own_targets_alone():
    scene = ab.Scene()
    nodes = scene.primitive("nodes", 1)
    x, y = nodes.attribute("x", [2]), nodes.attribute("y", [3])
    scene.add_energy(x**2 * y**2, "none", targets=[x])
    newton = scene.minimizer([y, x])
    assert flat(newton.gradient()).tolist() == [0, 36] and newton.energy() == 36
    assert newton.hessian().toarray().tolist() == [[0, 0], [0, 18]]


def test_a_branch_not_taken_adds_nothing():
    scene = ab.Scene()
    nodes = scene.primitive("nodes", 3)
    x = nodes.attribute("x", [0, -1, 4])
    scene.add_energy(np.where(x > 0, np.sqrt(x), 0))
    summed = nodes.connect(nodes, [0], [0, 1, 1, 1]).sum(np.sqrt(abs(x)))
    scene.add_energy(np.where(summed > 1, summed**2, 0))
    newton = scene.minimizer([x])
    assert newton.gradient()[0].tolist() == [0, 0, 0.25]
    assert newton.hessian().diagonal().tolist() == [0, 0, 1 / 32]


def test_dynamic_terms_refresh_only_their_own_structure():
    points, cells, moved = solids.block(3, 3, 3)
    scene, x, term = solids.elastic(points, cells, moved)
    link = scene.primitive("pairs", 0, dynamic=True).connect(x.primitive, np.zeros((0, 2), int))
    pair = link.join(x)
    scene.add_energy(np.sum((pair[0] - pair[1]) ** 2))
    newton = scene.minimizer([x])
    alone, compilations = newton.hessian(), newton.statistics.compilations
    for count in 5, 300, 0, 17:
        ends = random(count).integers(len(points), size=(count, 1)) + [0, 7]
        link.update(ends % len(points))
        difference = np.subtract(*np.eye(len(points))[ends.T % len(points)])
        assert_close(
            (newton.hessian() - alone).toarray(), np.kron(2 * difference.T @ difference, np.eye(3))
        )
        assert newton.statistics.restructured == count
    x.value, term.enabled = points, False
    assert_close(newton.gradient()[0], 2 * difference.T @ difference @ points)
    newton.assemble()
    # The springs have one kernel for the Hessian, and one for the gradient alone.
    assert (newton.statistics.restructured, newton.statistics.compilations) == (0, compilations + 2)


def test_new_members_of_a_sum_compile_nothing():
    scene, start, compilations = ab.Scene(), random(0).normal(size=200), []
    nodes = scene.primitive("nodes", 200)
    x = nodes.attribute("x", start)
    link = scene.primitive("patches", 1, dynamic=True).connect(nodes, [0], [0, 1])
    scene.add_energy(link.sum(np.sin(x)) ** 2 / 2, "none")
    newton = scene.minimizer([x])
    for count, most in (3, 4), (40, 9), (5, 300):
        *rows, S = ragged(random(count), count, 200, most)
        link.update(*rows)
        R, weights = S * np.cos(start), S.T @ S @ np.sin(start)
        assert_close(newton.hessian().toarray(), R.T @ R - np.diag(weights * np.sin(start)))
        compilations.append(newton.statistics.compilations)
    assert compilations == compilations[:1] * 3


def test_a_target_may_change_its_count():
    scene = ab.Scene()
    anchors, beads = scene.primitive("anchors", 2), scene.primitive("beads", 1, dynamic=True)
    y, x, link = (
        anchors.attribute("y", [1, 2]),
        beads.attribute("x", [5]),
        beads.connect(anchors, [1]),
    )
    scene.add_energy((x - link.join(y)[0]) ** 2)
    scene.add_energy(y**2)
    newton = scene.minimizer([x, y])
    assert flat(newton.gradient()).tolist() == [6, 2, -2]
    link.update([0, 0, 1])
    x.value = np.zeros(3)
    assert flat(newton.gradient()).tolist() == [-2, -2, -4, 6, 8]


def test_assembly_follows_changes_and_nothing_else():
    scene = ab.Scene()
    x, k = scene.attribute("x", [1, 2]), scene.attribute("k", 1)
    scene.add_energy(k * x @ x)
    newton = scene.minimizer([x])
    newton.gradient(), newton.hessian(), newton.solve()
    assert newton.statistics.assemblies == 1
    k.value = 3
    scene.add_energy(x[0])
    assert newton.gradient()[0].tolist() == [7, 12]


@pytest.mark.parametrize("through_a_sum", [False, True])
@pytest.mark.parametrize(("bad", "words"), [(-1.0, "^the"), (0.0, "^the gradient of the")])
def test_a_number_that_is_not_finite_is_named(bad, words, through_a_sum):
    scene, start = ab.Scene(), np.ones(1000)
    nodes = scene.primitive("nodes", 1000)
    x, own = nodes.attribute("x", start), nodes.connect(nodes, np.arange(1000), np.arange(1001))
    scene.add_energy(x**2)
    scene.add_energy(np.sqrt(own.sum(x) if through_a_sum else x), name="root")
    newton, x.value = scene.minimizer([x]), np.where(np.isin(np.arange(1000), [613, 900]), bad, 1)
    for call in newton.assemble, newton.solve, *[newton.energy] * (bad < 0):
        with pytest.raises(
            ab.NonFiniteError, match=f"{words} energy 'root' of 'nodes' .* instance 613"
        ):
            call()
    x.value = start
    assert (newton.gradient()[0] == 2.5).all()


def test_a_gradient_does_not_need_a_finite_hessian():
    scene = ab.Scene()
    x = scene.primitive("nodes", 2).attribute("x", [4, 0])
    scene.add_energy(x**1.5)
    newton = scene.minimizer([x])
    assert newton.gradient()[0].tolist() == [3, 0]
    for call in newton.hessian, newton.solve, newton.assemble:
        with pytest.raises(ab.NonFiniteError, match="Hessian of the energy 0 .* instance 1"):
            call()


@pytest.mark.parametrize(
    "values", [(1, 1, 1), (1.1, 1.1 + 1e-10, 1.3), (2, 1, 0), (2, 1, -0.5), (1, 1), (2, -1)]
)
def test_the_nearest_rotation_is_smooth_at_repeated_singular_values(values):
    n, scene = len(values), ab.Scene()
    U, V = (
        Q * [np.sign(np.linalg.det(Q)), *[1] * (n - 1)]
        for Q in np.linalg.qr(random(0).normal(size=(2, n, n)))[0]
    )
    F = scene.attribute("F", U * values @ V.T)
    scene.add_energy(np.sum((F - ab.mesh.rotation(F)) ** 2), "none")
    assert_close(ab.mesh.rotation(F).compute(), U @ V.T)
    # Each twist has the eigenvalue 2 - 4 / (s + t), and every other motion has 2.
    twists = [2 - 4 / (s + t) for s, t in itertools.combinations(values, 2)]
    found = np.linalg.eigvalsh(scene.minimizer([F]).hessian().toarray())
    assert_close(found, np.sort(twists + [2] * (n * n - len(twists))))


def test_the_gradient_alone_assembles_no_hessian():
    scene, x = solids.element(np.ones((2, 3)), lambda p: np.sum(p**4), "abs")
    newton = scene.minimizer([x])
    assert_close(newton.gradient()[0], np.full((2, 3), 4))
    assert newton.statistics.assemblies == 0


@pytest.mark.parametrize("fibre", [0.0, 1e-9, 1.0])
def test_the_eigenvalues_of_a_material_are_flipped_at_any_deformation(fibre):
    def density(F):
        return solids.neo_hookean(F) - np.sum((F.T @ F) ** 2) / 9 - fibre * (F[0] @ F[1]) ** 2

    random, scene = np.random.default_rng(0), ab.Scene()
    stretches = [
        [1, 1, 1],
        [2, 2, 0.5],
        [1, 2, -3],
        [1, 2, 0],
        [1, 0, 0],
        [0, 0, 0],
        [9, 1e-4, 1e-8],
    ]
    turns = np.linalg.qr(random.normal(size=(2, len(stretches), 3, 3)))[0]
    Fs = [
        np.eye(3),
        *(turns[0] * np.array(stretches)[:, None] @ turns[1]),
        *random.normal(size=(24, 3, 3)),
    ]
    points = np.pad(np.transpose(Fs, (0, 2, 1)), [(0, 0), (1, 0), (0, 0)]).reshape(-1, 3)
    x = scene.primitive("vertices", len(points)).attribute("x", points)
    tets = scene.primitive("tets", len(Fs))
    corners = tets.connect(x.primitive, np.arange(len(points)).reshape(-1, 4)).join(x)
    scene.add_energy(density((corners[1:] - corners[0]).T))
    found, exact = scene.minimizer([x]).hessian().toarray(), ab.hess(lambda G: density(G.T))
    for k, F in enumerate(Fs):
        own = slice(12 * k + 3, 12 * k + 12)
        assert_close(found[own, own], solids.projected(exact(F.T).reshape(9, 9), "abs"), 1e-11)


def bending(p):
    edge, left, right = p[1:] - p[0]
    m, n = np.cross(edge, left), np.cross(right, edge)
    return np.arccos(np.clip(m @ n / (np.linalg.norm(m) * np.linalg.norm(n)), -1, 1)) ** 2


def test_a_flat_hinge_resists_bending():
    scene, x = solids.element([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, -1, 0]], bending)
    slope = np.kron([-2, 0, 1, 1], [0, 0, 1])
    assert_close(scene.minimizer([x]).hessian().toarray(), 2 * np.outer(slope, slope), 1e-7)


@pytest.mark.parametrize("projection", ["none", "abs"])
def test_the_eigenvalues_of_a_material_of_principal_stretches_are_there_at_rest(projection):
    def corotated(p):
        return np.sum((np.linalg.svd(p[1:] - p[0], compute_uv=False) - 1) ** 2)

    def linear(p):
        strain = p[1:] - p[0] - np.eye(3)
        return np.sum((strain + strain.T) ** 2) / 4

    rest = np.vstack([np.zeros(3), np.eye(3)])
    scene, x = solids.element(rest, corotated, projection)
    assert_close(scene.minimizer([x]).hessian().toarray(), ab.hess(linear)(rest).reshape(12, 12))


def test_an_equilibrium_moves_by_the_exact_compliance():
    scene, x, load = solids.strut()
    settle = scene.minimizer([x]).equilibrium([load])
    compliance = ab.jac(lambda load: settle([np.array([[1.2, 0.3]])], load)[0][0])(np.zeros(2))
    assert_close(compliance, np.diag([0.25, 0.5]), 1e-9)
    assert (x.value == [[1, 0]]).all()
