"""Attitudes against SciPy's rotations, and a rigid body against its conservation laws."""

import itertools
import subprocess
import sys
import warnings

import arbelos as ab
import everywhere
import numpy as np
import pytest
from arbelos import spatial
from arbelos.spatial import EulerAngles, Quaternion, RigidBody
from everywhere import close
from scipy.spatial.transform import Rotation

SEQUENCES = [
    case("".join(axes))
    for count in (1, 2, 3)
    for axes in itertools.product("xyz", repeat=count)
    if all(a != b for a, b in itertools.pairwise(axes))
    for case in (str.lower, str.upper)
]
FULL = [seq for seq in SEQUENCES if len(seq) == 3]
W = np.array([0.3, -0.5, 0.7])


def test_angles_give_scipys_quaternion_and_the_transpose_of_its_matrix():
    rng = np.random.default_rng(0)
    for seq in SEQUENCES:
        angles = rng.uniform(-7, 7, len(seq))
        peer, ours = Rotation.from_euler(seq, angles[None])[0], EulerAngles(angles, seq)
        close(ours.as_quat().array, peer.as_quat(scalar_first=True))
        close(ours.as_matrix(), peer.as_matrix().T)
        close(ours.as_quat().as_matrix(), peer.as_matrix().T)
        close(ours.inv().as_matrix(), peer.as_matrix())


def test_a_quaternion_of_any_length_gives_scipys_angles():
    rng = np.random.default_rng(1)
    for seq in FULL:
        for q in rng.normal(size=(8, 4)) * 10.0 ** rng.integers(-9, 9):
            expected = Rotation.from_quat(q, scalar_first=True).as_euler(seq)
            close(spatial.quaternion_to_euler(q, seq), expected)


@pytest.mark.filterwarnings("ignore:Gimbal lock")
def test_a_gimbal_lock_keeps_the_attitude_and_zeroes_the_third_angle():
    for seq in FULL:
        for middle in (0, np.pi) if seq[0] == seq[2] else (-np.pi / 2, np.pi / 2):
            locked = EulerAngles([0.3, middle, -1.1], seq)
            found = locked.as_quat().as_euler(seq)
            close(found.as_matrix(), locked.as_matrix())
            close(found.array, Rotation.from_euler(seq, locked.array).as_euler(seq))
            beside = EulerAngles([0.3, middle + 1e-6, -1.1], seq)
            close(beside.as_quat().as_euler(seq).as_matrix(), beside.as_matrix())


def test_tiny_angles_keep_their_digits():
    angles = np.array([1e-20, -3e-20, 2e-20])
    close(Quaternion.from_euler(angles).as_euler("xyz").array / angles, np.ones(3))


def test_a_matrix_gives_the_quaternion_whose_largest_component_is_positive():
    rng, convert = np.random.default_rng(2), ab.compile(spatial.dcm_to_quaternion)
    for q in [*rng.normal(size=(40, 4)), *np.eye(4)]:
        q = q / np.linalg.norm(q) * np.sign(q[np.abs(q).argmax()])
        close(Quaternion.from_matrix(spatial.quaternion_to_dcm(q).tolist()).array, q)
        close(convert(spatial.quaternion_to_dcm(q)), q)


def test_the_product_composes_as_scipys_does_and_only_the_operator_normalises():
    p, q = Quaternion([1.0, 2, 3, 4]), Quaternion([-2.0, 1, 0, 2])
    first, second = (Rotation.from_quat(each.array, scalar_first=True) for each in (p, q))
    close((p * q).array, (first * second).as_quat(scalar_first=True))
    close(p.mul(q).array, (p * q).array * np.sqrt(30 * 9))
    close(p.mul(p.inv()).array, [30, 0, 0, 0])
    for found in p + p, 2 * p, p * 2, np.float64(2) * p, 3 * p - p:
        assert isinstance(found, Quaternion) and found.array.tolist() == [2, 4, 6, 8]
    assert np.abs(q).tolist() == [2, 1, 0, 2] and (np.eye(4) @ q).tolist() == [*q]


@pytest.mark.parametrize("attitude", [Quaternion.from_euler(W), EulerAngles(W)], ids=type)
def test_kinematics_turn_the_matrix_at_the_body_rate(attitude):
    rate = ab.jvp(type(attitude).as_matrix)(attitude, attitude.kinematics(W[::-1]))
    close(rate, np.cross(W[::-1], np.eye(3)) @ attitude.as_matrix())


def test_the_inverse_kinematics_are_the_inverse_and_baumgarte_restores_the_length():
    close(spatial.euler_kinematics(W) @ spatial.euler_kinematics(W, inverse=True), np.eye(3))
    close(Quaternion([2, 0, 0, 0]).kinematics([0, 0, 0], baumgarte=0.5).array, [-3, 0, 0, 0])


@pytest.mark.parametrize("attitude", [Quaternion.identity(), EulerAngles.identity()], ids=type)
def test_a_free_body_keeps_its_momenta(attitude):
    inertia = np.array([[2, 0.1, 0], [0.1, 3, -0.2], [0, -0.2, 4]])
    start = RigidBody.State(np.zeros(3), attitude, np.array([1.0, 2, 3]), W)
    free = RigidBody.Input(np.zeros(3), np.zeros(3), 2.0, inertia)
    end = ab.odeint(RigidBody.dynamics, (0, 2), start, "tsit45", None, 1e-11, 1e-11, (free,))
    close(end.pos, [2, 4, 6], 1e-8)
    close(end.att.as_matrix().T @ inertia @ end.w_B, inertia @ W, 1e-8)
    pushed = RigidBody().dynamics(0, start.replace(w_B=0 * W), free.replace(F_B=W, M_B=inertia @ W))
    close((pushed.v_B, pushed.w_B), (W / 2, W))


def test_attitudes_are_sequences_that_print_their_numbers():
    q, angles = Quaternion.identity(), EulerAngles.identity()
    assert repr(q) == "Quaternion([1. 0. 0. 0.])"
    assert repr(angles) == "EulerAngles([0. 0. 0.], seq='xyz')"
    assert (len(q), q[0], [*angles]) == (4, 1, [0, 0, 0])
    assert Quaternion(np.ones((4, 1))).array.shape == (4, 1)
    assert Quaternion.from_quat(q).array is not q.array
    close(spatial.euler_to_dcm(W[:, None]), spatial.euler_to_dcm([W]))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: EulerAngles(W, "xYz"), ValueError, "Expected axes"),
        (lambda: EulerAngles(W, "xyw"), ValueError, "Expected axes"),
        (lambda: EulerAngles(W, "xxy"), ValueError, "consecutive"),
        (lambda: EulerAngles([], ""), ValueError, "non-empty"),
        (lambda: EulerAngles(W, "xy"), ValueError, "2 axes"),
        (lambda: Quaternion(np.eye(2)), ValueError, "must have shape"),
        (lambda: Quaternion.from_matrix(np.eye(2)), ValueError, "3x3"),
        (lambda: Quaternion.identity().as_euler("xy"), ValueError, "3 characters"),
        (lambda: Quaternion.identity() * EulerAngles(W), ValueError, "Multiplication"),
        (lambda: Quaternion.from_euler(EulerAngles(W), "xyz"), ValueError, "its own"),
        (lambda: EulerAngles(W, "zyx").kinematics(W), NotImplementedError, "'xyz'"),
    ],
)
def test_a_bad_attitude_is_refused(call, error, words):
    for run in call, ab.compile(call):
        with pytest.raises(error, match=words):
            run()


def test_the_deprecated_rotation_is_scipys():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        old = spatial.Rotation
    assert caught[0].category is DeprecationWarning
    peer, vectors = Rotation.from_euler("ZXZ", W), np.arange(6.0).reshape(2, 3)
    ours = old.from_quat(peer.as_quat(), scalar_first=False)
    close(ours.apply(vectors), peer.apply(vectors))
    close(ours.inv().apply(W), ours.apply(W, inverse=True))
    close((ours * old.from_matrix(peer.as_matrix())).as_quat(False), (peer * peer).as_quat())
    close(
        old.from_euler("ZXZ", W, degrees=True).as_euler("ZXZ", degrees=True), [-179.7, 0.5, -179.3]
    )


def test_attitudes_and_bodies_work_everywhere(tmp_path):
    @ab.struct
    class Fuelled(RigidBody.State):
        fuel: float

    held = Quaternion([1.0, 2, 3, 4]).normalize()

    def model(x):
        q = Quaternion.from_euler([x[0], x[1], 0.4], "ZYX") * held
        again = Quaternion.from_matrix(q.as_euler("zxz").inv().as_matrix())
        w, *_ = x[2] * again + q * x[3] - q.inv()
        state = Fuelled(x[:3], q.as_euler("xyz"), x[1:], x[:3] * w, 1.0)
        rate = RigidBody.dynamics(0, state, RigidBody.Input(x[:3], x[1:], x[3], np.diag(x[1:])))
        return rate, again.kinematics(x[1:], x[0]), np.array(q), np.sin(q), np.hstack([q, x])

    everywhere.check(model, np.array([0.3, 0.9, 1.4, 2.0]), tmp_path)


def test_the_angles_have_finite_slopes_at_rest_and_in_a_lock():
    slope = ab.jac(spatial.quaternion_to_euler)
    close(slope(np.array([1.0, 0, 0, 0])), 2 * np.eye(4)[1:])
    assert np.isfinite(slope(np.array([1.0, 0, 1, 0]))).all()


def test_a_loaded_function_gives_attitudes_to_a_process_that_imported_none(tmp_path):
    ab.save(lambda angles: Quaternion.from_euler(angles), tmp_path / "saved", W)
    program = """
import sys, arbelos as ab, numpy as np
assert not {"arbelos.spatial", "arbelos.sysid", "matplotlib"} & sys.modules.keys()
print(ab.load(sys.argv[1])(np.zeros(3)).inv().as_matrix().trace())
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "saved"]) == b"3.0\n"
