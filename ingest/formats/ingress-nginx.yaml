name: ingress-nginx
title: Kubernetes ingress-nginx
extends: nginx-json
family: clf
templates:
  - $remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$referer" "$agent" $request_length $request_time [$service] [$other_service] $upstream_addr $upstream_length $upstream_time $upstream_status $req_id
  - $remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$referer" "$agent" $request_length $request_time [$service] $upstream_addr $upstream_length $upstream_time $upstream_status $req_id
  - $peer - [$remote_addr] - $remote_user [$time_local] "$request" $status $body_bytes_sent "$referer" "$agent" $request_length $request_time [$service] [$other_service] $upstream_addr $upstream_length $upstream_time $upstream_status $req_id
  - $peer - [$remote_addr] - $remote_user [$time_local] "$request" $status $body_bytes_sent "$referer" "$agent" $request_length $request_time [$service] $upstream_addr $upstream_length $upstream_time $upstream_status $req_id
  - $peer - [$remote_addr] - $remote_user [$time_local] "$request" $status $body_bytes_sent "$referer" "$agent" $request_length $request_time [$service] $upstream_addr $upstream_length $upstream_time $upstream_status
samples:
  - log: 192.0.2.1 - - [04/May/2026:10:00:02 +0000] "GET / HTTP/1.1" 200 5 "-" "-" 90 1.500 [web-80] [] 10.0.0.1:80, 10.0.0.2:80 0, 5 1.000, 0.500 502, 200 a1b2
    gives: {time: "2026-05-04T10:00:00.500", status: 200, request_id: a1b2}
