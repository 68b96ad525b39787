"""Which values a request's line has that could not be read, so that none is NULL in silence."""

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Columns, has_values
from gateaudit.core.dictionaries import decoded

PREFIX = "unread_"
"""Of the columns in which `rows.py` reports the values that it reads itself."""

# For each key of `UNREAD`: the logged columns, the stored one, and what stands for "none".
_READ_LATER = {
    "address": (("address",), "client_ip", r"(?i)(?:^|, ?)(?:unix:.*|@|-|unknown|<nil>)$"),
    "host": (("host",), "host", r"^$"),
    "request": (("method", "request"), "method", r"^[ -]*$"),
}


def unread(logged: Columns, stored: Columns) -> Columns:
    causes = [decoded(each) for name, each in logged.items() if name.startswith(PREFIX)]
    for cause, (sources, target, placeholder) in _READ_LATER.items():
        result = stored.get(target)
        texts = [logged[each] for each in sources if each in logged]
        if texts and (result is None or result.null_count):
            lost = pc.coalesce(*(each.cast(pa.string()) for each in texts))
            lost = lost if result is None else pc.if_else(result.is_null(), lost, None)
            is_value = pc.invert(pc.match_substring_regex(lost, placeholder))
            causes.append(pc.if_else(is_value, cause, None))
    if not (causes := list(filter(has_values, causes))):
        return {}
    each_with_comma = [pc.binary_join_element_wise(each, "", ",").fill_null("") for each in causes]
    listed = pc.utf8_rtrim(pc.binary_join_element_wise(*each_with_comma, ""), ",")
    return {"unread": pc.if_else(pc.equal(listed, ""), None, listed)}
