version: 1
description: The rules that hold for any API. Every policy starts from these.

rules:
  leak.value:
    # Not JWTs or opaque tokens, unless they are the request's own: a login returns those.
    well_known: true
  leak.trace:
  header.value:
  header.untrue:
  # The limit rules are off until a policy has limits.
  limit.unenforced:
  limit.premature:
  limit.drift:
  limit.near:
  # These are off until a policy has an OpenAPI file.
  schema.undeclared:
  schema.mismatch:
  auth.unenforced:
  route.undeclared:
  status.undeclared:
  route.deprecated:
  header.missing:
  warning.operation:
    headers: [Deprecation, Sunset, Warning]
  retry.early:
  retry.hopeless:
    advice:
      400: correct the request
      401: check the credential
      403: check the permissions
      404: check the id and the access to it
      409: read the current state first
      413: send a smaller body
      422: correct what the server rejected
  leak.url:
