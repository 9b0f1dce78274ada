import shutil

import pytest
from browser import Browser


@pytest.fixture
def browser(tmp_path_factory, monkeypatch):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    made = Browser(tmp_path_factory.mktemp("browser"))
    yield made
    made.driver.quit()
