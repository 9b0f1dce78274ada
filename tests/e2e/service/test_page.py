"""The web page and report.html, in headless Chromium."""

import json
import os
import shlex
import signal

import pytest
from browser import DESKTOP, PHONE
from harness import wait_until
from serving import NASTY


@pytest.mark.long
def test_the_page_follows_a_live_run_through_a_fault(service, shakedown, browser):
    service.token = "secret"
    _, odd = service.start().workers("healthy", NASTY)
    browser.open(service.url.replace("//", "//anyone:secret@"))
    browser.await_text("#runs", "No runs yet")
    browser.await_text("#fleet-line .calm", "2 hosts, and none in trouble")
    entries = [{"workload": "collective", "set": "steps=9"}]
    entries += [{"workload": "mlp", "name": NASTY, "set": "duration=1h"}]
    shakedown.write("suite.json", json.dumps({"workloads": entries}))
    run = service.submit("suite.json", "--expect-gpus", 4, "--no-diagnose")

    browser.click("#runs a")
    browser.await_text("#progress", f"{NASTY}: running")
    assert browser.texts(".tile > span") == ["· running"] * 4
    assert browser.texts(".host h3") == [NASTY, "healthy"]
    assert browser.texts("#findings p") == ["None so far."]
    assert len(browser.texts("#links .cell")) == 12
    browser.await_text("#criteria tbody tr", "PASS4 GPUs4 GPUs")
    browser.await_text("[data-plot=step_ms] path.own")
    assert browser.texts(".fault, .sheet") == []

    os.kill(service.get(f"runs/{run}")["replicas"][1]["pid"], signal.SIGKILL)
    browser.await_text(".finding .badge", "CRASH")
    browser.await_text("#replica h2", f"{NASTY} replica 1")
    browser.await_text("[data-plot=step_ms] .fault.own")
    assert browser.texts("#title .badge") == ["✕ FAIL, running"]
    assert browser.texts(".tile > span") == ["· running", "✕ failed", "· running", "· running"]
    browser.click(".tile[data-replica='2']")
    browser.await_text("#replica h2", "healthy replica 2")

    service("cancel", run)
    browser.await_text("#title .badge", "FAIL, cancelled")
    assert browser.texts(".headline") == [
        "Not an acceptance: the run used the CPU, and tested no GPU"
    ]
    browser.click(".finding dd a")
    browser.await_text("#replica a", "History: 1 finding in 1 run")
    browser.click("#replica a[href*=device]")
    assert browser.await_text("main h1", "cpu:") == [f"cpu:{NASTY}"]
    browser.click("nav a:first-child")
    assert browser.await_text("#devices a") == [f"cpu:{NASTY}"]
    assert browser.texts("img, main script") == []
    assert browser.errors() == []

    assert odd.poll() is None
    service.kill()
    browser.await_text("#trouble:not([hidden])", "No answer from the coordinator")
    browser.await_text("#fleet-line", "The state of the fleet is unknown")


def test_report_html_stands_alone_and_has_the_reproducer(shakedown, browser):
    words = "dataparallel-batchnorm", "--steps", 3, "--set", f"name={json.dumps(NASTY)}"
    fault = "--inject", "strict-alignment"
    result = shakedown("run", *words, *fault, "--backend", "cpu", "--node-name", NASTY, "--json")
    experiments, reproducer = result.only_finding("experiments", "reproducer")
    browser.open((shakedown.directory / "out/report.html").as_uri(), PHONE, "dark")
    browser.await_text(".finding", "data parallel")
    assert browser.texts(".finding li") == [
        f"{one['change']}: {one['outcome']}" for one in experiments
    ]
    assert browser.texts(".headline") == ["Not an acceptance: a fault was injected on purpose"]
    assert browser.texts(".finding pre") == [reproducer["workload"], reproducer["script"]]
    assert browser.texts(".tile > span") == ["– untested", "? suspect", "? suspect"]  # noqa: RUF001
    assert browser.texts(".host h3") == browser.texts("#workloads td:first-child") == [NASTY]
    (command,) = browser.await_text("#criteria pre")
    assert shlex.split(command) == ["SHAKEDOWN_REPEATS=10", *result.report["command"]]
    assert browser.driver.execute_script("return performance.getEntriesByType('resource')") == []
    assert not browser.overflows()
    dark = browser.each("body", "getComputedStyle(one).backgroundColor")
    browser.emulate(DESKTOP, "light")
    assert browser.each("body", "getComputedStyle(one).backgroundColor") != dark
    assert browser.errors() == []


@pytest.mark.usefixtures("only_if_full")
def test_among_4096_gpus_the_one_in_trouble_comes_first(service, browser):
    service.start().simulate(512, 8, step_ms=100)
    fault = "--inject", "flip:replica=3001,step=12"
    run = service.submit("resnet50", "--duration", "1h", "--expect-gpus", 4096, *fault)
    wait_until(lambda: service.get("runs")["runs"][0]["errors"], 60)
    service("cancel", run)
    for size in (DESKTOP, PHONE):
        browser.open(f"{service.url}#/run/{run}", size)
        assert browser.await_text("#replica h2") == ["node376 GPU 1"]
        assert browser.texts(".parts td")[1:3] == ["node376", "GPU 1"]
        browser.click(".buttons button")
        (bottom,) = browser.each(".tile.FAILED", "one.getBoundingClientRect().bottom")
        assert bottom < size[1]
        assert len(browser.texts("#grid .replicas > *")) == 4096
        assert len(browser.texts("path.own")) == len(browser.texts(".fault.own")) == 4
        assert not browser.overflows()
    browser.driver.find_element("css selector", "#grid input").send_keys("node512")
    assert browser.texts(".host h3") == ["node512"]
    assert browser.errors() == []
