name: aws-apigw-json
title: AWS API Gateway, the JSON templates
aliases: [aws-apigw, apigw]
recognise:
  - [requestTime, resourcePath]
  - [requestTime, routeKey]
  - [requestTimeEpoch]
  - [requestTime, httpMethod, responseLength]
logs_query: false
fields:
  time: [requestTimeEpoch, requestTime]
  duration_ms: responseLatency
  client_ip: [ip, sourceIp, identity.sourceIp]
  caller: [apiKeyId, identity.apiKeyId, caller, user]
  token: [apiKey, identity.apiKey]
  method: httpMethod
  host: domainName
  path: [path, resourcePath, "regexp_replace({routeKey}, '^[A-Z]+ ', '')"]
  status: status
  upstream_status: [integration.status, functionResponseStatus]
  refused_by:
    - "CASE WHEN {errorResponseType} IN ('THROTTLED', 'QUOTA_EXCEEDED') THEN 'limiter' END"
    - "CASE {errorResponseType} WHEN 'WAF_FILTERED' THEN 'other' END"
  request_id: requestId
  response_bytes: responseLength
samples:
  - log: >-
      {"requestId":"r-1","ip":"192.0.2.1","requestTime":"04/May/2026:10:00:00 +0000",
      "requestTimeEpoch":"1777888800250","httpMethod":"GET","routeKey":"GET /orders/{id}",
      "status":"200","apiKeyId":"k7"}
    gives: {time: "2026-05-04T10:00:00.250", route: "/orders/{id}", caller: k7}
