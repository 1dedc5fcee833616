"""`make test-model`: a real small model, behind the OpenAI-compatible server of `transformers`."""

import contextlib
import os

import httpx
import pytest
from pydantic import BaseModel

from resilience import TaskFailed, agent, llm
from resilience.db.models import ModelCall
from resilience.testing.servers import free_port
from tests.support import Spawner, eventually, shown, task_of

pytestmark = pytest.mark.timeout(1_200)

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MEDIUM = "HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    port = free_port()
    url = f"http://127.0.0.1:{port}/v1"
    with Spawner(tmp_path_factory.mktemp("model")) as spawn:
        options = (
            "--host",
            "127.0.0.1",
            "--port",
            port,
            "--dtype",
            "float32",
            "--max-model-len",
            1_024,
        )
        process = spawn(os.environ["MODEL_SERVER"], "serve", *options)

        def answers():
            assert process.poll() is None, process.output
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}/health").is_success

        eventually(answers, 300)
        settings = {"provider": "transformers", "base_url": url, "temperature": 0, "timeout": 900}
        llm.configure("small", model=SMALL, max_tokens=120, input_cost=1, output_cost=2, **settings)
        llm.configure("medium", model=MEDIUM, max_tokens=40, **settings)
        llm.configure("hurried", model=MEDIUM, max_tokens=400, **settings | {"timeout": 0.2})
        llm.configure("cramped", model=SMALL, max_tokens=2, **settings)
        yield


@agent(timeout=1_000)
def capital_of(country: str) -> str:
    return llm.ask(f"What is the capital of {country}? Answer in one sentence.", model="small")


def test_a_workflow_runs_on_it_and_a_resume_pays_for_nothing_twice():
    broken = [KeyError("not yet")]

    @agent
    def publish(answers: list[str]) -> list[str]:
        if broken:
            raise broken.pop()
        return answers

    task = task_of(lambda: publish(capital_of.map(["France", "Japan"], limit=1)))
    with pytest.raises(TaskFailed, match="not yet"):
        task.run()
    france, japan = task.resume()
    assert ("Paris" in france, "Tokyo" in japan) == (True, True)
    usage = shown(task).usage
    assert (usage.calls, min(usage.input_tokens, usage.output_tokens, usage.cost) > 0) == (2, True)
    assert all(SMALL in call.model for call in ModelCall.objects.all())


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ("Tell a long story.", {"max_tokens": 4}, "bad_output"),
        ("Many words. " * 2_000, {}, "context_overflow"),
    ],
    ids=["cut off", "too long"],
)
def test_its_real_refusals_are_diagnosed_and_not_sent_again(prompt, options, cause):
    task = task_of(lambda: llm.ask(prompt, model="small", **options))
    with pytest.raises(TaskFailed):
        task.run()
    assert [failure.cause for failure in shown(task).failures] == [cause]


class City(BaseModel):
    name: str
    founded_in: int


def test_a_typed_answer_either_fits_or_is_refused_and_falls_back():
    @agent(timeout=1_000)
    def describe() -> City:
        return llm.ask("Describe Rome.", model="small", output=City)

    @describe.fallback("input")
    def from_the_atlas() -> City:
        return City(name="Rome", founded_in=-753)

    task = task_of(lambda: describe().founded_in)
    founded_in, detail = task.run(), shown(task)
    assert {failure.cause for failure in detail.failures} <= {"bad_output"}
    assert detail.degraded == (len(detail.failures) == detail.usage.calls)
    assert founded_in == -753 or not detail.degraded


@pytest.mark.parametrize(
    ("ladder", "start", "cause", "answered_by"),
    [
        (("cramped", "medium"), "cramped", "bad_output", MEDIUM),
        (("small", "hurried"), "hurried", "timeout", SMALL),
    ],
    ids=["up", "down"],
)
def test_a_real_ladder_is_walked(ladder, start, cause, answered_by):
    @agent(timeout=1_000)
    def capital() -> str:
        return llm.ask("What is the capital of France? Answer in one sentence.")

    capital.fallback_ladder(*ladder, start=start)
    task = task_of(lambda: capital())
    assert "Paris" in task.run()
    detail = shown(task)
    assert ([one.cause for one in detail.failures], detail.degraded) == (
        [cause],
        cause == "timeout",
    )
    assert answered_by in ModelCall.objects.latest("id").model
