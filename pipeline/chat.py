"""Messages to tokens and back. Sampling and training both come through here, so they cannot disagree."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from counterfoil.ledger.canonical import digest, encode
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.extras import require
from counterfoil.ledger.reasoning import CLOSE, OPEN, split_reasoning
from counterfoil.ledger.records import Finish
from counterfoil.pipeline.checkpoints import Checkpoint
from counterfoil.pipeline.sampler import Reply

_TODAY = datetime(2025, 1, 1)
"""What templates are told the date is, so that a prompt is the same on every day."""


def _stop_the_clock(template: str) -> str:
    """Shadow `strftime_now` with a macro, since transformers hands templates no function of ours."""
    if "strftime_now" not in template:
        return template
    fields = {f"%{code}": _TODAY.strftime(f"%{code}") for code in "aAbBdeFHIjmMpSTyYzZ"}
    fields |= {"%-d": str(_TODAY.day), "%-m": str(_TODAY.month)}
    filled = "".join(f"|replace('{field}', '{value}')" for field, value in fields.items())
    return "{% macro strftime_now(form) %}{{ form" + filled + " }}{% endmacro %}{{ '' }}" + template


def served_digest(token_ids: Sequence[int]) -> str:
    """The digest of a prompt's token ids that a reply carries as `served`."""
    return digest(encode(token_ids))


class Prompt(NamedTuple):
    ids: tuple[int, ...]
    served: str
    opened: bool
    """The template has begun a think block, so the model starts inside its reasoning."""

    def reply(self, text: str, *, stopped: bool, completion_tokens: int) -> Reply:
        """What the model wrote after this prompt. `stopped` is false if it ran out of tokens."""
        reasoning, answer, cut_off = split_reasoning(text, opened=self.opened)
        finish: Finish = "reasoning" if cut_off else "stop" if stopped else "length"
        return Reply(answer, reasoning, finish, self.served, len(self.ids), completion_tokens)


class Chat:
    """One model's tokenizer, chat template, stop tokens and context length."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        require("train", "transformers")
        from transformers import AutoConfig, AutoTokenizer

        self._name = checkpoint.name
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)
            config = AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False).get_text_config()
        except (OSError, ValueError) as error:
            raise InvalidInput(f"cannot load the tokenizer or config of {self._name!r}: {error}") from error
        limits = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
        self.context: int | None = next(filter(None, limits), None)
        added = self._tokenizer.added_tokens_decoder
        self._tags = {token.content: id_ for id_, token in added.items() if token.content in (OPEN, CLOSE)}
        self._special = {id_ for id_, token in added.items() if token.special} - set(self._tags.values())

        settings = checkpoint.settings("generation_config.json") or checkpoint.settings("config.json")
        listed = settings.get("eos_token_id")
        ends = [self._tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])]
        ends = [token for token in ends if token is not None]
        ends = [token for token in self._after_answer() if token in self._special or token in ends][:1] + ends
        if not ends:
            raise InvalidInput(f"model {self._name!r} has no token that ends a reply: set its eos_token")
        self.end_of_turn: int = ends[0]
        self.stops: frozenset[int] = frozenset(ends)

    def prompt(self, messages: str, *, thinking: bool) -> Prompt:
        """The tokens that a model reads before it answers a JSON list of chat messages."""
        try:
            turns = msgspec.json.decode(messages, type=list[dict[str, Any]])
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InvalidInput(f"a prompt must be a JSON list of chat messages: {error}") from error
        bos = self._tokenizer.bos_token_id
        if self._tokenizer.chat_template:
            text = self._render(turns, add_generation_prompt=True, enable_thinking=thinking)
            ids = self._encode(text)
        else:
            text = "\n\n".join(str(turn.get("content", "")) for turn in turns)
            adds_bos = self._tokenizer.encode("a")[:1] == [bos]
            ids = [bos] * adds_bos + self._encode(text)
        while ids[:2] == [bos, bos]:
            del ids[0]
        if not ids:
            raise InvalidInput("a prompt is empty: give the model something to read")
        return Prompt(tuple(ids), served_digest(ids), text.rstrip().endswith(OPEN))

    def check_room(self, prompt: Prompt, max_tokens: int) -> None:
        if self.context and len(prompt.ids) + max_tokens > self.context:
            raise InvalidInput(
                f"a prompt of {len(prompt.ids)} tokens and max_tokens={max_tokens} do not fit the "
                f"model's context of {self.context}: shorten the prompt, or lower max_tokens"
            )

    def completion(self, prompt: Prompt, response: str, reasoning: str | None, *, thinking: bool) -> list[int]:
        """The tokens to supervise after `prompt`. Only a recipient that thinks is taught the reasoning."""
        can_think = reasoning is not None or CLOSE in str(self._tokenizer.chat_template)
        if not (prompt.opened or (thinking and can_think)):
            return [*self._literal(response), self.end_of_turn]
        thought = reasoning if thinking and reasoning else ""
        opening, newline = ([], "") if prompt.opened else (self._encode(OPEN), "\n")
        block = opening + self._literal(f"{newline}{thought}\n")
        return [*block, *self._encode(CLOSE), *self._literal(f"\n\n{response}"), self.end_of_turn]

    def text(self, tokens: Sequence[int]) -> str:
        """What the model wrote, with its think tags and without its control tokens."""
        written = [token for token in tokens if token not in self._special and token not in self.stops]
        return str(self._tokenizer.decode(written, clean_up_tokenization_spaces=False))

    def _encode(self, text: str, **options: bool) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False, **options))

    def _literal(self, text: str) -> list[int]:
        """A response that spells out a control token is taught as that spelling."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidInput(f"a target is not valid Unicode, so it has no tokens: {error}") from error
        return self._encode(text, split_special_tokens=True)

    def _render(self, turns: list[dict[str, Any]], **options: bool) -> str:
        from jinja2 import TemplateError

        try:
            template = _stop_the_clock(self._tokenizer.get_chat_template())
            text = self._tokenizer.apply_chat_template(turns, chat_template=template, tokenize=False, **options)
        except (TemplateError, TypeError, ValueError, IndexError) as error:
            raise InvalidInput(f"the chat template of {self._name!r} refuses a prompt: {error}") from error
        return str(text)

    def _after_answer(self) -> list[int]:
        """The tokens with which the template follows an assistant's message."""
        if not self._tokenizer.chat_template:
            return []
        turns = [{"role": "user", "content": "Question"}, {"role": "assistant", "content": "AnswerMark"}]
        _, found, rest = self._render(turns).partition("AnswerMark")
        return self._encode(rest) if found else []
