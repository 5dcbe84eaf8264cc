"""The trained model's answers on the page, without a browser."""

import asyncio

import pytest

from shardscope.app.access import Access
from shardscope.app.selection import Selection
from shardscope.app.tabs.live.answers import AnswersSection
from tests.kernels.evaluation.tiny_models import tiny_model
from tests.kernels.plans import minimax


def submit(answers, action, **fields):
    asyncio.run(answers._submitted(action, answers._settings._asdict() | fields))


def asked(model, access):
    answers = AnswersSection(Selection(), access)
    submit(answers, "ask", model=str(model), tp="2")
    return answers


def test_it_opens_on_the_cut_and_follows_the_engine_but_not_the_layout():
    selection = Selection(plan=minimax())
    answers = AnswersSection(selection, Access())
    assert answers._cards.html.count('<i class="wrong" style') == 4
    assert "vLLM 0.35.0 refuses" in answers._cards.html
    answers._result = kept = answers._so_far
    selection.plan = minimax(tp=4)
    assert answers._result is kept
    selection.plan = minimax(engine="sglang")
    assert "SGLang" in answers._cards.html
    submit(answers, "change", tp="4")
    assert '<i class="wrong" style' not in answers._cards.html


def test_a_visitor_chooses_no_download_and_reads_no_path(tmp_path):
    assert "downloads no model but" in asked("Llama-3.1-8B", Access())._status.html
    assert "reads no local paths" in asked(tmp_path, Access())._status.html


@pytest.mark.slow
def test_a_folder_of_the_operators_is_run_unless_a_link_leads_out_of_it(tmp_path):
    folder, access = tiny_model(tmp_path / "models/tiny"), Access(folder=tmp_path / "models")
    assert asked("tiny", access)._cards.html.count("<b>KL ") == 7
    (tmp_path / "secret").write_text("{{ 1 }}")
    (folder / "chat_template.jinja").symlink_to(tmp_path / "secret")
    refused = asked("tiny", access)
    assert "outside the folder" in refused._status.html
    assert not refused._cards.html
