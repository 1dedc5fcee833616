import pytest
from axe_playwright_python.sync_playwright import Axe

from tests.console.scene import set_the_scene
from tests.console.test_roles import OPEN, PAGES

OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
# `Axe.run` would also copy out the report of every rule that passed, which is slow.
VIOLATIONS = "axe.run({resultTypes: ['violations']}).then(found => found.violations)"
SCREENS = {"light": 1440, "dark": 390}


@pytest.mark.only_on("sqlite")
@pytest.mark.timeout(360)
def test_every_page_is_accessible_fits_its_screen_and_shows_text_as_text(
    stranger, link, diary, receiver
):
    scene, findings, axe = set_the_scene(diary, receiver), [], Axe()
    stranger.emulate_media(reduced_motion="reduce")
    paths = ["/" + scene.fill(page) for page in PAGES if page not in (*OPEN, "metrics")]
    paths += [f"/tasks/{scene.held}/{end}?step=draft_invoice" for end in ("", "edit/")]
    paths += ["/agents/greet/rules/phrases/"]

    def check(*place):
        violations = stranger.evaluate(VIOLATIONS)
        serious = (one for one in violations if one["impact"] in ("serious", "critical"))
        findings.extend(
            (*place, one["id"], one["nodes"][0]["target"], one["nodes"][0]["failureSummary"])
            for one in serious
        )
        if (extra := stranger.evaluate(OVERFLOW)) > 0 or stranger.evaluate(
            "!!document.querySelector('main img[onerror]')"
        ):
            findings.append((*place, "too wide, or markup", extra))

    def look(path):
        """Both screens share one visit, since axe is much faster on its second run."""
        stranger.goto(path)
        stranger.evaluate(
            "[...document.querySelectorAll('details')].slice(0, 3).map(one => one.open = true)"
        )
        stranger.evaluate(axe.axe_script)
        for scheme, width in SCREENS.items():
            stranger.emulate_media(color_scheme=scheme)
            stranger.set_viewport_size({"width": width, "height": 850})
            check(path, scheme)

    look("/sign-in/")
    stranger.goto(link("admin"))
    readable = [path for path in paths if stranger.request.get(path).status != 405]
    for path in readable:
        look(path)
    assert len(readable) > 25
    assert not findings, "\n".join(map(str, findings))
