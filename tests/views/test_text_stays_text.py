import re

import pytest

from flowkit.views.terminal import run_summary, run_table
from tests.support.pictures import (
    CONTROLS,
    MARKUP,
    SPELT_OUT,
    Html,
    boxes,
    full_of,
    printed,
    wired,
)
from tests.support.runs import ended


def run_with(text, name):
    return ended(full_of(text, name), text)


@pytest.mark.parametrize("form", ["to_html", "_repr_html_"])
def test_markup_adds_no_tag_or_attribute_to_a_page(form):
    plain, marked = (Html(getattr(run_with(text, text), form)()) for text in ("word", MARKUP))

    def structure(html):
        timed = ("line", "text", "label", "input")  # The axis and the width vary.
        return [(tag, list(attributes)) for tag, attributes in html.tags if tag not in timed]

    assert structure(marked) == structure(plain)
    for place in ("dag ", "bad ", "INFO ", "ValueError: "):
        assert place + MARKUP in marked.text


def test_control_characters_are_spelt_out_in_a_page():
    html = run_with(CONTROLS, "name").to_html()
    assert f"ValueError: {SPELT_OUT}" in Html(html).text
    assert not set(CONTROLS) - set(SPELT_OUT) & set(html)


def test_an_svg_stays_well_formed_and_holds_the_names_as_text():
    names = ["<b>&amp;\"'", "<!--", "]]>"]
    assert boxes(wired({name: [] for name in names}).draw().to_svg()) == [[n] for n in names]


@pytest.mark.parametrize(
    "name", [MARKUP, "end", 'a") --> b("', "`code`", "%%{init}%%", "#35;", "_it_", "$$x$$", "é"]
)
def test_mermaid_gets_a_name_only_as_coded_text(name):
    _, opening, line, _ = wired({f"{name}.{name}": []}).to_mermaid().splitlines()
    label = r'"((?:[\w ]|#\d+;)+)"'
    for found in (
        re.fullmatch(rf"  subgraph n0g1\[{label}\]", opening),
        re.fullmatch(rf" +n0\({label}\)", line),
    ):
        assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), found[1]) == name


def test_the_terminal_gets_no_markup_emoji_or_escape_from_users():
    text = f"[bold]:smile:[/nothing]{CONTROLS}"
    run = run_with(text, ":smile:")
    shown = printed(run_summary(run), 400) + printed(run_table([run.journal.header()]))
    assert f"ValueError: [bold]:smile:[/nothing]{SPELT_OUT}" in shown
    assert shown.count("dag :smile:") >= 2
    assert "bad :smile:" in shown
    assert not set(CONTROLS) - set(SPELT_OUT) & set(shown)
