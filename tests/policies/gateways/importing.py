import subprocess
from pathlib import Path

from gateaudit.audit.loading import load_policy
from gateaudit.audit.opening import open_snapshot
from gateaudit.replay.whatif.simulate import prepare
from gateaudit.store.plan import ReadOptions
from tests.helpers import cli, native, write


def imported(config, *more, name="gateway.conf"):
    """The policy that the command writes, and what it says on stderr."""
    result = cli("policy", "import", write(name, config), *more, "--output", "policy.yaml")
    assert result.code == 0, result.err
    return load_policy("policy.yaml"), result.err


def request(line, **fields):
    """`[METHOD ][HOST]/PATH`. A field that starts with a capital is a header."""
    method, _, target = line.rpartition(" ")
    host, _, path = target.partition("/")
    headers = {k.replace("_", "-"): v for k, v in fields.items() if k[0].isupper()}
    record = {"method": method or "GET", "path": f"/{path}", "host": host or "api.test"}
    record |= {"client_ip": "192.0.2.1", "duration_ms": 1, "request_headers": headers}
    return record | {k: v for k, v in fields.items() if k[0].islower()}


def applying(policy, *requests):
    """For each request, the names of the limits that count it. A `?` marks one that may."""
    records = [request(each) if isinstance(each, str) else each for each in requests]
    log = write("requests.log", native(*records))
    with open_snapshot(
        [log], policies=[policy], options=ReadOptions("auto"), limits_only=True
    ) as snapshot:
        traffic, bindings = prepare(snapshot, policy)
        return [
            " ".join(
                each.limit.name + "?" * bool(each.unchecked[subject])
                for each in bindings
                if each.applies[subject] or each.unchecked[subject]
            )
            for subject in traffic.whole().subject
        ]


def exported(*edits, policy="policy.yaml", into="gateway.conf"):
    return cli("policy", "export", policy, *(f"--set={each}" for each in edits), "--into", into)


def patched(*edits, policy="policy.yaml", into="gateway.conf"):
    """The config after the export's diff is applied."""
    before, result = Path(into).read_bytes(), exported(*edits, policy=policy, into=into)
    assert (result.code, Path(into).read_bytes()) == (0, before), result.err
    subprocess.run(["patch", "-sp1", "--binary"], input=result.out.encode(), check=True)
    return Path(into).read_bytes().decode()
