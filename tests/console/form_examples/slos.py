from resilience.slos.rollups import TargetLookup
from tests.console.form_examples import Example


def target(_):
    version = TargetLookup().version_of("all", "recovery")
    return {"scope": "all", "objective": "recovery", "based_on": version, "target": "90"}


EXAMPLES = {"TargetForm": Example("slos/", target)}
