"""numafit's image, built by `tools/image.sh`, and the registry that the guest pulls it from."""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support import released
from tests.support.paths import ROOT

STATE = Path(os.environ.get("NUMAFIT_E2E_DIR", ROOT / ".cache")).resolve()
REGISTRY = "10.213.0.1:5000"  # inside the testbed's network namespace
REPOSITORY = f"{REGISTRY}/numafit"


def run(*command, stdin="", **options):
    """Returns its output. If it fails, this raises with all that it printed."""
    done = subprocess.run([*map(str, command)], input=stdin, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(done.args)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def debian_programs(suite, package):
    """The bin folder of a Debian package that is unpacked, not installed, so that no service starts here."""
    root = STATE / "debian" / f"{suite}-{package}"
    if not root.exists():
        root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root.parent) as work:
            mirror = filter(None, [os.environ.get("TESTBED_MIRROR")])
            run("mmdebstrap", "--variant=extract", f"--include={package}", suite, f"{work}/root", *mirror)
            Path(work, "root").rename(root)
    return root / "usr/bin"


def builder_env():
    """For buildah: storage of the tests' own, and plain HTTP to their registry."""
    folder = STATE / "buildah"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "storage.conf").write_text(
        f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/root"\nrunroot = "{folder}/run"\n'
    )
    (folder / "registries.conf").write_text(f'[[registry]]\nlocation = "{REGISTRY}"\ninsecure = true\n')
    return {
        "BASE": os.environ.get("BASE", "local"),
        "BUILDER": "buildah",
        "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
        "CONTAINERS_REGISTRIES_CONF": str(folder / "registries.conf"),
    }


def registry_command():
    config = {
        "version": "0.1",
        "log": {"level": "warn"},
        "storage": {"filesystem": {"rootdirectory": str(STATE / "registry")}},
        "http": {"addr": REGISTRY},
    }
    program = debian_programs("bookworm", "docker-registry") / "docker-registry"
    (STATE / "registry.json").write_text(json.dumps(config))
    return program, "serve", STATE / "registry.json"


class Image:
    def __init__(self, **variables):
        """Builds it. `variables` are those of tools/image.sh."""
        env = os.environ | builder_env() | variables
        with tempfile.TemporaryDirectory() as folder:
            run("make", "image", f"ARGS=--iidfile={folder}/id", cwd=ROOT, env=env)
            built = Path(folder, "id").read_text().removeprefix("sha256:")
        self.config = json.loads(run("buildah", "inspect", "--type=image", built, env=env))["OCIv1"]
        layers = self.config["rootfs"]["diff_ids"]
        self.tag = f"e2e-{_short_hash(layers)}"
        self.foundation = _short_hash(layers[:-1])  # the last layer is our own code
        self.name = f"{REPOSITORY}:{self.tag}"
        run("buildah", "tag", built, self.name, env=env)

    @classmethod
    def of_the_release(cls):
        """Its code on today's dependencies, which spares the guest a second copy of them."""
        with tempfile.TemporaryDirectory() as context:
            shutil.copytree(Path(released.checkout().name, "src"), Path(context, "src"))
            for name in ("pyproject.toml", "uv.lock", "README.md", "LICENSE", ".dockerignore"):
                shutil.copy(ROOT / name, context)
            return cls(CONTEXT=context, REVISION=released.COMMIT)


def _short_hash(words):
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:12]
