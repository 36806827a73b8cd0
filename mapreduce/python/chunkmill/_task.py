"""The main module of a task's interpreter."""

import os
import sys

from chunkmill._native import serve_tasks

if __name__ == "__main__":
    serve_tasks(sys.argv[-1])
    # A thread that a function has left behind must not keep the process alive.
    os._exit(0)
