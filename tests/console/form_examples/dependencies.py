from resilience.dependencies.operator_controls import list_dependencies
from tests.console.form_examples import Example
from tests.support import OPERATOR


def limits(scene):
    [found] = [one for one in list_dependencies(OPERATOR) if one.name == "exchange"]
    return {"name": found.name, "based_on": found.limits_version, "rate": (found.rate or 0) + 99}


EXAMPLES = {
    "BreakerForm": Example("dependencies/", lambda _: {"name": "exchange", "do": "closed"}),
    "LimitsForm": Example("dependencies/", limits),
}
