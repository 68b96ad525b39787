name: har
title: HTTP Archive 1.2
envelope: entries
recognise: [startedDateTime]
fields:
  time: startedDateTime
  duration_ms: time
  method: request.method
  path: request.url
  status: response.status
  request_bytes: request.bodySize
  response_bytes: [response.content.size, response.bodySize]
  request_body: request.postData.text
  response_body:
    - "CASE WHEN {response.content.encoding} = 'base64' THEN try(decode(from_base64({response.content.text}), 'replace')) END"
    - response.content.text
request_headers: request.headers
response_headers: response.headers
samples:
  - log: >-
      {"log":{"pages":[{"startedDateTime":"2026-05-04T09:00:00Z"}],"entries":[
      {"startedDateTime":"2026-05-04T10:00:00.250Z","time":40,
      "request":{"method":"GET","url":"https://api.example.com/v1/orders","headers":[]},
      "response":{"status":429,"headers":[{"name":"Retry-After","value":"7"}],
      "content":{"size":8,"encoding":"base64","text":"eyJpZCI6MX0="}}}]}}
    gives: {time: "2026-05-04T10:00:00.250", retry_after_s: 7.0, response_keys: ",id,"}
