"""The pages for agents, their fallback rules and their experiments."""

from console.pages.fallback_rules import agents, experiments, rules

urlpatterns = [*agents.urlpatterns, *rules.urlpatterns, *experiments.urlpatterns]
