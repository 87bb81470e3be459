"""OME-XML, which says which page of which file holds each plane."""

from collections.abc import Sequence
from typing import Any
from xml.dom import minidom

from data_pipelines.stack import Stack


def _all(node: Any, name: str) -> list[Any]:
    return list(node.getElementsByTagNameNS("*", name))


def own_images(xml: str) -> tuple[str, int]:
    """The XML without the images that lie wholly in other files, and how many are left.

    Micro-Manager lists every position in each position's file.
    """
    document: Any = minidom.parseString(xml)
    own = document.documentElement.getAttribute("UUID")
    for image in _all(document, "Image"):
        files = {uuid.firstChild.data.strip() for uuid in _all(image, "UUID") if uuid.firstChild}
        if not _all(image, "TiffData") or (own and files and own not in files):
            image.parentNode.removeChild(image)
    return document.toxml("UTF-8").decode(), len(_all(document, "Image"))


def in_page_order(xml: str, stacks: Sequence[Stack]) -> str:
    """XML for a new file that holds each stack's planes in turn, naming no other."""
    document: Any = minidom.parseString(own_images(xml)[0])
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
