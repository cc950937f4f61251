"""The commands and the links in the README and docs/."""

import re
import shlex
from pathlib import PurePath
from typing import NamedTuple

from numafit.cli.kubectl import command_first
from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_INDENTED = re.compile(r"(?<=\n\n)(?: {4}.*\n)+")
_PROMPTED = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_OURS = re.compile(r"(^|[\s/])numafit(\s|$)")


class Command(NamedTuple):
    words: tuple[str, ...]  # after `numafit`
    saved_as: str | None  # what follows `>`
    session: str  # the prompt and the output, where the page shows one
    output: str


def commands(text):
    scripts = [(language, body) for _, language, body in _FENCED.findall(text)]
    scripts += [("sh", body) for body in _INDENTED.findall(_FENCED.sub("", text))]
    for language, body in scripts:
        if language == "console":
            for match in _PROMPTED.finditer(body):
                yield from _in_line(match[1].replace("\\\n", " "), match[0], match[2])
        elif language in ("sh", "bash", "shell", ""):
            for line in body.replace("\\\n", " ").splitlines():
                yield from _in_line(line, "", "")


def _in_line(line, session, output):
    if not _OURS.search(line):
        return
    lexer, stages = shlex.shlex(line, posix=True, punctuation_chars="|&;>"), [[]]
    lexer.whitespace_split = True
    for word in lexer:
        if word in ("|", "&&", "||", ";", "&"):
            stages.append([])
        elif stages[-1] or not re.fullmatch(r"sudo|kubectl|uv|run|\w+=.*", word):
            stages[-1].append(word)
    for words in stages:
        if words and PurePath(words[0]).name == "numafit":
            end = words.index(">") if ">" in words else len(words)
            saved_as = words[end + 1] if end < len(words) else None
            yield Command(tuple(command_first(words[1:end])), saved_as, session, output * (len(stages) == 1))


def blocks(language, text):
    return [body for _, found, body in _FENCED.findall(text) if found == language]


def code_under(heading, page):
    """The first block of code after that heading."""
    return _FENCED.search(page.read_text().partition(f"{heading}\n")[2])[3]


def relative_links(text):
    prose = re.sub(r"`[^`\n]*`", "", _FENCED.sub("", text))
    targets = re.findall(r"\]\(([^)\s]+)\)", prose) + re.findall(r'(?:src|href)="([^"]+)"', prose)
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


def anchors(text):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", _FENCED.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
