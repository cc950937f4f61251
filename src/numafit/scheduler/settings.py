"""What the command line decides."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """The HTTPS servers that Kubernetes calls."""

    tls: Path
    webhook: str | None
    require_plugin: bool
    extender: str | None
    endpoint_slice: str | None
    pod_addresses: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Settings:
    kubeconfig: Path | None
    context: str | None
    names: tuple[str, ...]
    config: Path | None
    elect: bool
    namespace: str | None
    lease_duration: int
    listen: str | None
    hooks: Hooks | None
