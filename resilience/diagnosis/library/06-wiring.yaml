# Mistakes in how a graph, a prompt or an application is set up.

- name: bug.bad-configuration
  regex: >-
    (invalid|malformed) config|config(uration)? (validation|is invalid|invalid|file
    .{0,30}(invalid|not valid))
  unless: api.?key|credential|token|\b40[013]\b|model(_name)? (is |not )
  cause: bug
  advice: >-
    The configuration is not what the code expects. Correct the configuration, then resume the task.
  examples:
    - The config file app.toml is invalid.

- name: langgraph.bad-graph
  keywords:
    [invalid_concurrent_graph_update, invalid_graph_node_return_value,
     can receive only one value per step, must write to at least one of,
     graph must have an entrypoint, found edge starting at unknown, found edge ending at unknown,
     checkpointer requires one or more, is already being used as a state key, is missing variables,
     missing some input keys, is not fully defined, already present., is a dead-end,
     node already exists, outside of a runnable context, "expected dict, got",
     prompt missing required variables, context variable not found, expected a runnable,
     must have a docstring, name conflicts with, duplicate tool name, already has a parent,
     do not support multi-input, does not support sync invocation, does not support async,
     additionalproperties should not be set, one input key expected, one output key expected,
     unable to generate pydantic-core schema, non-annotated attribute, no validator found for,
     unsupported message type, message_coercion_failure, got unsupported,
     failed to parse the parameter, invalid_prompt_input, missing value for input, never produced,
     never consumed, variable pool, without checkpointer, no checkpointer, invalid prompt schema,
     in template., unknown node, is not reachable from, agent_scratchpad, not support multi-input,
     circular dependency, no lm is loaded, has no component]
  unless: invalid_request|must be unique
  cause: bug
  advice: The graph or its prompt template is set up wrongly. Deploy a fix, then resume the task.
  examples:
    - "At key 'notes': Can receive only one value per step."

- name: bug.graph-does-not-join
  regex: >-
    \b(node|edge|component|step|event) [`'\"]\S+ (is |was )?(not reachable|unreachable|not
    found|does not exist|already|is reserved)|cannot connect '\S+ (with|to) '|already connected to
    \[|(start|end|entry|answer) (node|point) (\w+ )?not (set|found|defined)
  unless: cluster|redis|figma
  cause: bug
  advice: The graph or its prompt template is set up wrongly. Deploy a fix, then resume the task.
  examples:
    - Node `review` is not reachable

- name: bug.called-out-of-order
  regex: >-
    (call|calling|run|await) `?[\w.]+\(\)`? (first|before)|did you forget to|forgot to
    (call|await)|(should|must|does not) implement|must be used (within|inside|as a context)|can only
    be (called|used) (once|inside|within|from)
  unless: api.?key|login|auth|\b40[0-3]\b|websocket|already (running|processing)
  cause: bug
  advice: >-
    The code uses a library in a way that the library does not allow. Deploy a fix, then resume the
    task.
  examples:
    - Make sure you call connect() first.

- name: bug.part-is-not-set-up
  regex: >-
    requires an? (\w+ )?(storage|checkpointer|store|session service|embedder|embedding
    function)|service of type|no (\w+ )?(storage|checkpointer|embedding function|bean) (\w+
    )?(configured|provided|found|set)|unable to resolve service
  cause: bug
  advice: >-
    The configuration is not what the code expects. Correct the configuration, then resume the task.
  examples:
    - Memory requires a storage provider.
