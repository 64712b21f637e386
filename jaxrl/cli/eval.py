"""`jaxrl eval`."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxrl.cli.cache import use_compilation_cache
from jaxrl.cli.environment import add_env_flags, make_env
from jaxrl.cli.export import add_import_flag, import_named
from jaxrl.cli.flags import Parser, flag, take
from jaxrl.cli.video import draw_off_screen, record
from jaxrl.core.errors import UsageError
from jaxrl.training import evaluate, load
from jaxrl.training.evaluation import EvaluationOptions
from jaxrl.training.run import recorded_env


def run(arguments: Sequence[str]) -> None:
    """Scores the last or the best checkpoint of a run."""
    parser = Parser("eval", "Score a run's policy: by default the last checkpoint, greedily.")
    parser.add_argument("folder", help="The run folder.")
    parser.add_argument("--best", action="store_true", help="Use the policy that scored best during training.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object and nothing else.")
    parser.add_argument("--env", metavar="ID", help="Score in this environment instead of the recorded one.")
    parser.add_argument("--video", metavar="FILE", help="Also record one episode, as .mp4 or .gif.")
    add_import_flag(parser)
    parser.add_keywords("episodes", EvaluationOptions)
    add_env_flags(parser)
    values = parser.read(arguments)
    folder, best, as_json = values.pop("folder"), values.pop("best", False), values.pop("json", False)
    options, video = take(EvaluationOptions, values), values.pop("video", None)
    named = values.pop("import", ())
    if values and "env" not in values:
        raise UsageError(f"{flag(next(iter(values)))} describes the environment given with --env. Add --env ID.")

    use_compilation_cache()
    if video is not None:
        draw_off_screen()
    with _stdout_to_stderr():
        import_named(named)
        loaded = load(folder, best=best)
        env = make_env(values.pop("env"), values) if "env" in values else recorded_env(folder)
        if video is not None:
            record(loaded.policy, env, Path(video).expanduser(), EvaluationOptions(**options))
        result = evaluate(loaded.policy, env, **options)
    if as_json:
        print(json.dumps(result.as_json() | {"step": loaded.steps}))
    else:
        print(
            f"Mean return {result.mean_return:.2f} (standard deviation {result.returns.std():.2f}, mean length "
            f"{result.lengths.mean():.1f}) over {len(result.returns)} episodes of {env.name}, at step {loaded.steps:,}."
        )


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keeps what environments print out of the result, whether from Python, from C or from a worker."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
