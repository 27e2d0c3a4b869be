"""Users' text, made safe for C, file names and Markdown."""

from __future__ import annotations

import re
import unicodedata

_LONGEST_PREFIX = 40
_LONGEST_LABEL = 80
# `src/` is on the include path, where PREFIX.h would hide a header of its name. The rest cannot name a CMake target,
# an ESP-IDF component, a file on Windows or, as keywords, much in C.
_TAKEN = re.compile(
    r"""std\w{2,8} | assert | complex | ctype | errno | fenv | float | inttypes | iso646 | limits | locale | math
    | setjmp | signal | strings? | tgmath | threads | time | uchar | wchar | wctype | alloca | endian | fcntl | features
    | malloc | memory | newlib | pthread | reent | sched | unistd | arm_(acle|mve|neon|math|fp16|bf16) | cmsis_\w+
    | arduino | binary | print | stream | client | server | wire | spi | sdkconfig | autoconf | zephyr | kernel | driver
    | log | app | main | all | clean | help | install | test | package | depend | edit_cache | rebuild_cache | c | m
    | gcc | general | debug | optimized | con | prn | aux | nul | com\d | lpt\d
    | auto | bool | break | case | char | class | const | continue | default | delete | do | double | else | enum
    | extern | for | goto | if | inline | int | long | new | register | restrict | return | short | signed | sizeof
    | static | struct | switch | template | typedef | union | unsigned | void | volatile | while""",
    re.VERBOSE,
)


def c_prefix(name: str) -> str:
    """A lower-case identifier that can start every symbol, macro and file name of an export."""
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    prefix = "_".join(re.findall(r"[a-z0-9]+", letters))
    if not prefix[:1].isalpha():
        prefix = f"model_{prefix}"
    prefix = prefix[:_LONGEST_PREFIX].rstrip("_")
    return f"{prefix}_model" if _TAKEN.fullmatch(prefix) else prefix


def label(name: str) -> str:
    """A name for a one-line C comment or a Markdown code span in a table. The manifest has the exact one."""
    text = re.sub(r"[^A-Za-z0-9_ .,:;/()\[\]+=-]", "_", name).strip() or "_"
    return text if len(text) <= _LONGEST_LABEL else f"...{text[3 - _LONGEST_LABEL :]}"
