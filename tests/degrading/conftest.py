import pytest


@pytest.fixture
def models(model):
    """The scripted server, under each name that the shipped workflows use."""
    tables = (
        f'[models.{name}]\nmodel = "{name}"\nbase_url = "{model.base_url}"\n'
        for name in ("small", "medium", "large")
    )
    model.settings.write_text("".join(tables))
    return model


@pytest.fixture(autouse=True)
def _no_watch_in_the_background(monkeypatch):
    """These tests choose its moment. tests/console leaves it to a worker."""
    from resilience.fallback_rules import rule_warnings, running_experiments

    monkeypatch.setattr(rule_warnings, "review_rules", lambda: None)
    monkeypatch.setattr(running_experiments, "stop_harmful_experiments", lambda: None)
