"""Seeded synthetic logs, written by DuckDB so that twenty million lines take seconds."""

import gzip
import shutil
from dataclasses import dataclass
from pathlib import Path

import duckdb

START_S = 1_790_000_000
"""From then on, a log has a hundred requests a second."""
_TIME_LOCAL = "strftime(time, '%d/%b/%Y:%H:%M:%S +0000')"
_ISO = "strftime(time, '%Y-%m-%dT%H:%M:%S.%gZ')"
_COMBINED = (
    f"""ip || ' - ' || token || ' [' || {_TIME_LOCAL} || '] "' || method || ' ' || path """
    """|| ' HTTP/1.1" ' || status || ' ' || bytes || ' "-" "example-sdk/1.' || caller % 9 || '"'"""
)
_RESPONSE_HEADERS = """{
    'Content-Type': 'application/json', 'X-Request-Id': request_id, 'X-RateLimit-Limit': '60',
    'X-RateLimit-Remaining': (10 + noise % 50)::VARCHAR,
    'X-RateLimit-Reset': (epoch(time)::BIGINT // 60 * 60 + 60)::VARCHAR}"""
_NATIVE = f"""to_json({{
    'time': {_ISO}, 'request_id': request_id, 'client_ip': ip, 'method': method, 'path': path,
    'status': status, 'duration_ms': ms, 'request_bytes': 0,
    'request_headers': {{'Authorization': 'Bearer bcs_' || md5(token)}},
    'response_headers': {_RESPONSE_HEADERS}, 'request_body': '', 'response_body': body}})"""
_INGRESS = (
    f"{_COMBINED} || ' 180 ' || ms / 1000 || ' [shop-8080] [] 10.0.0.1:8080 ' || bytes || ' ' "
    "|| ms / 1000 || ' ' || status || ' ' || request_id"
)
LINES = {
    "combined": _COMBINED,
    "native": _NATIVE,
    "ingress-nginx": _INGRESS,
    "docker": f"to_json({{'log': {_INGRESS} || chr(10), 'stream': 'stdout', 'time': {_ISO}}})",
    "kubernetes": f"{_ISO} || ' stdout F ' || {_INGRESS}",
    "haproxy": (
        "ip || ':' || 1024 + noise % 60000 || ' [' || strftime(time, '%d/%b/%Y:%H:%M:%S.%g') "
        "|| '] api app/app1 0/0/0/' || ms || '/' || ms || ' ' || status || ' ' || bytes "
        """|| ' - - ---- 1/1/0/0/0 0/0 {' || token || '} "' || method || ' ' || path || """
        """' HTTP/1.1"'"""
    ),
    "aws-alb": (
        f"'https ' || {_ISO} || ' app/lb/0f1e ' || ip || ':' || 1024 + noise % 60000 "
        "|| ' 10.0.0.1:8080 0.000 0.045 0.000 ' || status || ' 200 180 ' || bytes || ' "
        "\"' || method "
        """|| ' https://api.example.com:443' || path || ' HTTP/1.1" "example-sdk/1.0" """
        "TLS_AES_128_GCM_SHA256 TLSv1.3 "
        "arn:aws:elasticloadbalancing:eu-west-1:1:targetgroup/demo/1a2b "
        f"""\"Root=1-' || request_id || '" "api.example.com" "-" 0 ' || {_ISO} || ' """
        """"forward" "-" "-"'"""
    ),
    "csv": f"concat_ws(',', {_ISO}, ip, token, method, path, status, ms, bytes, request_id)",
    "nginx-json": """to_json({
        'msec': (epoch_ms(time) / 1000)::VARCHAR, 'request_time': (ms / 1000)::VARCHAR,
        'remote_addr': ip, 'request_method': method, 'request_uri': path, 'status': status::VARCHAR,
        'http_x_api_key': token, 'request_id': request_id, 'sent_http_x_ratelimit_limit': '60',
        'resp_body': body})""",
    "kong": f"""to_json({{
        'started_at': epoch_ms(time), 'client_ip': ip, 'latencies': {{'kong': 1, 'request': ms}},
        'request': {{'id': request_id, 'method': method, 'uri': path, 'size': 180,
            'url': 'https://api.example.com:8443' || path,
            'headers': {{'host': 'api.example.com', 'user-agent': 'example-sdk/1.0', 'apikey':
                token}}}},
        'response': {{'status': status, 'size': bytes, 'headers': {_RESPONSE_HEADERS}}},
        'route': {{'id': md5('route'), 'paths': ['/']}}, 'service': {{'id': md5('service')}},
        'tries': [{{'ip': '10.0.0.1', 'port': 8080}}], 'consumer': {{'username':
            'c' || caller}}}})""",
}
USUAL_BODY = """to_json({'data': {'id': noise % 1000000, 'status': 'paid', 'currency': 'RUB',
    'amount': noise % 100000 / 100, 'tags': ['first', 'second'],
    'note': 'monthly subscription fee'}})"""


@dataclass(frozen=True)
class Log:
    format: str = "combined"
    requests: int = 2_000_000
    callers: int = 5000
    """Skewed: the busiest sends about 6% of the requests."""
    body: str = USUAL_BODY
    first: int = 0
    seed: int = 1

    def rows(self) -> str:
        return f"""
            SELECT *, 'key_' || left(md5(caller::VARCHAR), 8) AS token,
                ({self.body})::VARCHAR AS body,
                concat_ws('.', 10, caller // 65536, caller // 256 % 256, caller % 256) AS ip,
                CASE noise % 4 WHEN 0 THEN '/api/v1/integration/accounts?page=' || noise % 50
                    WHEN 1 THEN '/api/v1/integration/statements'
                    ELSE '/api/v1/integration/payments/' || noise % 1000000 END AS path
            FROM (
                SELECT i, (hash(i, {self.seed}) >> 8)::BIGINT AS noise, 'GET' AS method,
                    make_timestamp({START_S}000000 + i * 10000 + noise % 9 * 1000) AS time,
                    floor({self.callers} * pow(hash({self.seed} + 1, i * 7) / 2 ** 64, 3))::BIGINT
                        AS caller,
                    if(noise % 1009 < 20, 429, 200) AS status, noise % 307 AS ms,
                    noise % 5003 AS bytes,
                    printf('%016x', hash(i * 3, {self.seed})) AS request_id
                FROM range({self.first}, {self.first + self.requests}) AS numbers(i)
            )
        """

    def write(self, path: Path, line: str | None = None) -> Path:
        """`line` is an expression to use in place of the format's."""
        line = line or LINES[self.format]
        header = "time,client_ip,token,method,path,status,duration_ms,response_bytes,request_id"
        duckdb.sql(
            f"""SET enable_progress_bar = false;
            COPY (SELECT {line} AS "{header}" FROM ({self.rows()})) TO '{path}'
            (FORMAT csv, QUOTE '', ESCAPE '', DELIMITER e'\\x01', HEADER {self.format == "csv"})"""
        )
        return path

    def write_gzip(self, path: Path) -> Path:
        with (
            self.write(path.with_suffix("")).open("rb") as plain,
            gzip.open(path, "wb", 4) as packed,
        ):
            shutil.copyfileobj(plain, packed)
        return path

    def write_files(self, folder: Path, count: int, *, backwards: bool = False) -> Path:
        """`backwards` makes the order of the names the opposite of the order in time."""
        whole = self.write(folder.with_suffix(".log"))
        lines = whole.read_bytes().splitlines(keepends=True)
        folder.mkdir()
        size = len(lines) // count
        for number in range(count):
            name = f"{count - number if backwards else number:05}.log"
            (folder / name).write_bytes(b"".join(lines[number * size : (number + 1) * size]))
        return folder
