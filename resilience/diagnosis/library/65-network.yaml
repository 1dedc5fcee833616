# Wording for timeouts, and for connections that failed or broke.

- name: gateway.upstream-refused-the-request
  statuses: [5xx]
  regex: >-
    \b(400\W{1,3}bad
    request|422\W{1,3}unprocessable)|(status|code|http|error|returned)\W{1,5}(400|422)\b
  cause: bad_request
  advice: >-
    The request was rejected, but a gateway reported that as its own error. Correct the request,
    then resume the task.
  examples:
    - {status: 502, message: "Upstream error: 400 Bad Request"}

- name: gateway.upstream-refused-the-key
  statuses: [5xx]
  regex: '(status|code|http|error|returned)\W{1,5}40[13]\b|403 forbidden'
  cause: auth
  examples:
    - {status: 502, message: Upstream returned 401}

- name: gateway.upstream-rate-limited
  statuses: [5xx]
  regex: '(status|code|http|error|returned)\W{1,5}429\b'
  cause: rate_limit
  examples:
    - {status: 500, message: Upstream returned status 429}

- name: wording.name-not-resolved
  keywords:
    [getaddrinfo, name resolution, name or service not known, nodename nor servname, enotfound,
     eai_again, no such host, could not resolve host, failed to resolve ', dns resolution,
     dns error, dns lookup, name_not_resolved, unknownhost, could not translate host name,
     no address associated, nameresolutionerror]
  unless: filenotfound|resourcenotfound|[a-z]enotfound
  cause: connection
  advice: The host's name did not resolve. If this continues, check the name and the worker's DNS.
  examples:
    - "[Errno -2] Name or service not known"

- name: wording.connection-refused
  keywords:
    [connection refused, econnrefused, actively refused, connection_refused, no route to host,
     network is unreachable, host is unreachable, ehostunreach, enetunreach,
     all connection attempts failed, connect call failed, 连接被拒绝, 拒绝连接, 积极拒绝,
     refused the connection, refused to connect, refusing connections]
  cause: connection
  advice: >-
    The connection was refused. If this continues, check that the service is running, and that the
    host and port are right.
  examples:
    - connect ECONNREFUSED 127.0.0.1:8000

- name: wording.not-in-time
  regex: >-
    (no|not|never|without|n't) .{0,60}(within|after) \d[\d.,]* ?(ms|s\b|sec|milli|min)|exceeded (\w+
    ){0,3}\d+ ?(ms|seconds|minutes)\b|\bstalled
  unless: '(retry|try again|reset\w*|retrying|wait) (with)?(in|after)|\b4(00|22|29)\b'
  cause: timeout
  examples:
    - The server sent no headers within 30s.

- name: wording.waited-too-long
  regex: >-
    (idle|silent|inactive|hung|stuck|waited|killed|terminated|aborted|cancell?ed|gave up) (\w+
    )?(for |after )?\d+ ?(ms|s|seconds|minutes)\b|\bno (\w+ ){1,3}(in|for) \d+
    ?(ms|s|seconds|minutes)\b|exceeded (the )?\d+[ -]?(s|second|minute)\b|gave up waiting|(not|n.t)
    (\w+ ){1,2}in time|expired while waiting
  unless: \b4(00|22|29)\b|connect|retry(ing)? (in|after)
  cause: timeout
  examples:
    - The stream was idle for 120s.

- name: wording.timeout-will-recur
  keywords: [timed out, timeout]
  regex: do not retry|will time out again|not retryable|non-retryable
  cause: timeout
  action: fallback
  advice: >-
    The service says that the same call would time out again. Make the request smaller, or raise the
    service's time limit.
  examples:
    - The run timed out. Do not retry it unchanged.

- name: wording.timed-out
  keywords:
    [timed out, timed-out, timed_out, etimedout, esockettimedout, deadline exceeded,
     deadline_exceeded, deadlineexceeded, deadline expired, deadline has elapsed, time-out,
     took too long, taking too long, not respond in time, not respond within, no response within,
     not complete within, not finish within, did not properly respond, time limit exceeded,
     exceeded time limit, stream stalled, 超时, first token within, no data received for,
     no activity for, no output for, no events for, inactivity, has been idle,
     exceeded the deadline, execution time exceeded, maximum execution time, max execution time,
     exceeded maximum duration, time budget, ran out of time, stopped responding, not responding,
     timeouted, response_time_exceeded, timeout_error, request_timeout, _timeout_, requesttimeout,
     gatewaytimeout, 无响应, 未响应, 逾時, 超時, время ожидания, тайм-аут, таймаут, タイムアウト,
     시간 초과, zeitüberschreitung, tiempo de espera]
  cause: timeout
  examples:
    - Request timed out.

- name: wording.timeout
  regex: timeout(error|exception)?($|[^\w=])|time out\b
  unless: >-
    (invalid|unknown|unsupported|unexpected|unrecognized|parameter|argument|field|property)\W{1,4}(\w+
    )?\W?\w*timeout|timeout\W{0,3} (must|should|is not|cannot|parameter|value)|timeout["'\\]+:
    ?(\d|none|null)|connect
    timeout=.{0,200}refused|--timeout|invalid_request_error|keep-alive\W{1,6}timeout|settimeout|cleartimeout
  cause: timeout
  examples:
    - Timeout of 30000ms exceeded

- name: wording.connection-broke
  keywords:
    [connection reset, econnreset, connection aborted, econnaborted, connection closed,
     connection was closed, connection is closed, connection has been closed, closed the connection,
     closed connection, connection lost, lost connection, connection was lost, connection broken,
     connection dropped, connection terminat, terminating connection, connection ended,
     connection interrupted, broken pipe, socket hang up, socket closed, socket disconnected,
     other side closed, forcibly closed, reset by peer, server disconnected, remote end closed,
     server has gone away, unexpected eof, unexpected_eof, eof detected, eof occurred,
     incomplete chunked, incompleteread, premature close, prematurely, empty reply from server,
     empty response from server, goaway, rst_stream, stream reset, und_err_socket, transport closed,
     transport is closed, transport error, websocket closed, closed network connection,
     bad record mac, bad_record_mac, error decoding response body, connection is already closed,
     connection already closed, payload is not completed, no close frame, abnormal closure,
     "typeerror: terminated", "unavailable: io exception", channel closed, channel is closed,
     connection shutdown, connection is not open, connection not available, closed unexpectedly,
     unexpectedly closed, terminated unexpectedly, closed before, socket has been ended,
     socket is closed, end of file, unexpected end of stream, incomplete response,
     incomplete message, response ended, http2 error, http/2 stream, protocol_error, enotconn,
     econnclosed, network changed, body stream, client disconnected, keepalive ping,
     browser has been closed, target closed, gateway closed, pipe is being closed, pipe closed,
     server closed, without sending a response, bad connection, connection dead, 连接重置, 意外断开,
     write epipe, read epipe, connection was reset, connection was aborted,
     connection was terminated, connection unexpectedly, connection has been lost,
     connection went away, session is closed, session closed, session was closed, stream was reset,
     stream removed, socket was closed, server hung up, chunkedencoding, truncated response body,
     transfer closed, recv failure, send failure, winerror 10054, winerror 10053, errno 104,
     closed client, closed transport, closed socket, closed channel, closed stream]
  unless: unexpected end of file|before the end of file
  cause: connection
  examples:
    - Connection reset by peer

- name: wording.stream-broke
  regex: >-
    stream (\w+ ){0,2}(disconnected|closed|ended|interrupted|terminated|aborted|broke)|stream error:
    stream id|(": |read: |error: )eof\b|^terminated$|disconnected
  unless: >-
    error occurred while processing|server had an error|internal server
    error|invalid_request|\b(40[0-4]|422|429|50[03])\W{1,3}[a-z]|not supported|unsupported
  cause: connection
  advice: >-
    The stream ended before the answer was complete. If this continues, look for a proxy that cuts
    off long responses.
  examples:
    - The stream ended without a finish reason.

- name: wording.cannot-connect
  keywords:
    [connection error, connection failed, connection failure, failed to connect, unable to connect,
     cannot connect, could not connect, n't connect to, not connect to, error connecting,
     connect error, not connected, failed to establish, fetch failed, failed to fetch,
     network error, network_error, networkerror, network failure, network request failed,
     network issue, network connection, error sending request, unreachable, could not reach,
     unable to reach, cannot reach, n't reach, not reach, "net::err_", dial tcp, socket error,
     ssl error, tls handshake, handshake failed, proxy error, error communicating with,
     no connection, connection issue, connection problem, connect failed, connect failure,
     connection attempt, could not be reached, not reachable, network is down, network problem,
     internet connection, i/o error on, failed to send request, failed to send http,
     max retries exceeded with url, sslerror, "[ssl", tls error, tls connection, ssl connection,
     handshake, no servers found, server selection, n't be established, not be established,
     is the server running, is it running, daemon running, server is not running,
     service is not running, ollama is not running, socks5, socks proxy, sockshttp,
     assign requested address, failure when receiving data, network path was not, eaddrnotavail,
     host is down, ehostdown, err_network, und_err_connect]
  unless: >-
    \b(40[0134]|422) (forbidden|unauthorized|not found|bad request|client
    error)|(status|http|code)\W{1,4}4\d\d\b
  cause: connection
  examples:
    - {exception: APIConnectionError, message: Connection error.}

- name: wording.link-is-down
  regex: >-
    (connection|socket|transport|pipe|tunnel|stream) (\S+
    ){0,5}(severed|dropped|lost|broken|cut|reset|refused|closed|died|interrupted)\b|(host|hostname|remote
    name|domain) (\S+ ){0,3}(resolved|not found)
  unless: >-
    \b(40[0134]|422) (forbidden|unauthorized|not found|bad request|client
    error)|(status|http|code)\W{1,4}4\d\d\b|invalid_request
  cause: connection
  examples:
    - The connection to the server was severed.

- name: wording.peer-is-gone
  regex: >-
    (server|child|mcp|sub) ?process (\w+ )?(exited|died)|establish (a|an|the) \w*
    ?(session|connection)|lost contact
  unless: >-
    \b(40[0134]|422) (forbidden|unauthorized|not found|bad request|client
    error)|(status|http|code)\W{1,4}4\d\d\b|invalid_request
  cause: connection
  examples:
    - The child process exited.

- name: chinese.connection
  keywords:
    [连接失败, 无法连接, 连接错误, 连接异常, 连接中断, 连接断开, 连接已, 连接被, 网络错误, 网络异常,
     网络连接, 强迫关闭, 断开连接, 网络问题, 域名解析, 连接丢失, 不可达, 連線, 连接不上, 连不上,
     连接重试, 网络不稳定, 网络中断, 网络故障, 握手失败, 连接关闭]
  cause: connection
  examples:
    - 网络连接失败
