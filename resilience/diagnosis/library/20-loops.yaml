# Wording for an agent that ran out of turns, or is stuck in a loop.

- name: framework.loop-class
  exceptions:
    [GraphRecursionError, MaxTurnsExceeded, AgentMaxStepsError, UsageLimitExceeded,
     MaxIterationsError, ModelCallLimitExceededError, ToolCallLimitExceededError,
     LlmCallsLimitExceededError]
  cause: loop_limit
  examples:
    - {exception: MaxTurnsExceeded}

- name: wording.too-many-turns
  keywords:
    [reached, exceed, hit, error_max, stopped, limit, exhausted, terminat, without, abort, after,
     ran out, used all, 达到, 超过]
  regex: >-
    max(imum|\.)?[ _-]?(allowed |number of |num_)?(\w+[
    _-]){0,2}(turns|steps|iterations?|rounds|loops|auto.repl(y|ies))\b
  unless: unsupported|unknown param|unexpected|must be
  cause: loop_limit
  examples:
    - Reached the maximum number of turns (8).

- name: wording.step-limit
  regex: >-
    (recursion|iteration|\bstep|\bturn|\bloop|tool.call|tool.use|tool execution|model
    call|llm.call|handoff)s?[ _](limit|budget|cap\b)
  unless: must be|unknown param
  cause: loop_limit
  examples:
    - The run hit its step limit.

- name: wording.so-many-turns
  regex: >-
    (exceed\w*|reached|limit of|more than|stopped after|within|gave up after|used all) (\w+
    ){0,3}\(?\d+\)? (\w+[ -]){0,2}(turns|steps|iterations|rounds|tool.calls|tool
    executions|loops|cycles)\b|(finish|complete|converge|answer).{0,30} (in|after) \d+
    (turns|steps|iterations|rounds)|stopping due to \d+ consecutive
  unless: per.(min|day|month|sec)
  cause: loop_limit
  examples:
    - The agent did not finish in 20 steps.

- name: wording.run-limit
  keywords:
    [need more steps, would exceed the request_limit, exceed the tool_calls_limit, _tokens_limit of,
     too many iterations, too many steps, too many turns, too many tool calls,
     max number of llm calls, maximum number of tool calls, maximum tool calls, max tool calls,
     max_tool_calls, error_max_budget, maximum budget, reached max budget, maximum iteration,
     consecutive mistakes, maximum requests per, graph_recursion_limit, "turns, exceeding",
     maxturns, maxiterations, maxsteps, sequential tool, all available tool calls, out of steps,
     out of turns, out of iterations, too many rounds, too many consecutive, too many mistakes,
     maximum number of consecutive, max consecutive, maximum consecutive, max session turns,
     maximum session turns, max_session_turns, maximum number of messages, max_messages,
     maximum number of actions, maximum number of function, maximum auto, max_iter,
     maximum call depth, max delegation, maximum delegation, maximum depth, max depth, spawn depth,
     maximum handoffs, max handoffs, maximum invocations, tool invocations exceeded,
     max function calls, max_function_calls, maximum remote calls, budget for task, cost limit,
     max cost, max_cost, maximum cost, token budget exceeded, token budget exhausted,
     has been working on this problem, continue to iterate, limitsexceeded]
  unless: must be|unknown param|unsupported|unexpected|invalid_request|max tokens|\b400\b
  cause: loop_limit
  examples:
    - The next request would exceed the request_limit of 50

- name: wording.stuck-in-a-loop
  keywords:
    [loop detected, loop was detected, stuck in a loop, stuck in loop, stuckinloop, infinite loop,
     doom loop, doom_loop, loop detection, repetition limit, repeated tool call,
     repetitive tool call, identical tool call, reusing the same input, repeating the same,
     detected a loop, tool loop, loop guard, consecutive identical, same tool call, in a loop,
     endless loop, potential loop, loop_detected, loopdetect, looping, identical arguments,
     identical calls, repeated calls, repeated identical, same arguments, times in a row,
     no progress, without progress, without making progress, repetition detected, repeated the same,
     repeating action, agent is stuck, agent got stuck, cycle detected, circular delegation,
     repeated a failing, repeated failing, loop_guard, may be stuck, in circles, oscillat,
     not converge, correction loop, ping-pong, no new results, keeps calling, kept calling,
     keeps repeating, not making progress, without finishing, without reaching a final,
     tool-call loop, tool call loop, agent loop exceeded, loop breaker]
  unless: redirect|timeout|timed out|stall|idle
  cause: loop_limit
  advice: >-
    The agent keeps repeating itself. Read its last turns, and change the prompt or the tool that
    misleads it.
  examples:
    - "A loop was detected: the same call was made five times."

- name: wording.turns-used-up
  regex: >-
    (turn|step|iteration|round|reflection|tool.?call|handoff|recursion|delegation)s?[ _-]?(count
    |depth )?(budget|limit|quota|ceiling|exceeded|exhausted)|only \d+
    (reflections|turns|steps|iterations|rounds|tool calls)
  unless: must be|unknown param|return|ground|invalid_request
  cause: loop_limit
  examples:
    - Only 5 reflections are allowed.

- name: wording.agent-repeats
  keywords: [agent, tool, model, assistant]
  regex: >-
    (same|identical) (\w+
    ){0,2}(tool|action|call|command|step)s?\b.{0,40}(times|repeated|again)|repeat\w* (\w+
    ){0,2}(tool|action|call|itself)|consecutive (\w+ )?(tool|failures|errors|turns)|runaway
  unless: timeout|timed out|circuit|invalid_request|\b(400|429|50\d)\b
  cause: loop_limit
  advice: >-
    The agent keeps repeating itself. Read its last turns, and change the prompt or the tool that
    misleads it.
  examples:
    - The agent called the same tool 6 times.

- name: wording.too-many-moves
  keywords: [reached, exceed, too many, limit, after, stopp, abort]
  regex: >-
    (max(imum)?|too many|exceeded|limit of|after) (\w+
    ){0,3}(hops?|handoffs?|replans?|reflections?|exchanges|supersteps|actions|(node|step|tool)
    (executions|runs|invocations)|delegations?|transfers|sub.?agents?|cycles|revisions|runs)\b|\b(hop|nesting|depth|step)
    (limit|depth|allowance)
  unless: >-
    per.?(min|sec|hour|day|month)|concurren|parallel|plan\b.{0,9}(allow|limit)|daily|monthly|quota|rate.?limit|invalid_request|\b4\d\d\b|schema|json|retries|too
    many requests
  cause: loop_limit
  examples:
    - Maximum number of replans reached.

- name: chinese.loop-limit
  regex: >-
    最大.{0,18}(迭代|步数|步骤|轮次|轮数|循环|递归|工具调用)|(迭代|步数|步骤|轮次|轮数|循环|递归|工具调用).{0,12}(上限|超限|超过|超出|限制|过多|用尽|耗尽)|死循环|陷入循环|重复调用|循环(检测|调用)|检测到.{0,8}(循环|重复)
  cause: loop_limit
  examples:
    - 已达到最大步数
