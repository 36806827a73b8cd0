"""Which columns of each dataset an action uses, so that a reader of Parquet can leave the others out."""

from collections import Counter

from chunkmill import _graph as graph
from chunkmill._graph import Node, columns_in

# `None` stands for all columns.
Columns = frozenset[str] | None

CLASH_SUFFIX = "_right"


def used_columns(root: Node, uses: Counter[Node]) -> dict[Node, Columns]:
    """A name need not be a column of its node: both sides of a join are asked for all that the join is."""
    used: dict[Node, Columns] = {root: None}
    unvisited_users, ready = uses.copy(), [root]
    while ready:
        node = ready.pop()
        for index, parent in enumerate(node.parents):
            used[parent] = _both(used.get(parent, frozenset()), _of_parent(node, index, used[node]))
            unvisited_users[parent] -= 1
            ready += [] if unvisited_users[parent] else [parent]
    return used


def _both(some: Columns, more: Columns) -> Columns:
    return None if some is None or more is None else some | more


def _in_key(key: graph.Key) -> Columns:
    names = columns_in(key)
    return None if names is None else frozenset(names)


def _of_parent(node: Node, index: int, used: Columns) -> Columns:
    match node:
        case graph.Step(operator="select", arguments=list(names)):
            return frozenset(names)
        case graph.Step(operator="sample") | graph.Shuffle(operator="random") | graph.Balance() | graph.Union():
            return used
        case graph.Shuffle(operator="aggregate", arguments={"keys": keys, "aggregates": aggregates}):
            return frozenset([*keys, *(it["column"] for it in aggregates if it["column"] is not None)])
        case graph.Shuffle(operator="count"):
            return _in_key(node.arguments)
        # Fewer columns may have a join broadcast, and its new order would change which row `distinct` keeps.
        case graph.Shuffle(operator="distinct"):
            return None
        case graph.Shuffle(operator="hash"):
            return _both(used, _in_key(node.arguments))
        case graph.Shuffle(operator="sort"):
            return _both(used, _in_key(node.arguments["key"]))
        case graph.Join(how="semi" | "anti") if columns_in(node.keys[index]):
            return _both(frozenset() if index else used, _in_key(node.keys[index]))
        case graph.Join() if used is not None and all(map(columns_in, node.keys)):
            return _both(_with_clashes(used), _in_key(node.keys[index]))
        case _:
            return None


def _with_clashes(names: frozenset[str]) -> Columns:
    """A column `v_right` may be the right side's `v`, which has that name only while the left side has a `v` too."""
    shorter = frozenset(name.removesuffix(CLASH_SUFFIX) for name in names if name.endswith(CLASH_SUFFIX))
    return _both(names, _with_clashes(shorter)) if shorter else names
