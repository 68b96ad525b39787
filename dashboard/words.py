"""What the screen calls the things that policies and commands know by an identifier."""

import re

ALGORITHMS = {
    "fixed_window": "Fixed window",
    "unphased_window": "Fixed window of unknown start",
    "sliding_log": "Sliding log",
    "sliding_counter": "Sliding counter",
    "token_bucket": "Token bucket",
    "nginx": "nginx's leaky bucket",
    "traefik": "Traefik's bucket",
    "haproxy": "HAProxy's counter",
    "concurrency": "Requests in progress",
}
ANCHORS = {"clock": "On the clock", "epoch": "From 1970", "first_request": "At the first request"}
KEYS = {
    "caller": "Caller",
    "token": "Token",
    "ip": "Address",
    "route": "Route",
    "host": "Host",
    "method": "Method",
    "path": "Path",
    "url": "Whole URL",
    "global": "Everyone together",
}
BEHAVIOURS = {
    "": "Behave as the log shows",
    "ignores": "All ignore refusals",
    "pauses": "All pause",
    "retries": "All retry",
}
CHANGES = {
    "finding_new": "New finding",
    "route_gone": "Route gone",
    "field_removed": "Field removed",
    "type_changed": "Type changed",
    "more_errors": "More errors",
    "more_refusals": "More refusals",
    "slower": "Slower",
    "field_added": "Field added",
    "route_added": "Route added",
    "finding_gone": "Finding gone",
}
SEVERITIES = {"error": "Error", "warning": "Warning", "info": "Info"}
STANDINGS = {
    "new": "New",
    "back": "Back again",
    "lapsed": "No longer accepted",
    "spread": "Has new callers",
    "known": "Reported before",
    "accepted": "Accepted",
    "baseline": "In the baseline",
    "waived": "Waived",
}
LOG_FORMAT, LOG_ZONE, PROXIES = "Log format", "Time zone of the logs", "Proxies in front"

# The library words its messages for a terminal.
_ON_SCREEN = {
    r" between --since and --until": " in this time range",
    r"--since\b": "From",
    r"--until\b": "Until",
    r"--at\b": "The time",
    r"; `gateaudit usage --by (\w+)` lists them": r"; choose one from the list of \1s",
    r"(?:pass|give) (.{0,20}) as --log-format": rf"enter \1 under “{LOG_FORMAT}” on the Data page",
    r"pass --timezone": f"add it again with “{LOG_ZONE}” set on the Data page",
    r"--log-format": f"“{LOG_FORMAT}”",
    r"--timezone": f"“{LOG_ZONE}”",
    r"--trusted-proxies": f"“{PROXIES}”",
    r"ingest them again with --policy .*": "add them again, under a policy that reads it",
    r"give --policy(, or find them with .*)?": "choose a policy, or upload the gateway's config",
    r", or lower --fail-on": "",
    r"what the report asks for": "what the Data page asks for",
    r"--policy": "policy",
    r"--vary:? ": "",
    r"start from `gateaudit policy import`": "reset the candidate and change only those",
}


def on_screen(message: str) -> str:
    """As a sentence that names the screen's fields in place of options."""
    for pattern, replacement in _ON_SCREEN.items():
        message = re.sub(pattern, replacement, message)
    # A name, such as that of a file or a rule, keeps its spelling.
    message = re.sub(r"^[a-z](?=[a-z]*,? )", lambda first: first[0].upper(), message)
    return message + "." * (not message.endswith((".", "?")))
