"""Headless Chromium, for the web page and report.html."""

import base64
import re
import shutil

from harness import wait_until
from selenium import webdriver

DESKTOP = 1400, 1000
PHONE = 390, 844
PAPERS = {"A4": (8.27, 11.69), "Letter": (8.5, 11)}  # In inches.


class Browser:
    def __init__(self, directory):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        for flag in (
            "headless=new",
            "no-sandbox",
            "disable-gpu",
            "disable-dev-shm-usage",
            "disable-background-networking",
            "disable-component-update",
            "no-proxy-server",
            "host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
            f"user-data-dir={directory}",
        ):
            options.add_argument(f"--{flag}")
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        options.unhandled_prompt_behavior = "dismiss and notify"  # So an alert() fails the test.
        self.driver = webdriver.Chrome(
            options, webdriver.ChromeService(shutil.which("chromedriver"))
        )
        self.driver.set_page_load_timeout(30)

    def open(self, url, size=DESKTOP, scheme="light"):
        self.driver.get("about:blank")
        self.emulate(size, scheme)
        self.driver.get(url)

    def emulate(self, size, scheme):
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd(
            "Emulation.setEmulatedMedia", {"media": "", "features": features}
        )

    def each(self, selector, expression):
        script = f"return [...document.querySelectorAll(arguments[0])].map((one) => {expression})"
        return self.driver.execute_script(script, selector)

    def texts(self, selector):
        return self.each(selector, "one.textContent")

    def await_text(self, selector, part=""):
        return wait_until(lambda: [text for text in self.texts(selector) if part in text])

    def click(self, selector):
        wait_until(lambda: self.each(selector, "one.click()"))

    def overflows(self):
        return self.each("html", "one.scrollWidth > one.clientWidth") == [True]

    def errors(self):
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def facts(self, selector):
        """The names and values of that list of definitions."""
        pairs = "[one.textContent, one.nextSibling.textContent]"
        return dict(self.each(f"{selector} dt", pairs))

    def print(self, paper):
        """The PDF."""
        size = dict(zip(("paperWidth", "paperHeight"), PAPERS[paper], strict=True))
        return base64.b64decode(self.driver.execute_cdp_cmd("Page.printToPDF", size)["data"])

    def sheets(self, paper):
        return len(re.findall(rb"/Type /Page\b", self.print(paper)))
