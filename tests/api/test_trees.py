"""`tree`, `tree_util` and `flatten_util`."""

import collections
import dataclasses
import operator

import numpy as np
import pytest
from minijax.flatten_util import ravel_pytree

import minijax
from minijax import tree, tree_util

Point = collections.namedtuple("Point", "x y")


@tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    name: str = tree.static(default="dense")


NESTED = {"b": [1, None, Point(2, 3)], "a": Layer(4)}


def test_key_paths():
    pairs, structure = tree.flatten_with_path(NESTED)
    assert structure == tree.structure(NESTED)
    assert {tree_util.keystr(path): leaf for path, leaf in pairs} == {
        "['a'].weight": 4,
        "['b'][0]": 1,
        "['b'][2].x": 2,
        "['b'][2].y": 3,
    }


def test_is_leaf_with_and_without_the_path():
    by_path = tree.leaves_with_path(NESTED, lambda path, _: len(path) == 1, True)
    by_value = tree.leaves_with_path(NESTED, lambda value: isinstance(value, list | Layer))
    assert by_path == by_value
    assert [leaf for _, leaf in by_path] == [NESTED["a"], NESTED["b"]]


def test_map_with_path_takes_more_trees():
    result = tree.map_with_path(lambda path, x, y: (path[0].idx, x, y), [1, 2], [[3], 4])
    assert result == [(0, 1, [3]), (1, 2, 4)]


def test_reductions():
    assert tree.reduce(operator.sub, NESTED) == 4 - 1 - 2 - 3
    assert tree.reduce(operator.add, [], 5) == 5
    assert tree.reduce_associative(lambda a, b: (a, b), [1, 2, 3]) == (1, (2, 3))
    assert tree.reduce_associative(operator.add, None, identity=0) == 0
    assert tree.all(NESTED) and not tree.all([1, {"a": 0}])
    with pytest.raises(TypeError, match="identity"):
        tree.reduce_associative(operator.add, None)


def test_broadcast_and_transpose():
    assert tree.broadcast((1, 2), ([0, 0], {"a": 0})) == ([1, 1], {"a": 2})
    rows = [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    outer = tree.structure([0, 0])
    assert tree.transpose(outer, None, rows) == {"a": [1, 3], "b": [2, 4]}
    with pytest.raises(TypeError, match="expected"):
        tree.transpose(outer, tree.structure((0, 0, 0)), rows)


def test_one_level():
    structure = tree.structure((1, [2, 3], None))
    assert tree_util.treedef_tuple(tree_util.treedef_children(structure)) == structure
    assert [tree_util.treedef_is_leaf(child) for child in structure.children()] == [1, 0, 1]
    assert tree_util.flatten_one_level(NESTED) == ([NESTED["a"], NESTED["b"]], ("a", "b"))
    assert tree_util.all_leaves([1, "a"]) and not tree_util.all_leaves([1, None])
    with pytest.raises(ValueError, match="container"):
        tree_util.flatten_one_level(1)


def test_ravel_restores_shapes_and_dtypes():
    value = {"a": np.arange(4, dtype=np.int8).reshape(2, 2), "b": 0.5, "c": np.zeros(0, bool)}
    flat, unravel = ravel_pytree(value)
    np.testing.assert_array_equal(flat, np.float32([0, 1, 2, 3, 0.5]), strict=True)
    restored = minijax.jit(unravel)(flat)
    np.testing.assert_array_equal(restored["a"], value["a"], strict=True)
    assert float(restored["b"]) == 0.5 and restored["c"].dtype == bool
    assert unravel == ravel_pytree(value)[1]
    with pytest.raises(TypeError, match="float32"):
        unravel(np.arange(5))
    with pytest.raises(ValueError, match=r"\(5,\)"):
        unravel(np.zeros(6, np.float32))


def test_ravel_of_one_dtype_accepts_any_vector():
    assert ravel_pytree([1.0, 2.0])[1](np.int32([3, 4]))[1].dtype == np.int32
    assert ravel_pytree([1.0, 2.0])[0].weak_type
    flat, unravel = ravel_pytree({"a": None})
    assert flat.shape == (0,) and unravel(flat) == {"a": None}
