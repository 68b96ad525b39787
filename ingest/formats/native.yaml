name: native
title: JSON Lines, logfmt, CSV or Parquet with gateaudit's field names or their common spellings
aliases: [json, jsonl, csv, tsv, parquet, logfmt]
generic: true
logs_empty_bodies: true
fields:
  time:
    - "CASE WHEN length({date}) <= 10 AND {time} SIMILAR TO '[0-9]+:.*' THEN {date} || ' ' || {time} END"
    - start_time
    - start_time_local
    - started_at
    - arrival_time
    - timestamp
    - time
    - datetime
    - time_utc
    - timestamp_ms
    - time_ms
    - ts
    - event_time
    - created_at
    - date
  end_time: [end_time, finished_at, completed_at]
  duration_ms: [duration_ms, latency_ms, response_time_ms, request_time_ms, elapsed_ms, took_ms]
  duration_s: [duration_s, duration_sec, duration_seconds, latency_s, latency_seconds]
  duration_us: [duration_us, latency_us]
  duration_ns: [duration_ns, latency_ns]
  duration: [duration, latency, response_time, elapsed]
  client_ip:
    [client_ip, remote_addr, remote_ip, remote_address, client_addr, source_ip, src_ip, ip,
     ip_address, req.remote_address, req.ip]
  caller:
    [caller, consumer, consumer_name, consumer.username, consumer_id, api_key_id, key_id, token_id,
     client_id, user_id, username, user.id, user]
  token: [token, api_key, x_api_key, access_token, auth_token, api_token, authorization, key,
    arg_api_key]
  basic_user: remote_user
  tier: [tier, plan]
  request: [request, request_line]
  method: [method, request_method, http_method, req.method, request.method, verb]
  host: [host, http_host, server_name, authority, domain]
  path:
    [request_uri, path, url, uri, request_url, request_path, http.url, http.path, req.url, req.path,
     request.uri, request.url, request.path, endpoint,
     "CASE WHEN starts_with({request}, '/') THEN {request} END"]
  query: [query_string, args, query, "substr({is_args_and_args}, 2)"]
  status:
    [status, status_code, response_status, response_code, http_status, http_status_code,
     response.status_code, response.status, res.status_code, res.status]
  upstream_status: [upstream_status, upstream_status_code, backend_status]
  refused_by:
    - refused_by
    - "CASE {limit_conn_status} WHEN 'REJECTED' THEN 'limiter' WHEN 'REJECTED_DRY_RUN' THEN 'dry_run' END"
    - >-
      CASE WHEN {limit_req_status} = 'REJECTED' THEN 'limiter'
      WHEN {limit_req_status} = 'REJECTED_DRY_RUN' THEN 'dry_run'
      WHEN {limit_req_status} SIMILAR TO 'PASSED|DELAYED.*' THEN 'backend' END
  request_id: [request_id, req_id, x_request_id, req.id]
  request_bytes: [request_bytes, request_size, request_body_bytes, bytes_received, content_length]
  request_wire_bytes: request_length
  response_bytes: [response_bytes, body_bytes_sent, response_size, response_body_bytes, bytes, size]
  response_wire_bytes: bytes_sent
  request_body: [request_body, req_body]
  response_body: [response_body, resp_body, res_body, upstream_response_body]
  message: [message, msg, level, _raw, line, log, content]
request_headers:
  - request_headers
  - req_headers
  - {prefix: http_, logs: listed}
response_headers:
  - response_headers
  - res_headers
  - resp_headers
  - {prefix: sent_http_, logs: listed}
samples:
  - log: >-
      {"time": "2026-05-04T10:00:00.250+02:00", "caller": "billing", "method": "GET",
      "path": "/v1/orders/17?page=2", "status": 200, "duration_ms": 40}
    gives: {time: "2026-05-04T08:00:00.250", caller: billing, route: "/v1/orders/{id}", query: page=2}
  - log: ts=2026-05-04T10:00:00Z msg="said \"hi\" status=500" method=GET path=/v1/orders status=429 duration=1m2.5s
    gives: {path: /v1/orders, status: 429, duration_ms: 62500.0}
  - log: "Timestamp;IP;Method;URL;Status Code\n2026-05-04 10:00:00;192.0.2.1;GET;/v1/orders;429"
    gives: {time: "2026-05-04T10:00:00", client_ip: 192.0.2.1, status: 429}
