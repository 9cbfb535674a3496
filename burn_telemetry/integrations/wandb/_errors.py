"""`wandb.errors`. Nothing here raises them, but apps name them in `except` clauses."""


class Error(Exception):
    pass


class CommError(Error):
    pass


class AuthenticationError(CommError):
    pass


class UsageError(Error):
    pass


class UnsupportedError(UsageError):
    pass
