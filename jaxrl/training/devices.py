"""One run on several devices, which may belong to several hosts."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl.core import Tree, spread
from jaxrl.core.sharding import AXIS
from jaxrl.errors import UsageError

DeviceChoice = int | str | Sequence[Any] | None


class HostLostError(ConnectionError):
    """Another process of a multi-host run has died or failed."""


def choose(devices: DeviceChoice, available: Sequence[Any]) -> list[Any]:
    """A count, "all" or the devices themselves, as a list."""
    if isinstance(devices, Sequence) and not isinstance(devices, str) and devices:
        return list(devices)
    if devices == "all":
        return list(available)
    if isinstance(devices, bool) or not isinstance(devices, int | np.integer) or devices < 1:
        raise UsageError(f'devices must be a count of 1 or more, "all" or a list of JAX devices; got {devices!r}.')
    if devices > len(available):
        hint = f" For a CPU, call jax.config.update('jax_num_cpu_devices', {devices}) before anything else."
        raise UsageError(f"devices={devices}, but JAX sees {len(available)}.{hint * (available[0].platform == 'cpu')}")
    return list(available[:devices])


class Devices:
    """Where a run's arrays live. After `jax.distributed.initialize`, the default is every device of every host.

    Attributes:
        hosts: How many processes share the run.
        host: Which of them this is. Process 0 writes the run folder.
    """

    def __init__(self, devices: DeviceChoice) -> None:
        devices = "all" if devices is None and jax.process_count() > 1 else devices
        chosen = [] if devices is None else choose(devices, jax.devices())
        self.mesh = Mesh(np.array(chosen), (AXIS,)) if chosen and chosen != jax.devices()[:1] else None
        self.hosts = max(len({device.process_index for device in chosen}), 1)
        self.host = jax.process_index() if self.hosts > 1 else 0
        if self.hosts > 1 and len(chosen) != jax.device_count():
            raise UsageError(f"A run over several hosts uses all {jax.device_count()} devices; got {len(chosen)}.")
        if self.hosts == 1 and chosen and chosen[0].process_index != jax.process_index():
            raise UsageError("These devices all belong to another host. Leave devices out, to use every host's.")

    def active(self) -> contextlib.AbstractContextManager:
        """The context in which compiled programs are spread."""
        return jax.set_mesh(self.mesh) if self.mesh else contextlib.nullcontext()

    def local(self, tree: Tree) -> Tree:
        """Arrays that this process can read whole. With several hosts, all must call it together."""
        if self.hosts > 1 and not all(x.is_fully_replicated for x in jax.tree.leaves(tree)):
            with self.active():
                tree = _gathered(tree)
        return (
            jax.tree.map(lambda x: x.addressable_data(0) if x.is_fully_replicated else x, tree) if self.mesh else tree
        )

    def join(self, rows: Tree, axis: int) -> Tree:
        """Global arrays from each host's own environments, which lie along `axis`."""
        if self.hosts == 1:
            return rows
        sharding = NamedSharding(self.mesh, PartitionSpec(*[None] * axis, AXIS))  # type: ignore[arg-type]
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), rows)

    def own_rows(self, x: jax.Array) -> np.ndarray:
        """This host's environments' rows of a spread array, in NumPy."""
        if self.hosts == 1:
            return np.asarray(x)
        shards = sorted(x.addressable_shards, key=lambda shard: shard.index[0].start)
        return np.concatenate([shard.data for shard in shards])

    def max_over_hosts(self, *numbers: int) -> list[int]:
        """The largest of each number over the hosts, so that all take the same decision."""
        if self.hosts == 1:
            return list(numbers)
        return multihost_utils.process_allgather(np.array(numbers, np.int32)).max(0).tolist()

    def is_lost(self, error: BaseException) -> bool:
        """Whether it is the failure of a collective, for which JAX has no class of its own."""
        named = any(word in str(error).lower() for word in ("gloo", "nccl", "coordination", "coordinator"))
        return self.hosts > 1 and named and isinstance(error, ValueError | jax.errors.JaxRuntimeError)

    @contextlib.contextmanager
    def watching_hosts(self) -> Iterator[None]:
        """Rewords the failure of a collective."""
        try:
            yield
        except Exception as error:
            if not self.is_lost(error):
                raise
            raise HostLostError(
                "Another host of this run stopped answering. Start the same command on every host again, "
                "and it resumes from the last checkpoint."
            ) from error


@jax.jit
def _gathered(tree: Tree) -> Tree:
    return spread(tree, None)
