"""`interrupt` asks in the inbox, and returns the answer where it stands.

Running the node again from its top, as LangGraph does, would call its tools a second time.
"""

import itertools
import sys
import traceback
from dataclasses import replace
from typing import Annotated, Any

from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.types import interrupt
from pydantic import WithJsonSchema

from resilience.authoring.people import ask
from resilience.policy import limits

# LangGraph takes None for no answer.
_ANYTHING = str | bool | int | float | list[Any] | dict[str, Any]


def asking_in_the_inbox(scratchpad: PregelScratchpad, node: str) -> PregelScratchpad:
    def answer(consume: bool = False) -> Any:
        # The hook is not told what the question is.
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        asking = next((one.f_locals for one in frames if one.f_code is interrupt.__code__), None)
        return None if asking is None else _ask(node, asking["value"], asking["response_schema"])

    counter = itertools.count().__next__
    return replace(scratchpad, interrupt_counter=counter, resume=[], get_null_resume=answer)


def _ask(node: str, value: Any, shape: Any) -> Any:
    if isinstance(shape, dict):
        shape = Annotated[_ANYTHING, WithJsonSchema(shape)]
    question = value.get("question") if isinstance(value, dict) else value
    if not (isinstance(question, str) and 0 < len(question.strip()) <= limits.REASON_LENGTH):
        question = f"`{node}` waits for an answer."
    return ask(question.strip(), shape or _ANYTHING, facts=None if value is question else value)
