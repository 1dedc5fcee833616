import uuid

from resilience.diagnosis.failure_groups import show_group
from resilience.diagnosis.pattern_editing import save_pattern
from tests.console.form_examples import Example
from tests.support import OPERATOR


def new_pattern():
    return {"name": f"own.{uuid.uuid4().hex}", "keywords": "nothing says this", "cause": "quota"}


def group_state(scene):
    group = show_group(OPERATOR, scene.ids["group_id"])
    wanted = "muted" if group.state == "open" else "open"
    return {"group": group.id, "based_on": group.state, "do": wanted}


def removal(scene):
    save_pattern(OPERATOR, pattern := new_pattern())
    return {"name": pattern["name"], "based_on": 1}


EXAMPLES = {
    "GroupStateForm": Example("failures/<group_id>/", group_state),
    "PatternForm": Example(
        "new-pattern/", lambda _: {**new_pattern(), "based_on": 0, "do": "save"}
    ),
    "RemovePatternForm": Example("patterns/<name>/", removal),
    "ImportPatternsForm": Example(
        "import-patterns/", lambda _: {"text": str([new_pattern()]), "based_on": 0, "do": "save"}
    ),
}
