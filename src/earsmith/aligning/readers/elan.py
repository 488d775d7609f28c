"""ELAN's annotation files. Nothing that such a file points to is ever opened."""

from collections.abc import Iterable
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from earsmith.aligning.readers.tiers import Tier
from earsmith.aligning.records import Passage
from earsmith.errors import UserError

_MAX_TIER_DEPTH = 32


class _BuilderWithoutEntities(TreeBuilder):
    """Entities are declared in a document type, which ELAN never writes."""

    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        raise ParseError("it declares a document type")


def elan_tiers(text: str, location: str, recording_name: str) -> list[Tier]:
    try:
        parser = XMLParser(target=_BuilderWithoutEntities())
        parser.feed(text.lstrip())
        if (root := parser.close()).tag != "ANNOTATION_DOCUMENT":
            raise ParseError("it has no ANNOTATION_DOCUMENT")
        return _tiers(root, _origin_seconds(root, recording_name))
    except (ParseError, ValueError, OverflowError) as error:
        cause = str(error)
    except KeyError as error:
        cause = f"{error.args[0]} is missing"
    raise UserError(f"{location} is not a whole ELAN file ({cause}). Save it again from ELAN.")


def _tiers(root: Element, origin_seconds: float) -> list[Tier]:
    # A slot without a time lies somewhere between its neighbours that have one.
    slots = root.findall("TIME_ORDER/TIME_SLOT")
    earliest, latest = _slot_seconds(slots), _slot_seconds(reversed(slots))
    annotations = {one.attrib["ANNOTATION_ID"]: one for one in root.findall("TIER/ANNOTATION/*")}
    elements = {tier.attrib["TIER_ID"]: tier for tier in root.findall("TIER")}

    tiers = []
    for name, element in elements.items():
        passages = []
        for number, annotation in enumerate(element.findall("ANNOTATION/*"), 1):
            if words := annotation.findtext("ANNOTATION_VALUE", "").strip():
                timed = _lineage(annotation, "ANNOTATION_REF", annotations)[-1].attrib
                start = earliest[timed["TIME_SLOT_REF1"]] or 0.0
                end = max(start, latest[timed["TIME_SLOT_REF2"]] or 0.0)
                place = f"tier {name}, annotation {number}"
                passages.append(Passage(words, place, origin_seconds + start, origin_seconds + end))
        lineage = _lineage(element, "PARENT_REF", elements)
        participants = (tier.get("PARTICIPANT", "").strip() for tier in lineage)
        tiers.append(
            Tier(
                name,
                passages,
                participant=next(filter(None, participants), ""),
                kind=element.get("LINGUISTIC_TYPE_REF", ""),
                ancestors=tuple(tier.attrib["TIER_ID"] for tier in lineage[1:]),
            )
        )
    return tiers


def _slot_seconds(slots: Iterable[Element]) -> dict[str, float | None]:
    """Each slot's time, or that of the last slot before it that has one."""
    times, seconds = {}, None
    for slot in slots:
        if milliseconds := slot.get("TIME_VALUE"):
            seconds = int(milliseconds) / 1000
        times[slot.attrib["TIME_SLOT_ID"]] = seconds
    return times


def _lineage(element: Element, reference: str, by_id: dict[str, Element]) -> list[Element]:
    """The element, the one that it refers to, and so on."""
    lineage = [element]
    while parent := lineage[-1].get(reference):
        lineage.append(by_id[parent])
        if len(lineage) > _MAX_TIER_DEPTH:
            raise ValueError(f"{parent} depends on itself")
    return lineage


def _origin_seconds(root: Element, recording_name: str) -> float:
    """Where in this recording the annotations' clock starts, if it was synchronised with others."""
    for media in root.findall("HEADER/MEDIA_DESCRIPTOR"):
        if unquote(media.get("MEDIA_URL", "")).rpartition("/")[2] == recording_name:
            return int(media.get("TIME_ORIGIN") or 0) / 1000
    return 0.0
