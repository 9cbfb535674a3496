"""`wandb.errors`. Nothing here raises them, but apps name them in `except` clauses."""


class Error(Exception):
    """The base of W&B's errors. It is never raised here."""


class CommError(Error):
    """W&B's error for a failed request. It is never raised here."""


class AuthenticationError(CommError):
    pass


class UsageError(Error):
    """W&B's error for wrong use. It is never raised here."""


class UnsupportedError(UsageError):
    pass
