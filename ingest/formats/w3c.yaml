name: w3c
title: W3C extended logs, whose columns a Fields line names
recognise: [cs-uri-stem, cs-uri, cs-uri-path]
has_directives: true
states_utc: true
fields:
  end_time: "{date} || ' ' || {time}"
  duration_s: "CASE WHEN contains({time-taken}, '.') THEN {time-taken} END"
  duration_ms: "CASE WHEN NOT contains({time-taken}, '.') THEN {time-taken} END"
  client_ip: c-ip
  basic_user: cs-username
  method: cs-method
  host: cs-host
  path: [cs-uri-stem, cs-uri-path, cs-uri]
  query: cs-uri-query
  status: sc-status
  request_wire_bytes: cs-bytes
  response_wire_bytes: [sc-bytes, bytes]
renames:
  X-Forwarded-For: http_x_forwarded_for
  cs(X-Forwarded-For): http_x_forwarded_for
  cs(Authorization): http_authorization
  cs(X-Api-Key): http_x_api_key
  sc(Retry-After): sent_http_retry_after
request_headers: {prefix: http_, logs: listed}
response_headers: {prefix: sent_http_, logs: listed}
assumes:
  time-taken: >-
    time-taken was read as seconds where it has a decimal point, and otherwise as milliseconds:
    if that is wrong, pass a mapping with `duration_s: time-taken`
samples:
  - log: "#Fields: date time c-ip cs-method cs-uri sc-status time-taken\n2026-05-04 10:00:01 192.0.2.1 GET /v1/orders?page=2 200 0.750"
    gives: {time: "2026-05-04T10:00:00.250", path: /v1/orders, query: page=2, duration_ms: 750.0}
