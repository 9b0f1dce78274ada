"""The first page of a report, on a screen and on paper."""

import pytest
from browser import PAPERS, PHONE
from page_samples import RUN, days_ago, make_report
from serving import NASTY
from stand_in_service import write_report_html


def assert_one_sheet_and_then_the_rest(browser):
    """With only a line after it, a first page that fits and ends its sheet makes exactly two."""
    browser.each("#title ~ *", "one.remove()")
    browser.each("#title h1", "one.remove()")
    assert [browser.sheets(paper) for paper in PAPERS] == [2, 2]


def counts(browser):
    return dict(browser.each(".sheet .count", "[one.dataset.group, one.textContent]"))


def test_one_bad_gpu_among_64_hosts(shakedown, browser):
    report = make_report([f"node{n:02}" for n in range(1, 65)], ["node17"])
    browser.open(write_report_html(shakedown, report))
    assert browser.await_text(".headline") == ["63 of 64 hosts accepted, one GPU to replace"]
    assert counts(browser) == {"accepted": "63", "rejected": "1", "untested": "0"}
    assert browser.texts(".sheet .count + dd") == ["node[01-16], node[18-64]", "node17", ""]
    service, host, slot, board, why = browser.texts(".parts td")
    assert (service, host, why) == ("replace", "node17", report["findings"][0]["summary"])
    assert slot.startswith("GPU 3")
    assert board.endswith(f"Serial {report['devices'][16 * 8 + 3]['serial']}")
    assert browser.texts(".promises td")[1:3] == [
        "at least 478, expected 664",
        "655 on node01 GPU 1",
    ]
    facts = browser.facts(".sheet")
    assert facts["Run"] == f"{RUN}, verdict FAIL, Shakedown 0.1.0"
    assert facts["Command"] == " ".join(report["command"])
    assert browser.texts(".sheet footer div") == ["Name", "Date", "Signature"]
    assert_one_sheet_and_then_the_rest(browser)
    assert browser.errors() == []


@pytest.mark.usefixtures("only_if_full")
def test_512_hosts_with_many_faults_and_long_texts_fit_one_sheet(shakedown, browser):
    hosts = [f"{NASTY}{'W' * 150}-{n}-{n % 7}" for n in range(512)]
    report = make_report(hosts, hosts[::3])
    long = f"{NASTY} " * 30
    pause = {"began": days_ago(1), "ended": days_ago(0.75), "reason": NASTY, "served_seconds": 60}
    report["schedule"] = {"planned_seconds": 86400, "served_seconds": 9000, "pauses": [pause]}
    report["schedule"] |= {"cycle": 3, "cycles": 24}
    report["left_out"] = [{"host": f"{'W' * 200}{2 * n}", "reason": NASTY} for n in range(40)]
    report["findings"] += [{"cause": "LIBRARY", "summary": long}, {"severity": "WARNING"}] * 20
    report["criteria"] = [{"name": "--min", "required": long, "measured": long}] * 40
    report["not_covered"] = report["inconclusive"] = [f"{n} {long}" for n in range(40)]
    report["command"] += hosts
    report["title"] = long
    for host in report["hosts"][1::3]:
        host["verdict"] = "INCONCLUSIVE"
    browser.open(write_report_html(shakedown, report), PHONE, "dark")
    assert browser.await_text(".headline") == ["Not an acceptance: the run is incomplete"]
    assert counts(browser) == {
        "accepted": "0",
        "passed": "170",
        "rejected": "171",
        "untested": "171",
        "left_out": "40",
    }
    assert browser.texts("#schedule") == ["Cycle 3 of 24, 2 h 30 min served of 24 h, 1 pause"]
    assert browser.texts("#pauses td")[1:] == ["6 h", "60 s", NASTY]
    assert browser.texts("#left-out td")[2] == NASTY
    assert browser.texts("img, main script") == []
    assert not browser.overflows()

    browser.driver.execute_script("dispatchEvent(new Event('beforeprint'))")
    assert browser.texts("#whole-lists .parts td:nth-child(2)") == hosts[::3]
    assert_one_sheet_and_then_the_rest(browser)
    assert browser.errors() == []
