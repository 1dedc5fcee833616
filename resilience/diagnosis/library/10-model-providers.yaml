# Codes and wording of OpenAI, Azure, Anthropic and DashScope.

- name: page.access-refused
  statuses: [401, 403]
  keywords: ["<html", "<!doctype html"]
  unless: rate.?limit|too many requests|quota
  cause: auth
  advice: >-
    A firewall or login page answered in place of the service. Check the base URL, and whether this
    address is blocked.
  examples:
    - {status: 403, message: "<html><title>Just a moment...</title></html>"}

- name: page.server-down
  statuses: [500, 502, 503, 520, 521, 523, 530]
  keywords: ["<html", "<!doctype html"]
  unless: time-out|timed out|connection refused|name resolution
  cause: overloaded
  examples:
    - {status: 502, message: "<html><title>Bad gateway</title></html>"}

- name: openai.request-over-the-rate
  regex: request too large for|tokens must be reduced in order to run|limit \d+, used 0, requested
  cause: context_overflow
  layer: capability
  advice: >-
    This one request is larger than the account's limit of tokens per minute, so waiting will not
    help. Shorten the request, or move the account to a higher tier.
  examples:
    - status: 429
      message: "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 41000."

- name: dashscope.throttled
  keywords:
    ["allocated quota exceeded, please increase", throttling.ratequota, throttling.burstrate,
     "error-code#token-limit", request rate increased too quickly]
  unless: free allocated
  cause: rate_limit
  advice: >-
    DashScope reports its per-minute rate limit as a quota error. If this continues, set a rate
    limit on the dependency.
  examples:
    - status: 429
      message: "insufficient_quota: Allocated quota exceeded, please increase your quota limit."

- name: dashscope.insufficient-quota
  codes: [insufficient_quota]
  providers: [dashscope, qwen, alibaba]
  unless: free|month|week|hour|arrear|balance
  cause: rate_limit
  advice: >-
    DashScope reports its per-minute rate limit as a quota error. If this continues, set a rate
    limit on the dependency.
  examples:
    - {status: 429, provider: dashscope, message: '{"code": "insufficient_quota"}'}

- name: dashscope.arrears
  keywords:
    [arrearage, account is in good standing, allocationquota.freetieronly,
     free tier of the model has been exhausted, billoverdue]
  cause: quota
  layer: capability
  examples:
    - status: 400
      message: "Arrearage: Access denied, please make sure your account is in good standing."

- name: dashscope.inspection-failed
  keywords: [data_inspection_failed, datainspectionfailed, ipinfringementsuspect]
  cause: content_filter
  examples:
    - {status: 400, message: '{"code": "data_inspection_failed"}'}

- name: openai.insufficient-quota
  codes:
    [insufficient_quota, credit_balance_exhausted, billing_hard_limit_reached, billing_not_active,
     usage_limit_reached, usage_not_included, organization_spend_limit_exceeded,
     project_spend_limit_exceeded, insufficient_user_quota, free_quota_exceeded,
     insufficient_balance, insufficient_credits]
  cause: quota
  layer: capability
  examples:
    - {status: 429, message: '{"type": "insufficient_quota"}'}

- name: openai.context-length
  codes:
    [context_length_exceeded, context_window_exceeded, model_max_prompt_tokens_exceeded,
     tokens_limit_reached, max_tokens_per_request]
  cause: context_overflow
  layer: capability
  examples:
    - {status: 400, message: '{"code": "context_length_exceeded"}'}

- name: openai.content-policy
  codes: [content_policy_violation, moderation_blocked, content_filter, cyber_policy]
  cause: content_filter
  examples:
    - {status: 400, message: '{"code": "content_policy_violation"}'}

- name: openai.invalid-key
  codes:
    [invalid_api_key, invalid_organization, account_deactivated, token_expired, token_invalidated,
     ip_not_authorized]
  cause: auth
  examples:
    - {status: 401, message: '{"code": "invalid_api_key"}'}

- name: openai.model-not-found
  codes:
    [model_not_found, model_not_supported, unknown_model, model_decommissioned, model_terminated,
     unavailable_model]
  unless: 负载已饱和|rate.?limit
  cause: model_unavailable
  layer: capability
  examples:
    - {status: 404, message: '{"code": "model_not_found"}'}

- name: openai.organization-not-verified
  keywords: [organization must be verified, must be a member of an organization]
  cause: auth
  advice: >-
    The provider allows this model only for verified organizations. Verify your organization, or use
    another model.
  examples:
    - {status: 400, message: Your organization must be verified to stream this model.}

- name: openai.run-is-active
  regex: while a run .{0,50}is active|already has an active (run|response)|conversation_locked
  cause: conflict
  examples:
    - {status: 400, message: Thread t1 already has an active run r1.}

- name: openai.invalid-model-output
  keywords: [model produced invalid content, model generated invalid unicode, invalid_model_output]
  cause: bad_output
  examples:
    - {status: 500, message: The model produced invalid content.}

- name: azure.content-filter
  keywords: [responsibleaipolicyviolation, content management policy]
  cause: content_filter
  examples:
    - {status: 400, message: The prompt triggered Azure OpenAI's content management policy.}

- name: azure.deployment-not-found
  keywords:
    [deploymentnotfound, deployment for this resource does not exist,
     operation does not work with the specified model]
  cause: model_unavailable
  layer: capability
  advice: >-
    Azure has no such deployment, or it holds another kind of model. Check the deployment's name and
    the endpoint.
  examples:
    - {status: 404, message: '{"code": "DeploymentNotFound"}'}

- name: anthropic.billing
  codes: [billing_error, enforced_spend_limit_reached]
  cause: quota
  layer: capability
  examples:
    - {status: 400, message: '{"type": "billing_error"}'}

- name: anthropic.extra-usage
  keywords: [extra usage, long context beta is not yet available, usage credits]
  unless: per.minute
  cause: quota
  layer: capability
  advice: The subscription does not cover this request. Buy more usage, or use a smaller context.
  examples:
    - {status: 429, message: Extra usage is required for this request.}

- name: anthropic.overloaded
  codes: [overloaded_error]
  cause: overloaded
  examples:
    - {status: 200, message: '{"type": "overloaded_error"}'}

- name: anthropic.prompt-too-long
  keywords: [prompt is too long, exceed context limit, too many total text bytes]
  cause: context_overflow
  layer: capability
  examples:
    - {status: 400, message: "prompt is too long: 210000 tokens > 200000 maximum"}

- name: anthropic.needs-streaming
  keywords: [streaming is required for operations, streaming is strongly recommended]
  cause: bad_request
  advice: >-
    The SDK requires streaming for a call that may take this long. Stream the call, or lower
    `max_tokens`.
  examples:
    - exception: ValueError
      message: Streaming is required for operations that may take longer than 10 minutes.
