"""A panel that denoises the selected image layer."""

import threading
from typing import Any

import napari
import numpy as np
from magicgui import widgets
from napari.qt.threading import create_worker
from qtpy.QtCore import QObject, Signal

import cfm_jax

_BLOCK = 8


class _Cancelled(Exception):
    pass


class _Progress(QObject):
    """Carries a share from the worker's threads to Qt's own."""

    changed = Signal(float)


class Panel(widgets.Container):
    """Adds a result and a confidence layer. The slider then fuses that result again."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self._viewer, self._cancelled = napari_viewer, threading.Event()
        self._result: Any = None
        self.model = widgets.LineEdit(value="auto", label="Model")
        self.use_neighbours = widgets.CheckBox(value=True, text="Use neighbouring planes")
        self.start = widgets.PushButton(text="Denoise the selected layer")
        self.cancel = widgets.PushButton(text="Cancel", enabled=False)
        self.bar = widgets.ProgressBar(max=100, label="Progress")
        self.weight = widgets.FloatSlider(value=1, max=1, step=0.01, label="Weight", enabled=False)
        self.status = widgets.Label()
        self.status.native.setWordWrap(True)
        self.status.native.setTextFormat(type(self.status.native.textFormat()).PlainText)
        controls = self.model, self.use_neighbours, self.start, self.cancel
        super().__init__(widgets=[*controls, self.bar, self.weight, self.status])
        self._progress = _Progress()
        self._progress.changed.connect(lambda share: setattr(self.bar, "value", round(100 * share)))
        self.start.clicked.connect(self._start)
        self.cancel.clicked.connect(lambda: self._cancelled.set())
        self.weight.changed.connect(self._fuse)

    def _report(self, share: float) -> None:
        if self._cancelled.is_set():
            raise _Cancelled
        self._progress.changed.emit(share)

    def _busy(self, busy: bool, text: str) -> None:
        self.start.enabled, self.cancel.enabled, self.status.value = not busy, busy, text

    def _start(self) -> None:
        layer = self._viewer.layers.selection.active
        if not isinstance(layer, napari.layers.Image):
            return self._busy(False, "Select one image layer.")
        data, model = layer.data[0] if layer.multiscale else layer.data, self.model.value
        options = {
            "channel_axis": -1 if layer.rgb else None,
            "colour": layer.rgb,
            "neighbours": "auto" if self.use_neighbours.value else 0,
        }

        def work() -> Any:
            result = cfm_jax.load(model).restore(np.asarray(data), progress=self._report, **options)
            return result, result.image

        self._cancelled.clear()
        self._busy(True, "Denoising. The first image of a size takes longer.")
        handlers = {"returned": lambda outcome: self._show(layer, *outcome), "errored": self._fail}
        create_worker(work, _connect=handlers)

    def _fail(self, error: Exception) -> None:
        self._busy(False, "Cancelled." if isinstance(error, _Cancelled) else str(error))

    def _show(self, source: Any, result: Any, image: np.ndarray) -> None:
        place = {
            name: getattr(source, name)
            for name in ("scale", "translate", "rotate", "shear", "affine")
        }
        look = {
            name: getattr(source, name)
            for name in ("rgb", "colormap", "contrast_limits", "blending")
        }
        confidence = (
            result.confidence.min(-1) if result.confidence.ndim > source.ndim else result.confidence
        )
        blocks = np.r_[np.ones(source.ndim - 2), _BLOCK, _BLOCK]
        # A block's centre lies between its fourth and fifth pixels.
        centre = source.rotate @ (source.scale * (blocks - 1) / 2)
        coarse = {"scale": source.scale * blocks, "translate": source.translate + centre}
        name = f"{source.name} confidence"
        self._viewer.add_image(
            confidence, name=name, rgb=False, colormap="viridis", visible=False, **place | coarse
        )
        self._layer = self._viewer.add_image(image, name=f"{source.name} denoised", **place | look)
        self._result = None
        self.weight.value, self.weight.enabled = float(np.min(result.weight)), True
        self._result = result
        self._busy(
            False, f"Noise: {np.ravel(result.noise)[0]}. Doubtful: {result.doubtful:.1%} of blocks."
        )

    def _fuse(self, weight: float) -> None:
        if self._result:
            self._layer.data = self._result.fuse(weight)
