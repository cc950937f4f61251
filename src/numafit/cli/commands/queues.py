"""`numafit queues`"""

from numafit.cli.inspecting import ConfigOption, FilesOrLive, check_one_source, configuration, live, planned, show
from numafit.cli.options import Context, IgnoredNamespace, Kubeconfig
from numafit.cli.output import Output, OutputOption, print_data


def command(
    files: FilesOrLive = None,
    config: ConfigOption = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: IgnoredNamespace = None,
    output: OutputOption = Output.TEXT,
) -> None:
    """Show each queue's use, share, limit and waiting jobs. With -f, after the plan."""
    from numafit.cycle.explain.queues import queue_views
    from numafit.render.queues import draw_queues, queue_dict

    check_one_source(files, kubeconfig, context)
    cluster = planned(files, config)[0] if files else live(kubeconfig, context).cluster(configuration(config))
    views = queue_views(cluster)
    if output is Output.TEXT:
        show(draw_queues(views))
    else:
        print_data({"queues": [queue_dict(view) for view in views]}, output)
