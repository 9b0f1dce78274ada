#!/usr/bin/env python3
"""How soon the web page shows a fleet, a host and a device, in headless Chromium.

It serves a copy of a database, such as the year that tests/harness/fleet_year.py writes. A time
runs from the start of the navigation to the first frame after the page's content is there. Exits 1
if a page takes 1 s or more.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

from selenium import webdriver
from service import Coordinator, running

TARGET_MS = 1000
AWAIT_CONTENT = """
const [selector, done] = arguments;
const look = () =>
  requestAnimationFrame(
    document.querySelector(selector) ? () => setTimeout(() => done(performance.now())) : look,
  );
look();
"""


def start_browser(directory: Path) -> webdriver.Chrome:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or sys.exit("this needs chromium")
    flags = "headless=new", "no-sandbox", "disable-background-networking", "no-proxy-server"
    only_loopback = "host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"
    for flag in (*flags, only_loopback, "window-size=1400,1000", f"user-data-dir={directory}"):
        options.add_argument(f"--{flag}")
    for name in ("http_proxy", "HTTP_PROXY"):
        os.environ.pop(name, None)
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def measure(coordinator: Coordinator, browser: webdriver.Chrome, loads: int) -> bool:
    fleet = json.loads(coordinator.fetch("api/fleet"))
    device = fleet["devices"][0]
    print(f"{len(fleet['hosts'])} hosts, {len(fleet['devices'])} devices, {loads} loads of each")
    pages = {
        "start": ("", "main:has(#fleet-line a) #runs *"),
        "fleet": ("#/fleet", "#events *"),
        "host": (f"#/host/{quote(device['host'], safe='')}", "#host-devices"),
        "device": (f"#/device/{quote(device['device'], safe='')}", ".trend"),
    }
    slowest = 0.0
    for name, (address, selector) in pages.items():
        times = []
        for _ in range(loads):
            browser.get("about:blank")
            browser.get(coordinator.url + address)
            times.append(float(browser.execute_async_script(AWAIT_CONTENT, selector)))
        print(f"{name:8}median {statistics.median(times):4.0f} ms, slowest {max(times):4.0f} ms")
        slowest = max(slowest, *times)
    return slowest < TARGET_MS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", type=Path)
    parser.add_argument("--tree", type=Path, default=Path(__file__).parent.parent / "build")
    parser.add_argument("--loads", type=int, default=10)
    arguments = parser.parse_args()
    program = arguments.tree / "bin/shakedown"
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        database = shutil.copy(arguments.database, directory / "runs.db")
        places = "--listen", "127.0.0.1:0", "--web", "127.0.0.1:0", "--db", database
        with running([program, "serve", *places], directory / "log") as server:
            coordinator = Coordinator(program, server.pid, directory / "log")
            browser = start_browser(directory / "browser")
            try:
                return 0 if measure(coordinator, browser, arguments.loads) else 1
            finally:
                browser.quit()


if __name__ == "__main__":
    sys.exit(main())
