"""Hypothesis strategies that apply small mutations to valid input, since random input fails at its first
byte.
"""

import copy

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

NUMBERS = [0, -1, 1, 2, 0.5, -0.0, 5e-324, 1e-300, 1e300, 2**31, 2**63, 10**400, float("inf"), float("nan")]
scalars = st.sampled_from([*NUMBERS, True, "", "x", "1", "\0"])


def configure_fuzzing(examples):
    return settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=examples,
        phases=[Phase.explicit, Phase.generate],  # Inputs are small already, and shrinking takes minutes.
        suppress_health_check=list(HealthCheck),
    )


def generate_values(leaves=scalars, keys=("", "x")):
    return leaves | st.recursive(
        leaves,
        lambda children: (
            st.lists(children, max_size=3) | st.dictionaries(st.sampled_from(keys), children, max_size=2)
        ),
        max_leaves=4,
    )


def list_paths(tree, prefix=()):
    """The path of every entry in nested dictionaries and lists."""
    entries = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    return [path for key, value in entries for path in [(*prefix, key), *list_paths(value, (*prefix, key))]]


@st.composite
def edit_tree(draw, tree, replacements):
    """A copy of `tree` with one entry replaced or removed."""
    *prefix, key = draw(st.sampled_from(list_paths(tree)))
    parent = tree = copy.deepcopy(tree)
    for parent_key in prefix:
        parent = parent[parent_key]
    if draw(st.integers(0, 7)):
        parent[key] = draw(replacements)
    else:
        del parent[key]
    return tree


@st.composite
def splice_bytes(draw, data, pieces=()):
    """`data` with a few short ranges replaced."""
    for _ in range(draw(st.integers(1, 3))):
        offset = draw(st.integers(0, len(data)))
        replacement = draw(st.binary(max_size=4) | st.sampled_from([b"", *pieces]))
        data = data[:offset] + replacement + data[offset + draw(st.integers(0, 8)) :]
    return data
