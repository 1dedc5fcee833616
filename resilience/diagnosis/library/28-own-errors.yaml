# Errors of the application's own code, whose everyday words later patterns would read as an outage.

- name: own.quotes-a-person
  exceptions: [ValueError]
  regex: (wrote|said|ticket|comment|note|subject|review|title|query|time data):? ['"]
  unless: \{|\bllm|model|status code|error code
  cause: unknown
  advice: >-
    The application's own code raised this error, so it is not retried. Read the error message, or
    make a pattern from this failure.
  examples:
    - {exception: ValueError, message: "Cannot classify ticket: 'the server is busy'"}

- name: own.value-refused
  exceptions: [ValueError]
  keywords:
    [busy, conflict, connect, capacity, overload, unavailable, already being, in progress, locked,
     try again, timeout, timed out, time out, too fast, too quickly, too often, too many, frequency,
     deadline, empty, no answer, no choices, could not parse, failed to parse, incorrect format,
     is full, within, another, temporar, saturated, modified, stale, high demand, maintenance,
     validation error, 繁忙, 冲突, 超时, 频率, 排队, 稍后, 占用, 锁定, rate limit, rate exceeded,
     unreachable, not reach, slots available]
  unless: >-
    \b(api|http|url|json|llm|mcp|ssl|errno)|serv(er|ice)|request|response|model|token|tool|agent|provider|stream|socket\b|network|output|code\b|\{|服务|模型|请求|网络|连接|(^|:
    )(rate.?limit\w*( exc| rea|\W*$)|time[d ]*out\W*($|after|wh))|connection
    (to|re|cl|er|fa|ab|lo|ti)|(read|operation) timed|(t|to) connect|session (obj|upd|is
    stale)|(error|status)\W{1,3}[45]\d\d
  cause: unknown
  advice: >-
    The application's own code raised this error, so it is not retried. Read the error message, or
    make a pattern from this failure.
  examples:
    - {exception: ValueError, message: The doctor is busy at that time.}

- name: own.number-is-no-status
  exceptions: [ValueError]
  keywords: [is more, is less, is not, is too, are more, was not, items, units, rows, exceeds]
  regex: ^[45]\d\d (is|are|was|items|units|rows|exceeds)\b
  cause: unknown
  advice: >-
    The application's own code raised this error, so it is not retried. Read the error message, or
    make a pattern from this failure.
  examples:
    - {exception: ValueError, message: 500 is more than the stock}

- name: own.business-rule
  keywords:
    [too busy, is busy, conflict, unavailable, at capacity, already being, was modified,
     been modified, try again with]
  regex: >-
    \b(customer|booking|invoice|employee|shipment|coupon|calendar|meeting|appointment|reservation|product|seat|room|sku|venue|patient|this
    order)s?\b
  unless: >-
    \b(api|http|url|json|llm|ai|mcp|ssl|tls|dns|errno|rpm|tpm|qps)|server|service|request|response|model|token|tool|agent|provider|upstream|stream|socket\b|network|database|output|completion|status
    code|error
    code|exception|\{|服务|模型|请求|接口|网络|连接|\b[45]\d\d\b|concurren|version|transaction|retry|try again
    later
  cause: unknown
  advice: >-
    The application's own code raised this error, so it is not retried. Read the error message, or
    make a pattern from this failure.
  examples:
    - {exception: RuntimeError, message: The kitchen is too busy for this order.}

- name: own.check-failed
  exceptions: [AssertionError, NotImplementedError, LookupError]
  keywords: [timeout, timed out, connect, busy, conflict, limit, empty, locked, unavailable]
  unless: >-
    \b(api|http|url|json|llm|ai|mcp|ssl|tls|dns|errno|rpm|tpm|qps)|server|service|request|response|model|token|tool|agent|provider|upstream|stream|socket\b|network|database|output|completion|status
    code|error code|exception|\{|服务|模型|请求|接口|网络|连接
  cause: bug
  examples:
    - {exception: AssertionError, message: expected no timeout}

- name: own.file-is-missing
  exceptions: [FileNotFoundError, IsADirectoryError, NotADirectoryError]
  keywords: [errno, winerror]
  unless: \.sock|connect(ion)? (aborted|error|failed)|credential|\.gguf|safetensors
  cause: bad_request
  advice: The file does not exist. Correct the path or add the file, then resume the task.
  examples:
    - {exception: FileNotFoundError, message: "[Errno 2] No such file or directory: 'timeout.txt'"}
