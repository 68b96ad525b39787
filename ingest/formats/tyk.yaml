name: tyk
title: Tyk analytics records, from the stdout, CSV, Elasticsearch, MongoDB and SQL pumps
recognise:
  - [tyk-analytics-record]
  - [api_id, response_code, request_time]
  - [api_id, response_code, request_time_ms]
# Lifts the record out of the pump's line, and takes apart the messages of detailed recording.
# Each pump spells their keys in its own way, and may have decoded them.
prepare: |
  list_transform([coalesce(text::JSON -> 'tyk-analytics-record', text::JSON)], lambda entry:
    list_reduce(['request', 'response'], lambda so_far, side:
      list_transform([coalesce(entry ->> list_filter(
        json_keys(entry), lambda name: lower(translate(name, '_ -', '')) = 'raw' || side
      )[1], '')], lambda logged:
        CASE WHEN logged = '' THEN so_far ELSE json_merge_patch(so_far, list_transform(
          [CASE WHEN contains(logged, ' ') THEN logged ELSE decode(from_base64(logged), 'replace') END],
          lambda raw: json_object('recorded_' || side, json_object(
            'line', split_part(raw, chr(13), 1),
            'body', regexp_extract(raw, '(?s)\r\n\r\n(.*)', 1),
            'headers', list_transform(
              string_split(split_part(raw, e'\r\n\r\n', 1), e'\r\n')[2:],
              lambda h: {'name': split_part(h, ':', 1), 'value': regexp_extract(h, ': *(.*)', 1)})
          )))[1]) END)[1],
      entry))[1]
requires: status
logs_query: false
fields:
  end_time: [timestamp, timestamp.$date]
  duration_ms: [request_time, request_time_ms]
  client_ip: ip_address
  caller: [alias, oauth_id]
  # With hash_keys on, a request without a key is logged with this one.
  token: "nullif({api_key}, '00000000')"
  method: [method, http_method]
  path:
    ["nullif(split_part({recorded_request.line}, ' ', 2), '')", original_path, request_uri_full,
     raw_path, path, request_uri]
  status: response_code
  request_bytes: content_length
  request_body: recorded_request.body
  response_body: recorded_response.body
request_headers: recorded_request.headers
response_headers: recorded_response.headers
samples:
  - log: >-
      {"apiid":"a","responsecode":429,"requesttime":0,"timestamp":{"$date":"2026-05-04T10:00:00.25Z"},
      "method":"GET","rawpath":"/v1/orders","rawrequest":"GET /v1/orders?page=2 HTTP/1.1\r\n\r\n"}
    gives: {time: "2026-05-04T10:00:00.250", query: page=2, status: 429}
  - log: >-
      {"time":"0001-01-01T00:00:00Z","tyk-analytics-record":{"api_id":"a","response_code":200,
      "request_time":250,"timestamp":"2026-05-04T12:00:00.5+02:00","api_key":"00000000",
      "method":"GET","raw_path":"/v1/orders",
      "raw_response":"SFRUUC8xLjEgMjAwIE9LDQpSZXRyeS1BZnRlcjogNw0KDQp7ImlkIjoxfQ=="}}
    gives: {time: "2026-05-04T10:00:00.250", caller_kind: guest, retry_after_s: 7.0, response_keys: ",id,"}
