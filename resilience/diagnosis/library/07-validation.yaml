# Pydantic's errors. They come early, because they quote fields and values that can say anything.

- name: pydantic.answer-cut-off
  keywords: [validation error]
  regex: eof while parsing an? \w+ at line \d+ column [1-9]
  unless: jsonrpc|api.?key|credential|\b4(00|01|03|22|29)\b|invalid_request
  cause: bad_output
  action: fallback
  layer: output
  advice: >-
    The answer was cut off at its token limit, and a retry would be too. Raise `max_tokens`, or ask
    for a shorter answer.
  examples:
    - "1 validation error for Trip: EOF while parsing a list at line 9 column 4"

- name: pydantic.settings-do-not-fit
  regex: >-
    validation errors? for
    (\w*(settings|config|chain|executor|template|openai|embeddings?|agent|retriever|toolkit|wrapper)|task|crew|chat(anthropic|ollama|groq))\s
  unless: >-
    api.?key|credential|\b4(00|01|03|22|29)\b|invalid_request|environment variable|json_invalid
  cause: bug
  advice: >-
    The configuration is not what the code expects. Correct the configuration, then resume the task.
  examples:
    - "1 validation error for Settings port: Input should be a valid integer"

- name: pydantic.parser-refuses-answer
  exceptions:
    [InstructorRetryException, OutputParserException, ModelBehaviorError, UnexpectedModelBehavior,
     ToolRetryError, ConverterError]
  keywords: [validation error]
  unless: api.?key|credential|\b4(00|01|03|22|29)\b|invalid_request
  cause: bad_output
  advice: >-
    The answer does not match its schema. If this continues, make the prompt more specific, or check
    that the schema is current.
  examples:
    - {exception: InstructorRetryException, message: 1 validation error for Trip}

- name: pydantic.answer-is-not-json
  keywords: [json_invalid, invalid json]
  regex: validation errors? for
  unless: jsonrpc|<!doctype|<html|api.?key|credential|\b4(00|01|03|22|29)\b|invalid_request
  cause: bad_output
  advice: >-
    The answer does not match its schema. If this continues, make the prompt more specific, or check
    that the schema is current.
  examples:
    - "1 validation error for Trip: Invalid JSON: expected value"

- name: pydantic.response-changed
  regex: >-
    validation errors? for
    [\w\[]*(response|result|chunk|event|completion|message|notification|usage|page|info|card|delta)\d*\b
  unless: >-
    json_invalid|invalid json|for
    \w*(agent(response|result)|llm|structured|final|output)|\b4(00|22|29)\b|llm (output|response)
  cause: contract
  layer: path
  examples:
    - 1 validation error for SearchResponse items.0.title Field required

- name: pydantic.answer-does-not-fit
  keywords: [validation error]
  regex: >-
    validation errors? for
    (action|plan|\w*(output|answer|agentaction|actionmodel|args|arguments|toolschema|toolinput|toolcall|response|result))\b|use
    the tool.{0,60}validation error
  unless: api.?key|credential|\b4(00|01|03|22|29)\b|invalid_request
  cause: bad_output
  advice: >-
    The answer does not match its schema. If this continues, make the prompt more specific, or check
    that the schema is current.
  examples:
    - {status: 502, message: 2 validation errors for AgentOutput}

- name: pydantic.data-does-not-fit
  exceptions: [ValidationError]
  regex: validation errors? for
  unless: >-
    api.?key|credential|\b4(00|01|03|22|29)\b|invalid_request|environment
    variable|\bllm\b|tool.call|model output
  cause: contract
  scope: agent
  layer: path
  advice: >-
    Some data does not match the class that it was parsed into. Correct the class or the data's
    source, then resume the task.
  examples:
    - exception: pydantic.ValidationError
      message: "1 validation error for Booking timeout: Field required"
