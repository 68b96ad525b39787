name: gin
title: Go's Gin, and KrakenD
aliases: krakend
padded: true
patterns:
  tag: '(?:\[[\w -]+\] *)?'
  logged: '\d{4}/\d\d/\d\d(?: -)? [\d:.]+'
  kind: '(?: \[AccessLog\])?'
  took: '[\d.hm]+[a-zµμ]+'
  client: '[\da-fA-F.:]*'
  method: '[A-Z]+'
  bare_path: '/[^ ]*'
templates:
  - $tag$logged$kind | $status | $took | $client | $method "$path"
  - $tag$logged$kind | $status | $took | $client | $method $bare_path
messages: ['^(?:\[GIN-debug\] )?[A-Z]+ +/\S* +--> ', '\d (?:▶ )?(?:KRAKEND )?(?:DEBUG|INFO|WARNING|WARNIN|ERROR|CRITICAL)\b']
chatty: true
fields:
  end_time: "replace(replace({logged}, ' - ', ' '), '/', '-')"
  duration: took
  client_ip: client
  method: method
  path: [path, bare_path]
  status: status
samples:
  - log: '[GIN] 2026/05/04 - 10:01:02 | 429 |       1m1.75s |       192.0.2.1 | GET      "/v1/orders?page=2"'
    gives: {time: "2026-05-04T10:00:00.250", status: 429, client_ip: 192.0.2.1, query: page=2}
  - log: '[KRAKEND] 2026/05/04 - 10:00:00.750 [AccessLog] | 200 |    87.348µs |     ::1 | POST     /v1/orders'
    gives: {method: POST, path: /v1/orders, duration_ms: 0.087, client_ip: "::1"}
