"""What the pages refer to exists: files, headings, commands and options."""

import itertools
import re
from urllib.parse import unquote, urlsplit

import pytest
from docs.pages import PAGES, ROOT, tokens

from mamdeploy.cli import main
from mamdeploy.writers.plan.lowering import _RULES


def anchors(path):
    """As GitHub makes them from the headings."""
    titles = [title for opening, title in itertools.pairwise(tokens(path)) if opening.type == "heading_open"]
    texts = ("".join(part.content for part in title.children) for title in titles)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def resolves(path, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = path.parent / unquote(url.path) if url.path else path
    return target.exists() and (not url.fragment or unquote(url.fragment) in anchors(target))


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    links = [token.attrs[name] for token in tokens(ROOT / page) for name in ("href", "src") if name in token.attrs]
    assert [link for link in links if not resolves(ROOT / page, link)] == []


def test_the_command_table_has_every_command_and_only_real_options():
    page = (ROOT / "docs/usage.md").read_text(encoding="utf-8")
    rows = page.partition("\n| Command |")[2].partition("\n\n")[0].splitlines()[2:]
    listed = set()
    for row in rows:
        for name, subcommand in re.findall(r"`([a-z]+)(?: ([a-z]+))?", row.split("|")[1]):
            command = main.commands[name].commands[subcommand] if subcommand else main.commands[name]
            options = {option for parameter in command.params for option in parameter.opts + parameter.secondary_opts}
            assert set(re.findall(r"(?<=[` ])--?[a-z][a-z-]*", row)) <= options, name
            listed.add(name)
    assert listed == set(main.commands)


def test_the_listed_ops_are_those_that_the_writers_take():
    listed = re.search(r"these others:(.*?)\.", (ROOT / "docs/c-export.md").read_text(), re.DOTALL)[1]
    assert set(listed.replace(",", " ").split()) == {*_RULES[""], *_RULES["ai.onnx.ml"]}
