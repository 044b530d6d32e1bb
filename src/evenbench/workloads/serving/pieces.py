"""Cut a closed loop into pieces that together send what the whole would."""

from __future__ import annotations

import msgspec

from evenbench.loadgen.figures import Piece
from evenbench.loadgen.protocol import LoadSpec
from evenbench.workloads.serving.settings import MAX_REQUESTS


def next_piece(whole: LoadSpec, sent: list[Piece], share: float) -> LoadSpec | None:
    """Return what brings the load up to this share of its bounds. None if it is there, or was ended early."""
    assert whole.concurrency
    first = sum(len(piece.rows) for piece in sent)
    end = whole.requests
    if share < 1 and whole.requests < MAX_REQUESTS:
        # A multiple of the concurrency, or a server that batches would end each piece on a batch that is not full.
        end = int(share * whole.requests) // whole.concurrency * whole.concurrency
    # A piece runs over while it waits for its last replies, and the next is shorter by that much.
    left_s = share * whole.duration_s - sum(piece.seconds for piece in sent) if whole.duration_s else None
    is_out_of_time = left_s is not None and left_s <= 0
    if first >= end or is_out_of_time or any(piece.was_stopped for piece in sent):
        return None
    return msgspec.structs.replace(whole, first_request=first, requests=end, duration_s=left_s)
