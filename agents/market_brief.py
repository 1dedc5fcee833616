"""Write a brief on a share. If the quotes or the model are down, use a fallback and say so.

Quotes come from the service at `SHOP_URL`, which the demo simulates.
"""

import functools
import os
from datetime import timedelta
from typing import Annotated

from pydantic import BaseModel, Field

from resilience import Tunable, agent, current, llm, tool, workflow
from resilience.integrations.http import Http


class Quote(BaseModel):
    symbol: str
    cents: int


class Brief(BaseModel):
    text: str
    notices: list[str]


@functools.cache
def _service(url: str) -> Http:
    return Http(url)


@tool(read_only=True, dependency="quotes", timeout=5, attempts=2)
def latest_quote(symbol: Annotated[str, Field(pattern=r"^[A-Z]{1,6}$")]) -> Quote:
    """The price of a share."""
    return Quote(**_service(os.environ["SHOP_URL"]).get(f"/quotes/{symbol}").json())


latest_quote.fallback_last_good(
    max_age=timedelta(days=1), notice="The price is the last one known.", refresh_after=60
)


@agent(timeout=60, examples=[{"symbol": "ACME", "headlines": ["Acme opens a plant."]}])
def write_brief(
    symbol: str,
    headlines: list[str],
    words: Annotated[int, Tunable, Field(ge=20, le=300, description="The brief's length.")] = 80,
) -> str:
    """Sum up a share's price and its news."""
    quote = latest_quote(symbol)
    facts = f"{symbol} is at {quote.cents / 100:.2f}. Headlines: {headlines}"
    return llm.ask(f"Write a market brief of up to {words} words. {facts}", model="large")


@write_brief.fallback("path", cost_ms=1, weight=0.4, notice="Headlines only, with no analysis.")
def headlines_only(symbol: str, headlines: list[str]) -> str:
    return f"{symbol}: {' '.join(headlines[:3]) or 'no news.'}"


@workflow
def market_brief(symbol: str, headlines: list[str]) -> Brief:
    """Write a brief on a share, with a notice for each fallback that was used."""
    text = write_brief(symbol, headlines)
    return Brief(text=text, notices=[one.notice for one in current().degradations if one.notice])
