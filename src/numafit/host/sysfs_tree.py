"""A machine's `sys/` and `proc/` files, whether live, in a folder or in a tar archive."""

import logging
import lzma
import posixpath
import tarfile
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Protocol

from numafit.host.files import unreadable
from numafit.model.errors import InputError
from numafit.model.resources import format_bytes

MAX_ARCHIVE_BYTES = 512 << 20  # unpacked
MAX_ARCHIVE_ENTRIES = 100_000
MAX_KEPT_BYTES = 64 << 20
_LARGEST_FILE = 64 << 10  # a sysfs file is at most a page
_MAX_LINKS = 40
_MAX_PATH = 1024
_LANDMARK = "devices/system/cpu"
_EXTENDED_HEADERS = (b"x", b"X", b"g", b"L", b"K")  # pax records and GNU long names

log = logging.getLogger(__name__)


class Tree(Protocol):
    """Paths start with `sys/` or `proc/`."""

    def read(self, path: str) -> str | None:
        """The file's text without padding, or None if there is no such file."""

    def names(self, path: str) -> list[str]:
        """The folder's entries, sorted. A missing folder has none."""

    def link(self, path: str) -> str:
        """Where a symbolic link leads, as written in it. Empty for anything else."""


def open_tree(root: Path) -> Tree:
    """`root` is `/`, `/sys`, a copy of either, or an archive of one."""
    try:
        return _Folder(root) if root.is_dir() else _Archive(root)
    except OSError as error:
        raise unreadable(root, error) from None


def _text(data: bytes) -> str:
    return data.decode(errors="replace").strip("\0 \t\r\n")


def _not_sysfs(root: Path) -> InputError:
    return InputError(f"{root}: has no sys/{_LANDMARK}; give a Linux machine's /sys, or a copy made with --capture")


class _Folder:
    def __init__(self, root: Path) -> None:
        sys = next((path for path in (root / "sys", root) if (path / _LANDMARK).is_dir()), None)
        if sys is None:
            raise _not_sysfs(root)
        self._tops = {"sys": sys, "proc": sys.absolute().parent / "proc"}

    def read(self, path: str) -> str | None:
        file = self._locate(path)
        try:
            if not file.is_file():
                return None
            with file.open("rb") as stream:
                return _text(stream.read(_LARGEST_FILE))
        except OSError as error:  # a driver may fail a read, as when its CPU or device is going away
            log.warning("%s cannot be read (%s), so it counts as absent", file, error.strerror)
            return None

    def names(self, path: str) -> list[str]:
        try:
            return sorted(entry.name for entry in self._locate(path).iterdir())
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise unreadable(self._locate(path), error) from None

    def link(self, path: str) -> str:
        try:
            return str(self._locate(path).readlink())
        except OSError:
            return ""

    def _locate(self, path: str) -> Path:
        top, _, rest = path.partition("/")
        return self._tops[top] / rest


class _PastLimit(Exception):
    pass


class _BoundedEntry(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        # tarfile's hook for subclasses: the last point before it reads an extended header whole, whatever its size.
        if self.type in _EXTENDED_HEADERS and self.size > _LARGEST_FILE:
            raise _PastLimit(f"{format_bytes(_LARGEST_FILE)}B a header")
        entry: tarfile.TarInfo = super()._proc_member(archive)  # type: ignore[misc]
        if entry.offset_data + entry.size > MAX_ARCHIVE_BYTES:
            raise _PastLimit(f"{format_bytes(MAX_ARCHIVE_BYTES)}B unpacked")
        return entry


class _Archive:
    """Held in memory. Nothing is extracted, and a link can lead only to another entry."""

    def __init__(self, file: Path) -> None:
        self._files: dict[str, str] = {}
        self._links: dict[str, str] = {}
        self._folders: defaultdict[str, set[str]] = defaultdict(set)
        with file.open("rb") as stream:
            try:
                with tarfile.open(fileobj=stream, tarinfo=_BoundedEntry) as archive:
                    self._load(archive)
            except _PastLimit as limit:
                raise InputError(
                    f"{file}: is past the limit of {limit}; unpack it, or make it with --capture"
                ) from None
            except (tarfile.TarError, EOFError, OSError, ValueError, RecursionError, zlib.error, lzma.LZMAError):
                raise InputError(
                    f"{file}: is not a whole tar archive (plain, gzip, bzip2 or xz); copy it again, "
                    "or use --hwloc for an XML file"
                ) from None
        found = sorted(folder for folder in self._folders if folder.endswith(f"/{_LANDMARK}"))
        if not found:
            raise _not_sysfs(file)
        if len(found) > 1:
            raise InputError(f"{file}: holds {len(found)} machines; unpack it and give one machine's folder")
        sys = found[0].removesuffix(f"/{_LANDMARK}")
        self._tops = {"sys": sys, "proc": f"{sys.rpartition('/')[0]}/proc"}

    def read(self, path: str) -> str | None:
        return self._files.get(self._resolve(path))

    def names(self, path: str) -> list[str]:
        return sorted(self._folders.get(self._resolve(path), ()))

    def link(self, path: str) -> str:
        folder, _, name = path.rpartition("/")
        return self._links.get(f"{self._resolve(folder)}/{name}", "")

    def _load(self, archive: tarfile.TarFile) -> None:
        kept = 0
        for count, entry in enumerate(iter(archive.next, None), 1):
            archive.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header
            if count > MAX_ARCHIVE_ENTRIES:
                raise _PastLimit(f"{MAX_ARCHIVE_ENTRIES:,} entries")
            if len(entry.name) + len(entry.linkname) <= _MAX_PATH:
                kept += self._keep(archive, entry)
            if kept > MAX_KEPT_BYTES:
                raise _PastLimit(f"{format_bytes(MAX_KEPT_BYTES)}B of names and small files")

    def _keep(self, archive: tarfile.TarFile, entry: tarfile.TarInfo) -> int:
        """How many characters it took."""
        path, content = _absolute(entry.name), ""
        if entry.issym():
            content = self._links[path] = entry.linkname
        elif entry.islnk():
            self._files[path] = self._files.get(_absolute(entry.linkname), "")
        elif entry.isfile() and entry.size <= _LARGEST_FILE and (stream := archive.extractfile(entry)):
            content = self._files[path] = _text(stream.read())
        size = len(content)
        while path:  # an archive need not list its folders
            size += len(path)
            path, _, name = path.rpartition("/")
            known = path in self._folders
            self._folders[path].add(name)
            if known:
                break
        return size

    def _resolve(self, path: str) -> str:
        top, _, rest = path.partition("/")
        steps, here, links = rest.split("/")[::-1], self._tops[top], 0
        while steps:
            step = _absolute(f"{here}/{steps.pop()}")
            if (target := self._links.get(step)) is None:
                here = step
            elif (links := links + 1) > _MAX_LINKS:
                return "loop"
            else:
                here = self._tops["sys"].rpartition("/")[0] if target.startswith("/") else here
                steps += target.split("/")[::-1]
        return here


def _absolute(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))
