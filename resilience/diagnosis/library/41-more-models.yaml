# Looser wording for an unavailable model: a mention of the model, with an error word near it.

- name: wording.deployment-is-missing
  regex: >-
    (provider|deployment|engine|checkpoint|adapter|\bllm)\W{0,3} (\S+ ){0,2}(not found|does not
    exist|not registered|not supported|is disabled)|(unknown|unsupported|no such) (llm |model
    )?provider|limit to use
  unless: >-
    temporarily|currently unavailable|try again later|(tool|function|file|parameter|field) \S* ?(not
    found|is not supp|is invalid|does not)|right now|at the moment|not supported for
    (image|audio|tool|function|vision)|invalid_request|param
  cause: model_unavailable
  layer: capability
  examples:
    - Provider 'large' not found

- name: wording.model-will-not-load
  keywords:
    [failed to load model, error loading model, unable to load model, could not load model,
     failed to load the model, model failed to load, unknown model architecture,
     model loading failed, cuda out of memory, cuda error, not a local folder and is not,
     out of vram, insufficient vram, not enough vram, not enough memory, insufficient memory,
     insufficient gpu memory, hip out of memory, mps backend out of memory, outofdevicememory,
     failed to allocate, invalid model file, invalid file magic, failed to create llama_context,
     failed to initialize the context, error starting runner, cannot load model, model load failed,
     no safetensors, recognize this architecture, unsupported architecture, unknown architecture,
     model architectures, repository not found for url, does not appear to have a file named,
     missing tensor, wrong number of tensors, failed to read magic, error loading the model,
     unable to load the model, failed to start model]
  unless: econnre|timed out|timeout|connection (refused|reset|error)|fetch failed|model list
  cause: model_unavailable
  layer: capability
  advice: >-
    The server cannot load or run this model. Check the server's memory and version, and the model's
    files.
  examples:
    - {status: 500, message: unable to load model}

- name: wording.no-way-to-the-model
  regex: >-
    (not|n't|unable to|failed to)
    (find|locate|resolve|load|launch|pull|download|recognize|support|serve|host) (the |a |any |this
    |that )?(\w+ )?model\b|no (\w+ ){0,3}(for|serves?|supports?|matching|with) (the |this
    )?(requested )?model\b
  unless: >-
    temporarily|currently unavailable|try again later|(tool|function|file|parameter|field) \S* ?(not
    found|is not supp|is invalid|does not)|right now|at the moment|not supported for
    (image|audio|tool|function|vision)|response|output|capacity|\bkey\b|credential|timed
    out|timeout|connect|healthy|permission|access|econnre|model list
  cause: model_unavailable
  layer: capability
  examples:
    - Could not resolve the model large.

- name: wording.model-is-gone
  regex: >-
    \b(model|engine|deployment)([ _](id|name|alias|file))?\W{1,3}(\S+ ){0,4}(shut off|retired|not
    running|not launched|not recogni[sz]ed|not be resolved|not part of your|corrupt|not pulled|not
    accessible|requires a newer|not permitted for)
  unless: >-
    temporarily|currently unavailable|try again later|(tool|function|file|parameter|field) \S* ?(not
    found|is not supp|is invalid|does not)|right now|at the moment|not supported for
    (image|audio|tool|function|vision)|docker|empty|overload|busy
  cause: model_unavailable
  layer: capability
  examples:
    - Engine small has been shut off.

- name: wording.choose-another-model
  regex: >-
    no (deployment|engine) named|no longer (serve|offer|support) (this|the)
    model|(supported|valid|different|another) model (name|id)\b|(specify|choose|select) a
    (supported|valid) model
  unless: >-
    temporarily|currently unavailable|try again later|(tool|function|file|parameter|field) \S* ?(not
    found|is not supp|is invalid|does not)|right now|at the moment|not supported for
    (image|audio|tool|function|vision)|docker|empty|overload|busy
  cause: model_unavailable
  layer: capability
  examples:
    - Please specify a supported model.

- name: wording.named-model-is-missing
  regex: >-
    \b(gpt-|claude-|gemini-|llama|qwen|deepseek-|mistral-|glm-|grok-)[\w.:/-]*['"`]? (is |was )?(not
    (available|found|supported|a valid|enabled)|unavailable|does not exist|unknown)|entity was not
    found.{0,60}model
  unless: >-
    temporarily|currently unavailable|try again later|(tool|function|file|parameter|field) \S* ?(not
    found|is not supp|is invalid|does not)|right now|at the moment|not supported for
    (image|audio|tool|function|vision)|tool|param
  cause: model_unavailable
  layer: capability
  examples:
    - {status: 400, message: claude-2 is not available}

- name: chinese.no-such-model
  regex: >-
    模型.{0,20}(停止服务|未启动|未运行|未安装|未注册|不再支持|不受支持|不被支持|下線|未上线|已废弃)|(没有|无)(该|此|这个|对应的?|匹配的?)模型|未(配置|开通|选择|部署).{0,12}模型
  cause: model_unavailable
  layer: capability
  examples:
    - 当前分组下没有该模型
