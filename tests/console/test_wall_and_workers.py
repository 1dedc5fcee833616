"""What the wall and the Workers page show first."""

from datetime import timedelta

from playwright.sync_api import expect

from resilience.alerts.lifecycle import review_alerts
from resilience.db.database import now
from resilience.db.models import Failover, Worker


def test_the_wall_shows_pages_first_and_counts_the_rest(page):
    for number, kind in enumerate([Failover.PROMOTION] * 4 + [Failover.CRASH] * 2):
        Failover.objects.create(
            kind=kind,
            timeline=2 + number,
            noticed_at=now(),
            last_write_at=now(),
            last_task_id=81,
            first_id=82,
        )
    review_alerts()
    page.goto("/slos/wall/")
    expect(page.locator("#wall")).to_contain_text("Not shown: 1 more page and 2 tickets")
    expect(page.locator("#wall .notice .pill")).to_have_text(["page"] * 3)


def test_a_workers_wrong_clock_and_blocking_lines_are_on_its_card_and_in_rest(page, api):
    blocker = {"place": "app.py:12", "step": "assess", "task": "81", "times": 3}
    blocker |= {"longest_seconds": 12.5, "last_at": now().isoformat()}
    facts = {"host": "skewed", "pid": 1, "slots": 1, "workflows": [], "has_presence": False}
    facts |= {"loop_blockers": [blocker], "parked": 1_000, "parked_bytes": 300 * 2**20}
    lease_ends_at = now() + timedelta(minutes=5)
    worker = Worker.objects.create(id="a", clock_skew=-120, lease_ends_at=lease_ends_at, **facts)
    try:
        page.goto("/workers/")
        card = page.locator("article", has_text="skewed")
        expect(card).to_contain_text("120 s behind the database")
        expect(card).to_contain_text("app.py:12 in Task 81 assess 3 times, for up to 12.5 s")
        expect(card).to_contain_text("1,000 waiting tasks, about 300.0 MB")
        listed = api.get("workers/").json()["results"]
        assert [one["clock_skew"] for one in listed if one["host"] == "skewed"] == [-120]
        assert "app.py:12" in [line["place"] for one in listed for line in one["loop_blockers"]]
    finally:
        worker.delete()
