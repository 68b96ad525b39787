name: nginx-json
title: JSON, CSV or Parquet whose keys are nginx's variable names
aliases: nginx
extends: native
generic: true
recognise: [msec, time_local, time_iso8601, request_time]
# The error logs of nginx and Apache, which share the stream in a container.
messages:
  - '^\d{4}/\d\d/\d\d [\d:]+ \[\w+\] \d+#\d+: |^nginx: \[\w+\] '
  - '^\[\w{3} \w{3} [\d: .]+\] \[[\w:]+\] |^AH\d{5}: '
fields:
  time: [start_time, start_time_local]
  # nginx writes the line when the response is complete, whatever the key is called.
  end_time:
    [msec, time_iso8601, time_local, end_time, timestamp, time, ts, datetime, date, request_time]
  duration_s: [request_time, duration_s]
  # The only user that nginx knows is the Basic-auth one, which may be a key.
  caller: [caller, consumer, consumer_name, consumer_id, api_key_id, key_id, client_id, user_id]
  basic_user: [remote_user, user, username]
samples:
  - log: >-
      {"msec":"1777888800.500","request_time":"0.250","remote_addr":"192.0.2.1",
      "request_method":"GET","request_uri":"/v1/orders","status":"200","http_x_api_key":""}
    gives: {time: "2026-05-04T10:00:00.250", duration_ms: 250.0, caller_kind: guest}
