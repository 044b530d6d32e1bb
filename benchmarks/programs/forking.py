"""Holds `shared` MB in all its processes, and `own` MB more in each of three children. Arguments: shared own"""

import os
import sys
import time

shared_mb, own_mb = map(int, sys.argv[1:])
shared = b"s" * (shared_mb * 10**6)
ready, tell = os.pipe()
finished, finish = os.pipe()
for _ in range(3):
    if os.fork() == 0:
        os.close(finish)
        own = b"o" * (own_mb * 10**6)
        os.write(tell, b".")
        os.read(finished, 1)
        os._exit(0)
for _ in range(3):
    os.read(ready, 1)
time.sleep(1.5)
os.close(finish)
for _ in range(3):
    os.wait()
