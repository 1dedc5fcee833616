# Ollama, vLLM, llama.cpp and similar servers, which answer 500 to errors that a retry cannot fix.

- name: ollama.model-not-pulled
  keywords:
    [try pulling it first, "pull model manifest: file does not exist",
     requires a newer version of ollama]
  cause: model_unavailable
  layer: capability
  advice: >-
    The Ollama server does not have this model. Pull the model there (update Ollama if it asks),
    then resume the task.
  examples:
    - {status: 404, message: 'model "small" not found, try pulling it first'}

- name: ollama.does-not-fit-in-memory
  keywords:
    [requires more system memory, cudamalloc failed, insufficient system resources,
     model is too large for, memory layout cannot be allocated, unable to allocate cuda,
     available kv cache memory, no available memory for the cache blocks, no available slot found,
     failed to launch model]
  cause: model_unavailable
  layer: capability
  advice: >-
    The model does not fit in the server's memory. Free some memory, or use a smaller model or
    context.
  examples:
    - {status: 500, message: model requires more system memory (9 GiB) than is available (4 GiB)}

- name: local.does-not-fit-in-memory
  keywords: [memory, vram, 显存, 内存]
  regex: >-
    (cannot|can't|could not|failed to|unable to)
    (load|launch|start)|(gpu|cuda|device|metal)\b.{0,40}(out of|insufficient|not enough|less
    than)|(显存|内存)(不足|溢出|不够)
  unless: prefill|context length|memory (file|store|bank)|in.memory|memories
  cause: model_unavailable
  layer: capability
  advice: >-
    The model does not fit in the server's memory. Free some memory, or use a smaller model or
    context.
  examples:
    - "Cannot load large: it needs 90 GB of memory."

- name: ollama.slow-to-start
  keywords: [waiting for llama runner to start]
  cause: timeout
  action: fallback
  advice: The model did not load in time. Raise `OLLAMA_LOAD_TIMEOUT`, or use a smaller model.
  examples:
    - {status: 500, message: timed out waiting for llama runner to start}

- name: ollama.runner-died
  keywords:
    [runner process has terminated, runner process no longer running,
     runner has unexpectedly stopped, model has crashed, llama-server process has terminated]
  cause: model_unavailable
  layer: capability
  advice: >-
    The model's process died, usually for lack of memory or from a bad file. Read the server's log.
  examples:
    - {status: 500, message: "llama runner process has terminated: exit status 2"}

- name: vllm.missing-server-flag
  keywords:
    ["--enable-auto-tool-choice", "--tool-call-parser", "--jinja", start it with `--,
     default chat template is no longer allowed]
  cause: bad_request
  advice: >-
    The server was started without a flag that this request needs. Restart the server with the flag
    that the error names.
  examples:
    - {status: 500, message: The tools parameter requires --jinja}

- name: vllm.engine-dead
  keywords:
    [enginedeaderror, enginecore encountered an issue, background loop has errored,
     background loop is stopped]
  cause: overloaded
  advice: The server's engine has crashed. If nothing restarts it, read its log and restart it.
  examples:
    - {status: 500, message: EngineCore encountered an issue.}

- name: vllm.no-room-for-output
  regex: max_tokens must be at least 1, got (-|0)|requires \d+ pages|max_(new_)?tokens\W{1,12}-\d\d
  cause: context_overflow
  layer: capability
  advice: The prompt leaves no room for an answer. Shorten it, or use a model with a larger context.
  examples:
    - {status: 400, message: "max_tokens must be at least 1, got -20."}

- name: llamacpp.context-size
  keywords:
    [exceed_context_size_error, exceeds the available context size,
     increase the physical batch size, context shift is disabled,
     tokens to keep from the initial prompt]
  cause: context_overflow
  layer: capability
  advice: >-
    The prompt is larger than the server's context or batch size. Shorten the prompt, or restart the
    server with a larger size.
  examples:
    - {status: 500, message: The request exceeds the available context size}

- name: llamacpp.loading
  regex: >-
    loading model|model (\S+ )?is (currently |still )?loading|still being loaded|model is warming up
  unless: (error|fail\w*|while|when):? loading model
  cause: overloaded
  advice: The server is still loading the model. If this continues, read the server's log.
  examples:
    - {status: 503, message: Loading model}

- name: llamacpp.unreadable-markup
  keywords: [<function, <parameter, <tool_call, </tool_call, </think>, <invoke]
  regex: syntax error|unexpected|closed|expected|malformed|pars(e|ing)|incomplete
  unless: jinja|template
  cause: bad_output
  advice: >-
    The server could not read what its model wrote. If this continues, update the server or the chat
    template.
  examples:
    - "XML syntax error: element <parameter> is never closed"

- name: llamacpp.unreadable-output
  keywords:
    ["invalid diff:", failed to parse input at pos, does not match the expected peg,
     unexpected empty grammar stack, output that does not match the expected, harmonyerror,
     could not parse header, while expecting start token, tokens remaining, expected element type,
     unknown channel, error parsing ollama response, token repeat limit, output messages (reasoning,
     xml syntax error on line, failed to parse xml, repeated tokens]
  cause: bad_output
  advice: >-
    The server could not read what its model wrote. If this continues, update the server or the chat
    template.
  examples:
    - {status: 500, message: Failed to parse input at pos 120}

- name: llamacpp.template-is-broken
  keywords: [jinja, prompt template, chat template]
  regex: >-
    unknown (test|filter|statement|operator|method)|parser error|cannot (apply filter|call
    something|perform operation)|undefinedvalue
  cause: bug
  action: fallback
  advice: >-
    The server cannot run this model's chat template. Update the server, or replace the template.
  examples:
    - "Error rendering prompt with jinja template: Unknown filter: items"

- name: llamacpp.template-refuses
  keywords:
    [jinja, raise_exception, roles must alternate, templateerror, chat template, prompt template,
     system message must be at the beginning, no user query found in messages,
     failed to parse grammar, json schema conversion failed, unable to generate parser,
     template error]
  regex: error|exception|fail|must|unable|no user
  unless: context (length|size|window)|too long
  cause: bad_request
  advice: >-
    The model's chat template or grammar refuses this request, and a retry will not help. Change the
    messages or the template.
  examples:
    - {status: 500, message: Conversation roles must alternate user/assistant}

- name: llamacpp.template-position
  regex: at row \d+, column \d+
  cause: bad_request
  advice: >-
    The model's chat template refuses these messages, and a retry will not help. Change the messages
    or the template.
  examples:
    - {status: 500, message: "Value is not callable: null at row 12, column 7"}
