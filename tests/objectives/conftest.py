import pytest


@pytest.fixture
def history(model):
    from tests.objectives.history import History

    model.when("known", "Quite a lot")
    return History()
