"""Find the bad links in a sweep of pairs of nodes."""

from __future__ import annotations

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import compress

from evenbench.analysis.gates.judgements import ON_SOCKETS, fell_back_to_sockets, judgement_of
from evenbench.analysis.rows import ResultRow
from evenbench.records.acceptance import Judgement
from evenbench.records.diagnoses import Links
from evenbench.util.units import count_of, format_bytes

#: A pair is slow if it has less than this share of the usual bandwidth. A link that lost half its lanes has 0.5.
SLOW_SHARE = 0.75
#: It must have been slow in so many tries, of which all but the first had a quiet network.
FEWEST_TRIES = 3
#: A device's own link is bad if it is slow with this share of its partners, and with at least two.
MOST_PARTNERS = 0.75
#: Racks are told apart if the pairs within them are this many times as fast as those between them.
RACK_FACTOR = 3
#: The GPUs whose NVLink reaches the other nodes of their rack.
RACK_SCALE_GPUS = re.compile(r"G[BH]\d00")
SPLIT = (
    "the nodes form groups that are far faster within than between them. That is sound only if each group shares a "
    "faster fabric, such as NVLink. Otherwise look at the switches between them"
)
#: A node and one of its devices.
End = tuple[int, int]


def can_compare(links: Links) -> bool:
    rates = [rate for of_pair in links.bytes_per_s for rate in of_pair]
    return len(rates) > 1 or 0 in rates


def judge_links(row: ResultRow, links: Links) -> list[Judgement]:
    if fell_back_to_sockets(row):
        return [judgement_of(row, "unknown", about="link", reason=ON_SOCKETS)]
    if not can_compare(links):
        return []
    sweeps = {where: _Sweep(row, part) for where, part in _by_fabric(links).items()}
    judgements = [fault for sweep in sweeps.values() for fault in sweep.faults()]
    slowest = ", and ".join(f"{where}{sweep.slowest()}" for where, sweep in sweeps.items())
    gpus = row.site.machine.get("gpus") if row.site else None
    if len(sweeps) > 1 and not RACK_SCALE_GPUS.search(str(gpus)):
        judgements.append(judgement_of(row, "unknown", about="link", reason=f"{SPLIT}: {slowest}"))
    nodes = len(links.hosts)
    tried = f"{len(links.pairs):,} of the {count_of(nodes * (nodes - 1) // 2, 'pair')} of nodes were tried"
    return judgements or [judgement_of(row, "pass", about="link", reason=f"{tried}, and {slowest}")]


def _by_fabric(links: Links) -> dict[str, Links]:
    """Split the pairs within racks from those between them, if their rates show racks. The keys say which are which."""
    least = max(map(max, links.bytes_per_s)) / RACK_FACTOR
    racks = {node: {node} for node in range(len(links.hosts))}
    for (first, second), of_pair in zip(links.pairs, links.bytes_per_s, strict=True):
        if max(of_pair) > least and second not in racks[first]:
            joined = racks[first] | racks[second]
            racks.update(dict.fromkeys(joined, joined))
    within = [second in racks[first] for first, second in links.pairs]
    between = [pair for pair, is_within in zip(links.pairs, within, strict=True) if not is_within]
    # A bad node is slow with all, and so stands alone. A few bad paths touch only a few nodes.
    crossing = {node for pair in between if all(len(racks[end]) > 1 for end in pair) for node in pair}
    if len(crossing) <= len(links.hosts) / 2:
        return {"": links}
    return {
        "within groups ": _some_pairs(links, within),
        "between them ": _some_pairs(links, [not is_within for is_within in within]),
    }


def _some_pairs(links: Links, chosen: list[bool]) -> Links:
    return Links(
        hosts=links.hosts,
        pairs=list(compress(links.pairs, chosen)),
        bytes_per_s=list(compress(links.bytes_per_s, chosen)),
        tries=list(compress(links.tries, chosen)),
    )


class _Sweep:
    def __init__(self, row: ResultRow, links: Links) -> None:
        self._row = row
        self._links = links
        self._devices = len(links.bytes_per_s[0])
        rates = sorted(rate for of_pair in links.bytes_per_s for rate in of_pair)
        # The upper quartile, since one bad node among three or four spoils half the pairs.
        self._usual = rates[3 * len(rates) // 4]
        self._slowest = rates[0]
        self._partners = Counter(node for pair in links.pairs for node in pair)
        #: The rate and the tries of each slow pair of ends.
        self._slow: dict[tuple[End, End], tuple[float, int]] = {}
        for (first, second), of_pair, tries in zip(links.pairs, links.bytes_per_s, links.tries, strict=True):
            for device, rate in enumerate(of_pair):
                if not rate or rate < SLOW_SHARE * self._usual:
                    self._slow[(first, device), (second, device)] = rate, tries

    def slowest(self) -> str:
        share = self._slowest / self._usual if self._usual else 0
        return f"the slowest has {share:.0%} of the usual {format_bytes(self._usual)}/s"

    def faults(self) -> Iterator[Judgement]:
        rates_by_end: dict[End, list[float]] = defaultdict(list)
        for ends, (rate, tries) in self._slow.items():
            if tries >= FEWEST_TRIES or not rate:
                for end in ends:
                    rates_by_end[end].append(rate)
        bad_ends = {
            end: rates
            for end, rates in sorted(rates_by_end.items())
            if len(rates) >= max(2, MOST_PARTNERS * self._partners[end[0]])
        }
        yield from self._of_ends(bad_ends)
        hosts = self._links.hosts
        for (first, second), (rate, tries) in self._slow.items():
            if first not in bad_ends and second not in bad_ends:
                name = f"{hosts[first[0]]} to {hosts[second[0]]}{self._device_words(first[1])}"
                if tries >= FEWEST_TRIES or not rate:
                    yield self._failure(name, [rate], f"in {count_of(tries, 'round')}")
                else:
                    reason = "it was slow, but not tried often enough to be sure. Run it again"
                    yield judgement_of(self._row, "unknown", about="link", link=name, reason=reason)

    def _of_ends(self, bad_ends: dict[End, list[float]]) -> Iterator[Judgement]:
        """Name each bad end, or else the switch that most nodes' devices of one number share."""
        hosts = self._links.hosts
        for device in range(self._devices):
            rates_by_node = {node: rates for (node, number), rates in bad_ends.items() if number == device}
            if self._devices > 1 and len(rates_by_node) > len(hosts) / 2:
                rates = [rate for rates in rates_by_node.values() for rate in rates]
                yield self._failure(f"the rail of device {device}", rates, f"on {len(rates_by_node):,} nodes")
                continue
            for node, rates in rates_by_node.items():
                partners = f"with {len(rates)} of its {self._partners[node]} partners"
                yield self._failure(f"{hosts[node]}{self._device_words(device)}", rates, partners)

    def _failure(self, name: str, rates: list[float], extent: str) -> Judgement:
        if 0 in rates:
            return judgement_of(self._row, "fail", about="link", link=name, reason="data arrived wrong")
        rate = statistics.median(rates)
        reason = f"it carries {format_bytes(rate)}/s {extent}, where {format_bytes(self._usual)}/s is usual"
        return judgement_of(self._row, "fail", about="link", link=name, value=rate / self._usual, reason=reason)

    def _device_words(self, device: int) -> str:
        return f" (device {device})" if self._devices > 1 else ""
