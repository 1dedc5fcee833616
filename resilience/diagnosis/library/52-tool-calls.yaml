# Wording for a tool call that the model wrote badly.

- name: wording.unreadable-tool-call
  regex: >-
    (pars(e|ing)|invalid|malformed|incomplete|decode|unmarshal) (\w+ ){0,3}(tool|function)[
    _-]?(call|arg|input|use\b)|(tool|function)[ _](call )?(arguments|args|input).{0,40}(not
    valid|invalid|malformed|not match|parse|not a (json|dict|valid))|invalid json input for tool
  unless: invalid_request_error|messages[.\[]\d
  cause: bad_output
  advice: >-
    The model wrote a tool call that cannot be read. If this continues, simplify the tool or use a
    stronger model.
  examples:
    - The model wrote a malformed tool call.

- name: wording.invented-tool
  regex: >-
    unknown (tool|function call)|no such tool|not a valid tool|unavailable tool|(tool|function)
    \S{1,80} (not found|does not exist|is not (available|registered|found))|tool not found|action
    .{1,60} don.t exist|工具.{0,30}不存在|未知的?工具
  unless: 'invalid_request_error|tool_choice|unknown tool type|\bhint:'
  cause: bad_output
  advice: >-
    The model called a tool that it was not given. If this continues, name the tools more clearly.
  examples:
    - lookup is not a valid tool, try one of [search].

- name: wording.tool-name-is-wrong
  regex: >-
    (tool|function) (with name|named|name) \S{1,60} (is )?(not|does)|no (tool|function)
    (named|called|found|with name)
  unless: 'invalid_request_error|tool_choice|unknown tool type|\bhint:'
  cause: bad_output
  advice: >-
    The model called a tool that it was not given. If this continues, name the tools more clearly.
  examples:
    - There is no tool named lookup.

- name: wording.tool-is-unregistered
  regex: >-
    (unregistered|undefined|nonexistent|non-existent|unrecognized|invalid) tool( name|:|
    ['"`])|called (the |a )?tool.{0,60}(not|n.t) exist|tool call (without|with no|has no) (a
    )?name|tried to call|attempted to call|could not find tool|未找到.{0,6}工具
  unless: 'invalid_request_error|tool_choice|unknown tool type|\bhint:'
  cause: bad_output
  advice: >-
    The model called a tool that it was not given. If this continues, name the tools more clearly.
  examples:
    - The model tried to call lookup.

- name: wording.wrong-tool-arguments
  keywords:
    [without value for required parameter, called with invalid arguments,
     validation failed for tool, did not match expected schema, invalid tool parameters,
     params must have required property, "missing required parameter:", missing required argument,
     tool input validation, arguments validation failed, invalid arguments passed to,
     incorrect arguments, wrong arguments, invalid parameters for tool, bad arguments for,
     missing required tool, tool call is missing, tool call missing, missing tool name,
     empty tool name, missing function name, tool name is empty, required parameter `,
     without required, missing value for required, arguments must be valid json,
     arguments are not valid, could not find oldstring, oldstring not found,
     string to replace not found, search block, no replacement was performed, failed to apply patch,
     invalid patch, search text, edit could not be applied, old_string, old_str,
     failed to apply diff, failed to apply edit, searchreplace, edit format, diff format]
  unless: invalid_request_error|\b400\b|messages\[
  cause: bad_output
  advice: >-
    The model called a tool with invalid arguments. If this continues, improve the descriptions of
    the tool's parameters.
  examples:
    - The search tool was called with invalid arguments.

- name: wording.arguments-do-not-fit-the-tool
  regex: >-
    (missing|invalid|unexpected|unknown|required|wrong) (\w+
    ){0,2}(arguments?|parameters?|args|params|inputs?)\W{0,2} (\S+ )?(for|to|in|of) (the )?(\S+
    )?(tool|function|action|command)\b
  unless: invalid_request|\b(400|422)\b|messages[.\[]|tools[.\[]\d
  cause: bad_output
  advice: >-
    The model called a tool with invalid arguments. If this continues, improve the descriptions of
    the tool's parameters.
  examples:
    - Missing parameters for function 'edit'

- name: wording.tool-needs-an-argument
  regex: >-
    (tool|function|action) \S+ (requires|is missing|expects) (\w+ )?(\S+
    )?(argument|parameter)|(argument|parameter) \S+ is (required|missing) (for|by|in) (the
    )?tool|invalid args: invalid char
  unless: invalid_request|\b(400|422)\b|messages[.\[]|tools[.\[]\d
  cause: bad_output
  advice: >-
    The model called a tool with invalid arguments. If this continues, improve the descriptions of
    the tool's parameters.
  examples:
    - Tool edit requires the path argument.

- name: chinese.bad-tool-call
  regex: >-
    (模型|工具).{0,16}(有效的?参数|参数(缺失|解析|格式|不完整|校验失败))|工具调用.{0,8}(格式|解析|不完整|无效)|未调用.{0,6}工具|没有调用.{0,6}工具
  unless: \b400\b|请求参数
  cause: bad_output
  advice: >-
    The model called a tool with invalid arguments. If this continues, improve the descriptions of
    the tool's parameters.
  examples:
    - 模型未提供工具的有效参数

- name: wording.tool-call-is-missing
  regex: >-
    (expected|extracting|extract|missing|without (a|any)|got 0) (\w+ ){0,3}(tool|function)[
    _]?(calls?|use)\b|failed to (call|use|select|choose) (a|any) (tool|function)|next speaker
  unless: invalid_request|\b400\b|messages[.\[]|tool.result
  cause: bad_output
  advice: >-
    The model did not call the tool that it was asked to call. If this continues, force the tool
    call or use a stronger model.
  examples:
    - Expected a tool call, but found none.

- name: wording.model-got-it-wrong
  regex: >-
    \b(llm|model|assistant)(.s)? (\w+ )?(did not|didn't|failed to|has not)
    (conform|follow|keep|return|produce|provide|generate|output|emit|include|use|adhere|give)|from
    (the )?(llm|model)\b.{0,40}(missing|invalid|malformed|not valid)
  unless: invalid_request|\b4\d\d\b|within|in time|timeout|timed out|connect
  cause: bad_output
  examples:
    - The LLM did not keep to the format.
