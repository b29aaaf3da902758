"""Turn a policy into records and back.

Code cannot be saved safely, so of a user's own part only the settings and arrays are. Loading puts them back into a
part that the caller gives or has registered, and otherwise builds only the classes of `RECORDS`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from jaxrl_pess.core import AbstractPolicy, ContinuousPolicy, InputError, Module, as_pytree, assemble
from jaxrl_pess.io.saving.form import Record, attributes_of
from jaxrl_pess.io.saving.records import RECORDS, ROLES, UNFITTED

_PLAIN = (bool, int, float, str, type(None))
_EXAMPLE_STATES = 16
# Far above the rounding of another machine or precision.
_EXAMPLE_TOLERANCE = 1e-2


class OwnCodeError(InputError):
    def __init__(self, index: int) -> None:
        super().__init__(
            "This policy uses code of your own, such as a feature map, which no policy file holds. "
            "Load it in Python with load_policy(path, own=[...]), giving each such part as it was built; "
            "or if it is a registered class, give the command --import FILE. "
            f"own[{index}] is missing, or is not the part that was saved."
        )


def encode(part: object, own: list[object]) -> Any:
    """Return the record of a policy or a part of one. `own` collects the structures of the user's own parts."""
    if isinstance(part, np.generic):
        return part.item()
    if isinstance(part, _PLAIN):
        return part
    if isinstance(part, jax.Array) and jnp.issubdtype(part.dtype, jax.dtypes.prng_key):
        data, generator = np.asarray(jax.random.key_data(part)), str(jax.random.key_impl(part))
        return {"type": "key", "data": data, "generator": generator}
    if isinstance(part, jax.Array | np.ndarray):
        return np.asarray(part)
    if isinstance(part, tuple | list) and type(part) in (tuple, list):
        return [encode(item, own) for item in part]
    if (tag := _tag_of(part)) is None:
        return _encode_own(part, own)
    fields = RECORDS[tag].fields_of(part)
    if tag == "fitted" and fields["reward_origin"] is None:
        fields["known_rewards"] = None  # they are not used, so loading need not ask for them
    record: Record = {"type": tag} | {name: encode(value, own) for name, value in fields.items()}
    if tag == "fitted" and own and record["support"] and np.ndim(record["ok"]) == 0:
        least, most = record["support"]["least"][0], record["support"]["most"][0]
        # The middle half of the box is the range of the log.
        states = np.linspace(0.75 * least + 0.25 * most, 0.25 * least + 0.75 * most, _EXAMPLE_STATES)
        record["example"] = {"states": states} | _answers(part, states)
    return record


def decode(record: object, own: list[object], sizes: Mapping[str, int]) -> Any:
    """Undo `encode`. `sizes` are the lengths of the axes that the enclosing records have named."""
    match record:
        case np.ndarray():
            return jnp.asarray(record, float if record.dtype.kind == "f" else None)
        case list():
            return tuple(decode(item, own, sizes) for item in record)
        case {"type": "key", "data": data, "generator": generator}:
            return jax.random.wrap_key_data(jnp.asarray(data), impl=generator)
        case {"type": "own-class", "index": index, "role": role, "name": name, "settings": settings}:
            return _with_settings(_own_class(own, index, role, name), settings, index)
        case {"type": "own-function", "index": index, "leaves": leaves}:
            given = own[index] if index < len(own) else None
            return _refilled(as_pytree(given) if callable(given) and not _is_subclass(given) else given, leaves, index)
        case dict():
            fields = {name: value for name, value in record.items() if name not in ("type", "example")}
            form = RECORDS[record["type"]]
            sizes = form.sizes_in(fields, sizes)
            part = form.filled({name: decode(fields[name], own, sizes) for name in form.axes})
            _check(part, record, sizes)
            return part
    return record


def _check(part: object, record: Record, sizes: Mapping[str, int]) -> None:
    """Raise unless a decoded part can act as it did when it was saved."""
    if "ok" in record:  # tracing finds the shapes that no axis names

        def advise(policy: AbstractPolicy) -> jax.Array:
            return policy.advice(0, np.zeros(sizes["dimension"]))

        for _ in range(np.ndim(record["ok"])):  # the components of a mixture
            advise = jax.vmap(advise)
        jax.eval_shape(advise, part)
    if example := record.get("example"):
        answers = _answers(part, example["states"])
        scales = {"probabilities": 1, "q": np.ptp(example["q"]) + _EXAMPLE_TOLERANCE * np.abs(example["q"]).max()}
        differs = [np.abs(answers[name] - example[name]) > _EXAMPLE_TOLERANCE * scales[name] for name in answers]
        # Rounding may break a near tie the other way in one state.
        if np.any(differs, axis=(0, 2)).sum() > 1:
            raise InputError(
                "With the code of your own that was given, this policy does not act as it did when it was saved. "
                "Give load_policy(path, own=[...]) each such part as it was built, in order."
            )


def _answers(policy: object, states: np.ndarray) -> dict[str, np.ndarray]:
    """Return what a fitted policy says at its first step, by which loading tells that it was given the right code."""
    assert isinstance(policy, ContinuousPolicy)
    return {"probabilities": np.nan_to_num(policy(0, states)), "q": np.nan_to_num(policy.q(0, states))}


def _encode_own(part: object, own: list[object]) -> dict[str, object]:
    structure = jax.tree.structure(part)
    if structure not in own:
        own.append(structure)
    if not _is_subclass(part):
        return {"type": "own-function", "index": own.index(structure), "leaves": encode(_data_in(part), [])}
    role = _role_of(part)
    added = ROLES[role].added if role else {}
    name = next((name for name, maker in added.items() if maker is type(part)), None)
    settings = {}
    for field in attributes_of(type(part)):
        value = None if (role, field) == ("rule", UNFITTED) else getattr(part, field)
        record = encode(value, code_within := [])
        settings[field] = {"leaves": encode(_data_in(value), [])} if code_within else record
    return {"type": "own-class", "index": own.index(structure), "role": role, "name": name, "settings": settings}


def _own_class(own: list[object], index: int, role: str | None, name: str) -> object:
    """Return the caller's part, or where the list leaves it out a blank one of the class that is registered."""
    given = own[index] if index < len(own) else None
    if role is None or _role_of(given) == role:
        return given
    registered = ROLES[role].added.get(name)
    if not isinstance(registered, type):
        raise OwnCodeError(index)
    own.insert(index, assemble(registered, **dict.fromkeys(attributes_of(registered))))
    return own[index]


def _with_settings(given: object, settings: Record, index: int) -> Module:
    if not _is_subclass(given) or _tag_of(given) or set(attributes_of(type(given))) != set(settings):
        raise OwnCodeError(index)

    def setting(field: str) -> object:
        match settings[field]:
            case {"leaves": leaves}:
                return _refilled(getattr(given, field), leaves, index)
        return decode(settings[field], [], {})

    return assemble(type(given), **{field: setting(field) for field in settings})


def _refilled(given: object, saved: Sequence[object], index: int) -> object:
    """Return the user's part with the saved leaves, which may have gained axes from a log or a mixture."""
    values, blanks = decode(saved, [], {}), _data_in(given)
    if given is None or len(values) != len(blanks):
        raise OwnCodeError(index)
    for value, blank in zip(values, blanks, strict=True):
        if np.shape(value)[np.ndim(value) - np.ndim(blank) :] != np.shape(blank):
            raise OwnCodeError(index)
    remaining = iter(values)
    return jax.tree.map(lambda leaf: next(remaining) if _is_data(leaf) else leaf, given)


def _tag_of(part: object) -> str | None:
    return next((tag for tag, form in RECORDS.items() if form.fits(part)), None)


def _role_of(part: object) -> str | None:
    return next((role for role, names in ROLES.items() if isinstance(part, names.base)), None)


def _is_subclass(part: object) -> TypeGuard[Module]:
    """Say whether a part extends one of the library's classes, as opposed to a bare function or network."""
    return isinstance(part, AbstractPolicy) or _role_of(part) is not None


def _is_data(leaf: object) -> bool:
    return isinstance(leaf, (*_PLAIN, jax.Array, np.ndarray, np.generic))


def _data_in(part: object) -> list[ArrayLike]:
    return list(filter(_is_data, jax.tree.leaves(part)))
