"""What is particular to the GPU. `pytest --cuda` runs the other tests there too."""

import ctypes
import gc
import os
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import arbelos as ab
import numpy as np
import pytest
import solids
from numpy.testing import assert_allclose, assert_array_equal
from oracle import NO_GPU
from solids import assert_close, flat

IS_EMULATED = "EMULATOR_NVRTC" in os.environ
needs_gpu = pytest.mark.skipif(bool(NO_GPU), reason=NO_GPU)
needs_emulator = pytest.mark.skipif(not IS_EMULATED, reason="the host's memory stands for a GPU's")
ON_GPU = {"device": "cuda"}
DTYPES = "f8", "f4", "i8", "i4", "i2", "i1", "u4", "u2", "u1", "?"


def python(program, **settings):
    command, env = [sys.executable, "-c", f"import arbelos as ab\n{program}"], os.environ | settings
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


class Relabelled:
    """An array that claims another device. Under the emulator, that is all the difference."""

    def __init__(self, array, kind=2, number=0):
        self.array, self.device, self.streams = array, (kind, number), []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None, **_):
        self.streams.append(stream)
        capsule = self.array.__dlpack__()
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        (ctypes.c_int * 2).from_address(tensor + 8)[:] = self.device
        return capsule


def seen(array):
    return np.from_dlpack(Relabelled(array, kind=1))


def test_a_missing_driver_says_what_to_install():
    for use in "ab.Scene('cuda')", "ab.compile(abs, device='cuda')(1.0)":
        said = python(use, ARBELOS_CUDA_DRIVER="/absent/libcuda.so")
        assert "DeviceError: there is no CUDA driver" in said and "Install NVIDIA's driver" in said


def test_a_function_for_the_gpu_does_not_run_on_the_cpu_inside_another():
    square = ab.compile(lambda x: x * x, **ON_GPU)
    for use in (
        lambda: ab.compile(lambda x: square(x) + 1)(1.0),
        lambda: ab.minimize(square, 1.0),
        lambda: ab.sweep(square, np.ones(3), progress=False),
    ):
        with pytest.raises(ab.DeviceError, match="CPU"):
            use()


def test_a_function_for_the_gpu_saves_and_exports_without_one(tmp_path):
    square = ab.compile(lambda x: x * x, name="square", **ON_GPU)
    ab.save(ab.grad(square), tmp_path / "slope.arb", 1.0)
    assert ab.load(tmp_path / "slope.arb")(3.0) == 6 and square.lower(1.0).op_count == 1
    ab.codegen(square, (1.0,), return_names=["y"], output_dir=tmp_path)
    assert "int square_step(" in (tmp_path / "square.c").read_text()


@needs_gpu
def test_a_missing_compiler_says_what_to_install():
    assert 'pip install "arbelos[cuda]"' in python("ab.Scene('cuda')", ARBELOS_NVRTC="/absent.so")


@needs_emulator
def test_the_compiler_from_pypi_is_found():
    assert python("ab.Scene('cuda')\nprint('found')", ARBELOS_NVRTC="") == "found\n"


@needs_gpu
def test_too_little_memory_says_what_to_free():
    def huge(x):
        return [np.full(2**32 - 1, x + k, like=x) for k in range(8)]

    with pytest.raises(ab.DeviceError, match="too little memory.*\nFree other arrays"):
        ab.compile(huge, **ON_GPU)(ab.DeviceArray(1.0))
    assert ab.compile(np.sum, **ON_GPU)(np.ones(5000)) == 5000


@needs_gpu
@pytest.mark.parametrize(
    ("func", "name"),
    [
        (lambda x: ab.callback(np.sin, x, x), "callback"),
        (lambda x: np.linalg.eigh(np.diag(x))[0], "eigh"),
        (lambda x: ab.odeint(lambda t, y: -y, (0, 1), x), "bdf"),
    ],
)
def test_a_step_without_a_gpu_form_is_named(func, name):
    with pytest.raises(ab.DeviceError, match=f"(?i){name}.* has no GPU form"):
        ab.compile(func, **ON_GPU)(np.ones(20))


@needs_gpu
def test_a_kernel_that_would_take_minutes_to_compile_is_refused():
    def unrolled(x):
        for _ in iter(range(30_000)):
            x = x * x - x
        return x

    with pytest.raises(ab.DeviceError, match="may have 20000.\nUse scan"):
        ab.compile(unrolled, **ON_GPU)(1.0)


@needs_gpu
def test_a_write_reaches_an_argument_on_the_host_and_is_refused_on_the_gpu():
    @ab.compile(**ON_GPU)
    def double(x):
        x *= 2
        return x.sum()

    assert double(x := np.ones(400)) == x.sum() == 800
    with pytest.raises(ab.DeviceError, match="`x` is on the GPU"):
        double(ab.DeviceArray(x))


@needs_gpu
def test_transforms_stay_on_the_gpu_and_give_the_cpus_bits():
    def model(x, gain=2.0):
        return np.sum(np.sin(1e20 * x) * np.tanh(gain * x) ** x[0]) + np.hypot(*x[:2])

    points = np.random.default_rng(0).uniform(size=(300, 3))
    for transform in ab.vmap, lambda f: ab.vmap(ab.hess(f)), lambda f: ab.vmap(ab.jac(f)):
        there = transform(ab.compile(model, **ON_GPU))
        result = pickle.loads(pickle.dumps(there))(ab.DeviceArray(points))
        assert isinstance(result, ab.DeviceArray)
        assert_array_equal(result, transform(model)(points))


@needs_gpu
def test_trees_mix_host_and_gpu_and_results_follow():
    @ab.compile(static_argnames="power", **ON_GPU)
    def f(pair, *, scale, power):
        own = pair["a"].copy()
        own[0] = 5
        return {"sum": own**power + pair["b"] * scale}, own

    a, b = ab.DeviceArray(np.arange(400.0)), np.ones(400, np.float32)
    for given, kind in (a, ab.DeviceArray), (np.asarray(a), np.ndarray):
        total, changed = f({"a": given, "b": b}, scale=2, power=2)
        assert type(total["sum"]) is kind and np.asarray(total["sum"])[:3].tolist() == [27, 3, 6]
        assert (np.asarray(changed)[0], np.asarray(given)[0]) == (5, 0)
    lowered = ab.compile(np.sum, **ON_GPU).lower(a)
    assert float(lowered(a)) == lowered(np.asarray(a)) == 79800
    total = pickle.loads(pickle.dumps(lowered))(pickle.loads(pickle.dumps(a)))
    assert isinstance(total, ab.DeviceArray) and (int(total), len(a)) == (79800, 400)
    with pytest.raises(TypeError, match="no operators"):
        assert total == 79800


@needs_gpu
def test_a_failing_instance_is_named():
    look_up = ab.vmap(ab.compile(lambda k, table: table[k], **ON_GPU), (0, None))
    with pytest.raises(IndexError, match=r"instance \[4321\]"):
        look_up(np.where(np.arange(9000) < 4321, 0, 7), np.ones(3))
    roots = ab.vmap(ab.compile(lambda c: ab.root(lambda x: x * x + c, 0.0), **ON_GPU))
    with pytest.raises(ab.SolverError, match=r"still 0\.1 \(in instance \[1\]"):
        roots(np.arange(500) / 10)


@needs_gpu
def test_threads_share_a_function():
    f, barrier = ab.compile(lambda x: np.cumsum(x * x)[-1], **ON_GPU), threading.Barrier(4)

    def work(k):
        barrier.wait()
        return [f(np.full(3000, float(k))) for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(work, range(4))] == [[3000 * k * k] * 20 for k in range(4)]


@needs_gpu
def test_a_forked_process_is_refused():
    program = """import os
f = ab.compile(abs, device='cuda'); f(1.0)
if os.fork() == 0: f(1.0)
os.wait()"""
    assert "after a fork" in python(program)


@needs_gpu
def test_the_disk_cache_serves_other_processes_and_survives_damage(tmp_path):
    def run(folder=tmp_path):
        program = "print(ab.compile(lambda x: 3 * x, device='cuda')(2.0))"
        assert python(program, ARBELOS_CACHE_DIR=str(folder)) == "6.0\n"
        return {path: path.stat().st_ino for path in tmp_path.glob("*/*")}

    (entry,) = first = run()
    assert run() == first
    entry.write_bytes(entry.read_bytes()[:-100])
    assert run() != first
    run(entry / "cannot be made")


@needs_emulator
@pytest.mark.parametrize("dtype", DTYPES)
def test_dlpack_carries_every_type_and_stride(dtype):
    x = (np.arange(-60, 60).reshape(4, 5, 6) % 251 - 100).astype(dtype)
    for view in x, x.T, x[::-1, 1::2, 2], x[1, 2, 3, ...], x[:0]:
        there = ab.DeviceArray(Relabelled(view))
        assert (there.shape, there.dtype) == (view.shape, view.dtype)
        assert_array_equal(np.asarray(there), view, strict=True)
        assert_array_equal(seen(there), view, strict=True)


@needs_emulator
def test_dlpack_copies_nothing_and_releases_what_it_borrows():
    x = np.arange(1000.0)
    lent, watch = Relabelled(x), weakref.ref(x)
    assert np.shares_memory(seen(ab.DeviceArray(lent)), x)
    result = ab.compile(lambda x: 2 * x, **ON_GPU)(lent)
    first, second = seen(result), seen(result)
    assert set(lent.streams) == {1} and np.shares_memory(first, second)
    result.__dlpack__()
    del x, lent, result, second
    gc.collect()
    ab.compile(lambda x: -x, **ON_GPU)(np.ones(1000))
    assert watch() is None and first.sum() == 999000
    with pytest.raises(ab.DeviceError, match="on GPU 1"):
        ab.DeviceArray(Relabelled(first.copy(), number=1))


@needs_gpu
@pytest.mark.skipif(IS_EMULATED, reason="these libraries need a real GPU")
@pytest.mark.parametrize("name", ["cupy", "torch", "jax.numpy"])
def test_other_libraries_arrays_go_in_and_out(name):
    library = pytest.importorskip(name)
    x = library.from_dlpack(ab.DeviceArray(np.arange(1e6, dtype=np.float32))) + 1
    result = library.from_dlpack(ab.compile(lambda x: 2 * x, **ON_GPU)(x))
    assert bool((result == x + x).all())


def solid(device):
    points, cells, moved = solids.block(4, 3, 3)
    scene = ab.Scene(device)
    vertices, tets = scene.primitive("vertices", len(points)), scene.primitive("tets", len(cells))
    x, shift = vertices.attribute("x", moved), scene.attribute("shift", np.ones(7))
    corners = tets.connect(vertices, cells).join(x)
    F = (corners[1:] - corners[0]).T @ tets.attribute("rest", solids.rest_inverses(points, cells))
    scene.add_energy(solids.neo_hookean(F))
    scene.add_energy(np.sum((x - shift[:3] * shift[3:6]) ** 2) + shift[6] ** 2, "clamp")
    patches = scene.primitive("patches", 3).connect(vertices, np.arange(50), [0, 4, 4, 50])
    scene.add_energy(np.sum(np.cos(patches.mean(x * x[0]))), "clamp")
    pairs = scene.primitive("pairs", 0, dynamic=True).connect(vertices, np.zeros((0, 2), int))
    scene.add_energy(np.sum(np.cos(np.subtract(*pairs.join(x)))))
    return x, pairs, scene.minimizer([x, shift], [points[:, 0] == 0, None])


@needs_gpu
def test_a_scene_takes_the_cpus_steps_as_its_contacts_change():
    both, rng = [solid("cuda"), solid("cpu")], np.random.default_rng(0)
    for count in 50, 0, 200:
        indices, steps = rng.integers(80, size=(count, 2)), []
        for _, pairs, newton in both:
            pairs.update(indices)
            steps.append(newton.solve(1e-11, method="pcg"))
        there, here = (each[2] for each in both)
        assert_close(there.hessian().toarray(), here.hessian().toarray())
        assert_close(*map(flat, steps), 1e-8)
        assert_allclose(there.energy(), here.energy(), 1e-13)
        assert abs(there.statistics.iterations - here.statistics.iterations) < 10
        for x, _, _ in both:
            x.value = x.value - 0.1 * steps[1][0]
    for method in "cholesky", "multilevel", "auto":
        assert_close(flat(there.solve(1e-11, method=method)), flat(here.solve(1e-11)), 1e-8)
    assert_close(flat(there.gradient()), flat(here.gradient()))


@needs_gpu
def test_the_multilevel_cycle_takes_the_cpus_iterations():
    (points, cells, moved), found = solids.block(24, 9, 9), []
    for device in "cuda", "cpu":
        scene = ab.Scene(device)
        x = scene.primitive("vertices", len(points)).attribute("x", moved)
        edges = np.unique(cells[:, [0, 1, 0, 2, 0, 3, 1, 2, 1, 3, 2, 3]].reshape(-1, 2), axis=0)
        a, b = scene.primitive("edges", len(edges)).connect(x.primitive, edges).join(x)
        scene.add_energy(np.sum((a - b) ** 2) ** 2, "none")
        newton = scene.minimizer([x], [points[:, 0] == 0])
        found.append((newton.solve(1e-9, method="multilevel")[0], newton.statistics.iterations))
    assert_close(found[0][0], found[1][0], 1e-7)
    assert abs(found[0][1] - found[1][1]) <= 1 and found[0][1] < 40


@needs_gpu
def test_a_scenes_data_stays_on_the_gpu_and_is_its_own():
    x, _, newton = solid("cuda")
    before, energy = x.value, newton.energy()
    x.value = ab.compile(lambda x: 2 * x, **ON_GPU)(x.device_value)
    assert isinstance(x.device_value, ab.DeviceArray) and newton.energy() != energy
    assert_array_equal(x.value, 2 * before)
    x.device_value = ab.DeviceArray(before.astype(np.float32))
    assert_array_equal(x.compute(), before.astype(np.float32))
    with pytest.raises(ab.ShapeDtypeError):
        x.value = ab.DeviceArray(before[1:])
    if IS_EMULATED:
        x.value = Relabelled(lent := before.copy())
        lent[:] = 0
        assert_array_equal(x.value, before)
