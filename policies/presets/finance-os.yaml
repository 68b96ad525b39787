version: 1
description: Finance OS API. One bucket a request, by key or by address.

# Assumed: a window opens at its first request, as the document's sample Reset is not on a minute.
#
# Early retries escalate a penalty whose size the document does not give. To model it, add to a
# limit, with your own figures:
#   penalty: {duration: 30s, factor: 2, max: 10m}
#
# Partner keys have their own limits. Name one by its fingerprint:
#   callers:
#     3f1c9a7e5b2d8046: {name: partner, limits: {authenticated: 600/minute}}
limits:
  - name: webhooks
    group: bucket
    match: {path: /api/v1/webhooks/**}  # path assumed
    key: global
    rate: unlimited
  - name: guest
    group: bucket
    # Assumed: a key that is refused with 401 counts as a guest.
    match: [{authenticated: false}, {key_refused: true}]
    key: ip
    rate: 10/minute
    anchor: first_request
  # The document gives 30 to 120 a minute for each group. The paths and figures are assumed.
  - name: payments
    group: bucket
    match: {method: POST, path: /api/v1/merchant/payments/**}
    rate: 120/minute
    anchor: first_request
  - name: payouts
    group: bucket
    match: {method: POST, path: [/api/v1/merchant/payouts/**, /api/v1/merchant/withdrawals/**]}
    rate: 30/minute
    anchor: first_request
  - name: refunds
    group: bucket
    match: {method: POST, path: /api/v1/merchant/refunds/**}
    rate: 30/minute
    anchor: first_request
  - name: registries
    group: bucket
    match: {method: POST, path: /api/v1/merchant/registries/**}
    rate: 30/minute
    anchor: first_request
  - name: authenticated
    group: bucket
    match: {authenticated: true}
    rate: 60/minute
    anchor: first_request

client: {behaviour: retries, jitter: 5s, factor: 2, attempts: 3}

rules:
  header.missing:
    require:
      - headers: [X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset]
        match: {exclude: {path: /api/v1/webhooks/**}}
      - headers: Retry-After
        match: {status: 429}
  header.value: {reset: epoch, window: 60s}
  error.shape:
    shapes:
      - {match: {status: 429}, fields: [message, retry_after]}
  # Only warnings, since this preset guesses at groups and knows no overrides.
  limit.unenforced: {severity: warning, prefer_advertised: true}
  limit.premature: {severity: warning, prefer_advertised: true}
  retry.early:
    remedy: Wait for Retry-After. An immediate retry escalates the penalty.
  # The document's sample clients never double their wait. These rules follow its prose.
  retry.no_backoff:
  retry.exhausted: {refusals: 3}
  retry.no_jitter:
    remedy: Add 0 to 5 seconds of jitter to Retry-After.
  paging.small: {parameter: per_page, largest: 100}
  webhook.limited:
    severity: warning
    match: {path: /api/v1/webhooks/**}
    sql: status = 429
    message: A webhook was refused, though webhooks have no limit
    remedy: Take the webhook routes out of the limiter.
