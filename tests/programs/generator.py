"""Write a random program as Python source. Its names come from `world.py`.

In each function, `s` is its strand and `v` is the value that it passes on. The winner of a race is
fixed by gates, which the program opens with steps, or is left to chance and noted with `see_any`.
"""

import random
from textwrap import indent

from tests.programs.world import TYPED, UNSTORABLE

KINDS = {}
BLOCKING = ("number", "send", "roll", "draw_ticket", "fail", "sleep", "ask")


def kind(where, weight=1, *, nests=False):
    """Register a kind of statement for `sync` code, `async` code or `any`."""

    def register(write):
        KINDS[write.__name__] = write, where, weight, nests
        return write

    return register


class Program:
    """`source` defines the workflow `name`, which takes that name as its input."""

    def __init__(self, seed, size=6, allowed=KINDS):
        self.name, self.random = f"p{seed}", random.Random(seed)
        self.kinds, self._definitions, self._left = set(), [], size
        self._allowed = [KINDS[name] for name in allowed]
        self._count = self._depth = 0
        self.is_async = self.random.random() < 0.6
        body = self.block(self.is_async, most=size)
        self.is_refused = self.random.random() < 0.05
        if self.is_refused:
            which = self.random.randrange(len(UNSTORABLE))
            body += f"\n{self.call('unstorable', which)}"
        head = f"@workflow\n{'async ' * self.is_async}def {self.name}(label: str) -> Any:"
        self.define(head, f"s, v = Strand(label), None\n{body}\nreturn s.see(v)")
        self.source = "\n\n".join(self._definitions)

    def block(self, is_async, most=2):
        outer, self.is_async, lines = self.is_async, is_async, []
        self._depth += 1
        while not lines or (self._left > 0 and len(lines) < most):
            may_nest = self._left > 0 and self._depth <= 3
            fitting = [
                (write, weight)
                for write, where, weight, nests in self._allowed
                if where in ("any", "async" if is_async else "sync") and (may_nest or not nests)
            ]
            [write] = self.random.choices(*zip(*fitting, strict=True))
            self._left -= 1
            self.kinds.add(write.__name__)
            lines.append(write(self))
        self._depth -= 1
        self.is_async = outer
        return "\n".join(lines)

    def inner(self):
        return indent(self.block(self.is_async), "    ")

    def define(self, head, body):
        self._definitions.append(f"{head}\n{indent(body, '    ')}\n")

    def new_name(self):
        self._count += 1
        return f"{self.name}_{self._count}"

    def coroutine(self):
        """Define a coroutine function that takes a strand and a value."""
        name, body = self.new_name(), self.block(True)
        self.define(f"async def {name}(s, v):", f"{body}\nreturn s.see(v)")
        return name

    def function(self, decorator="", *, is_async=False):
        """Define a function with a trace of its own, which takes a label and a value."""
        name, body = self.new_name(), self.block(is_async)
        head = f"{decorator}\n{'async ' * is_async}def {name}(label: str, v: Any = None) -> Any:"
        self.define(head.strip(), f"s = Strand(label)\n{body}\nreturn s.see(v)")
        return name

    def wait_for(self, function, *args):
        given = ", ".join(map(str, args))
        # A coroutine may also make a call that blocks.
        awaits = self.is_async and (function not in BLOCKING or self.random.random() < 0.85)
        return f"await {function}.aio({given})" if awaits else f"{function}({given})"

    def call(self, step, *args):
        return self.wait_for(step, "s.call()", *args)

    def pick(self, *choices):
        return self.random.choice(choices)

    def gates(self):
        """Return code that names three gates, and gives the order in which they will open."""
        order = self.random.sample(range(3), 3)
        return f"gates = [s.label() for _ in range(3)]\norder = [gates[n] for n in {order}]\n"

    def gated(self, gate="gate"):
        if self.random.random() < 0.2:
            return f"asyncio.to_thread(behind_gate, s.call(), {gate})"
        return f"{self.pick('behind_gate', 'behind_async_gate')}.aio(s.call(), {gate})"


STUCK = "behind_async_gate.aio(s.call(), 'never')"


@kind("any", 4)
def typed_value(p):
    name, which = p.new_name(), p.random.randrange(len(TYPED))
    head = f"@agent\ndef {name}(label: str, value: TYPED[{which}][0]) -> TYPED[{which}][0]:"
    p.define(head, "return ran(label, value)")
    return f"v = s.got({p.call(name, f'TYPED[{which}][1]')})"


@kind("any")
def untyped_value(p):
    wrapped = p.pick("v", "(v, 1)", "{'a': [v]}")
    return f"v = s.got({p.call('echo', wrapped)})"


@kind("any", 3)
def effect(p):
    return f"s.see_any({p.call('send', 'v')})"


@kind("any", 2)
def same_call(p):
    return f"s.see_any({p.pick(p.wait_for('draw_ticket', 's.program'), p.wait_for('roll'))})"


@kind("any", 2)
def recorded_value(p):
    return f"s.see(type(s.see_any(current().{p.pick('uuid', 'now')}())))"


@kind("any")
def caught_failure(p):
    return f"""try:
    {p.call("fail")}
except StepFailed as failure:
    s.got((failure.error_type, failure.message))"""


@kind("any")
def question(p):
    return f"s.see({p.wait_for('ask', 's.call()', 'int')})"


@kind("any")
def pause(p):
    return p.pick(p.wait_for("sleep", 0.001), *["await asyncio.sleep(0.002)"] * p.is_async)


@kind("any", nests=True)
def branch(p):
    return f"if s.got({p.call('number')}) % 2:\n{p.inner()}\nelse:\n{p.inner()}"


@kind("any", nests=True)
def loop(p):
    return f"for _ in range(1 + s.got({p.call('number')}) % 2):\n{p.inner()}"


@kind("any", nests=True)
def saga(p):
    ending = p.pick("pass", p.call("fail"), "raise ZeroDivisionError")
    return f"""try:
    with saga():
        s.see_any({p.call("send", "v")})
{indent(p.inner(), "    ")}
        {ending}
except (StepFailed, ZeroDivisionError):
    s.see("undone")"""


@kind("any", 3, nests=True)
def agent(p):
    return f"v = s.got({p.call(p.function('@agent', is_async=p.pick(True, True, False)), 'v')})"


@kind("any", nests=True)
def child(p):
    name = p.function("@workflow", is_async=p.pick(True, False))
    if p.pick(True, False):
        return f"v = s.got({p.call(name, 'v')})"
    return f"handle = {name}.start(s.call(), v)\nv = s.see({p.wait_for('handle.result')})"


@kind("sync", 4, nests=True)
def own_loop(p):
    return f"v = asyncio.run({p.coroutine()}(s.fork(), v))"


@kind("sync", nests=True)
def parallel(p):
    branches = (f"partial({p.function()}, s.call(), v)" for _ in range(2))
    return f"s.see(parallel({', '.join(branches)}))"


@kind("sync", nests=True)
def mapped(p):
    return f"s.see({p.function('@agent', is_async=p.pick(True, False))}.map([s.call(), s.call()]))"


@kind("sync", 2, nests=True)
def pool_map(p):
    return f"""with futures.ThreadPoolExecutor({p.pick(1, 2)}) as pool:
    s.see(list(pool.map({p.function()}, [s.call(), s.call()])))"""


@kind("sync", 2)
def pool_race(p):
    first = p.pick(
        "next(finishing)", "futures.wait(jobs, return_when=futures.FIRST_COMPLETED).done.pop()"
    )
    return f"""{p.gates()}with futures.ThreadPoolExecutor(3) as pool:
    jobs = [pool.submit(behind_gate, s.call(), gate) for gate in gates]
    finishing = futures.as_completed(list(jobs))
    for gate in order:
        open_gate(s.call(), gate)
        jobs.remove(job := {first})
        s.see(job.result())"""


@kind("sync")
def free_pool_race(p):
    return """with futures.ThreadPoolExecutor(3) as pool:
    for job in futures.as_completed([pool.submit(roll) for _ in range(3)]):
        s.see_any(job.result())"""


@kind("async", 4, nests=True)
def gather(p):
    first = p.coroutine()
    second = p.pick(first, None) or p.coroutine()
    return f"s.see(await asyncio.gather({first}(s.fork(), v), {second}(s.fork(), v)))"


@kind("async", 2, nests=True)
def task_group(p):
    return f"""async with asyncio.TaskGroup() as group:
    tasks = [group.create_task({p.coroutine()}(s.fork(), v)) for _ in range(2)]
s.see([task.result() for task in tasks])"""


@kind("async", 2, nests=True)
def background(p):
    task = p.new_name()
    start = f"{task} = asyncio.create_task({p.coroutine()}(s.fork(), v))"
    return f"{start}\n{p.block(True)}\ns.see_any({task}.done())\ns.see(await {task})"


@kind("async", 2, nests=True)
def to_thread(p):
    start = p.pick("asyncio.to_thread(", "asyncio.get_running_loop().run_in_executor(None, ")
    jobs = f"({start}{p.function()}, s.call(), v) for _ in range({p.pick(1, 2)}))"
    return f"s.see(await asyncio.gather(*{jobs}))"


@kind("async", 2, nests=True)
def lock(p):
    name, inside = p.new_name(), p.coroutine()
    p.define(
        f"async def {name}(s, v, lock):",
        f"s.see_any(await roll.aio())\nasync with lock:\n    return await {inside}(s, v)",
    )
    return f"""lock = asyncio.{p.pick("Lock()", "Semaphore(1)", "Semaphore(2)")}
s.see(await asyncio.gather(*({name}(s.fork(), v, lock) for _ in range(3))))"""


@kind("async", nests=True)
def queue(p):
    name, each = p.new_name(), p.coroutine()
    p.define(
        f"async def {name}(s, queue):",
        f"""while True:
    item = await queue.get()
    s.see_any(item.name)
    await {each}(item, None)
    queue.task_done()""",
    )
    return f"""queue = asyncio.Queue(1)
tasks = [asyncio.create_task({name}(s.fork(), queue)) for _ in range(2)]
for _ in range(3):
    await queue.put(s.fork())
await queue.join()
for task in tasks:
    task.cancel()"""


@kind("async", 2)
def as_completed(p):
    return f"""{p.gates()}finishing = iter(asyncio.as_completed([{p.gated()} for gate in gates]))
for gate in order:
    await open_gate.aio(s.call(), gate)
    s.see(await next(finishing))"""


@kind("async")
def free_race(p):
    return """for finished in asyncio.as_completed([roll.aio() for _ in range(3)]):
    s.see_any(await finished)"""


@kind("async")
def first_completed(p):
    return f"""{p.gates()}tasks = [
    asyncio.create_task(behind_async_gate.aio(s.call(), gate)) for gate in gates
]
await open_gate.aio(s.call(), order[0])
done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
s.see([task.result() for task in done])
s.see_any([tasks.index(task) for task in pending])
s.see([task.cancel() for task in pending])"""


@kind("async")
def failing_group(p):
    return f"""try:
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task({STUCK}), group.create_task(fail.aio(s.call()))]
except* StepFailed:
    s.see([task.cancelled() for task in tasks])"""


@kind("async", 2)
def timeout(p):
    awaited, seconds, see = p.pick(
        (STUCK, 0.005, "see"), ("number.aio(s.call())", 600, "see"), ("roll.aio()", 0.01, "see_any")
    )
    waiting = p.pick(
        f"s.{see}(await asyncio.wait_for({awaited}, {seconds}))",
        f"async with asyncio.timeout({seconds}):\n        s.{see}(await {awaited})",
    )
    return f"try:\n    {waiting}\nexcept TimeoutError:\n    s.{see}('late')"


@kind("async")
def shield(p):
    return f"""task = asyncio.ensure_future({p.gated("gate := s.label()")})
try:
    await asyncio.wait_for(asyncio.shield(task), 0.005)
except TimeoutError:
    s.see(task.done())
await open_gate.aio(s.call(), gate)
s.see(await task)"""
