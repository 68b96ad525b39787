# For each rule: a policy, logs that must fire it, near misses that must pass, and near misses that
# it cannot check.
# audit/examples.py says how to read a request. The tests run every one.
leak.field:
  policy: {extends: bcs}
  fires:
    at any depth: [{response_body: {data: [{bank: {sign_url: x}}]}}]
    whatever its value: [{response_body: {refresh_token: null}}]
    in another case: [{response_body: {RefreshToken: x}}]
    with another separator: [{response_body: {ACCESS-TOKEN: x}}]
    in a list of mixed types: [{response_body: [1, {secret_id: x}]}]
    in a cut body: [{response_body: '{"secret_id": "x", "name": "Ro'}]
    in invalid JSON: [{response_body: "{id: 1, private_key: 'x'}"}]
    in an event stream: [{response_body: "event: message\ndata: {\"token_hash\": \"x\"}\n\n"}]
    in JSON inside a string: [{response_body: {text: '{"credentials_id": "x"}'}}]
    inside a string twice: [{response_body: {a: '{"b": "{\n \"sign_url\": 1}"}'}}]
    with quotes as \u0022: [{response_body: '{"text": "{\u0022sign_url\u0022:1}"}'}]
    with letters escaped: [{response_body: '{"a": "{\"sign\\u005furl\":1}"}'}]
    in a form: [{response_body: access_token=x&scope=read}]
    in brackets in a form: [{response_body: "user[access_token]=x"}]
    as an XML attribute: [{response_body: '<user sign_url="x"/>'}]
    as a CSV column: [{response_body: "id,Sign URL\n1,x\n"}]
    in base64: [{response_body: eyJzaWduX3VybCI6ICJ4IiwgImlkIjogMX0=}]
  passes:
    a longer key: [{response_body: {has_private_key: true, refresh_token_expires_at: 1}}]
    the name as a value: [{response_body: {grant: refresh_token, all: [access_token]}}]
    the name in prose: [{response_body: {hint: 'field "access_token": never returned'}}]
    the admin zone: [{path: /admin/tokens, response_body: {token_hash: x}}]
    a request body: [{method: POST, request_body: {refresh_token: x}}]
    an image: [{path: /api/v1/logo.png, response_body: null, response_bytes: 900}]
  unchecked:
    a cut body: [{response_body: '{"id": 1, "na'}]
    a placeholder: [{response_body: "[binary data]"}]
    compressed: [{response_body: H4sIAAAAAAAAA6tWKs5Mz4svLcpRslKqUKoFAJ8kdXMQAAAA}]

leak.value:
  policy: {extends: bcs}
  fires:
    a raw token: [{response_body: {token: bcs_0123456789abcdef}}]
    a token in a header: [{response_headers: {Location: "/next?t=bcs_0123456789abcdef"}}]
    an account number: [{response_body: {account: "40702810900000054321"}}]
    an account number as a number: [{response_body: '{"account": 40702810900000054321}'}]
    an account number after an escape: [{response_body: '{"a": "\u211640702810900000054321"}'}]
    an account number on a new line: [{response_body: {a: "to\n40702810900000054321"}}]
    an account number in a CSV export:
      - {path: "/api/v1/integration/statements/3/export?format=csv", response_body: "40702810900000054321,1"}
    a private key: [{response_body: {pem: "-----BEGIN RSA PRIVATE KEY-----"}}]
    a password hash: [{response_body: {a: "$argon2id$v=19$m=65536,t=3,p=4$c29tZXNhbHQ$RdescudvJCsgt3ub"}}]
    the request's own credential:
      - {request_headers: {X-Api-Key: k3y-0f-the-caller}, response_body: {error: "bad key k3y-0f-the-caller"}}
  passes:
    a login that returns a token:
      - {method: POST, request_headers: {Authorization: null}, response_body: {token: Zq8vK2mXw9LrT4bNc7Hd}}
    a short prefix: [{response_body: {hint: bcs_0123}}]
    a masked number: [{response_body: {account: "40702***********4321"}}]
    a longer run: [{response_body: {id: a40702810900000054321, n: "407028109000000543210"}}]
    a JSON export:
      - path: /api/v1/integration/statements/3/export?format=json
        response_body: {account: "40702810900000054321"}
    a public key: [{response_body: {pem: "-----BEGIN PUBLIC KEY-----"}}]

leak.trace:
  policy: {}
  fires:
    Node: [{status: 500, response_body: {stack: "Error: x\n    at load (/srv/app/user.js:14:11)"}}]
    Python: [{status: 500, response_body: "Traceback (most recent call last):\n  File ..."}]
    Python frames as a list: [{response_body: {errors: ['File "/app/views.py", line 12, in get']}}]
    Java: [{status: 500, response_body: {trace: "NullPointerException\n\tat com.shop.Cart.add(Cart.java:41)"}}]
    .NET: [{status: 500, response_body: {detail: "at Shop.Cart.Add(Int32 id) in C:\\src\\Cart.cs:line 41"}}]
    Ruby: [{status: 500, response_body: {trace: ["app/models/cart.rb:41:in `add'"]}}]
    PHP: [{status: 500, response_body: "#0 /var/www/Cart.php(41): add()"}]
    Go: [{status: 500, response_body: "goroutine 7 [running]:\nmain.add()"}]
  passes:
    prose: [{response_body: {note: "meet at noon (room 4:30:1), at 10:30:15"}}]
    a file's name: [{response_body: {file: src/Cart.java, line: 41}}]
  unchecked:
    a cut body: [{status: 500, response_body: '{"message": "fai'}]

header.missing:
  policy: {extends: finance-os}
  fires:
    no Reset: [{response_headers: {X-RateLimit-Limit: 60, X-RateLimit-Remaining: 59}}]
    no Retry-After on a 429:
      - status: 429
        response_headers: {X-RateLimit-Limit: 60, X-RateLimit-Remaining: 0, X-RateLimit-Reset: 1800000030}
  passes:
    any letter case:
      - response_headers: {x-ratelimit-limit: 60, X-RATELIMIT-REMAINING: 59, X-Ratelimit-Reset: 1800000030}
    a webhook: [{method: POST, path: /api/v1/webhooks/psp}]
    what the API did not write: [{status: 502}, {status: 504}, {status: 499}]
  unchecked:
    headers that are not logged: [{response_headers: null}]

header.value:
  policy: {rules: {header.value: {window: 60s}}}
  fires:
    not a number: [{response_headers: {X-RateLimit-Remaining: many}}]
    negative: [{response_headers: {X-RateLimit-Remaining: -1}}]
    more remaining than the limit: [{response_headers: {X-RateLimit-Limit: 60, X-RateLimit-Remaining: 61}}]
    a reset in the past: [{response_headers: {X-RateLimit-Reset: 1799999990}}]
    a reset beyond the window: [{response_headers: {X-RateLimit-Reset: 1800000070}}]
    a delta beyond the window: [{response_headers: {RateLimit-Reset: 600}}]
    a Retry-After with a unit: [{status: 429, response_headers: {Retry-After: 30s}}]
    a Retry-After unlike the body:
      - {status: 429, response_headers: {Retry-After: 30}, response_body: {retry_after: 5}}
    an IETF field above its policy:
      - response_headers: {RateLimit: '"key";r=70;t=5', RateLimit-Policy: '"key";q=60;w=60'}
    another dialect: [{response_headers: {X-Rate-Limit-Remaining: -4}}]
    a Retry-After in milliseconds:
      - {status: 429, response_headers: {Retry-After: 13560, X-RateLimit-Reset: 14}}
    milliseconds that only their pace shows:
      - {at: 0, status: 429, response_headers: {Retry-After: 9500}}
      - {at: 2, status: 429, response_headers: {Retry-After: 7500}}
      - {at: 3, status: 429, response_headers: {Retry-After: 6500}}
      - {at: 7, status: 429, response_headers: {Retry-After: 2500}}
    on a gateway's 503: [{status: 503, response_headers: {Retry-After: soon}}]
    a malformed IETF field: [{response_headers: {RateLimit: "limit=60, remaining=few"}}]
  passes:
    unlimited: [{response_headers: {X-RateLimit-Limit: -1, X-RateLimit-Remaining: -1, X-RateLimit-Reset: 0}}]
    the second of two IETF policies:
      - response_headers: {RateLimit: '"day";r=90;t=3000', RateLimit-Policy: '"min";q=50;w=60,"day";q=900;w=86400'}
    a long wait for a daily quota:
      - {status: 429, response_headers: {Retry-After: 13560, X-RateLimit-Reset: 40}}
    a reset within the slack: [{response_headers: {X-RateLimit-Reset: 1800000061}}]
    a reset in milliseconds: [{response_headers: {X-RateLimit-Reset: 1800000030000}}]
    a reset as a delta: [{response_headers: {X-RateLimit-Reset: 30}}]
    a list of limits: [{response_headers: {X-RateLimit-Limit: "10, 10;w=1", X-RateLimit-Remaining: 9}}]
    a Retry-After as a date:
      - status: 429
        response_headers: {Retry-After: "Fri, 15 Jan 2027 08:00:30 GMT"}
        response_body: {retry_after: 30}
    obsolete dates:
      - {status: 429, response_headers: {Retry-After: "Friday, 15-Jan-27 08:00:30 GMT"}}
      - {status: 429, response_headers: {Retry-After: "Fri Feb  5 08:00:30 2027"}}
    one second from the body:
      - {status: 429, response_headers: {Retry-After: 30}, response_body: {retry_after: 29}}
    IETF fields:
      - response_headers: {RateLimit: '"key";r=12;t=25', RateLimit-Policy: '"key";q=60;w=60'}
      - response_headers: {RateLimit: "limit=60, remaining=12, reset=25", RateLimit-Policy: 60;w=60}

header.untrue:
  policy: {}
  fires:
    refused again after waiting as told:
      - {status: 429, response_headers: {Retry-After: 5}}
      - {at: 6, status: 429, response_headers: {Retry-After: 5}}
    far short of the reset:
      - status: 429
        response_headers: {Retry-After: 10, X-RateLimit-Limit: 60, X-RateLimit-Remaining: 0, X-RateLimit-Reset: 40}
    always the whole window:
      - {at: 1, response_headers: {X-RateLimit-Remaining: 1, X-RateLimit-Reset: 1800000060}}
      - {at: 40, times: 3, status: 429, response_headers: {Retry-After: 60, X-RateLimit-Reset: 1800000060}}
  passes:
    jitter:
      - {at: 1, response_headers: {X-RateLimit-Remaining: 1, X-RateLimit-Reset: 1800000060}}
      - {at: 40, status: 429, response_headers: {Retry-After: 25, X-RateLimit-Reset: 1800000060}}
      - {at: 41, status: 429, response_headers: {Retry-After: 34, X-RateLimit-Reset: 1800000060}}
      - {at: 61}
    a penalty that grows:
      - {at: 40, status: 429, response_headers: {Retry-After: 60, X-RateLimit-Reset: 1800000060}}
      - {at: 45, status: 429, response_headers: {Retry-After: 120, X-RateLimit-Reset: 1800000060}}
      - {at: 166}
    a lock that outlasts the window:
      - {at: 1, response_headers: {X-RateLimit-Remaining: 1, X-RateLimit-Reset: 1800000060}}
      - {at: 40, status: 429, response_headers: {Retry-After: 60, X-RateLimit-Reset: 1800000060}}
      - {at: 70, status: 429, response_headers: {Retry-After: 60, X-RateLimit-Reset: 1800000120}}
    refused next by a daily limit:
      - {status: 429, response_headers: {Retry-After: 5}}
      - {at: 6, status: 429, response_headers: {Retry-After: 50000}}
    refused by another limit than the advertised:
      - status: 429
        response_headers: {Retry-After: 1, X-RateLimit-Limit: 600, X-RateLimit-Remaining: 90, X-RateLimit-Reset: 40}
    a bucket's next token:
      - status: 429
        response_headers: {Retry-After: 1, X-RateLimit-Limit: 60, X-RateLimit-Remaining: 0, X-RateLimit-Reset: 60}
    served in between:
      - {status: 429, response_headers: {Retry-After: 5}}
      - {at: 6}
      - {at: 7, status: 429, response_headers: {Retry-After: 5}}
    only rounded down:
      - {status: 429, response_headers: {Retry-After: 5}}
      - {at: 5.1, status: 429, response_headers: {Retry-After: 0}}
  unchecked:
    headers that are not logged: [{status: 429, response_headers: null}]

header.echo:
  policy: {extends: bcs}
  fires:
    another id: [{request_headers: {X-Request-Id: mine}, response_headers: {X-Request-Id: theirs}}]
  passes:
    the same id: [{request_headers: {x-request-id: mine}, response_headers: {X-Request-Id: mine}}]
    none sent: [{response_headers: {X-Request-Id: theirs}}]

error.shape:
  policy: {extends: bcs}
  fires:
    no message: [{status: 404, response_body: {error: {code: not_found}}}]
    not JSON: [{status: 500, response_body: <h1>Oops</h1>}]
    the wrong code: [{status: 413, response_body: {error: {code: too_big, message: x}}}]
    no delay: [{status: 429, response_body: {error: {code: rate_limited, message: x}}}]
  passes:
    a whole error: [{status: 404, response_body: {error: {code: not_found, message: x}}}]
    the gateway's own page: [{status: 502, response_body: <h1>Bad Gateway</h1>}]
    no body by design: [{status: 404, method: HEAD, response_body: ""}]
  unchecked:
    a cut body: [{status: 404, response_body: '{"error": {"co'}]

size.unenforced:
  policy: {extends: bcs}
  fires:
    over the general cap: [{method: PUT, request_bytes: 1048577}]
    over the MCP cap: [{method: POST, path: /api/v1/mcp, request_bytes: 16385}]
    by its Content-Length: [{method: POST, request_headers: {Content-Length: 2000000}}]
  passes:
    exactly the cap: [{method: POST, request_bytes: 1048576}]
    refused: [{method: POST, request_bytes: 2000000, status: 413}]
    the framing of a form:
      - method: POST
        path: /api/v1/integration/payments/imports
        request_bytes: 10486200
        request_headers: {Content-Type: multipart/form-data; boundary=b}
    a size that includes headers: [{method: POST, path: /api/v1/mcp, request_length: 16900, request_body: null}]

encoding.wrong:
  policy: {extends: bcs}
  fires:
    a byte-order mark: [{response_body: "\ufeff{}"}]
    another charset: [{response_headers: {Content-Type: application/json; charset=windows-1251}}]
    a 1C export without its charset:
      - {path: "/api/v1/x/export?format=1c", response_headers: {Content-Type: text/plain}, response_body: a}
    a CSV with semicolons:
      - {path: "/api/v1/x/export?format=csv", response_headers: {Content-Type: text/csv}, response_body: "a;b\n1;2"}
  passes:
    UTF-8: [{response_headers: {Content-Type: application/json; charset=UTF-8}}]
    a 1C export:
      - {path: "/api/v1/x/export?format=1c", response_headers: {Content-Type: text/plain; charset=CP1251}, response_body: a}
    a semicolon inside a cell:
      - {path: "/api/v1/x/export?format=csv", response_headers: {Content-Type: text/csv}, response_body: "\"a;b\",c\n1,2"}
    an error from an export:
      - {path: "/api/v1/x/export?format=1c", status: 404, response_headers: {Content-Type: application/json}}

status.unexpected:
  policy: {extends: bcs}
  fires:
    a session that is not found: [{method: DELETE, path: /api/v1/mcp, status: 404}]
    another success: [{method: DELETE, path: /api/v1/mcp, status: 200}]
    a guest is served: [{request_headers: {Authorization: null}}]
  passes:
    no content: [{method: DELETE, path: /api/v1/mcp, status: 204}]
    a guest is turned away: [{request_headers: {Authorization: null}, status: 401}]
  unchecked:
    a credential that the log withholds: [{request_headers: {Authorization: REDACTED}}]

origin.unlisted:
  policy: {extends: bcs, rules: {origin.unlisted: {allowed: ["https://app.example.com"]}}}
  fires:
    another origin: [{path: /api/v1/mcp, request_headers: {Origin: "https://app.example.com.evil.test"}}]
  passes:
    a listed origin: [{path: /api/v1/mcp, request_headers: {Origin: "https://app.example.com"}}]
    refused: [{path: /api/v1/mcp, status: 403, request_headers: {Origin: "https://evil.test"}}]
    no origin: [{path: /api/v1/mcp}]

limit.unenforced:
  policy: &ten_a_minute {limits: [{name: per-key, rate: 10/minute}]}
  fires:
    one too many: [{times: 11}]
  passes:
    the limit exactly: [{times: 10}, {at: 11, status: 429}]
    across two windows: [{at: 50, times: 20}]
    the window's very edge: [{at: 30, times: 10}, {at: 59.999}]

limit.premature:
  policy: *ten_a_minute
  fires:
    quota left: [{times: 3}, {at: 10, status: 429}]
  passes:
    quota used up: [{times: 10}, {at: 20, status: 429}]
    logged just before the last one served: [{times: 9}, {at: 20, status: 429}, {at: 20.001}]
  unchecked:
    a window that began before the log: [{at: 30}, {at: 40, status: 429}]

limit.drift:
  policy: *ten_a_minute
  fires:
    another limit: [{response_headers: {X-RateLimit-Limit: 600}}]
  passes:
    the policy's limit: [{response_headers: {X-RateLimit-Limit: 10}}]

limit.near:
  policy: {limits: [{name: per-key, rate: 60/minute}]}
  fires:
    five left: [{times: 55}]
    five advertised: [{response_headers: {X-RateLimit-Limit: 60, X-RateLimit-Remaining: 5}}]
  passes:
    six left: [{times: 54}]

idempotency.conflict:
  policy: {extends: ngensia}
  fires:
    another body:
      - &create {method: POST, status: 201, request_headers: {Idempotency-Key: op-000001}, request_body: {a: 1, b: 2}}
      - {<<: *create, request_body: {a: 3}}
  passes:
    refused: [*create, {<<: *create, request_body: {a: 3}, status: 409}]
    the same body, spelled differently: [*create, {<<: *create, request_body: '{"b":2,"a":1}'}]
    another caller: [*create, {<<: *create, request_body: {a: 3}, caller: other}]
    a first try that failed: [{<<: *create, status: 400}, {<<: *create, request_body: {a: 3}}]

idempotency.expired:
  policy: {extends: ngensia}
  fires:
    after a day: [*create, {<<: *create, at: 86500}]
  passes:
    within a day: [*create, {<<: *create, at: 86000}]
    refused: [*create, {<<: *create, at: 86500, status: 409}]

idempotency.duplicate:
  policy: {extends: bcs, rules: {idempotency.duplicate: {operations: [{match: {path: /api/v1/items}}]}}}
  fires:
    one key, two ids: [*create, {<<: *create, response_body: {id: 2}}]
    one statement, two ids:
      - &statement
        method: POST
        path: /api/v1/integration/statements
        request_body: {external_id: s-1, bank_account_id: 7, date_from: a, date_to: b}
        response_body: {data: {id: 1}}
      - {<<: *statement, response_body: {data: {id: 2}}}
    one submit, two ids:
      - &submit {method: POST, path: /api/v1/integration/payments/imports/4/submit, request_body: {external_id: p-1}}
      - {<<: *submit, response_body: {id: 2}}
  passes:
    the same id: [*create, *create]
    another period:
      - *statement
      - <<: *statement
        request_body: {external_id: s-1, bank_account_id: 7, date_from: a, date_to: c}
        response_body: {data: {id: 2}}
    another payload: [*submit, {<<: *submit, request_body: {external_id: p-1, sum: 5}, response_body: {id: 2}}]

schema.breaking:
  policy: {extends: bcs}
  fires:
    a type changes: [&before {times: 30, response_body: {id: 1, sum: 5}}, {at: 40, times: 30, response_body: {id: 1, sum: "5"}}]
    a field vanishes: [*before, {at: 40, times: 30, response_body: {id: 1}}]
    a field vanishes from a list:
      - {times: 30, response_body: {data: [{id: 1, sum: 5}]}}
      - {at: 40, times: 30, response_body: {data: [{id: 1}]}}
    a route goes: [*before, {at: 40, times: 30, status: 404}]
    a code moves:
      - {times: 30, status: 409, response_body: {error: {code: stale}}}
      - {at: 40, times: 30, status: 422, response_body: {error: {code: stale}}}
  passes:
    a new field: [*before, {at: 40, times: 30, response_body: {id: 1, sum: 5.5, note: x}}]
    a null: [*before, {at: 40, times: 30, response_body: {id: 1, sum: null}}]
    an optional field: [*before, {at: 0.5, times: 60, response_body: {id: 1}}]
    an empty list: [{times: 30, response_body: {data: [{id: 1}]}}, {at: 40, times: 30, response_body: {data: []}}]
    too little evidence: [*before, {at: 40, times: 3, response_body: {id: 1}}]
    a new version: [*before, {at: 40, times: 30, path: /api/v2/items, response_body: {id: "1"}}]
    one deleted resource: [{times: 30, path: /api/v1/items/7}, {at: 40, times: 30, path: /api/v1/items/7, status: 404}]
    a year after the next version: [*before, {at: 35, path: /api/v2/items}, {at: 32000000, times: 30, status: 410}]

warning.operation:
  policy: {extends: ngensia}
  fires:
    an operation warning: [{response_headers: {X-NGENSIA-Operation-Warning: journal unavailable}}]
    a deprecation: [{response_headers: {deprecation: "@1800000000"}}]
  passes:
    on an error: [{status: 500, response_headers: {X-NGENSIA-Operation-Warning: journal unavailable}}]

retry.early:
  policy: {}
  fires:
    before Retry-After: [&refused {at: 0, status: 429, response_headers: {Retry-After: 30}}, {at: 5}]
    before the body's delay: [{status: 429, response_body: {retry_after: 30}}, {at: 5}]
    by a guest:
      - {<<: *refused, request_headers: {Authorization: null}}
      - {at: 5, request_headers: {Authorization: null}}
    the same POST: [{<<: *refused, method: POST, request_body: a}, {at: 5, method: POST, request_body: a}]
    under the same key:
      - {<<: *refused, method: POST, request_body: null, request_headers: {Idempotency-Key: op-000001}}
      - {at: 5, method: POST, request_body: a, request_headers: {Idempotency-Key: op-000001}}
  passes:
    within the slack: [*refused, {at: 29.5}]
    already in flight: [*refused, {at: 0.01}]
    another URL: [*refused, {at: 5, path: "/api/v1/items?page=2"}]
    another caller: [*refused, {at: 5, caller: other}]
    another body: [{<<: *refused, method: POST, request_body: a}, {at: 5, method: POST, request_body: b}]
    after ten minutes: [{status: 429, response_headers: {Retry-After: 3600}}, {at: 700}]
    a wait that was told in milliseconds:
      - {status: 429, response_headers: {Retry-After: 13560, X-RateLimit-Reset: 14}}
      - {at: 14}
  unchecked:
    bodies that are not logged:
      - {<<: *refused, method: POST, request_body: null}
      - {at: 5, method: POST, request_body: null}

retry.no_backoff:
  policy: {extends: bcs}
  fires:
    the same wait again: [*refused, {<<: *refused, at: 31}, {at: 62}]
  passes:
    doubled: [*refused, {<<: *refused, at: 31}, {at: 92}]
    early, which is another rule: [*refused, {<<: *refused, at: 31}, {at: 35}]
    at the cap:
      - {status: 429, response_headers: {Retry-After: 200}}
      - {at: 201, status: 429, response_headers: {Retry-After: 200}}
      - {at: 502}

retry.exhausted:
  policy: {extends: finance-os}
  fires:
    a fourth attempt: [{<<: *refused, times: 3, every: 40}, {at: 200}]
  passes:
    a third attempt: [{<<: *refused, times: 2, every: 40}, {at: 200}]
    a success in between: [{<<: *refused, times: 2, every: 40}, {at: 80}, {<<: *refused, at: 120}, {at: 200}]

retry.no_jitter:
  policy: {extends: finance-os}
  fires:
    always on the dot: [{<<: *refused, times: 6, every: 100}, {at: 30.05, times: 6, every: 100}]
    a herd: [{<<: *refused, times: 6, every: 0, caller: "c{n}"}, {at: 30.05, times: 6, every: 0, caller: "c{n}"}]
  passes:
    spread out: [{<<: *refused, times: 6, every: 100}, {at: 30.1, times: 6, every: 100.9}]
    once: [*refused, {at: 30.05}]

retry.unsafe:
  policy: {extends: ngensia}
  fires:
    without a key: [{method: POST, status: 500, request_body: a}, {method: POST, request_body: a}]
    under a new key after an error:
      - {<<: *create, status: 503}
      - &renewed {<<: *create, request_headers: {Idempotency-Key: op-000002}}
    under a new key in the body:
      - {method: POST, status: 504, request_body: {sum: 5, idempotency_key: op-000001}}
      - {method: POST, request_body: {sum: 5, idempotency_key: op-000002}}
    under a new key after a refused replay: [*create, {<<: *create, status: 403}, *renewed]
  passes:
    under the same key: [{<<: *create, status: 500}, *create]
    under the same key in the body:
      - {method: POST, status: 504, request_body: {sum: 5, idempotency_key: op-000001}}
      - {method: POST, request_body: {sum: 5, idempotency_key: op-000001}}
    a read: [{status: 500}, {}]
    a conflict put right: [{<<: *create, request_body: a}, {<<: *create, status: 409}, *renewed]

retry.after_warning:
  policy: {extends: ngensia}
  fires:
    the same command:
      - &warned {method: POST, request_body: a, response_headers: {X-NGENSIA-Operation-Warning: x}}
      - {method: POST, request_body: a}
  passes:
    another command: [*warned, {method: POST, request_body: b}]
    a read: [{response_headers: {X-NGENSIA-Operation-Warning: x}}, {}]

retry.hopeless:
  policy: {extends: ngensia}
  fires:
    five times: [{times: 5, status: 401}]
    a change to something missing: [{times: 5, method: POST, request_body: a, status: 404}]
  passes:
    four times: [{times: 4, status: 401}]
    polling: [{times: 9, status: 404}]
    different requests: [{times: 9, status: 403, path: "/api/v1/items/{n}"}]

idempotency.key:
  policy: {extends: ngensia}
  fires:
    too short: [{method: POST, request_headers: {Idempotency-Key: abc}}]
    a space: [{method: POST, request_headers: {Idempotency-Key: order number 17}}]
  passes:
    every allowed sign: [{method: POST, request_headers: {Idempotency-Key: "a.b_c:d-1"}}]
    quoted: [{method: POST, request_headers: {Idempotency-Key: '"op-000001"'}}]

idempotency.unsupported:
  policy: {extends: ngensia}
  fires:
    on PATCH: [{<<: *create, method: PATCH}]
    on an import: [{<<: *create, path: /api/v1/imports/run}]
    on a bulk change: [{<<: *create, path: /api/v1/objects/bulk}]
  passes:
    on a creation: [*create]
    no key: [{method: PATCH}]

header.request:
  policy: {extends: bcs}
  fires:
    another scheme: [{request_headers: {Authorization: Token abcdefgh1}}]
    another content type: [{method: POST, request_body: a, request_headers: {Content-Type: text/plain}}]
    an upload as JSON:
      - {method: POST, path: /api/v1/integration/payments/imports, request_headers: {Content-Type: application/json}}
    a session id that is no UUIDv4: [{path: /api/v1/mcp/tools, request_headers: {X-MCP-Session-Id: "17"}}]
    a session id elsewhere: [{request_headers: {X-MCP-Session-Id: 3f2b8c1e-5d4a-4b6f-9a7c-1e2d3c4b5a69}}]
    the transport's session id elsewhere: [{path: /api/v1/mcp/tools, request_headers: {Mcp-Session-Id: s1}}]
    a session that is not echoed:
      - &initialize
        method: POST
        path: /api/v1/mcp
        request_body: {method: initialize}
        request_headers: {Content-Type: application/json}
        response_headers: {Mcp-Session-Id: s1}
      - &call {<<: *initialize, request_body: {method: tools/list}, response_headers: {}}
    another session: [*initialize, {<<: *call, request_headers: {Content-Type: application/json, Mcp-Session-Id: s2}}]
  passes:
    a session that is echoed:
      - *initialize
      - {<<: *call, request_headers: {Content-Type: application/json, Mcp-Session-Id: s1}}
    a second initialize: [*initialize, {<<: *initialize, status: 429, response_headers: {}}]
    a POST with no body: [{method: POST}]
  unchecked:
    a credential that the log withholds: [{request_headers: {Authorization: REDACTED}}]

paging.small:
  policy: {extends: finance-os}
  fires:
    a run of tiny pages: [{times: 12, path: "/api/v1/items?per_page=1&page={n}"}]
  passes:
    full pages: [{times: 12, path: "/api/v1/items?per_page=100&page={n}"}]
    a few: [{times: 3, path: "/api/v1/items?per_page=1&page={n}"}]
    polling for the newest: [{times: 12, path: "/api/v1/items?per_page=1"}]

leak.url:
  policy: {extends: bcs}
  fires:
    a key as a parameter: [{path: "/api/v1/items?api_key=abc123"}]
    a password: [{path: "/api/v1/login?user=a&password=hunter2"}]
    a token in the path: [{path: /api/v1/tokens/bcs_0123456789abcdef}]
    an encoded token: [{path: "/api/v1/items?next=%2F%3Ft%3Dbcs%5F0123456789abcdef"}]
    a password before the host: [{path: "https://ada:hunter2@api.example.com/api/v1/items"}]
  passes:
    a page token: [{path: "/api/v1/items?page_token=CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA"}]
    a sort key: [{path: "/api/v1/items?key=name&sort_key=id"}]
    an id: [{path: /api/v1/items/3f2b8c1e-5d4a-4b6f-9a7c-1e2d3c4b5a69}]

sql:
  policy: {rules: {sql: {sql: duration_ms > 2000, message: A response took over two seconds}}}
  fires:
    a slow response: [{duration_ms: 2500}]
  passes:
    a quick one: [{}]

session.unissued:
  policy: {extends: bcs}
  fires:
    no session: [{<<: *initialize, response_headers: {}}]
  passes:
    a session: [*initialize, *call]

limit.implausible:
  policy: {extends: bcs}
  fires:
    above the highest override: [{response_headers: {X-RateLimit-Limit: 20000}}]
    refused with quota left: [{status: 429, response_headers: {X-RateLimit-Limit: 60, X-RateLimit-Remaining: 9}}]
  passes:
    the highest override: [{response_headers: {X-RateLimit-Limit: 10000}}]

size.premature:
  policy: {extends: bcs}
  fires:
    within the cap: [{method: POST, status: 413, request_bytes: 500000}]
  passes:
    over the cap: [{method: POST, status: 413, request_bytes: 2000000}]

webhook.limited:
  policy: {extends: finance-os}
  fires:
    a refused webhook: [{method: POST, path: /api/v1/webhooks/psp, status: 429}]
  passes:
    a refused read: [{status: 429}]

schema.undeclared:
  policy: &described
    openapi:
      openapi: 3.1.0
      servers: [{url: "https://api.example/api/v1"}]
      security: [{bearer: []}]
      components:
        securitySchemes:
          bearer: {type: http, scheme: bearer}
          key: {type: apiKey, in: header, name: X-Api-Key}
        schemas:
          Item:
            type: object
            required: [id]
            properties:
              id: {type: integer}
              note: {type: [string, "null"]}
              password: {type: string, writeOnly: true}
              labels: {type: object, additionalProperties: {type: string}}
              extra: {type: object}
              parts: {type: array, items: {$ref: "#/components/schemas/Item"}}
      paths:
        /items:
          get:
            responses:
              "200": {content: {application/json: {schema: {$ref: "#/components/schemas/Item"}}}}
              4XX: {description: Refused}
        /items/{name}:
          get: {deprecated: true, security: [{key: []}], responses: {default: {description: Any}}}
        /items/count:
          get: {security: [], responses: {"200": {description: A number}}}
  fires:
    a field that is not listed: [{response_body: {id: 1, margin: 3}}]
    in one element of a list: [{response_body: {id: 1, parts: [{id: 2}, {id: 3, margin: 3}]}}]
    one that is only for writing: [{response_body: {id: 1, password: x}}]
    even if null: [{response_body: {id: 1, margin: null}}]
  passes:
    listed fields: [{response_body: {id: 1, note: null, parts: [{id: 2}]}}]
    the keys of a map: [{response_body: {id: 1, labels: {colour: red}}}]
    an object that lists no fields: [{response_body: {id: 1, extra: {any: {thing: 1}}}}]
    a response without a schema: [{status: 404, response_body: {margin: 3}}]
  unchecked:
    a body that was not logged: [{response_body: null, response_bytes: 90}]
    a cut body: [{response_body: '{"id": 1, "no'}]
    a success under another status: [{status: 201, response_body: {id: 1, margin: 3}}]

schema.mismatch:
  policy: *described
  fires:
    a missing field: [{response_body: {note: x}}]
    missing from one element of a list: [{response_body: {id: 1, parts: [{id: 2}, {note: x}]}}]
    a number as text: [{response_body: {id: "1"}}]
    a fraction for an integer: [{response_body: {id: 1.5}}]
    null where it is not allowed: [{response_body: {id: null}}]
    a wrong value in a map: [{response_body: {id: 1, labels: {size: 3}}}]
    a list for an object: [{response_body: [{id: 1}]}]
  passes:
    an optional field left out: [{response_body: {id: 1}}]
    null where it is allowed: [{response_body: {id: 1, note: null}}]
    an empty list: [{response_body: {id: 1, parts: []}}]
    an undeclared field: [{response_body: {id: 1, margin: 3}}]
  unchecked:
    a body that was not logged: [{response_body: null, response_bytes: 90}]

auth.unenforced:
  policy: *described
  fires:
    no credential: [{request_headers: {Authorization: null}}]
    not the one that it requires: [{path: /api/v1/items/a}]
  passes:
    a credential: [{}]
    a key in its header: [{path: /api/v1/items/a, request_headers: {X-Api-Key: k3y-0123456789}}]
    refused without one: [{status: 401, request_headers: {Authorization: null}}]
    an open operation: [{path: /api/v1/items/count, request_headers: {Authorization: null}}]

route.undeclared:
  policy: *described
  fires:
    another path: [{path: /api/v1/debug}]
    another method: [{method: DELETE, status: 204, response_body: ""}]
    outside the base path: [{path: /items}]
  passes:
    a parameter: [{path: /api/v1/items/blue-chair}]
    a slash at the end: [{path: /api/v1/items/}]
    a path that was not found: [{path: /wp-login.php, status: 404}]
    HEAD where GET is listed: [{method: HEAD, response_body: ""}]
    a browser's preflight: [{method: OPTIONS, status: 204, response_body: ""}]

status.undeclared:
  policy: *described
  fires:
    another success: [{status: 202}]
    an error of its own: [{status: 500}]
  passes:
    within a range: [{status: 409}]
    under default: [{path: /api/v1/items/a, status: 500}]
    a limiter's refusal: [{path: /api/v1/items/count, status: 429}]

route.deprecated:
  policy: *described
  fires:
    a call to it: [{path: /api/v1/items/blue-chair}]
  passes:
    the literal path beside it: [{path: /api/v1/items/count}]
