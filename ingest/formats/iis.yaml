name: iis
title: Microsoft IIS and Azure App Service, in the W3C format
extends: w3c
recognise: [sc-win32-status, sc-substatus, s-sitename, s-computername]
has_directives: true
states_utc: true
patterns: {date: '\d{4}-\d\d-\d\d', s_port: '\d+', c_ip: '[\da-fA-F.:]+(?:%\d+)?', sc_status: '\d{3}'}
escape: none
templates:
  - $date $time $s_ip $cs_method $cs_uri_stem $cs_uri_query $s_port $cs_username $c_ip $browser $referer $sc_status $substatus $win32_status $time_taken
  - $date $time $s_ip $cs_method $cs_uri_stem $cs_uri_query $s_port $cs_username $c_ip $browser $sc_status $substatus $win32_status $time_taken
fields:
  duration_s: []
  duration_ms: time-taken
assumes:
  time-taken: ""
  win32_status: it has rows with no Fields line above them, which were read by IIS's default columns
samples:
  - log: "#Fields: date time s-sitename cs-method cs-uri-stem c-ip sc-status time-taken X-Forwarded-For\n2026-05-04 10:00:01 W3SVC1 GET /v1/orders fe80::1%12 429 875 198.51.100.9,+192.0.2.1"
    gives: {time: "2026-05-04T10:00:00.125", duration_ms: 875.0, client_ip: "fe80::1", forwarded_ip: 192.0.2.1}
  - log: 2026-05-04 10:00:01 10.0.0.4 GET /v1/orders page=2 443 - 192.0.2.1 demo/1 - 200 0 0 875
    gives: {client_ip: 192.0.2.1, query: page=2, duration_ms: 875.0}
