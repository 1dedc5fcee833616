"""The Django app that holds all the models and migrations."""

from django.apps import AppConfig


class StoreConfig(AppConfig):
    name = "resilience.db"
    label = "resilience"
    default_auto_field = "django.db.models.BigAutoField"
