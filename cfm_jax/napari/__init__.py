"""The napari plugin. It uses only the public API."""
