# Exception classes, for failures whose words said nothing more specific.

- name: class.context-overflow
  exceptions:
    [ContextWindowExceededError, ContextWindowOverflowException, ContextOverflowError,
     LLMContextLengthExceededException, LLMContextLengthExceededError, ContextLengthExceededError,
     PromptTooLongError, RequestTooLargeError]
  cause: context_overflow
  layer: capability
  examples:
    - {exception: litellm.ContextWindowExceededError}

- name: class.content-filter
  exceptions:
    [ContentPolicyViolationError, ContentFilterFinishReasonError, ContentFilterError,
     ContentFilterException, BlockedPromptException, StopCandidateException,
     InputGuardrailTripwireTriggered, OutputGuardrailTripwireTriggered, ModelRefusalError]
  cause: content_filter
  examples:
    - {exception: openai.ContentFilterFinishReasonError}

- name: class.quota
  exceptions:
    [BudgetExceededError, QuotaExceededError, InsufficientCreditsError, PaymentRequiredError,
     ServiceQuotaExceededException, TerminalQuotaError, FreeUsageLimitError,
     UsageLimitExceededError]
  cause: quota
  layer: capability
  examples:
    - {exception: litellm.BudgetExceededError}

- name: class.rate-limit
  exceptions:
    [RateLimitError, RateLimitException, RatelimitException, RateLimitExceeded,
     RateLimitExceededException, TooManyRequests, TooManyRequestsError, ThrottlingException,
     ModelThrottledException, ResourceExhausted]
  cause: rate_limit
  examples:
    - {exception: openai.RateLimitError}

- name: class.auth
  exceptions:
    [AuthenticationError, PermissionDeniedError, PermissionDenied, Unauthenticated, Unauthorized,
     UnauthorizedError, Forbidden, NoCredentialsError, DefaultCredentialsError, RefreshError,
     ClientAuthenticationError, SMTPAuthenticationError, InvalidPassword, InsufficientPrivilege,
     AuthError, AI_LoadAPIKeyError, PermissionError]
  cause: auth
  examples:
    - {exception: openai.AuthenticationError}

- name: class.bad-output
  exceptions:
    [OutputParserException, OutputParserError, ModelBehaviorError, UnexpectedModelBehavior,
     AdapterParseError, AgentParsingError, InstructorRetryException, AI_NoObjectGeneratedError,
     AI_InvalidToolInputError, AI_InvalidToolArgumentsError, AI_NoSuchToolError, ToolRetryError,
     StructuredOutputValidationError, LLMNoResponseError, InvalidStreamError,
     FunctionCallValidationError, ConverterError, AI_JSONParseError, AI_EmptyResponseBodyError,
     EmptyResponseError, AI_NoOutputGeneratedError, ModelRetry]
  cause: bad_output
  examples:
    - {exception: OutputParserException}

- name: class.contract
  exceptions:
    [ResponseValidationError, APIResponseValidationError, ZodError, AI_TypeValidationError,
     ContentTypeError, UnrecognizedPropertyException, MismatchedInputException, DecodeError]
  cause: contract
  layer: path
  examples:
    - {exception: openai.APIResponseValidationError}

- name: class.conflict
  exceptions:
    [ConflictError, SerializationFailure, DeadlockDetected, LockNotAvailable, StaleDataError,
     ConcurrencyException, WatchError, LockError]
  cause: conflict
  examples:
    - {exception: psycopg.errors.SerializationFailure}

- name: class.timeout
  exceptions:
    [TimeoutError, TimeoutException, Timeout, APITimeoutError, ReadTimeout, ConnectTimeout,
     WriteTimeout, PoolTimeout, ReadTimeoutError, ConnectTimeoutError, ServerTimeoutError,
     TimeoutExpired, DeadlineExceeded, QueryCanceled, ModelTimeoutException, SocketTimeoutException,
     socket.timeout]
  cause: timeout
  examples:
    - {exception: TimeoutError}
    - {exception: httpx.ReadTimeout}

- name: class.connection
  exceptions:
    [ConnectionError, NetworkError, RemoteProtocolError, APIConnectionError, ClientConnectionError,
     IncompleteRead, gaierror, ConnectError, ReadError, WriteError, ProxyError, SSLError,
     SSLEOFError, ProtocolError, ChunkedEncodingError, NewConnectionError, ClientConnectorError,
     ClientOSError, ClientPayloadError, ServerDisconnectedError, EndpointConnectionError,
     ConnectionClosed, ConnectionClosedError, ClosedResourceError, BrokenResourceError, EndOfStream,
     SMTPServerDisconnected, SMTPConnectError, AutoReconnect, ConnectionResetError,
     ConnectionRefusedError, BrokenPipeError, RemoteDisconnected, WebSocketDisconnect,
     ConnectException, SocketException, ConnectionException, URLError, MaxRetryError, SseError,
     ServiceRequestError, ServiceResponseError]
  cause: connection
  examples:
    - {exception: httpx.ReadError}
    - {exception: ConnectionResetError}

- name: smtp.temporary-code
  exceptions: [SMTPResponseException]
  codes: [421, 450, 451, 452, 454]
  cause: overloaded
  advice: The mail server deferred the message. If this continues, check the sender's reputation.
  examples:
    - {exception: SMTPResponseException, message: code=451}

- name: smtp.message-refused
  exceptions: [SMTPRecipientsRefused, SMTPSenderRefused, SMTPDataError, SMTPResponseException]
  cause: bad_request
  action: fail
  advice: >-
    The mail server permanently rejected this message. Check the message's sender, recipients and
    content.
  examples:
    - {exception: smtplib.SMTPRecipientsRefused}

- name: smtp.permanent-reply
  regex: '\b55\d\W{1,5}(b.)?5\.\d\.\d|\(55\d, b[''"]'
  cause: bad_request
  action: fail
  advice: >-
    The mail server permanently rejected this message. Check the message's sender, recipients and
    content.
  examples:
    - 554 5.6.0 Message rejected

- name: class.bug
  exceptions:
    [TypeError, LookupError, ArithmeticError, ZeroDivisionError, OverflowError, AssertionError,
     RecursionError, NotImplementedError, SyntaxError, IndentationError, UnicodeError,
     UnicodeDecodeError, UnicodeEncodeError, InvalidUpdateError, PydanticUserError, PicklingError,
     RangeError, PydanticSerializationError, PydanticSchemaGenerationError, DetachedInstanceError,
     MissingGreenlet, StopIteration, UserError, UndefinedError, FrozenInstanceError,
     IllegalStateException, InvalidStateError]
  unless: json|unexpected token
  cause: bug
  examples:
    - {exception: TypeError, message: connect() needs a tuple}
    - {exception: AssertionError}
