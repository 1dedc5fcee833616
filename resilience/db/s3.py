"""The object store for S3, or for a server with its protocol. It uses boto3's own settings."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from resilience.errors import ArchiveUnavailable, Missing, Restoring

_RESTORED_DAYS = 3
_TIMEOUTS = Config(connect_timeout=5, read_timeout=30, retries={"mode": "standard"})


class Bucket:
    """An object store under a prefix of an S3 bucket. `ObjectStore` describes its methods."""

    has_classes = True

    def __init__(self, address: str) -> None:
        self.address = address
        self._name, _, self._prefix = address.removeprefix("s3://").partition("/")
        with self._translating_errors(""):
            self._client = boto3.Session().client("s3", config=_TIMEOUTS)

    def put(self, key: str, content: bytes, storage_class: str = "") -> None:
        chosen = {"StorageClass": storage_class} if storage_class else {}
        with self._translating_errors(key):
            self._client.put_object(**self._location(key), Body=content, **chosen)

    def get(self, key: str) -> bytes:
        with self._translating_errors(key):
            return bytes(self._client.get_object(**self._location(key))["Body"].read())

    def exists(self, key: str) -> bool:
        with suppress(Missing), self._translating_errors(key):
            self._client.head_object(**self._location(key))
            return True
        return False

    def restore(self, key: str) -> bool:
        with self._translating_errors(key):
            state = self._client.head_object(**self._location(key))
            if "Restore" in state:
                return 'ongoing-request="false"' in state["Restore"]
            is_deep = state.get("StorageClass") in ("GLACIER", "DEEP_ARCHIVE")
            if not (is_deep or "ArchiveStatus" in state):
                return True
            # Intelligent-Tiering moves the object itself, and refuses a number of days.
            request = {"Days": _RESTORED_DAYS} if is_deep else {}
            self._client.restore_object(**self._location(key), RestoreRequest=request)
        return False

    def remove(self, key: str) -> None:
        place = self._location(key)
        with self._translating_errors(key):
            listing = self._client.get_paginator("list_object_versions")
            for page in listing.paginate(Bucket=self._name, Prefix=place["Key"]):
                # A plain delete would only hide it behind a marker.
                for one in (*page.get("Versions", ()), *page.get("DeleteMarkers", ())):
                    if one["Key"] == place["Key"]:
                        self._client.delete_object(**place, VersionId=one["VersionId"])

    def _location(self, key: str) -> dict[str, str]:
        return {"Bucket": self._name, "Key": f"{self._prefix}/{key}"}

    @contextmanager
    def _translating_errors(self, key: str) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            # The server's own message may quote a key of the account.
            code = error.response.get("Error", {}).get("Code")
            if code in ("NoSuchKey", "404"):
                raise Missing(f"{self.address}/{key} is missing.") from None
            if code == "InvalidObjectState":
                raise Restoring(f"{self.address}/{key} is in deep storage.") from None
            if code != "RestoreAlreadyInProgress":
                problem = f"{error.operation_name} was refused with {code}"
                raise ArchiveUnavailable(f"The archive at {self.address}: {problem}.") from None
        except (BotoCoreError, ValueError) as error:
            raise ArchiveUnavailable(f"The archive at {self.address}: {error}") from None
