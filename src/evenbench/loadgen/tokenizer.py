"""Splits text into tokens as a model does."""

from __future__ import annotations

from evenbench.errors import InputError


class Tokenizer:
    def __init__(self, file: str) -> None:
        import tokenizers

        try:
            self._compiled = tokenizers.Tokenizer.from_file(file).compile()
        except (OSError, ValueError) as error:
            raise InputError(f"{file} is not a readable tokenizer.json ({error}). Give another tokenizer.") from None

    def count(self, text: str) -> int:
        valid = text.encode(errors="replace").decode()
        return len(self._compiled.encode(valid, add_special_tokens=False, padding=None, truncation=None).ids)

    def ids(self, text: str, most: int) -> list[int]:
        """Return a text's token ids, with its special tokens, and at most `most` of them."""
        from tokenizers import Truncation

        valid = text.encode(errors="replace").decode()
        return list(self._compiled.encode(valid, padding=None, truncation=Truncation(max_length=most)).ids)

    def single_tokens(self, words: list[str]) -> list[str]:
        """Keep those that are one token both at the start of a text and after a space."""
        return [word for word in words if self.count(word) == 1 and self.count(f"{word} {word}") == 2]
