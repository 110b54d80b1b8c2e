"""Reads the almost-XML that Grid Engine and Torque print.

Both copy users' bytes into their replies unchecked, Torque prints one document for each id or none at all, and SGE 6.2
prints tags with no name. libxml2's own recovery loses text and nests one job in another, so the known faults are mended
here and the parser stays strict. All text is parsed inside an element of our own, where no DTD can stand.
"""

import re
from collections.abc import Callable, Iterator

from lxml import etree

from adapters.model.problem import unreadable
from adapters.schedulers.common.layouts import Entries, Flat, Layouts

Element = etree._Element

_BYTES_AT_ONCE = 1 << 16
_OUTSIDE_BYTES_KEPT = 1 << 16
_DECLARATION_OR_NAMELESS_TAG = re.compile(r"<\?xml[^<>]*>|</?>")
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos);)(?:#0*([0-9]{1,7});|#x0*([0-9A-Fa-f]{1,6});)?")
_AMPERSAND_BYTE = ord("&")
_ENTITIES = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
_ESCAPE = re.compile(rf"&(?:#0*([0-9]{{1,7}})|#x0*([0-9A-Fa-f]{{1,6}})|({'|'.join(_ENTITIES)}));")
# The last choice passes over other text, which would be searched again from each `>` in it.
_ATTRIBUTE_OR_LEAF = r'</[^<>]*+>|/>|="([^"<]*+)"|>([^<]*+)(?=</)|>[^<]*+'
# XML reads a carriage return as a newline. U+FFFE and U+FFFF, which it forbids, begin with the last of these.
_CHANGED_BYTES = bytes(set(range(32)).difference(b"\t\n")) + b"\xef"


def parse(data: bytes) -> list[Element]:
    """The root of each document in a small reply; none if it holds no XML. Raises UNREADABLE_OUTPUT."""
    roots = _siblings(data)
    if roots is None:
        raise unreadable("The scheduler's XML is cut short or malformed. Run the command by hand to see its output.")
    return roots


def parse_if_possible(data: bytes) -> list[Element]:
    """As `parse`, for a reply that only adds detail. One that cannot be read has no roots."""
    return _siblings(data) or []


def flatten(element: Element, prefix: str = "") -> list[tuple[str, str]]:
    """Each leaf's text and each attribute below `element`, in order, under its path: `Resource_List.walltime`."""
    entries: list[tuple[str, str]] = []
    for child in element:
        key = f"{prefix}{child.tag!s}"
        if len(child):
            entries += flatten(child, key + ".")
        else:
            entries.append((key, child.text or ""))
        for name, value in child.items():
            entries.append((f"{key}.{name}", value))
    return entries


class XmlLayouts(Layouts):
    """`parse` must read XML by way of this module."""

    def __init__(self, parse: Callable[[bytes], Entries | None]) -> None:
        super().__init__(parse, _ATTRIBUTE_OR_LEAF, ('"\t\n', "<"), b"<", _CHANGED_BYTES)

    def match(self, data: bytes) -> Flat | None:
        flat = Layouts.match(self, data)
        if flat is None or _AMPERSAND_BYTE not in data:
            return flat
        return flat[0], [_ESCAPE.sub(_unescaped, value) if "&" in value else value for value in flat[1]]


def _with_own_attributes(data: bytes) -> Entries | None:
    elements = _siblings(data)
    if elements is None or len(elements) != 1:
        return None
    (element,) = elements
    return flatten(element) + [(f"{element.tag!s}.{name}", value) for name, value in element.items()]


_ELEMENTS = XmlLayouts(_with_own_attributes)


class ElementStream:
    """Hands over each `tag` element of a reply as it arrives, so that no tree of the whole is ever built.

    `feed` is a command's Stream. `take` gets what `flatten` gives, and then the element's own attributes, as
    `tag.name`. Elements of this tag must not nest. One that is malformed or cut short goes to `reject` as bytes, and
    spoils no other.
    """

    def __init__(self, tag: str, take: Callable[[Flat], None], reject: Callable[[bytes], None]) -> None:
        self._opening = re.compile(rb"<%b[\s>]" % re.escape(tag.encode()))
        self._closing = b"</%b>" % tag.encode()
        self._take = take
        self._reject = reject
        self._pending = bytearray()
        self._head = b""
        self._tail = b""

    @property
    def head(self) -> bytes:
        """The start of the reply: for telling what kind it is."""
        return self._head

    def ends_with(self, root: str) -> bool:
        """Whether the reply so far ends by closing this root, as one that was cut short does not."""
        return self._tail.rstrip().endswith(f"</{root}>".encode())

    def feed(self, data: bytes) -> None:
        self._head += data[: _OUTSIDE_BYTES_KEPT - len(self._head)]
        self._tail = (self._tail + data[-256:])[-256:]
        for at in range(0, len(data), _BYTES_AT_ONCE):
            searched = max(len(self._pending) - len(self._closing), 0)
            self._pending += data[at : at + _BYTES_AT_ONCE]
            last = self._pending.rfind(self._closing, searched)
            if last >= 0:
                end = last + len(self._closing)
                self._read(bytes(self._pending[:end]))
                del self._pending[:end]

    def close(self) -> None:
        self._read(bytes(self._pending))
        self._pending.clear()

    def _read(self, data: bytes) -> None:
        match, take, closing = _ELEMENTS.match, self._take, self._closing
        *closed, rest = data.split(closing)
        for text in closed:
            if flat := match(text.lstrip() + closing):
                take(flat)
            else:
                self._parse(text + closing)
        self._parse(rest)

    def _parse(self, data: bytes) -> None:
        for piece in self._cut(data):
            if flat := _ELEMENTS.parse(piece):
                self._take(flat)
            else:
                self._reject(piece)

    def _cut(self, data: bytes) -> Iterator[bytes]:
        starts = [match.start() for match in self._opening.finditer(data)]
        for start, limit in zip(starts, [*starts[1:], len(data)], strict=False):
            end = data.find(self._closing, start, limit)
            yield data[start : limit if end < 0 else end + len(self._closing)]


def _siblings(data: bytes) -> list[Element] | None:
    elements = _strictly(data)
    return _strictly(_mended(data)) if elements is None else elements


def _strictly(data: bytes) -> list[Element] | None:
    # A parser must not be shared between threads.
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, load_dtd=False, remove_comments=True, remove_pis=True
    )
    try:
        return list(etree.fromstring(b"<reply>%b</reply>" % data, parser))
    except etree.XMLSyntaxError:
        return None


def _mended(data: bytes) -> bytes:
    text = _DECLARATION_OR_NAMELESS_TAG.sub("", data.decode(errors="replace"))
    text = _AMPERSAND.sub(_reference, text).replace("]]>", "]]&gt;")
    return _FORBIDDEN.sub("\ufffd", text).encode()


def _reference(match: re.Match[str]) -> str:
    if match[0] == "&":
        return "&amp;"
    return "\ufffd" if _character(match) == "\ufffd" else match[0]


def _unescaped(match: re.Match[str]) -> str:
    return _ENTITIES[match[3]] if match[3] else _character(match)


def _character(reference: re.Match[str]) -> str:
    number = int(reference[1]) if reference[1] else int(reference[2], 16)
    allowed = number <= 0x10FFFF and not 0xD800 <= number <= 0xDFFF and not _FORBIDDEN.match(chr(number))
    return chr(number) if allowed else "\ufffd"
