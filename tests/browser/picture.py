"""Make docs/report.png: `python -m tests.browser.picture docs/report.png`. Needs Pillow."""

import io
import logging
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from PIL import Image

from ccs_core import CoherenceAdapterCore, StaleView
from tests.browser.conftest import start_browser
from tests.incidents.support import ccs


def work(core):
    planner, security, editor = map(core.agent, ("planner", "security", "editor"))
    plan = "Freeze the branch\nRun the tests\n"
    planner.write("plan", plan)
    editor.read("plan")
    security.read("plan")
    security.write("plan", plan + "Rotate the API keys\n")
    planner.write("notes/run-7/lessons", "Warm the cache first.")
    with suppress(StaleView):
        editor.write("plan", plan + "Publish the notes\n")
    editor.write("plan", editor.read("plan").value + "Publish the notes\n")
    security.read("notes/lessons/run-7")


def main(output):
    logging.disable()
    with tempfile.TemporaryDirectory() as folder, start_browser(f"{folder}/profile") as browser:
        with CoherenceAdapterCore(f"sqlite:///{folder}/ledger.db") as core:
            work(core)
        ccs("report", "--url", core.url, "--output", f"{folder}/report.html")
        size = {"width": 1120, "height": 1000, "deviceScaleFactor": 1.5, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.get(Path(folder, "report.html").as_uri())
        picture = browser.find_element("tag name", "body").screenshot_as_png
    Image.open(io.BytesIO(picture)).convert("RGB").quantize(256).save(output, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])
