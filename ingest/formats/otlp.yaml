name: otlp
title: OpenTelemetry logs as OTLP JSON, with current or older attribute names
aliases: opentelemetry
envelope: logRecords
recognise: [timeUnixNano, observedTimeUnixNano]
# Turns the list of typed attributes into plain keys.
prepare: |
  '{"timeUnixNano":' || coalesce(text::JSON -> 'timeUnixNano', 'null')
  || ',"observedTimeUnixNano":' || coalesce(text::JSON -> 'observedTimeUnixNano', 'null')
  || ',"traceId":' || coalesce(text::JSON -> 'traceId', 'null')
  || array_to_string(list_transform(
       coalesce(from_json(text, '{"attributes": [{"key": "VARCHAR", "value": {
         "stringValue": "VARCHAR", "intValue": "VARCHAR", "doubleValue": "VARCHAR",
         "arrayValue": {"values": [{"stringValue": "VARCHAR"}]}}}]}').attributes, []),
       lambda a: ',' || to_json(a.key) || ':' || to_json(coalesce(
         a.value.stringValue, a.value.intValue, a.value.doubleValue,
         a.value.arrayValue.values[1].stringValue, ''))), '')
  || '}'
requires: [method, path, status]
fields:
  time: ["nullif({timeUnixNano}, '0')", observedTimeUnixNano]
  client_ip: [client.address, network.peer.address, http.client_ip, net.sock.peer.addr]
  caller: [enduser.id, user.id, user.name]
  method: [http.request.method_original, http.request.method, http.method]
  host: [server.address, net.host.name, http.host]
  path: [url.path, http.target, url.full, http.url]
  query: url.query
  status: [http.response.status_code, http.status_code]
  request_id: traceId
  request_bytes: [http.request.body.size, http.request_content_length]
  response_bytes: [http.response.body.size, http.response_content_length]
  request_wire_bytes: http.request.size
  response_wire_bytes: http.response.size
  request_body: http.request.body.content
  response_body: http.response.body.content
request_headers: {prefix: http.request.header., logs: seen}
response_headers: {prefix: http.response.header., logs: seen}
samples:
  - log: >-
      {"resourceLogs":[{"scopeLogs":[{"logRecords":[{"timeUnixNano":"0",
      "observedTimeUnixNano":1777888800250000000,"attributes":[
      {"key":"http.target","value":{"stringValue":"/v1/orders?page=2"}},
      {"key":"http.status_code","value":{"intValue":429}},
      {"key":"http.response.header.retry_after","value":{"arrayValue":{"values":[{"stringValue":"7"}]}}}]}]}]}]}
    gives: {time: "2026-05-04T10:00:00.250", path: /v1/orders, status: 429, retry_after_s: 7.0}
