name: caddy
title: Caddy JSON
recognise: [[ts, request.uri, request.method]]
requires: access_mark
fields:
  # An error entry has the request too, but no size. The access entry for it follows.
  access_mark: ["CASE WHEN {logger} LIKE 'http.log.access%' THEN 'yes' END", size]
  message: [msg, level]
  end_time: ts
  duration_s: duration
  duration: duration
  client_ip: [request.client_ip, request.remote_ip, request.remote_addr]
  basic_user: user_id
  method: request.method
  host: request.host
  path: request.uri
  status: status
  request_bytes: bytes_read
  response_bytes: size
request_headers: request.headers
response_headers: resp_headers
samples:
  - log: >-
      {"ts":1777888800.75,"request":{"remote_ip":"192.0.2.1","method":"GET","uri":"/v1/orders",
      "headers":{"Authorization":[]}},"duration":0.5,"size":9,"status":200,
      "resp_headers":{"Content-Type":["text/plain"]}}
    gives: {time: "2026-05-04T10:00:00.250", caller_kind: unknown, response_content_type: text/plain}
