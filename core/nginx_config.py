"""An nginx config as a tree of directives, with its includes in place and each word's position."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import crossplane
from crossplane.errors import NgxParserBaseException

from gateaudit.core.errors import GateauditError
from gateaudit.core.yaml_document import MAX_DEPTH, MAX_VALUES, read_text

COMBINED = (
    '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
    '"$http_referer" "$http_user_agent"'
)
"""The one `log_format` that nginx defines itself."""

Span = tuple[int, int]
Read = Callable[[Path], str]

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.S)
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n"}
_DUMPED_FILE = re.compile(r"^# configuration file (.+):\r?$", re.M)
_INSTALLED = re.compile(r"(?:/usr/local|/opt/homebrew|/opt|/usr)?(?:/etc)?/(?:nginx|openresty)/")

# The parser knows only the older of the directives that hold Lua.
crossplane.lexer.register_external_lexer(
    [f"{each}_by_lua_block" for each in ("server_rewrite", "exit_worker", "ssl_client_hello")],
    crossplane.LuaBlockPlugin().lex,
)


@dataclass(frozen=True, eq=False)
class Directive:
    name: str
    args: tuple[str, ...]
    file: Path
    line: int
    spans: tuple[Span, ...]
    """Of the name and each argument in the file's text, and then of its `;` or `{`."""
    block: tuple["Directive", ...] = ()

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class LogFormat:
    name: str
    template: str
    escape: str = "default"


@dataclass
class NginxConfig:
    """A whole config, a site's file or a fragment. No directive is checked against its context."""

    directives: tuple[Directive, ...] = ()
    missing: list[Directive] = field(default_factory=list)
    """The includes that could not be read."""
    files: list[Path] = field(default_factory=list)

    def log_formats(self) -> list[LogFormat]:
        """Those of HTTP. `combined` is not among them."""
        found = []
        for each in walk(self.directives):
            if each.name == "log_format" and each.args[1:]:
                name, *parts = each.args
                has_escape = parts[0].startswith("escape=")
                escape = parts.pop(0).partition("=")[2] if has_escape else "default"
                found.append(LogFormat(name, "".join(parts), escape))
        return found


def walk(directives: Iterable[Directive]) -> Iterator[Directive]:
    """Every directive at any depth, but none of TCP or mail, and no entry of a `map`."""
    for each in directives:
        yield each
        if each.name not in ("stream", "mail", "map", "geo", "types", "split_clients"):
            yield from walk(each.block)


def parse_nginx(text: str, name: str, error: type[GateauditError]) -> NginxConfig:
    """Reads no file, so every include is missing."""
    reader = _Reader(Path(name), error, None, searches=False)
    return replace(reader.config, directives=reader.parse(_Part(Path(name), text), 0))


def read_nginx(
    paths: Sequence[Path],
    error: type[GateauditError],
    read: Read | None = None,
    *,
    searches: bool = True,
) -> NginxConfig:
    """A config or the output of `nginx -T`, and then any further files that it does not include.

    Without `searches`, no folder is looked into, so an include outside such output is missing.
    """
    reader = _Reader(paths[0], error, read or (lambda path: read_text(path, error)), searches)
    directives: list[Directive] = []
    for path in paths:
        if not any(path.resolve() == each.resolve() for each in reader.config.files):
            directives += reader.parse(reader.first_part(path), 0)
    return replace(reader.config, directives=tuple(directives))


class _Part(NamedTuple):
    """A file, or what `nginx -T` printed of one."""

    file: Path
    text: str
    start: int = 0
    end: int | None = None


class _Word(NamedTuple):
    value: str
    line: int
    span: Span
    is_mark: bool


def _words(part: _Part) -> Iterator[_Word]:
    """The parser's tokens, each found again in the text, since it does not say where they are."""
    text, at, line, counted = part.text, part.start, 1, 0
    lines_before = "\n" * text.count("\n", 0, at)
    for token, _, quoted in crossplane.lex_string(lines_before + text[at : part.end]):
        while text[at : at + 1].isspace():
            at += 1
        if quoted and (found := _QUOTED.match(text, at)):
            end, raw = found.end(), found[0][1:-1]
        elif quoted:
            # A block of Lua. The parser drops its braces, and adds a semicolon.
            end, raw = at + len(token) + 2, token
        elif token.startswith("#"):
            end, raw = text.find("\n", at) % (len(text) + 1), token
        elif text.startswith(token, at) or token == ";":
            end, raw = at + len(token) * text.startswith(token, at), token
        else:
            raise NgxParserBaseException("this cannot be split into words", part.file, line)
        line, counted = line + text.count("\n", counted, at), at
        if quoted or not token.startswith("#"):
            value = re.sub(r"\\([\"'\\trn])", lambda each: _ESCAPES.get(each[1], each[1]), raw)
            yield _Word(value, line, (at, end), not quoted and token in ("{", "}", ";"))
        at = end


class _Reader:
    def __init__(
        self, main: Path, error: type[GateauditError], read: Read | None, searches: bool
    ) -> None:
        self.config, self._main, self._error, self._read = NginxConfig(), main, error, read
        self._searches = searches
        self._dumped: dict[Path, _Part] = {}
        self._budget = iter(range(MAX_VALUES))

    def first_part(self, path: Path) -> _Part:
        whole = self._part(path)
        marks = list(_DUMPED_FILE.finditer(whole.text))
        for mark, after in zip(marks, [*marks[1:], None], strict=False):
            self._dumped[Path(mark[1])] = whole._replace(
                start=mark.start(), end=after.start() if after else None
            )
        return self._dumped[Path(marks[0][1])] if marks else whole

    def _part(self, path: Path) -> _Part:
        assert self._read
        self.config.files += [path] * (path not in self.config.files)
        return _Part(path, self._read(path))

    def parse(self, part: _Part, depth: int) -> tuple[Directive, ...]:
        try:
            return tuple(self._block(_words(part), part.file, depth))
        except NgxParserBaseException as failure:
            raise self._problem(part.file, failure.lineno, failure.strerror) from None

    def _problem(self, file: Path, line: int, reason: str) -> GateauditError:
        return self._error(f"{file}:{line}: not a valid nginx config: {reason}")

    def _block(self, words: Iterator[_Word], file: Path, depth: int) -> Iterator[Directive]:
        own: list[_Word] = []
        for word in words:
            if depth > MAX_DEPTH or next(self._budget, None) is None:
                limits = f"the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} words"
                raise self._error(f"{file}:{word.line}: blocks and includes go past {limits}")
            if not word.is_mark:
                own.append(word)
                continue
            if word.value == "}":
                break
            if not own:
                raise self._problem(file, word.line, f'unexpected "{word.value}"')
            name, *args = (each.value for each in own)
            block = tuple(self._block(words, file, depth + 1)) if word.value == "{" else ()
            spans = tuple(each.span for each in (*own, word))
            directive, own = Directive(name, tuple(args), file, own[0].line, spans, block), []
            if name == "include" and len(args) == 1:
                for part in self._included(directive):
                    yield from self.parse(part, depth + 1)
            else:
                yield directive
        if own:
            raise self._problem(file, own[0].line, 'this does not end in ";"')

    def _included(self, include: Directive) -> list[_Part]:
        pattern = Path(include.args[0])
        if self._dumped:
            whole = next(iter(self._dumped)).parent / pattern
            return [part for path, part in self._dumped.items() if path.match(str(whole))]
        places = list(self._places(pattern)) if self._searches else []
        for folder, rest in places:
            names = sorted(glob.glob(rest, root_dir=folder))  # noqa: PTH207  It skips dot files.
            if files := [folder / each for each in names if not (folder / each).is_dir()]:
                try:
                    return [self._part(Path(os.path.normpath(each))) for each in files]
                except self._error:
                    break
        else:
            is_empty = any((folder / rest).parent.is_dir() for folder, rest in places)
            if is_empty and glob.has_magic(pattern.name):
                return []
        self.config.missing.append(include)
        return []

    def _places(self, pattern: Path) -> Iterator[tuple[Path, str]]:
        """Where an include may be. A config is often a copy, far from where nginx reads it."""
        folder = self._main.parent
        is_site = folder.resolve().name in ("conf.d", "sites-available", "sites-enabled", "http.d")
        roots = [folder, *[folder / ".."] * is_site]
        if not pattern.is_absolute():
            yield from ((each, str(pattern)) for each in roots)
            return
        installed = _INSTALLED.match(str(pattern))
        if installed and not self._main.resolve().is_relative_to(Path(installed[0]).resolve()):
            # This machine's own nginx has nothing to do with a config from elsewhere.
            as_written = []
        else:
            as_written = [(Path(pattern.anchor), str(pattern.relative_to(pattern.anchor)))]
        is_in_place = pattern.is_relative_to(roots[-1].resolve())
        yield from as_written if is_in_place else ()
        endings = range(1, len(pattern.parts) - glob.has_magic(pattern.name))
        for start in () if is_in_place else endings:
            ending = Path(*pattern.parts[start:])
            # A site's file may bear the name of a file that it includes from another folder.
            yield from ((e, str(ending)) for e in roots if e / ending != self._main)
        yield from () if is_in_place else as_written
