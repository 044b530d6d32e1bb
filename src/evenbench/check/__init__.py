"""The same-work check: decide whether two contenders computed the same thing, and say why not."""
