"""Entry point for build tools that predate pyproject.toml, which holds the metadata."""

from setuptools import setup

setup()
