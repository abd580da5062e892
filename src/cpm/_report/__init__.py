"""A result as one page that can be sent on."""

from cpm._report._report import report

__all__ = ["report"]
