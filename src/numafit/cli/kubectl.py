"""What users expect of a kubectl plugin's command line."""

from pathlib import Path

_FLAGS = ("--context", "--kubeconfig", "--namespace", "-n", "--output", "-o")


def command_first(arguments: list[str]) -> list[str]:
    """kubectl's flags may stand before the command, as in `kubectl numafit -n prod explain web`."""
    index = 0
    while index < len(arguments) and arguments[index].startswith(_FLAGS):
        index += 2 if arguments[index] in _FLAGS else 1
    return [*arguments[index : index + 1], *arguments[:index], *arguments[index + 1 :]]


def program_name(path: str) -> str | None:
    """For usage messages. None leaves it to Typer."""
    return "kubectl numafit" if Path(path).stem == "kubectl-numafit" else None
