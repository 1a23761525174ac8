"""The root of the errors that are the user's or the environment's to mend."""


class BerthError(Exception):
    """Says where, what was found and what to do. Commands print it without a traceback."""


class NotFound(BerthError):
    """The pool has no such workload, queue, node or token."""


class Forbidden(BerthError):
    """The caller is known, and may not do or see this."""
