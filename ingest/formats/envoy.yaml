name: envoy
title: Envoy and Istio text
aliases: istio
extends: nginx-json
patterns: {start_time: '\d{4}-[^\]]+'}
templates:
  - '[$start_time] "$request" $status $flags $request_bytes $response_bytes $duration_ms $service_time "$http_x_forwarded_for" "$agent" "$request_id" "$host" "$backend"'
  - '[$start_time] "$request" $status $flags $details $ending "$failure" $request_bytes $response_bytes $duration_ms $service_time "$http_x_forwarded_for" "$agent" "$request_id" "$host" "$backend" $cluster $outgoing $local $peer ...'
  - '[$start_time] "$request" $status $flags "$mixer" "$failure" $request_bytes $response_bytes $duration_ms $service_time "$http_x_forwarded_for" "$agent" "$request_id" "$host" "$backend" $cluster $outgoing $local $peer ...'
messages: '^\[\d{4}-[\d: .-]+\]\[\d+\]\[\w+\]\['
fields:
  client_address: peer
  refused_by: >-
    CASE WHEN {flags} IS NULL THEN 'backend'
    WHEN list_contains(string_split({flags}, ','), 'RL') THEN 'limiter' ELSE 'other' END
  # Envoy's own layout has no other address. It appends the peer to this list.
  client_ip: http_x_forwarded_for
samples:
  - log: '[2026-05-04T10:00:00.250Z] "GET /v1/orders HTTP/2" 429 RL 0 18 1 - "198.51.100.9,192.0.2.1" "say "hi"" "r-1" "api.example.com" "-"'
    gives: {time: "2026-05-04T10:00:00.250", client_ip: 192.0.2.1, request_id: r-1}
  - log: '[2026-05-04T10:00:00.250Z] "- - -" 0 UF - - "-" 0 0 3 - "-" "-" "-" "-" "10.0.0.1:80" outbound|80||db - 10.0.0.9:80 [2001:db8::7]:4000 - -'
    gives: {status: null, method: null, client_ip: "2001:db8::7"}
