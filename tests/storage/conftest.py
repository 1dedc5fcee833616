import uuid

import pytest


@pytest.fixture(scope="session")
def s3_address():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(s3_address, monkeypatch):
    """The archive is in a new bucket that keeps versions, here and in new processes."""
    import boto3

    from resilience.store import objects
    from resilience.store.archive.bundles import sweep
    from resilience.store.blobs import remove_unheld
    from resilience.store.models import BlobUse, Bundle, Setting
    from resilience.store.objects.bucket import Bucket

    name = uuid.uuid4().hex
    settings = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
    settings |= {"AWS_ENDPOINT_URL": s3_address, "AWS_DEFAULT_REGION": "us-east-1"}
    settings |= {"AWS_EC2_METADATA_DISABLED": "true", "RESILIENCE_ARCHIVE": f"s3://{name}/ours"}
    for setting, value in settings.items():
        monkeypatch.setenv(setting, value)
    client = boto3.Session().client("s3")
    client.create_bucket(Bucket=name)
    client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    client.bucket = name
    bucket = Bucket(f"s3://{name}/ours/{Setting.read('installation')}")
    monkeypatch.setattr(objects, "place", lambda: bucket)
    yield client
    Bundle.objects.update(state="retired")
    sweep()
    BlobUse.objects.all().delete()
    remove_unheld()


@pytest.fixture(params=["folder", "bucket"])
def anywhere(request):
    return request.getfixturevalue("s3") if request.param == "bucket" else None
