"""Show a record in a few lines: small arrays by value, large or traced ones by shape, and a status by name."""

import re
import textwrap
from collections.abc import Mapping
from functools import partial

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from jaxrl_pess.core.status import Status

_MOST_ENTRIES = 8
_LINE = 100
# A record inside another is cut to its name beyond this many characters.
_LONGEST_PART = 2 * _LINE


def summary(kind: type, fields: Mapping[str, object]) -> str:
    """Return `Kind(name=value, ...)`, without the fields that are None."""
    parts = [f"{name.lstrip('_')}={_field(name, value)}" for name, value in fields.items() if value is not None]
    # Spaces that do not break, so that a line ends only between fields.
    text = re.sub(r" (?!\w+=)", "\xa0", f"{kind.__name__.lstrip('_')}({', '.join(parts)})")
    return textwrap.fill(text, _LINE, subsequent_indent="    ", break_long_words=False).replace("\xa0", " ")


def _field(name: str, value: object) -> str:
    if name != "status" or not _is_known(value) or np.asarray(value).dtype.kind != "i":
        return _text(value)
    flags = np.asarray(value)
    names = str(Status(int(np.bitwise_or.reduce(flags, axis=None))).name)
    return f"{names} in {np.count_nonzero(flags)} of {flags.size}" if flags.ndim and flags.any() else names


def _text(value: object) -> str:
    if isinstance(value, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct):
        is_small = _is_known(value) and 0 < value.size <= _MOST_ENTRIES
        return _text(np.asarray(value).tolist()) if is_small else f"{value.dtype}{list(value.shape)}"
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, partial):
        return _text(value.func)
    if type(value) is list or type(value) is tuple:
        entries = ", ".join(map(_text, value))
        return f"[{entries}]" if type(value) is list else f"({entries})"
    as_dict = getattr(value, "_asdict", None)  # a named tuple's
    whole = summary(type(value), as_dict()) if as_dict else getattr(value, "__name__", repr(value))
    text = " ".join(whole.split())
    return text if len(text) <= _LONGEST_PART else f"{type(value).__name__.lstrip('_')}(...)"


def _is_known(value: object) -> bool:
    """Say whether NumPy can read the numbers."""
    if isinstance(value, jax.core.Tracer):
        return False
    if isinstance(value, jax.Array):
        return not value.is_deleted() and not jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
    return isinstance(value, int | np.ndarray | np.generic)
