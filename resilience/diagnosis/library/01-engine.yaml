# The engine's own errors. They come first, because their messages quote users' and models' text.

- name: engine.timeout
  exceptions: [resilience.StepTimeout]
  cause: timeout
  advice: >-
    The attempt took longer than the step's timeout. If this happens often, raise `timeout=` or give
    the step less work.
  examples:
    - {exception: resilience.StepTimeout, message: no answer within its timeout of 8 s}

- name: engine.contract-breach
  exceptions: [resilience.ContractBreach]
  cause: contract
  layer: path
  examples:
    - {exception: resilience.ContractBreach, message: "`temp` became `temperature`"}

- name: engine.bad-input
  exceptions: [resilience.BadInput]
  cause: bad_input
  examples:
    - {exception: resilience.BadInput, message: The list of sights is empty.}

- name: engine.answer-cut-off
  exceptions: [resilience.BadAnswer]
  codes: [length, max_tokens]
  cause: bad_output
  action: fallback
  layer: output
  advice: >-
    The answer was cut off at its token limit, and a retry would be too. Raise `max_tokens`, or ask
    for a shorter answer.
  examples:
    - {exception: resilience.BadAnswer, message: "cut off (finish reason: length)"}

- name: engine.answer-filtered
  exceptions: [resilience.BadAnswer]
  codes: [content_filter, refusal, safety, sensitive, prohibited_content, recitation]
  cause: content_filter
  examples:
    - {exception: resilience.BadAnswer, message: "withheld (finish reason: content_filter)"}

- name: engine.prompt-did-not-fit
  exceptions: [resilience.BadAnswer]
  codes: [model_context_window_exceeded, prompt_truncated]
  cause: context_overflow
  layer: capability
  advice: >-
    The prompt is too long for the server. Shorten the prompt, or raise the server's context size
    (`num_ctx` on Ollama).
  examples:
    - {exception: resilience.BadAnswer, message: "finish reason: model_context_window_exceeded"}

- name: engine.answer-abandoned
  exceptions: [resilience.BadAnswer]
  codes: [insufficient_system_resource, error, network_error, abort]
  cause: overloaded
  advice: >-
    The provider stopped in the middle of the answer. If this continues, check its status page.
  examples:
    - {exception: resilience.BadAnswer, message: "finish reason: insufficient_system_resource"}

- name: engine.bad-answer
  exceptions: [resilience.BadAnswer]
  cause: bad_output
  examples:
    - {exception: resilience.BadAnswer, message: The answer is empty.}

- name: engine.low-confidence
  exceptions: [resilience.LowConfidence]
  cause: bad_output
  action: fallback
  layer: capability
  advice: >-
    The answer's confidence was too low, so a stronger model was asked. If this happens often, start
    with a stronger model of the ladder.
  examples:
    - {exception: resilience.LowConfidence, message: "`small` has a confidence of 0.4, below 0.6."}

- name: engine.no-answer
  exceptions: [resilience.NoAnswer]
  cause: bad_request
  advice: The fallback has no answer for this input, so the next fallback was tried.
  examples:
    - {exception: resilience.NoAnswer, message: The atlas has no such city.}

- name: engine.limit-reached
  exceptions: [resilience.LimitReached]
  cause: loop_limit
  examples:
    - {exception: resilience.LimitReached, message: The model still called tools after 10 turns.}

- name: engine.model-not-configured
  exceptions: [resilience.ModelNotConfigured]
  cause: model_unavailable
  advice: >-
    The model is not configured. Add it to resilience.toml on every worker, then resume the task. No
    restart is needed.
  examples:
    - {exception: resilience.ModelNotConfigured, message: No model is named `large`.}

- name: engine.missing-credential
  exceptions: [resilience.MissingCredential]
  cause: auth
  advice: The API key is missing. Give every worker the key, then resume the task.
  examples:
    - {exception: resilience.MissingCredential, message: OPENAI_API_KEY is not set.}

- name: engine.invalid-value
  exceptions: [resilience.InvalidValue]
  cause: bad_input
  examples:
    - {exception: resilience.InvalidValue, message: Argument `cents` of `refund` does not fit its type}

- name: engine.misuse
  exceptions: [resilience.UsageError]
  cause: bug
  examples:
    - {exception: resilience.UsageError, message: Two steps are named `a`.}
