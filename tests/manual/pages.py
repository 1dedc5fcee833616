"""The manual's examples, as it prints them."""

import re

from tests.support import ROOT

PAGES = ["README.md", *sorted(str(one.relative_to(ROOT)) for one in ROOT.glob("docs/**/*.md"))]


def blocks(page, heading=None, language="python"):
    text = (ROOT / page).read_text()
    if heading:
        text = re.split(r"^## ", text.partition(f"## {heading}\n")[2], flags=re.MULTILINE)[0]
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def side_of(diff, sign):
    return "\n".join(line[1:] for line in diff.splitlines() if line[:1] in (" ", "", sign))
