name: pino
title: Node.js pino-http
aliases: pino-http
recognise: [[time, req.url, res, responseTime], [time, req.url, pid, level]]
requires: access_mark
chatty: true
fields:
  # What the application logs while it answers has the request too, but no response time.
  access_mark: responseTime
  message: [msg, level]
  end_time: time
  duration_ms: responseTime
  client_ip: [req.remoteAddress, req.ip]
  method: req.method
  host: [req.host, req.hostname]
  path: req.url
  status: res.statusCode
  request_body: req.body
  response_body: res.body
request_headers: req.headers
response_headers: res.headers
samples:
  - log: >-
      {"level":30,"time":1777888801000,"pid":7,"req":{"id":1,"method":"GET","url":"/v1/orders",
      "headers":{"host":"api.example.com"},"remoteAddress":"::ffff:192.0.2.1"},
      "res":{"statusCode":429,"headers":{"retry-after":"7"}},"responseTime":875,"msg":"request completed"}
    gives: {time: "2026-05-04T10:00:00.125", client_ip: 192.0.2.1, host: api.example.com, retry_after_s: 7.0}
