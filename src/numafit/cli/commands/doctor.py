"""`numafit doctor`"""

import typer

from numafit.cli.inspecting import show
from numafit.cli.options import DEFAULT_SCHEDULER, Context, IgnoredNamespace, Kubeconfig, SchedulerNames
from numafit.cli.output import Output, OutputOption, print_data


def command(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: IgnoredNamespace = None,
    scheduler_name: SchedulerNames = None,
    output: OutputOption = Output.TEXT,
) -> None:
    """Check the installation, and say each node's mode and what to change. Exits 1 if it finds a problem."""
    import asyncio

    from numafit.admin.doctor.diagnose import diagnose
    from numafit.admin.doctor.findings import Severity
    from numafit.admin.doctor.survey import survey
    from numafit.admin.doctor.text import draw_diagnosis

    diagnosis = diagnose(asyncio.run(survey(kubeconfig, context, scheduler_name or [DEFAULT_SCHEDULER])))
    if output is Output.TEXT:
        show(draw_diagnosis(diagnosis))
    else:
        print_data(diagnosis, output)
    raise typer.Exit(1 if diagnosis.count(Severity.PROBLEM) else 0)


DETAILS = """
It only lists objects. Leases are judged by your machine's clock, so one that is ahead makes live programs look dead. A
scheduler run with `--no-leader-elect` has no Lease, and is reported as missing. For a scheduler with several names, any
one will do as `--scheduler-name`.
"""
