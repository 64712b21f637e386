"""Streams frames into a video file through ffmpeg, so that a long episode takes no memory."""

import contextlib
import importlib
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from jaxrl.errors import UsageError, missing_extra
from jaxrl.files import replacing

# H.264 needs even sides. Viewers slow down a GIF of more than 50 frames a second.
_ENCODINGS = {
    ".mp4": ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p", "-movflags", "+faststart"],
    ".gif": ["-vf", "fps=min(source_fps\\,50),split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"],
}


@contextlib.contextmanager
def writing_video(path: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that appends a `uint8[height, width, 3]` frame. On any error `path` is untouched."""
    with _encoding(path) as feed:
        yield lambda x: feed(x.tobytes(), f"-f rawvideo -pix_fmt rgb24 -s {x.shape[1]}x{x.shape[0]} -r {float(fps)}")


def convert(data: bytes, suffix: str, path: Path) -> None:
    """Writes the contents of a video file with this `suffix` to `path`, in the format of its own."""
    if path.suffix.lower() == suffix and not path.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(data)
    else:
        with _encoding(path) as feed:
            feed(data, f"-f {suffix[1:]}")


@contextlib.contextmanager
def _encoding(path: Path) -> Iterator[Callable[[bytes, str], None]]:
    """Gives a function that takes more input, and ffmpeg's options that describe it."""
    suffix = path.suffix.lower()
    if suffix not in _ENCODINGS:
        raise UsageError(f"The file's suffix chooses the format: end its name in .mp4 or .gif; got {str(path)!r}.")
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file to write.")
    try:
        ffmpeg = importlib.import_module("imageio_ffmpeg").get_ffmpeg_exe()
    except ImportError as error:
        raise missing_extra("Recording a video", "video") from error

    with tempfile.TemporaryDirectory() as folder:
        encoded, log = Path(folder, f"video{suffix}"), Path(folder, "log")
        process: subprocess.Popen | None = None

        def feed(data: bytes, source: str) -> None:
            nonlocal process
            if process is None:
                with log.open("wb") as errors:
                    command = [ffmpeg, "-v", "error", *source.split(), "-i", "-", *_ENCODINGS[suffix], str(encoded)]
                    process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=errors)
            with contextlib.suppress(BrokenPipeError):  # Its exit status tells why.
                assert process.stdin
                process.stdin.write(data)

        try:
            yield feed
        finally:
            if process:
                process.communicate()
        if process and process.returncode:
            raise OSError(f"ffmpeg could not write {path}: {' '.join(log.read_text(errors='replace').split())}")
        path.parent.mkdir(parents=True, exist_ok=True)
        with encoded.open("rb") as video, replacing(path) as file:
            shutil.copyfileobj(video, file)
