name: kong
title: Kong file-log and http-log
recognise: [[started_at, latencies], [started_at, request.uri]]
messages:
  - '^\d{4}/\d\d/\d\d [\d:]+ \[\w+\] \d+#\d+: |^nginx: \[\w+\] '
fields:
  time: started_at
  duration_ms: latencies.request
  client_ip: client_ip
  caller: [consumer.username, consumer.custom_id, consumer.id, authenticated_entity.id]
  method: request.method
  path: [request.uri, request.url]
  host: [request.headers.host, "regexp_extract({request.url}, '//(?:[^/@]*@)?([^/]+)', 1)"]
  status: response.status
  upstream_status: [upstream_status, upstream_info.upstream_status]
  refused_by: "CASE {source} WHEN 'upstream' THEN 'backend' END"
  request_id: [request.id, correlation_id]
  request_wire_bytes: request.size
  response_wire_bytes: response.size
  request_body: request.body
  response_body: response.body
request_headers: request.headers
response_headers: response.headers
samples:
  - log: >-
      {"started_at":1777888800250,"latencies":{"request":4},"client_ip":"192.0.2.1",
      "request":{"method":"GET","uri":"\/v1\/orders","headers":{"authorization":"REDACTED"}},
      "response":{"status":200,"headers":{"ratelimit-limit":"60"}}}
    gives: {time: "2026-05-04T10:00:00.250", caller_kind: unknown, advertised_limit: 60}
