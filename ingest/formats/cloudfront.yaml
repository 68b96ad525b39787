name: cloudfront
title: AWS CloudFront standard logs
recognise: [x-edge-location, x-edge-request-id, x-edge-result-type, x-host-header]
has_directives: true
patterns: {date: '\d{4}-\d\d-\d\d', sc_status: '\d{3}', c_ip: '[\da-fA-F.:]+', range_end: '[^\t]*'}
escape: none
templates:
  - "$date\t$time\t$x_edge_location\t$sc_bytes\t$c_ip\t$cs_method\t$cs_host\t$cs_uri_stem\t$sc_status\t$referer\t$agent\t$cs_uri_query\t$cookie\t$x_edge_result_type\t$x_edge_request_id\t$x_host_header\t$cs_protocol\t$cs_bytes\t$time_taken\t$http_x_forwarded_for\t$ssl_protocol\t$ssl_cipher\t$result_type\t$protocol_version\t$fle_status\t$fle_fields\t$c_port\t$first_byte\t$detailed_type\t$sent_http_content_type\t$content_length\t$range_start\t$range_end"
  - "$date\t$time\t$x_edge_location\t$sc_bytes\t$c_ip\t$cs_method\t$cs_host\t$cs_uri_stem\t$sc_status\t$referer\t$agent\t$cs_uri_query\t$cookie\t$x_edge_result_type\t$x_edge_request_id\t$x_host_header\t$cs_protocol\t$cs_bytes\t$time_taken\t$http_x_forwarded_for\t$ssl_protocol\t$ssl_cipher\t$result_type\t$protocol_version\t$fle_status\t$fle_fields"
  - "$date\t$time\t$x_edge_location\t$sc_bytes\t$c_ip\t$cs_method\t$cs_host\t$cs_uri_stem\t$sc_status\t$referer\t$agent\t$cs_uri_query\t$cookie\t$x_edge_result_type\t$x_edge_request_id\t$x_host_header\t$cs_protocol\t$cs_bytes\t$time_taken\t$http_x_forwarded_for\t$ssl_protocol\t$ssl_cipher\t$result_type\t$protocol_version"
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
  - log: "#Version: 1.0\n#Fields: date time x-edge-location c-ip cs-method cs-uri-stem sc-status time-taken\n2026-05-04\t10:00:01\tAAA1\t192.0.2.1\tGET\t/a%2520b\t000\t0.750"
    gives: {time: "2026-05-04T10:00:00.250", path: /a%20b, status: null}
