version: 1
description: NGENSIA. 120 requests a minute for each key, idempotency keys, and operation warnings.

# A separate limit on parallel requests also answers 429. Its size is not documented. To model it:
#   - {name: parallel, algorithm: concurrency, max: 10}
limits:
  - name: per-key
    match: {authenticated: true, key_refused: false}
    rate: 120/minute  # a clock minute is assumed

client: {behaviour: retries, wait: 60s, jitter: 0s, factor: 1}

rules:
  header.missing:
    require:
      - headers: [X-RateLimit-Limit, X-RateLimit-Remaining]
        match: {exclude: [{status: [401, 429]}, {authenticated: false}]}
  header.value:
  error.shape:
    shapes:
      - fields: [error.code, error.message, error.correlationId]
  size.unenforced:
    caps:
      - {match: {request_type: json}, max: 10MiB}
  # Only warnings, since this preset knows no overrides.
  limit.unenforced: {severity: warning, prefer_advertised: true}
  # The limit on parallel requests can refuse with quota left, which is no fault.
  limit.premature: {severity: info, prefer_advertised: true}
  idempotency.conflict:
    exclude: &unprotected [{method: PATCH}, {path: ["**/imports/run", "**/bulk"]}]
  idempotency.expired: {lifetime: 24h, exclude: *unprotected}
  idempotency.duplicate:
    operations: [{same_body: true}]
    id_fields: [id, data.id]  # assumed
    exclude: *unprotected
  idempotency.key: {pattern: '[A-Za-z0-9._:-]{8,128}'}
  # Six kinds of creation take a key, but their paths are not given. List them under `supported`.
  idempotency.unsupported:
    unsupported: *unprotected
  warning.operation:
    headers: X-NGENSIA-Operation-Warning
  retry.early:
  retry.unsafe:
  retry.after_warning:
    headers: X-NGENSIA-Operation-Warning
  retry.hopeless:
    advice:
      400: correct the request to fit the schema
      401: check the key, its expiry and its owner
      403: check the scope and the owner's rights
      404: check the id and the access to it
      409: read the current data and confirm the intent
      413: make the request smaller; JSON is capped at 10 MiB
      422: check the transition, its conditions and the required fields
  size.premature:
    severity: warning
    match: {status: 413, request_type: json}
    sql: coalesce(request_body_bytes, request_bytes) <= 10485760
    message: A JSON body within 10 MiB was refused as too large
    remedy: Raise the proxy's own body limit to the documented cap.
