"""Sennit: collective communication, and a backend for torch.distributed.

Importing this package never imports torch. torch finds the backend through an entry point.
"""

from importlib.metadata import version

from sennit.errors import Error

__all__ = ["Error", "__version__"]
__version__ = version("sennit")
