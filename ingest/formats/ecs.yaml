name: ecs
title: Elastic Common Schema, with nested or dotted keys
recognise:
  - ["@timestamp", ecs.version]
  - ["@timestamp", http.request.method]
  - ["@timestamp", http.response.status_code]
  - ["@timestamp", url.original]
requires: [method, path, status]
fields:
  time: [event.start, "@timestamp"]
  duration_ns: event.duration
  client_ip: [client.ip, source.ip, client.address, source.address]
  caller: [user.name, user.id]
  method: http.request.method
  host: url.domain
  path: [url.path, url.original, url.full]
  query: [url.query, "nullif(split_part({url.original}, '?', 2), '')"]
  message: [message, log.level]
  status: http.response.status_code
  request_id: [http.request.id, event.id]
  request_bytes: http.request.body.bytes
  response_bytes: http.response.body.bytes
  request_wire_bytes: http.request.bytes
  response_wire_bytes: http.response.bytes
  request_body: http.request.body.content
  response_body: http.response.body.content
request_headers: {prefix: http.request.headers., logs: seen}
response_headers: {prefix: http.response.headers., logs: seen}
samples:
  - log: >-
      {"@timestamp":"2026-05-04T10:00:00.250Z","http.request.method":"get",
      "http":{"response":{"status_code":200}},"url.path":"/v1/orders","event.duration":40000000}
    gives: {method: GET, status: 200, duration_ms: 40.0}
