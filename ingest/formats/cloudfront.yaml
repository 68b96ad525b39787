name: cloudfront
title: AWS CloudFront standard logs, and other W3C logs with the same columns
recognise: [[cs-uri-stem]]
states_utc: true
fields:
  end_time: [timestamp(ms), "{date} || ' ' || {time}", timestamp]
  duration_s: time-taken
  client_ip: c-ip
  method: cs-method
  host: [x-host-header, cs(Host)]
  # CloudFront percent-encodes what the client has already encoded.
  path: "coalesce(try(url_decode({cs-uri-stem})), {cs-uri-stem})"
  query: "coalesce(try(url_decode({cs-uri-query})), {cs-uri-query})"
  status: sc-status
  request_id: x-edge-request-id
  request_wire_bytes: cs-bytes
  response_wire_bytes: sc-bytes
renames:
  x-forwarded-for: http_x_forwarded_for
  sc-content-type: sent_http_content_type
request_headers: {prefix: http_, logs: listed}
response_headers: {prefix: sent_http_, logs: listed}
samples:
  - log: "#Version: 1.0\n#Fields: date time c-ip cs-method cs-uri-stem sc-status time-taken\n2026-05-04\t10:00:01\t192.0.2.1\tGET\t/a%2520b\t000\t0.750"
    gives: {time: "2026-05-04T10:00:00.250", path: /a%20b, status: null}
