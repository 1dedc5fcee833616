from resilience.fallback_rules import experiments, rule_editing
from resilience.fallback_rules.agent_list import show_agent
from tests.console.form_examples import Example
from tests.support import OPERATOR


def greet():
    return show_agent(OPERATOR, "greet")


def level(scene):
    chosen = {"level": "off", "duration": "900"}
    return {"agent": "greet", "based_on": greet().level_version, **chosen}


def override(scene):
    rule_editing.set_level(OPERATOR, "greet", "path", seconds=900)
    return {"agent": "greet", "based_on": greet().level_version}


def parameters(scene):
    return {"agent": "greet", "based_on": greet().parameters_version, "parameter-marks": 4}


def nod(**values):
    [rule] = [one for one in greet().rules if one.name == "nod"]
    return {"agent": "greet", "rule": "nod", "based_on": rule.revision, **values}


def rule(scene):
    return nod(enabled="on", share=50, guard_share=5, guard_minimum=20, on_guard="alert", do="save")


def revert(scene):
    rule_editing.change_rule(OPERATOR, "greet", "phrases", {"order": 7})
    return {"agent": "greet", "change_id": greet().history[0].id}


def promotion(scene):
    experiment = experiments.show_experiment(OPERATOR, scene.ids["experiment_id"])
    return {"experiment_id": experiment.id, "based_on": experiment.version}


EXAMPLES = {
    "LevelForm": Example("agents/<name>/", level),
    "EndOverrideForm": Example("agents/<name>/", override),
    "ParametersForm": Example("agents/<name>/", parameters),
    "RuleForm": Example("agents/<name>/rules/<rule_name>/", rule),
    "RuleToggleForm": Example("agents/<name>/", lambda _: nod(do="off")),
    "RevertForm": Example("agents/<name>/", revert),
    "StopExperimentForm": Example(
        "experiments/<experiment_id>/", lambda scene: {"experiment_id": scene.ids["experiment_id"]}
    ),
    "PromoteForm": Example("experiments/<experiment_id>/promote/", promotion),
}
