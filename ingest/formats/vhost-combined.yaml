name: vhost-combined
title: Apache vhost_combined and vhost_common
aliases: apache
extends: nginx-json
patterns: {remote_addr: '[^ -][^ ]*', host: '[^ :,]+'}
templates:
  - $host:$server_port $remote_addr $ident $remote_user [$start_time_local] "$request" $status $bytes_sent "$referer" "$agent"
  - $host:$server_port $remote_addr $ident $remote_user [$start_time_local] "$request" $status $bytes_sent "$referer" "$agent" $duration_us
  - $host $remote_addr $ident $remote_user [$start_time_local] "$request" $status $body_bytes_sent "$referer" "$agent"
  - $host $remote_addr $ident $remote_user [$start_time_local] "$request" $status $body_bytes_sent
samples:
  - log: api.example.com:443 192.0.2.1 - - [04/May/2026:10:00:00 +0000] "GET / HTTP/1.1" 200 310 "-" "-"
    gives: {host: api.example.com, client_ip: 192.0.2.1, response_bytes: 310}
