"""How the fields of one record in a policy file fill an object, and the objects inside it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl_pess.core import assemble

Record = dict[str, Any]
"""A JSON object of a policy file, in which NumPy arrays may stand."""


class Form:
    """A class, and for each attribute either its field in the record or the form of the object that it holds.

    An attribute that is left out is of no use for acting: it is not saved, and is None after loading.
    A field may name its last axes, as in "low: horizon". An axis with # may also have length 1.

    Args:
        alike: Classes that act as `kind` does, and so are saved as it.
    """

    def __init__(self, kind: type, /, *alike: type, **attributes: "str | Form") -> None:
        self.kind, self.kinds, self.attributes = kind, (kind, *alike), attributes
        self.axes: dict[str, list[str]] = {}
        for place in attributes.values():
            self.axes |= place.axes if isinstance(place, Form) else {_name(place): place.split()[1:]}

    def fits(self, part: object) -> bool:
        inner = {name: form for name, form in self.attributes.items() if isinstance(form, Form)}
        return type(part) in self.kinds and all(form.fits(getattr(part, name)) for name, form in inner.items())

    def fields_of(self, part: object) -> dict[str, object]:
        fields = {}
        for name, place in self.attributes.items():
            value = getattr(part, name)
            fields |= place.fields_of(value) if isinstance(place, Form) else {_name(place): value}
        return fields

    def filled(self, fields: Mapping[str, object]) -> object:
        values = dict.fromkeys(attributes_of(self.kind))
        for name, place in self.attributes.items():
            values[name] = place.filled(fields) if isinstance(place, Form) else fields[_name(place)]
        return self.kind(**values) if issubclass(self.kind, tuple) else assemble(self.kind, **values)

    def sizes_in(self, fields: Record, outer: Mapping[str, int]) -> dict[str, int]:
        """Return the length of each named axis, here and in the enclosing records, which must all agree.

        JAX takes the last entry for an index that is too large, so a short array would give wrong advice silently.
        """
        if fields.keys() != self.axes.keys():
            raise ValueError("The record has other fields.")
        lengths = [(name, value) for name, value in fields.items() if name in ("horizon", "num_actions", "dimension")]
        for name, axes in self.axes.items():
            shape = fields[name].shape if isinstance(fields[name], np.ndarray) else ()
            named = zip(reversed(axes), reversed(shape), strict=False)
            lengths += [(axis.lstrip("#"), length) for axis, length in named if axis[0] != "#" or length != 1]
        sizes = dict(outer)
        if any(sizes.setdefault(axis, length) != length for axis, length in lengths):
            raise ValueError("The record's arrays do not fit together.")
        return sizes


def attributes_of(kind: type) -> list[str]:
    return list(getattr(kind, "_fields", None) or [field.name for field in dataclasses.fields(kind)])


def _name(place: str) -> str:
    return place.partition(":")[0]
