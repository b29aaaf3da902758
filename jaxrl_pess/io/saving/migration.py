"""Turn the JSON of a file that names classes into records. All files of format 1 do, and the first of format 2.

The names here are those in the files. They stay as they are, whatever the classes are called now.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_pess.estimators.features import fourier_draws
from jaxrl_pess.io.saving.form import Record

# Classes that became one record with the same fields, but for those in `_FIELDS`.
_TAGS = {
    "Policy": "table",
    "Mixture": "mixture",
    "Guarded": "guarded",
    "Support": "box",
    "HabitTree": "tree",
    "Elliptical": "elliptical",
    "RBF": "rbf",
    "Matern": "matern",
    "LinearKernel": "dot-product",
    "PolynomialKernel": "polynomial",
    "DeltaKernel": "delta",
    "SameAction": "same-action",
    "StateFeatures": "standardised",
    "PolynomialFeatures": "monomials",
    "TileFeatures": "tiles",
    "NetworkFeatures": "network",
    "Linear": "linear-regression",
    "_Nystrom": "linear-regression",
    "_NormalisedNystrom": "landmark-regression",
    "_Exact": "kernel-regression",
}
_FIELDS = {"feature": "split_on", "chances": "probabilities", "on_states": "kernel"}


def names_classes(policy: Record) -> bool:
    return "class" in policy or "own" in policy


def migrate(node: object) -> Any:
    match node:
        case list():
            return [migrate(item) for item in node]
        case {"key": data, "generator": generator}:
            return {"type": "key", "data": data, "generator": generator}
        case {"own": index, "leaves": leaves}:
            return {"type": "own-function", "index": index, "leaves": migrate(leaves)}
        case {"class": name, "fields": fields}:
            return _record(name, {_FIELDS.get(field) or field: migrate(value) for field, value in fields.items()})
    return node


def _record(name: str, fields: Record) -> Record:
    """Return the record of a class. One that has none gives its fields to the class that holds it."""
    match name:
        case "FittedPolicy":
            return _fitted(fields)
        case "Factored":
            return _regression(fields)
        case "NodePolicy":
            rule, shared = fields["rule"], _only(fields, "horizon", "covered", "ok")
            if "lattice" in rule:
                return {"type": "grid", "axes": fields["nodes"]["axes"], **_only(rule, "probabilities"), **shared}
            return {"type": "rollouts", "nodes": fields["nodes"]["states"], **rule, **shared}
        case "PEVI" | "PaperPEVI":
            return {"type": "pevi" if name == "PEVI" else "pevi-paper", "penalty": fields["penalty"]}
        case "PlugIn":
            return {"type": "plug-in"}
        case "_OfState" | "_OfPair":
            tag = "state-landmarks" if name == "_OfState" else "pair-landmarks"
            return {"type": tag, "features": fields["inner"], **fields["landmarks"]}
        case "FourierFeatures":
            return {"type": "fourier", **fields, "draws": _fourier_draws(fields)}
        case "_Factor":
            return {"type": "inverse-factor", "whitener": fields["for_widths"]}
    return {"type": _TAGS[name], **fields} if name in _TAGS else fields


def _fitted(fields: Record) -> Record:
    task, steps = fields["task"], fields["rules"]
    added_in_format_2 = {name: steps.get(name) for name in ("origin", "magnitude", "reward_origin", "support")}
    return {
        "type": "fitted",
        "regression": fields["factored"],
        "rule": fields["method"],
        "known_rewards": None if steps.get("reward_origin") is None else task["reward_function"],
        **_only(fields, "dimension", "ok"),
        **_only(task, "horizon", "num_actions", "stationary", "bounded", "reward_range", "discount"),
        **_only(steps, "anchor", "low", "high"),
        **steps["regression"],
        **added_in_format_2,
    }


def _regression(fields: Record) -> Record:
    estimator, factors, shared = fields["estimator"], fields["factors"], _only(fields, "ridge", "num_actions")
    if estimator["type"] == "own-function":
        return {"type": "own-regression", **fields}
    if estimator["type"] != "kernel-regression":
        return {**estimator, "factor": factors, **shared}
    return {
        **_only(estimator, "type", "features", "kernel"),
        **_only(factors, "points", "whitener", "is_definite"),
        "weights": factors["weight"],
        "group_ridge": factors["ridge"],
        **shared,
    }


def _fourier_draws(fields: Record) -> np.ndarray | None:
    """Draw the features from their key, in the precision that they were fitted in. A mixture has many keys."""
    key, centre = fields["key"], fields["centre"]
    if not np.ndim(centre):
        return None
    words, generator = (key["data"], key["generator"]) if isinstance(key, dict) else (key, None)
    with jax.enable_x64(centre.dtype == np.float64):
        draw = jnp.vectorize(lambda key: fourier_draws(key, centre.shape[-1], fields["count"]), signature="()->(d,n)")
        return np.asarray(draw(jax.random.wrap_key_data(words, impl=generator)))


def _only(fields: Record, *names: str) -> Record:
    return {name: fields[name] for name in names}
