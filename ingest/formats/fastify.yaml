name: fastify
title: Node.js Fastify, with its two records for each request
extends: pino
recognise: [[time, reqId, req.url], [time, reqId, responseTime]]
halves: {id: [hostname, pid, reqId], first: req, second: responseTime, says: '"incoming request"'}
requires: access_mark
chatty: true
fields:
  # An end without its start is not counted: the start is in the file before, and counts there.
  access_mark:
    - first_half
    - "{req.url} || {responseTime}"
  time: "CASE WHEN {first_half} IS NOT NULL THEN {time} END"
samples:
  - log: |-
      {"level":30,"time":1777888800250,"pid":7,"reqId":"req-1","req":{"method":"GET","url":"/v1/orders","host":"api.example.com","remoteAddress":"192.0.2.1"},"msg":"incoming request"}
      {"level":50,"time":1777888800260,"pid":7,"reqId":"req-1","req":{"method":"GET","url":"/v1/orders"},"res":{"statusCode":500},"msg":"it broke"}
      {"level":30,"time":1777888800290,"pid":7,"reqId":"req-1","res":{"statusCode":500},"responseTime":40.5,"msg":"request completed"}
    gives: {time: "2026-05-04T10:00:00.250", duration_ms: 40.5, status: 500, client_ip: 192.0.2.1, line: 1}
