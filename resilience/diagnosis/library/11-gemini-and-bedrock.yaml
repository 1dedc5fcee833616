# Gemini and Bedrock, which use one status or class for many causes.

- name: gemini.no-allowance
  keywords: [quota]
  regex: 'limit: 0\b|quota_?(limit_)?value\W{1,10}0\W|t have a free quota tier'
  cause: quota
  layer: capability
  advice: This account has no quota for the model. Enable billing, or use another model.
  examples:
    - status: 429
      message: "Quota exceeded for metric: generate_content_free_tier_requests, limit: 0"

- name: gemini.daily-quota
  keywords: [quota, limit, exhausted]
  regex: perday|_per_day
  cause: quota
  layer: capability
  advice: >-
    The daily quota is used up. Wait for it to reset or move to a higher tier, then resume the task.
  examples:
    - {status: 429, message: '"quotaId": "GenerateRequestsPerDayPerProjectPerModel"'}

- name: gemini.per-minute-quota
  keywords: [quota, exhausted]
  regex: >-
    perminute|_per_minute|please retry in \d\d?(\.\d+)?s|retry in [\d.]+ms|quota will reset after
    \d\d?s
  cause: rate_limit
  examples:
    - status: 429
      message: 'You exceeded your current quota. "quotaId": "GenerateRequestsPerMinutePerProject"'

- name: gemini.no-capacity
  keywords: [model_capacity_exhausted, no capacity available]
  cause: overloaded
  examples:
    - {status: 429, message: No capacity available for model gemini-pro on the server}

- name: gemini.resource-exhausted
  keywords:
    [resource has been exhausted (e.g. check quota), resource exhausted. please try again later]
  cause: rate_limit
  examples:
    - {status: 429, message: Resource has been exhausted (e.g. check quota).}

- name: gemini.malformed-call
  keywords:
    [malformed_function_call, malformed function call, malformedfunctioncall, unexpected_tool_call]
  cause: bad_output
  examples:
    - "finish_reason: MALFORMED_FUNCTION_CALL"

- name: gemini.cut-off
  regex: finish_reason\S{0,100} is 2\b
  cause: bad_output
  action: fallback
  layer: output
  advice: >-
    The answer was cut off at its token limit, and a retry would be too. Raise `max_output_tokens`,
    or ask for a shorter answer.
  examples:
    - The response has no valid Part. The candidate's finish_reason is 2.

- name: gemini.blocked
  keywords:
    [prohibited_content, recitation, image_safety, blockedprompt, blockedreason., blockreason.,
     response was blocked, candidate was blocked, prompt was blocked, unsafe_generation,
     raimediafiltered, raifiltered, finishreason.safety, finish_reason) is 3, finish_reason) is 4]
  cause: content_filter
  examples:
    - Candidate was blocked due to RECITATION

- name: bedrock.needs-inference-profile
  keywords:
    [with on-demand throughput, model identifier is invalid, could not resolve the foundation model]
  cause: model_unavailable
  layer: capability
  advice: >-
    Bedrock does not serve the model under this ID in this region. Use the ID of an inference
    profile.
  examples:
    - {status: 400, message: Invoking model m1 with on-demand throughput is refused.}

- name: bedrock.throttled
  keywords:
    ["too many tokens, please wait", "too many requests, please wait",
     "too many connections, please wait"]
  cause: rate_limit
  examples:
    - {exception: ThrottlingException, message: "Too many requests, please wait."}

- name: bedrock.model-not-ready
  codes: [ModelNotReadyException, ServiceUnavailableException, InternalServerException]
  cause: overloaded
  examples:
    - An error occurred (ModelNotReadyException) when calling the Converse operation

- name: bedrock.bad-tool-use
  keywords: [produced invalid sequence]
  cause: bad_output
  examples:
    - {status: 424, message: Model produced invalid sequence as part of ToolUse.}

- name: bedrock.no-model-access
  keywords:
    [have access to the model with the specified, use case details have not been submitted,
     "aws-marketplace:"]
  cause: auth
  advice: The AWS account has not been granted this model. Request access in the Bedrock console.
  examples:
    - {status: 403, message: Model use case details have not been submitted for this account.}
