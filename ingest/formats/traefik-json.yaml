name: traefik-json
title: Traefik JSON
aliases: traefik
recognise: [[DownstreamStatus], [StartUTC, RequestMethod], [StartLocal, RequestMethod]]
messages:
  - '^time="[^"]+" level=\w+ msg='
  - '^(?:\d{4}-[\d:.TZ+-]+ )?(?:TRC|DBG|INF|WRN|ERR|FTL) '
requires: [method, path, status]
fields:
  time: [StartUTC, StartLocal]
  end_time: "CASE WHEN {DownstreamStatus} IS NOT NULL THEN {time} END"
  duration_ns: Duration
  # ClientHost repeats X-Forwarded-For when the client sends one.
  client_address: ClientAddr
  client_ip: ClientHost
  basic_user: ClientUsername
  method: RequestMethod
  host: [RequestHost, RequestAddr]
  path: RequestPath
  status: DownstreamStatus
  upstream_status: "CASE WHEN {ServiceAddr} IS NOT NULL THEN {OriginStatus} END"
  message: [msg, message, level]
  request_bytes: RequestContentSize
  response_bytes: DownstreamContentSize
request_headers: {prefix: request_, logs: seen}
response_headers: {prefix: downstream_, logs: seen}
samples:
  - log: >-
      {"ClientAddr":"192.0.2.1:50211","ClientHost":"198.51.100.9","DownstreamStatus":429,
      "OriginStatus":0,"Duration":2000000,"RequestMethod":"GET","RequestPath":"/v1/orders",
      "StartUTC":"2026-05-04T10:00:00.123456789Z","downstream_Retry-After":"2"}
    gives: {time: "2026-05-04T10:00:00.123456", client_ip: 192.0.2.1, status: 429, retry_after_s: 2.0}
