"""`nodes -l` beside kube-apiserver, which reads kubectl's -l."""

from numafit.formats.core.selectors import parse_selector
from numafit.kube.client import ApiError, connect
from numafit.kube.resources import NODES
from numafit.model.errors import InputError

LABELS = [{}, {"a": ""}, {"a": "x"}, {"a": "y", "b.io/c": "3"}, {"b.io/c": "10", "in": "in"}, {"b.io/c": "x"}]
SELECTORS = """
|a|!a|! a|a=|a=x|a==x|a = x |a!=x|a!=|a=,b.io/c|a,b.io/c=3|a in (x,y)|a in(x)|a notin ( x , y ),!in|a in ()|a in (x,)
|b.io/c>3|b.io/c < 10|b.io/c>2,b.io/c<11|in=in|in in (in)|a=x,a=y|a in (x,y),a notin (y)|a=A_b.c
|a,|,a|a,,b|a b|!a=x|a=x y|=x|a in x|a in (x|a IN (x)|a>x|a>|a>-1|a=-x|a=x/y|A.io/c|a/b/c|a===x|(a)|a=é|a in (x y)
"""


async def test_a_selector_picks_what_the_api_server_picks_or_both_refuse_it(plane):
    nodes = {f"selected-{number}": labels for number, labels in enumerate(LABELS)}
    ours, theirs = {}, {}
    async with connect(plane.kubeconfig) as client:
        for name, labels in nodes.items():
            await client.create(NODES.path(), {"metadata": {"name": name, "labels": labels}})
        for text in (*SELECTORS.replace("\n", "").split("|"), "a" * 63, "a" * 64, "a=" + "x" * 64):
            try:
                listed = await client.list(NODES, params={"labelSelector": text})
                theirs[text] = nodes.keys() & {node["metadata"]["name"] for node in listed}
            except ApiError as error:
                assert error.status == 400
            try:
                selector = parse_selector(text)
                ours[text] = {name for name, labels in nodes.items() if selector.matches(labels)}
            except InputError as error:
                assert "key=value" in str(error)
        for name in nodes:
            await client.delete(NODES.path(name))
    assert ours == theirs and len(theirs) == 26
