"""How a function's failure gets from its task to the user's program."""

import base64
import pickle
import reprlib
import sys
import traceback
import zlib
from pathlib import Path

from chunkmill._native import ChunkmillError
from chunkmill._report import Report
from chunkmill._values import pickled

# The worker keeps such a line in the task's log, and out of the job's error.
CLIENT_LINE_PREFIX = "chunkmill-for-client: "
MAX_CLIENT_LINE_CHARACTERS = 32_000
MAX_SUMMARY_CHARACTERS = 400
MAX_TRACEBACK_CHARACTERS = 3000
MAX_ELEMENT_CHARACTERS = 400


class JobFailed(ChunkmillError):
    """A job has failed or was killed. Its `report` says more, and `__cause__` is the function's own exception.

    >>> try:
    ...     mill.from_items([1, 0]).map(lambda number: 1 / number).collect()
    ... except cm.JobFailed as error:
    ...     print(type(error.__cause__).__name__, "Element: 0" in str(error))
    ZeroDivisionError True
    """

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


def describe(cause: BaseException | str, elements: list[object]) -> str:
    """Runs in the task, and gives the text of its failure. `elements` has the one that it failed on, if any."""
    if isinstance(cause, str):
        lines = [cause]
    else:
        summary = traceback.format_exception_only(cause)[-1].strip()
        lines = [_shortened(summary, MAX_SUMMARY_CHARACTERS), _shortened(_traceback(cause), MAX_TRACEBACK_CHARACTERS)]
        _log_for_client(cause)
    lines += [f"Element: {shown(element)}" for element in elements]
    return "\n".join(filter(None, lines)).encode("utf-8", "backslashreplace").decode()


class _ShortRepr(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = self.maxlong = 120
        self.maxdict = self.maxlist = self.maxtuple = 12

    def repr_bytes(self, value: bytes, level: int) -> str:
        return self.repr_instance(value[: self.maxother], level)


def shown(element: object) -> str:
    return _shortened(_ShortRepr().repr(element), MAX_ELEMENT_CHARACTERS)


def _traceback(error: BaseException) -> str:
    """Without this package's own frames. It is empty if no other code ran."""
    shown = traceback.TracebackException.from_exception(error)
    own = Path(__file__).parent
    shown.stack[:] = [frame for frame in shown.stack if Path(frame.filename).parent != own]
    return "".join(shown.format()).strip() if shown.stack else ""


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 3]} [...] {text[-most * 2 // 3 :]}"


def _log_for_client(error: BaseException) -> None:
    try:
        line = CLIENT_LINE_PREFIX + base64.b64encode(zlib.compress(pickled(error))).decode()
    except Exception:
        return
    if len(line) <= MAX_CLIENT_LINE_CHARACTERS:
        sys.stdout.flush()
        print(f"\n{line}", file=sys.__stderr__, flush=True)


def exception_in(log: str) -> BaseException | None:
    """The exception that a task has left in its log, if it can be rebuilt here."""
    _, found, rest = log.rpartition(f"\n{CLIENT_LINE_PREFIX}")
    try:
        error = pickle.loads(zlib.decompress(base64.b64decode(rest.partition("\n")[0]))) if found else None
    except Exception:
        return None
    return error if isinstance(error, BaseException) else None
