"""Random chains of operators, against plain Python. CHUNKMILL_EXAMPLES=N tries N new ones in place of the usual few."""

import functools
import os
import pickle

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import chunkmill as cm
import model

EXAMPLES = os.environ.get("CHUNKMILL_EXAMPLES")


def examples(usual):
    count = int(EXAMPLES or usual)
    return settings(
        max_examples=count,
        derandomize=not EXAMPLES,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


# Every step takes and gives pairs of a key and a text. Those by key are followed by a sort, which fixes their order.
def steps():
    first, second = (lambda pair: pair[0]), (lambda pair: pair[1])

    def both(step, plain):
        return lambda data, pairs: (step(data), plain(pairs))

    def by_key(step, plain):
        return both(lambda data: step(data).sort(repr), lambda pairs: sorted(plain(pairs), key=repr))

    def grouped(fold):
        return lambda pairs: [fold(group) for group in model.groups(pairs, first)]

    def sort(descending):
        return both(
            lambda data: data.sort(first, descending),
            lambda pairs: sorted(pairs, key=lambda pair: model.order(pair[0]), reverse=descending),
        )

    def joined(how):
        def odd(pair):
            return len(pair[1]) % 2

        def flat(match):
            return match if how in ("semi", "anti") else (None, repr(match)[-40:])

        def right_side(pair):
            return (pair[0] if odd(pair) else pair[1][:9]), pair[1][:9]

        return by_key(
            lambda data: data.join(data.map(right_side), on=first, how=how).map(flat),
            lambda pairs: list(map(flat, model.join(pairs, list(map(right_side, pairs)), first, how))),
        )

    def summary(key, group):
        return key, "|".join(text[:5] for _, text in group)

    return {
        "map": both(lambda data: data.map(lambda it: ((it[0],), it[1])), lambda pairs: [((k,), v) for k, v in pairs]),
        "filter": both(
            lambda data: data.filter(lambda it: len(it[1]) % 3), lambda pairs: [it for it in pairs if len(it[1]) % 3]
        ),
        "flat_map": both(
            lambda data: data.flat_map(lambda it: [it, (it[1][:2], "x")]),
            lambda pairs: [made for it in pairs for made in (it, (it[1][:2], "x"))],
        ),
        "map_partitions": both(lambda data: data.map_partitions(list), list),
        "map_batches": both(lambda data: data.map_batches(list, rows=3, format="list"), list),
        "union": both(lambda data: data.union(data), lambda pairs: pairs + pairs),
        "repartition": both(lambda data: data.repartition(3), list),
        "persist": both(lambda data: data.persist(), list),
        "sort": sort(False),
        "sort descending": sort(True),
        "shuffle": by_key(lambda data: data.shuffle(7), list),
        "repartition by": by_key(lambda data: data.repartition(2, by=first), list),
        "distinct": by_key(lambda data: data.distinct(first), grouped(lambda group: group[0])),
        "count_by": by_key(
            lambda data: data.count_by(first).map(lambda it: (it[0], str(it[1]))),
            grouped(lambda group: (group[0][0], str(len(group)))),
        ),
        "reduce_by": by_key(
            lambda data: data.reduce_by(first, lambda a, b: a + b, value=second),
            grouped(lambda group: (group[0][0], "".join(map(second, group)))),
        ),
        "group_by": by_key(
            lambda data: data.group_by(first, lambda key, group: [summary(key, group)]),
            grouped(lambda group: summary(group[0][0], group)),
        ),
        "group_by sorted": by_key(
            lambda data: data.group_by(first, lambda key, group: [summary(None, group)], sort_by=second),
            grouped(lambda group: summary(None, sorted(group, key=second))),
        ),
        **{f"join {how}": joined(how) for how in ("inner", "left", "right", "full", "semi", "anti")},
    }


STEPS = steps()
# With the least memory, a few of the long texts make a task spill, and a join's sides too large to broadcast.
SETTINGS = [{}, {"split_size": 200, "reducers": 3}, {"split_size": "4MiB", "task_memory": "1MiB", "reducers": 2}]


@examples(25)
@given(
    keys=st.lists(model.KEYS, min_size=1, max_size=6),
    picks=st.lists(st.integers(0, 5), max_size=16),
    names=st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=3),
    options=st.sampled_from(SETTINGS),
)
def test_a_chain_of_operators_gives_what_plain_python_does(keys, picks, names, options):
    padding = 150_000 if "task_memory" in options else 0
    pairs = [(keys[pick % len(keys)], f"{index}" + "." * (padding + pick)) for index, pick in enumerate(picks)]
    with cm.local(**options) as mill:
        start = mill.from_items(pairs, parts=1 if padding else None)
        data, expected = functools.reduce(lambda state, name: STEPS[name](*state), names, (start, pairs))
        assert repr(data.collect()) == repr(expected)


@examples(8)
@given(st.lists(model.KEYS, min_size=60, max_size=120) | st.lists(model.NUMBERS, min_size=100, max_size=200))
def test_keys_are_ordered_and_equal_as_in_python(keys):
    with cm.local(reducers=2) as mill:
        data = mill.from_items(keys)
        assert repr(data.sort().collect()) == repr(sorted(keys, key=model.order))
        assert sorted(map(repr, data.distinct())) == sorted(
            repr(group[0]) for group in model.groups(keys, lambda it: it)
        )


@examples(50)
@given(st.lists(st.recursive(model.SCALARS, lambda it: st.lists(it) | st.dictionaries(st.text() | st.integers(), it))))
def test_elements_come_back_as_they_were(values):
    with cm.local() as mill:
        assert repr(mill.from_items(values).collect()) == repr(pickle.loads(pickle.dumps(values)))
