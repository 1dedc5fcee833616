# Databases, payments, mail and MCP.

- name: stripe.card-declined
  keywords:
    [card_declined, card was declined, card has insufficient funds, card has expired, expired_card,
     incorrect_cvc, card_error, decline_code, card number is incorrect]
  cause: bad_request
  action: fail
  advice: The card was declined. Ask the customer for another way to pay.
  examples:
    - {status: 402, message: Your card has insufficient funds.}

- name: stripe.key-reused
  keywords: [keys for idempotent requests can only]
  cause: bad_request
  action: fail
  advice: >-
    An idempotency key was reused with different parameters. Check what the first request did before
    you resume the task.
  examples:
    - status: 400
      message: Keys for idempotent requests can only be used with the same parameters.

- name: stripe.object-locked
  keywords: [lock_timeout, idempotency_key_in_use, another in-progress request]
  cause: conflict
  examples:
    - {status: 429, message: '{"code": "lock_timeout"}'}

- name: smtp.login-refused
  keywords:
    [smtpauthenticationerror, username and password not accepted,
     application-specific password required, authentication unsuccessful,
     smtpclientauthentication is disabled, must issue a starttls, client was not authenticated,
     relay access denied, permissions to send as]
  cause: auth
  examples:
    - 535 5.7.8 Username and Password not accepted

- name: smtp.sending-too-fast
  keywords: [too many, too fast, rate limit, unusual rate, frequency]
  regex: '\b4[25]\d\W{1,5}(b.)?4\.\d\.\d'
  cause: rate_limit
  examples:
    - 421 4.7.0 Too many messages, slow down

- name: smtp.try-later
  regex: '\b4[25]\d\W{1,5}(b.)?4\.\d\.\d|\(4[25][012], b[''"]|greylist'
  unless: timeout|timed out
  cause: overloaded
  advice: The mail server deferred the message. If this continues, check the sender's reputation.
  examples:
    - 451 4.3.0 Temporary local problem

- name: smtp.recipient-rejected
  keywords:
    [recipient address rejected, mailbox unavailable, user unknown, no such user here,
     account that you tried to reach, all recipients were rejected, mailbox not found,
     mailbox is full, mailbox full, invalid recipient]
  cause: bad_request
  action: fail
  advice: The mail server refuses this recipient. Correct the address.
  examples:
    - 550 5.1.1 Recipient address rejected

- name: database.deadlock
  keywords:
    [deadlock, could not serialize access, serialization failure, serializationfailure,
     restart transaction, restarting transaction, writeconflict, write conflict,
     transienttransactionerror, tuple concurrently, conflict with recovery, transactionconflict]
  cause: conflict
  examples:
    - deadlock detected

- name: database.locked
  keywords:
    [database is locked, database table is locked, database is busy, sqlite_busy, lock wait timeout,
     lock timeout, could not obtain lock, lock request time out, could not set lock]
  cause: conflict
  advice: >-
    Another transaction holds the lock. If this continues, look for a transaction that stays open
    too long.
  examples:
    - {exception: sqlite3.OperationalError, message: "database table is locked: orders"}

- name: database.conflict-code
  exceptions: [psycopg.Error, psycopg2.Error, asyncpg.PostgresError, DBAPIError]
  codes: [40001, 40p01, 55p03]
  cause: conflict
  examples:
    - {exception: psycopg.Error, message: code=40001}

- name: database.duplicate
  keywords: [duplicate key, unique constraint, duplicate entry, uniqueviolation, unique violation]
  cause: conflict
  action: fallback
  advice: A row with this key already exists. Check whether the work was done before.
  examples:
    - duplicate key value violates unique constraint "orders_pkey"

- name: database.no-free-connection
  keywords:
    [too many clients, too many connections, remaining connection slots, queuepool limit,
     max number of clients, max client connections, max clients reached, pool exhausted,
     pool is exhausted, connection from the connection pool, n't get a connection after,
     not get a connection after, max_user_connections, connection pool is full,
     "connection is not available, request"]
  cause: overloaded
  advice: >-
    Every database connection is in use. If this continues, look for a connection leak, or raise the
    pool's size.
  examples:
    - "FATAL: remaining connection slots are reserved"

- name: database.not-ready
  keywords:
    [database system is starting up, database system is shutting down,
     database system is in recovery, not yet accepting connections, loading the dataset in memory,
     clusterdown, circuit_breaking_exception, rejected_execution_exception, redis is busy]
  cause: overloaded
  examples:
    - "FATAL: the database system is starting up"

- name: database.missing-relation
  regex: '(relation|column|table) \S{1,80} (of relation \S+ )?does ?n.t exist'
  cause: bad_request
  advice: >-
    The table or column does not exist. Correct the SQL statement or migrate the schema, then resume
    the task.
  examples:
    - relation "models" does not exist

- name: database.bad-statement
  keywords:
    [syntax error at or near, error in your sql syntax, no such table, no such column,
     unknown column, undefinedtable, undefinedcolumn, invalid input syntax for,
     foreign key constraint, not-null constraint, not null constraint, check constraint,
     value too long for type, data too long for column, current transaction is aborted,
     binder error, wrongtype operation, invalid object name, invalid column name, no such function,
     ambiguous column, operator does not exist, sqlsyntaxerror, "parser error:", "catalog error:",
     '": syntax error', incorrect syntax near, readonly database, read-only transaction]
  cause: bad_request
  advice: >-
    The database rejected the SQL statement. Correct the statement or migrate the schema, then
    resume the task.
  examples:
    - "no such column: timeout"

- name: mcp.session-lost
  keywords:
    [session terminated, no valid session id, mcp session not found, session has been terminated,
     invalid session id, before initialization was complete, "bad request: server not initialized"]
  cause: connection
  advice: >-
    The MCP server no longer knows this session, usually after a restart. The client must connect
    again.
  examples:
    - {exception: McpError, message: Session terminated}

- name: mcp.output-breaks-schema
  keywords:
    [output schema, outputschema, output validation error, invalid structured content,
     structured content does not match, invalid tools/call result, output_schema,
     structured_content must, structuredcontent must, no structured content]
  unless: response_format|json_schema|model output|structured output
  cause: contract
  layer: path
  examples:
    - Tool weather has an output schema but did not return structured content

- name: mcp.unknown-tool
  keywords: [-32602, -32601, mcp, toolerror]
  regex: unknown tool|tool \S{1,80} (not found|disabled)|tool not found
  unless: invalid_request_error
  cause: contract
  layer: path
  advice: The server no longer offers this tool. List its tools again, and update the caller.
  examples:
    - "MCP error -32602: Tool search not found"

- name: mcp.unknown-method
  keywords: [-32601, method not found, unknown method]
  cause: contract
  layer: path
  advice: The server does not implement this method. Check that client and server versions agree.
  examples:
    - "MCP error -32601: Method not found"

- name: mcp.protocol-version
  regex: >-
    (unsupported|incompatible|invalid) (mcp.)?protocol.?version|protocol version (is not
    supported|mismatch)
  unless: '\bssl|\btls'
  cause: contract
  layer: path
  advice: The MCP client and server have no protocol version in common. Update the older one.
  examples:
    - {status: 400, message: "Unsupported protocol version: 2024-01-01"}

- name: mcp.invalid-arguments
  keywords:
    [invalid arguments for tool, "input validation error: '", invalid input for tool,
     inputvalidationerror]
  cause: bad_output
  advice: >-
    The model called a tool with invalid arguments. If this continues, improve the descriptions of
    the tool's parameters.
  examples:
    - "MCP error -32602: Invalid arguments for tool search"
