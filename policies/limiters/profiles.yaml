nginx:
  sets: {algorithm: nginx, status: 503}
  source: src/http/modules/ngx_http_limit_req_module.c
  recording: nginx-two-zones
traefik:
  sets: {algorithm: traefik, stacking: in_order}
  source: pkg/middlewares/ratelimiter/rate_limiter.go, with its buckets in memory
  recording: traefik
haproxy:
  sets: {algorithm: haproxy, stacking: alone, status: 403}
  source: src/freq_ctr.c, with every `track-sc` before the first `deny`
  recording: haproxy
envoy-local:
  sets: {algorithm: token_bucket, stacking: in_order, without_key: shared}
  source: source/extensions/filters/common/local_ratelimit/local_ratelimit_impl.cc
  recording: envoy-local
envoy-rls:
  sets: {algorithm: fixed_window, anchor: epoch, count_rejected: true, stacking: alone}
  source: envoyproxy/ratelimit, src/limiter/cache_key.go and src/redis/fixed_cache_impl.go
kong:
  sets: {algorithm: fixed_window, without_key: ip}
  source: kong/plugins/rate-limiting/handler.lua and policies/init.lua
kong-advanced:
  sets: {algorithm: sliding_counter, count_rejected: true, stacking: alone, without_key: ip}
  source: The plugin's documentation. Its code is not public
apisix-count:
  sets:
    algorithm: fixed_window
    anchor: first_request
    count_rejected: true
    stacking: in_order
    without_key: ip
    status: 503
  source: apisix/plugins/limit-count/init.lua, and lib/resty/limit/count.lua
aws-api-gateway:
  sets: {algorithm: token_bucket, stacking: in_order}
  source: The developer guide's page on throttling. Its code is not public
spring-cloud-gateway:
  sets: {algorithm: token_bucket, clock: seconds, stacking: in_order}
  source: META-INF/scripts/request_rate_limiter.lua
express-rate-limit:
  sets:
    <<: &counts_from_the_first_request
      algorithm: fixed_window
      anchor: first_request
      count_rejected: true
      stacking: in_order
      runs_in: backend
    ipv6_prefix: 56
  source: source/memory-store.ts and source/ip-key-generator.ts
  recording: express
rate-limiter-flexible:
  sets: {<<: *counts_from_the_first_request, penalty_kind: fixed}
  source: lib/RateLimiterMemory.js
  recording: flexible-block
flask-limiter:
  sets: *counts_from_the_first_request
  source: flask_limiter/extension.py, with the default strategy
  recording: fixed-window
django-rest-framework:
  sets: {algorithm: sliding_log, stacking: alone, without_key: ip, runs_in: backend}
  source: rest_framework/throttling.py and views.py
  recording: django-rest
rack-attack:
  sets:
    algorithm: fixed_window
    anchor: epoch
    count_rejected: true
    stacking: in_order
    runs_in: backend
  source: lib/rack/attack/configuration.rb, throttle.rb and cache.rb
  recording: rack-attack
laravel:
  sets:
    algorithm: fixed_window
    anchor: first_request
    clock: seconds
    without_key: ip
    runs_in: backend
  source: Illuminate/Routing/Middleware/ThrottleRequests.php, and pull request 58707 for stacking
  recording: laravel
