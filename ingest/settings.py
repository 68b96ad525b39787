"""Deciding how each log is read: as the command says, or else as it was read before."""

from dataclasses import replace
from functools import lru_cache

from gateaudit.core.times import zone_named
from gateaudit.ingest.formats.custom import candidate_formats, is_built_in
from gateaudit.ingest.formats.definition import Definition, built_in, named
from gateaudit.ingest.inputs.files import names_before_rotation
from gateaudit.store.hashing import hash_of
from gateaudit.store.manifest import Manifest, Source
from gateaudit.store.plan import DETECT, Reading, ReadOptions


class ReadSettings:
    """Plain data, so that it can be sent to workers."""

    def __init__(self, manifest: Manifest, given: ReadOptions) -> None:
        zone_named(given.timezone)
        given = replace(given, log_format=_remembered(manifest, given.log_format))
        self._given, self._own_formats = given, dict(manifest.formats)
        self._of_a_new_log = given.over(Reading())
        self._captures = [set(each) for each in manifest.captures]
        self.capture = len(manifest.captures) - 1
        """The version of the plan that new rows are read under."""
        sources = [each for each in manifest.sources.values() if each.head]
        self._by_opening = {each.opening: each.reading for each in sources}
        self._by_path = {each.path: each.reading for each in sources if each.stamp}

    def reading_of(self, path: str, opening: str) -> Reading:
        """A log is known by its first line, or else by its path before or after rotation."""
        paths = (path, *names_before_rotation(path)) if self._by_path else ()
        remembered = self._by_opening.get(opening), *map(self._by_path.get, paths)
        found = next(filter(None, remembered), None)
        return self._given.over(found) if found else self._of_a_new_log

    def formats(self, reading: Reading) -> list[Definition]:
        if own := self._own_formats.get(reading.log_format or ""):
            return list(map(Definition.model_validate_json, own))
        return named(reading.log_format) if reading.log_format else list(built_in().values())

    def is_settled(self, source: Source) -> bool:
        """Whether the source's rows should stay as they are, rather than be read again."""
        if source.incomplete:
            return False
        is_current = all(self._captures[-1] <= self._captures[each] for each in source.captures)
        return (is_current and not self.changes(source)) or self.must_keep(source)

    def changes(self, source: Source) -> bool:
        return _changes(self._given, source.reading)

    def must_keep(self, source: Source) -> bool:
        """Store format 1 recorded neither a policy's patterns nor a user's format. Reading such a
        source again without them would unmask its secrets, or lose what was found in it.
        """
        has_more = any(not self._captures[each] <= self._captures[-1] for each in source.captures)
        return has_more or bool(source.format_1_settings and self._given.log_format is None)


@lru_cache(maxsize=64)
def _changes(given: ReadOptions, stored: Reading) -> bool:
    """Thousands of sources are read alike."""
    return given.over(stored) != stored


def _remembered(manifest: Manifest, given: str | tuple[str, ...] | None) -> str | None:
    """One name for the formats. The files that they came from may be gone by the next run."""
    stated = [given] if isinstance(given, str) else list(given or ())
    if not stated or stated[-1] == DETECT or is_built_in(stated[-1]):
        return stated[-1] if stated else None
    own = [each.model_dump_json(exclude={"samples"}) for each in candidate_formats(*stated)]
    name = f"own {hash_of(manifest.hash_key, str(own))}"
    manifest.formats[name] = own
    return name
