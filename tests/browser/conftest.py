"""Needs Chromium and its driver on PATH."""

import os
import shutil

import pytest
from selenium import webdriver

from tests.incidents.support import ccs

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900"""


def start_browser(profile):
    names = ("chromium", "chromium-browser", "google-chrome")
    binary, driver = (
        next(filter(None, map(shutil.which, names)), None),
        shutil.which("chromedriver"),
    )
    assert binary, "Put chromium on PATH."
    assert driver, "Put chromedriver on PATH."
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*FLAGS.split(), f"--user-data-dir={profile}", *["--no-sandbox"] * as_root):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    with start_browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def open_report(browser, core, tmp_path):
    def open_():
        core.engine.ledger.trace.flush()
        assert ccs("report", "--url", core.url, "--output", "report.html").exit_code == 0
        browser.get((tmp_path / "report.html").as_uri())
        return browser

    yield open_
    # Script errors, and whatever the page's policy had to block.
    assert browser.get_log("browser") == []
