"""The one error that bad input raises."""


class ShardscopeError(ValueError):
    """Bad input, with a message that names the cause. A layout that does not load is a finding instead."""
