limits:
  - name: per-key
    like: nginx
    match: {exclude: {path: [/health, /api/v1/login]}}
    key: "header:X-Api-Key"
    rate: 90r/m
    burst: 8
    nodelay: true
    status: 429
  - name: logins
    like: nginx
    match: {path: /api/v1/login, exclude: {ip: 127.0.2.16/30}}
    key: ip
    rate: 6r/m
    burst: 2
    nodelay: true
    status: 429
  - name: exports
    like: nginx
    match: {path_regex: '(?i)\.csv$'}
    key: global
    rate: 3r/s
    burst: 4
    delay: 2
    status: 429
