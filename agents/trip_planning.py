"""Plan a trip with a model: read the request, pick sights, add up the costs and plan each day.

It needs a model named `planner` in resilience.toml. The demo simulates that model.
"""

from typing import Annotated

from pydantic import BaseModel, Field

from resilience import Budget, agent, llm, workflow

MODEL = "planner"
_DAILY_EUROS = 90


class Wish(BaseModel):
    city: Annotated[str, Field(min_length=1)]
    days: Annotated[int, Field(ge=1, le=30)]
    interests: list[str]


class Sight(BaseModel):
    name: str
    entry_euros: Annotated[int, Field(ge=0)]


class Costs(BaseModel):
    entry_euros: int
    living_euros: int
    total_euros: Annotated[int, Field(gt=0)]


class Day(BaseModel):
    sights: list[str]


class Plan(BaseModel):
    city: str
    days: list[Day]
    costs: Costs


@agent(timeout=120)
def understand(request: str) -> Wish:
    return llm.ask(request, system="Extract the traveller's wish.", model=MODEL, output=Wish)


@agent(timeout=120)
def pick_sights(wish: Wish) -> list[Sight]:
    interests = ", ".join(wish.interests) or "anything"
    prompt = f"Pick up to {wish.days * 3} sights in {wish.city} for someone who likes {interests}."
    return llm.ask(prompt, model=MODEL, output=list[Sight])


@agent
def work_out_budget(wish: Wish, sights: list[Sight]) -> Costs:
    entry, living = sum(sight.entry_euros for sight in sights), wish.days * _DAILY_EUROS
    return Costs(entry_euros=entry, living_euros=living, total_euros=entry + living)


@work_out_budget.requires(replay=pick_sights)
def has_sights(sights: list[Sight]) -> bool:
    """The list of sights is empty. Name at least one, even if it fits the interests less well."""
    return bool(sights)


@agent(timeout=120)
def write_itinerary(wish: Wish, sights: list[Sight]) -> list[Day]:
    names = "; ".join(sight.name for sight in sights)
    prompt = f"Arrange these sights in {wish.city} over {wish.days} days, by name: {names}"
    return llm.ask(prompt, model=MODEL, output=list[Day])


@write_itinerary.ensures
def keeps_to_the_budget(days: list[Day], wish: Wish, sights: list[Sight]) -> None:
    planned, budgeted = {name for day in days for name in day.sights}, {s.name for s in sights}
    if len(days) != wish.days:
        raise ValueError(f"It has {len(days)} days, and must have {wish.days}.")
    if planned != budgeted:
        raise ValueError(f"It must visit just these: {'; '.join(sorted(budgeted))}.")


@write_itinerary.fallback("path")
def deal_out_sights(wish: Wish, sights: list[Sight]) -> list[Day]:
    return [Day(sights=[s.name for s in sights[day :: wish.days]]) for day in range(wish.days)]


@workflow(budget=Budget(tokens=100_000))
def plan_trip(request: str) -> Plan:
    """Turn a traveller's wish, in their own words, into a plan with its costs."""
    wish = understand(request)
    sights = pick_sights(wish)
    costs = work_out_budget(wish, sights)
    return Plan(city=wish.city, days=write_itinerary(wish, sights), costs=costs)
