"""The model field for JSON values that may be offloaded to the archive."""

from typing import TYPE_CHECKING, Any

from django.db import models

from resilience.hashing import VALUE_PREFIX

_Text = models.TextField[Any, Any] if TYPE_CHECKING else models.TextField


class ValueField(_Text):  # type: ignore[misc, valid-type]
    """A column of JSON text.

    A large value is in the archive, and is fetched when the column is read.
    """

    def deconstruct(self) -> tuple[Any, ...]:
        # To the schema it is plain text.
        name, _, args, kwargs = super().deconstruct()
        return name, "django.db.models.TextField", args, kwargs

    def from_db_value(self, value: str | None, *_: Any) -> str | None:
        if not (value and value.startswith(VALUE_PREFIX)):
            return value
        from resilience.db import blobs

        # A checkpoint's hash shows that its value is lost. A task has none to show it.
        return blobs.fetch(value, or_name=self.model._meta.model_name == "checkpoint")

    def pre_save(self, model_instance: Any, add: bool) -> str | None:
        from resilience.db import blobs

        text = super().pre_save(model_instance, add)
        holder = getattr(model_instance, "task_id", None) or model_instance.identity
        return text and blobs.offload(text, holder)
