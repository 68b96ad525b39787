name: apisix
title: Apache APISIX file-logger
extends: kong
recognise: [[start_time, apisix_latency], [start_time, server.version, request.uri]]
fields:
  time: start_time
  duration_ms: latency
samples:
  - log: >-
      {"start_time":1777888800250,"latency":4.5,"apisix_latency":1,"consumer":{"username":"billing"},
      "request":{"method":"GET","uri":"/v1/orders","headers":{}},
      "response":{"status":200,"headers":{},"body":"{\"id\":1}"}}
    gives: {caller: billing, duration_ms: 4.5, response_keys: ",id,"}
