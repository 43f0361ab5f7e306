"""The one exception that users need to catch."""

from numbers import Integral


class ReRouteError(ValueError):
    """A mistake in the input. The message names the thing, what was expected and what was found.

    Examples:
        >>> import sci_reroute as rr
        >>> rr.Between(2, 1)
        Traceback (most recent call last):
        sci_reroute.errors.ReRouteError: Expected Between two finite numbers, the lower first, found (2, 1).
    """


def require_count(value: object, name: str, least: int = 1, most: int = 2**63 - 1) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        limit = f"from {least} to {most:,}" if most < 2**63 - 1 else f"of at least {least}"
        raise ReRouteError(f"Expected {name} to be a whole number {limit}, found {value!r}.")
