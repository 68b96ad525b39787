name: traefik-clf
title: Traefik common log format
aliases: traefik
extends: nginx-json
family: clf
patterns: {count: '\d+', router: '"[^"]*"|-', server: '"[^"]*"|-'}
templates:
  - $remote_addr - $remote_user [$start_time_local] "$request" $status $body_bytes_sent "$referer" "$agent" $count "$router_name" "$server_url" ${duration_ms}ms
  - $remote_addr - $remote_user [$start_time_local] "$request" $status $body_bytes_sent "$referer" "$agent" $count $router $server ${duration_ms}ms
messages:
  - '^time="[^"]+" level=\w+ msg='
  - '^(?:\d{4}-[\d:.TZ+-]+ )?(?:TRC|DBG|INF|WRN|ERR|FTL) '
samples:
  - log: 198.51.100.9, 192.0.2.1 - - [04/May/2026:10:00:00 +0000] "GET / HTTP/2.0" 404 19 "-" "-" 7 - - 3ms
    gives: {time: "2026-05-04T10:00:00", client_ip: 192.0.2.1, duration_ms: 3.0}
