"""How far to trust an answer: what the data say about a pathway and a query, and the verdict that follows."""

USE, USE_WITH_CARE, DO_NOT_USE = "use", "use with care", "do not use"
