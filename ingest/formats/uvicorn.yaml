name: uvicorn
title: Python's uvicorn, with a time from Docker, the journal or its own log format
aliases: fastapi
patterns:
  level: '(?:(?:[^"]*[ \[])?INFO\b[^"]*?[ \]]| *)'
  peer: '[\da-fA-F.:\[\]]+:\d+|'
  phrase: "(?: [A-Za-z][A-Za-z' -]*)?"
templates: $level$peer - "$request" $status$phrase
chatty: true
fields:
  client_address: peer
  request: request
  status: status
samples:
  - log: '2026-05-04T10:00:00.250000000Z INFO:     2001:db8::7:50100 - "GET /v1/orders HTTP/1.1" 429 Too Many Requests'
    gives: {time: "2026-05-04T10:00:00.250", client_ip: "2001:db8::7", status: 429}
  - log: '2026-05-04 10:00:00,250 - uvicorn.access - INFO - 192.0.2.1:0 - "POST /v1/orders HTTP/1.1" 201'
    gives: {time: "2026-05-04T10:00:00.250", client_ip: 192.0.2.1, method: POST}
