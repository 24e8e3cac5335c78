"""The release number. It is in the source, so that a checkout knows it without being installed again."""

__version__ = "0.3.0"
