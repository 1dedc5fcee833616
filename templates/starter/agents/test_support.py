"""Run these with `pytest`. They use a throwaway store and a scripted model."""

from support import Triage, refund, support, triage


def test_a_large_refund_waits_for_a_person(harness):
    harness.model.script(Triage(topic="billing", refund_cents=25_000))
    task = harness.run(support, "ann", "I was charged twice.")
    assert task.status == "waiting"
    assert harness.answer(task, "approve").output.startswith("Refunded 25000")


def test_keywords_answer_while_the_model_is_down(harness):
    with harness.failing(triage, "overloaded"):
        task = harness.finish(support.start("ann", "I was charged twice."))
    assert (task.status, task.degraded) == ("succeeded", True)


def test_a_crash_does_not_refund_twice(harness):
    harness.model.script(Triage(topic="billing", refund_cents=500))
    harness.crash_after(refund)
    task = harness.finish(support.start("ann", "I was charged twice."))
    assert (task.status, task.effects[0].sends) == ("held", 1)
