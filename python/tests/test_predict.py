import json
from pathlib import Path

import pytest

import tokentime

# A step takes 10 ms, 1 ms for each request that decodes, and 0.1 ms for each token of a prompt.
MODEL = Path(__file__).parents[2] / "crates/cli/tests/runs/format-1-model"


def test_a_prediction_is_a_result_that_says_what_it_is(tmp_path):
    server = tokentime.Profile(MODEL)
    assert "64 requests at once" in repr(server) and "64 requests at once" in server.html()
    assert server.model["costs"] == json.loads((MODEL / "model.json").read_text())["costs"]
    result = tokentime.predict(server, input_tokens=100, requests=5, out=tmp_path / "out")
    assert result.summary["latency_ms"]["ttft"]["mean"] == pytest.approx(20)
    assert "PREDICTED" in repr(result) and result.requests["predicted"] == [True] * 5


def test_lists_give_a_sweep_with_the_best_setting(tmp_path):
    table = tokentime.predict(
        MODEL,
        set={"max_num_seqs": [4, 16, 32]},
        concurrency=32,
        input_tokens=1,
        requests=64,
        slo={"tpot": "30ms"},
        out=tmp_path / "out",
    )
    assert table.table["max_num_seqs"] == [4, 16, 32]
    assert table.summary["best_flags"] == "--max-num-seqs 16"


def test_a_profile_chooses_its_own_loads():
    with pytest.raises(tokentime.Error, match="leave out `rate`"):
        tokentime.profile(rate=3)
