"""Model files, which hold arrays and JSON, so that loading one runs no code from it."""

from sklearn_grf.storage._files import load, save

__all__ = ["load", "save"]
