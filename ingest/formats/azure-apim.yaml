name: azure-apim
title: Azure API Management GatewayLogs, from storage, Event Hubs or Log Analytics
aliases: azure
envelope: records
recognise: [[callerIpAddress, properties], [TimeGenerated, ResponseCode]]
fields:
  time: [time, TimeGenerated]
  duration_ms: [durationMs, TotalTime]
  client_ip: callerIpAddress
  caller: [properties.apimSubscriptionId, ApimSubscriptionId, properties.userId, UserId]
  method: [properties.method, Method]
  path: [properties.url, Url]
  status: [properties.responseCode, ResponseCode]
  request_id: correlationId
  upstream_status: [properties.backendResponseCode, BackendResponseCode]
  request_wire_bytes: [properties.requestSize, RequestSize]
  response_wire_bytes: [properties.responseSize, ResponseSize]
  request_body: [properties.requestBody, RequestBody]
  response_body: [properties.responseBody, ResponseBody]
request_headers:
  - {prefix: properties.requestHeaders., logs: seen}
  - {prefix: RequestHeaders., logs: seen}
response_headers:
  - {prefix: properties.responseHeaders., logs: seen}
  - {prefix: ResponseHeaders., logs: seen}
samples:
  - log: >-
      {"records":[{"time":"2026-05-04T10:00:00.2500000Z","callerIpAddress":"192.0.2.1",
      "properties":"{\"Url\":\"https://api.example.com/v1/orders\",\"ResponseCode\":429}"}]}
    gives: {time: "2026-05-04T10:00:00.250", path: /v1/orders, status: 429}
