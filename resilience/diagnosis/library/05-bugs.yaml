# Faults in code, and unreadable answers. They come early, because they quote words such as `timeout`.

- name: framework.quotes-the-model
  keywords:
    [could not parse llm output, parsing llm output produced, "invalid json output:",
     "from completion {", got invalid json object, invalid json in tool call,
     error parsing tool call, failed to parse tool call, error in code parsing, from llm output,
     from local llm, ai output couldn't, could not extract tool, failed to parse llm,
     error parsing llm, failed to parse ai output, "could not parse output:",
     failed to parse model output]
  unless: invalid_request_error|messages[.\[]\d|(finish|stop)_reason\W{1,6}(length|max_tokens)
  cause: bad_output
  advice: >-
    The model's answer could not be read. If this continues, make the prompt more specific or use a
    stronger model.
  examples:
    - "Could not parse LLM output: `The rate limit is exceeded`"

- name: bug.missing-name
  exceptions:
    [NameError, AttributeError, UnboundLocalError, ReferenceError, NullPointerException,
     NullReferenceException, NoMethodError]
  cause: bug
  examples:
    - {exception: AttributeError, message: "'Client' object has no attribute 'timeout'"}

- name: bug.missing-key
  exceptions: [KeyError, IndexError]
  cause: bug
  advice: >-
    The code read a key or index that does not exist. Check the step's input, fix the code or the
    data, then resume the task.
  examples:
    - {exception: KeyError, message: "'timeout'"}

- name: bug.type-error
  exceptions: [TypeError, ZeroDivisionError, RecursionError]
  unless: >-
    fetch|terminated|network|load failed|connect|socket|authentication|api.?key|invalid url|parse
    url|aborted|tool.call|\b[45]\d\d\b
  cause: bug
  examples:
    - {exception: TypeError, message: timeout must be a number}

- name: bug.import
  exceptions: [ImportError, ModuleNotFoundError]
  cause: bug
  advice: >-
    A package is missing or has the wrong version on this worker. Install it, then resume the task.
  examples:
    - {exception: ImportError, message: The package `h2` is needed.}

- name: bug.import-in-words
  keywords:
    [no module named, cannot import name, cannot find module, cannot find package, could not import,
     err_module_not_found, err_require_esm, dll load failed, undefined symbol,
     cannot open shared object file, noclassdeffounderror, nosuchmethoderror, circular import,
     require() of es, dynamic require, failed to resolve import, module not found, err_package_path,
     classnotfound, binary incompatibility, glibc_, node_module_version,
     could not load file or assembly, could not load type, numpy is not available,
     unsupported version of sqlite, requires python, not compiled with]
  cause: bug
  advice: A package is missing or has the wrong version. Install it, then resume the task.
  examples:
    - No module named 'yaml'

- name: tool.called-with-wrong-arguments
  regex: >-
    validation errors? for call\[|error invoking tool .{0,300}with kwargs.{0,400}(field
    required|input should be)
  cause: bad_output
  advice: >-
    The model called a tool with invalid arguments. If this continues, improve the descriptions of
    the tool's parameters.
  examples:
    - "1 validation error for call[search]: Unexpected keyword argument"

- name: bug.wrong-call
  keywords:
    [unexpected keyword argument, required positional argument, required keyword-only argument,
     positional arguments but, positional argument but, got multiple values for, takes no arguments,
     takes no keyword arguments, n't instantiate abstract class, not instantiate abstract class]
  cause: bug
  examples:
    - get() got an unexpected keyword argument 'timeout'

- name: bug.wrong-type
  keywords:
    [object has no attribute, has no attribute ', is not subscriptable, object is not callable,
     object is not iterable, "' is not iterable", not json serializable, not msgpack serializable,
     unhashable type, unsupported operand type, indices must be integers, can only concatenate,
     not supported between instances, does not support item assignment, has no len(),
     values to unpack, cannot unpack non-iterable, cannot pickle, n't be used in 'await',
     not be used in 'await', object is not a mapping, object cannot be interpreted as,
     a bytes-like object is required, expected string or bytes-like, expected str instance,
     object has no field, not 'nonetype', not nonetype, unable to serialize, is not serializable,
     not hashable, is not a valid json value, can't pickle, object is not awaitable,
     is not an instance of, n't compare offset-naive, not compare offset-naive,
     not all arguments converted, object does not support the, object is not an iterator,
     "must be a mapping, not", "must be str, not", "must be str, bytes", has no setter,
     is not a generic class, must be a class, metaclass conflict, error binding parameter,
     n't adapt type, not adapt type]
  cause: bug
  examples:
    - "'NoneType' object is not subscriptable"

- name: bug.undefined-name
  regex: 'name ''\w+'' is not defined|(^|: )\w+ is not defined|cannot access ''\w+'' before init'
  unless: tool|variable
  cause: bug
  examples:
    - fetch is not defined

- name: bug.wrong-value
  keywords:
    [index out of range, index out of bounds, division by zero, referenced before assignment,
     cannot access local variable, maximum recursion depth, changed size during iteration,
     invalid literal for int, could not convert string to float, pop from empty,
     arg is an empty sequence, truth value of a, codec can't encode, codec can't decode,
     i/o operation on closed file, could not be broadcast, changed during iteration,
     invalid format specifier, encountered in format string, circular reference,
     setting an array element, mutable default, iterable argument is empty,
     shapes cannot be multiplied, on the same device, is not in list, not in index,
     math domain error, unconverted data remains, bad escape \, nothing to repeat,
     unbalanced parenthesis, must match the size of tensor, invalid isoformat,
     badly formed hexadecimal, embedded null byte, cannot reshape, expected scalar type]
  cause: bug
  examples:
    - list index out of range

- name: bug.event-loop
  keywords:
    [event loop is closed, event loop is already running, no running event loop,
     no current event loop, from a running event loop, attached to a different loop,
     bound to a different event loop, was never awaited, already awaited coroutine,
     cancel scope in a different task, created in a different context,
     can only be used in that same thread, cannot schedule new futures, client has been closed,
     greenlet_spawn has not been called, asynchronous generator is already running, cancel scope,
     another loop is running, generator didn't stop, generator didn't yield,
     generator already executing, outside of application context, outside of request context,
     only works in main thread, from an async context, threads can only be started once,
     not bound to a session, no active exception]
  cause: bug
  advice: >-
    The code misuses asyncio or threads, or uses a client that it has closed. Deploy a fix, then
    resume the task.
  examples:
    - {exception: RuntimeError, message: Event loop is closed}

- name: bug.other-language
  keywords:
    [cannot read properties of, cannot read property, cannot set properties of, is not a function,
     is not a constructor, cannot destructure property, undefined is not an object, is not iterable,
     is not async iterable, maximum call stack size, circular structure to json,
     cannot convert undefined or null, nil pointer dereference, assignment to entry in nil map,
     object reference not set, "called `option::unwrap()`", err_invalid_arg_type,
     classcastexception, is not a valid object, index was outside the bounds,
     "panic: runtime error", slice bounds out of range, concurrent map, undefined method,
     does not provide an export named, cannot use import statement, invalid string length,
     cannot use 'in' operator, assignment to constant, is not a char boundary,
     controller is already closed, cannot set headers after, argument must be of type,
     maximum update depth, invalid memory address, err_invalid_arg, invalid hook call]
  cause: bug
  advice: A tool or server crashed in its own code. Update or fix it, then resume the task.
  examples:
    - Cannot read properties of undefined (reading 'length')
