"""The keywords of `run`, and how their values go to the Rust core."""

import json
import os
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypedDict

StrPath = str | os.PathLike[str]
Time = str | float | timedelta
"""Such as "30s" or "200ms"; a number is seconds."""
Lengths = int | str
Share = float | str
Slos = Mapping[str, str | timedelta] | Sequence[str] | str
Keywords = list[tuple[str, list[str]]]
"""Each setting's name, with its values as text. A switch that is on has none."""


class Options(TypedDict, total=False):
    """The flags of `tokentime run`, with `_` for `-`. Its `--help` describes each."""

    model: str | Sequence[str]
    random_targets: bool
    api: str
    config: StrPath
    out: StrPath
    save_text: bool
    check_answers: bool
    questions: StrPath
    classes: Mapping[str, "Options"]
    swept_class: str
    progress: bool
    label: Mapping[str, str] | Sequence[str] | str

    concurrency: int
    rate: float
    arrival: str
    burstiness: float
    exact_rate: bool
    arrival_cycle: int
    batch: int
    ramp: Time
    ramp_over_requests: str
    ramp_from: float
    trace: StrPath
    trace_speed: float
    trace_window: str
    trace_time_column: str
    trace_input_column: str
    trace_output_column: str
    trace_time_unit: str
    trace_block_size: int
    cancel: Share
    cancel_after: Time
    requests: int
    duration: Time
    grace: Time
    warmup: int | str | timedelta
    timeout: Time
    seed: int
    fresh_text: bool
    skip: int
    workers: int

    input_tokens: Lengths
    output_tokens: Lengths
    preset: str
    lengths_from: StrPath
    corpus: StrPath
    include_start_token: bool
    include_template: bool
    prefix_tokens: int
    prefix_pool: int
    prefix_hits: Share
    system: str
    turns: int
    replay: bool
    max_think_time: Time
    start_part_way: bool
    session_header: str
    think_time: Time
    images: int
    min_images: int
    image_size: str
    image: StrPath | Sequence[StrPath]
    media_position: str
    inputs_per_request: int
    query_tokens: int
    chat_template: StrPath
    chat_template_kwargs: Mapping[str, Any] | str
    token_ids: bool
    no_ignore_eos: bool
    dataset: StrPath
    dataset_part: str
    prompt_column: str
    prompt_format: str
    media_folder: StrPath
    media_column: str | Sequence[str]
    output_column: str
    filter: Mapping[str, str] | Sequence[str] | str
    audio_length: str
    prompts_only: bool
    no_repeat: bool
    no_shuffle: bool
    min_tokens: int
    max_input_tokens: int
    max_total_tokens: int
    tokenizer: StrPath

    api_key: str
    header: Mapping[str, str] | Sequence[str] | str
    request_id_prefix: str
    extra_body: Mapping[str, Any] | str
    temperature: float
    top_p: float
    top_k: int
    no_stream: bool
    limit_field: str
    http2: bool
    ca_cert: StrPath
    insecure: bool
    wait: Time

    metrics_url: str | Sequence[str]
    no_metrics: bool
    perf_metrics: bool
    server_profiler: bool
    dcgm_url: str
    gpus: Sequence[int]

    shard: str
    start_at: str | float | datetime

    slo: Slos
    price_per_hour: float
    engine: Mapping[str, str | int]


def measuring_keywords(own: Mapping[str, Any], options: Mapping[str, Any]) -> Keywords:
    """`own` are a function's named parameters, and `options` what the user gave as `Options`."""
    _check_names(options)
    given = {**own, **options}
    given["no_progress"] = not given.pop("progress", False)
    return keywords(given)


def keywords(options: Mapping[str, Any]) -> Keywords:
    """`None`, `False` and an empty list leave a setting out."""
    given: Keywords = []
    for name, value in options.items():
        if name == "classes" and value:
            given.append(("class", _class_texts(value)))
        elif value is True:
            given.append((name, []))
        elif texts := _texts(name, value):
            given.append((name, texts))
    return given


def _class_texts(classes: Mapping[str, Mapping[str, Any]]) -> list[str]:
    return [
        f"{name}.{key}={text}"
        for name, options in classes.items()
        for key, texts in keywords(options)
        for text in texts or ["true"]
    ]


def urls(target: str | Sequence[str] | None) -> list[str]:
    if target is None:
        return []
    if isinstance(target, Sequence):
        return [target] if isinstance(target, str) else list(target)
    kind = type(target).__name__
    raise TypeError(f"cannot measure a {kind}; give a URL, or wrap it in one of tokentime.adapters")


def _check_names(options: Mapping[str, Any]) -> None:
    for name in options.keys() - Options.__optional_keys__:
        from difflib import get_close_matches

        near = get_close_matches(name, Options.__optional_keys__, 1)
        advice = f"did you mean {near[0]!r}?" if near else "see tokentime.Options"
        raise TypeError(f"there is no option {name!r}; {advice}")


def _texts(name: str, value: Any) -> list[str]:
    if value is None or value is False:
        return []
    if isinstance(value, Mapping) and name in ("extra_body", "chat_template_kwargs"):
        return [json.dumps(dict(value))]
    if isinstance(value, Mapping):
        return [f"{key}={_text(item)}" for key, item in value.items()]
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_text(item) for item in value]
    return [_text(value)]


def _text(value: Any) -> str:
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    if isinstance(value, datetime):
        return str(value.timestamp())
    return str(os.fspath(value) if isinstance(value, os.PathLike) else value)
