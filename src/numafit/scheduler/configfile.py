"""The configuration file, which may change while the scheduler runs."""

import asyncio
import logging
from collections.abc import AsyncIterator
from pathlib import Path

from numafit.engine.plugins.config import Config
from numafit.formats.config import parse_config
from numafit.model.errors import InputError

log = logging.getLogger(__name__)

_POLL = 1.0  # reading the bytes also sees the swap of symlinks by which the kubelet updates a ConfigMap


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: bytes | None = None

    def load(self) -> Config:
        try:
            self._seen = self._path.read_bytes()
        except OSError as error:
            raise InputError(f"{self._path}: {error.strerror}; pass a readable file to --config") from None
        config = parse_config(self._seen, str(self._path))
        for warning in config.warnings:
            log.warning("the configuration is only partly used", extra={"warning": warning})
        return config

    async def changes(self) -> AsyncIterator[Config | None]:
        """Each new configuration, or None for one that is refused."""
        previous = self._seen
        while True:
            await asyncio.sleep(_POLL)
            before, previous = previous, self._peek()
            # Half of a file that is being written can be valid, so it has to look the same twice.
            if previous == self._seen or previous != before:
                continue
            self._seen = previous
            try:
                yield self.load()
                log.info("reloaded the configuration")
            except InputError as error:
                log.warning("keeping the last good configuration", extra={"error": str(error)})
                yield None

    def _peek(self) -> bytes | None:
        try:
            return self._path.read_bytes()
        except OSError:
            return None
