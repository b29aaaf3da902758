"""Grouped sums: the step that turns logged rows into counts."""

from jaxtyping import Array, Float, Integer

from jaxrl_pess._backend.scatter import scatter, scatter_two


def sum_by(group: Integer[Array, "*rows"], value: Float[Array, "*rows"], size: int) -> Float[Array, " groups"]:
    """Return Σ value for each of `size` groups. Groups must lie in [0, size).

    Examples:
        >>> sum_by(jnp.array([0, 2, 0]), jnp.array([1.0, 2.0, 4.0]), size=3).tolist()
        [5.0, 0.0, 2.0]
    """
    return scatter(group, value, size)


def tally(
    group: Integer[Array, "*rows"], weight: Float[Array, "*rows"], value: Float[Array, "*rows"], size: int
) -> tuple[Float[Array, " groups"], Float[Array, " groups"]]:
    """Return Σ weight and Σ weight·value for each of `size` groups. Groups must lie in [0, size).

    Examples:
        >>> count, total = tally(jnp.array([0, 2, 0]), jnp.ones(3), jnp.array([1.0, 2.0, 4.0]), size=3)
        >>> count.tolist(), total.tolist()
        ([2.0, 0.0, 1.0], [5.0, 0.0, 2.0])
    """
    return scatter_two(group, weight, weight * value, size)


def least_by(group: Integer[Array, "*rows"], value: Float[Array, "*rows"], size: int) -> Float[Array, " groups"]:
    """Return the least value in each of `size` groups, or inf if there is none."""
    return scatter(group, value, size, least=True)
