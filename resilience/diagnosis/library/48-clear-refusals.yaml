# Clear refusals, which must come before the broad wording in the files that follow.

- name: refused.credential
  statuses: [401, 403]
  keywords:
    [invalid, support, param, valid, missing, fetch, connect, stream, timeout, already, empty,
     response, deprecated]
  unless: tunnel|timed out
  cause: auth
  examples:
    - {status: 401, message: '{"type": "invalid_request_error"}'}

- name: refused.payment
  statuses: [402]
  keywords: [invalid, support, param, valid, missing, fetch, connect, stream, already, response]
  cause: quota
  layer: capability
  examples:
    - {status: 402, message: '{"type": "invalid_request_error"}'}

- name: wording.history-is-malformed
  keywords:
    [must be followed by tool messages, must be a response to a preced, ids were found without,
     unexpected `tool_use_id`, corresponding `tool_use`, no tool output found for,
     no tool call found for, function response turn, function response parts,
     function call turn comes, content blocks must, must have non-empty content,
     should be alternating, must alternate, "`thinking` block", without its required,
     do not have a corresponding toolmessage, tool call result does not follow, ids must be unique,
     must not be empty, expected toolresult blocks, in thinking block]
  cause: bad_request
  advice: >-
    The conversation breaks the provider's rules for messages. Look for an empty message, or a tool
    call without its result.
  examples:
    - A message with role 'tool' must be a response to a preceding tool call.

- name: wording.schema-refused
  keywords:
    [invalid schema for, invalid json payload received, json schema is invalid,
     "function_declarations[", could not parse the json body, request body is not valid json,
     failed to deserialize the json body, invalid json body, problems parsing json,
     unrecognized request argument]
  cause: bad_request
  advice: The service cannot read this request or a schema in it. Correct it, then resume the task.
  examples:
    - {status: 400, message: Invalid schema for function 'search'}

- name: refused.request
  statuses: [400, 422]
  keywords:
    [messages, assistant, tool call arguments, tool_calls, tools, request body, request.,
     invalid_argument, invalidparam, invalid param, validationexception, schema, unmarshal,
     deserializ, field, must, required, expected, empty content]
  unless: >-
    already|another|conflict|concurren|locked|in progress|timed out|timeout
    while|connection|(api|endpoint|version|method) .{0,40}(deprecated|no
    longer|sunset|retired)|api.version|(model|llm).s?
    (output|response|generated|produced|returned)|failed to parse tool|finish_reason|please try
    again|try again later
  cause: bad_request
  examples:
    - {status: 400, message: An assistant message has empty content.}
