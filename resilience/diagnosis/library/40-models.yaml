# Wording for a model that is unavailable.

- name: wording.rate-under-another-name
  statuses: [429]
  keywords:
    [invalid, support, param, valid, model, auth, key, access, connect, stream, fetch, timeout,
     already, response]
  unless: upstream connect error|timed out|not found|does not exist|suspended|deactivated
  cause: rate_limit
  examples:
    - {status: 429, message: '{"type": "invalid_request_error", "message": "Please wait."}'}

- name: wording.region-refused
  keywords:
    [unsupported_country, location is not supported, "region, or territory",
     available in your region, available in your country, supported in your region,
     unsupported countries, unsupported region, region is not supported, geo-block, 地区不,
     所在地区]
  cause: auth
  advice: >-
    The provider does not accept calls from this country or region. Call from a supported region, or
    use another provider.
  examples:
    - {status: 400, message: User location is not supported for the API use.}

- name: wording.model-lacks-a-feature
  regex: >-
    (does not|doesn.{1,3}t|do not) support
    (chat|generate|embedding|tool|function|image|vision|thinking|system|stream|multimodal|json|structured|reasoning|parameter|param)|(parameter|value|type|input|tools?|calling|choice|format)\W{0,3}
    (\S+ ){0,3}(is |are )?not (supported|enabled) (with|for|by|on|in) (this|the)|unsupported
    (parameter|value)
  cause: bad_request
  advice: >-
    The model does not support a feature of this request. Remove that feature, or use a model that
    supports it.
  examples:
    - {status: 400, message: The model small does not support tools}

- name: wording.model-unknown
  keywords:
    [unknown model, invalid model, unsupported model, no such model, model not found,
     model_not_found, modelnotfound, model not exist, model_not_exist, not a valid model,
     unrecognized model, model not supported, model_not_supported, model not available,
     model_not_available, model unavailable, invalid_model, incorrect model, could not find model,
     cannot find model, no model named, issue with the selected model, is not found for api version,
     not a chat model, no models loaded, no model loaded, no model is loaded, model not loaded,
     model disabled, modelnotopen, not activated the model, invalidendpoint, not supported model,
     supported api model names, non-serverless model, not supported by any provider, model unloaded,
     model is unloaded, model was unloaded, model has been unloaded, model doesn't exist,
     model name is invalid, model id is invalid, invalid deployment, deployment not found,
     unknown deployment, no deployment found, engine not found, unknown engine,
     no provider for model, no provider found for, no providers available for, no route for model,
     no such engine, model not allowed, model not enabled, model not configured,
     no model configured, no model selected, model not recognized, model is not recognized,
     unknown_model, unsupported_model, model_disabled, model_unavailable, model_deprecated,
     model_retired, model_not_loaded, not a known model, not a supported model,
     not a recognized model, unable to find model, failed to find model, n't find model,
     not find model, model does not exists, not in the list of available models,
     available models are, "available models:", supported models are, "supported models:",
     valid models are, only supported in v1/responses, not supported in the v1/,
     is not accessible via the, no inference provider, not deployed by any,
     model has not been deployed, endpoint is paused, model may not exist, free period has ended,
     limited to use, publisher model, not in the allowed models, model is not accessible]
  unless: temporarily|invalid model (output|response)
  cause: model_unavailable
  layer: capability
  examples:
    - {status: 400, message: "Unknown model: large"}

- name: wording.model-is-missing
  regex: >-
    \bmodels?\b\W{0,4}(\S+\s){0,4}\W?(does ?n.{1,3}t exist|not found|not be found|not
    available|is\sunavailable|is\snot\s(supported|loaded|enabled)|is (invalid|disabled|offline)|not
    deployed)
  unless: >-
    temporarily|currently unavailable|try again later|(tool|function|file|parameter|field) \S* ?(not
    found|is not supp|is invalid|does not)|right now|at the moment|not supported for
    (image|audio|tool|function|vision)|called (the |a )?tool
  cause: model_unavailable
  layer: capability
  examples:
    - {status: 404, message: The model `large` does not exist.}

- name: wording.model-not-listed
  regex: >-
    not_found_error.{0,30}model:|model.{0,120}(does not exist or|not found or|or you do not have
    access|not found in (the )?(\w+ )?(list|registry|provider|catalog))|function .{1,50}not found
    for account
  unless: >-
    temporarily|currently unavailable|try again later|(tool|function|file|parameter|field) \S* ?(not
    found|is not supp|is invalid|does not)|right now|at the moment|not supported for
    (image|audio|tool|function|vision)|called (the |a )?tool
  cause: model_unavailable
  layer: capability
  examples:
    - {status: 404, message: "not_found_error, model: large"}

- name: wording.model-not-offered
  regex: >-
    model\W{0,3} (\S+ ){0,2}(is )?(not
    (included|offered|served|allowed|activated|deployed|valid|registered|installed|downloaded|recognized|in
    the)|only available|unknown)|model \S+ (is )?not supported|model (\S+ )?(has been|was|is)
    (deleted|withdrawn|taken offline|turned off)
  unless: >-
    temporarily|currently unavailable|try again later|(tool|function|file|parameter|field) \S* ?(not
    found|is not supp|is invalid|does not)|right now|at the moment|not supported for
    (image|audio|tool|function|vision)|called (the |a )?tool
  cause: model_unavailable
  layer: capability
  examples:
    - The model large is not offered here.

- name: wording.model-retired
  regex: >-
    (model|gpt-|claude-|gemini|llama).{0,80}(decommissioned|deprecated|retired|discontinued|no
    longer (available|supported|served|offered|exists)|end of (its )?life|end-of-life|been
    removed|been shut down|sunset)|deprecated model
  unless: >-
    (parameter|param|field|temperature|top_p)\W{0,3} (\S+ )?(is|has been) (deprecated|no longer)|is
    deprecated for this model
  cause: model_unavailable
  layer: capability
  advice: The provider has retired this model. Move to its successor, then resume the task.
  examples:
    - {status: 410, message: The model old-1 has been retired.}

- name: chinese.model-unavailable
  regex: >-
    模型.{0,40}(不存在|已下线|已下架|未找到|不可用|未开通|已停用|已弃用|未配置|未启用|无效)|(不支持的?|不支持该|未知的?|找不到|未找到|无效的|不存在的|没有可用的?)模型|限制使用.{0,60}模型|模型.{0,20}(未加载|加载失败|已被禁用|已禁用|已关闭|未部署|暂不支持|已过期|不在.{0,8}列表)|模型(名称?|名字|编码|id)(错误|有误|不正确)|不支持.{0,6}(此|该|所选|当前)模型|没有找到.{0,8}模型
  unless: 暂时不可用
  cause: model_unavailable
  layer: capability
  examples:
    - {status: 400, message: 模型不存在}
