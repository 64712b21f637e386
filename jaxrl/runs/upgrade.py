"""Brings the folders of earlier releases into today's form.

What an old folder cannot vouch for is listed as `unverified`, and `resuming.py` takes the caller's word for that.
A manifest and a checkpoint are each upgraded in memory as they are read, by the
version that they carry, so a folder may hold any mix of versions.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.core import ACTION_MASK, Choice, Range, Spaces
from jaxrl.envs.spaces import from_json, to_json
from jaxrl.errors import UsageError
from jaxrl.networks.images import is_image, pixel_axes
from jaxrl.recipes.call import CUSTOM
from jaxrl.recipes.lookup import OURS
from jaxrl.runs.checkpoint import Arrays, Checkpoint, named_leaves
from jaxrl.wiring.first_layers import path_of

_STATE, _SLOTS = "loop/train_state/state", "loop/train_state/slots"

_REMOVED = {
    "obs_scaling": "robust",
    "pad_images": True,
    "dilated_pool": "sum",
    "stored_bonus": False,
    "window_entropy": True,
    "judge_random": True,
    "per_episode": False,
}
"""The keywords that are gone, each with the value that gave today's behavior."""
_VARIANTS = {"batch_norm": False, "quantiles": 0, "drop": 2, "subset": None, "dropout": 0.0}
"""Those that have left `sac`, likewise."""
_OF_VARIANT = {
    "crossq": ("dropout",),
    "tqc": ("quantiles", "drop", "dropout"),
    "redq": ("subset", "dropout"),
    "droq": ("dropout",),
}
_PLAIN_CROSSQ = {"policy_hidden": None, "policy_batch_norm": False, "renorm_after": None}
"""The networks that `crossq` had while `batch_norm` was a keyword."""
_FIRST_RELEASE: dict[tuple[str, ...], dict[str, Any]] = {
    ("normalize",): {"pad_images": False, "dilated_pool": "mean"},
    ("curiosity_rate",): {"curiosity_model": "icm"},
    ("curiosity_rate", "horizon"): {"reward_clip": 10.0},
    ("capacity", "n_step"): {
        **{"recurrent": None, "recurrent_size": 64, "sequence_length": 16, "burn_in": 8, "hindsight": 0},
        **{"data_fraction": None, "previous_action": False, "previous_reward": False, "stored_bonus": True},
    },
    ("n_step", "alpha"): {"window_entropy": False},
    ("n_step", "dueling"): {"quantiles": 0},
    ("goal_steps", "random_goals"): {"goal_size": 0, "hold_steps": 1},
}
"""What its runs had for the keywords that came later, under the keywords that mark each kind of recipe."""
_FORMAT_1: dict[tuple[str, ...], dict[str, Any]] = {
    ("decay_steps",): {"soap": False, "halving_steps": 0, "averaging": 0.0},
    ("capacity", "n_step", "sequence_length"): {"augment": None},
    ("epochs", "value_epsilon"): {"layer_norm": False},
}
"""The same for every run of format 1."""


def keywords(values: Mapping[str, Any], agent: str = "", known: Collection[str] = ()) -> dict[str, Any]:
    """A study's or a config file's keywords, less the removed ones whose values gave today's behavior.

    A removed keyword with another value stays, so that the recipe refuses it.

    Args:
        values: Some or all of a recipe's keywords. Other entries are left alone.
        agent: The recipe's name.
        known: The keywords that it has today, which all stay.
    """
    values = {**_PLAIN_CROSSQ, **values} if agent == "crossq" and "batch_norm" in values else values
    harmless = _REMOVED | _VARIANTS | {"batch_norm": agent == "crossq"}
    gone = harmless.keys() - {*known, *_OF_VARIANT.get(agent, ())}
    return {name: x for name, x in values.items() if name not in gone or str(harmless[name]).lower() != str(x).lower()}


def completed(
    values: dict[str, Any], searched: Collection[str] = (), marked: Mapping[tuple[str, ...], Any] = _FORMAT_1
) -> dict[str, Any]:
    """All of a recipe's keywords, with what they had for those that came later, except any that a study searches."""
    added = (later for marks, later in marked.items() if {*values, *searched} >= {*marks})
    return {name: x for later in added for name, x in later.items() if name not in searched} | values


def was_removed(keyword: str) -> bool:
    """Whether some recipe of an earlier release had it, and has it no longer."""
    return keyword in _REMOVED | _VARIANTS


def study(setup: Mapping[str, Any]) -> dict[str, Any]:
    """Today's record of what a study began with. Format 1 had keywords where this describes a whole run."""
    if "run" in setup:
        return dict(setup)
    data = {"data": setup["data"]["contents"]} if "data" in setup else {}
    agent = setup["task"]["agent"].rpartition(":")[2]
    values = completed(keywords(setup["settings"], agent, setup["search"]), setup["search"])
    settings = {"agent": agent, "keywords": values | data}
    unknown = ["recipe", "replaced", "init_checksum", *([] if data else ["data"])]
    run = {"settings": settings, "unverified": ["agent", "env", "spaces", "seed", *(f"keywords.{x}" for x in unknown)]}
    return {name: setup[name] for name in ("task", "search", "runs")} | {"run": run}


def manifest(old: dict[str, Any]) -> dict[str, Any]:
    """Today's `run.json`. Under `format_1`, it keeps the removed keywords, which the old checkpoints depend on."""
    if old["format_version"] > 1:
        return old
    new = {name: x for name, x in old.items() if name != "defaults"}
    new["format_version"] = 2
    match old["settings"]:
        case {"agent": str(name), "keywords": dict(values), "env": dict(env), "spaces": dict(spaces)}:
            pass
        case _:
            return new
    first = "recipe" not in old
    if first:
        values = {"obs_scaling": "clipped"} | completed(values, marked=_FIRST_RELEASE)
    values = completed(values)
    today, gone = _recipe_today(name, values)
    values |= _PLAIN_CROSSQ if today == "crossq" and "batch_norm" in values else {}
    removed, values = ({key: x for key, x in values.items() if (key in gone) == side} for side in (True, False))

    match old.get("recipe"):
        case {"call": dict(call)}:
            new["recipe"] = old["recipe"] | {"call": {key: x for key, x in call.items() if key not in gone}}
        case _ if name != today and name in ("sac", *_OF_VARIANT):
            new["recipe"], name = {"name": f"{OURS}:{today}"}, today
    match old.get("defaults"):
        case {"recipe": dict(defaults), "preset": dict(preset)}:
            given = [key for key, x in values.items() if x not in (defaults.get(key, x), preset.get(key, CUSTOM))]
            new["recipe"] = (new.get("recipe") or {}) | {"given": given}
    own = CUSTOM in (values.get("policy"), values.get("critic"))
    if own and values.get("recurrent") == "dilated" and removed.get("dilated_pool") == "mean":
        values["recurrent"] = CUSTOM  # No telling which of a user's weights read the core, so they must give it.
    if removed.get("pad_images") is False:
        spaces = _with_margins(spaces)
    pooled = str(env.get("id", env.get("name"))).startswith("envpool/")
    if overlooked := pooled and env.get("action_mask") is None and not _spaces(spaces).masked:
        env = env | {"action_mask": False}

    unverified = {
        "data": "data" in values,  # Some kinds were misread, which changed their checksum.
        "keywords.recipe": first,
        "keywords.replaced": first,
        "env.action_mask": overlooked,
        "env.wrappers": "id" not in env,
        "env.kwargs": '"bytes"' in str(env.get("kwargs")),  # They were recorded by their type.
        "env.attributes": True,
        "spaces.time_limit": "id" in env and spaces.get("time_limit") is None,  # Not always found.
    }
    settings = old["settings"] | {"agent": name, "keywords": values, "env": env, "spaces": spaces}
    return new | {"settings": settings, "unverified": [key for key, x in unverified.items() if x], "format_1": removed}


def checkpoint(saved: Checkpoint, run: dict[str, Any]) -> Checkpoint:
    """`saved`, with today's arrays. `run` is the upgraded manifest of its folder."""
    if saved.version > 1 or "format_1" not in run:
        return saved
    arrays, removed, values = saved.stored, run["format_1"], run["settings"]["keywords"]
    spaces = _spaces(run["settings"]["spaces"])

    clipped = removed.get("obs_scaling") == "clipped"
    for moments, _ in _matching(arrays, rf"({_STATE}/(observations|images)/obs(?:\.[^/]*)?)/count"):
        arrays[f"{_STATE}/obs_tail"] = np.array(not clipped, np.float32)
        saved.optional.add(f"{_STATE}/obs_tail")
        if clipped or not arrays[f"{moments}/mean"].shape:
            _upgrade_moments(arrays, moments, spaces, epsilon=1e-8 * clipped)
    _pad_image_features(arrays, spaces)
    if removed.get("dilated_pool") == "mean" and values.get("recurrent") == "dilated":
        _read_sum_as_mean(arrays, spaces, values)
    if removed.get("window_entropy") is False and values["n_step"] > 1:
        _add_entropies(arrays)
    if removed.get("stored_bonus"):  # The model now learns from the agent's own replay.
        for name in [name for name in arrays if name.startswith(f"{_SLOTS}/curiosity_replay/")]:
            del arrays[name]
    for (slot,) in _matching(arrays, "(.*)/ring/recent_positions"):  # Kept even where sampling was uniform.
        saved.optional |= {f"{slot}/priorities/nodes", f"{slot}/highest"}
        _frames_as_episodes(arrays, slot)
    _read_windows_from_replay(saved)
    return saved


def _recipe_today(name: str, values: Mapping[str, Any]) -> tuple[str, set[str]]:
    """The built-in recipe that now has this critic, and the keywords that the run's recipe no longer has."""
    gone = set(_REMOVED) - (set() if "target_kl" in values else {"per_episode"})
    if not values.keys() >= _VARIANTS.keys():
        return name, gone
    marks = {"crossq": "batch_norm", "tqc": "quantiles", "redq": "subset", "droq": "dropout"}
    fitting = (x for x, mark in marks.items() if values[mark] or (x == name and x in ("redq", "droq")))
    today = next(fitting, "sac")
    return today, gone | _VARIANTS.keys() - {*_OF_VARIANT.get(today, ())}


def _upgrade_moments(arrays: Arrays, name: str, spaces: Spaces, *, epsilon: float) -> None:
    """Takes in the epsilon that was added to each variance, and gives each channel of an image the pooled moments."""
    count, mean, spread = (arrays[f"{name}/{field}"][...] for field in ("count", "mean", "sum_sq_dev"))
    variance = spread / max(count - 1, 1) + epsilon
    for path, leaf in jax.tree.leaves_with_path(spaces.obs):
        if not mean.shape and name in named_leaves({path_of(path): 0}, f"{_STATE}/images"):
            shape = tuple(1 if axis in pixel_axes(leaf.shape) else n for axis, n in enumerate(leaf.shape))
            count, mean, variance = count / math.prod(shape), np.full(shape, mean), np.full(shape, variance)
    fields = {"count": count, "mean": mean, "sum_sq_dev": variance * max(count - 1, 0)}
    fields |= {f"residue/{index}": np.zeros_like(x) for index, x in enumerate(fields.values())}
    arrays.update({f"{name}/{field}": np.array(x, np.float32) for field, x in fields.items()})


def _with_margins(recorded: dict[str, Any]) -> dict[str, Any]:
    """Unpadded convolutions never read an image's last rows. Where padding would shift them, those become a margin."""

    def cropped(leaf: Range | Choice) -> Range | Choice:
        if not isinstance(leaf, Range) or not _is_shifted(leaf):
            return leaf
        low, high = leaf.low.copy(), leaf.high.copy()
        for axis in pixel_axes(leaf.shape):
            for bound in (low, high):
                np.moveaxis(bound, axis, 0)[(leaf.shape[axis] - 4) // 8 * 8 + 4 :] = 0
        return Range(low, high)

    spaces = _spaces(recorded)
    return recorded | {"obs": to_json(Spaces(jax.tree.map(cropped, spaces.obs), spaces.action))["obs"]}


def _is_shifted(leaf: Range | Choice) -> bool:
    """Whether it is an image before whose first row or column today's convolutions put zeros."""
    return is_image(leaf) and min(_sides(leaf)) >= 36 and any(n % 4 in (1, 2) for n in _sides(leaf))


def _pad_image_features(arrays: Arrays, spaces: Spaces) -> None:
    """Padding after an image adds outputs to its convolutions. Weights of zero for them leave the features the same."""
    images = [leaf for leaf in jax.tree.leaves(spaces.obs) if is_image(leaf)]
    for name, index in _matching(arrays, r"(.*[/.]image_features(?:_(\d+))?/w)"):
        *members, rows, width = arrays[name].shape
        for leaf in images[int(index or 0) :]:  # A network may skip some of the images.
            old, new = (_convolved(_sides(leaf), rounding) for rounding in (math.floor, math.ceil))
            if rows == math.prod(old) != math.prod(new) and not _is_shifted(leaf):
                padded = np.zeros((*members, *new, width), arrays[name].dtype)
                padded[..., : old[0], : old[1], :, :] = arrays[name][...].reshape(*members, *old, width)
                arrays[name] = padded.reshape(*members, -1, width)
            if rows in (math.prod(old), math.prod(new)):
                break


def _convolved(sides: list[int], rounding: Any) -> tuple[int, ...]:
    """The height, width and channels that format 1's default convolutions gave an image."""
    layers = [(8, 4), (4, 2), (3, 1)] if min(sides) >= 36 else [(4, 2)] if min(sides) >= 14 else [(3, 1)]
    for size, stride in layers:
        sides = [rounding((n - size) / stride) + 1 for n in sides]
    return *sides, 64 if len(layers) == 3 else 16


def _read_sum_as_mean(arrays: Arrays, spaces: Spaces, values: Mapping[str, Any]) -> None:
    """The dilated core's output is now ten times larger, so the first layer that reads it is scaled to match."""
    layer = r"linear|mean|logits|output|value|batch_norm\.~\.(?:mean|var)_ema"
    pattern = rf"((.*/(policy|critic|target|target_policy))/({layer})/(?:w|hidden|average))"
    for name, network, role, module in _matching(arrays, pattern):
        normed = f"{_STATE}/{role}/batch_norm.~.mean_ema/average" in arrays
        is_first = module == "linear" or f"{network}/linear/w" not in arrays
        if normed != module.startswith("batch_norm") or not (normed or is_first):
            continue
        bypass = [*([ACTION_MASK] if spaces.masked else []), *(() if "policy" in role else values["critic_only"])]
        before = jax.tree.leaves([spaces.obs[key] for key in bypass if key < "torso/features"])
        start, x = sum(map(_width, before)), np.array(arrays[name][...])
        inputs = np.moveaxis(x, -1 if normed else -2, 0)[start : start + values["recurrent_size"]]
        # BatchNorm's statistics and Adam's grow with the input, or with its square.
        inputs *= 100 if "var_ema" in module or "/nu/" in name else 10 if normed or "/mu/" in name else 0.1
        inputs += 99e-3 * name.endswith("var_ema/average")  # So does the epsilon that is added to the variance.
        arrays[name] = x


def _width(leaf: Range | Choice) -> int:
    """How many features the default networks made of it."""
    if isinstance(leaf, Choice):
        return int(leaf.n.sum())
    return math.prod(leaf.shape) if not is_image(leaf) else 512 if min(_sides(leaf)) >= 36 else 128


def _add_entropies(arrays: Arrays) -> None:
    """The steps inside a stored window earned no entropy, and they go on earning none."""
    for (steps,) in _matching(arrays, rf"({_SLOTS}/(?:n_step|replay/ring/(?:data|rows|rows/data)))/reward"):
        for extra in ("entropy", *(["window_entropy"] if f"{steps}/extras/steps" in arrays else [])):
            arrays[f"{steps}/extras/{extra}"] = np.zeros(arrays[f"{steps}/reward"].shape, np.float32)


def _read_windows_from_replay(saved: Checkpoint) -> None:
    """Stored sums keep their length in `steps`, and have no successors. Steps that awaited their sum are lost."""
    arrays, before = saved.stored, set(saved.stored)
    saved.optional |= {name for name in arrays if name.startswith(f"{_SLOTS}/n_step/")}
    for (slot,) in _matching(arrays, "(.*)/ring/data/extras/steps"):
        if waiting := arrays.get(f"{_SLOTS}/n_step/reward"):
            sizes = {"positions": arrays[f"{slot}/ring/data/reward"].shape, "latest": waiting.shape[1:]}
            arrays.update({f"{slot}/successors/{name}": np.full(x, -1, np.int32) for name, x in sizes.items()})
    for (rows,) in _matching(arrays, "(.*/ring/rows)/reward"):
        arrays.setdefault(f"{rows}/extras/steps", np.ones(shape := arrays[f"{rows}/reward"].shape, np.int32))
        arrays.setdefault(f"{rows}/extras/window_entropy", np.zeros(shape, np.float32))
    saved.optional |= arrays.keys() - before


def _frames_as_episodes(arrays: Arrays, slot: str) -> None:
    """Images were kept in a ring of their own, at which rows pointed. Each chain of rows becomes an episode."""
    old = {name[len(slot) + 6 :]: arrays.pop(name) for name in list(arrays) if name.startswith(f"{slot}/ring/")}
    obs, next_obs, head, size, frame_head = (
        old[name][...] for name in ("rows/data/obs", "rows/data/next_obs", "rows/head", "rows/size", "frames/head")
    )
    frames = {name[len("frames/data") :]: x for name, x in old.items() if name.startswith("frames/data")}
    capacity, width = next(iter(frames.values())).shape[0], old["recent_positions"].shape[1]
    ages = np.arange(int(size))[::-1]
    held = (head - 1 - ages) % len(obs)
    chains: list[list[int]] = []
    ending: dict[int, list[int]] = {}
    for row in held[next_obs[held] == (frame_head - 1 - ages) % capacity].tolist():  # The others hold only a frame.
        if (chain := ending.pop(obs[row], None)) is None:
            chains.append(chain := [])
        chain.append(row)
        ending[next_obs[row]] = chain

    length = capacity // width
    source, frame, time, episode, starts, steps = np.zeros((6, capacity), np.int32)
    sizes, counts, episodes = np.zeros((3, width), np.int32)
    for chain in chains:
        while chain:
            lane = sizes.argmin()
            base, n = lane * length, min(len(chain), length - sizes[lane] - 1)
            if n < 1:
                raise UsageError(f"The checkpoint's {slot} is damaged: it has more rows than frames.")
            at, part, chain = base + sizes[lane] + np.arange(n + 1), chain[:n], chain[n:]
            source[at], frame[at] = [part[0], *part], [obs[part[0]], *next_obs[part]]
            time[at], episode[at] = np.arange(n + 1), episodes[lane]
            starts[base + episodes[lane]], steps[base + counts[lane] : base + counts[lane] + n] = at[1], at[1:]
            sizes[lane], counts[lane], episodes[lane] = sizes[lane] + n + 1, counts[lane] + n, episodes[lane] + 1

    new: dict[str, Any] = {"time": time, "episode": episode, "starts": starts, "steps": steps, "sizes": sizes}
    new |= {"lengths": np.full(width, length, np.int32), "heads": sizes % length, "step_heads": counts}
    new |= {f"rows/next_obs{name}": x.take(frame) for name, x in frames.items()}
    for (field,) in _matching(old, "rows/data/(?!obs$|next_obs$)(.*)"):
        new[f"rows/{field}"] = old[f"rows/data/{field}"][...][source]
    arrays.update({f"{slot}/ring/{name}": x for name, x in new.items()})
    if nodes := arrays.get(f"{slot}/priorities/nodes"):
        levels = [np.zeros(1 << (capacity - 1).bit_length(), np.float32)]
        levels[0][:capacity] = np.where(time > 0, nodes[...][nodes.shape[0] // 2 + source], 0)
        while len(levels[0]) > 1:
            levels.insert(0, levels[0].reshape(-1, 2).sum(1))
        arrays[f"{slot}/priorities/nodes"] = np.concatenate([np.zeros(1, np.float32), *levels])


def _matching(arrays: Collection[str], pattern: str) -> Iterator[tuple[Any, ...]]:
    """The pattern's groups in each name that it matches."""
    return (found.groups() for name in list(arrays) if (found := re.fullmatch(pattern, name)))


def _sides(leaf: Range | Choice) -> list[int]:
    return [leaf.shape[axis] for axis in pixel_axes(leaf.shape)]


def _spaces(recorded: dict[str, Any]) -> Spaces:
    try:
        return from_json(recorded)
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError("The record of the spaces in run.json is damaged. Restore it from a backup.") from error
