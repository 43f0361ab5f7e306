"""The calls that users make. They put the layers below together."""
