"""The project's Markdown pages, parsed."""

from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path.relative_to(ROOT).as_posix() for glob in ("*.md", "docs/*.md", "models/*.md") for path in ROOT.glob(glob)
)


def tokens(path):
    """The page's blocks and, after each, what is inline in it."""
    for token in MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8")):
        yield token
        yield from token.children or ()


def fences(path):
    """`(language, number of the first line, code)` for each fenced block."""
    return [(token.info, token.map[0] + 2, token.content) for token in tokens(path) if token.type == "fence"]
