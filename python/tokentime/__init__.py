"""Measures how fast an LLM inference server or engine is, and explains the numbers."""

from tokentime import adapters
from tokentime._native import VERSION as __version__
from tokentime._native import Error, Request
from tokentime._options import Options
from tokentime._recorder import Recorder
from tokentime._results import Comparison, Finding, Result, compare, load, load_all, merge
from tokentime._run import Failed, Interrupted, batch_latency, run

__all__ = [
    "Comparison",
    "Error",
    "Failed",
    "Finding",
    "Interrupted",
    "Options",
    "Recorder",
    "Request",
    "Result",
    "__version__",
    "adapters",
    "batch_latency",
    "compare",
    "load",
    "load_all",
    "merge",
    "run",
]
