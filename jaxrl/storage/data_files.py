"""Opens data files and Minari data sets as tables: named arrays with one row for each step."""

import contextlib
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.core.errors import UsageError, missing_extra
from jaxrl.core.spaces import ACTION_MASK, Spaces
from jaxrl.envs.masks import joined, lift
from jaxrl.envs.spaces import describe, difference
from jaxrl.storage.tables import KNOWN

_KINDS = "Give a Minari id or folder, or a .npz or .hdf5 file of arrays."
_DAMAGE = (OSError, ValueError, KeyError, EOFError, AssertionError, zipfile.BadZipFile, zlib.error)


def open_path(given: str | os.PathLike[str]) -> Any:
    """A file's table, or the Minari data set in a folder or under an id. Nothing is unpickled or downloaded."""
    path = Path(given).expanduser()
    if not str(given).strip():
        raise UsageError(f"data is empty. {_KINDS}")
    read = {".npz": _npz, ".hdf5": _hdf5, ".h5": _hdf5}.get(path.suffix.lower())
    with _reading(path):
        if path.is_file() and read:
            return read(path)
        if path.is_file():
            raise UsageError(f"{path} is no kind of data that jaxrl reads. {_KINDS}")
        if not path.exists() and (read or path.is_absolute() or not isinstance(given, str)):
            raise UsageError(f"There is no file or folder {path}. {_KINDS}")
        return _minari(path)


def is_minari(source: Any) -> bool:
    """Whether this is a `MinariDataset`, without importing Minari."""
    return hasattr(source, "iterate_episodes")


def minari_tables(dataset: Any, spaces: Spaces) -> Iterator[dict[str, Any]]:
    """One table for each episode. Its observations include the final one."""
    recorded = describe(dataset.observation_space, dataset.action_space)
    # An environment's action mask joins its observations only here, and Minari keeps it among the infos.
    from_infos = spaces.masked and not recorded.masked
    if reason := difference(spaces, Spaces(spaces.obs if from_infos else recorded.obs, recorded.action)):
        reason = reason.replace("the environment", "the data").replace("the policy", "the environment")
        raise UsageError(f"{dataset.id} was recorded with other spaces: {reason}. Use the environment that made it.")
    with _reading(dataset.id):
        for episode in dataset.iterate_episodes():
            table = dict(vars(episode))
            if from_infos:
                if ACTION_MASK not in (episode.infos or {}):
                    raise UsageError(
                        f"The environment has an action mask, but {dataset.id} has no infos[{ACTION_MASK!r}]. "
                        "Make the environment with action_mask=False."
                    )
                table["observations"] = lift(episode.observations, joined(episode.infos[ACTION_MASK]))
            yield table


@contextlib.contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except ImportError as error:
        raise UsageError(f"{missing_extra(f'Reading {name}', 'data')} ({error})") from error
    except _DAMAGE as error:
        raise UsageError(f"Cannot read the data in {name}: {error}") from error


def _npz(path: Path) -> dict[str, Any]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        return _known(arrays.files, arrays)


def _hdf5(path: Path) -> dict[str, Any]:
    import h5py

    with h5py.File(path, "r") as file:
        if "episode_0" in file:
            raise UsageError(f"{path} is a part of a Minari data set. Give its folder, {path.parent}.")
        names: list[str] = []
        file.visit(names.append)
        return _known([name for name in names if isinstance(file[name], h5py.Dataset)], file)


def _known(names: list[str], arrays: Any) -> dict[str, Any]:
    """Reads the arrays that a table can use. The others keep only their names, for error messages."""
    return {name: arrays[name][()] if name.partition("/")[0] in KNOWN else None for name in names}


def _minari(path: Path) -> Any:
    import minari
    from minari.dataset.minari_storage import METADATA_FILE_NAME, MinariStorage

    def places() -> Iterator[Path]:
        yield from (path / "data", path)
        yield minari.storage.get_dataset_path(str(path)) / "data"  # Last, since asking creates Minari's root folder.

    folder = next((place for place in places() if (place / METADATA_FILE_NAME).is_file()), None)
    if folder is None and path.is_dir():
        raise UsageError(f"The folder {path} holds no Minari data set. {_KINDS}")
    if folder is None:
        raise UsageError(
            f"There is no file {path}, and no Minari data set with that id in {minari.storage.get_dataset_path()}. "
            "jaxrl downloads nothing: fetch a published one with `minari download`."
        )
    # Without them, Minari would build the environment that the file names, which could be any function.
    if not {"observation_space", "action_space"} <= set(MinariStorage.read_raw_metadata(folder)):
        raise UsageError(f"{folder} does not record its spaces. If you trust it, open it with minari and give that.")
    return minari.MinariDataset(folder)
