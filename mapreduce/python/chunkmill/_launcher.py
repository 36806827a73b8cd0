"""The shell script that is a Python job's program. It finds an interpreter, and has that run `_task.py`."""

import os
import site
import sys
from shlex import quote

# Compiled code and extension modules fit an interpreter for which this prints the same.
DESCRIBE = 'import sys,os; print(sys.implementation.name, "%d.%d" % sys.version_info[:2] + sys.abiflags, os.uname()[4])'

# A task has a home of its own, and would miss the editable installs in the user's.
ON_THIS_MACHINE = """#!/bin/sh
export PYTHONPATH={path}"${{PYTHONPATH:+:$PYTHONPATH}}" PYTHONUSERBASE={user_base}
exec {python} -P -u {task} "$@"
"""

ON_A_NODE = """#!/bin/sh
found=
for python in ${{CHUNKMILL_PYTHON:+"$CHUNKMILL_PYTHON"}} {candidates}; do
    kind=$("$python" -I -S -c {describe} 2>/dev/null) || continue
    [ "$kind" = {wanted} ] && exec "$python" -S -s -P -u {task} "$@"
    case "$found" in *"$kind"*) ;; *) found="${{found:+$found and }}$kind" ;; esac
done
echo "This job needs Python as its client has it:" {wanted}". Tasks on $CHUNKMILL_NODE find ${{found:-none}}." >&2
echo "Install Python {version} there, or name it with env={{'CHUNKMILL_PYTHON': PATH}}." >&2
echo "Outside /usr and /opt, an administrator must add it to task-read." >&2
exit 127
"""


def on_this_machine() -> str:
    """The paths are not among the job's variables, since an incremental run would hash all that they hold."""
    return ON_THIS_MACHINE.format(
        path=quote(os.pathsep.join(map(os.path.abspath, sys.path))),
        user_base=quote(site.getuserbase()),
        python=quote(sys.executable),
        task=quote(os.path.join(os.path.dirname(os.path.abspath(__file__)), "_task.py")),
    )


def on_a_node(task: str) -> str:
    """`task` is the path of `_task.py` in a task's folder. The interpreter sees none of the node's own packages."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    # A node often has its Python where the client has, and on a local cluster it always does.
    candidates = [os.path.realpath(sys.executable), f"python{version}"]
    candidates += [f"{folder}/bin/python{version}" for folder in ("/usr/local", "/usr", "/opt/conda")] + ["python3"]
    return ON_A_NODE.format(
        candidates=" ".join(map(quote, dict.fromkeys(candidates))),
        describe=quote(DESCRIBE),
        wanted=quote(f"{sys.implementation.name} {version}{sys.abiflags} {os.uname().machine}"),
        task=quote(task),
        version=version,
    )
