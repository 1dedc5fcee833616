"""A price comparison whose suppliers are simulated, to show each kind of failure in the demo."""

import asyncio
import random
import time
from typing import Literal

from pydantic import BaseModel

from resilience import Backoff, StepFailed, agent, current, sleep, tool, workflow

Trouble = Literal["none", "rate_limit", "one_supplier_down", "checker_down"]

SUPPLIERS = ("north", "south", "east", "west")


class SimulatedError(Exception):
    def __init__(self, status_code: int, message: str) -> None:
        super().__init__(f"{message} (simulated)")
        self.status_code = status_code


class Quote(BaseModel):
    supplier: str
    cents: int


@tool(read_only=True, timeout=5, backoff=Backoff(first=0.8))
async def fetch_quote(supplier: str, part: str, trouble: Trouble) -> Quote:
    await asyncio.sleep(random.uniform(0.4, 1.6))
    if trouble == "rate_limit" and supplier == "south" and current().attempt < 3:
        raise SimulatedError(429, "Too many requests")
    if trouble == "one_supplier_down" and supplier == "west":
        raise SimulatedError(503, "Service unavailable")
    return Quote(supplier=supplier, cents=random.Random(supplier + part).randrange(900, 2_400))


@agent
async def choose(quotes: list[Quote]) -> Quote:
    await asyncio.sleep(random.uniform(0.5, 1.5))
    return min(quotes, key=lambda quote: quote.cents)


@agent
async def check_stock(quote: Quote, down_until: float) -> bool:
    await asyncio.sleep(random.uniform(0.3, 0.8))
    if time.time() < down_until:
        raise SimulatedError(401, "The key has expired. It is renewed within 20 s: resume then")
    return True


@workflow
def compare_prices(part: str, trouble: Trouble = "none") -> Quote:
    """Find the cheapest of four simulated suppliers. `trouble` chooses a failure to simulate."""
    began = current().now().timestamp()
    answers = fetch_quote.map(SUPPLIERS, key=str, errors="collect", part=part, trouble=trouble)
    best = choose([answer for answer in answers if not isinstance(answer, StepFailed)])
    sleep(4)
    check_stock(best, down_until=began + 20 if trouble == "checker_down" else 0)
    return best
