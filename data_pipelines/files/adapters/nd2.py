"""Nikon's ND2, through nd2."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from data_pipelines.files.adapters.scenes import stacks_of
from data_pipelines.files.picture import Picture
from data_pipelines.stack import Labels


def _time_step(file: Any) -> float:
    """In seconds, from the frames' own times, since "no delay" is stored as a period of zero."""
    times = [
        i
        for i, place in enumerate(file.loop_indices)
        if not any(n for axis, n in place.items() if axis != "T")
    ]
    if len(times) < 2 or file.is_legacy:
        return 0.0
    first, last = (file.frame_metadata(times[i]).channels[0].time.relativeTimeMs for i in (0, -1))
    planned = [loop.parameters.periodMs for loop in file.experiment if loop.type == "TimeLoop"]
    step = (last - first) / (len(times) - 1)
    return (planned[0] if planned and abs(planned[0] - step) < 0.02 * step else step) / 1000


@contextlib.contextmanager
def read(path: Path, *_: object) -> Iterator[Picture]:
    """A stack for each position."""
    with nd2.ND2File(path) as file:
        sizes = {axis: size for axis, size in file.sizes.items() if axis not in "YXS"}
        loops = [axis for axis in sizes if axis != "C"]

        def read_plane(place: dict[str, int]) -> np.ndarray:
            wanted = [0, *(place[axis] for axis in loops)]
            index = np.ravel_multi_index(wanted, [1, *(sizes[axis] for axis in loops)])
            frame = file.read_frame(int(index))
            frame = frame[place["C"]] if "C" in sizes else frame
            return frame[..., ::-1] if file.is_rgb else frame

        channels = [] if file.is_legacy else file.metadata.channels or []
        steps = {"T": _time_step(file)}
        if channels:
            volume = channels[0].volume
            known = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
            steps |= {axis: step for axis, step, calibrated in known if calibrated}
        labels = Labels(path.stem, steps, tuple(x.channel.name for x in channels))
        yield Picture("nd2", stacks_of(sizes, read_plane, labels))
