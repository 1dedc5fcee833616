# The last resort: the service's own hint, then the HTTP status.

- name: header.should-retry
  codes: ["x-should-retry:true"]
  cause: overloaded
  advice: The service says that a retry may succeed. If this continues, check its status page.
  examples:
    - {status: 400, message: "x-should-retry: true"}

- name: header.should-not-retry
  statuses: [408, 409, 429]
  codes: ["x-should-retry:false"]
  cause: bad_request
  advice: The service says that a retry will not help. Read its error message.
  examples:
    - {status: 409, message: "x-should-retry: false"}

- name: status.401
  statuses: [401]
  cause: auth
  examples:
    - {status: 401}

- name: status.402
  statuses: [402]
  cause: quota
  layer: capability
  examples:
    - {status: 402}

- name: status.403
  statuses: [403]
  cause: auth
  advice: >-
    The service forbids this call. Check the credential's permissions, and any firewall in front of
    the service.
  examples:
    - {status: 403}

- name: status.404
  statuses: [404]
  cause: bad_request
  advice: >-
    The service found nothing at this URL. Check the base URL, the path and the name of the
    resource.
  examples:
    - {status: 404}

- name: status.timeout
  statuses: [408, 504, 522, 524]
  cause: timeout
  examples:
    - {status: 408}
    - {status: 504}

- name: status.409
  statuses: [409]
  cause: conflict
  examples:
    - {status: 409}

- name: status.413
  statuses: [413]
  keywords: [large, size, length, token, exceed, limit, body, parse request]
  cause: context_overflow
  layer: capability
  advice: >-
    The request is larger than the service or its proxy accepts. Send less data, or raise the
    proxy's limit.
  examples:
    - {status: 413, message: The body is over the limit.}

- name: status.429
  statuses: [429]
  cause: rate_limit
  examples:
    - {status: 429}

- name: status.412-in-words
  statuses: [412, 423]
  keywords: [precondition, etag, condition, lock]
  cause: conflict
  action: fallback
  advice: >-
    The resource changed after it was read, so the same write would fail again. Read the resource
    again, then resume the task.
  examples:
    - {status: 412, message: "Precondition Failed: the ETag differs"}

- name: status.410-in-words
  statuses: [410]
  keywords: [gone]
  cause: contract
  layer: path
  advice: The service has retired this part of its API. Move the tool to the current version.
  examples:
    - {status: 410, message: This API is gone.}

- name: status.4xx
  statuses: [4xx]
  cause: bad_request
  examples:
    - {status: 400}
    - {status: 422}

- name: status.501
  statuses: [501, 505]
  cause: overloaded
  action: fallback
  advice: >-
    The server does not implement this kind of request. Check the endpoint and the server's version.
  examples:
    - {status: 501}

- name: status.503
  statuses: [503, 529]
  cause: overloaded
  examples:
    - {status: 503}

- name: status.5xx
  statuses: [5xx]
  cause: overloaded
  examples:
    - {status: 500}
    - {status: 502}

- name: class.server-error
  exceptions:
    [InternalServerError, ServiceUnavailableError, ServiceUnavailable, OverloadedError,
     BadGatewayError, ServerError]
  cause: overloaded
  examples:
    - {exception: openai.InternalServerError}

- name: class.bad-request
  exceptions:
    [BadRequestError, InvalidRequestError, UnprocessableEntityError, NotFoundError, InvalidArgument,
     UnsupportedParamsError, ParamValidationError, IntegrityError, DataError, ProgrammingError,
     FileNotFoundError]
  cause: bad_request
  examples:
    - {exception: openai.BadRequestError}
