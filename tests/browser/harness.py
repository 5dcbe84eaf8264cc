"""A real server and a real browser, for the browser tests, the benchmarks and the screenshots."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]
TIMEOUT_S = 60
PANEL_SERVE = (sys.executable, "-m", "panel", "serve", "dashboard", "--address", "127.0.0.1")

expect.set_options(timeout=TIMEOUT_S * 500)


class Server:
    def __init__(self, process, port, log):
        self.process, self.port, self._log = process, port, log
        self.url = f"http://localhost:{port}/dashboard"

    @property
    def log(self):
        return self._log.read_text()


def faults(log):
    """The log's entries with a traceback, but for Tornado's when a visitor leaves just as a message is written."""
    entries = re.split(r"(?m)^(?=\d{4}-\d\d-\d\d )", log)
    return [
        entry
        for entry in entries
        if "Traceback" in entry and not entry.rstrip().endswith("WebSocketClosedError")
    ]


@contextmanager
def serving(command=PANEL_SERVE, *, env=None, cwd=ROOT, port=None):
    """Run `command --port N` on a loopback port, by default a free one, until the block ends."""
    if port is None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
    with tempfile.NamedTemporaryFile("w", suffix=".log") as log:
        environment = {**os.environ, "HF_HUB_OFFLINE": "1", **(env or {})}
        process = subprocess.Popen(
            [*command, "--port", str(port)], cwd=cwd, env=environment, stdout=log, stderr=subprocess.STDOUT
        )
        server = Server(process, port, Path(log.name))
        try:
            deadline = time.monotonic() + 2 * TIMEOUT_S
            while "Bokeh app running at" not in server.log:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"The server did not start:\n{server.log}")
                time.sleep(0.1)
            yield server
        finally:
            process.kill()
            process.wait()


def launch_chromium(playwright):
    """The system's Chromium or Chrome, or else Playwright's own; None if there is none."""
    names = ("chromium", "chromium-browser", "google-chrome", playwright.chromium.executable_path)
    path = next(filter(None, map(shutil.which, names)), None)
    return path and playwright.chromium.launch(executable_path=path)


class Visitor:
    """One browser window. `problems` collects console errors and requests that leave the machine."""

    def __init__(self, browser, url, size=(1440, 900), **context):
        self.url = url
        self.problems = []
        self.context = browser.new_context(viewport={"width": size[0], "height": size[1]}, **context)
        self.context.set_default_timeout(TIMEOUT_S * 1000)
        self.context.route(_is_outside, self._refuse)
        self.page = self.context.new_page()
        self.verdict = self.page.locator("section[aria-label=Verdict]")
        self.page.on("pageerror", lambda error: self.problems.append(f"page error: {error.stack}"))
        self.page.on("console", self._read_console)

    def _refuse(self, route):
        self.problems.append(f"outside request: {route.request.url}")
        route.abort()

    def _read_console(self, message):
        if message.type == "error":
            self.problems.append(f"console error: {message.text} ({message.location.get('url')})")

    def open(self, **query):
        """Load the page with these URL parameters, and wait until it is drawn and listening."""
        return self.follow(f"{self.url}?{urlencode(query)}" if query else self.url)

    def follow(self, link):
        self.page.goto(link)
        self.page.wait_for_function("window.Bokeh?.documents?.[0]?.is_idle")
        assert self.page.evaluate("Bokeh.documents[0].roots().length"), "The page is empty: see the log."
        self.page.get_by_role("tablist").first.wait_for()
        # A picture is drawn again once the browser has said how much room it has.
        expect(self.page.locator("[data-picture]:visible:not([data-drawn-for*=' '])")).to_have_count(0)
        self.settle()
        return self

    def settle(self):
        """Wait until nothing has changed for a moment. Prefer `expect` where there is text."""
        self.page.evaluate(_SETTLE)

    def paste(self, field, text):
        """Through the clipboard. Playwright's own `fill` takes minutes over megabytes of lines."""
        self.context.grant_permissions(["clipboard-read", "clipboard-write"])
        self.page.evaluate("text => navigator.clipboard.writeText(text)", text)
        field.wait_for()  # `press` does not wait for a field's tab to be shown.
        for keys in ("Control+A", "Control+V"):
            field.press(keys)

    def open_tab(self, title):
        self.page.get_by_role("tab", name=title).click()

    def choose(self, label, option):
        """Pick from a drop-down list."""
        self.dropdown(label).select_option(label=option)

    def dropdown(self, label):
        return self.page.get_by_role("combobox", name=label, exact=True)

    def control(self, label):
        """The entry that a drop-down list shows."""
        return self.dropdown(label).locator("option:checked")

    def data(self, name):
        """The rows of the ColumnDataSource that has this `name`."""
        self.page.wait_for_function("name => !!Bokeh.documents[0].get_model_by_name(name)", arg=name)
        self.settle()
        columns = self.page.evaluate(_COLUMNS, name)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def picture(self, name):
        return self.page.locator(f"[data-picture='{name}']:visible")

    def boxes(self, name, role):
        return self.picture(name).locator(f"rect[data-role='{role}']")

    def wait_for_words(self, name, *texts):
        """Until the picture that has this `name` shows each of `texts`."""
        for text in texts:
            expect(self.picture(name)).to_contain_text(text)

    def point(self, name, x, y):
        """Where in the window the plot that has this `name` draws the point (x, y)."""
        return self.page.evaluate(_POINT, [name, x, y])

    def close(self):
        self.context.close()


def _is_outside(url):
    parts = urlsplit(url)
    return parts.scheme in ("http", "https") and parts.hostname not in ("localhost", "127.0.0.1")


_SETTLE = """() => new Promise(resolve => {
    const doc = Bokeh.documents[0]
    const done = () => {
        doc.remove_on_change(restart)
        requestAnimationFrame(() => resolve())
    }
    let timer = setTimeout(done, 700)
    const restart = () => { clearTimeout(timer); timer = setTimeout(done, 700) }
    doc.on_change(restart)
})"""
_COLUMNS = """name => {
    const {data} = Bokeh.documents[0].get_model_by_name(name)
    const entries = data instanceof Map ? [...data] : Object.entries(data)
    return Object.fromEntries(entries.map(([key, column]) => [key, Array.from(column)]))
}"""
_POINT = """([name, x, y]) => {
    const view = Bokeh.index.find_one(Bokeh.documents[0].get_model_by_name(name))
    const box = view.canvas_view.el.getBoundingClientRect()
    return [box.left + view.frame.x_scale.compute(x), box.top + view.frame.y_scale.compute(y)]
}"""
