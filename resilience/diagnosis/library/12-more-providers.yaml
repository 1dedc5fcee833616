# Codes and wording of other model providers, and of gateways.

- name: mistral.capacity
  keywords: [service tier capacity exceeded, service_tier_capacity_exceeded]
  cause: overloaded
  examples:
    - {status: 429, message: Service tier capacity exceeded for this model.}

- name: mistral.message-order
  keywords:
    [expected last role, not the same number of function calls, invalid_request_message_order]
  cause: bad_request
  advice: >-
    Mistral refuses this order of messages. End with a user or tool message, and give one result for
    each tool call.
  examples:
    - {status: 400, message: Expected last role User or Tool but got assistant}

- name: groq.bad-generation
  keywords:
    [tool_use_failed, json_validate_failed, output_parse_failed, failed_generation,
     failed to call a function, tool call validation failed]
  cause: bad_output
  examples:
    - {status: 400, message: '{"code": "tool_use_failed"}'}

- name: deepseek.content-risk
  keywords: [content exists risk]
  cause: content_filter
  examples:
    - {status: 400, message: Content Exists Risk}

- name: deepseek.reasoning-not-sent-back
  keywords: [reasoning_content, thought_signature, thought signature]
  regex: must be passed back|missing|not valid|corrupted
  unless: empty (response|content)|content is empty
  cause: bad_request
  advice: >-
    The model needs its earlier reasoning sent back with each tool call. Send assistant messages
    back unchanged.
  examples:
    - status: 400
      message: The reasoning_content in the thinking mode must be passed back to the API.

- name: zhipu.allowance-spent
  codes: [1113, 1304, 1308, 1309, 1310, 1311]
  providers: [zhipu, zai, z.ai, glm, bigmodel]
  cause: quota
  layer: capability
  examples:
    - {status: 429, provider: zhipu, message: '{"code": "1113"}'}

- name: zhipu.unsafe-content
  codes: [1301]
  providers: [zhipu, zai, z.ai, glm, bigmodel]
  cause: content_filter
  examples:
    - {status: 400, provider: zhipu, message: '{"code": "1301"}'}

- name: zhipu.too-fast
  codes: [1302, 1303]
  providers: [zhipu, zai, z.ai, glm, bigmodel]
  cause: rate_limit
  examples:
    - {status: 429, provider: zhipu, message: '{"code": "1302"}'}

- name: moonshot.out-of-money
  codes: [exceeded_current_quota_error]
  cause: quota
  layer: capability
  examples:
    - {status: 429, message: '{"type": "exceeded_current_quota_error"}'}

- name: moonshot.engine-overloaded
  codes: [engine_overloaded_error, engine_overloaded]
  cause: overloaded
  examples:
    - {status: 429, message: '{"type": "engine_overloaded_error"}'}

- name: volcengine.inference-limit
  keywords: [setlimitexceeded, set inference limit, accountquotaexceeded]
  cause: quota
  layer: capability
  advice: >-
    The account has reached the limit set for this model. Raise the limit in Volcengine's console,
    then resume the task.
  examples:
    - {status: 429, message: '{"code": "SetLimitExceeded"}'}

- name: huggingface.model-not-served
  statuses: [404, 410]
  regex: >-
    huggingface\.co/\S*models/|/v1\w*/models/\S+:(stream)?generatecontent|11434/api/(chat|generate)|publishers/\w+/models/
  cause: model_unavailable
  layer: capability
  advice: >-
    The provider does not serve the model that the URL names. Check the model's name, or use another
    provider.
  examples:
    - status: 404
      message: "Not Found for url: https://router.huggingface.co/hf-inference/models/org/small"

- name: minimax.sensitive
  keywords: [new_sensitive]
  cause: content_filter
  examples:
    - {status: 500, message: output new_sensitive (1027)}

- name: openrouter.cannot-afford
  keywords:
    [requires more credits, can only afford, key limit exceeded, prompt tokens limit exceeded]
  cause: quota
  layer: capability
  advice: >-
    The credit left does not cover this request. Add credit, raise the key's limit or lower
    `max_tokens`.
  examples:
    - {status: 402, message: "You asked for 4000 tokens, but can only afford 120."}

- name: openrouter.feature-not-served
  keywords: [no endpoints found that support, no endpoints found that can handle]
  cause: bad_request
  advice: >-
    No provider of this model supports a feature of the request, such as tools or images. Remove
    that feature, or use another model.
  examples:
    - {status: 404, message: No endpoints found that support image input.}

- name: openrouter.no-endpoint
  keywords:
    [no endpoints found, no endpoints available, no allowed providers,
     all providers have been ignored]
  cause: model_unavailable
  layer: capability
  advice: >-
    No provider serves this model with these features and privacy settings. Relax them, or use
    another model.
  examples:
    - {status: 404, message: No endpoints found matching your data policy.}

- name: openrouter.limited-upstream
  keywords: [rate-limited upstream]
  cause: rate_limit
  examples:
    - {status: 429, message: The model is temporarily rate-limited upstream.}

- name: gateway.upstream-saturated
  keywords: [负载已饱和, upstream load is saturated]
  unless: rate_limit
  cause: overloaded
  examples:
    - {status: 429, message: "当前分组上游负载已饱和，请稍后再试"}

- name: gateway.upstream-limited
  keywords: [负载已饱和]
  cause: rate_limit
  examples:
    - 当前分组上游负载已饱和 (rate_limit_exceeded)

- name: gateway.no-channel
  keywords:
    [无可用渠道, 可用渠道不存在, 没有可用的渠道, no available channel, no channel available,
     倍率或价格未配置, unknown provider for model, get_channel_failed, model_price_error,
     no available distributor, 无可用的渠道, 可用渠道失败, no_available_channel,
     no_available_candidate, provider_not_found, no matching provider, no route found,
     no channels available, 渠道不存在, 未找到可用渠道]
  cause: model_unavailable
  layer: capability
  advice: The gateway has no route to this model for this key. Add a channel, or use another model.
  examples:
    - {status: 503, message: No available channel for model large under group default}

- name: litellm.budget
  keywords:
    [budget has been exceeded, exceededbudget, budget_exceeded, crossed budget, exceeded budget]
  cause: quota
  layer: capability
  advice: >-
    The budget for this key or deployment is used up. Raise the budget in the gateway, then resume
    the task.
  examples:
    - {status: 400, message: "Budget has been exceeded! Current cost: 11, Max budget: 10"}

- name: litellm.cooling-down
  keywords: [no deployments available for selected model, model_cooldown, are cooling down]
  cause: rate_limit
  examples:
    - {status: 429, message: "No deployments available for selected model, Try again in 5 seconds."}

- name: litellm.unknown-provider
  keywords: [llm provider not provided, no healthy deployments, model isn't mapped yet]
  cause: model_unavailable
  layer: capability
  advice: >-
    LiteLLM cannot tell which provider serves this model. Check the model's name and provider
    prefix.
  examples:
    - {status: 400, message: LLM Provider NOT provided.}
