"""A cursor over the tokens of a language with nested brackets, and the limit on their nesting."""

import re

#: Reading recurses once for each level, and no tool writes a tenth of this.
MAX_DEPTH = 100
#: Text in double quotes. One that is never closed runs to the end, so that it is scanned once.
QUOTED = r'"(?:[^"\\]++|\\.)*+"?'


def check_depth(depth: int) -> None:
    """Refuse a file that is nested too deeply."""
    if depth > MAX_DEPTH:
        raise ValueError(f"It is nested more than {MAX_DEPTH} levels deep. Flatten its groups.")


class Tokens:
    """The matches of a pattern's first group. Spaces and its other matches are skipped.

    The attribute `next` is the token that comes next, or "" at the end.
    """

    def __init__(self, text: str, pattern: re.Pattern, language: str):
        self.text, self.pattern, self.language = text, pattern, language
        self.start = self.end = 0
        self.next = ""
        self.take()

    def take(self) -> str:
        """Return the next token, and move past it."""
        taken = self.next
        while (match := self.pattern.search(self.text, self.end)) and not match[1]:
            self.end = match.end()
        self.next = match[1] if match else ""
        self.start, self.end = match.span() if match else (len(self.text), len(self.text))
        return taken

    def skip(self, *tokens: str) -> bool:
        """Move past the next token if it is one of these, in any case, and return whether it is."""
        return self.next.lower() in tokens and bool(self.take())

    def expect(self, token: str) -> None:
        """Move past a token that must come next."""
        if not self.skip(token):
            raise self.error(repr(token))

    def take_quoted(self) -> str:
        """Return the text within the quotes of the next token."""
        if not re.fullmatch(QUOTED.removesuffix("?"), self.next, re.DOTALL):
            raise self.error("a closing quote")
        escapes = {'\\"': '"', "\\\n": ""}
        return re.sub(r"(?s)\\.", lambda m: escapes.get(m[0], m[0]), self.take()[1:-1])

    def error(self, expected: str) -> ValueError:
        """Return the error for a next token that the grammar does not allow."""
        found = repr(self.next[:40]) if self.next else "the end of the file"
        line = self.text.count("\n", 0, self.start) + 1
        return ValueError(
            f"Line {line} is not valid {self.language}. Expected {expected}, but found {found}. "
            "Check the brackets, and put names with spaces or punctuation in double quotes."
        )
