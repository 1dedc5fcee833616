"""The REST API from Python. It needs an address and a token, and loads no Django."""

from resilience.integrations.client.blocking import Client
from resilience.integrations.client.concurrent import AsyncClient
from resilience.integrations.client.plans import TaskEvent
from resilience.integrations.client.webhooks import read_webhook

__all__ = ["AsyncClient", "Client", "TaskEvent", "read_webhook"]
