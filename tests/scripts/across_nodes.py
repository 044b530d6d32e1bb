"""One rank on each node. They meet at the address that the harness gives, and the second is the slower."""

import os
import socket
import sys
import time

from evenbench import trial

address, rank = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])), int(os.environ["NODE_RANK"])
if rank == 0:
    with socket.create_server(("", address[1])) as server:
        peer = server.accept()[0]
else:
    while (peer := socket.socket()).connect_ex(address):
        time.sleep(0.05)
for step in trial.steps(range(20)):
    peer.sendall(b"x")
    peer.recv(1)
    time.sleep(0.02 * rank)
    if rank == 1 and step == trial.params.get("fail_at"):
        sys.exit("ValueError: the second node broke")
print("rank", rank, "has ended")
