"""Names of HTTP headers."""


def header_key(name: str) -> str:
    """The one spelling under which a header is captured, stored and looked up.

    nginx writes `X-Api-Key` as `x_api_key`, so underscores count as dashes.
    """
    return name.strip().lower().replace("_", "-")
