"""Running a function as a whole process, imports and all. Linux only: peak memory comes from /proc."""

import importlib
import json
import os
import re
import resource
import subprocess
import sys
import time
from pathlib import Path


def measure(program, *arguments, threads=1):
    """CPU seconds, wall seconds and peak memory, with whatever the program returns as a dict."""
    limits = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], str(threads))
    call = [program.__module__, program.__name__, json.dumps(arguments, default=str)]
    environment = os.environ | limits | {"TQDM_DISABLE": "1"}
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run([sys.executable, __file__, *call], env=environment, capture_output=True, text=True)
    after, wall = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - started
    if done.returncode:
        raise RuntimeError(done.stderr)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"cpu_s": cpu, "wall_s": wall} | json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__":
    module, name, arguments = sys.argv[1:]
    returned = getattr(importlib.import_module(module), name)(*json.loads(arguments))
    # getrusage would report the parent's peak if that was higher.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(json.dumps({"peak_mb": peak * 1024 / 1e6} | (returned or {})))
