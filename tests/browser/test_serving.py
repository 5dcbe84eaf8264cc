"""The set-up that docs/serving.md describes."""

import json
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect

from tests.browser.harness import PANEL_SERVE, Visitor, serving

SHARDSCOPE_SERVE = (str(Path(sys.executable).with_name("shardscope")), "serve")


@pytest.mark.parametrize("command", [PANEL_SERVE, SHARDSCOPE_SERVE], ids=["panel", "shardscope"])
def test_a_worker_that_has_had_no_visitor_serves_the_scripts_of_another_workers_page(command):
    bundle = "static/extensions/panel-material-ui/panel-material-ui.bundle.js"
    with serving(command) as server, urlopen(f"http://127.0.0.1:{server.port}/{bundle}") as response:
        assert response.status == 200


def test_a_link_survives_the_login(browser, tmp_path):
    users = tmp_path / "users.json"
    users.write_text(json.dumps({"reviewer": "a password"}))
    command = (*SHARDSCOPE_SERVE, "--basic-auth", str(users))
    with serving(command, cwd=tmp_path, env={"PANEL_COOKIE_SECRET": "a secret"}) as server:
        visitor = Visitor(browser, server.url)
        page = visitor.page
        page.goto(f"{server.url}?tp=6")
        assert "/login" in page.url
        page.fill("[name=username]", "reviewer")
        page.fill("[name=password]", "a password")
        page.keyboard.press("Enter")
        expect(visitor.verdict).to_contain_text("KV heads")
        visitor.close()
