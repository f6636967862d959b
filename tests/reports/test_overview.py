"""The page's overview in a browser: the trend, a baseline run, the plots and the heat map."""

import pytest
from playwright.sync_api import expect

from coder_eval.records import Iteration
from tests.reports.synthetic import FAIL, PASS, each, write_run
from tests.reports.test_nights import falling_nights

PHONE = {"width": 390, "height": 800}
LONG_NAMES = [f"claude-code_claude-sonnet-4-6_with-the-house-style-plugin_effort-{n}" for n in range(8)]


def test_nights_lead_with_the_latest_and_each_opens_its_own_trials(show, project):
    with show(falling_nights(project)) as page:
        expect(page.locator("h1")).to_have_text("experiment thu")
        expect(page.locator(".better")).to_have_count(0)
        expect(page.locator(".conclusion .worse")).to_contain_text("new is worse than it was in run tue")
        expect(page.locator("#trend a:has(.lost)")).to_contain_text("wed: 100 with no score")
        for name, status in (("mon", "SUCCESS"), ("wed", "ERROR"), ("thu", "FAILURE")):
            page.locator("#runs").get_by_role("link", name=name).click()
            expect(page.locator("h1")).to_have_text(f"experiment {name}")
            page.locator("#matrix a[href*='trial=new/t3/']").click()
            page.reload()
            expect(page.locator("#trial")).to_contain_text(status)
            assert page.title().endswith(f"{name} · experiment")
            page.go_back()


def test_against_a_baseline_the_top_is_about_it_and_links_every_fall(show, project):
    weak = each(*["FFFFFFFFFF"] * 40)
    before = write_run(project.root / "before", {"old": weak, "new": each(*["P" * 10] * 40)})
    after = write_run(project.root / "after", {"old": weak, "new": each(*["P" + "F" * 9] * 15, *["P" * 10] * 25)})
    with show(after, baseline=before) as page:
        expect(page.locator(".conclusion .worse")).to_contain_text("new is worse than it was in run before")
        expect(page.locator(".conclusion .better")).to_have_count(0)
        expect(page.locator("#intervals h2")).to_contain_text("Difference from run before")
        expect(page.locator("#falls a")).to_have_text([f"t{number}" for number in range(15)])
        page.locator("#falls a").last.click()
        expect(page.locator("#trial")).to_contain_text("FAILURE")
        assert page.url.endswith("#trial=new/t14/01")


@pytest.fixture(scope="module")
def wide_run(tmp_path_factory):
    turn = {"iterations": (Iteration(iteration=1, user_input="Go.", duration_seconds=1.0),)}
    tasks = each(*[[PASS | turn, FAIL | turn]] * 45, prefix="task-")
    return write_run(tmp_path_factory.mktemp("wide") / "run", dict.fromkeys(LONG_NAMES, tasks))


def test_on_a_phone_plots_are_legible_and_name_everything_in_full(show, wide_run):
    with show(wide_run, viewport=PHONE) as page:
        expect(page.locator("#intervals .name")).to_have_text(LONG_NAMES[1:])
        expect(page.locator("#cost .name")).to_have_text([str(number) for number in range(1, 9)])
        expect(page.locator("#cost li")).to_contain_text(LONG_NAMES)
        boxes = page.locator("svg text").evaluate_all("all => all.map(one => one.getBoundingClientRect().toJSON())")
        assert all(box["height"] >= 12 and box["left"] >= 0 and box["right"] <= 390 for box in boxes)
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_heat_map_keeps_its_headings_and_names_in_sight(show, wide_run):
    with show(wide_run, "#tasks", viewport=PHONE) as page:
        page.locator("#heat-map").evaluate("box => box.scrollTo(9999, 9999)")
        expect(page.get_by_role("button", name=LONG_NAMES[-1])).to_be_in_viewport()
        expect(page.get_by_role("rowheader", name="task-44")).to_be_in_viewport(ratio=0.9)
        expect(page.get_by_role("rowheader", name="task-0")).not_to_be_in_viewport()


def test_the_heat_map_sorts_naturally_and_outlives_a_reload_and_back(show, wide_run):
    expected = [f"task-{number}" for number in (4, 40, 41, 42, 43, 44)]
    with show(wide_run) as page:
        rows = page.locator("#matrix tbody th")
        page.get_by_role("button", name="Task", exact=True).click()
        expect(rows).to_have_text([f"task-{number}" for number in range(45)])
        page.get_by_role("button", name="Task ↑").click()
        page.fill("#search", "task-4")
        page.locator("#matrix a").first.click()
        expect(page.locator("#trial")).to_be_visible()
        page.reload()
        page.go_back()
        expect(rows).to_have_text(expected[::-1])
        expect(page.locator("#search")).to_have_value("task-4")


def test_a_sections_link_lands_on_it_and_each_view_has_its_own_title(show, wide_run):
    with show(wide_run, "#tasks") as page:
        expect(page).to_have_title("Tasks · run · experiment")
        lead = page.locator("#findings a").first
        name = lead.inner_text()
        lead.click()
        expect(page).to_have_title(f"{name} · run · experiment")
        page.get_by_label("Sections").get_by_text("Tasks").click()
        expect(page.locator("#tasks h2")).to_be_in_viewport()
        expect(lead).not_to_be_focused()
