name: envoy-json
title: Envoy and Istio JSON
aliases: [envoy, istio]
extends: native
recognise:
  - [start_time, response_flags]
  - [start_time, response_code, upstream_host]
  - [start_time, response_code, authority]
messages: '^\[\d{4}-[\d: .-]+\]\[\d+\]\[\w+\]\['
fields:
  time: start_time
  duration_ms: duration
  duration: []
  client_address: downstream_remote_address
  client_ip: [downstream_remote_address_without_port, http_x_forwarded_for]
  path: [path, x-envoy-origin-path, x-envoy-original-path, request_path, uri, url]
  status: response_code
  refused_by: >-
    CASE WHEN {response_flags} IS NULL THEN 'backend'
    WHEN list_contains(string_split({response_flags}, ','), 'RL') THEN 'limiter' ELSE 'other' END
  request_bytes: bytes_received
  response_bytes: bytes_sent
  response_wire_bytes: []
renames:
  x-forwarded-for: http_x_forwarded_for
  x_forwarded_for: http_x_forwarded_for
samples:
  - log: >-
      {"start_time":"2026-05-04T10:00:00.250Z",":authority":"api.example.com","method":"GET",
      "x-envoy-origin-path":"/v1/orders?page=2","response_code":429,"response_flags":"RL"}
    gives: {host: api.example.com, path: /v1/orders, query: page=2, refused_by: limiter}
  - log: >-
      {"start_time":"2026-05-04T10:00:00.250Z","method":"GET","path":"/v1/orders",
      "response_code":0,"response_flags":"DC","duration":12,
      "downstream_remote_address":"192.0.2.1:4000","x_forwarded_for":"198.51.100.9"}
    gives: {status: null, duration_ms: 12.0, client_ip: 192.0.2.1}
