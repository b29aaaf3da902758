"""Plan a study of any trial function, over every combination of some axes."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrl_pess.core import InputError, Module, field
from jaxrl_pess.study.results.cells import Record
from jaxrl_pess.study.results.plot_settings import Better, usual_direction
from jaxrl_pess.study.run.plan import FLAGS, RESERVED, Group, Plan, check_size, digest
from jaxrl_pess.study.spec.stacks import Stack, stack_by_shape

Axes = Mapping[str, Iterable[object] | Mapping[str, object]]
Label = str | int | float | None


class _Swept(Module):
    function: Callable[..., object] = field(static=True)
    names: tuple[str, ...] = field(static=True)
    values: tuple[Stack[object], ...]

    def __call__(self, key: Array) -> dict[str, Array]:
        def given(chosen: tuple[object, ...]) -> dict[str, Array]:
            if len(chosen) < len(self.names):
                return self.values[len(chosen)].map(lambda value: given((*chosen, value)))
            return _measures(self.function(key, **dict(zip(self.names, chosen, strict=True))), self.names)

        return jax.tree.map(jnp.ravel, given(()))


def plan_of(
    trial: Callable[..., object],
    axes: Axes,
    replications: int,
    seed: int,
    main: str | None,
    better: Better | None,
    plot: Record,
) -> Plan:
    if better not in ("higher", "lower", None):
        raise InputError(f'better is {better!r}; give "higher" or "lower".')
    labelled = {name: _labelled(name, values) for name, values in axes.items()}
    check_size(seed, replications, math.prod(map(len, labelled.values())))
    sets = [
        [([list(values)[index] for index in indices], stack) for indices, stack in stack_by_shape([*values.values()])]
        for values in labelled.values()
    ]
    groups = []
    for chosen in itertools.product(*sets):
        cells = [dict(zip(axes, labels, strict=True)) for labels in itertools.product(*(x for x, _ in chosen))]
        groups.append(Group(cells, _Swept(trial, tuple(axes), tuple(stack for _, stack in chosen)), {}))

    measures = [name for group in groups for name in group.measures if name not in FLAGS]
    main = main or ("suboptimality" if "suboptimality" in measures else next(iter(measures), "ok"))
    if main not in measures:
        raise InputError(f"The trial returns no measure {main!r} to summarise; it has {sorted(set(measures))}.")
    # A bare number is called "value" here, which says nothing of what it is.
    if better is None and (main != "value" or _names_its_measures(trial, labelled)):
        better = usual_direction(main)
    identity = {"seed": seed, "axes": [[name, *values] for name, values in labelled.items()], "trial": digest(groups)}
    name = getattr(trial, "__name__", "trial")
    return Plan(name, seed, replications, groups, identity, list(axes)[-1:], main, plot=plot, better=better)


def _names_its_measures(trial: Callable[..., object], labelled: dict[str, dict[Label, object]]) -> bool:
    cell = {name: next(iter(values.values())) for name, values in labelled.items()}
    cell = jax.tree.map(lambda x: jnp.asarray(x) if isinstance(x, float | np.ndarray) else x, cell)
    return not isinstance(jax.eval_shape(lambda key: trial(key, **cell), jax.random.key(0)), jax.ShapeDtypeStruct)


def _labelled(name: str, values: Iterable[object]) -> dict[Label, object]:
    if isinstance(values, np.ndarray | jax.Array):
        values = values.tolist()
    values = values if isinstance(values, Mapping) else [values] if np.isscalar(values) else list(values)
    pairs = values.items() if isinstance(values, Mapping) else [(x, x) for x in values]
    labelled = {}
    for label, value in pairs:
        label, value = (x.item() if isinstance(x, np.generic) else x for x in (label, value))
        if not isinstance(label, Label) or label in labelled or name in RESERVED:
            raise InputError(
                f"Axis {name!r} needs distinct numbers or words, or a dict from such labels to any values; "
                f"and a name other than {', '.join(sorted(RESERVED))}."
            )
        labelled[label] = value
    # In [0, 0.5, 1] all are meant as floats.
    is_real = any(type(x) is float for x in labelled.values()) and not isinstance(values, Mapping)
    return {label: float(x) if is_real and type(x) is int else x for label, x in labelled.items()}


def _measures(result: object, axes: tuple[str, ...]) -> dict[str, Array]:
    if isinstance(result, tuple) and (fields := getattr(result, "_fields", None)):
        result = dict(zip(fields, result, strict=True))
    found = result if isinstance(result, dict) else {"value": result}
    for name, value in found.items():
        if not jnp.isscalar(value) or name in (*axes, *RESERVED):
            raise InputError(
                f"The trial returns {name!r}. Return a number or a dict of single numbers, named unlike any axis "
                f"and unlike {', '.join(sorted(RESERVED))}."
            )
    return {name: jnp.asarray(value) for name, value in found.items()}
