from numafit.cycle.decisions import Bind, Preempt, Wait
from tests.support.manifests import machine, node, pod
from tests.support.simulated import Live

ONE = "single-numa-node"


def cluster(*running):
    """Two cells with seven free CPUs each, and room for any number of small pods."""
    live = Live(node(cpu=1000, pods=1000), machine(reservedSystemCPUs="0,8"), *running)
    live.run()
    return live


def small(prefix, count=80):
    return [pod(f"{prefix}-{number}", "10m", "1Mi") for number in range(count)]


def names(decisions, kind):
    return [each.pod.name for each in decisions if isinstance(each, kind)]


def test_a_pod_that_fits_nowhere_is_told_why_after_the_burst():
    large = pod("large", 9, policy=ONE)
    live = cluster()
    during = live.run(*small("before", 1), large, *small("after"))
    assert (len(names(during, Bind)), names(during, Wait)) == (81, [])
    assert live.now < live.cycle.next_due <= live.now + 1
    assert names(live.run(), Wait) == ["large"]

    alone = cluster()
    alone.run(large)
    assert live.message("large") == alone.message("large")


def test_like_pods_are_all_told_although_their_refusal_is_remembered():
    live = cluster()
    live.run(*small("before", 1), *(pod(f"large-{number}", 9, policy=ONE) for number in range(70)), *small("after"))
    assert len(names(live.run(), Wait)) == 70
    assert "9 CPUs" in live.message("large-69")


def test_a_burst_that_never_ends_delays_the_answer_by_ten_seconds():
    live = cluster()
    live.run(*small("before", 1), pod("large", 9, policy=ONE), *small("after"))
    began = live.now
    for turn in range(40):
        pods = small(f"turn-{turn}")
        answered = names(live.run(*pods, after=0.4), Wait)
        if answered:
            break
        live.end(*(each["metadata"]["name"] for each in pods))
    assert answered == ["large"]
    assert 10 <= live.now - began < 10.5


def test_an_unanswered_pod_keeps_its_turn_for_room_that_appears():
    live = cluster(pod("a", 7, policy=ONE), pod("b", 6, policy=ONE))
    assert names(live.run(*small("before", 1), pod("older", 7, policy=ONE), *small("after")), Wait) == []
    live.end("a")
    assert live.bound(pod("newer", 7, policy=ONE), after=0.1) == ["older"]


def test_a_pod_preempts_in_a_burst_without_delay():
    live = cluster(pod("a", 7, policy=ONE), pod("b", 6, policy=ONE))
    first = pod("first", "10m", "1Mi", priority=9)
    assert names(live.run(first, pod("urgent", 7, policy=ONE, priority=5), *small("after")), Preempt) == ["urgent"]


def test_a_pod_that_is_deleted_before_its_answer_gets_none():
    live = cluster()
    live.run(*small("before", 1), pod("large", 9, policy=ONE), *small("after"))
    live.delete("large")
    assert live.run() == []
