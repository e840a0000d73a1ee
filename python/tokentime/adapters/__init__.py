"""Times engines in this process. An engine's own package is imported only when it is used."""

from tokentime.adapters._engine import Engine, Prompt, Submit
from tokentime.adapters._flexflow import FlexFlow
from tokentime.adapters._tensorrt_llm import TensorRtLlm
from tokentime.adapters._transformers import Transformers
from tokentime.adapters._vllm import Vllm

__all__ = ["Engine", "FlexFlow", "Prompt", "Submit", "TensorRtLlm", "Transformers", "Vllm"]
