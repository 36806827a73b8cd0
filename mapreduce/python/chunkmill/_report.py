"""What a user learns of the jobs that an action ran."""

from collections import Counter
from collections.abc import Mapping
from typing import Any


class Report:
    """The result of a write.

    Any field of `mapreduce run --json` is an attribute, such as `job`, `state`, `output` and `counters`, and describes
    the last job. `events`, `skipped`, `warnings`, `seconds` and `maps_reused` cover all of the write's `jobs`.

    >>> report = mill.from_items([{"a": 1}, {"a": 2}]).write_jsonl("out")
    >>> report.state, report.count
    ('succeeded', 2)
    """

    def __init__(self, jobs: list[dict[str, Any]], seconds: float) -> None:
        events = Counter[str]()
        for job in jobs:
            events.update(job["counters"].get("events", {}))
        self.jobs = jobs
        self.seconds = seconds
        self.events = dict(events)
        self.counters: dict[str, dict[str, int]] = {**jobs[-1]["counters"], "events": self.events}
        self.count = self.counters["task"]["output_records"] + self.counters["task"].get("output_files", 0)
        self.skipped: list[Mapping[str, Any]] = [record for job in jobs for record in job["skipped"]]
        self.warnings: list[str] = [warning for job in jobs for warning in job["warnings"]]
        self.maps: int = sum(job["maps"] for job in jobs)
        self.maps_reused: int = sum(job["maps_reused"] for job in jobs)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["jobs"][-1][name]
        except KeyError:
            raise AttributeError(f"a report has no {name}") from None

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name] if name in vars(self) else self.jobs[-1][name]

    def __repr__(self) -> str:
        facts = [f"{self.job} {self.state} in {self.seconds:.1f} s"]
        if self.state == "succeeded":
            facts.append(f"{self.count:,} elements in {self.output}")
        if len(self.jobs) > 1:
            facts.append(f"{len(self.jobs)} jobs")
        if self.maps_reused:
            facts.append(f"{self.maps_reused} of {self.maps} maps reused")
        if self.skipped:
            facts.append(f"{len(self.skipped):,} skipped")
        facts += [f"{name}={count:,}" for name, count in self.events.items()]
        return f"<Report: {', '.join(facts)}>"
