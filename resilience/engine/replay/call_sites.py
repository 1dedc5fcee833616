"""Tell which statement made a call, in a way that survives moved lines and reformatting.

A statement is known by the names and constants in it. They are read from the bytecode, because a
deploy may have replaced the source file while this process runs.
"""

import dis
import functools
import itertools
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple

import greenlet  # type: ignore[import-untyped]

from resilience.hashing import short_digest

_ENDS_A_STATEMENT = ("STORE_", "POP_TOP", "POP_JUMP", "RETURN_", "RAISE_", "FOR_ITER")
_NAMING = {*dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hasconst}
_OURS = ("resilience.", "greenback.", "outcome.")
# The frames of these packages call users' code, and differ from one pass to the next.
_CALLERS = (*_OURS, "asyncio.", "concurrent.", "threading")
_DEEPEST = 16
_HASH_LENGTH = 8


class _Statements(NamedTuple):
    """A function's statements: the offset at which each starts, and its hash."""

    offsets: list[int]
    hashes: list[str]


class CallSite(NamedTuple):
    """The statements that are running, from the step's own function down through its helpers."""

    hashes: tuple[str, ...]
    functions: tuple[CodeType, ...]

    @classmethod
    def here(cls) -> "CallSite":
        """Return the site of the call that users' code is making on this thread."""
        frames = list(itertools.islice(_users_frames(), _DEEPEST))[::-1]
        known = ((_statements(frame.f_code), frame.f_lasti) for frame in frames)
        hashes = (one.hashes[bisect_right(one.offsets, at) - 1] for one, at in known)
        return cls(tuple(hashes), tuple(frame.f_code for frame in frames))

    @property
    def text(self) -> str:
        """The site as it is stored."""
        return " ".join(self.hashes)

    def is_beside(self, stored: str) -> bool:
        """Whether a stored site is another statement, which the code still has."""
        for old, new, function in zip(stored.split(), self.hashes, self.functions, strict=False):
            if old != new:
                return old in _statements(function).hashes
        return False


def _users_frames() -> Iterator[FrameType]:
    frames = itertools.dropwhile(lambda frame: _module_of(frame).startswith(_OURS), _stack())
    return itertools.takewhile(lambda frame: not _module_of(frame).startswith(_CALLERS), frames)


def _stack() -> Iterator[FrameType]:
    # A call such as `sleep.aio` runs on a greenlet, whose parent has the coroutine's frames.
    frame: FrameType | None = sys._getframe()
    running = greenlet.getcurrent()
    while frame:
        yield frame
        frame = frame.f_back
        if frame is None and (running := running.parent):
            frame = running.gr_frame


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


@functools.lru_cache(maxsize=2_048)
def _statements(function: CodeType) -> _Statements:
    offsets, contents = [0], [list[str]()]
    for instruction in dis.get_instructions(function):
        value = instruction.argval
        if instruction.opcode in _NAMING and isinstance(value, str | int | float):
            contents[-1].append(str(value))
        if instruction.opname.startswith(_ENDS_A_STATEMENT):
            offsets.append(instruction.offset + 1)
            contents.append([])
    plain = [short_digest(sorted(names)) for names in contents]
    # Equal statements are told apart by their order, for as long as there are as many of them.
    total, seen = Counter(plain), Counter[str]()
    hashes = []
    for one in plain:
        seen[one] += 1
        hashes.append(short_digest(one, seen[one], total[one])[:_HASH_LENGTH])
    return _Statements(offsets, hashes)
