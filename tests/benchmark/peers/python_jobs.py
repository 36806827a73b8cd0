"""Python programs on one engine, each written as that engine's manual teaches. Arguments: ENGINE SCRATCH THREADS.

The engine starts once. Each line of standard input is WORK, SOURCE and TARGET with TABs between them, and is answered
when the work is done. The engine `data` makes the inputs and the checksums instead.
"""

from __future__ import annotations

import importlib
import sys

if __name__ == "__main__":
    name, scratch, threads = sys.argv[1:]
    # Some engines print to standard output.
    answers, sys.stdout = sys.stdout, sys.stderr
    engine = importlib.import_module(f"python_engines.{name}_jobs").Engine(scratch, int(threads))
    print("ready", file=answers, flush=True)
    for line in sys.stdin:
        work, source, target = line.rstrip("\n").split("\t")
        print(getattr(engine, work)(source, target) or "done", file=answers, flush=True)
    engine.stop()
