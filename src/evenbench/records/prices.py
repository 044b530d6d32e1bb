"""What an hour of a site costs, and how its provider counts time."""

from __future__ import annotations

import math

from pydantic import Field

from evenbench.records import Record


class Billing(Record):
    rule: str = "by the second, as no rounding is known"
    minimum_s: float = Field(default=0, ge=0)
    increment_s: float = Field(default=1, gt=0)
    rounds_up: bool = True

    def billed_s(self, seconds: float) -> float:
        increments = seconds / self.increment_s
        whole = math.ceil(increments) if self.rounds_up else math.floor(increments)
        return max(self.minimum_s, whole * self.increment_s)


class Price(Record):
    usd_per_hour: float = Field(gt=0)
    #: What was looked up, such as `aws/g5.xlarge/us-east-2/spot`. None for a typed price.
    offer: str | None = None
    source: str
    #: When it was typed, fetched or compiled.
    date: str
    billing: Billing = Billing()
    warning: str | None = None

    def usd(self, seconds: float) -> float:
        return self.usd_per_hour * seconds / 3600

    def billed_usd(self, seconds: float) -> float:
        return self.usd(self.billing.billed_s(seconds))
