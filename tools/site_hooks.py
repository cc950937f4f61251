"""MkDocs hooks. The README is the first page, and linked files from outside docs/ come along as text."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
_OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)[^)]*\)")


def on_files(files, config):
    readme = re.sub(r"\]\((?![a-z]+:|#)", "](../", (ROOT / "README.md").read_text()).replace("](../docs/", "](")
    files.append(File.generated(config, "index.md", content=readme))
    for path in {path for page in files.documentation_pages() for path in _OUTSIDE.findall(page.content_string)}:
        if (ROOT / path).is_file():  # otherwise MkDocs reports the link
            files.append(File.generated(config, f"repository/{path}.txt", abs_src_path=str(ROOT / path)))


def on_page_markdown(markdown, **_):
    return _OUTSIDE.sub(r"](repository/\1.txt)", markdown)
