"""Replay what a real kubelet answered. The state is the model's own throughout, except for device ids."""

import pytest
from msgspec import structs

from numafit.engine.kubelet import Kubelet
from numafit.formats.core.pod import read_pod
from numafit.model.cpuset import mask_of, parse_list, union
from numafit.model.refusal import Refusal
from tests.support.recordings import NAMES, Recording, held, memory_cells, pending_pod


class Replay:
    def __init__(self, recording):
        self.topology, self.settings = recording.report.topology, recording.report.kubelet
        self.kubelet = Kubelet(self.topology, self.settings)
        self.books = self.kubelet.empty_books
        self.pods = {}

    @property
    def containers(self):
        return [container for pod in self.pods.values() for container in pod]

    @property
    def cpus(self):
        return union(container.cpus for container in self.containers)

    def delete(self, step):
        self.books = self.books.release(self.pods.pop(step["name"]))

    def create(self, step):
        devices = frozenset(device for container in self.containers for device in container.devices)
        outcome = self.kubelet.admit(read_pod(pending_pod(step)).request, self.cpus, self.books, devices)
        if not step["admitted"]:
            # The node's totals are checked after the managers have allocated.
            expected = None if step["reason"].startswith("OutOf") else step["reason"]
            assert (outcome.reason if isinstance(outcome, Refusal) else None) == expected, step["name"]
            return
        assert not isinstance(outcome, Refusal), f"{step['name']}: {outcome}"
        recorded = held(step)
        assert self.comparable(outcome.containers, outcome) == self.comparable(recorded, outcome), step["name"]
        self.pods[step["name"]] = recorded
        self.books = self.books.hold(recorded)
        self.check_state(step["after"])
        if "running" in step:
            self.books = self.books.release(container for container in recorded if container.init)
            self.pods[step["name"]] = held(step, running=True)
            self.check_state(step["running"]["after"])

    def comparable(self, containers, admission):
        """Devices by number for each container, and by cell for the pod unless the model calls that a guess."""
        cells = {(d.resource, d.id): () if d.resource in admission.guessed else d.cells for d in self.topology.devices}
        homes = sorted((key[0], cells[key]) for key in {key for container in containers for key in container.devices})
        return [structs.replace(c, devices=sorted(key[0] for key in c.devices)) for c in containers], homes

    def check_state(self, state):
        closed = self.kubelet.reserved_cpus if self.settings.strict_cpu_reservation else 0
        if self.settings.static_cpus:
            assert self.topology.online & ~self.cpus & ~closed == parse_list(state["shared_cpus"])
        # A rejected pod can shift bytes between the cells of a group, so only the group's total is compared.
        cells = {cell.cell: cell for cell in memory_cells(state)}
        for cell in cells.values():
            assert self.books.assignments[cell.cell] == state["memory"][str(cell.cell)]["assignments"]
            assert self.books.groups[cell.cell] == mask_of(cell.group)
            for resource, _ in cell.free:
                recorded = sum(dict(cells[member].free)[resource] for member in cell.group)
                assert sum(self.books.free(resource)[member] for member in cell.group) == recorded


@pytest.mark.parametrize("name", NAMES)
def test_the_model_gives_every_recorded_answer(name):
    recording = Recording(name)
    replay = Replay(recording)
    replay.check_state(recording.document["initial"])
    for step in recording.steps:
        getattr(replay, step["op"])(step)
