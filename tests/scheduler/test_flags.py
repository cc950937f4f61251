import pytest
from typer.testing import CliRunner

from numafit.cli.app import app
from numafit.model.errors import InputError

EXTENDER = ("--tls-dir=tls", "--extender-listen=127.0.0.1:0", "--extender-endpoints=slice")
CASES = {
    "a webhook with no certificate": (["--webhook-listen=127.0.0.1:0"], "without --tls-dir"),
    "a webhook's option with no webhook": (["--webhook-require-plugin"], "without --webhook-listen"),
    "endpoints with no address": (EXTENDER, "without --pod-ips"),
    "a name for an address": ([*EXTENDER, "--pod-ips=localhost"], "not a list of IP addresses"),
}


@pytest.mark.parametrize(("flags", "message"), CASES.values(), ids=list(CASES))
def test_flags_that_cannot_work_are_explained(tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(app, ["scheduler", f"--kubeconfig={tmp_path / 'absent'}", *flags], catch_exceptions=False)
