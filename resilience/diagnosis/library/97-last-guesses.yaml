# The last guesses, from a message's topic alone. Those that retry also need an error word.

- name: guess.too-many-rounds
  keywords: [iteration, turns, steps, rounds, loop, repeated, repetit, recursion, tool calls]
  regex: maxim|max[ _]|limit|exceed|reached|stopp|gave up|abort|exhaust|too many|halt|budget
  unless: event loop|request
  cause: loop_limit
  examples:
    - The agent gave up in its tenth iteration.

- name: guess.too-many-tokens
  keywords: [tokens, context, prompt, 上下文]
  regex: room|exceed|too (long|large|big|many)|limit|maximum|overflow|length|长度
  unless: minute|second|context (manager|cancel|variable)
  cause: context_overflow
  layer: capability
  examples:
    - There is no room for so many tokens.

- name: faint.limit-reached
  regex: >-
    (limit|cap) (\w+ ){0,2}(reached|exceeded|hit)|(reached|hit|exceeded) (your|the|its) (\w+
    ){0,3}limit|limitexceeded|limit_exceeded|limit_reached|billing|credits|subscription|upgrade
    your|超出限制
  unless: size|bytes|length|characters|memory|items|second|minute
  cause: quota
  layer: capability
  examples:
    - The account has reached its limit.

- name: guess.filtered
  keywords:
    [safety, moderation, guardrail, harmful, unsafe, violat, refusal, censor, sensitive, flagged,
     审核, 违反]
  unless: constraint|violation of protocol|access violation|case.sensitive
  cause: content_filter
  examples:
    - Safety said no.

- name: guess.model-wrote-it
  keywords:
    [json, output, tool call, tool_call, toolcall, function call, completion, generated, code block,
     thought, final answer]
  regex: >-
    pars(e|ing)|syntax|escape|delimiter|unexpected
    (character|token|end)|malformed|garbage|unclosed|empty|extract|not match|wrong format
  unless: request|config|schema|rpc|mcp|serializ|file
  cause: bad_output
  examples:
    - Unexpected character in the JSON output.

- name: guess.versions-differ
  keywords:
    [protocol, schema, version, deprecated, migrat, deseriali, unmarshal, jsonrpc, json-rpc, zod,
     版本, 协议]
  regex: >-
    expect|mismatch|compatib|support|invalid|unknown|unrecogni|requires|older|newer|fail|deprecated|不兼容|不匹配
  unless: request|python|conversion
  cause: contract
  layer: path
  advice: The client and the server have incompatible versions. Update the older one.
  examples:
    - That version is older than ours.

- name: guess.link-failed
  keywords: [socket, tcp, proxy, connection, network, transport, websocket, 网络, 连接]
  regex: fail|error|closed|broke|lost|drop|abort|reset|offline|失败|异常
  unless: config|invalid|must|support|param|string|unknown|not found
  cause: connection
  examples:
    - The socket gave an error.

- name: guess.told-to-wait
  regex: (retry|try again) after \d|wait \d+ ?(s\b|sec)
  cause: rate_limit
  examples:
    - Retry after 30

- name: guess.worth-another-try
  keywords:
    [please retry, please try again, unavailable, something went wrong, unknown error occurred,
     unexpected error occurred, 请重试, 请再试, api_error, provider error]
  unless: >-
    try again with|non-retryable|not retryable|(check|correct|fix|modify|adjust).{0,60}(retry|try
    again)|(检查|修改).{0,20}重试
  cause: overloaded
  examples:
    - Something went wrong.

- name: guess.framework-complains
  providers:
    [langchain, langgraph, llamaindex, llama-index, llama_index, crewai, autogen, haystack,
     semantic-kernel, dspy, smolagents, pydantic-ai, pydantic_ai, openai-agents, google-adk, agno,
     mastra, dify, flowise, langflow, coze, python]
  unless: ^\S*$|request|upload|\bfile\b|\burl\b
  cause: bug
  action: fallback
  advice: >-
    The framework raised this error, so the code probably uses the framework wrongly. Read the error
    message.
  examples:
    - {provider: haystack, message: There is nothing to run.}

- name: guess.another-type-came
  regex: >-
    expected (\S+ ){0,5}(array|object|string|number|list|boolean)\W{1,3}(but
    )?(got|received|found|was)
  unless: request|param|argument
  cause: contract
  layer: path
  examples:
    - Expected `items` to be an array, got object

- name: guess.model-is-unusable
  keywords:
    [not found, unknown, not exist, available, load, wrong, support, missing, offline, 不存在,
     不支持, 加载]
  regex: \b(model|deployment)s?\b|模型
  unless: param|field|request|argument|pydantic|basemodel|schema
  cause: model_unavailable
  layer: capability
  examples:
    - That model is wrong for this account.

- name: guess.account-is-spent
  keywords:
    [quota, usage, billing, subscription, your plan, free tier, pricing, upgrade, 付费, 会员]
  unless: usage:|memory usage|cpu usage|disk
  cause: quota
  layer: capability
  examples:
    - Please pay for more usage.

- name: guess.mcp-complains
  providers: [mcp]
  unless: ^\S*$|not found|no such|must be
  cause: contract
  layer: path
  advice: >-
    The MCP client and server probably disagree about the protocol. Read the error message, and
    compare their versions.
  examples:
    - {provider: mcp, message: Error sending message}

- name: faint.refused
  keywords:
    [bad request, badrequest, not found, not_found, does not exist, is required, must be, must have,
     must contain, cannot be, not allowed, too long, too large, exceeds, invalid, -32602, -32600,
     不存在, 无效, should be, must not, missing, unknown, unrecognized, not valid, malformed,
     illegal, out of range, too many, too short, too big, no such, only supports, required, 缺少,
     必须, 不正确, 未找到, 找不到, 超过, 非法, doesn't exist, not existing, wrong input,
     only one of, may only, must use, must start, must end, not accepted, not permitted, _too_long,
     _too_large, duplicate, maximum of, at least, incompatible with, not compatible, cannot send,
     is empty, mutually exclusive, rejected, too small, 不能, 不允许, 不符合]
  unless: unknown (error|exception|reason|failure|cause)
  cause: bad_request
  examples:
    - The field `title` is required.

- name: guess.login-failed
  keywords:
    [login, sign-in, signin, sign in, password, denied, cookie, your account, 登录, 账号, 账户]
  cause: auth
  examples:
    - The sign-in was turned down.

- name: guess.misused
  keywords:
    [not permitted to evaluate, import of, cannot run, attempted to, not a valid, argument,
     attribute, instance, subclass, "class ", method, function, module, coroutine, async,
     deprecated, initializ, serializ, object, docker is not running, generator, tensor,
     cannot reuse, already started, is already flushing]
  cause: bug
  action: fallback
  examples:
    - The method cannot run before setup.
