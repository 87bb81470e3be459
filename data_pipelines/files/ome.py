"""OME-XML, which says which page of which file holds each plane."""

import contextlib
import itertools
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any
from uuid import uuid4
from xml.dom import minidom
from xml.parsers.expat import ExpatError

import tifffile

from data_pipelines.errors import InputError
from data_pipelines.stack import Labels, Stack

STEP_NAMES = {
    "X": "PhysicalSizeX",
    "Y": "PhysicalSizeY",
    "Z": "PhysicalSizeZ",
    "T": "TimeIncrement",
}
_UNITS = {"": 1.0, "nm": 1e-3, "µm": 1.0, "mm": 1e3, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}


def _all(node: Any, name: str) -> list[Any]:
    return list(node.getElementsByTagNameNS("*", name))


def _text(node: Any) -> str:
    return node.firstChild.data.strip() if node.firstChild else ""


def own_images(xml: str) -> tuple[str, int]:
    """The XML without the images that lie wholly in other files, and how many are left.

    Micro-Manager lists every position in each position's file.
    """
    document: Any = minidom.parseString(xml)
    own = document.documentElement.getAttribute("UUID")
    for image in _all(document, "Image"):
        files = set(map(_text, _all(image, "UUID"))) - {""}
        if not _all(image, "TiffData") or (own and files and own not in files):
            image.parentNode.removeChild(image)
    return document.toxml("UTF-8").decode(), len(_all(document, "Image"))


def _xml_of(path: Path) -> Any:
    is_text = path.suffix.lower() in (".ome", ".xml")
    return minidom.parseString(path.read_bytes() if is_text else tifffile.tiffcomment(path) or "")


def _uuid_of(document: Any, path: Path) -> str:
    """Micro-Manager gives a file's UUID only where its planes are listed under its name."""
    listed = (_text(x) for x in _all(document, "UUID") if x.getAttribute("FileName") == path.name)
    return document.documentElement.getAttribute("UUID") or next(listed, "")


def _find(folder: Path, name: str, uuid: str) -> Path:
    """A set's file, by its name or else by its UUID. Only its own folder is looked in."""
    others = (x for x in folder.iterdir() if x.suffix.lower() in (".tif", ".tiff", ".btf", ".ome"))
    for path in itertools.chain([folder / PureWindowsPath(name).name], others):
        with contextlib.suppress(OSError, ValueError, ExpatError):
            if _uuid_of(_xml_of(path), path) == uuid:
                return path
    raise InputError(f"lacks some planes: {name or 'another file'} of its set is not beside it")


def resolved(path: Path, xml: str) -> tuple[str, list[Path]]:
    """The XML of the images that a file is part of, with their files' names of today; and those."""
    document: Any = minidom.parseString(xml)
    own = _uuid_of(document, path)
    for link in _all(document, "BinaryOnly"):
        name = PureWindowsPath(link.getAttribute("MetadataFile")).name
        named = path.parent / name  # A companion file is often saved under another UUID.
        document = _xml_of(
            named if named.is_file() else _find(path.parent, name, link.getAttribute("UUID"))
        )
    document.documentElement.setAttribute("UUID", own)
    document, files = minidom.parseString(own_images(document.toxml())[0]), {}
    for link in _all(document, "UUID"):
        if (uuid := _text(link)) not in files:
            is_own = uuid in (own, "") or not own
            files[uuid] = (
                path if is_own else _find(path.parent, link.getAttribute("FileName"), uuid)
            )
        link.setAttribute("FileName", files[uuid].name)
    return document.toxml("UTF-8").decode(), list(dict.fromkeys(files.values()))


def labels_of(xml: str) -> list[Labels]:
    """Each image's name, steps and channels."""

    def labels(image: Any) -> Labels:
        (pixels,) = _all(image, "Pixels")
        steps = {
            axis: float(pixels.getAttribute(name) or 0)
            * _UNITS.get(pixels.getAttribute(f"{name}Unit"), 0)
            for axis, name in STEP_NAMES.items()
        }
        channels = tuple(channel.getAttribute("Name") for channel in _all(pixels, "Channel"))
        return Labels(image.getAttribute("Name"), steps, channels)

    return list(map(labels, _all(minidom.parseString(xml), "Image")))


def in_page_order(xml: str, stacks: Sequence[Stack]) -> str:
    """XML for a new file that holds each stack's planes in turn, naming no other."""
    document: Any = minidom.parseString(own_images(xml)[0])
    document.documentElement.setAttribute("UUID", uuid4().urn)
    counts = list(map(len, stacks))
    for i, pixels in enumerate(_all(document, "Pixels")):
        if stacks[i].dtype == "float32":
            pixels.setAttribute("Type", "float")
            pixels.setAttribute("SignificantBits", "32")
        old = _all(pixels, "TiffData")
        new = document.createElementNS(old[0].namespaceURI, old[0].tagName)
        new.setAttribute("IFD", str(sum(counts[:i])))
        new.setAttribute("PlaneCount", str(counts[i]))
        pixels.insertBefore(new, old[0])
        for element in old:
            pixels.removeChild(element)
    return document.toxml("UTF-8").decode()
