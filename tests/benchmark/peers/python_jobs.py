"""Python programs on one engine, each written as that engine's manual teaches. Arguments: ENGINE SCRATCH THREADS.

The engine starts once. Each line of standard input is WORK, SOURCE and TARGET with TABs between them, and is answered
when the work is done. The engine `data` makes the inputs and the checksums instead. Work that takes longer than
$LIMIT_SECONDS is answered with "stopped", and the engine must then be stopped too.
"""

from __future__ import annotations

import importlib
import os
import signal
import sys

if __name__ == "__main__":
    name, scratch, threads = sys.argv[1:]
    # Some engines print to standard output.
    answers, sys.stdout = sys.stdout, sys.stderr
    engine = importlib.import_module(f"python_engines.{name}_jobs").Engine(scratch, int(threads))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    print("ready", file=answers, flush=True)
    for line in sys.stdin:
        work, source, target = line.rstrip("\n").split("\t")
        signal.alarm(int(os.environ.get("LIMIT_SECONDS", 0)))
        try:
            answer = getattr(engine, work)(source, target) or "done"
        except KeyboardInterrupt:
            answer = "stopped"
        signal.alarm(0)
        print(answer, file=answers, flush=True)
    engine.stop()
