# Wording for text that a filter or a guardrail refused.

- name: wording.blocked-for-abuse
  regex: >-
    your (resource|account|access|api key|key|organization|project|ip( address)?) (has been|was|is)
    (\w+ )?(blocked|suspended|banned|terminated|deactivated|restricted)
  unless: balance|billing|payment|quota|credit|limit|too many|invoice|overdue|recharge
  cause: auth
  advice: >-
    The provider has closed or restricted the account. Contact the provider, or use another account.
  examples:
    - Your resource has been temporarily blocked for abuse.

- name: wording.content-policy
  keywords:
    [content policy, content_policy, contentpolicy, content filter, content-filter, contentfilter,
     content_filtered, usage policy, usage policies, usage guidelines, safety system, safety filter,
     safety polic, safety reasons, safety concerns, safety check, safety guidelines,
     safety measures, content moderation, moderation policy, requires moderation, moderation system,
     content safety, content security, inappropriate content, sensitive content, sensitivecontent,
     sensitive information, sensitive word, sensitive_word, unsafe content, harmful content,
     prohibited content, content blocked, content_blocked, content was blocked, content is blocked,
     considered high risk, responsible ai, acceptable use, community guidelines, content risk, nsfw,
     text that is not allowed, content is not allowed, content not allowed, content violat,
     risk control, content review, content audit, safety setting, safety violation,
     safety_violation, safety classifier, safety guardrail, safety review, safety_check,
     unsafe prompt, unsafe image, unsafe or sensitive, potentially unsafe, potentially harmful,
     policy violation, policy_violation, violates our, violate our, violating our, against our,
     moderation_, moderation check, moderation error, moderation block, failed moderation,
     content moderated, request moderated, prompt_blocked, prompt blocked, inappropriate,
     explicit content, illegal content, offensive content, sensitive topic, sensitive material,
     prohibited word, banned word, blocked word, blocked content, blocked keyword, objectionable,
     n't assist with, not assist with, n't help with that, not help with that, cannot assist with,
     unable to assist with, prohibited use, output filtered, response was filtered,
     response got filtered, matched public code, copyright restriction, content_policy_,
     cybersecurity risk, risk detected, content not compliant, non-compliant content,
     content inspection, green net, censorship, content you provided, restricted content,
     disallowed content, prohibited material, content_violation, violation detected,
     terms of use violation, blocked by policy, safety block, safety issue, safety risk,
     blocked by security policy]
  unless: >-
    content security policy|(account|key|access) (\w+
    ){0,3}(suspended|terminated|banned|deactivated|disabled)|filtered\W{1,6}false|invalid.{0,30}safety.setting|safety.setting.{0,40}(invalid|unsupported|not
    supported)|copyright restriction.{0,5}false|(access|account) has been
    (restricted|blocked)|user_blocked|fair us(e|age)
  cause: content_filter
  examples:
    - {status: 400, message: Your request was rejected by the safety system.}

- name: wording.flagged
  regex: >-
    (was|been|is|were) flagged|flagged (as|for|by|this)|(blocked|filtered|rejected|refused|stopped)
    (\w+ ){0,2}(by|due to|for) (\w+
    ){0,2}(safety|moderation|guardrail|content|other\b)|safeguards|(content|prompt|input|output|response|message|image|text)
    (\w+ ){0,3}(violates?|violated|moderated|censored)|(content|prompt|output) (\w+
    ){0,2}(blocked|filtered|prohibited)|declined to (answer|respond)
  unless: account (\w+ ){0,2}flagged|content.(length|type)
  cause: content_filter
  examples:
    - Your input was flagged for violence.

- name: wording.names-a-harm
  keywords:
    [nudity, hate speech, self-harm, self harm, profanity, toxicity, toxic content, sexual,
     pornograph, violent content, graphic violence, harassment, csam, pii detected, llama guard,
     llamaguard, model armor, prompt shield, prompt attack, moderation layer, moderation api,
     public figure, prominent people, abusive, extremis]
  unless: >-
    safety.?settings|invalid.?argument|invalid value|negligible|harm_category_\w+\W{1,6}threshold
  cause: content_filter
  examples:
    - {status: 400, message: The input was classified as hate speech.}

- name: wording.text-is-refused
  regex: >-
    (prompt|input|text|content|image|output) (may )?contains? (\w+ ){0,3}(not
    allowed|forbidden|prohibited|restricted|banned|blocked|unsafe|disallowed)|goes against|i
    (can't|cannot|won't|am unable to) (comply|help with|provide that|fulfill)|model
    declined|(response|output|answer) was withheld
  unless: character|field|param|special token
  cause: content_filter
  examples:
    - Your prompt contains words that are not allowed.

- name: wording.finished-for-safety
  regex: >-
    (finish|stop|block)[ _]?reason\W{1,8}(is |was
    |finishreason\.)?(safety|content_filter|refusal|sensitive|blocklist|spii)|block_?reason\W{1,8}other|blocked\W{1,5}true|model
    refused|refused to (answer|respond|generate|fulfill)
  cause: content_filter
  examples:
    - "finish_reason: SAFETY"

- name: framework.guardrail
  regex: >-
    guardrail.{0,40}(tripwire|triggered|intervened|blocked|violat)|(violated|blocked
    by).{0,20}guardrail|(prompt injection|jailbreak) (\w+ )?detected
  cause: content_filter
  advice: >-
    A guardrail blocked the text. Review the text and the guardrail's rule before you resume the
    task.
  examples:
    - Guardrail InputGuardrail triggered tripwire

- name: chinese.content-filter
  keywords:
    [敏感, 不安全, 违规, 内容审核, 审核不通过, 审核未通过, 未通过审核, 内容安全, 不合规, 安全策略,
     安全审核, 违禁, 不当内容, 内容过滤, 不适当, 法律法规, 内容风险, 安全拦截, 内容被拦截, 安全检查,
     安全检测, 安全风险, 风控, 审查, 审核失败, 不良信息, 不适宜, 涉黄, 涉政, 色情, 内容政策,
     使用政策, 换个话题, 合规, 違規, 无法回答, 无法提供相关, 不予显示, 内容不合法, 非法内容, 暴力,
     有害]
  unless: 账[户号].{0,12}(违规|封禁)
  cause: content_filter
  examples:
    - {status: 400, message: 输入内容可能包含敏感信息}
