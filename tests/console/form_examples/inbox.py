from tests.console.form_examples import Example

EXAMPLES = {
    "AnswerForm": Example(
        "inbox/", lambda scene: {"item_id": scene.ids["item_id"], "do": "reject"}
    ),
    "ProposalForm": Example(
        "inbox/", lambda scene: {"proposal_id": scene.ids["proposal_id"], "do": "reject"}
    ),
}
