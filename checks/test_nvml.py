"""NVML is found at run time and its units are converted. The library here is a stand-in."""

import subprocess
from pathlib import Path

import pytest


def test_a_gpu_is_read_through_the_library(measure, simulator, tmp_path, monkeypatch):
    source, library = Path(__file__).with_name("fake_nvml.c"), tmp_path / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    (tmp_path / "libnvidia-ml.so").symlink_to(library)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    summary = measure(f"{simulator} --requests 4 --output-tokens 100 --gpus 0").summary
    gpu = summary["gpu"]
    readings = [gpu[key] for key in ("name", "utilisation", "peak_memory_bytes", "power_w")]
    assert readings == ["Fake", 0.75, 2**30, 250]
    assert gpu["joules_per_output_token"] == pytest.approx(250 * summary["duration_s"] / 400)
