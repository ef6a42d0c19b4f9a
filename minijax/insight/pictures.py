"""From dot to an SVG element that can stand in any page, light or dark."""

from __future__ import annotations

import base64
import contextlib
import functools
import os
import re
from typing import Any, NamedTuple
from xml.etree import ElementTree

SVG, LINK = "{http://www.w3.org/2000/svg}", "{http://www.w3.org/1999/xlink}"
SHAPES = {"g", "path", "polygon", "polyline", "text"}
# Ids would clash between pictures, and the root sets the font and the colour of text.
DROPPED = {"id", "class", "font-family", "font-size", "text-anchor"}
PIXELS_PER_POINT, SMALLEST_SCALE = 1.15, 0.75


def _copy_shapes(source: ElementTree.Element, target: ElementTree.Element) -> None:
    for child in source:
        tag = child.tag.removeprefix(SVG)
        if tag == "a":  # Graphviz's tooltip, which becomes SVG's own
            ElementTree.SubElement(target, "title").text = child.get(f"{LINK}title")
            _copy_shapes(child, target)
        elif tag == "g" and "transform" not in child.attrib and child.find(f"{SVG}a") is None:
            _copy_shapes(child, target)
        elif tag in SHAPES:
            kept = {k: v for k, v in child.attrib.items() if k not in DROPPED and "{" not in k}
            for name in kept.keys() & {"d", "points"}:  # shorter, and no less sharp
                kept[name] = re.sub(r"(\.\d)\d+", r"\1", kept[name])
            copy = ElementTree.SubElement(target, tag, kept)
            copy.text = child.text if tag == "text" else None
            _copy_shapes(child, copy)


@functools.cache
def _load_fonts(graph_type: Any) -> None:
    """The Fontconfig in pygraphviz's wheel is older than most systems' settings for it. It says so
    once, on the process's error stream, which a notebook would show in red."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # the process may have no such stream
            stream = os.dup(2)
            stack.callback(os.close, stream)
            stack.callback(os.dup2, stream, 2)
            os.dup2(stack.enter_context(open(os.devnull, "w")).fileno(), 2)
        graph_type(string="digraph { a [label=a] }").draw(format="svg", prog="dot")


class Picture(NamedTuple):
    svg: str  # an element, in the page's colours and with tooltips
    image_url: str  # the same on white, for a page that allows no such element
    width: float  # in pixels. It shrinks to fit its place, but only while it can be read.


def draw(dot: str, description: str) -> Picture | None:
    """None without pygraphviz."""
    try:
        from pygraphviz import AGraph
    except ImportError:
        return None
    _load_fonts(AGraph)
    drawn = ElementTree.fromstring(AGraph(string=dot).draw(format="svg", prog="dot"))
    box = drawn.attrib["viewBox"]
    width = PIXELS_PER_POINT * float(box.split()[2])
    style = f"width:{width:.0f}px;min-width:{SMALLEST_SCALE * width:.0f}px;max-width:100%"
    attributes = {"viewBox": box, "style": style, "role": "img", "aria-label": description}
    font = {"font-family": "Helvetica,Arial,sans-serif", "font-size": "10", "text-anchor": "middle"}
    picture = ElementTree.Element("svg", attributes | font | {"fill": "currentColor"})
    _copy_shapes(drawn, picture)
    inline = ElementTree.tostring(picture, "unicode")
    for group in list(picture.iter("g")):
        group[:] = [child for child in group if child.tag != "title"]
    picture.attrib.update(xmlns=SVG.strip("{}"), style="background:#fff", fill="#000")
    image = base64.b64encode(ElementTree.tostring(picture)).decode()
    return Picture(inline, f"data:image/svg+xml;base64,{image}", width)
