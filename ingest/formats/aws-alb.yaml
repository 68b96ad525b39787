name: aws-alb
title: AWS Application Load Balancer and Classic Load Balancer
aliases: [alb, elb]
extends: nginx-json
patterns: {end_time: '\d{4}-[^ ]+', type: '[a-z2]+', waited: '[-\d.]+', answered: '[-\d.]+'}
templates:
  - $type $end_time $balancer $peer $target $waited $served $answered $status $target_status $request_length $bytes_sent "$request" "$agent" $cipher $tls $group "$request_id" "$sni" "$certificate" $priority $start_time ...
  - $type $end_time $balancer $peer $target $waited $served $answered $status $target_status $request_length $bytes_sent "$request" "$agent" $cipher $tls $group "$request_id" ...
  - $type $end_time $balancer $peer $target $waited $served $answered $status $target_status $request_length $bytes_sent "$request" "$agent" ...
  - $start_time $balancer $peer $target $waited $served $answered $status $target_status $request_bytes $response_bytes "$request" "$agent" ...
messages: '^Enable AccessLog for ELB: '
fields:
  client_address: peer
  upstream_status: target_status
  duration_s:
    - "(epoch_us(try_cast({end_time} AS TIMESTAMP) - try_cast({start_time} AS TIMESTAMP)) / 1e6)::VARCHAR"
    - "list_sum(list_transform([{waited}, {served}, {answered}], lambda s: greatest(try_cast(s AS DOUBLE), 0)))::VARCHAR"
samples:
  - log: https 2026-05-04T10:00:00.750000Z app/lb/1 2001:db8::7:443 - -1 -1 -1 460 - 90 0 "GET https://api.example.com:443/v1/orders?page=2 HTTP/1.1" "-" - - - "Root=1-a" "-" "-" 0 2026-05-04T10:00:00.250000Z "forward" "-" "new"
    gives: {time: "2026-05-04T10:00:00.250", duration_ms: 500.0, client_ip: "2001:db8::7", host: api.example.com, path: /v1/orders}
  - log: http 2026-05-04T10:00:00.750000Z app/lb/1 192.0.2.1:443 10.0.0.1:80 0.100 0.300 0.100 200 200 90 10 "GET http://api.example.com:80/ HTTP/1.1" "-" - - -
    gives: {time: "2026-05-04T10:00:00.250", duration_ms: 500.0}
