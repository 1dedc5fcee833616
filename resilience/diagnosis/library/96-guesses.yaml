# Guesses from the form of a class's name, or from a topic and an error word in one message.

- name: guess.loop-class
  exceptions:
    ["*MaxTurn*", "*MaxStep*", "*MaxIter*", "*StepLimit*", "*TurnLimit*", "*IterationLimit*",
     "*LoopDetect*", "*Stuck*", "*CallLimit*"]
  unless: ^$
  cause: loop_limit
  examples:
    - {exception: AgentStepLimitError, message: It went wrong.}

- name: guess.overflow-class
  exceptions:
    ["*ContextLength*", "*ContextWindow*", "*ContextLimit*", "*TokenLimit*", "*TooManyTokens*",
     "*PromptTooL*"]
  unless: ^$
  cause: context_overflow
  layer: capability
  examples:
    - {exception: TokenLimitError, message: It went wrong.}

- name: guess.filter-class
  exceptions:
    ["*Guardrail*", "*Moderation*", "*ContentFilter*", "*ContentPolicy*", "*Safety*", "*Refusal*"]
  unless: ^$
  cause: content_filter
  examples:
    - {exception: ModerationError, message: It went wrong.}

- name: guess.quota-class
  exceptions: ["*Quota*", "*Billing*", "*UsageLimit*"]
  unless: ^$
  cause: quota
  layer: capability
  examples:
    - {exception: OutOfQuotaError, message: It went wrong.}

- name: guess.rate-class
  exceptions: ["*RateLimit*", "*Throttl*", "*TooManyRequests*"]
  unless: ^$
  cause: rate_limit
  examples:
    - {exception: RateLimitedError, message: It went wrong.}

- name: guess.auth-class
  exceptions:
    ["*Authenticat*", "*Authoriz*", "*Unauthorized*", "*AuthError", "*Credential*",
     "*AccessDenied*", "*ApiKey*", "*APIKey*", "*OAuth*"]
  unless: ^$
  cause: auth
  examples:
    - {exception: BadCredentialError, message: It went wrong.}

- name: guess.model-class
  exceptions:
    ["*ModelNotFound*", "*NoSuchModel*", "*UnknownModel*", "*ModelNotAvailable*",
     "*UnsupportedModel*", "*ModelLoad*", "*ModelNotSupported*"]
  unless: ^$
  cause: model_unavailable
  layer: capability
  examples:
    - {exception: ProviderModelNotFoundError, message: It went wrong.}

- name: guess.answer-class
  exceptions:
    ["*OutputPars*", "*Harmony*", "*MalformedAction*", "*NoAction*", "*EmptyResponse*",
     "*InvalidTool*", "*ToolCallPars*", "*StructuredOutput*", "*FunctionCall*", "*EmptyModel*"]
  unless: ^$
  cause: bad_output
  examples:
    - {exception: ToolCallParseError, message: It went wrong.}

- name: guess.timeout-class
  exceptions: ["*Timeout*", "*TimedOut*"]
  unless: ^$
  cause: timeout
  examples:
    - {exception: RequestTimedOut, message: It went wrong.}

- name: guess.lock-class
  exceptions: ["*LockException", "*LockError", "*Deadlock*", "*Concurren*"]
  unless: ^$
  cause: conflict
  examples:
    - {exception: FileLockException, message: It went wrong.}

- name: guess.connection-class
  exceptions:
    ["*ConnectionClosed*", "*ConnectionLost*", "*Disconnect*", "*TransportError",
     "*ConnectionFail*"]
  unless: ^$
  cause: connection
  examples:
    - {exception: PeerDisconnectedError, message: It went wrong.}

- name: guess.busy-class
  exceptions: ["*Overloaded*", "*ServiceUnavailable*", "*ServerUnavailable*", "*ServerBusy*"]
  unless: ^$
  cause: overloaded
  examples:
    - {exception: ModelOverloadedError, message: It went wrong.}

- name: guess.wiring-class
  exceptions:
    ["*Config*Error", "*Config*Exception", Workflow*Error, "*Graph*Error", "*Template*Error",
     InterpreterError, "*SerializationError", "*Pipeline*Error", "*Component*Error",
     KernelException, "*UsageError", "*Dependency*Error"]
  unless: ^$
  cause: bug
  action: fallback
  examples:
    - {exception: WorkflowValidationError, message: It went wrong.}

- name: guess.workflow-is-miswired
  keywords:
    [node, edge, graph, workflow, variable, template, state key, channel `, checkpointer,
     placeholder, reducer, entry point, handler, callback, decorator, plugin]
  regex: >-
    not
    (found|set|defined|exist|provided|registered|connected|specified)|missing|undefined|unknown|invalid|duplicate|must
    (be|have)|cannot|required
  unless: graphql|got invalid value|environment variable|api.?key|knowledge
  cause: bug
  action: fallback
  advice: The graph or its prompt template is set up wrongly. Deploy a fix, then resume the task.
  examples:
    - The workflow has a duplicate edge.

- name: guess.agent-is-miswired
  exceptions: [ValueError, RuntimeError, Exception]
  regex: >-
    \b(agent|tool|llm|chain|crew|runnable|retriever|memory|prompt)s?\b.{0,40}(must (be|have)|should
    (not|be|have)|is required|cannot (be|have))
  unless: request|response|output|\bcall
  cause: bug
  action: fallback
  advice: >-
    The configuration is not what the code expects. Correct the configuration, then resume the task.
  examples:
    - {exception: ValueError, message: Agent names must be unique.}

- name: guess.answer-is-unusable
  keywords:
    [llm, model output, model response, model return, completion, tool call, tool_call,
     function call, assistant, ai response, generated, final answer, 模型, verdict, agent output,
     router, the model, grader, judge]
  regex: >-
    pars(e|ing)|format|empty|missing|invalid|malformed|wrong
    form|unexpected|json|prose|extract|解析|格式|为空
  unless: request|param|config|support|provider|messages|must be|参数
  cause: bad_output
  examples:
    - The reply of the LLM has the wrong form.

- name: guess.reply-changed-shape
  keywords: [response, payload, schema, protocol, returned, server sent, 响应, 返回]
  regex: >-
    unexpected|missing|lacks|invalid|expected|mismatch|not
    match|field|unknown|decod|pars(e|ing)|格式|字段|解析
  unless: unknown error|unexpected error|request
  cause: contract
  layer: path
  examples:
    - The response lacks `items`.

- name: faint.forbidden
  keywords:
    [forbidden, api key, api_key, apikey, credential, authenticat, authoriz, oauth, permission,
     captcha]
  cause: auth
  examples:
    - Forbidden
