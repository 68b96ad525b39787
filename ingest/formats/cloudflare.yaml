name: cloudflare
title: Cloudflare Logpush, http_requests
recognise: [EdgeStartTimestamp, EdgeEndTimestamp]
fields:
  time: EdgeStartTimestamp
  end_time: EdgeEndTimestamp
  client_ip: ClientIP
  method: ClientRequestMethod
  host: ClientRequestHost
  path: [ClientRequestURI, ClientRequestPath]
  status: EdgeResponseStatus
  upstream_status: OriginResponseStatus
  refused_by:
    - >-
      CASE WHEN {SecuritySources} NOT ILIKE '%ratelimit%' THEN NULL
      WHEN {SecurityAction} ILIKE 'block' THEN 'limiter'
      WHEN {SecurityAction} ILIKE 'log' THEN 'dry_run' END
    - "CASE WHEN {SecurityAction} ILIKE 'block' AND {EdgeResponseStatus} <> '429' THEN 'other' END"
  request_id: RayID
  request_wire_bytes: ClientRequestBytes
  response_bytes: EdgeResponseBodyBytes
  response_wire_bytes: EdgeResponseBytes
request_headers: {prefix: RequestHeaders., logs: seen}
response_headers: {prefix: ResponseHeaders., logs: seen}
samples:
  - log: >-
      {"EdgeStartTimestamp":1777888800250000000,"EdgeEndTimestamp":1777888800290000000,
      "ClientRequestURI":"/v1/orders","EdgeResponseStatus":429,"RayID":"8f1"}
    gives: {time: "2026-05-04T10:00:00.250", duration_ms: 40.0, request_id: 8f1}
