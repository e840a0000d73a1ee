"""A KV connector that moves nothing: a decode server waits as long as the transfer would take."""

from dataclasses import dataclass
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
)


@dataclass
class Transfers(KVConnectorMetadata):
    tokens: dict[str, int]


class PacedConnector(KVConnectorBase_V1):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.starting: dict[str, int] = {}

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int, bool]:
        is_remote = (request.kv_transfer_params or {}).get("do_remote_prefill")
        tokens = request.num_prompt_tokens - num_computed_tokens if is_remote else 0
        return tokens, tokens > 0

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        if num_external_tokens:
            request.kv_transfer_params["do_remote_prefill"] = False
            self.starting[request.request_id] = num_external_tokens

    def build_connector_meta(self, scheduler_output: Any) -> Transfers:
        starting, self.starting = self.starting, {}
        return Transfers(starting)

    def request_finished(self, request: Any, block_ids: Any) -> tuple[bool, dict[str, bool] | None]:
        """What a prefill server returns here, the router hands to the decode server."""
        is_prefill = (request.kv_transfer_params or {}).get("do_remote_decode")
        return False, {"do_remote_prefill": True, "do_remote_decode": False} if is_prefill else None

    def start_load_kv(self, *args: Any, **kwargs: Any) -> None:
        pass

    wait_for_layer_load = save_kv_layer = wait_for_save = start_load_kv
