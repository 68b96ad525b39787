name: aws-apigw
title: AWS API Gateway, the CLF, CSV and XML templates
aliases: apigw
extends: nginx-json
patterns: {request_id: '[\w=+/-]{11,}', extended_id: '[\w=+/-]+', ip: '[\da-fA-F.:]+|-'}
templates:
  - $ip $caller $user [$start_time_local] "$request" $status $response_bytes $request_id $extended_id
  - $ip $caller $user [$start_time_local] "$request" $status $response_bytes $request_id
  - $ip,$caller,$user,$start_time_local,$method,$route_key,$protocol,$status,$response_bytes,$request_id,$extended_id
  - $ip,$caller,$user,$start_time_local,$method,$route_key,$protocol,$status,$response_bytes,$request_id
  - $ip,$start_time_local,$method,$route_key,$protocol,$status,$response_bytes,$request_id
  - <request id="$request_id">$extended<ip>$ip</ip> <caller>$caller</caller> <user>$user</user> <requestTime>$start_time_local</requestTime> <httpMethod>$method</httpMethod> <resourcePath>$route_key</resourcePath> <status>$status</status> <protocol>$protocol</protocol> <responseLength>$response_bytes</responseLength> </request>
logs_query: false
fields:
  caller: [caller, user]
  basic_user: []
  path: "regexp_replace({route_key}, '^[A-Z]+ ', '')"
samples:
  - log: 192.0.2.1 - - [04/May/2026:10:00:00 +0000] "GET GET /orders/{id} HTTP/1.1" 200 9 Zk3mQhvIoAMEJ4g=
    gives: {method: GET, route: "/orders/{id}", request_id: Zk3mQhvIoAMEJ4g=}
  - log: 192.0.2.1,04/May/2026:10:00:00 +0000,GET,GET /orders/{id},HTTP/1.1,429,9,Zk3mQhvIoAMEJ4g=
    gives: {route: "/orders/{id}", status: 429}
