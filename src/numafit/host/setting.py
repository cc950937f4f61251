"""The cgroup values that numafit changes, whether it writes them itself or asks the runtime to."""

from msgspec import Struct

from numafit.model.cpuset import CpuSet

UNLIMITED = -1


class Setting(Struct, frozen=True, omit_defaults=True):
    """None says nothing about a value, and leaves it alone."""

    cpus: CpuSet | None = None
    mems: CpuSet | None = None
    quota: int | None = None  # CFS microseconds a period, or UNLIMITED
    idle: bool | None = None  # whether it runs at idle priority; only for a pod's own cgroup

    def __bool__(self) -> bool:
        return self.cpus is not None or self.mems is not None or self.quota is not None or self.idle is not None

    def over(self, other: "Setting") -> "Setting":
        """These values, and `other`'s where there are none."""
        return Setting(
            other.cpus if self.cpus is None else self.cpus,
            other.mems if self.mems is None else self.mems,
            other.quota if self.quota is None else self.quota,
            other.idle if self.idle is None else self.idle,
        )

    def unlike(self, other: "Setting") -> "Setting":
        """The values that `other` does not have yet."""
        return Setting(
            None if self.cpus == other.cpus else self.cpus,
            None if self.mems == other.mems else self.mems,
            None if self.quota == other.quota else self.quota,
            None if self.idle == other.idle else self.idle,
        )

    def only(self, other: "Setting") -> "Setting":
        """The values that `other` speaks of."""
        return Setting(
            None if other.cpus is None else self.cpus,
            None if other.mems is None else self.mems,
            None if other.quota is None else self.quota,
            None if other.idle is None else self.idle,
        )
