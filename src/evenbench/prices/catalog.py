"""Price lists in the format of SkyPilot's public catalog: fetched and cached, or shipped."""

from __future__ import annotations

import http.client
import math
import os
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from evenbench.errors import InputError
from evenbench.util import cache
from evenbench.util.files import short_hash, write_atomically
from evenbench.util.tables import cells, find_header, lines_of
from evenbench.util.text import as_utf8

ADDRESS = "https://raw.githubusercontent.com/skypilot-org/skypilot-catalog/master/catalogs"
#: Newest first. Some clouds' files stayed behind in an older version of the catalog.
VERSIONS = ("v8", "v7", "v6", "v5")
FRESH_S = 24 * 3600
MAX_BYTES = 64 * 2**20
SHIPPED = Path(__file__).with_name("shipped.csv")


@dataclass(frozen=True)
class Offer:
    #: Empty in a row of GCP's accelerators, which are priced apart.
    instance: str
    accelerator: str
    accelerators: float | None
    region: str
    on_demand: float | None
    spot: float | None
    source: str
    date: str


def shipped(cloud: str) -> list[Offer]:
    rows = (row for row in _rows(SHIPPED.read_bytes()) if row["cloud"] == cloud)
    return [_offer(row, f"evenbench's table, from {row['source']}", row["date"]) for row in rows]


def published(cloud: str) -> list[Offer]:
    """Return the catalog's offers, however old the cached copy is if no new one can be had. Empty if none is."""
    address = os.environ.get("EVENBENCH_CATALOG_URL", ADDRESS).rstrip("/")
    folder = cache.home() / "prices" / short_hash(address)
    paths = [folder / version / f"{cloud}.csv" for version in VERSIONS]
    copies = [path for path in paths if path.exists()]
    if not copies or time.time() - copies[0].stat().st_mtime > FRESH_S:
        with suppress(OSError, ValueError, InputError, http.client.HTTPException):
            copies = _refresh(address, cloud, folder) or copies
    for copy in copies:
        fetched = date.fromtimestamp(copy.stat().st_mtime).isoformat()
        source = f"SkyPilot's catalog, {copy.parent.name}/{cloud}/vms.csv"
        with suppress(InputError):
            return list(_read(copy.read_bytes(), source, fetched))
    return []


def _refresh(address: str, cloud: str, folder: Path) -> list[Path]:
    for version in VERSIONS:
        try:
            with urllib.request.urlopen(f"{address}/{version}/{cloud}/vms.csv", timeout=10) as response:
                content = response.read(MAX_BYTES)
                whole = not response.read(1) and not getattr(response, "length", None)
        except urllib.error.HTTPError as error:
            if error.code == 404:
                continue
            raise
        # A login page or half a download must not replace a good copy.
        if whole and list(_read(content, "", "")):
            copy = folder / version / f"{cloud}.csv"
            write_atomically(copy, content)
            return [copy]
    return []


def _read(content: bytes, source: str, fetched: str) -> Iterator[Offer]:
    return (_offer(row, source, fetched) for row in _rows(content))


def _rows(content: bytes) -> Iterator[dict[str, str]]:
    """Yield each line's cells by their plain titles. No cell spans lines, so a stray quote costs no other row."""
    lines = lines_of(as_utf8(content, "the catalog"))
    header = find_header(lines, lambda found: {"instancetype", "region", "price"} <= set(found.titles))
    if not header:
        raise InputError("it is no catalog.")
    for line in lines[header.index + 1 :]:
        row = cells(line, header.delimiter)
        if not any(row[len(header.titles) :]):  # Or its cells have shifted, as by a decimal comma.
            yield dict.fromkeys(header.titles, "") | dict(zip(header.titles, row, strict=False))


def _offer(row: dict[str, str], source: str, dated: str) -> Offer:
    return Offer(
        instance=row["instancetype"].lower(),
        accelerator=row.get("acceleratorname", "").lower(),
        accelerators=_positive(row.get("acceleratorcount", "")),
        region=row["region"].lower(),
        on_demand=_positive(row["price"]),
        spot=_positive(row.get("spotprice", "")),
        source=source,
        date=dated,
    )


def _positive(text: str) -> float | None:
    """Read a positive number. The catalog writes a price that it lacks as nothing, or as zero."""
    try:
        value = float(text)
    except ValueError:
        return None
    return value if 0 < value < math.inf else None
