name: heroku
title: Heroku's router
recognise: [[at, dyno, fwd]]
requires: client_ip
# Every request passes the router, so what the dynos log of it would count it again.
messages: '^(?:[^as]|a[^t]|at[^=]|s[^o]|so[^c])'
chatty: true
fields:
  duration: service
  client_ip: fwd
  method: method
  host: host
  path: path
  status: status
  request_id: request_id
  response_wire_bytes: bytes
samples:
  - log: >-
      2026-05-04T10:00:00.750000+00:00 heroku[router]: at=info method=GET path="/v1/orders?page=2"
      host=api.example.com request_id=r-1 fwd="198.51.100.9, 192.0.2.1" dyno=web.1 connect=0ms
      service=500ms status=429 bytes=31 protocol=https
    gives: {time: "2026-05-04T10:00:00.250", client_ip: 192.0.2.1, query: page=2, status: 429}
