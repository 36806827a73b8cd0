"""The rarer types of values, for the native code that packs and unpacks elements.

A value is described as a kind and a content. The kind "equal" means that the content is to be packed in its place.
"""

import copy
import pickle
import sys
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import cloudpickle

Described = tuple[str, object]

EPOCH = datetime(1970, 1, 1)
EPOCH_UTC = EPOCH.replace(tzinfo=UTC)
EPOCH_DAY = EPOCH.toordinal()
MICROSECOND = timedelta(microseconds=1)
BUILT_IN: dict[type, type] = {float: float, bytes: bytes, bytearray: bytes, tuple: tuple, list: list, Mapping: dict}
IMMUTABLE = frozenset({complex, date, datetime, time, timedelta, Decimal, UUID, range})


def exact(value: Any) -> Described:
    """A description from which the same value, of the same type, is made again."""
    kind = type(value)
    if kind in (datetime, time):
        has_form = not value.fold and (value.tzinfo is None or (kind is datetime and value.tzinfo is UTC))
    else:
        has_form = kind in (int, str, Decimal, date, timedelta, UUID)
    return (has_form and _scalar(value)) or ("pickle", pickled(value))


def for_key(value: Any) -> Described:
    if described := _scalar(value) or _built_in(value):
        return described
    raise TypeError(
        f"a {type(value).__qualname__} cannot be a key; "
        "use strings, bytes, numbers, dates, times, UUIDs, None or tuples of them"
    )


def for_table(value: Any) -> Described:
    if described := _scalar(value) or _built_in(value):
        return described
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray):
        return "equal", list(value) if value.dtype.kind in "mM" else value.tolist()
    raise TypeError(f"a {type(value).__qualname__} cannot be written; make it a dict, a list, a string or a number")


def _scalar(value: Any) -> Described | None:
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NaT or value is pandas.NA):
        return "equal", None
    if isinstance(value, str):
        return "str", str.encode(value, "utf-8", "surrogatepass")
    if isinstance(value, int):
        number = int.__index__(value) + 0
        # Decimal has no limit on the digits that it converts, as str has.
        return ("equal", number) if -(2**63) <= number < 2**63 else ("int", f"{Decimal(number):f}")
    if isinstance(value, Decimal):
        return "decimal", Decimal.__str__(value)
    if isinstance(value, datetime):
        is_naive = value.utcoffset() is None
        since = datetime.__sub__(value, EPOCH if is_naive else EPOCH_UTC)
        return "datetime" if is_naive else "datetime_utc", _nanos(since) + getattr(value, "nanosecond", 0)
    if isinstance(value, date):
        return "date", value.toordinal() - EPOCH_DAY
    if isinstance(value, time) and value.utcoffset() is None:
        return "time", _nanos(datetime.combine(EPOCH, value, None) - EPOCH)
    if isinstance(value, timedelta):
        return "timedelta", _nanos(value) + getattr(value, "nanoseconds", 0)
    if isinstance(value, UUID):
        return "uuid", value.int
    return None


def _built_in(value: Any) -> Described | None:
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic):
        item = value.item()
        if value.dtype.kind in "mM" and isinstance(item, int):
            return "datetime" if value.dtype.kind == "M" else "timedelta", value.astype(
                f"{value.dtype.kind}8[ns]"
            ).item()
        return None if isinstance(item, numpy.generic) else ("equal", item)
    return next((("equal", plain(value)) for kind, plain in BUILT_IN.items() if isinstance(value, kind)), None)


def _nanos(span: timedelta) -> int:
    return ((span.days * 86_400 + span.seconds) * 1_000_000 + span.microseconds) * 1000


def pickled(value: object) -> bytes:
    return bytes(cloudpickle.dumps(value))


unpickled = pickle.loads
make_decimal = Decimal


def copied(value: object) -> object:
    return value if type(value) in IMMUTABLE else copy.deepcopy(value)


def make_str(text: bytes) -> str:
    return text.decode("utf-8", "surrogatepass")


def make_int(digits: str) -> int:
    return int(Decimal(digits))


def make_uuid(number: int) -> UUID:
    return UUID(int=number)


def make_date(days: int) -> date:
    return date.fromordinal(days + EPOCH_DAY)


def make_time(nanos: int) -> time:
    if nanos % 1000:
        raise ValueError("a time of day has nanoseconds, which Python's time cannot hold; use map_batches")
    return (EPOCH + MICROSECOND * (nanos // 1000)).time()


def make_datetime(nanos: int, is_utc: bool) -> datetime:
    if nanos % 1000:
        timestamp: datetime = _pandas().Timestamp(nanos, tz=UTC if is_utc else None)
        return timestamp
    return (EPOCH_UTC if is_utc else EPOCH) + MICROSECOND * (nanos // 1000)


def make_timedelta(nanos: int) -> timedelta:
    span: timedelta = _pandas().Timedelta(nanos) if nanos % 1000 else MICROSECOND * (nanos // 1000)
    return span


def _pandas() -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ValueError(
            "a value has nanoseconds, which need pandas; install it, and on a cluster name it in requirements="
        ) from error
    return pandas
