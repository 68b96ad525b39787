name: gcp-lb
title: Google Cloud Logging, load balancer requests
aliases: [gcp, google-cloud]
recognise: [[timestamp, httpRequest.requestUrl], [timestamp, httpRequest, logName]]
requires: [path, method, client_ip]
fields:
  time: timestamp
  duration: httpRequest.latency
  client_ip: httpRequest.remoteIp
  method: httpRequest.requestMethod
  path: httpRequest.requestUrl
  message: [textPayload, jsonPayload.message]
  status: httpRequest.status
  refused_by:
    - >-
      CASE WHEN {jsonPayload.enforcedSecurityPolicy.outcome} <> 'DENY' THEN NULL
      WHEN {jsonPayload.enforcedSecurityPolicy.configuredAction} IN ('THROTTLE', 'RATE_BASED_BAN')
      THEN 'limiter' WHEN {jsonPayload.enforcedSecurityPolicy.outcome} = 'DENY' THEN 'other' END
    - >-
      CASE WHEN {jsonPayload.previewSecurityPolicy.outcome} = 'DENY' AND
      {jsonPayload.previewSecurityPolicy.configuredAction} IN ('THROTTLE', 'RATE_BASED_BAN')
      THEN 'dry_run' END
    - "CASE {jsonPayload.statusDetails} WHEN 'response_sent_by_backend' THEN 'backend' END"
  request_id: insertId
  request_wire_bytes: httpRequest.requestSize
  response_wire_bytes: httpRequest.responseSize
samples:
  - log: >-
      {"timestamp":"2026-05-04T10:00:00.25Z","insertId":"i1","httpRequest":{"latency":"0.040s",
      "requestMethod":"GET","requestUrl":"https://api.example.com/v1/orders","responseSize":"31"}}
    gives: {duration_ms: 40.0, host: api.example.com, status: null, response_bytes: 31}
