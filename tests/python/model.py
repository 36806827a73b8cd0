"""The operators in plain Python, over lists, and the awkward values to try them on."""

import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

from hypothesis import strategies as st

NUMBERS = st.one_of(
    st.sampled_from([0, 1, -1, True, False, 0.0, -0.0, 1.0, 0.1, Decimal("0.1"), Decimal("1.00"), math.inf, -math.inf]),
    st.sampled_from([2**53, 2**53 + 1, float(2**53), 2**63, -(2**63) - 1, float(2**63), 10**400, Decimal("1e-400")]),
    st.integers(),
    st.floats(),
    st.decimals(allow_nan=False),
)
ZONES = st.sampled_from([UTC, timezone(timedelta(hours=1)), timezone(timedelta(hours=-7))])
SCALARS = st.one_of(
    st.none(),
    NUMBERS,
    st.text(st.sampled_from("ab\0\n\t\xff\ud800\U0001f600"), max_size=3),
    st.text("ab", max_size=2).map(lambda end: "long" * 30 + end),
    st.binary(max_size=2),
    st.dates(),
    st.times(),
    st.datetimes(),
    st.datetimes(datetime(2020, 1, 1), datetime(2020, 1, 1, 2), timezones=ZONES),
    st.timedeltas(),
    st.uuids(),
)
KEYS = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=4)

RANKS = [(int, float, Decimal), str, bytes, "date", time, "naive", "aware", timedelta, UUID, tuple]


def order(key):
    """A value that Python compares as the contract says that keys do."""
    if key is None:
        return (-1,)
    if isinstance(key, float) and math.isnan(key):
        return (len(RANKS),)
    if isinstance(key, date):
        kind = "date" if type(key) is date else "aware" if key.tzinfo else "naive"
        return RANKS.index(kind), key
    rank = next(rank for rank, kind in enumerate(RANKS) if not isinstance(kind, str) and isinstance(key, kind))
    return rank, tuple(map(order, key)) if isinstance(key, tuple) else key


def groups(elements, key):
    found = {}
    for element in elements:
        found.setdefault(order(key(element)), []).append(element)
    return list(found.values())


def join(left, right, key, how):
    def matches(element, others):
        return [other for other in others if order(key(other)) == order(key(element))]

    if how in ("semi", "anti"):
        return [element for element in left if bool(matches(element, right)) == (how == "semi")]
    pairs = [(element, other) for element in left for other in matches(element, right)]
    if how in ("left", "full"):
        pairs += [(element, None) for element in left if not matches(element, right)]
    if how in ("right", "full"):
        pairs += [(None, other) for other in right if not matches(other, left)]
    return pairs
