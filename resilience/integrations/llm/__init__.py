"""Ask a language model. Each turn is a step, with a checkpoint, a diagnosis and a budget."""

from resilience.integrations.llm.asking import ask
from resilience.integrations.llm.settings import configure

__all__ = ["ask", "configure"]
