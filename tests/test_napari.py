"""The napari plugin in a real window. It needs a display: see CONTRIBUTING.md."""

import os
import time

import numpy as np
import pytest
from helpers import noisy, picture, psnr

pytestmark = [
    pytest.mark.skipif(not os.environ.get("DISPLAY"), reason="there is no display"),
    pytest.mark.filterwarnings("ignore"),  # Qt's libraries warn of each other.
]


def test_the_panel():
    napari = pytest.importorskip("napari")
    from qtpy.QtWidgets import QApplication

    def finish():
        deadline = time.monotonic() + 200
        while not panel.start.enabled and time.monotonic() < deadline:
            QApplication.processEvents()
            time.sleep(0.01)

    clean = np.stack([picture(gray=True)] * 6)
    viewer = napari.Viewer(show=False)
    panel = viewer.window.add_plugin_dock_widget("cfm-jax", "Denoise")[1]
    panel.start.native.click()
    assert panel.status.value == "Select one image layer."
    viewer.add_image(noisy(clean), name="cells", scale=(2, 0.5, 0.5), translate=(0, 10, 20))
    panel.start.native.click()
    panel.cancel.native.click()
    finish()
    assert (panel.status.value, len(viewer.layers)) == ("Cancelled.", 1)
    panel.start.native.click()
    finish()
    source, confidence, result = viewer.layers
    assert psnr(result.data, clean) > 35
    assert panel.bar.value == 100
    np.testing.assert_allclose(result.scale, source.scale)
    np.testing.assert_allclose(
        confidence.data_to_world((1, 0, 0)), source.data_to_world((1, 3.5, 3.5))
    )
    sharp = result.data
    panel.weight.value = 0
    assert psnr(result.data, clean) < psnr(sharp, clean) - 2
    viewer.close()
