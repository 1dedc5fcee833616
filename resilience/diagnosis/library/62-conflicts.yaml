# Wording for something that another caller has locked or changed.

- name: wording.already-exists
  keywords:
    [already exists, already_exists, alreadyexists, already been taken, already in use, eaddrinuse,
     already accessed by another, 已存在]
  cause: conflict
  action: fallback
  advice: The name or resource is already taken. Check whether the work was done before.
  examples:
    - {status: 409, message: A collection with this name already exists.}

- name: wording.stale-edit
  keywords:
    [read it again, modified since, non-fast-forward, merge conflict, since it was last read]
  cause: conflict
  action: fallback
  advice: >-
    The resource changed after it was read, so the same write would fail again. Read the resource
    again, then resume the task.
  examples:
    - The file has been modified since it was last read.

- name: wording.held-for-good
  regex: >-
    (lock|locked).{0,80}(another|other) (instance|process).{0,60}(use|close|stop) |only one instance
  unless: retry|try again|getupdates
  cause: conflict
  action: fallback
  advice: >-
    Another instance has locked this resource for as long as it runs. Stop that instance, or give
    each instance its own resource.
  examples:
    - Only one instance may open this folder.

- name: wording.busy-with-another
  regex: >-
    already (running|processing|in progress|being|active|executing|locked|streaming)|still
    (running|processing|in progress)|in progress\W{1,3}(please )?(wait|try)|already (has|have) an?
    (\w+
    )?(request|run|task|job|operation|active)|_in_progress|(turn|run|task|operation|request|transaction)
    (is )?in progress
  unless: timed out after|other requests
  cause: conflict
  examples:
    - The job is already running.

- name: wording.used-by-another
  regex: >-
    \b(an)?other (\w+
    )?(process|instance|request|session|worker|client|transaction|run|operation|writer|job|task|response|update)\b|(thread|session|resource|agent|file|device|conversation)
    (is )?(busy|locked)|session_busy|\bebusy\b
  unless: timed out after|other requests
  cause: conflict
  examples:
    - Another operation is pending.

- name: wording.lock-is-held
  regex: >-
    (is|are|currently) locked|(acquire|acquiring|obtain|get|waiting for) (\w+ ){0,3}lock\b|lock (is
    |was )?(held|released|contention)|\.lock\W{1,3}file exists|\blocked by|(could not( be)?|failed
    to|unable to) lock|lease (is
    )?(held|lost|already)|resource_locked|\block(exception|error)|locktimeout|(mutex|semaphore) (\w+
    )?(held|locked|busy)
  cause: conflict
  examples:
    - Could not acquire the lock.

- name: wording.copy-is-stale
  regex: >-
    (session|object|state|record|version|revision|checkpoint|document|snapshot|data) (is |was
    )?(stale|out of date)|stale
    (session|object|state|write|update|read|checkpoint)|(revision|etag|generation) (\w+
    )?(mismatch|does not match|conflict)
  cause: conflict
  examples:
    - The session is stale.

- name: wording.wait-for-the-other
  regex: >-
    (previous|current|earlier|prior|existing|ongoing|active) (\w+
    )?(turn|run|response|request|task|operation|message|generation|job|query) (\w+
    ){0,2}(finish|complete|running|pending)|(run|turn|task|job) is (currently |still )?active|is
    being (rebuilt|modified|updated|created|processed|written|indexed|used)
  unless: timed out|timeout|within|\b400\b
  cause: conflict
  examples:
    - Please wait for the current response to finish.

- name: wording.conflict-under-another-name
  statuses: [409]
  keywords: [invalid, support, param, valid, timeout, connect]
  cause: conflict
  examples:
    - {status: 409, message: '{"type": "invalid_request_error", "message": "Please wait."}'}

- name: wording.changed-meanwhile
  keywords:
    [concurrent modification, concurrentmodification, concurrent update, concurrently modified,
     modified concurrently, concurrent invocations, concurrent operations, version conflict,
     version_conflict, optimistic lock, optimistic concurrency, has been modified, was modified,
     conditionalcheckfailed, conditional request failed, etag mismatch, conflict_error,
     conflict occurred, is conflicted, transaction conflict, too much contention, staledata,
     revision mismatch, but expected sha, 冲突, 正在处理, 正在运行, 被占用, 被锁定, 409 conflict,
     "409: conflict", "conflict:", conflictexception, conflict detected, conflict error,
     concurrent write, concurrent access, concurrent transaction, concurrently, race condition,
     changed while, changed since, changed by another, updated by another, stale version,
     stale revision, stale element, stale snapshot, out of sync, expected version,
     sequence mismatch, compare-and-swap, cas mismatch, commit conflict, txn conflict, 已被修改,
     正在执行, 获取锁, 死锁, by someone else, simultaneous write, simultaneous update, contention,
     superseded by a newer, resource version, 还在生成, 正在生成, 正在回复, 等待当前, 等待上一,
     处理中，请, 已被锁, 其他进程, 另一个进程, 另一个程序]
  cause: conflict
  examples:
    - The object has been modified; apply your changes to the latest version.
