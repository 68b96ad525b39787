"""Writing a SELECT in which each shared expression is computed once a row."""

from collections.abc import Mapping

from gateaudit.core.sql.expressions import TRUE, Sql, identifier


def select(
    outputs: Mapping[str, Sql],
    source: object,
    where: Sql = TRUE,
    given: Mapping[Sql | str, Sql] | None = None,
) -> str:
    """Shared expressions become columns of nested selects, each above those that it reads.

    `given` has a column or a constant for each expression, or name of a column, that is known.
    """
    steps = _Steps(given or {})
    if not where.is_always(True):
        condition = steps.text_of(where)
        source = f"(FROM {steps.over(source)} WHERE {condition})"
    lines = [f"{steps.text_of(each)} AS {identifier(name)}" for name, each in outputs.items()]
    return _select(lines, steps.over(source))


def _select(lines: list[str], source: object) -> str:
    return "SELECT\n  " + ",\n  ".join(lines) + f"\nFROM {source}"


class _Steps:
    def __init__(self, given: Mapping[Sql | str, Sql]) -> None:
        self.layers: list[list[str]] = []
        self._names: dict[str, str] = {}
        self._written = {each: (str(stand_in), 0) for each, stand_in in given.items()}
        """Each expression's text, and how many layers must lie below it."""

    def over(self, source: object) -> object:
        """The source, with the steps that it does not have yet."""
        for layer in filter(None, self.layers):
            source = f"({_select(['*', *layer], source)})"
            layer.clear()
        return source

    def text_of(self, expression: Sql) -> str:
        # A policy with many patterns nests deeper than Python could recurse.
        pending = [expression]
        while pending:
            if pending[-1] in self._written:
                pending.pop()
                continue
            inner = [each for each in pending[-1].parts if isinstance(each, Sql)]
            if unwritten := [each for each in inner if each not in self._written]:
                pending += unwritten
            else:
                self._write(pending.pop())
        return self._written[expression][0]

    def _write(self, expression: Sql) -> None:
        parts = [self._written[p] if isinstance(p, Sql) else (str(p), 0) for p in expression.parts]
        text = "".join([text for text, _ in parts])
        depth = max([depth for _, depth in parts], default=0)
        if expression.name in self._written:
            text = self._written[expression.name][0]
        elif expression.is_shared:
            text, depth = self._name_for(text, depth), depth + 1
        self._written[expression] = text, depth

    def _name_for(self, text: str, depth: int) -> str:
        if text not in self._names:
            self._names[text] = f"_step{len(self._names) + 1}"
            if depth == len(self.layers):
                self.layers.append([])
            self.layers[depth].append(f"{text} AS {self._names[text]}")
        return self._names[text]
