"""Works and idles by turns, for random times of 2 s on average. Arguments: seed, its parent's id"""

import os
import random
import sys
import time

seed, parent = map(int, sys.argv[1:])
dice, block = random.Random(seed), bytearray(32 << 20)
while os.getppid() == parent:
    until = time.monotonic() + dice.expovariate(1 / 2)
    while time.monotonic() < until:
        bytes(block)
    time.sleep(dice.expovariate(1 / 2))
