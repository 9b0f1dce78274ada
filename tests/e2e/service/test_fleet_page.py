"""The pages of the fleet, of a host and of a device, and a burn-in in the list of runs."""

import os
import re
import shlex
import subprocess

import pytest
from browser import PHONE
from clients import generated
from harness import wait_until
from page_samples import RUN, days_ago, make_fleet
from selenium.webdriver import Keys
from serving import NASTY
from stand_in_service import as_served, serving_page


def words_of(command):
    """As bash reads them."""
    printed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"], timeout=10)
    return os.fsdecode(printed).split("\0")[:-1]


def test_a_fleet_with_every_kind_of_trouble(service, browser):
    routes = make_fleet(NASTY)
    schedule = {"planned_seconds": 86400, "cycle": 3, "cycles": 24, "ends": days_ago(-1)}
    runs = [
        {"run_id": RUN, "state": state, "schedule": schedule | {"served_seconds": served}}
        for state, served in (("RUNNING", 9000), ("QUEUED", 9000), ("QUEUED", 0))
    ]
    routes["/api/runs"] = as_served(generated()["service_pb2"].RunList, {"runs": runs})
    with serving_page(service.start().fetch("")[1], routes) as url:
        browser.open(url, PHONE, "dark")
        browser.await_text("#fleet-line .alert", "3 of 64 hosts in trouble: 1 bad, 1 in repair")
        assert browser.await_text("#runs .badge") == ["· running", "! paused", "· queued"]
        running, *waiting = browser.texts("#runs .schedule")
        assert running.startswith("Cycle 3 of 24, 2 h 30 min served of 24 h, expected to end Jan")
        assert waiting == ["Cycle 3 of 24, 2 h 30 min served of 24 h", "A burn-in of 24 h"]

        browser.driver.find_element("id", "to-fleet").send_keys(Keys.ENTER)
        assert browser.await_text("#troubled b") == ["node01", "node02", NASTY]
        bad, in_repair, _ = browser.texts("#troubled tbody tr")
        for part in ("Silent corruption", "Repeat offender", "Left out", "slurm: taken out"):
            assert part in bad
        assert "No worker since" in in_repair
        assert browser.texts("#silent a") == ["node03"]
        assert browser.texts("#declining a") == [f"{NASTY} GPU 3"]
        assert browser.texts("#offenders a") == ["node01", "node01 GPU 1"]
        assert browser.texts("#fleet-alerts .notice") == [f"Mind {NASTY}"]
        assert len(browser.texts("#good a")) == 60
        assert not browser.overflows()
        browser.driver.find_element("css selector", "main input").send_keys("1654320000100")
        assert browser.texts("#found a, #troubled a, #good a") == ["node12 GPU 4", "node12"]

        browser.click("nav a:first-child")
        browser.click("#fleet-line a:nth-of-type(3)")
        commands = wait_until(lambda: browser.facts("#commands"))
        assert words_of(commands["Retest"])[1:] == ["submit", "acceptance", "--hosts", NASTY]
        assert words_of(commands["Clear"])[1:5] == ["fleet", NASTY, "--mark", "good"]
        assert len(browser.texts("#host-devices tbody tr")) == 8
        assert not browser.overflows()

        browser.click("#concerns a")
        browser.await_text("h1", "serial 1654320000003")
        plotted = ["tflops", "memory_gbps", "max_celsius", "ecc_corrected"]
        assert browser.each(".trend", "one.dataset.trend") == plotted
        assert browser.texts(".trend .loud") == [" loses 1.0% a week"]
        tflops = "[data-trend=tflops]"
        (last,) = browser.each(f"{tflops} .last", "one.getBBox().y")
        levels = browser.each(f"{tflops} .median, {tflops} .past", "one.getBBox().y")
        assert [last > level + 20 for level in levels] == [True, True]
        assert len(browser.texts(f"{tflops} .fault")) == 2
        browser.await_text("#readings p", "Always 0: PCIe replays.")
        browser.await_text("#events", "It came from node40")
        assert browser.texts("img, main script") == []
        assert not browser.overflows()
        assert browser.sheets("A4") <= 2
        browser.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
        printed = browser.each("nav, section", "one.offsetHeight > 0 && one.id")
        assert list(filter(None, printed)) == ["facts", "concerns", "speeds", "readings", "events"]
        assert browser.errors() == []

        browser.open(f"{url}#/device/1654320000003")
        browser.await_text("h1", "serial 1654320000003")
        browser.open(f"{url}#/host/nobody")
        browser.await_text("main p", "no such host")


@pytest.mark.usefixtures("only_if_full")
def test_a_host_goes_bad_and_the_command_on_its_page_clears_it(service, browser):
    service.start().workers("a", "b 'c'")
    service.await_end(service.submit("gemm", "--steps", 3, "--expect-gpus", 4))
    browser.open(service.url)
    browser.await_text("#fleet-line .calm", "2 hosts, and none in trouble")
    service.await_end(service.submit("mlp", "--inject", "stuck:replica=3"))
    browser.await_text("#fleet-line .alert", "1 of 2 hosts in trouble: 1 bad")

    later = service.submit("mlp", "--steps", 3)
    service.await_end(later)
    browser.open(f"{service.url}#/run/{later}")
    assert browser.await_text(".sheet [data-group=left_out] + dd") == ["b 'c'"]
    browser.click("#left-out a")
    browser.await_text("#concerns", "The run had a fault injected on purpose")
    clear = browser.facts("#commands")["Clear"]
    browser.click("#host-devices a")
    browser.await_text("[data-trend^=tflops] path.own")
    browser.await_text("#history", "Silent corruption")

    browser.click("#to-fleet")
    browser.await_text("#troubled a", "b 'c'")
    assert service(*shlex.split(clear)[1:]).code == 0
    browser.await_text("#good h2", "2 good hosts")
    browser.await_text("#events", "TEXT")
    assert browser.errors() == []


@pytest.mark.usefixtures("only_if_full")
def test_a_burn_in_shows_its_place_and_a_single_run_has_no_fleet(service, browser):
    service.address = None
    words = "burn-in", "--duration", "24h", "--backend", "cpu", "--web", "127.0.0.1:0"
    process = service.spawn("run", *words)
    url, run = wait_until(lambda: re.search(r"Watch it at (\S+/)(#\S+)", process.log())).groups()
    browser.open(url + run)
    (place,) = browser.await_text("#schedule", "expected to end")
    assert re.match(r"Cycle 1 of \d+, .* served of 24 h", place)
    browser.click("nav a:first-child")
    browser.await_text("#runs .schedule", "Cycle 1 of")
    assert browser.texts("#fleet-line *, #to-fleet:not([hidden]), #trouble:not([hidden])") == []
