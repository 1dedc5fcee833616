"""A number agrees with the list that it opens, with that list's export, and with its bulk job.

A link that shows a count has `data-count`, and the page that it opens has `data-total`. If a page
counts several kinds of thing, `data-of` names the kind on both. A page that shows no total, as
for a badge in the navigation, puts the kind in `data-counted` on each thing that counts.
"""

import csv
import functools
import io
import re
from collections import Counter, deque
from dataclasses import dataclass
from datetime import timedelta
from html.parser import HTMLParser
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit

import httpx
import pytest
from django.db.models import F
from django.urls import resolve

from resilience.db.database import now
from resilience.db.models import Task
from resilience.dependencies.operator_controls import force_breaker
from resilience.diagnosis import failure_groups
from resilience.repair import task_actions
from resilience.workflows.workflow_actions import pause_workflow
from tests.apps.flows import convert, enrol, exam, napper, relay_team, welcome
from tests.console.scene import set_the_scene
from tests.console.test_roles import OPEN, PAGES
from tests.support import OPERATOR, eventually, reaches

# A whole number that is neither part of a name nor a measurement, such as `95%` or `20 ms`.
COUNT = re.compile(
    r"(?<![\w.#:/-])\d+(?:,\d{3})*(?![\w%/-]|[.,:]\d| (?:ms|s|min|h|d|hours|days)\b)"
)
NOT_PAGES = ("/api/", "/static/", "/sign-", "/metrics", "/healthz")


@dataclass
class Link:
    attributes: dict
    url: str
    text: str = ""

    def numbers(self):
        return [one.replace(",", "") for one in COUNT.findall(self.text)]

    def shows_a_count(self):
        """An id or a filter's value is no count, and the address repeats it."""
        return bool(set(self.numbers()) - set(re.findall(r"\d+", unquote(self.url))))


class Page(HTMLParser):
    """The links and the totals of one page."""

    def __init__(self, url, html):
        super().__init__()
        self.url, self.links, self.totals = url, [], {}
        self._link, self._is_aside = None, False
        self._marked = Counter()
        self.feed(html)
        self.totals = {**self._marked, **self.totals}

    def handle_starttag(self, tag, pairs):
        attributes = dict(pairs)
        self._marked.update(attributes.get("data-counted", "").split())
        if "data-total" in attributes:
            self.totals[attributes.get("data-of")] = int(attributes["data-total"])
        if tag == "a" and (href := attributes.get("href", "")).startswith(("/", "?")):
            self._link = Link(attributes, urljoin(self.url, href).partition("#")[0])
            self.links.append(self._link)
        # A chart's `title` counts events, of which one task can have several.
        self._is_aside = tag in ("time", "title")

    def handle_endtag(self, tag):
        self._is_aside = False
        if tag == "a":
            self._link = None

    def handle_data(self, text):
        if self._link and not self._is_aside:
            self._link.text = " ".join(f"{self._link.text} {text}".split())

    def link(self, html_id):
        return next((one for one in self.links if one.attributes.get("id") == html_id), None)


@functools.cache
def route_of(url):
    return resolve(urlsplit(url).path).route


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


class Crawler:
    def __init__(self, browser, api):
        self.browser, self.api, self.pages = browser, api, {}
        # By route: how many counts above zero were compared, and how many exports.
        self.compared, self.exported = Counter(), Counter()

    def page(self, url):
        if url not in self.pages:
            response = self.browser.get(url)
            is_html = response.status_code == 200 and "html" in response.headers["content-type"]
            self.pages[url] = Page(url, response.text if is_html else "")
        return self.pages[url]

    def faults_from(self, paths):
        """Check these pages, and of the others one for each route, with a filter and without."""
        queue, kinds, suspects = deque(paths), set(), {}
        while queue:
            url = queue.popleft()
            if (kind := (route_of(url), "?" in url)) in kinds and url not in paths:
                continue
            kinds.add(kind)
            paths = [one for one in paths if one != url]
            for link, _ in self.faults_on(url):
                suspects.setdefault(link.attributes["href"], url)
            queue += (one.url for one in self.page(url).links if not one.url.startswith(NOT_PAGES))
        # One list for each combination of filters.
        lists = {
            (route_of(url), *sorted(query_of(url)), query_of(url).get("state")): page
            for url, page in self.pages.items()
            if page.link("export") and page.totals.get(None)
        }
        faults = [*filter(None, map(self.fault_of_export, lists.values()))]
        # A maintenance job may have changed the store between two reads, so look once more.
        self.pages.clear()
        return faults + [
            f"{url}: “{link.text}” to {link.url} {fault}"
            for url in dict.fromkeys(suspects.values())
            for link, fault in self.faults_on(url)
            if suspects.get(link.attributes["href"]) == url
        ]

    def faults_on(self, url):
        page = self.page(url)
        return [(link, fault) for link in page.links if (fault := self.fault_of(page, link))]

    def fault_of(self, page, link):
        if "data-count" not in link.attributes:
            opens_a_list = "<" not in route_of(link.url)
            return opens_a_list and link.shows_a_count() and "has no data-count"
        count, kind = link.attributes["data-count"], link.attributes.get("data-of")
        if link.shows_a_count() and count not in link.numbers():
            return f"does not show its data-count, {count}"
        self.compared[route_of(page.url)] += int(count) > 0 and kind is None
        # A filter that is chosen counts the page that it is on, and its link removes the filter.
        is_chosen = link.attributes.get("aria-current") == "true"
        total = (page if is_chosen else self.page(link.url)).totals.get(kind)
        if route_of(link.url) == "bulk/new/":
            total = self.dry_run(link)["count"]
        return total != int(count) and f"counts {count}, but its page has {total}"

    def fault_of_export(self, page):
        text = self.browser.get(page.link("export").url).raise_for_status().text
        counts = {"page": page.totals[None], "CSV": len(list(csv.DictReader(io.StringIO(text))))}
        if bulk := page.link("act-on-all"):
            counts["dry run"] = self.dry_run(bulk)["matching"]
            counts["rows"] = sum(one.attributes.get("class") == "row-link" for one in page.links)
        self.exported[route_of(page.url)] += 1
        return len(set(counts.values())) > 1 and f"{page.url}: {counts}"

    def dry_run(self, link):
        filters = query_of(link.url)
        body = {"action": filters.pop("action", "resume"), "filters": filters}
        return self.api.post("bulk-dry-run/", json=body).raise_for_status().json()


def vary_the_store(diary):
    """Add the tasks and groups on which a count and a list that differ slightly would disagree."""
    folder = diary.folder
    for task in (relay_team.start(folder, ["a", "b"]), welcome.start("Ann")):
        task.result(45)
    refused, low = [enrol.start(folder, n) for n in range(5)], exam.start(folder)
    diary.open("polishing")
    moves_on, asleep = convert.start(folder), [napper.start(3_600) for _ in range(2)]
    for task in (*refused, low, moves_on):
        reaches(task, "failed")
    diary.open("expired")
    moves_on.resume()
    eventually(lambda: Task.objects.get(id=moves_on.id).status in ("failed", "succeeded"))
    task_actions.cancel_task(OPERATOR, refused[0].id, "")
    reaches(asleep[0], "waiting")
    task_actions.pause_task(OPERATOR, asleep[0].id, "")
    force_breaker(OPERATOR, "exchange", "open")
    for task in [convert.start(folder) for _ in range(2)]:
        reaches(task, "waiting")
    pause_workflow(OPERATOR, "relay")
    # One task began before any window of a day, and one ended before it too.
    long_ago = now() - timedelta(days=2)
    Task.objects.filter(id__in=[low.id, refused[1].id]).update(created_at=long_ago)
    Task.objects.filter(id=refused[1].id).update(ended_at=long_ago)
    first, second = (one for one in failure_groups.list_groups(OPERATOR, tool="look_up").results)
    failure_groups.set_group_state(OPERATOR, first.id, "resolved")
    failure_groups.set_group_state(OPERATOR, second.id, "muted")
    eventually(lambda: not Task.objects.filter(status__in=("queued", "running")).exists())
    eventually(
        lambda: not Task.objects.exclude(measured_epoch=F("epoch")).exclude(ended_at=None).exists()
    )


@pytest.mark.only_on("postgres")
def test_every_count_agrees_with_its_link_its_export_and_its_dry_run(
    address, link, api, diary, receiver
):
    scene = set_the_scene(diary, receiver)
    vary_the_store(diary)
    paths = ["/" + scene.fill(page) for page in PAGES if page not in OPEN]
    paths += [
        f"/failures/{one.id}/" for one in failure_groups.list_groups(OPERATOR, state="all").results
    ]
    paths += [
        f"/patterns/{failure_groups.list_groups(OPERATOR, state='muted').results[0].pattern}/"
    ]
    with httpx.Client(base_url=address, timeout=30) as browser:
        browser.get(link("admin"))
        crawler = Crawler(browser, api)
        faults = crawler.faults_from([one for one in paths if not one.startswith(NOT_PAGES)])
    assert not faults, "\n".join(faults)
    counting = {"", "tasks/", "failures/", "failures/<group_id>/", "patterns/<name>/", "workflows/"}
    counting |= {"incidents/<incident_id>/", "dependencies/", "bulk/new/"}
    assert counting <= set(+crawler.compared)
    assert min(crawler.exported[path] for path in ("tasks/", "failures/")) > 5


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize(
    ("link", "fault"),
    [
        ('<a href="/tasks/?status=held" data-count="1200"><b>1,200</b> held</a>', None),
        ('<a href="/tasks/?parent=7">Children of task 7, 95% in 20 ms</a>', None),
        ('<a href="/tasks/?status=held">1,200 held</a>', "has no data-count"),
        ('<a href="/tasks/" data-count="3">3 tasks</a>', "counts 3, but its page has 1200"),
        ('<a href="/tasks/" data-count="1200">4 tasks</a>', "does not show its data-count"),
        ('<a href="/tasks/" data-count="1200" data-of="x">All</a>', "its page has None"),
    ],
)
def test_the_crawler_notices_each_kind_of_fault(link, fault):
    def respond(request):
        return httpx.Response(
            200, html=link if request.url.path == "/" else '<p data-total="1200">'
        )

    with httpx.Client(base_url="http://console", transport=httpx.MockTransport(respond)) as browser:
        faults = Crawler(browser, None).faults_from(["/"])
    assert [fault in one for one in faults] == [True] * bool(fault)
