"""Prices: typed, or looked up by cloud and instance type."""

from __future__ import annotations

import math
import re
from datetime import date

from evenbench.errors import InputError
from evenbench.prices.lookup import PriceQuery, look_up
from evenbench.records.prices import Price

AMOUNT = re.compile(
    r"(?:us)?\$?\s*(?:usd)?\s*([-+]?[\d.]+(?:e[-+]?\d+)?)\s*(?:usd|\$)?\s*(?:(?:/|per )\s*(?:h|hr|hour))?"
)
FORMS = "US dollars an hour, such as 0.26, or CLOUD/INSTANCE[/REGION][/spot], such as aws/g5.xlarge"


def price_of(given: str | float, source: str) -> Price:
    """Read an amount, which is credited to `source`, or look an instance up."""
    text = str(given).strip().lower()
    if amount := AMOUNT.fullmatch(text):
        try:
            value = float(amount[1])
        except ValueError:
            value = math.nan
        if not 0 < value < 1e9:
            raise InputError(f"a price must be a number above zero, not {given}. Leave it out if it is unknown.")
        return Price(usd_per_hour=value, source=source, date=date.today().isoformat())
    parts = [part.strip() for part in text.split("/")]
    spot = parts[-1] == "spot"
    if spot:
        parts.pop()
    if len(parts) not in (2, 3) or not parts[0].isalpha() or not all(parts):
        raise InputError(f"{given!r} is not a price. Give {FORMS}.")
    cloud, machine, *region = parts
    instance, _, accelerator = machine.partition("+")
    return look_up(PriceQuery(cloud, instance, region[0] if region else None, spot, accelerator or None))
