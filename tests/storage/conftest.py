import pytest


@pytest.fixture(params=["folder", "bucket"])
def anywhere(request):
    return request.getfixturevalue("s3") if request.param == "bucket" else None
