"""The `-o` formats, and the printing that commands share."""

import re
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.console import Console


class Output(StrEnum):
    """The formats of every command. One that can also draw has an enum of its own, with these values too."""

    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


OUTPUT = typer.Option("--output", "-o", case_sensitive=False, help="The output format.")
OutputOption = Annotated[Output, OUTPUT]

# PyYAML quotes only what it would misread itself. Go's parser also takes 1e3, 0o7, 08, y and n for other types.
_SAFE_UNQUOTED = re.compile(r"(?![yYnN]$)[A-Za-z/].*|[0-9]+(?:[KMGTPE]i|[mkMGT])", re.DOTALL)


def print_data(value: object, output: str) -> None:
    """Print plain values as JSON or YAML."""
    print_text(to_yaml(value) if output == Output.YAML else to_json(value))


def print_text(text: str) -> None:
    """Print a document as UTF-8, whatever the terminal's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def to_json(value: object) -> str:
    import msgspec

    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode() + "\n"


def to_yaml(value: object) -> str:
    import msgspec
    import yaml

    class Dumper(yaml.CSafeDumper):
        pass

    Dumper.add_representer(str, _represent_text)
    plain = msgspec.to_builtins(value, str_keys=True)
    return yaml.dump(plain, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)


def console() -> "Console":
    """Standard output for people. It follows NO_COLOR, and never reads users' text as markup."""
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def _represent_text(dumper: Any, text: str) -> Any:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=None if _SAFE_UNQUOTED.fullmatch(text) else '"')
