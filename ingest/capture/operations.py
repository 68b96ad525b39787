"""The name of a GraphQL or JSON-RPC operation, which says what a request to their one URL does."""

from gateaudit.core.sql import Sql, call, case, first_of, when

_NAME = r"^([A-Za-z_][\w./:-]{0,63})$"
_IN_DOCUMENT = r"(?m)(?:^|\})\s*(?:query|mutation|subscription)\s+([A-Za-z_]\w*)\s*[({@]"


def operation_name(body: Sql, url: Sql) -> Sql:
    """NULL for a batch, and for an operation without a name."""

    def field(name: str) -> Sql:
        return call("try", call("json_extract_string", body, f"/{name}")).unless("")

    # Other APIs have fields of these names too, so each needs the one beside it.
    is_persisted = body.contains('"persistedQuery"')
    is_document = field("query").matches(
        r"(?s)^\s*(?:query|mutation|subscription|fragment|#|\{).*\}"
    )
    graphql = first_of(field("operationName"), field("query").extract(_IN_DOCUMENT))
    in_body = case(
        [
            (body.contains('"jsonrpc"'), when(field("jsonrpc").is_not_null(), field("method"))),
            (body.contains('"query"') | is_persisted, when(is_persisted | is_document, graphql)),
        ]
    )
    in_url = when(
        url.contains("operationName="),
        when(
            url.matches("[?&](?:query|extensions)=|^(?:query|extensions)="),
            url.extract(r"(?:^|[?&])operationName=(\w+)"),
        ),
    )
    found = first_of(in_body, in_url).shared()
    return when(found.is_not_null(), found.extract(_NAME))
