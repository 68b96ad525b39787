name: vhost-combined
title: combined and common with the site's name first, as Apache's vhost formats and nginx-proxy have
aliases: [apache, nginx]
extends: combined
family: clf
patterns:
  remote_addr: '(?:[^ ,]+, ?)*(?:\d+\.\d+\.\d+\.[\dx*]+|[\da-fA-F]*:[\da-fA-F:.]+|unix:|localhost)'
  client_name: '[A-Za-z\d][\w.-]*'
  host: '[\w.*~^$-]+|\[[\da-fA-F:]+\]'
  server_address: '\d+\.\d+\.\d+\.\d+'
  server_port: '\d+'
  http_x_forwarded_for: '-|(?:[\da-fA-F.:\[\]]+|unknown)(?:, ?[\w.:\[\]-]+)*'
templates:
  - $server_address $remote_addr $ident $remote_user [$time_local] "$request" $status $body_bytes_sent "$referer" "$agent"
  - $server_address $remote_addr $ident $remote_user [$time_local] "$request" $status $body_bytes_sent
  - $host:$server_port $remote_addr $ident $remote_user [$start_time_local] "$request" $status $bytes_sent "$referer" "$agent"
  - $host:$server_port $remote_addr $ident $remote_user [$start_time_local] "$request" $status $bytes_sent "$referer" "$agent" $served_in
  - $host:$server_port $remote_addr $ident $remote_user [$start_time_local] "$request" $status $bytes_sent
  - $host:$server_port $client_name $ident $remote_user [$start_time_local] "$request" $status $bytes_sent "$referer" "$agent"
  - $host $remote_addr $ident $remote_user [$start_time_local] "$request" $status $body_bytes_sent "$referer" "$agent"
  - $host $remote_addr $ident $remote_user [$time_local] "$request" $status $body_bytes_sent "$referer" "$agent" "$http_x_forwarded_for"
  - $host $remote_addr $ident $remote_user [$start_time_local] "$request" $status $body_bytes_sent "$referer" "$agent" $served_in
  - $host $remote_addr $ident $remote_user [$start_time_local] "$request" $status $body_bytes_sent
  - $remote_addr $host $ident $remote_user [$time_local] "$request" $status $body_bytes_sent "$referer" "$agent"
fields:
  client_ip: [remote_addr, client_name]
  host: [host, server_address]
assumes:
  server_address: >-
    its lines start with two addresses, and the second was read as the client's: if it is the
    first, pass the format as --log-format
samples:
  - log: api.example.com:443 192.0.2.1 - - [04/May/2026:10:00:00 +0000] "GET / HTTP/1.1" 200 310 "-" "-"
    gives: {host: api.example.com, client_ip: 192.0.2.1, response_bytes: 310}
  - log: api.example.com 198.51.100.9, 192.0.2.1 - - [04/May/2026:10:00:00 +0000] "GET / HTTP/1.1" 200 9
    gives: {host: api.example.com, client_ip: 192.0.2.1, caller: null}
  - log: 192.0.2.1 api.example.com - - [04/May/2026:10:00:00 +0000] "GET / HTTP/1.1" 200 9 "-" "-"
    gives: {host: api.example.com, client_ip: 192.0.2.1, caller: null}
