"""Runs a command, and writes its exit code, seconds, processor seconds and peak KiB to a file.

A child's peak memory starts at its parent's, so this parent is kept as small as it can be.
"""

import os
import sys
import time

started = time.monotonic()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
seconds = time.monotonic() - started
processor = usage.ru_utime + usage.ru_stime
with open(sys.argv[1], "w") as file:
    print(os.waitstatus_to_exitcode(status), seconds, processor, usage.ru_maxrss, file=file)
