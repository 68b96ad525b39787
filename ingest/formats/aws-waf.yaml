name: aws-waf
title: AWS WAF. It knows the status only of the requests that it answers itself
aliases: waf
recognise: [[timestamp, action, httpRequest.clientIp]]
fields:
  time: timestamp
  client_ip: httpRequest.clientIp
  method: httpRequest.httpMethod
  host: httpRequest.host
  path: httpRequest.uri
  query: httpRequest.args
  status:
    - responseCodeSent
    - "CASE {action} WHEN 'BLOCK' THEN '403' WHEN 'CAPTCHA' THEN '405' WHEN 'CHALLENGE' THEN '202' END"
  refused_by:
    - "CASE WHEN {action} <> 'ALLOW' AND {terminatingRuleType} = 'RATE_BASED' THEN 'limiter' END"
    # The list also has the rate rules that only count, and those inside a rule group.
    - >-
      CASE WHEN {action} <> 'ALLOW' AND contains({rateBasedRuleList}, '"rateBasedRuleName":"' ||
      regexp_extract({ruleGroupList}, '"terminatingRule":[^"]*"ruleId":"([^"]+)', 1) || '"')
      THEN 'limiter' END
    - "CASE WHEN {action} = 'ALLOW' AND {rateBasedRuleList} <> '[]' THEN 'dry_run' END"
    - "CASE WHEN {action} <> 'ALLOW' THEN 'other' END"
  request_id: httpRequest.requestId
request_headers: httpRequest.headers
samples:
  - log: >-
      {"timestamp":1777888800250,"action":"BLOCK","terminatingRuleType":"RATE_BASED",
      "responseCodeSent":null,"httpRequest":{"clientIp":"192.0.2.1","uri":"/v1/orders","args":"page=2",
      "httpMethod":"GET","headers":[{"name":"Host","value":"api.example.com"}]}}
    gives: {status: 403, refused_by: limiter, host: api.example.com, query: page=2}
  - log: >-
      {"timestamp":1777888800250,"action":"BLOCK","terminatingRuleType":"GROUP","responseCodeSent":429,
      "ruleGroupList":[{"terminatingRule":{"ruleId":"Fast"}}],"rateBasedRuleList":[{"rateBasedRuleName":"Fast"}],
      "httpRequest":{"clientIp":"192.0.2.1","uri":"/","httpMethod":"GET"}}
    gives: {status: 429, refused_by: limiter}
  - log: >-
      {"timestamp":1777888800250,"action":"BLOCK","terminatingRuleType":"MANAGED_RULE_GROUP",
      "httpRequest":{"clientIp":"192.0.2.1","uri":"/","httpMethod":"GET"}}
    gives: {status: 403, refused_by: other}
