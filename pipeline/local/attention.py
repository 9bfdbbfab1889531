"""Running a transformers model over tokens of many sequences, packed into one row with no padding.

Attention is the only layer that relates one token to another. This module supplies it: every token's
key and value live in a numbered slot, and each query is told which slots came before it.
"""

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AttentionInterface

from counterfoil.pipeline.local.loading import PROBE, probe_logits, rotates_by_batch

Slots = NDArray[np.int64]
_NAME = "counterfoil_packed"
_UNSUPPORTED = ("softcap", "s_aux", "position_bias", "indices")


class Span(NamedTuple):
    """The last few tokens of a sequence, to be read now. `path` has the slots of the whole sequence."""

    tokens: Sequence[int]
    path: Slots


class _Group:
    """Spans with much in common, whose keys are fetched once for all of them."""

    def __init__(self, spans: Sequence[Span], first_row: int) -> None:
        self.keys, columns = np.unique(np.concatenate([span.path for span in spans]), return_inverse=True)
        self.rows = first_row + np.arange(sum(len(span.tokens) for span in spans))
        # How far each key lies behind each query; negative where the query must not see it.
        self.distance = np.full((len(self.rows), len(self.keys)), -1, np.int32)
        row = column = 0
        for tokens, path in spans:
            positions = np.arange(len(path), dtype=np.int32)
            behind = positions[-len(tokens) :, None] - positions
            self.distance[row : row + len(tokens), columns[column : column + len(path)]] = behind
            row, column = row + len(tokens), column + len(path)


class _Batch:
    """Groups of similar size, padded for one call of the attention kernel."""

    def __init__(self, groups: Sequence[_Group], device: torch.device) -> None:
        height, width = (max(group.distance.shape[axis] for group in groups) for axis in (0, 1))
        rows, keys = np.empty((len(groups), height), np.int64), np.empty((len(groups), width), np.int64)
        distance = np.full((len(groups), height, width), -1, np.int32)
        real = np.zeros(rows.shape, bool)
        for at, group in enumerate(groups):
            queries, seen = group.distance.shape
            # Padding repeats real slots, because an unwritten one could hold a NaN that no mask hides.
            rows[at], keys[at] = np.resize(group.rows, height), np.resize(group.keys, width)
            distance[at, :queries, :seen] = group.distance
            distance[at, queries:, 0] = 0
            real[at, :queries] = True
        self._rows, self._keys, self._distance, self._real, self._targets = (
            torch.from_numpy(array).to(device)
            for array in (rows.ravel(), keys.ravel(), distance, np.flatnonzero(real), rows[real])
        )
        self._masks: dict[tuple[int | None, int], torch.Tensor] = {}

    def attend(
        self,
        queries: torch.Tensor,
        memory: Sequence[torch.Tensor],
        output: torch.Tensor,
        scale: float | None,
        window: int | None,
    ) -> None:
        count, height, width = self._distance.shape
        keys, values = (
            stored.index_select(0, self._keys).unflatten(0, (count, width)).transpose(1, 2) for stored in memory
        )
        # Heads that share their keys are folded into extra queries, so that no key is copied for each.
        heads = keys.shape[1]
        fold = queries.shape[1] // heads
        folded = queries.index_select(0, self._rows).view(count, height, heads, fold, -1).transpose(1, 2)
        if (window, fold) not in self._masks:
            hidden = (self._distance < 0) | (self._distance >= window if window else False)
            mask = queries.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
            self._masks[window, fold] = mask.repeat_interleave(fold, dim=1)[:, None]
        mixed = torch.nn.functional.scaled_dot_product_attention(
            folded.flatten(2, 3), keys, values, attn_mask=self._masks[window, fold], scale=scale
        )
        unfolded = mixed.unflatten(2, (height, fold)).transpose(1, 2).reshape(-1, *output.shape[1:])
        output.index_copy_(0, self._targets, unfolded.index_select(0, self._real))


def _batches(groups: Sequence[_Group], device: torch.device) -> Iterator[_Batch]:
    most_keys = 2**16 if device.type == "cuda" else 2**11
    members: list[_Group] = []
    width = 0
    for group in sorted(groups, key=lambda group: group.distance.shape):
        height, seen = group.distance.shape
        keys = (len(members) + 1) * max(width, seen)
        if members and (keys > most_keys or keys * height > 32 * most_keys):
            yield _Batch(members, device)
            members, width = [], 0
        members.append(group)
        width = max(width, seen)
    yield _Batch(members, device)


class PackedModel:
    """A model that has been switched to packed attention, with room for `slots` tokens."""

    def __init__(self, model: Any, slots: int) -> None:
        self._model = model
        self.slots = slots
        self.windowed = False
        self._memory: list[list[torch.Tensor]] = []
        self._layer = 0
        self._written = torch.empty(0)
        self._batches: list[_Batch] = []

    @property
    def slot_bytes(self) -> int:
        return sum(stored[0].nbytes for layer in self._memory for stored in layer)

    @torch.inference_mode()
    def read(self, groups: Sequence[Sequence[Span]], wanted: Sequence[int]) -> torch.Tensor:
        """Store the spans' keys and values. Return logits for the slots in `wanted`, which are among them."""
        device = self._model.device
        spans = [span for group in groups for span in group]
        tokens = [token for span in spans for token in span.tokens]
        positions = [at for new, path in spans for at in range(len(path) - len(new), len(path))]
        written = [slot for new, path in spans for slot in path[-len(new) :].tolist()]
        row_of = {slot: row for row, slot in enumerate(written)}
        planned: list[_Group] = []
        for group in groups:
            planned.append(_Group(group, planned[-1].rows[-1] + 1 if planned else 0))
        self._batches = list(_batches(planned, device))
        self._written, self._layer = torch.tensor(written, device=device), 0
        running = _running.set(self)
        try:
            logits: torch.Tensor = self._model(
                input_ids=torch.tensor([tokens], device=device),
                position_ids=torch.tensor([positions], device=device),
                logits_to_keep=torch.tensor([row_of[slot] for slot in wanted] or [0], device=device),
                use_cache=False,
            ).logits
        finally:
            _running.reset(running)
        return logits[0, : len(wanted)]

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: dict[str, Any]
    ) -> torch.Tensor:
        if any(options.get(name) is not None for name in _UNSUPPORTED):
            raise NotImplementedError("this model's attention is more than a masked softmax")
        queries, *fresh = (states[0].transpose(0, 1) for states in (query, key, value))
        if self._layer == len(self._memory):
            self._memory.append([states.new_empty(self.slots, *states.shape[1:]) for states in fresh])
        memory = self._memory[self._layer]
        self._layer += 1
        for stored, states in zip(memory, fresh, strict=True):
            stored.index_copy_(0, self._written, states)
        window = options.get("sliding_window")
        self.windowed |= window is not None
        output = queries.new_empty(*queries.shape[:2], value.shape[-1])
        for batch in self._batches:
            batch.attend(queries, memory, output, options.get("scaling"), window)
        return output[None]


_running: ContextVar[PackedModel] = ContextVar("running")


def _attention(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any = None, **options: Any
) -> tuple[torch.Tensor, None]:
    if attention_mask is not None:
        raise NotImplementedError("this model builds a mask of its own")
    return _running.get().attend(query, key, value, options), None


AttentionInterface.register(_NAME, _attention)


def pack(model: Any, budget: int) -> PackedModel | None:
    """Switch a model to packed attention within `budget` bytes, or leave it alone if that would change it."""
    config = model.config.get_text_config()
    layers = set(getattr(config, "layer_types", None) or ())
    if not model.is_backend_compatible() or layers - {"full_attention", "sliding_attention"} or rotates_by_batch(model):
        return None
    expected, usual = probe_logits(model), model.config._attn_implementation
    model.set_attn_implementation(_NAME)
    size = len(PROBE)
    trial = PackedModel(model, 2 * size)
    try:
        # The probe is read in two parts, around another sequence that must leave no trace in it.
        trial.read([[Span(PROBE[:-1], np.arange(size - 1))]], [])
        spans = [Span(PROBE[::-1], size + np.arange(size)), Span(PROBE[-1:], np.arange(size))]
        found = trial.read([spans], [size - 1])[0].float()
        tolerance = 1e-3 if model.dtype == torch.float32 else 0.2
        agrees = bool((found - expected).norm() <= tolerance * expected.norm())
    except (RuntimeError, TypeError, ValueError):
        agrees = False
    slides = "sliding_attention" in layers if layers else bool(getattr(config, "sliding_window", None))
    if agrees and trial.slot_bytes and trial.windowed == slides:
        return PackedModel(model, budget // trial.slot_bytes)
    model.set_attn_implementation(usual)
    return None
