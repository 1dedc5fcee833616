# Wording for a credential that is missing or refused.

- name: wording.bad-key
  regex: >-
    (invalid|incorrect|wrong|bad|expired|revoked|missing|no|valid|malformed)[ _-](\w+[
    _-]){0,2}(api[ _-]?key|access[ _]?(key|token)|subscription
    key|bearer|credentials?|auth\w*|jwt|secret)|invalid[ _]?(token|key)\b\W*($|[,.("']|provided)
  unless: invalid author\b
  cause: auth
  examples:
    - {status: 400, message: Incorrect API key provided.}

- name: wording.key-is-unusable
  regex: >-
    (api[ _-]?key|api.token|access.?key|access.token|auth.token|refresh.token|oauth token|security
    token|credentials?|your (key|token))s?\W{0,2}(\w+\W{1,2}){0,6}(invalid|not
    valid|expired|revoked|missing|not set|not found|not
    provided|required|incorrect|disabled|leaked|must be set|not configured|is empty|blocked|no
    longer valid|already used|suspended)|api_key_invalid|(set|provide|pass|configure|add) (\w+
    ){0,3}\W?\w*api[ _]?key|(api_key|_token)\W{0,2} environment variable
  unless: rate.?limit
  cause: auth
  examples:
    - {status: 400, message: API key not valid.}

- name: wording.key-is-not-accepted
  regex: >-
    \b(key|token|credential|secret|cookie|session)s? (\w+ ){0,3}(revoked|not active|inactive|not
    scoped|deactivated|not accepted|not recognized|no longer valid)|no (key|token|secret) (\w+
    )?(supplied|provided|given|configured)|role (\w+ ){0,2}assumed
  unless: mcp|tool|schema|json
  cause: auth
  examples:
    - The key is not active.

- name: wording.not-authenticated
  keywords:
    [unauthorized, unauthorised, unauthenticated, not authenticated, authentication fail,
     authentication_fail, authentication error, authentication_error, authentication required,
     authentication is required, authorization fail, failed to authenticate, could not authenticate,
     unable to authenticate, could not resolve authentication, auth failed, auth error, wrongpass,
     not_authed, invalid_grant, invalid_client, invalid_token, token expired, token has expired,
     token is expired, token_expired, expiredtoken, token has been expired, token is invalid,
     token_revoked, token was revoked, jwt expired, token refresh failed, failed to refresh,
     re-authenticate, reauthenticat, not logged in, please log in, log in again, sign in again,
     /login, login failed, login required, invalid login, invalid password, incorrect password,
     password is incorrect, invalid username, signature we calculated, signaturedoesnotmatch,
     invalidsignature, invalid signature, unable to locate credentials, could not load credentials,
     default credentials, n't provide an api key, not provide an api key,
     did not find openai_api_key, aadsts, unrecognizedclient, invalidapikey, authorization header,
     user not found., no cookie auth, authentication is invalid, authentication token, auth token,
     signing in again, login again, login expired, session expired, session has expired,
     not signed in, please sign in, please login, "verification failed: token", invalid_auth,
     auth_unavailable, auth_failed, auth_error, needs authentication, requires authentication,
     authorization required, authorization_error, invalid_key, invalidaccesskey, invalid x-api-key,
     token not found, token is missing, missing token, token required, token invalid, bad token,
     wrong token, token mismatch, pairing required, consent_required, interaction_required,
     invalid_scope, unauthorized_client, signature mismatch, signature verification,
     signature expired, hmac signature, illegal header value b'bearer, cookie expired,
     cookie is invalid, cookies expired, invalid cookie, invalid session token, invalid app id,
     invalid appid, invalid client, invalid secret, no valid credentials,
     credentials were not provided, could not validate credentials, certification failed,
     get service token failed, no token provided, no token found, no auth credentials,
     no authentication, no authorization, noauth authentication, noautherror]
  unless: >-
    timed out|econnre|fetch failed|connection (refused|reset)|getaddrinfo|error sending
    request|connection error|network error|socket hang up|max retries exceeded with url|deadline
    exceeded|thinking.? block
  cause: auth
  examples:
    - Authentication failed for user app

- name: wording.account-closed
  regex: >-
    (account|organi[sz]ation|workspace|project|consumer|access) (\S+
    ){0,3}(deactivated|suspended|disabled|banned|restricted|terminated|blocked|locked)|account_inactive|deactivated_workspace
  cause: auth
  advice: >-
    The provider has closed or restricted the account. Contact the provider, or use another account.
  examples:
    - {status: 400, message: This workspace is suspended.}

- name: wording.not-permitted
  keywords:
    [permission denied, permission_denied, permissiondenied, permission_error, access denied,
     accessdenied, access_denied, access is denied, not authorized, not have permission,
     n't have permission, not have access, n't have access, no permission, insufficient permission,
     insufficient_permission, insufficient privilege, insufficient scope, insufficient_scope,
     authentication scopes, missing scope, missing_scope, missing permission, missing access,
     not accessible by, not allowed to access, no access to, only authorized for,
     has not been used in project, service_disabled, gated repo, not_in_channel,
     not_allowed_token_type, row-level security, ip not allowed, not in the allowlist,
     not in whitelist, no pg_hba.conf entry, operation not permitted, not permitted to,
     not eligible, are eligible, model denied, denied access, lacks permission, requires permission,
     permission is required, scopes is required, required scope, lacks the required,
     must have admin, ip address is not, not whitelisted, not allowlisted, saml enforcement,
     explicit deny, "eacces:", _restricted, restricted_action, user_blocked, not entitled,
     insufficient access, insufficient rights, not been granted, not granted, admin approval,
     unapproved]
  unless: permitted to evaluate
  cause: auth
  advice: The credential lacks a permission that this call needs. Grant it, then resume the task.
  examples:
    - The caller is not authorized to perform this action.

- name: wording.not-entitled
  regex: >-
    only (\w+ )?(admins?|administrators?|owners?|members)
    (can|may)|(email|phone|identity|account|organization) (\w+ ){0,2}(not
    verified|unverified)|(app|client|user|account) (is |has )?not (been
    )?(approved|activated|allowed)
  cause: auth
  examples:
    - Only admins can perform this action.

- name: wording.access-has-conditions
  regex: >-
    access (\w+ ){0,4}(restricted|forbidden|not allowed)|not (belong to|a member of)
    (the|this|any)|accept the (terms|license|agreement)|(cloudflare|bot)
    (challenge|detection|protection)
  cause: auth
  examples:
    - Please accept the terms first.

- name: chinese.not-authenticated
  keywords:
    [鉴权, 认证失败, 身份验证, 未授权, 无权, 没有权限, 权限不足, 未登录, 重新登录, 封禁, 被禁用,
     已禁用, 实名, 签名错误, 授权失败, 拒绝访问, 禁止访问, 白名单, 无访问权限, 权限, 授权, 未认证,
     认证错误, 认证信息, 登录过期, 登录失效, 登录已, 请先登录, 登录失败, 密码错误, 账号已, 账户已被,
     被冻结, 验签, 签名不]
  cause: auth
  examples:
    - 鉴权失败

- name: chinese.bad-key
  regex: >-
    (令牌|密钥|金鑰|秘钥|凭证|key|token).{0,12}(无效|过期|不正确|错误|失效|不可用|不存在|为空|不合法|未配置|未设置|格式不|缺失|無效)|(无效的|未提供|缺少|未配置|错误的|不合法的).{0,8}(令牌|密钥|凭证|key|token)
  unless: max_tokens
  cause: auth
  examples:
    - 令牌已过期
