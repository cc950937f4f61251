"""numafit for the guest, byte-compiled on the host: as folders for its own Python, and as an OCI image."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import tomllib
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
UV = PROJECT / ".cache/uv/bin/uv"
IMAGE = "localhost/numafit:e2e"
PYTHON_OF_SUITE = {"bookworm": "3.11", "trixie": "3.13"}
# The same path in the guest and in the image, so that one launcher serves both.
HOME = "disk"
LAUNCHER = f"""#!/usr/bin/python3
import sys

sys.path[:0] = ["/{HOME}/app/src", "/{HOME}/dependencies"]
from numafit.cli.app import main

sys.exit(main())
"""


def run(*command):
    subprocess.run(command, check=True, cwd=PROJECT)


class Runtime:
    """A root file system with Debian's Python, the locked dependencies and the project's source."""

    def __init__(self, folder: Path, suite: str):
        self.folder = folder
        self.suite = suite
        self.root = folder / "root"
        self.home = self.root / HOME

    def build(self):
        """Bring it up to date. Only the source is redone, unless the lock file has changed."""
        lock, built_from = (PROJECT / "uv.lock").read_bytes(), self.folder / "uv.lock"
        if not built_from.exists() or built_from.read_bytes() != lock:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.root.mkdir(parents=True)
            self._install_python()
            self._install_dependencies()
            self._compile("usr/lib", HOME)
            (self.folder / "base.tar").write_bytes(self._archive("."))
            built_from.write_bytes(lock)
        self._install_source()

    def source_archive(self) -> bytes:
        """The source and its launcher, to unpack at /."""
        return self._archive(f"{HOME}/app")

    def write_image(self, path: Path):
        """Write IMAGE as an OCI archive, for `ctr images import`."""
        with tarfile.open(path, "w") as archive:

            def add(name, data):
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))

            def blob(kind, data):
                digest = hashlib.sha256(data).hexdigest()
                add(f"blobs/sha256/{digest}", data)
                media_type = f"application/vnd.oci.image.{kind}"
                return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data)}

            # Not compressed: inflating is slow under emulation.
            base = (self.folder / "base.tar").read_bytes()
            layers = [blob("layer.v1.tar", data) for data in (base, self.source_archive())]
            config = blob("config.v1+json", image_config(layers))
            manifest = blob("manifest.v1+json", encode(schemaVersion=2, config=config, layers=layers))
            manifest["annotations"] = {"io.containerd.image.name": IMAGE}
            add("index.json", encode(schemaVersion=2, manifests=[manifest]))
            add("oci-layout", encode(imageLayoutVersion="1.0.0"))

    def _install_python(self):
        packages = "--include=base-files,python3-minimal,libpython3-stdlib,libstdc++6,busybox-static"
        mirror = filter(None, [os.environ.get("TESTBED_MIRROR")])
        run("mmdebstrap", "--quiet", "--variant=extract", packages, self.suite, self.root, *mirror)
        for unused in ("usr/share/doc", "usr/share/locale", "usr/lib/x86_64-linux-gnu/gconv", "var/cache", "dev"):
            shutil.rmtree(self.root / unused, ignore_errors=True)
        run("chroot", self.root, "/bin/busybox", "--install", "-s", "/bin")  # a shell, for `kubectl exec`

    def _install_dependencies(self):
        pinned = self.folder / "requirements.txt"
        run(UV, "export", "--quiet", "--frozen", "--no-dev", "--no-emit-project", "--output-file", pinned)
        python = f"--python-version={PYTHON_OF_SUITE[self.suite]}"
        target = f"--target={self.home / 'dependencies'}"
        wheels = ["--python-platform=x86_64-manylinux_2_36", "--only-binary=:all:", "--link-mode=copy"]
        run(UV, "pip", "install", "--quiet", python, target, *wheels, "--requirement", pinned)

    def _install_source(self):
        app = self.home / "app"
        shutil.rmtree(app, ignore_errors=True)
        shutil.copytree(PROJECT / "src", app / "src", ignore=shutil.ignore_patterns("__pycache__"))
        version = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["version"]
        metadata = app / f"src/numafit-{version}.dist-info/METADATA"  # for `numafit --version`
        metadata.parent.mkdir()
        metadata.write_text(f"Metadata-Version: 2.1\nName: numafit\nVersion: {version}\n")
        launcher = app / "bin/numafit"
        launcher.parent.mkdir()
        launcher.write_text(LAUNCHER)
        launcher.chmod(0o755)
        self._compile(f"{HOME}/app/src")

    def _compile(self, *folders):
        # Unchecked, so that the result stays valid whatever copying does to the files' times.
        compileall = ["/usr/bin/python3", "-m", "compileall", "-q", "--invalidation-mode", "unchecked-hash"]
        run("chroot", self.root, *compileall, *(f"/{folder}" for folder in folders))

    def _archive(self, folder):
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode="w", format=tarfile.GNU_FORMAT) as archive:
            archive.add(self.root / folder, folder)
        return data.getvalue()


def encode(**fields):
    return json.dumps(fields).encode()


def image_config(layers):
    return encode(
        architecture="amd64",
        os="linux",
        config={"Entrypoint": ["numafit"], "Env": [f"PATH=/{HOME}/app/bin:/usr/bin:/bin"]},
        rootfs={"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
    )
