"""The client's address, from the gateway's peer and the proxies in front of it."""

from gateaudit.core.distinct import Inputs
from gateaudit.core.sql import Sql, call, joined, when
from gateaudit.ingest.capture.masking import lowered_unless_secret

_ADDRESS = r"[\d.]{7,15}|[\da-f]*:[\da-f:.]{1,43}"
_HOST = r"localhost|[a-z\d-]+(?:\.[a-z\d-]+)+"


def addresses(inputs: Inputs, trusted_proxies: int, secrets: str) -> dict[str, Sql]:
    """Counts back from the gateway's own peer. A client can forge the addresses further left."""
    address, forwarded = inputs["address"], inputs["forwarded"]
    chain = joined(",", [when(address.eq(forwarded).is_not_true(), forwarded), address])
    hops = chain.split(",").shared()
    position = (call("len", hops) - trusted_proxies + when(address.is_null(), 1, 0)).shared()

    def hop(number: Sql | int, forms: str) -> Sql:
        # IIS writes a plus sign for each space.
        text = call("trim", hops.item(call("greatest", number, 1)), " +").shared()
        return (
            lowered_unless_secret(text, secrets)
            .substitute(r"^\[([^\]]*)\](?::\d+)?$|^([\d.]+):\d+$", r"\1\2")
            .substitute(r"^::ffff:(\d+\.)|%\w+$", r"\1")
            .shared()
            .extract(f"^({forms})$")
        )

    return {
        "client_ip": hop(position, f"{_ADDRESS}|{_HOST}"),
        "forwarded_ip": when(position > 1, hop(position - 1, _ADDRESS)),
        "claimed_ip": when(position > 1, hop(1, _ADDRESS)),
    }
