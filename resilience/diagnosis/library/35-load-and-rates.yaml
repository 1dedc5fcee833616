# Wording for a busy service or a rate limit, when the message names no time window.

- name: wording.overloaded
  keywords:
    [overload, at capacity, over capacity, out of capacity, no capacity, insufficient capacity,
     capacity exceeded, capacity constraints, capacity limit, high demand, high traffic, heavy load,
     high load, heavy traffic, too busy, server busy, server is busy, servers are busy,
     service is busy, service busy, system is busy, system busy, temporarily busy, currently busy,
     model is busy, model busy, queue is full, queue full, queue_exceeded, no slot available,
     slots are busy, workers are busy, no healthy upstream, no available server,
     no available accounts, no instances available, under maintenance, scheduled maintenance,
     degraded function, before the given deadline, worker local total request limit, load shed,
     excess demand, lot of traffic, high volume, experiencing high, capacity is, capacity exhausted,
     capacity issue, capacity reached, full capacity, maximum capacity, capacity_exceeded,
     server_busy, serverbusy, service_busy, systembusy, too many pending, maximum pending requests,
     too many queued, queue is too long, cannot handle the request, no available worker,
     no workers available, no available instance, no available provider, no available upstream,
     no upstream available, no healthy, no available backend, no backend available,
     all providers are, all backends, scaling up, cold start, is initializing,
     circuit breaker is open, circuit breaker open, circuit open, resource unavailable,
     insufficient_system_resource, out of resources, saturated, backpressure]
  unless: no overload|rate.?limit (reached|exceeded)|\(http 400\)
  cause: overloaded
  examples:
    - {status: 429, message: The engine is currently overloaded.}

- name: wording.nothing-is-free
  regex: >-
    \bno (\w+
    ){0,2}(slots?|workers?|replicas?|instances?|gpus?|accounts?|servers?|backends?|upstreams?|runners?)
    (\w+ ){0,2}(available|free|ready)|no (available|free|idle) (\w+
    )?(slot|worker|replica|gpu|account|resource|token|key)|all (\w+
    ){0,2}(slots|workers|replicas|accounts|servers|nodes) (\w+ )?(busy|full|unavailable|in
    use|occupied)
  unless: limit|\b40[013]\b|quota
  cause: overloaded
  examples:
    - No slots available.

- name: wording.service-is-unwell
  regex: >-
    (server|service|backend|provider|upstream|engine|deployment|cluster|endpoint|model|space|system)s?
    (is|are) (\w+
    )?(down|restarting|starting|booting|warming|scaling|sleeping|waking|unhealthy|degraded|not
    ready|having (trouble|issues|problems)|experiencing|under \w* ?(pressure|load))
  unless: connect|fetch failed|timed out|timeout|\b40[0134]\b|or (the|it)|if the|whether
  cause: overloaded
  examples:
    - The backend is restarting.

- name: chinese.overloaded
  keywords:
    [繁忙, 过载, 负载过高, 负载较高, 负载已, 访问量过大, 拥挤, 服务器忙, 系统忙, 资源紧张, 算力不足,
     维护中, 高峰, 负载, 排队, 队列已满, 人数过多, 人数较多, 请求量过大, 流量过大, 资源不足,
     暂无可用, 没有可用的账, 无可用账, 拥堵, 火爆, 开小差, 暂时无法响应, 暂时无法提供, 正在启动,
     正在重启, 升级中, 模型加载中]
  unless: 负载均衡|速率限制
  cause: overloaded
  examples:
    - 服务器繁忙，请稍后再试

- name: wording.crowded
  statuses: [503, 529]
  keywords: [too many requests]
  cause: overloaded
  examples:
    - {status: 503, message: We are processing too many requests.}

- name: wording.rate-limited
  keywords:
    [rate limit, rate-limited, rate_limit, ratelimit, rate-limit exceeded, rate-limiting,
     too many requests, too_many_requests, toomanyrequests, too many calls, too many attempts,
     throttl, rate exceeded, request rate, slow down, slowdown, slow_down, too frequent,
     too quickly, too fast, requestlimitexceeded, request limit, frequency limit, flood control,
     flood_wait, floodwait, abuse detection, throughputexceeded, freq out of limit, limit_requests,
     rate-limit reached, rate-limit hit, frequency of, call frequency, high frequency,
     high concurrency, requests too, too often, too many api, too many queries,
     too many messages in, request burst, burst limit, spike arrest, qps limit, over_query_limit,
     429 client error, unusual traffic, in cooldown, cooling down, enhance your calm,
     too_many_pages, requests too fast, limit of requests, request was limited,
     exceeded the limit for requests, rate_exceeded, request_limit_exceeded, token bucket,
     leaky bucket, in a short time, short period, short amount of time, sending rate, rate is too,
     rate too high, high-frequency, too many times, too many login, rph limit, rpm limit, tpm limit,
     qpsover, qps over, qps exceed, rate_limited, request frequency, requests are coming,
     exceeded call rate, retry-after header, too much traffic from, requests too quickly,
     wait a few seconds, wait before making, wait before sending, wait before trying, too rapidly,
     слишком много запросов]
  unless: x-ratelimit-remaining\S{0,25} \W?[1-9]
  cause: rate_limit
  examples:
    - {status: 403, message: You have exceeded a secondary rate limit.}

- name: wording.so-many-in-a-while
  regex: >-
    \d (\w+ )?(requests?|calls|messages|queries|times) (\w+ ){0,4}(minute|second)s?\b|(one|\d+) (\w+
    )?(request|call|generation|connection)s? at a time|requests (\w+ ){0,4}(are|is being) limited|a
    wait of \d+ sec|throughput (\w+ ){0,4}exceeded|concurrency.?over
  unless: timed out|timeout|failed
  cause: rate_limit
  examples:
    - Only one request at a time is allowed.

- name: chinese.rate-limited
  keywords:
    [频繁, 频率, 限流, 速率, 并发, 过快, 太快, 请求过多, 请求太多, 请求数限制, 每分钟, 每秒, 限速,
     频次, 流控, 请求次数过多, 请求数过多, 访问过于, 操作过于, 分钟内最多, 请求数已达, 秒后重试,
     秒后再试, 调用次数过多, tpm 限制, rpm 限制, tpm限制, rpm限制, qps限制, qps超, 頻繁, 頻率,
     请求超限]
  cause: rate_limit
  examples:
    - 请求过于频繁

- name: chinese.allowance-spent
  keywords:
    [额度, 配额, 限额, 次数不足, 次数超限, 调用上限, 次数超出, 次数超过, 次数已达, 次数达到, 次数用,
     次数限制, 已用完, 已用尽, 已耗尽, 调用量, 达到上限, 已达上限, 用量, 套餐, 购买付费]
  unless: 重试次数|模型.{0,12}购买付费|限制使用.{0,60}模型
  cause: quota
  layer: capability
  examples:
    - 已超出配额
