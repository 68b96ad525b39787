name: combined
title: nginx and Apache combined and common, with %D, %I %O or X-Forwarded-For after them
aliases: [nginx, apache, common, clf]
extends: nginx-json
family: clf
patterns:
  http_x_forwarded_for: '-|(?:[\da-fA-F.:\[\]]+|unknown)(?:, ?[\w.:\[\]-]+)*'
  bytes_in: '\d+'
templates:
  - $remote_addr $ident $remote_user [$time_local] "$request" $status $body_bytes_sent "$referer" "$agent"
  - $remote_addr $ident $remote_user [$time_local] "$request" $status $body_bytes_sent "$referer" "$agent" "$http_x_forwarded_for"
  - $remote_addr $ident $remote_user [$start_time_local] "$request" $status $body_bytes_sent "$referer" "$agent" $served_in
  - $remote_addr $ident $remote_user [$start_time_local] "$request" $status $body_bytes_sent "$referer" "$agent" $bytes_in $bytes_sent
  - $remote_addr $ident $remote_user [$time_local] "$request" $status $body_bytes_sent
  - $remote_addr $ident $remote_user [$start_time_local] "$request" $status $body_bytes_sent $served_in
fields:
  duration_us: [served_in, duration_us]
  request_wire_bytes: bytes_in
assumes:
  served_in: >-
    its duration was read as microseconds, as Apache's %D is. Tomcat before 10 writes milliseconds:
    for that, pass the format as --log-format with %{ms}T in place of %D
  bytes_in: the two numbers that end its lines were read as Apache's %I and %O, the bytes in and out
samples:
  - log: 192.0.2.1 - - [04/May/2026:12:00:00 +0200] "GET /v1/orders HTTP/1.1" 200 51 "-" "curl/8.5"
    gives: {time: "2026-05-04T10:00:00", response_bytes: 51, caller_kind: unknown}
  - log: 192.0.2.1 - - [04/May/2026:10:00:00 +0000] "GET / HTTP/1.1" 200 - "-" "a \"b\"" 2500000
    gives: {time: "2026-05-04T10:00:00", duration_ms: 2500.0}
