"""The HTML report, in headless Chromium."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support import ROOT, run_study, script
from synthetic import write_run

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
NASTY = '</title><script>document.title="ran"</script><img src=x>'


@pytest.fixture(scope="module")
def browser():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None) or pytest.skip("no Chromium on PATH or in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def show(browser):
    requests, errors = [], []

    def open_page(path, **context):
        page = browser.new_context(offline=True, **context).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(Path(path).absolute().as_uri())
        return page

    yield open_page
    assert all(url.endswith(".html") for url in requests)
    assert errors == []


@pytest.fixture
def priced(cli):
    workloads = [{"name": "mnist-mlp", "target": 0.9, "batch_size": [50, 100]}]
    for name, price in (("box", 0.3), ("cloud", 2)):
        write_run(
            name,
            {"middle": 0.02 / price, "quick": 0.0009 / price, "slow": 1.5 / price},
            price=price,
            workloads=workloads,
        )
    cli("report", "box", "cloud", "-o", "page.html")
    return "page.html"


def test_it_opens_with_the_answer_and_has_every_chart(show, priced):
    page = show(priced)
    assert page.inner_text("h1").startswith("quick on cloud is the fastest in 2 of 2 comparisons")
    assert set(page.locator("figure h4").all_text_contents()) == {
        *("mnist-mlp by batch_size", "Speed-up", "Step time", "Accuracy against time", "Accuracy against dollars"),
        *("Cost against time", "Where the wall time went", "Memory over time"),
    }
    assert page.get_by_text("Rows from different sites or runs are unpaired").first.is_visible()


def test_the_first_screen_says_how_sure_it_is_what_was_checked_and_what_it_costs(show, cli):
    cli("report", write_run("run", {"slow": 0.02, "quick": 0.01}, price=3.6), "-o", "page.html")
    (quick,) = [row for row in cli.json("report", "run")["results"] if row["contender"] == "quick"]
    page = show("page.html", viewport={"width": 1300, "height": 700})
    sure, checked, costs = page.locator(".brief dd").all_inner_texts()
    low, high = quick["speedup"]["low"], quick["speedup"]["high"]
    assert sure.startswith(f"Decided: quick has {low:.2f} to {high:.2f} times the speed of slow, with ")
    assert checked == "quick could not be shown to do the same work."
    assert costs.startswith(f"quick costs ${quick['metrics']['cost_per_million_samples_usd']['value']:.3f} per million")
    table = page.locator("table").first.bounding_box()
    assert table["y"] + table["height"] < 700
    assert not page.get_by_role("button", name="start-up").is_visible()
    page.get_by_text("All figures, and how").click()
    assert page.get_by_role("button", name="start-up").is_visible()


def test_the_first_screen_does_not_hide_doubt_or_other_work(show):
    page = show(run_study(script("a"), script("b"), script("hot", lr=0.15)).path / "report.html")
    sure, checked, costs = page.locator(".brief dd").all_inner_texts()
    assert sure.startswith("Not decided: ") and "too few rounds" in sure
    assert checked == "b made the same updates to the weights as the baseline. hot did other work, and got no rank."
    assert costs.startswith("No price was given.")


@pytest.mark.parametrize("run", ["classic-nets", "pretraining", "serving"])
def test_no_table_is_cut_off_on_a_screen_a_phone_or_paper(show, cli, run):
    cli("report", ROOT / "studies/runs" / run, "-o", "page.html")
    cut_off = "all => all.filter(frame => frame.scrollWidth > frame.clientWidth).map(frame => frame.innerText)"
    for media, width in (("screen", 1300), ("screen", 360), ("print", 700)):
        page = show("page.html", viewport={"width": width, "height": 740})
        page.emulate_media(media=media)
        page.eval_on_selector_all("details", "all => all.forEach(details => details.open = true)")
        page.evaluate("new Promise(done => setTimeout(() => requestAnimationFrame(done)))")
        assert page.eval_on_selector_all(".scroll", cut_off) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert width != 1300 or page.locator(".cards").count() == 0


def test_tables_sort_by_value_not_by_text(show, cli):
    cli("report", write_run("run", {"middle": 0.02, "quick": 0.0009, "slow": 1.5}), "-o", "page.html")
    table = show("page.html").locator("table").first
    for expected in (["quick", "middle", "slow"], ["slow", "middle", "quick"]):
        table.get_by_role("button", name="step").press("Enter")
        assert table.locator("td:first-child").all_inner_texts() == expected


def test_it_fits_a_phone_and_follows_dark_mode_except_in_print(show, priced):
    page = show(priced, viewport={"width": 360, "height": 740}, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    outside = """texts => texts.filter(text => {
        const [own, chart] = [text, text.closest("svg")].map(one => one.getBoundingClientRect());
        return own.left < chart.left - 1 || own.right > chart.right + 1;
    }).map(text => text.textContent)"""
    assert page.eval_on_selector_all("svg text", outside) == []
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(17, 21, 28)"
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})
    assert page.evaluate(background) == "rgb(255, 255, 255)"
    assert page.eval_on_selector_all(".scroll", "all => all.every(one => one.scrollWidth <= one.clientWidth)")


def test_every_run_writes_a_page_with_evidence_and_logs_in_which_text_stays_text(show):
    failing = {"name": "broken", "command": f"echo '{NASTY}'; exit 3"}
    run = run_study(script(NASTY), script("twin"), script("hot", lr=0.15), failing, name=NASTY)
    page = show(run.path / "report.html")
    assert page.title() == f"{NASTY}: evenbench report"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert page.locator("td").first.inner_text() == page.locator("details[open] pre").inner_text() == NASTY
    page.get_by_text("Same-work evidence").click()
    page.get_by_text("hot: each tensor's update").click()
    assert page.locator("details[open] td.different").count() == 4
