"""Measures how fast an LLM inference server or engine is, and explains the numbers."""

from tokentime import _program as _program
from tokentime import adapters
from tokentime._ab import AbResult, ab
from tokentime._measuring import Failed, Interrupted
from tokentime._native import VERSION as __version__
from tokentime._native import Error, Request
from tokentime._options import Options
from tokentime._predict import Profile, predict, profile
from tokentime._recorder import Recorder
from tokentime._reports import Finding
from tokentime._results import Comparison, Result, compare, load, load_all, merge
from tokentime._run import batch_latency, run
from tokentime._sweep import SweepResult, load_sweep, sweep, tune

__all__ = [
    "AbResult",
    "Comparison",
    "Error",
    "Failed",
    "Finding",
    "Interrupted",
    "Options",
    "Profile",
    "Recorder",
    "Request",
    "Result",
    "SweepResult",
    "__version__",
    "ab",
    "adapters",
    "batch_latency",
    "compare",
    "load",
    "load_all",
    "load_sweep",
    "merge",
    "predict",
    "profile",
    "run",
    "sweep",
    "tune",
]
