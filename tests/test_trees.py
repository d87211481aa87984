"""Trees, structs and configs, alone and through every transform."""

import collections
import dataclasses
import operator
import pickle

import arbelos as ab
import numpy as np
import pydantic
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import SIZES, assert_same

Pair = collections.namedtuple("Pair", "first second")


@ab.struct
class Body:
    position: np.ndarray
    mass: float = 1.0
    label: str = ab.field(static=True, default="body")


@ab.struct
class Rocket(Body):
    tanks: tuple = ()


@ab.struct(slots=True, kw_only=True)
class Slotted:
    a: float
    b: float


@ab.tree.register_dataclass
@dataclasses.dataclass
class Plain:
    a: float
    b: float
    unit: str = ab.field(static=True, default="m")


class Custom:
    def __init__(self, *items):
        self.items = items


ab.tree.register_struct(Custom, lambda x: (x.items, None), lambda _, items: Custom(*items))

# Each makes a tree whose leaves are `a` and then `b`.
CONTAINERS = {
    "tuple": lambda a, b: (a, b),
    "list": lambda a, b: [a, None, [b, ()]],
    "dict": lambda a, b: {"z": b, "y": a},
    "ordered": lambda a, b: collections.OrderedDict(z=a, y=b),
    "default": lambda a, b: collections.defaultdict(list, z=b, y=a),
    "named": Pair,
    "struct": lambda a, b: Body(a, b, "moon"),
    "derived": lambda a, b: Rocket(a, None, tanks=({"fuel": b},)),
    "slots": lambda a, b: Slotted(a=a, b=b),
    "dataclass": Plain,
    "custom": Custom,
}


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)
def test_every_transform_takes_and_returns_trees(make, n):
    def energy(tree):
        a, b = ab.tree.leaves(tree)
        return b * np.sum(a**2)

    def step(tree):
        a, b = ab.tree.leaves(tree)
        return make(a * b, 2 * b)

    a, b = np.linspace(1, 2, n), 3.0
    x, v, gradient = make(a, b), make(np.ones(n), 1.0), make(2 * a * b, a @ a)
    assert_same(ab.compile(step)(x), step(x))
    assert_same(ab.grad(energy)(x), gradient)
    assert_same(ab.value_and_grad(energy)(x), (energy(x), gradient))
    assert_same(ab.jvp(step)(x, v), make(a + b, 2.0))
    assert_same(ab.vjp(step)(x, v), make(np.full(n, b), a.sum() + 2))
    assert_same(ab.jac(step)(x), np.block([[b * np.eye(n), a[:, None]], [0 * a, 2]]))
    assert_same(ab.hess(energy)(x), np.block([[2 * b * np.eye(n), 2 * a[:, None]], [2 * a, 0]]))
    both = ab.tree.map(lambda *leaves: np.stack(leaves), x, step(x))
    after = ab.tree.map(lambda *leaves: np.stack(leaves), step(x), step(step(x)))
    assert_same(ab.vmap(step)(both), after)
    assert_same(ab.scan(lambda c, row: (step(c), step(row)), x, both), (step(step(x)), after))
    assert_same(ab.while_loop(lambda c: ab.tree.leaves(c)[1] < 7, step, x), step(step(x)))
    assert_same(ab.cond(True, step, lambda x: x, x), step(x))
    assert_same(ab.switch(1, [lambda x: x, step], x), step(x))
    assert_same(ab.callback(step, x, x), step(x))
    assert_same(ab.jvp(ab.custom_jvp(step, lambda p, t: (step(*p), t[0])))(x, v), v)
    assert_same(ab.jvp(ab.stop_gradient)(x, v), make(0 * a, 0.0))


def test_ravel_sorts_keys_and_reads_arrays_in_c_order():
    tree = {"b": np.asfortranarray([[2.0, 3.0], [4.0, 5.0]]), "a": (1.0, None), "c": np.zeros(0)}
    vector, unravel = ab.tree.ravel(tree)
    assert_array_equal(vector, [1.0, 2, 3, 4, 5], strict=True)
    assert_same(unravel(vector), tree)
    assert_same(ab.compile(lambda tree: ab.tree.ravel(tree)[0])(tree), vector)
    assert_same(ab.compile(unravel)(vector), tree)
    with pytest.raises(ValueError, match="5 values"):
        unravel(vector[1:])


def test_unravel_restores_mixed_dtypes():
    tree = np.ones(2, np.float32), np.arange(2), np.array([True]), np.ones(1)
    vector, unravel = ab.tree.ravel(tree)
    assert_same(unravel(vector), tree)
    assert ab.tree.ravel(None)[0].shape == (0,)


def test_trees_are_walked_from_left_to_right():
    tree = {"b": [3, None, Pair(4, 5)], "a": (1, 2)}
    leaves, structure = ab.tree.flatten(tree)
    assert (leaves, structure.num_leaves) == ([1, 2, 3, 4, 5], 5)
    assert ab.tree.unflatten(structure, leaves) == structure.unflatten(leaves) == tree
    assert ab.tree.map(operator.add, tree, tree) == {"b": [6, None, (8, 10)], "a": (2, 4)}
    assert ab.tree.reduce(operator.sub, tree) == ab.tree.reduce(operator.sub, tree, 2) == -13
    assert (ab.tree.all(tree), ab.tree.all([1, (0,)])) == (True, False)
    assert (ab.tree.all({"a": np.ones(2)}), ab.tree.all([1, np.arange(2)])) == (True, False)
    assert ab.tree.leaves(tree, is_leaf=lambda x: isinstance(x, tuple)) == [(1, 2), 3, (4, 5)]
    assert [ab.tree.is_leaf(x) for x in (1.0, "a", np.ones(2), None, (), [1])] == [1, 1, 1, 0, 0, 0]


def test_structures_are_equal_when_all_but_the_leaves_is():
    structures = [ab.tree.structure(make(1, 2)) for make in CONTAINERS.values()]
    structures += [ab.tree.structure(Body(1, 2, "sun"))]
    assert len(set(structures)) == len(structures)
    assert {ab.tree.structure(make(3.0, "b")) for make in CONTAINERS.values()} < set(structures)
    assert ab.tree.structure({"a": 1, "b": 2}) == ab.tree.structure({"b": 1, "a": 2}) != 1


def cyclic():
    tree = []
    tree.append(tree)
    return tree


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ab.tree.map(max, (1, 2), [1, 2]), ValueError, "same structure"),
        (lambda: ab.tree.map(max, {"a": 1}, {"b": 1}), ValueError, "same structure"),
        (lambda: ab.tree.structure((1, 2)).unflatten([1]), ValueError, "2 leaves"),
        (lambda: ab.tree.leaves({1: 1, "a": 2}), TypeError, "sortable"),
        (lambda: ab.compile(lambda x: x)(cyclic()), ValueError, "contains itself"),
        (lambda: ab.tree.register_struct(Body, None, None), ValueError, "already registered"),
        (lambda: ab.tree.register_dataclass(Plain, ["a"], []), ValueError, "each of"),
    ],
)
def test_a_wrong_tree_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_struct_is_a_frozen_dataclass():
    body = Body(1.0)
    assert body.replace(mass=2.0) == ab.tree.replace(body, mass=2.0) == Body(1.0, 2.0)
    assert pickle.loads(pickle.dumps(body)) == body
    assert [each.name for each in ab.tree.fields(body)] == ["position", "mass", "label"]
    assert [ab.tree.is_struct(x) for x in (body, Rocket, Plain, 1)] == [True, True, False, False]
    with pytest.raises(dataclasses.FrozenInstanceError):
        body.mass = 2.0


def test_a_static_field_chooses_the_trace():
    weight = ab.compile(lambda body: body.mass * {"moon": 1.6, "earth": 9.8}[body.label])
    assert [weight(Body(0.0, 1.0, label)) for label in ("moon", "earth")] == [1.6, 9.8]


def test_checks_in_post_init_do_not_see_traced_values():
    @ab.struct
    class Checked:
        mass: float

        def __post_init__(self):
            if self.mass <= 0:
                raise ValueError("mass must be positive")

    assert ab.grad(lambda p: -2 * p.mass)(Checked(1.0)).mass == -2


def test_attributes_from_post_init_are_leaves():
    @ab.struct
    class Disc:
        radius: float

        def __post_init__(self):
            object.__setattr__(self, "area", np.pi * self.radius**2)

    assert_allclose(ab.tree.leaves(Disc(2.0)), [2, 4 * np.pi])
    assert ab.tree.leaves(ab.grad(lambda disc: disc.area)(Disc(2.0))) == [0, 1]
    assert_allclose(ab.grad(lambda radius: Disc(radius).area)(2.0), 4 * np.pi)
    assert_allclose(ab.compile(lambda disc: disc)(Disc(2.0)).area, 4 * np.pi)


class MoonConfig(ab.StructConfig, type="moon"):
    mass: float = 1.0

    def build(self):
        return Body(np.zeros(3), self.mass, self.type)


class RocketConfig(ab.StructConfig, type="rocket"):
    position: np.ndarray


class SceneConfig(ab.StructConfig):
    body: ab.UnionConfig[MoonConfig, RocketConfig]


def test_a_config_chooses_its_class_by_type():
    scene = SceneConfig.model_validate({"body": {"type": "moon", "mass": 2}})
    assert scene.model_dump() == {"body": {"type": "moon", "mass": 2.0}}
    assert ab.compile(lambda body: body.mass * len(body.label))(scene.body.build()) == 8
    rocket = SceneConfig(body=RocketConfig(position=np.ones(3))).body
    assert rocket.type == "rocket"
    with pytest.raises(NotImplementedError, match="RocketConfig"):
        rocket.build()
    for body in ({"type": "comet"}, {"type": "moon", "mass": "heavy"}, {"type": "rocket"}):
        with pytest.raises(pydantic.ValidationError):
            SceneConfig(body=body)
    with pytest.raises(TypeError, match="StructConfig"):
        ab.UnionConfig[MoonConfig, int]


def test_a_config_is_static_by_its_contents():
    func, config = ab.compile(lambda x, c: x * c.mass, static_argnums=1), MoonConfig(mass=2)
    assert func(1.0, config) == 2
    config.mass = 3.0
    assert func(1.0, config) == 3
