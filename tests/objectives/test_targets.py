"""Targets, and how they and the report's quarters are written."""

from datetime import UTC, datetime

import pytest

from resilience.errors import StaleRevision
from resilience.slos import dashboards, quarterly_report, targets
from tests.support import COLLEAGUE, OPERATOR, VIEWER

pytestmark = pytest.mark.only_on("postgres")


def test_a_target_does_not_replace_one_that_its_sender_has_not_seen():
    seen = dashboards.show_dashboard(VIEWER).objectives[0].version
    targets.set_target(COLLEAGUE, "recovery", target=0.99999, days=7, based_on=seen)
    with pytest.raises(StaleRevision, match=r"99\.999% within 8 s, over 7 days"):
        targets.set_target(OPERATOR, "recovery", target=0.9, based_on=seen)
    with pytest.raises(StaleRevision):
        targets.reset_target(OPERATOR, "recovery", based_on=seen)
    assert dashboards.show_dashboard(VIEWER).objectives[0].target == 0.99999


def test_a_quarter_with_no_year_is_the_latest_of_that_name(monkeypatch):
    monkeypatch.setattr(quarterly_report, "now", lambda: datetime(2027, 5, 1, tzinfo=UTC))
    last = [
        quarterly_report.quarterly_report(VIEWER, quarter=text).quarters[-1]
        for text in ("Q4", "q2", "Q1", "Q3 2025")
    ]
    assert last == ["2026-Q4", "2027-Q2", "2027-Q1", "2025-Q3"]
