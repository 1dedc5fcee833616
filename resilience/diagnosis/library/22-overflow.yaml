# Wording for a request that is too large.

- name: wording.output-limit-too-high
  regex: >-
    max_?(output_?|completion_|new_)?tokens\W{0,3} ?(is too large: \d+\. this model supports|must be
    (less|at most|between|<=|in )|should be|参数非法|: \d+ > \d+)|range of max_tokens|invalid
    max_tokens|maximum allowed number of output tokens|maximum tokens you requested exceeds
  unless: '\+ .max_new_tokens|context (length|window)|input tokens|max_total_tokens|at least 1'
  cause: bad_request
  advice: The request asks for more output than the model can give. Lower `max_tokens`.
  examples:
    - {status: 400, message: "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"}

- name: wording.context-too-long
  keywords:
    [exceed, too long, too large, too small, maximum, overflow, reached, full, greater than,
     longer than, larger than, not enough, ran out, over the, beyond, not fit, n't fit, 超过, 超出,
     reduce, increase, insufficient, too big, more than, too many, too short, outgr, limit]
  regex: context[ _-]?(length|window|size|limit)
  unless: rate.?limit (reached|exceeded)|per min|timed out
  cause: context_overflow
  layer: capability
  examples:
    - This model's maximum context length is 8192 tokens.

- name: wording.context-overflow
  keywords:
    [context overflow, context_overflow, contextoverflow, context is too long, context too long,
     context too large, context is full, context exceeded, out of context, maximum model length,
     max_model_len, maximum sequence length, max_seq_len, max sequence length,
     maximum prompt length, prompt_too_long, input_too_long, range of input length,
     reduce the length of, reduce your prompt, reduce the prompt, shorten the prompt,
     shorten your prompt, start a new conversation to continue, token_limit_exceeded,
     too many input tokens, too many tokens in, conversation is too long, conversation too long,
     available context, max context, maximum context, exceeds the context,
     exceed max message tokens, max_prompt_tokens, max_num_tokens, max_input_tokens,
     max input tokens, kv cache is full, content_length_exceeds, exceeds context, exceed context,
     exceeded context, context_too_large, context budget, too large to compact, ran out of room,
     exceeds the model's max, exceed the model's max, exceeds model's max, exceeds model max,
     maximum input length, max input length, maximum allowed input, maximum request length,
     smaller prompt, shorter prompt, shorter input, reduce the input, reduce input,
     reduce your message, reduce the size of your, reduce message size, reduce conversation, n_ctx,
     specified maximum sequence, max_position_embeddings, maximum embedding,
     message you submitted was too long, conversation length, request size exceeded,
     contextlengthexceeded, contextwindowexceeded, prompt tokens too long, prompt exceeds max,
     request is too long, request too long, characters_too_long, max input characters]
  unless: rate.?limit|per min|timed out
  cause: context_overflow
  layer: capability
  examples:
    - The prompt is longer than the maximum model length of 4096.

- name: wording.prompt-too-long
  regex: >-
    (prompt|inputs?|messages|conversation|history)\W?( \w+){0,2} (is |are |was )?too
    (long|large|big)|(prompt|input) (length|size|characters?).{0,30}exceed|prompt.{0,20}
    exceed|(input|message) exceeds|input_length
  unless: per min|rate.?limit|array too long|image|audio|file size
  cause: context_overflow
  layer: capability
  examples:
    - The input is too long.

- name: wording.too-many-tokens
  keywords:
    [too many tokens, token count, tokens count, number of tokens, input token, prompt token,
     total tokens, token limit, tokens limit, token length, tokens exceed, maximum token,
     max tokens, token数, tokens +, tokens in the, tokens for the, sequence length, request tokens,
     message tokens, tokenized, tokens allowed]
  regex: >-
    exceed|too many|too long|too large|must be (<=|less)|limit of|limited to|over the|above
    the|longer than|larger than|cannot be more|greater than|more than|超过|超出
  unless: >-
    per.?(min|sec|hour|day|month)|\b(tpm|tpd|rpm)\b|rate.?limit|quota|daily|monthly|weekly|please
    wait|throttl|output token|response exceeded|balance|credit|\b429\b|before any response|increase
    the .?max_tokens|completion tokens? limit
  cause: context_overflow
  layer: capability
  examples:
    - The input token count (1200000) exceeds the maximum allowed (1048576).

- name: wording.over-so-many-tokens
  regex: >-
    (exceeds?|exceeded|longer than|less than|at most|max size:|too large for) .{0,50}\d\)? tokens|\d
    tokens\)? (exceed|> ?\d)|too large for model|\d tokens\)?.{0,30}(too (long|large|big)|over the
    limit)|too (long|large|big).{0,30}\d tokens|requested \d+ tokens, max
  unless: >-
    per.?(min|sec|hour|day|month)|\b(tpm|tpd|rpm)\b|rate.?limit|quota|daily|monthly|throttl|budget|\b429\b
  cause: context_overflow
  layer: capability
  examples:
    - {status: 413, message: The input must have less than 512 tokens}

- name: chinese.context-too-long
  regex: >-
    (上下文|输入|提示词|对话|消息|文本|prompt|tokens?)
    ?.{0,12}(超长|过长|太长|长度超|长度不能超|長度|過長|超出长度|超过最大|超出最大|超过了?模型|超出了?模型)|上下文.{0,12}(超限|超出|超过|溢出|已满)|超[过出].{0,20}(上下文|最大长度|长度限制)
  unless: 每分钟|每秒|每天|每日|tpm|额度
  cause: context_overflow
  layer: capability
  examples:
    - 输入内容超过了模型的最大上下文长度

- name: chinese.too-many-tokens
  regex: >-
    (输入|上下文|请求|单次).{0,6}tokens?.{0,8}(小于|不能超|超过|超出|超限|上限|过多)|tokens?.{0,6}(数量|长度|总数).{0,8}(超|过)|内容(过长|太长|超长)|请求体过大|缩短.{0,6}(输入|内容|对话)
  unless: 每分钟|每秒|每天|每日|tpm|额度
  cause: context_overflow
  layer: capability
  examples:
    - 单次请求的 token 过多

- name: wording.tokens-against-a-limit
  keywords: [tokens]
  regex: >-
    (\dk?|\)) (\w+ )?tokens.{0,40}(limit|maximum|only (accepts|supports|allows)|> ?\w)|resulted in
    \d+ tokens|(prompt|input)[ _]tokens.{0,40} > \w
  unless: >-
    per.?(min|sec|hour|day|month)|\b(tpm|tpd|rpm)\b|rate.?limit|quota|daily|monthly|weekly|please
    wait|throttl|output token|response exceeded|balance|credit|\b429\b|before any response|increase
    the .?max_tokens|completion tokens? limit|budget|max_?(output_?|completion_)?tokens|truncat|cut
    off|\d+ ?(sec|min)
  cause: context_overflow
  layer: capability
  examples:
    - The input has 9000 tokens but the model only accepts 8192.

- name: wording.too-much-for-the-model
  regex: >-
    too (long|large|big) (for|to fit) (\w+
    ){0,2}(model|context|llm)|(conversation|history|transcript|session|thread) (\w+ ){0,3}(too
    (long|large|big)|exceeds)|model can (process|handle|accept)|compaction failed|/compact\b
  unless: >-
    per.?(min|sec|hour|day|month)|\b(tpm|tpd|rpm)\b|rate.?limit|quota|daily|monthly|weekly|please
    wait|throttl|output token|response exceeded|balance|credit|\b429\b|before any response|increase
    the .?max_tokens|completion tokens? limit|timed out|timeout|memory|took|\b5\d\d\b|connect
  cause: context_overflow
  layer: capability
  examples:
    - The message is too long for the model.

- name: wording.too-long-in-other-words
  regex: >-
    string value length|(request|payload|body|text|conversation|history|total message) (body
    )?(size|length).{0,30}(exceed|too (large|long))|max(imum)? (request|body|payload) (body
    )?size|(exceeds?|more than|over) (\w+ ){0,5}\d[\d,]*k? (input )?tokens|слишком длинн|長すぎ|너무 깁
  unless: >-
    per.?(min|sec|hour|day|month)|\b(tpm|tpd|rpm)\b|rate.?limit|quota|daily|monthly|weekly|please
    wait|throttl|output token|response exceeded|balance|credit|\b429\b|before any response|increase
    the .?max_tokens|completion tokens? limit|image|budget
  cause: context_overflow
  layer: capability
  examples:
    - String value length (30000000) exceeds the maximum allowed

- name: wording.string-over-the-context
  keywords: [string_above_max_length, string too long]
  regex: messages\[\d+\]\.content|input\[\d+\]\.(content|output)|'instructions'
  cause: context_overflow
  layer: capability
  examples:
    - {status: 400, message: "Invalid 'messages[3].content': string too long."}

- name: wording.body-too-large
  keywords:
    [request entity too large, payload too large, request_too_large, request body too large,
     request body is too large, request exceeds the maximum size, request payload size exceeds,
     request too large, request is too large]
  cause: context_overflow
  layer: capability
  advice: >-
    The request is larger than the service or its proxy accepts. Send less data, or raise the
    proxy's limit.
  examples:
    - {status: 413, message: Request Entity Too Large}
