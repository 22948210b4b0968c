"""From a command line, and the benchdnn batch files that it names, to a list of jobs.

Both are streams of words. An option holds for the problems after it, across files, and each
problem runs once for every combination of the options' lists.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from nbdnn.cli.settings import Job, Lists, check_name, parse_option
from nbdnn.conv.strings import Layer, parse_layer

# A word, after the prefix that says where it stands.
_Word = tuple[str, str]


def read_jobs(arguments: Iterable[str]) -> list[Job]:
    """Options after the last problem or file would do nothing, so they override all others."""
    reader = _Reader()
    overrides = reader.read(("", argument) for argument in arguments)
    jobs = [job for layer, lists in reader.problems for job in _jobs(layer, lists | overrides)]
    if not jobs:
        cause = "--match leaves none" if reader.problems else "none was given, or found in a file"
        raise ValueError(f"no problems: {cause}")
    return jobs


def _jobs(layer: Layer, lists: Lists) -> Iterator[Job]:
    for combination in itertools.product(*lists.values()):
        values = dict(zip(lists, combination))
        job = Job.of(layer, values)
        sized = replace(layer.problem, mb=job.value("mb") or layer.problem.mb)
        pattern = job.value("match")
        job = Job.of(replace(layer, problem=sized), values | {"match": ""})
        # Patterns such as kh3[^0-9] count on something following the last number.
        if pattern.search(f"{job}\n"):
            yield job


class _Reader:
    def __init__(self) -> None:
        self.problems: list[tuple[Layer, Lists]] = []
        self._lists: Lists = {}
        self._open: list[Path] = []
        self._folders: list[Path] = []

    def read(self, stream: Iterable[_Word]) -> Lists:
        """Returns the options that come after the last problem or file."""
        words = iter(stream)
        trailing: Lists = {}
        for place, word in words:
            try:
                name, value = self._split(word, words)
                if name == "batch":
                    path, trailing = self._find(value), {}
                elif name == "problem":
                    self.problems.append((parse_layer(value), self._lists))
                    trailing = {}
                elif name == "reset":
                    self._lists, trailing = {}, {}
                elif name != "conv":
                    changes = parse_option(name, value)
                    self._lists, trailing = self._lists | changes, trailing | changes
            except ValueError as error:
                raise ValueError(f"{place}{error}") from None
            if name == "batch":
                self._include(path)
        return trailing

    def _split(self, word: str, rest: Iterator[_Word]) -> tuple[str, str]:
        if word in ("--reset", "--conv"):
            return word[2:], ""
        if not word.startswith("-"):
            return "batch" if not self._open and _names_file(word) else "problem", word
        if not word.startswith("--"):
            raise ValueError(f"the option {word} is not supported")
        name, equals, value = word[2:].partition("=")
        check_name(name)
        if name == "reset":
            raise ValueError("--reset takes no value")
        if not equals and (value := next(rest, ("", "-"))[1]).startswith("-"):
            raise ValueError(f"{word} needs a value, as in {word}=VALUE")
        return name, value

    def _find(self, name: str) -> Path:
        includers = (path.parent for path in reversed(self._open))
        folders = dict.fromkeys((Path(), *includers, *self._folders))
        for path in (folder / name.strip("\"'") for folder in folders):
            if path.exists() and not path.is_dir():
                if any(map(path.samefile, self._open)):
                    chain = " -> ".join(map(str, (*self._open, path)))
                    raise ValueError(f"{path} includes itself: {chain}")
                return path
        raise ValueError(f"no such file: {name} (looked in {', '.join(map(str, folders))})")

    def _include(self, path: Path) -> None:
        self._open.append(path)
        self._folders.append(path.parent)
        self.read(_words(path))
        self._open.pop()


def _names_file(argument: str) -> bool:
    # A layer's name may hold dots and slashes too, but then sizes come with it.
    return os.path.exists(argument) or not re.search(r"[iok][cdhw]\d", argument, re.IGNORECASE)


def _words(path: Path) -> list[_Word]:
    """Without comments, and with what a backslash joins as one word."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: expected UTF-8 text ({error.reason}); save it as that") from None
    words: list[_Word] = []
    continued = False
    for number, line in enumerate(lines, start=1):
        for word in itertools.takewhile(lambda word: word[0] != "#", line.split()):
            joins = words and (continued or word == "\\")
            place, start = words.pop() if joins else (f"{path}:{number}: ", "")
            words.append((place, start + word.removesuffix("\\")))
            continued = word.endswith("\\")
    return [(place, word) for place, word in words if word]
