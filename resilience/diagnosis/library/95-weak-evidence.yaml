# Single words, which are weak evidence. They apply only when no status or class has matched.

- name: faint.not-json
  keywords: [unexpected token '<', unexpected token <, invalid character '<', "<!doctype"]
  cause: contract
  layer: path
  advice: >-
    The response was a web page, not data. Check the base URL, and whether a proxy or a login page
    answered instead.
  examples:
    - Unexpected token '<' at position 0

- name: faint.broken-json
  keywords:
    [jsondecodeerror, expecting value, "expecting ',' delimiter", expecting property name,
     unterminated string, "extra data: line", invalid control character, invalid \escape,
     invalid json, json_invalid, not valid json, in json at position, unexpected end of json,
     json parse error, json parsing, parse json, malformed json, eof while parsing, failed to parse,
     could not parse, invalid \u, after array element, after object key, looking for beginning of,
     after top-level value, in string literal, bad escaped character, bad control character,
     json.exception, jsonparse, json decode, decode json, trailing characters at line,
     expected value at line, json syntax, not a valid json, invalid escape]
  cause: bad_output
  advice: >-
    The answer is not valid JSON. If this continues, ask for structured output, or check what the
    service sent.
  examples:
    - "Expecting value: line 1 column 1 (char 0)"

- name: faint.fails-validation
  regex: validation errors? for
  cause: bad_output
  advice: >-
    The answer does not match its schema. If this continues, make the prompt more specific, or check
    that the schema is current.
  examples:
    - 1 validation error for Itinerary

- name: faint.exhausted
  keywords: [resource_exhausted, resource exhausted, resourceexhausted]
  cause: rate_limit
  examples:
    - status = RESOURCE_EXHAUSTED

- name: faint.aborted
  keywords:
    [operation was aborted, request was aborted, request aborted, aborterror, signal is aborted,
     task was canceled]
  unless: '\buser\b'
  cause: timeout
  advice: >-
    The client cancelled the call, usually at its own timeout. If this happens often, raise the
    timeout.
  examples:
    - This operation was aborted

- name: faint.code-at-fault
  keywords:
    [is not in the subpath, not initialized, has not been initialized, must be called,
     must be initialized, must be implemented, must implement, must be an instance,
     must be a subclass, must be callable, already registered, already been called,
     already been consumed, cannot be called, is not installed, pip install, traceback (most recent,
     assertion, unreachable code, should never happen, invariant, panicked at, segmentation fault,
     got <class, but got, unexpected argument, unexpected keyword, is not defined, is undefined,
     nonetype, misconfigur, not configured]
  unless: api.?key|credential|try again later|temporar|output messages
  cause: bug
  examples:
    - The client is not initialized.

- name: faint.try-again
  keywords:
    [try again later, retry later, try again in, try again shortly, retry your request, temporar,
     transient, statuscode.unavailable, code = unavailable, provider returned error, upstream error,
     upstream_error, upstream request failed, server error, 稍后, 稍候, all providers failed,
     all models failed, 服务出错, outage, spike in, unknown server, retryable error, try again soon,
     try again in a]
  unless: try again with|non-retryable|not retryable
  cause: overloaded
  examples:
    - Something went wrong. Please try again later.
