"""Match a category with itself, whether a file's reader has made it "1", 1 or 1.0."""

import re
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?\s*")


class Codes:
    """The positions of categories, which can be looked up in any of their spellings.

    Two texts are one category only if they differ as "1" and "1.0" do, so "1.1" is not "1.10". A
    number is also the text that would be read as it, so 7 is "007".
    """

    def __init__(self, categories: Iterable = ()):
        self.categories: list = []
        self._positions: dict[tuple, int] = {}
        for category in categories:
            self._append(category)

    def find(self, value: Any) -> int:
        """Return a value's position, or the one after the last if it is none of the categories."""
        keys = (key for key in _keys(value, stored=False) if key in self._positions)
        return self._positions.get(next(keys, ()), len(self.categories))

    def add(self, values: Iterable) -> list:
        """Append those of the values that are new, and return all categories."""
        for value in values:
            if self.find(value) == len(self.categories):
                self._append(value)
        return self.categories

    def spell(self, value: Any) -> Any:
        """Return a value as the categories spell it. A new one takes on their type."""
        if (position := self.find(value)) < len(self.categories):
            return self.categories[position]
        kinds, number = set(map(type, self.categories)), _number(value)
        if kinds == {str}:
            return value if isinstance(value, str) else _text(value)
        if number is not None and kinds and kinds <= {int, float}:
            return int(number) if float not in kinds and number == int(number) else float(number)
        return value

    def _append(self, category: Any) -> None:
        for key in _keys(category, stored=True):
            self._positions.setdefault(key, len(self.categories))
        self.categories.append(category)


def _keys(value: Any, stored: bool) -> list[tuple]:
    """Return the keys under which a value is stored or sought, the strictest first."""
    keys: list[tuple] = [("value", value), ("text", _text(value))]
    if (number := _number(value)) is not None:
        # Stored text is found by a number, and a stored number by text.
        keys.append(("number", isinstance(value, str) == stored, number))
    return keys


def _text(value: Any) -> str:
    return re.sub(r"^(-?\d+)\.0$", r"\1", str(value))


def _number(value: Any) -> Decimal | None:
    is_spelt = isinstance(value, str | Real | Decimal) and _NUMBER.fullmatch(str(value))
    return Decimal(str(value)) if is_spelt else None
