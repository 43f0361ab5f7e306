"""The one exception that users need to catch."""


class ReRouteError(ValueError):
    """A mistake in the input. The message names the thing, what was expected and what was found."""
