"""Berth decides who runs, when and where on a shared fleet."""

__version__ = "0.1.0"
