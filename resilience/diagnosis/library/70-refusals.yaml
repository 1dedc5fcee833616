# General wording for a refused request or a failing server, when nothing more specific is said.

- name: header.server-error-is-final
  statuses: [5xx]
  codes: ["x-should-retry:false"]
  cause: overloaded
  action: fallback
  advice: The service says that a retry will not help. Read its error message.
  examples:
    - {status: 500, message: "Internal Server Error (x-should-retry: false)"}

- name: wording.gateway-timed-out
  statuses: [408, 504, 522, 524]
  keywords: [unavailable, invalid, internal, server_error, bad gateway]
  cause: timeout
  examples:
    - {status: 504, message: '{"type": "server_error"}'}

- name: wording.gateway-down
  keywords:
    [bad gateway, service unavailable, service_unavailable, serviceunavailable,
     temporarily unavailable, currently unavailable, temporarily unable, service is unavailable,
     web server is down, 服务不可用, 暂时不可用, 暂不可用]
  cause: overloaded
  examples:
    - 503 Service Temporarily Unavailable

- name: wording.outage-under-another-name
  statuses: [503, 529]
  keywords: [invalid_request_error, invalid_argument]
  unless: not supported|unsupported|must be
  cause: overloaded
  examples:
    - {status: 503, message: '{"type": "invalid_request_error", "message": "Please wait."}'}

- name: bug.bad-setting
  regex: invalid value for [a-z]+_[a-z]+_[a-z_]+:|environment variable|\benv var
  unless: key|token|secret|password|credential|\b4\d\d\b
  cause: bug
  action: fallback
  advice: >-
    The configuration is not what the code expects. Correct the configuration, then resume the task.
  examples:
    - "Invalid value for APP_USE_DOCKER: maybe"

- name: wording.bad-parameter
  keywords:
    [invalid_request_error, invalid_argument, invalid argument, invalidargument, invalid param,
     invalid_param, invalidparam, invalid request, invalid_request, invalid value, invalid type,
     unknown parameter, unknown field, extra inputs are not permitted, extra_forbidden,
     missing required, required parameter, validationexception, validation_error, validation failed,
     bad_user_input, malformed request, improperly formed request, param incorrect,
     illegal argument, illegal_argument, unprocessable, parameter is illegal, parameter is invalid,
     parameters are invalid, illegal param, bad parameter, parameter error, failed validation,
     unable to validate, additional properties, unknown name, unknown argument, unrecognized key,
     convert_request_failed, bad_request, wrong_api_format, invalid message, invalid role,
     unexpected role, invalid base64, paramserror, paramerror, parametererror, type must be]
  unless: >-
    internal (server )?error\W{0,4}($|,)|unknown error|please try again|please retry|validation
    errors? for
  cause: bad_request
  examples:
    - status: 500
      message: '{"type": "invalid_request_error", "message": "temperature is out of range"}'

- name: wording.cannot-be-done
  keywords:
    [not supported, unsupported, does not support, n't support, not support, not implemented,
     dimension mismatch, dimensionality, does not match the dimension, expected dim,
     failed to process inputs, failed to decode image, invalid image, could not process image,
     no such file or directory, enoent, command not found, is a directory, vector dimension,
     embedding dimension, dimensions do not match]
  cause: bad_request
  advice: >-
    The service cannot do what this request asks, and would refuse it again. Change the request.
  examples:
    - {status: 500, message: Image input is not supported}

- name: wording.out-of-bounds
  keywords: [max, minimum, batch size, should, has to be, at most, must be, dimension]
  regex: >-
    (max |maximum |minimum )(\w+ ){1,4}(is|of|allowed is):? \d|batch size|should (match pattern|have
    at (most|least))|has to be|at most \d|must be (between|one of|less|greater|at least|positive)|\d
    dimensions|dimensions? (of |is )?\d
  unless: try again|retry|retries|temporar|\b(429|50[234])\b
  cause: bad_request
  advice: >-
    A value in the request is outside the range that the service accepts. Correct the value, then
    resume the task.
  examples:
    - The max batch size is 16.

- name: chinese.bad-parameter
  keywords:
    [参数错误, 参数有误, 参数非法, 参数无效, 参数不, 非法参数, 无效的参数, 缺少参数, 参数校验,
     不能为空, 不支持, 格式错误, 不合法, 必填, 无效的请求]
  cause: bad_request
  examples:
    - 请求参数有误

- name: wording.server-refuses
  statuses: [500]
  keywords:
    [must be, must have, must contain, must not, should be, is required, are required, cannot be,
     can only, cannot have, cannot use, not allowed, only supports, missing field, invalid input,
     invalid format, invalid content, invalid tool, expected ', failed to parse, out of range,
     does not exist, not found, badrequest, is missing, required for, not permitted, not accepted,
     may only, only one of, is shorter than, too short, too long, at least one, is not valid,
     duplicate, mutually exclusive, cannot both, expects]
  unless: try again|retry|temporar|upstream|<html|retried
  cause: bad_request
  advice: >-
    The server answered HTTP 500 because it cannot accept this request, so a retry will not help.
    Correct the request.
  examples:
    - {status: 500, message: Field `messages` must be an array}

- name: wording.server-error
  keywords:
    [internal server error, internal_server_error, internal error, internal_error, server_error,
     server had an error, error occurred while processing your request, internal service error,
     backend error, backenderror, 内部错误, 服务异常, 服务器错误, 系统异常, 系统错误, 服务器异常,
     内部异常, unable to process your request, unexpected condition, server encountered, 服务端错误,
     服务器内部, 上游错误, 上游异常, internal failure, code = internal, statuscode.internal,
     on our end, on our side, internalerror, internal exception]
  unless: >-
    \b4(0[0-4]|22)\b|-32603|\b(408|409|429|501|505)\b.{0,3}(too|conflict|not)|internalerror\.algo|invalidparam
  cause: overloaded
  examples:
    - An internal error has occurred.
