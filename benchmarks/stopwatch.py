"""Runs a command, and prints its exit code, its seconds, its peak memory in KiB and its CPU seconds.

Linux counts a parent's memory in the peak of each child that it starts, so this parent is kept small.
"""

import os
import sys
import time

devnull_redirects = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
start_time = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=devnull_redirects), 0)
seconds = time.perf_counter() - start_time
print(os.waitstatus_to_exitcode(status), seconds, usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
