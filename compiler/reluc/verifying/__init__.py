"""`verify`: pose the question, bound the error, try a runtime, and give a verdict."""

from reluc.verifying.deciding import verify

__all__ = ["verify"]
