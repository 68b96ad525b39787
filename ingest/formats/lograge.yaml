name: lograge
title: Rails with lograge, as key=value pairs or JSON
aliases: rails
extends: native
recognise: [[method, path, controller, action]]
requires: [method, path]
messages: '^Started [A-Z]+ "'
chatty: true
logs_query: false
fields:
  time: []
  end_time: [timestamp, time]
  duration_ms: duration
  duration: []
samples:
  - log: >-
      I, [2026-05-04T10:00:00.750000 #7]  INFO -- : [6f1c-09aa] method=GET path=/v1/orders
      format=json controller=OrdersController action=index status=200 duration=500.00 ip=192.0.2.1
    gives: {time: "2026-05-04T10:00:00.250", duration_ms: 500.0, client_ip: 192.0.2.1}
  - log: method=GET path=/ controller=Home action=show status=200 duration=1.5 time=2026-05-04 12:00:01 +0200
    gives: {time: "2026-05-04T10:00:00.998500"}
