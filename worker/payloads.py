"""How values are written to Temporal: as JSON that its UI can show, and compressed only when that would not fit."""

import zlib
from collections.abc import Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import DataConverter

COMPRESS_OVER = 512 * 1024
"""Temporal refuses a payload of 2 MB. A Project with 5,000 Tasks in its queue carries that much into its next run."""
COMPRESSED = b"binary/zlib"


class _Converter(PydanticPayloadConverter):
    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        return [_packed(payload) for payload in super().to_payloads(values)]

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        return super().from_payloads([_unpacked(payload) for payload in payloads], type_hints)


def _packed(payload: Payload) -> Payload:
    if payload.ByteSize() <= COMPRESS_OVER:
        return payload
    return Payload(metadata={"encoding": COMPRESSED}, data=zlib.compress(payload.SerializeToString(), 1))


def _unpacked(payload: Payload) -> Payload:
    compressed = payload.metadata.get("encoding") == COMPRESSED
    return Payload.FromString(zlib.decompress(payload.data)) if compressed else payload


DATA_CONVERTER = DataConverter(payload_converter_class=_Converter)
