"""Importing this makes Swath say so, at a terminal, when a first run stops to compile its kernels."""

import logging
import sys
from functools import cache

from numba.core import event


@cache
def _say_once() -> None:
    if sys.stderr and sys.stderr.isatty():
        logging.getLogger(__name__).info("Compiling for this machine. That takes up to a minute, only once.")


class _Listener(event.Listener):
    def on_start(self, compiling: event.Event) -> None:
        if compiling.data["dispatcher"].py_func.__module__.startswith("edge."):
            _say_once()

    def on_end(self, compiling: event.Event) -> None:
        pass


event.register("numba:compile", _Listener())
