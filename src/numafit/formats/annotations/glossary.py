"""What each of numafit's own keys means. The manual's page of annotations is written from this."""

from msgspec import Struct

from numafit.formats.annotations import markers, moves, placement
from numafit.formats.annotations.dialects import native


class KeyMeaning(Struct, frozen=True):
    text: str
    parts: dict[str, str] = {}  # by value, or by field where the value is JSON


ASKED = {
    native.POLICY: KeyMeaning(
        "How many cells the pod may span, with its CPUs, memory, hugepages and devices together. Alone, any policy but "
        "`none` implies the binding `cores` for a Guaranteed pod, and `cell` for any other.",
        {
            "none": "Any CPUs. Nodes are not ranked by alignment.",
            "best-effort": "The fewest cells available now. The pod is never refused over alignment.",
            "restricted": "No more cells than it would need on that machine when empty. This policy is strict.",
            "single-numa-node": "One cell. This policy is strict.",
        },
    ),
    native.BIND: KeyMeaning(
        "Which CPUs each container may run on. Alone, it implies the policy `best-effort`.",
        {
            "cores": "As many CPUs as its whole-number CPU limit. They are exclusive if its request equals its limit. "
            "Otherwise they are shareable, and those with the fewest containers on them come first. With no "
            "whole-number limit in the pod, this acts as `cell`.",
            "cache": "The fewest whole L3 groups (an AMD CCX or CCD) that cover its limit, less their reserved and "
            "exclusive CPUs. They are shareable. Where an L3 group is as large as a cell, this acts as `cores`.",
            "cell": "The shared pool's part of the pod's cells. This is how a BestEffort pod is bound.",
            "borrow": "The shared pool and lent CPUs, at idle priority. The pod must be BestEffort.",
        },
    ),
    native.SMT: KeyMeaning(
        "How the pod uses the threads of a core. It implies the binding `cores`.",
        {
            "full": "Whole cores only.",
            "spread": "One thread of each core.",
            "isolate": "One thread of each core, with the siblings held and left idle. It needs a pin node.",
        },
    ),
    native.ISOLATED: KeyMeaning(
        "Isolated CPUs go only to exclusive containers, wholly or not at all. It implies the binding `cores`.",
        {"required": "Only CPUs in the kernel's `isolcpus`."},
    ),
    native.LEND: KeyMeaning(
        "Lets borrowers use the pod's exclusive CPUs. It implies the binding `cores`.",
        {"idle": "They run there while the pod does not."},
    ),
    native.INTERRUPTS: KeyMeaning(
        "The pod waits for a node whose agent steers interrupts. It implies the binding `cores`.",
        {"away": "No device interrupts on its cores while it runs."},
    ),
    native.APART: KeyMeaning(
        "A name of up to 63 characters. The pod has no cell in common with a pod of its namespace that has the same "
        "name. Alone, it implies the policy `best-effort`."
    ),
    native.WITHIN: KeyMeaning(
        "The key of a node label. The pods of the gang go on nodes with one value of it, or they wait. Nodes without "
        "the label are not used."
    ),
    native.PREFER_WITHIN: KeyMeaning(
        "The key of a node label. The pods of the gang go on as few values of it as can be. Nodes without the label "
        "come last."
    ),
    native.MOVE: KeyMeaning(
        "How `defrag` may move the pod.",
        {
            "evict": "The Eviction API removes it, and its controller makes another. This is the default under a "
            "controller that keeps replicas, such as a Deployment or a StatefulSet.",
            "repin": "It keeps running and gets other cores of its node, and its pages follow. It is never evicted.",
            "never": "The default for other pods. A Job counts an eviction as a failure, so its pods must say `evict`.",
        },
    ),
}
"""The annotations that users put on pods."""

WRITTEN = {
    placement.ANNOTATION: KeyMeaning(
        f"The scheduler's decision, as JSON of up to {placement.MAX_LENGTH:,} characters. It is part of the Binding, "
        "so the node and the cores are stored in one step.",
        {
            "version": f"{placement.VERSION}.",
            "uid": "Its pod's. On another pod, as in a copied manifest, the placement is ignored.",
            "node": "Its node. On another, the placement is ignored.",
            "mode": "`pin` or `predict`. Absent on a node without a report.",
            "cells": "The cells of the running containers' CPUs, memory and devices.",
            "containers": "For each app container and sidecar: `cpus` (empty is the shared pool), `exclusive` and "
            "`mems` (empty is any). Where they apply, also `followsPool`, the memory manager's `memory` blocks and the "
            "predicted `devices`.",
            "initContainers": "The same, for plain init containers that the kubelet holds something for. It also has "
            "the CPUs that are `idle siblings` or `given up`, and those of the other alternatives.",
            "charges": "By cell: exclusive millicores, bytes of memory and hugepages, and devices.",
            "pool": "By cell: the millicores of a `cell` binding.",
            "alternatives": "A plan for each set of cells that the kubelet may take its devices from. The top-level "
            "`cells` and `containers` repeat the first. The top-level `charges` and `pool` cover them all, so that a "
            "scheduler of release 0.1 gives none away. The agent's report says which one runs.",
            "deviceCells": "In an alternative: the cells of each device, by container.",
            "terms": "`lends`, `borrows`, `quiet` and `apart`, as far as the node keeps them.",
            "revision": "Counts the changes, such as for a resize.",
            "leaving": "By cell: the memory that this revision gives up.",
            "unmet": "Why the policy does not hold after a resize.",
            "home": "The cells where the policy last held.",
            "guessed": "Device resources whose cells the kubelet picks at random.",
            "warnings": "Wishes that could not be met.",
        },
    ),
    placement.POLICY_MET: KeyMeaning("A pod's condition, which is false while a resize has broken its policy."),
    moves.MOVED: KeyMeaning("On a moved pod or its replacement: when the move began. Its cooldown counts from then."),
    "numafit.io/fence": KeyMeaning(
        "On a pod or a resource claim. Its value means nothing. Writing it changes the resourceVersion, so that a late "
        "write fails, or so that kube-scheduler tries the pod again."
    ),
    "numafit.io/extender": KeyMeaning(
        "A resource. The webhook adds a request for 0 of it to send a pod to the extender."
    ),
    "numafit.io/released": KeyMeaning("On a Node: `numafit release` has asked its agent to undo every pin."),
    "numafit.io/agent": KeyMeaning("The label of an agent's heartbeat Lease."),
    "numafit.io/scheduler": KeyMeaning("The label of the schedulers' Lease."),
    "numafit.io/scheduler-names": KeyMeaning("On that Lease: all the names that the scheduler takes."),
    markers.AGENT_DOWN: KeyMeaning("In a snapshot, on a NodeTopology whose agent's Lease has run out."),
    markers.NOTE: KeyMeaning("In a snapshot: how an object differs from the cluster's own."),
    markers.NOT_COUNTED: KeyMeaning("On a pod that a plan makes: a warning that the real pod may ask for more."),
    markers.NOT_CREATED: KeyMeaning("On a pod that a plan makes although a cluster would not: the cause."),
}
"""The keys that numafit writes."""
