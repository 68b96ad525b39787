version: 1
description: The bcs_ token API. A clock minute for each token, by the token's purpose.

# A token can have its own limit, from 1 to 10,000 a minute. Name it by its fingerprint:
#   callers:
#     3f1c9a7e5b2d8046: {name: erp-sync, tier: integration, rate: 600/minute}
#
# Requests without a bearer token are not counted. Failed ones (401, 403, 422, 500) are.
limits:
  - name: mcp
    group: token
    match:
      authenticated: true
      exclude: &not_bearer {auth_scheme: [basic, other, none]}
      any:
        - tier: mcp
        # Assumed: a token of unknown purpose is an MCP one on the MCP routes.
        - {path: /api/v1/mcp/**, exclude: {tier: integration}}
    rate: 300/minute
  - name: integration
    group: token
    match: &counted {authenticated: true, exclude: *not_bearer}
    rate: 60/minute

client: {behaviour: retries, jitter: 0s, factor: 2, max_wait: 5m, attempts: 5}  # attempts assumed

audit:
  exclude: {path: [/admin/**, /api/v1/admin/**]}  # paths assumed

rules:
  leak.field:
    fields:
      - token_hash
      - credentials_id
      - metadata_json
      - secret_id
      - signing_secret
      - refresh_token
      - access_token
      - private_key
      - bank_reference
      - sign_url
  leak.value:
    patterns:
      - &token {name: a raw bcs_ token, pattern: 'bcs_[A-Za-z0-9_-]{16,}'}
      - name: a full account number
        pattern: '[0-9]{20}'
        standalone: true
        exclude:
          path: "**/statements/*/export"  # path assumed
          any:
            - query: {format: json}
            - {response_type: json, exclude: {query: {format: [csv, 1c]}}}
  header.missing:
    require:
      - headers: [X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset]
        match: *counted
      - headers: Retry-After
        match: {status: 429}
      - headers: X-Request-Id
  header.value: {reset: epoch, window: 60s}
  header.echo: {header: X-Request-Id}
  error.shape:
    shapes:
      - fields: [error.code, error.message]
      - {match: {status: 429}, code: rate_limited, fields: error.details.retry_after_seconds}
      - {match: {status: 413}, code: payload_too_large}
  size.unenforced:
    caps:  # binary units assumed
      - {match: &upload {method: POST, path: "**/integration/payments/imports"}, max: 10MiB}
      - {match: &rpc {method: POST, path: /api/v1/mcp}, max: 16KiB}
      - {match: {method: [POST, PUT]}, max: 1MiB}
  encoding.wrong:
    exports:
      - match: {method: GET, query: {format: 1c}}
        charset: [cp1251, windows-1251]
        must_state: true
      - match: {method: GET, query: {format: csv}}
        charset: utf-8
        delimiter: ","
  status.unexpected:
    expect:
      - match: {method: DELETE, path: /api/v1/mcp}
        never: [404, 2xx]
        allowed: 204
        reason: deleting a session always succeeds with 204
      - match: {path: /api/v1/**, authenticated: false, exclude: {method: OPTIONS}}
        never: 2xx
        reason: a guest was served
  # Off until you list the origins of MCP_ALLOWED_ORIGINS under `allowed`.
  origin.unlisted:
    enabled: false
    match: {path: /api/v1/mcp/**}
  # Only warnings, since this preset guesses at purposes and knows no overrides.
  limit.unenforced: {severity: warning, prefer_advertised: true}
  limit.premature: {severity: warning, prefer_advertised: true}
  idempotency.duplicate:
    operations:
      - match: {method: POST, path: "**/payments/imports/**/submit"}
        fields: external_id
      - match: {method: POST, path: "**/statements"}
        fields: [external_id, bank_account_id, date_from, date_to]
        same_body: false
  schema.breaking:
    # One JSON-RPC route answers many methods, each with its own shape.
    exclude: *rpc
  retry.early:
  retry.no_backoff: {max_wait: 5m}
  retry.unsafe:
    match: [*upload, &initialize {method: POST, path: /api/v1/mcp, body: {method: initialize}}]
    keys_protect: false
    remedy: Each upload makes a batch and each initialize a session. Check before repeating one.
  header.request:
    conventions:
      - header: Authorization
        match: {exclude: {method: OPTIONS}}
        required: true
        pattern: '^(?i:Bearer) +bcs_'
        expected: Bearer bcs_…
      - header: Content-Type
        match: {method: POST, path: "**/payments/imports"}
        required: true
        pattern: '(?i)^multipart/form-data'
        expected: multipart/form-data
      - header: Content-Type
        match: {method: [POST, PUT], has_body: true, exclude: {path: "**/payments/imports"}}
        required: true
        pattern: '(?i)^application/json\s*(;\s*charset="?utf-?8"?\s*)?$'
        expected: application/json in UTF-8
      - header: X-MCP-Session-Id
        pattern: '(?i)^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$'
        expected: a UUIDv4
      - header: X-MCP-Session-Id
        match: {exclude: {path: /api/v1/mcp/*/**}}
        forbidden: true
      - header: Mcp-Session-Id
        match: {exclude: {path: /api/v1/mcp}}
        forbidden: true
    session:
      header: Mcp-Session-Id
      match: {path: /api/v1/mcp, method: [GET, POST, DELETE]}
      opens: *initialize
  leak.url:
    patterns: *token
  session.unissued:
    kind: header.missing
    severity: warning
    require:
      - {headers: Mcp-Session-Id, match: {status: 2xx, any: [*initialize]}}
    remedy: Issue a session id in the answer to every initialize.
  limit.implausible:
    severity: warning
    match: *counted
    sql: advertised_limit NOT BETWEEN 1 AND 10000 OR (status = 429 AND advertised_remaining > 0)
    message: The advertised limit is outside 1 to 10,000, or a 429 advertises quota left
    remedy: Check the token's override, and that the headers come from the limiter that refused.
  size.premature:
    severity: warning
    match: {status: 413}
    sql: >-
      coalesce(request_body_bytes, request_bytes) <= CASE WHEN path = '/api/v1/mcp' THEN 16000
      WHEN path LIKE '%/integration/payments/imports' THEN 10000000 ELSE 1000000 END
    message: A body within the documented cap was refused as too large
    remedy: Raise the proxy's own body limit to the documented cap.
