"""What can be known of the image without building it. tests/e2e builds and runs it."""

import subprocess

import pytest

from tests.support.paths import ROOT


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_lock_has_a_wheel_of_every_dependency(machine, tmp_path):
    uv, listed = ROOT / ".cache/uv/bin/uv", tmp_path / "pylock.toml"
    export = [uv, "export", "--frozen", "--no-dev", "--no-emit-project", "--output-file", listed]
    subprocess.run(export, cwd=ROOT, check=True, capture_output=True)
    image = ["--python-version=3.13", f"--python-platform={machine}-manylinux_2_36", "--only-binary=:all:"]
    install = [uv, "pip", "install", "--dry-run", "--offline", f"--target={tmp_path}/empty", *image, "-r", listed]
    done = subprocess.run(install, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "+ numpy" in done.stderr
