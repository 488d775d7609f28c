"""A three-way merge of model cards: the user's edits to the old one are carried into the new.

Where both changed the same words, the new card wins, since they may be a score. Whatever the user
wrote and the card can no longer show is kept in a comment at its end.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from typing import NamedTuple

import yaml

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_COMMENT_START = "<!-- Edits that earsmith took out of the card, as they may be of another model:\n"
_COMMENT = re.compile(rf"\n?{re.escape(_COMMENT_START)}(.*?)^-->\n?", re.DOTALL | re.MULTILINE)
_SCORE = re.compile(r"(?<![\d.])\d+\.\d+(?= ?%)")
_WORD = re.compile(r"\d+(?:[.,]\d+)*|\w+|.", re.DOTALL)
# These keys of the metadata describe the files, so a change to them overrules an edit.
_FACTUAL_KEYS = ("model-index", "library_name", "license")
# A line that is at least this like the one that it replaces is an edit of it.
_LIKENESS = 0.5


class Merged(NamedTuple):
    text: str
    set_aside: list[str]
    """The user's lines that this merge moved into the comment."""


class _Changes(NamedTuple):
    """What became of a sequence of lines or words."""

    versions: list[str | None]
    """Of each item. None if it is deleted."""
    inserted: defaultdict[int, list[str]]
    """By the index of the item that follows."""


def merge_cards(base: str, edited: str, new: str) -> Merged:
    """`base` is the old card as it was generated, and `edited` as it is now."""
    if edited == base:
        return Merged(new, [])
    heads, bodies, comments = zip(*map(_parts, (base, edited, new)), strict=True)
    set_aside: list[str] = []
    head = _merge_heads(*heads, set_aside=set_aside)
    body = _merge_lines(*bodies, set_aside=set_aside)
    kept = [*comments[1], *(line for line in comments[2] if line not in comments[0] + comments[1])]
    text = f"---\n{head}---\n" * bool(head) + body
    return Merged(with_comment(text, [*kept, *set_aside]), set_aside)


def with_comment(card: str, lines: Sequence[str]) -> str:
    text = "".join(lines).replace("-->", "--&gt;").replace("--!>", "--!&gt;")
    return f"{card}\n{_COMMENT_START}{text}-->\n" if lines else card


def _parts(card: str) -> tuple[dict[str, str], list[str], list[str]]:
    """The text of each key of the metadata, the lines of the body, and those of the comment."""
    comment, card = "".join(_COMMENT.findall(card)), _COMMENT.sub("", card)
    found, head = _FRONT_MATTER.match(card), defaultdict[str, str](str)
    for part in re.split(r"^(?=[\w\"'])", found[1] if found else "", flags=re.MULTILINE):
        head[part.partition(":")[0].strip("\"' ")] += part
    body = card[found.end() if found else 0 :]
    return dict(head), _lines(body), _lines(comment)


def _lines(text: str) -> list[str]:
    return [f"{line}\n" for line in text.removesuffix("\n").split("\n") if text]


def _merge_heads(
    base: dict[str, str], edited: dict[str, str], new: dict[str, str], *, set_aside: list[str]
) -> str:
    merged = []
    for key in {**edited, **new}:
        old, own, now = (_meaning(key, head.get(key, "")) for head in (base, edited, new))
        is_overruled = key in _FACTUAL_KEYS and now != old and bool(now or key == "model-index")
        if own not in (old, now) and is_overruled:
            set_aside += edited.get(key, "").splitlines(keepends=True)
        is_edited = own != old or ("#" in edited.get(key, "") and own == now)  # A comment is one.
        merged.append((edited if is_edited and not is_overruled else new).get(key, ""))
    return "".join(merged)


def _meaning(key: str, text: str) -> object:
    """A value however it is laid out. Earlier releases also grouped the results otherwise."""
    with suppress(yaml.YAMLError, KeyError, TypeError, ValueError, RecursionError):
        value = yaml.safe_load(text)[key]
        if key != "model-index":
            return value
        return sorted(
            repr([one["dataset"]["name"], one["dataset"].get("split"), sorted(metric.items())])
            for model in value
            for one in model["results"]
            for metric in one["metrics"]
        )
    return text


def _merge_lines(
    base: list[str], edited: list[str], new: list[str], *, set_aside: list[str]
) -> str:
    own, now = _changes(base, edited), _changes(base, new)
    stale = _scores_in("".join(base)) - _scores_in("".join(new))
    successors = dict(zip(base, now.versions, strict=True))
    merged: list[str] = []

    def keep(line: str, fallback: str | None = None) -> None:
        if stale.isdisjoint(_scores_in(line)):
            merged.append(line)
        else:
            set_aside.append(line)
            merged.append(fallback or "")

    for index in range(len(base) + 1):
        added = now.inserted[index]
        if not _is_within_deletion(base, own, index):
            merged += added
        for line in _without(own.inserted[index], added):
            # A generated line that the user has moved is still brought up to date.
            keep((successors.get(line, line) or "") if line.strip() else line)
        if index == len(base) or (mine := own.versions[index]) is None:
            continue
        old, theirs = base[index], now.versions[index]
        if mine in (old, theirs):
            merged.append(theirs or "")
        elif theirs and (both := _merge_words(old, mine, theirs)):
            keep(both, theirs)
        else:
            set_aside.append(mine)
            merged.append(theirs or "")
    return "".join(merged)


def _scores_in(text: str) -> set[str]:
    """Its percentages, rounded as the card rounds them."""
    return {f"{float(score):.1f}" for score in _SCORE.findall(text)}


def _merge_words(base: str, edited: str, new: str) -> str | None:
    """None if both have changed the same word."""
    words = _WORD.findall(base)
    own, now = (_changes(words, _WORD.findall(line), are_words=True) for line in (edited, new))
    merged = []
    for index, word in enumerate(words):
        mine, theirs = own.versions[index], now.versions[index]
        if word not in (mine, theirs) and (mine != theirs or mine is None):
            return None
        merged += [*now.inserted[index], *_without(own.inserted[index], now.inserted[index])]
        merged.append((theirs if mine == word else mine) or "")
    return "".join(merged)


def _changes(base: list[str], other: list[str], *, are_words: bool = False) -> _Changes:
    changes = _Changes([None] * len(base), defaultdict(list))
    for tag, start, end, first, last in SequenceMatcher(None, base, other, False).get_opcodes():
        if tag == "equal" or (are_words and end - start == last - first):
            changes.versions[start:end] = other[first:last]
            continue
        for index in () if are_words else range(start, end):
            likeness = [_likeness(base[index], line) for line in other[first:last]]
            if max(likeness, default=0) >= _LIKENESS:
                found = first + likeness.index(max(likeness))
                changes.inserted[index] += other[first:found]
                changes.versions[index], first, start = other[found], found + 1, index + 1
        changes.inserted[start] += other[first:last]
    return changes


def _likeness(one: str, other: str) -> float:
    """By their words. Numbers are left out, so that a row is paired by its names."""
    words = [re.findall(r"[^\W\d]+", line) for line in (one, other)]
    return SequenceMatcher(None, words[0], words[1]).ratio() if all(words) else 0.0


def _without(own: list[str], added: list[str]) -> list[str]:
    """What the user inserted, less any stretch that the new card inserts there too."""
    opcodes = SequenceMatcher(None, added, own, False).get_opcodes()
    return [
        item
        for tag, _, _, first, last in opcodes
        if tag != "equal" or (len(own) > 1 and not "".join(own[first:last]).strip())
        for item in own[first:last]
    ]


def _is_within_deletion(base: list[str], own: _Changes, index: int) -> bool:
    """Whether the user deleted the text on both sides of this place."""
    sides = (range(index - 1, -1, -1), range(index, len(base)))
    nearest = [next((at for at in side if base[at].strip()), None) for side in sides]
    return any(nearest) and all(at is None or own.versions[at] is None for at in nearest)
