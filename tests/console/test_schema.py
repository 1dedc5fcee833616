"""Schemathesis drives the API from its own description."""

import json
import os
import sys

import pytest

from console.api.urls import ROUTES
from tests.console.scene import set_the_scene
from tests.support import run

EXAMPLES = os.environ.get("API_EXAMPLES", "10")
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"
CHECKS += ",response_schema_conformance"


@pytest.mark.timeout(1_800)
@pytest.mark.only_on("postgres")
def test_no_request_gets_a_500_and_every_answer_fits_the_schema(
    address, token, diary, receiver, tmp_path
):
    scene = set_the_scene(diary, receiver)
    # Half of the ids and names are real, or little but 404 would ever be seen.
    real = {name: [value] for name, value in scene.ids.items()}
    real["name"] = ["welcome", "greet", "own.test", "yearly", "exchange", "walker", "hook"]
    real |= {
        "step": ["grade", "@input"],
        "workflow": ["welcome"],
        "agent": ["greet"],
        "reason": ["why"],
    }
    real |= {"action": ["resume", "rerun"], "role": ["viewer"], "cron": ["0 0 1 1 *"]}
    settings = [
        f"[dictionaries.{name}]\nvalues = {json.dumps(values)}" for name, values in real.items()
    ]
    settings.append("[parameters]")
    for name in real:
        for place in (name, f"body.{name}"):
            settings.append(f'"{place}" = {{ dictionary = "{name}", probability = 0.7 }}')
    (tmp_path / "schemathesis.toml").write_text("\n".join(settings))
    output = run(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{address}/api/v1/openapi.json"),
        *("--header", f"Authorization: Bearer {token('admin')}", "--checks", CHECKS),
        *(
            "--phases",
            "fuzzing",
            "--max-examples",
            EXAMPLES,
            "--seed",
            os.environ.get("API_SEED", "1"),
        ),
        # It might revoke its own token, or have alerts sent to an address that it made up.
        *("--exclude-operation-id", "revoke_token", "--exclude-operation-id", "add_destination"),
        # With the ages that it has made up, a run would delete the scene.
        *("--exclude-operation-id", "ask_for_run"),
        *("--suppress-health-check", "all", "--no-color"),
        cwd=tmp_path,
    )
    print(output)
    assert f"Tested: {len(ROUTES) - 4}" in output
