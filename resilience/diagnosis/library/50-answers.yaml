# Wording for a model's answer that cannot be used.

- name: wording.answer-cut-off
  regex: >-
    (finish|stop|done)[ _]?reason\W{1,8}(is |was
    |finishreason\.)?(length|max_tokens)|incomplete.{0,40}max_(output_)?tokens|(response|output|answer|completion|generation|reply|tool
    call) (\w+ ){0,3}(truncated|cut off|cut short)|输出.{0,8}截断|回[复答].{0,8}截断
  unless: invalid_request|\b400\b
  cause: bad_output
  action: fallback
  layer: output
  advice: >-
    The answer was cut off at its token limit, and a retry would be too. Raise `max_tokens`, or ask
    for a shorter answer.
  examples:
    - "The response was truncated (finish_reason: length)."

- name: wording.out-of-output-tokens
  regex: >-
    output token (limit|maximum)|length limit was reached|max_tokens (length )?limit|(hit|reached)
    (the )?max(imum)?[ _](output[ _])?tokens|max(imum)?[ _](output[ _])?tokens (was |limit
    )?(reached|hit)|token limit .{0,30}before any response|output.{0,20}exceed.{0,30}(token|length)
  unless: invalid_request|\b400\b
  cause: bad_output
  action: fallback
  layer: output
  advice: >-
    The answer was cut off at its token limit, and a retry would be too. Raise `max_tokens`, or ask
    for a shorter answer.
  examples:
    - Max tokens reached.

- name: wording.answer-stops-short
  regex: >-
    eof while parsing (a|an) (string|list|object|value) at line \d+ column [1-9]|unterminated string
    (starting at|in json)|truncated (\w+ ){0,3}(max_tokens|token limit|output
    limit|length)|(reasoning|thinking).{0,40}(consumed|exhausted|used) (all|the (entire|whole))
  unless: invalid_request|\b400\b
  cause: bad_output
  action: fallback
  layer: output
  advice: >-
    The answer was cut off at its token limit, and a retry would be too. Raise `max_tokens`, or ask
    for a shorter answer.
  examples:
    - "Unterminated string starting at: line 1 column 9"

- name: framework.answer-cut-off
  exceptions:
    [LengthFinishReasonError, IncompleteOutputException, MaxTokensReachedException,
     IncompleteToolCall]
  cause: bad_output
  action: fallback
  layer: output
  advice: >-
    The answer was cut off at its token limit, and a retry would be too. Raise `max_tokens`, or ask
    for a shorter answer.
  examples:
    - {exception: openai.LengthFinishReasonError}

- name: wording.empty-message
  regex: >-
    \bcontent\W{1,3}(''|""|\s?none\b|\s?null\b)|choices\W{1,3}(\[\]|\s?none\b|\s?null\b)|\bresponse['"]:
    ?(''|"")|(completion|output)_?tokens\W{1,3}0\b
  unless: >-
    invalid_request|\b4\d\d\b.{0,12}(error|bad
    request)|error\W{1,4}(code|message)|tool_calls\W{1,3}\[\W?\w
  cause: bad_output
  advice: >-
    The model's answer was empty, or had only reasoning. If this continues, raise `max_tokens` or
    use another model.
  examples:
    - status: 200
      message: '{"finish_reason": "stop", "message": {"content": "", "reasoning_content": "Hmm"}}'

- name: wording.empty-answer
  regex: >-
    (empty|blank|null) (or \w+ )?(llm |model |assistant |ai |final |text
    )?(response|completion|answer|output|content|choices|generation|candidates?)|(response|completion|answer|output|choices|candidates)(
    \w+){0,3} (is|was|are|were) (empty|none|null|blank)|returned (an )?(empty|nothing|no
    (content|text|output|choices|response|candidates|message))
  unless: >-
    empty response from server|err_empty_response|non-empty|invalid_request|timed out|\b50[234]\b
  cause: bad_output
  advice: The model's answer was empty. If this continues, raise `max_tokens` or use another model.
  examples:
    - The model returned an empty response.

- name: wording.no-answer
  keywords:
    [none or empty, no choices, no candidates, no generations, no generation chunks, no content in,
     no text in, no output generated, no object generated, no response generated,
     no response from model, no response from llm, no response from the model, no assistant message,
     any assistant messages, n't generate a response, not generate a response,
     not return a response, no response was returned, no response text, contained no,
     reasoning only, reasoning-only, only reasoning, only thinking, thinking-only,
     only contains reasoning, no visible, no final answer, without a final answer,
     not produce a final, requires the response to contain a valid, null value for `choices`,
     no usable, empty_response, emptyresponse, incomplete turn, output must contain either,
     no content returned, no content was, no content received, no output from, produced no,
     generated no, without any output, without content, without producing, without generating,
     no reply from, no response from agent, no response content, no completion, no message in,
     no valid response, empty message from, empty stream, empty result from, empty reply from model,
     did not return any, did not produce any, n't return any, not return any, no parts, zero tokens,
     reasoning but no, thinking but no, only returned reasoning, ended with empty, no answer,
     invalid response from llm, invalid response from model, not provide a response,
     no text response, no text content, model did not respond with, only whitespace,
     whitespace only, whitespace-only, neither content nor, no content or tool, no text or tool,
     no content and no, no tool calls and no, output is none, no structured response,
     did not generate, failed to generate a valid, failed to produce, could not generate a valid]
  unless: timed out|invalid_request_error|\b400\b|within \d
  cause: bad_output
  advice: >-
    The model gave no usable answer. If this continues, raise `max_tokens` or use another model.
  examples:
    - The response contained no choices.

- name: wording.unreadable-answer
  regex: >-
    (pars(e|ing)|decode|extract|validate) (\w+ ){0,3}(llm|model|ai|assistant)(.s)?
    (output|response)|(llm|model) (\w+ )?(returned|produced|generated|emitted|gave|responded with)
    (an? )?(invalid|malformed|unparse|non-json|incomplete|unexpected)
  cause: bad_output
  examples:
    - The model returned malformed JSON.

- name: wording.answer-is-invalid
  regex: >-
    (invalid|malformed) (llm|model) (output|response)|(llm|model) (output|response) (\w+
    ){0,2}(invalid|malformed|not valid|not contain|not be parsed)|(llm|model).{0,3}
    (output|response|answer|reply) (\w+ ){0,2}not (be )?(parsed|valid|match|follow|conform)
  cause: bad_output
  examples:
    - Malformed LLM output.

- name: wording.answer-has-a-fault
  regex: >-
    \b(llm|model|assistant|agent|ai|your)('s)? (output|response|answer|reply|completion)s? (\w+
    ){0,3}(missing|lacks|malformed|be interpreted|must (be in|contain|include|follow)|failed (\w+
    )?validation|not in|wrong format|no valid)|(llm|model) (replied|responded|answered)
    (with|in)\b.{0,30}instead|expected.{0,40}from the (model|llm)
  unless: invalid_request|\b4\d\d\b|timed out|timeout|connect|not support|unsupported|output.?schema
  cause: bad_output
  examples:
    - The agent's output is missing its thought.

- name: wording.nothing-to-extract
  regex: >-
    (extract|find|parse|locate) (\S+ ){0,4}(from|in) (the )?(llm |model |ai |agent
    )?(response|completion|answer|reply|output|generation)\b|invalid (action|answer|output|plan)
    format|empty (text|generation) from|completion (had|has) no
  unless: >-
    invalid_request|\b4\d\d\b|timed out|timeout|connect|not support|unsupported|output.?schema|api
    response|header|field|\bkey\b
  cause: bad_output
  examples:
    - Failed to extract code from the reply.

- name: framework.output-parser
  keywords:
    [output_parsing_failure, output parsing, invalid json output, "invalid format: missing",
     from completion, response did not match schema, did not match the expected,
     error in code parsing, code parsing failed, code snippet is invalid, could not parse output,
     for output validation, for result validation, exceeded max retries count,
     exceeded maximum output retries, failed to parse structured, structured output parsing,
     valid structured output, invalid json when parsing, did not use a tool, n't use a tool,
     not use a tool, did not call, no tool call, failed to parse input at pos,
     unexpected tokens remaining in message header, failed to convert text into a pydantic,
     repetitive output, degenerate, hallucinat, both a final answer, give a final answer,
     missing 'action, invalid or incomplete response, could not parse function call,
     could not extract json, failed to extract json, no json found, no json object, no valid json,
     any json, valid json object, expected json format, not in the expected format,
     not in the correct format, does not follow the format, incorrect format, failed to parse agent,
     failed to parse action, failed to parse plan, could not parse response,
     could not parse the response, structured output, structured_output,
     action input is not a valid, code blob, no code block, garbled, gibberish, repeating tokens,
     expected to find output fields, failed to follow, does not support multiple tool calls,
     leaked into, raw tool call, as plain text, plain text responses are not, please call one,
     could not be converted to a json, converted to a json, converted to json, object in json,
     failed to decode json from, output failed schema, output failed validation, no function call,
     got 0 tool calls, invalid return object, failed to select, no code found, cannot parse action,
     generate valid, generate a valid, block was not closed, code execution failed at line,
     toolcallfunction]
  unless: invalid_request|\b400\b|not support (structured|json)|not supported|unsupported
  cause: bad_output
  examples:
    - "Invalid Format: Missing 'Action:' after 'Thought:'"

- name: chinese.unusable-answer
  regex: >-
    (返回|生成|响应|回复|输出|回答|结果|completion).{0,12}(为空|空内容|空响应|格式错误|格式异常|格式不正确|无法解析|解析失败|不符合|不是.{0,5}json)|空响应|空回复|(未|没有)返回.{0,8}(内容|结果)|(无法解析|解析).{0,12}(模型|输出|json)|json
    ?解析|工具(调用)?参数.{0,10}(错误|失败|无效|缺)|模型.{0,8}(未|没有)(生成|输出|回复|响应内容)|json ?(不完整|格式)|返回了?空|未能生成
  cause: bad_output
  examples:
    - 模型返回内容为空
