# Wording for a tool or an API that has changed its shape.

- name: wording.api-retired
  regex: >-
    (endpoint|api|version|method|route|feature)\b.{0,50}(deprecated|retired|sunset|discontinued|no
    longer (available|supported|exists)|been removed)|_deprecated|deprecated[
    _](endpoint|api|arg|param|field)|legacy (api|endpoint)|接口已?(下线|废弃|停用)
  cause: contract
  layer: path
  advice: The service has retired this part of its API. Move the tool to the current version.
  examples:
    - {status: 410, message: This endpoint has been removed.}

- name: wording.version-too-old
  regex: >-
    (unsupported|invalid) api.version|api.version (\S+ ){0,2}not supported|(client|sdk|cli|app)
    (version )?(is )?(too old|outdated|out of date)|unsupported (client|sdk|schema) version|version
    \S+ is (not supported|too old|unsupported)|版本过低|版本不兼容|no longer supported in
  cause: contract
  layer: path
  advice: The client and the server have incompatible versions. Update the older one.
  examples:
    - This client is too old.

- name: wording.part-was-renamed
  regex: >-
    (tool|toolset|field|property|action|operation|sdk|client|integration)\b.{0,50}(been
    (renamed|removed|replaced)|was (renamed|removed)|no longer
    (available|supported|exists))|unsupported tool:|(was|been) (removed|renamed) in v?(ersion
    )?\d|field \S+ doesn.t exist on type|has been (taken offline|moved|migrated)|moved permanently
  cause: contract
  layer: path
  advice: The service has retired this part of its API. Move the tool to the current version.
  examples:
    - The field `mail` has been renamed.

- name: mcp.server-cannot-read-upstream
  keywords: ["-32603"]
  regex: 'invalid arguments: \S+: (required|expected)'
  cause: contract
  layer: path
  advice: The MCP server's schema no longer matches the service behind it. Update the MCP server.
  examples:
    - "MCP error -32603: Invalid arguments: 0.owner: Required"

- name: mcp.noise-on-stdout
  keywords: [mcp, client error for command, stdio, jsonrpc, json-rpc]
  regex: >-
    is not valid json|unexpected token|unrecognized token|invalid character|expected
    value|unexpected non-whitespace|invalid json|failed to parse
  cause: contract
  layer: path
  advice: >-
    The MCP server writes something other than protocol messages to stdout. Send its logs to stderr.
  examples:
    - 'MCP stdio: Unexpected token ''S'', "Starting" is not valid JSON'

- name: mcp.log-line-on-stdout
  regex: >-
    (failed to|could not|unable to) (parse|deserialize|decode) (\S+ )?(message|notification|frame)\b
  unless: \b400\b|invalid_request|assistant
  cause: contract
  layer: path
  advice: >-
    The MCP server writes something other than protocol messages to stdout. Send its logs to stderr.
  examples:
    - 'Failed to parse message: "12:00 [info] ready"'

- name: wording.unexpected-shape
  keywords:
    [unexpected response type, unexpected response format, unexpected response structure,
     unexpected response shape, invalid response format, invalid response from endpoint,
     response validation, responsevalidationerror, response does not match, response schema,
     unexpected content type, unexpected content-type, invalid content type, unexpected mimetype,
     cannot unmarshal, cannot deserialize, missing field `, unknown variant `,
     type validation failed, zoderror, invalid_union, schema mismatch, schema has changed,
     cannot query field, version mismatch, incompatible version, jsonrpcmessage, jsonrpc message,
     unrecognized field, response is missing, response missing, unexpected api response,
     unexpected payload, unexpected shape, unexpected format, unexpected field, unexpected result,
     unexpected data, unexpected type, unexpected event, unknown event type, unknown content type,
     unknown message type, unsupported content type, unrecognized response, unknown response,
     malformed response, invalid response body, invalid response object, invalid response structure,
     invalid response data, invalid json response, invalid json-rpc, invalid jsonrpc,
     failed to deserialize, error deserializing, deserialization, failed to unmarshal,
     failed to decode response, failed to parse response, error parsing response,
     unable to parse response, could not be converted to, did not match any variant,
     "invalid type:", in the response, in response body, does not conform, breaking change,
     invalid_type, invalid_literal, unrecognized_keys, received undefined, received null,
     invalid input schema, invalid tool schema, inputschema, no such field, schema validation,
     schema changed, schema drift, result is missing, missing key, expected an array,
     expected a list, expected array, expected object, 响应格式, 数据格式, 返回格式,
     missing expected, expected field, expected key, no field named, unexpected property,
     unknown property, unrecognized property, additional property, must have required property,
     is a required property, is not of type, invalid enum value, invalid discriminator,
     could not be deserialized, cannot be deserialized, is not a subtype of, keynotfound,
     unexpected json, unexpected output format, invalid result, capability not supported,
     server does not support, client does not support, incompatible with server,
     incompatible with client, incompatible with this version, compatible with server version,
     no schema with key, convert json value, json value could not, unknown message id,
     client must accept, failed to validate tool, not a valid json schema, protocolversion,
     no longer a top-level]
  unless: >-
    invalid_request|\b400\b|\b422\b|bad request|\b50[234]\b|\b(40[1-9]|429|5\d\d) (unauth|forbid|not
    found|too many|internal|service|bad gate)|invalid_argument|econnre|premature|timed
    out|timeout|output failed schema
  cause: contract
  layer: path
  examples:
    - "Unexpected response format: `items` is not a list"

- name: wording.reply-lacks-a-part
  regex: >-
    (missing|required|no|unknown|unexpected) (\w+ )?(key|field|property|attribute)\b.{0,50}(in|from)
    (the )?(\w+ )?(response|payload|json|result)
  unless: >-
    invalid_request|\b400\b|\b422\b|bad request|\b50[234]\b|\b(40[1-9]|429|5\d\d) (unauth|forbid|not
    found|too many|internal|service|bad gate)|invalid_argument|econnre|premature|timed out|timeout
  cause: contract
  layer: path
  examples:
    - Required property `usage` not found in JSON

- name: wording.reply-is-of-another-kind
  regex: >-
    (unknown|unrecognized|unexpected|unhandled) (\w+ ){0,2}(event|chunk|block type|part type|item
    type|discriminator)|html instead of|cannot construct instance|invalid literal value|(tool|call)
    result (must|should|is not)|(not|n't) (advertise|declare|implement).{0,30}capabilit
  unless: >-
    invalid_request|\b400\b|\b422\b|bad request|\b50[234]\b|\b(40[1-9]|429|5\d\d) (unauth|forbid|not
    found|too many|internal|service|bad gate)|invalid_argument|econnre|premature|timed out|timeout
  cause: contract
  layer: path
  examples:
    - "Unhandled stream event: ping2"

- name: wording.versions-differ
  regex: >-
    (schema|database|format|protocol) (\w+ ){0,2}(newer|older) than|(upgrade|update) (your|the)
    (client|sdk|cli|app|library|extension)|migrate to (the
    )?(v\d|new)|(parameter|argument|option)\b.{0,40}(was|been) (renamed|replaced)|(api|endpoint)
    (\w+ ){0,2}shut down|requires? (\w+ ){0,2}version \W{0,3}\d
  unless: timed out|connect
  cause: contract
  layer: path
  advice: The client and the server have incompatible versions. Update the older one.
  examples:
    - The database schema is newer than this version supports.
