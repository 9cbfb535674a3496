"""The keyboard, phones, contrast, and text that tries to be markup."""

import contextlib

import numpy as np
import pytest

import burn_telemetry as bt
from tests.compare.making import make_job, open_job
from tests.probes import ROOT, wait_for
from tests.report.browser import PHONE

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

HOSTILE = "</script><img src=x onerror=alert(1)><a href='//x'>\"&amp;%{x}<!--"


def test_tab_reaches_a_chart_which_can_be_read_and_zoomed(report, sweep):
    reader = report(sweep)
    page, keyboard = reader.settled(), reader.page.keyboard
    for _ in range(80):
        keyboard.press("Tab")
        if page.evaluate("document.activeElement.ariaLabel") == "chart of val/loss":
            break
    told = []
    for key in ("ArrowRight", "ArrowRight", "ArrowDown", "End"):
        keyboard.press(key)
        told.append(reader.tip("val/loss"))
    assert told == [
        "lr=0.1,seed=1\n0.9 at step 0",
        "lr=0.1,seed=1\n0.1 at step 1",
        "lr=0.01,seed=0\n0.3 at step 1",
        "lr=0.01,seed=0\n0.2 at step 2",
    ]
    keyboard.press("+")
    assert reader.plot("speed", "layout.xaxis.range") == pytest.approx([1, 2], abs=0.02)
    keyboard.press("0")
    assert reader.plot("speed", "layout.xaxis.range") == pytest.approx([0, 2], abs=0.04)
    page.get_by_label("choose lr=0.1,seed=0").press("Space")
    assert list(reader.lines("speed")) == ["lr=0.1,seed=0"]
    assert page.evaluate("document.activeElement.ariaLabel") == "choose lr=0.1,seed=0"


def test_on_a_phone_it_fits_and_a_swipe_scrolls(report, visit):
    keys = [
        f"model.optimizer.{name}" for name in ("learning_rate", "weight_decay", "momentum_beta")
    ]
    for job in range(4):
        make_job("s", job, dict.fromkeys(keys, job / 8), [0.9, 0.5 + job / 10, 0.6])
    reader = report("s", **PHONE)
    page = reader.settled()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for score in ("#winner .score", "#leaderboard td.score"):
        box = page.locator(score).first.bounding_box()
        assert box["x"] + box["width"] <= 390
    overflowing = "all => all.map(title => title.scrollWidth > title.clientWidth)"
    assert page.eval_on_selector_all(".titles b", overflowing) == [False] * 3
    assert "No room for 1 more key" in reader.text("#parallel")

    page.get_by_role("button", name="Zoom in").tap()
    assert reader.plot("val/loss", "layout.xaxis.range") == pytest.approx([0.5, 1.5], abs=0.02)
    page.touchscreen.tap(*reader.pixel("val/loss", 1, 0.5))
    assert reader.tip("val/loss").endswith("\n0.5 at step 1")

    # Each swipe has a page of its own: after a quick one, the page glides on and swallows taps.
    for target in (".track", ".chart"):
        reader = visit(page.url.partition("#")[0], **PHONE)
        page = reader.settled()
        page.locator(target).first.evaluate("element => element.scrollIntoView({block: 'center'})")
        box, before = (
            reader.settled().locator(target).first.bounding_box(),
            page.evaluate("scrollY"),
        )
        x, y = box["x"] + box["width"] / 2, box["y"] + 20
        session = page.context.new_cdp_session(page)
        for kind, down in [("Start", 0), *(("Move", 15 * n) for n in range(1, 9)), ("End", None)]:
            points = [] if down is None else [{"x": x + down / 5, "y": y + down}]
            session.send(
                "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points}
            )
            page.evaluate("new Promise(requestAnimationFrame)")
        wait_for(lambda page=page, before=before: page.evaluate("scrollY") < before)
        assert "#" not in reader.settled().url


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_meets_wcag_aa(report, sweep, scheme):
    reader = report(sweep, "--over", "seed", color_scheme=scheme)
    page = reader.settled()
    page.select_option("#add-filter", label="status")
    page.click("#column-choice summary")
    reader.hover("val/loss", 1, 0.1)
    page.evaluate((ROOT / ".tools/node_modules/axe-core/axe.min.js").read_text())
    found = page.evaluate("axe.run({runOnly: ['wcag2a', 'wcag2aa', 'wcag21a', 'wcag21aa']})")
    assert [(each["id"], each["nodes"][0]["html"]) for each in found["violations"]] == []
    assert "color-contrast" in [each["id"] for each in found["passes"]]

    # The checker looks at text only, and lines need a contrast of 3.
    read = "name => getComputedStyle(document.body).getPropertyValue('--' + name)"
    card = luminance(page.evaluate(read, "card"))
    assert (card > 0.5) == (scheme == "light")
    for name in ("faint", *(f"c{n}" for n in range(8))):
        dark, light = sorted((card, luminance(page.evaluate(read, name))))
        assert (light + 0.05) / (dark + 0.05) >= 3, name


def luminance(color):
    channels = np.array(list(bytes.fromhex(color.strip("# ")))) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


def test_everything_logged_stays_text(report):
    for job in range(2):
        values = {HOSTILE: f"{job}", "__proto__": job}
        with contextlib.suppress(ValueError), open_job("s", job, values, name=HOSTILE) as run:
            run.define(HOSTILE, goal="min", unit=HOSTILE)
            for step in range(3):
                data = {HOSTILE: step + job, "__proto__": 1, "constructor": HOSTILE}
                run.log(data, counters={HOSTILE: step, "__proto__": step})
            run.log({f"{HOSTILE}!": bt.Image(np.eye(900, k=job), caption=HOSTILE)})
            run.log({"table": bt.Table([[HOSTILE]], [HOSTILE])})
            if job:
                raise ValueError(HOSTILE)
    reader = report("s", "--title", HOSTILE)
    page = reader.settled()
    page.select_option("#axis", label=HOSTILE)
    reader.hover(HOSTILE, 1, 1)
    places = "h1 #winner .titles #legend .xtitle .tip #failures #differences"
    for where in (*places.split(), "#charts h3", "#media pre", "#media td", "#media figcaption"):
        assert HOSTILE in reader.text(where), where
    assert HOSTILE[:50] in reader.text("td.fact-name")  # a long name is cut there
    assert page.title() == HOSTILE
    assert page.locator("a, [onerror]").count() == 0
    assert page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth)") == [360, 360]
