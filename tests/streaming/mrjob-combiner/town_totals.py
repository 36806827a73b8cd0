"""Takes the task flags and the JSON lines of an mrjob job, without needing mrjob."""
import itertools
import json
import sys


def emit(key: str, value: int) -> None:
    print(json.dumps(key) + "\t" + json.dumps(value))


lines = (raw.decode("utf-8").rstrip("\n") for raw in sys.stdin.buffer)
if "--mapper" in sys.argv:
    for line in lines:
        town, trips = line.split()
        print("reporter:counter:trips,read,1", file=sys.stderr)
        emit(town, int(trips))
else:
    rows = (line.split("\t") for line in lines)
    for key, group in itertools.groupby(rows, lambda row: row[0]):
        emit(json.loads(key), sum(json.loads(row[1]) for row in group))
