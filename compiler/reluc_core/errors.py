"""What reluc raises. A refusal's message gives the value, the rule and the way out."""


class RelucError(Exception):
    """Input that reluc refuses."""


class CheckFailed(RelucError):
    """An export did not compute what it should, so it was not written."""


class CompilerBug(Exception):
    """reluc broke one of its own rules; no input should be able to cause this."""
