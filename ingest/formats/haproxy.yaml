name: haproxy
title: HAProxy httplog and httpslog
extends: nginx-json
patterns:
  accept_date: '\d\d/\w{3}/\d{4}:[\d:.]+'
  status: '-1|\d{1,3}'
  bytes_sent: '\+?\d+'
  header_wait: '-?\d+'
  total_time: '\+?-?\d+'
templates:
  - $peer [$accept_date] $frontend $backend $header_wait/$queued/$connected/$answered/$total_time $status $bytes_sent $cookie $set_cookie $ending $connections $queues "$request" ...
  - $peer [$accept_date] $frontend $backend $header_wait/$queued/$connected/$answered/$total_time $status $bytes_sent $cookie $set_cookie $ending $connections $queues {$captures} "$request" ...
  - $peer [$accept_date] $frontend $backend $header_wait/$queued/$connected/$answered/$total_time $status $bytes_sent $cookie $set_cookie $ending $connections $queues {$captures} {$second_captures} "$request" ...
messages:
  - '^Proxy \S+ (?:started|stopped|reached)|^(?:Backup )?Server \S+/\S+ |^[Bb]ackend \S+ has no '
  - '^(?:Health|Agent) check for |^(?:Stopping|Pausing|Enabling) (?:frontend|backend|proxy) '
  - '^(?:\[(?:NOTICE|WARNING|ALERT|INFO)\]|Connect from |SPOE: |Loading success|New worker)'
  # A connection that ended before it could send a request.
  - '^[^ ]+:\d+ \[[^\]]+\] [^ /]+/[^ ]+: [A-Z]'
fields:
  time: accept_date
  # The date is the request's first byte. Limits apply once its headers are in.
  arrival_delay_ms: header_wait
  duration_ms: "(try_cast({total_time} AS BIGINT) - greatest(try_cast({header_wait} AS BIGINT), 0))::VARCHAR"
  client_address: peer
  # `reject` and `silent-drop` close without an answer, for which nginx has the status 444.
  status: "CASE WHEN {status} = '-1' AND starts_with({ending}, 'PR') THEN '444' ELSE {status} END"
  refused_by: "CASE WHEN starts_with({ending}, '--') THEN 'backend' END"
samples:
  - log: 'May  4 10:00:01 lb1 haproxy[41]: 192.0.2.1:50211 [04/May/2026:10:00:00.100] api app/a1 20/0/1/9/30 200 236 - - ---- 1/1/0/0/0 0/0 {api.example.com|curl/8.5} "GET /v1/orders HTTP/1.1"'
    gives: {time: "2026-05-04T10:00:00.120", duration_ms: 10.0, client_ip: 192.0.2.1, caller_kind: unknown}
  - log: '2001:db8::7:50211 [04/May/2026:10:00:00.100] api api/<NOSRV> 0/-1/-1/-1/0 429 80 - - PR-- 1/1/0/0/0 0/0 {api.example.com|key_5f1c09aa} "GET / HTTP/1.1"'
    gives: {client_ip: "2001:db8::7", status: 429, caller_kind: token}
  - log: '192.0.2.1:50211 [04/May/2026:10:00:00.100] api api/<NOSRV> -1/-1/-1/-1/0 -1 0 - - PR-- 1/1/0/0/0 0/0 "GET / HTTP/1.1"'
    gives: {status: 444}
