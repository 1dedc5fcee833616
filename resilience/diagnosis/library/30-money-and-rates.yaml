# Wording for no credit, used-up quotas and rate limits. The time window in the message decides which.

- name: wording.out-of-money
  regex: >-
    (insufficient|not enough|out of|no remaining|no more|negative|exhausted (your|all)|run out of)[
    _]?(\w+[ _]){0,2}(balance|credits?|funds|quota)\b|(balance|credits?|funds)[ _](\w+
    ){0,2}(insufficient|too low|exhausted|depleted|not.enough|used up|run out|expired)
  cause: quota
  layer: capability
  examples:
    - {status: 400, message: Your credit balance is too low to access the API.}

- name: wording.no-credit
  keywords:
    [no credits, any credits, available credits, included credits, positive balance,
     insufficientbalance, insufficientquota, balance_insufficient, overdue, in arrears, past due,
     unpaid, payment required, payment_required, no payment method, payment failed,
     payment method is required, payment instrument, please recharge, credit limit, spending limit,
     spend limit, spend_limit, spending cap, hard limit, budget limit, budget exceeded,
     budget exhausted, quota is not enough, pre_consume_token_quota_failed, you have no quota,
     outstanding invoice, add funds, add more credits, more credits, purchase credits, buy credits,
     credit balance, account balance, wallet balance, balance is 0, zero balance, low balance,
     not enough tokens left, no resource package, resource pack, billing threshold, billing limit,
     billing quota, out of tokens, points have been, enough credits, enough balance, enough points,
     insufficient points, insufficient tokens, credits have been, valid credit card,
     add a credit card, add a payment method to continue, top-up, topup, your wallet,
     недостаточно средств, 餘額, 額度, 残高, 잔액, saldo insuficiente, renew your,
     payment is required, payment issue, payment overdue]
  unless: >-
    per.?min.{0,200}try again in|rate limit reached.{0,250}try again in \d+(\.\d+)?m?s|invalid api
    key|incorrect api key
  cause: quota
  layer: capability
  examples:
    - {status: 403, message: Your team has reached its spending limit.}

- name: wording.units-are-spent
  regex: >-
    (not enough|insufficient|out of|no remaining|no more) (\w+ )?(acus?|compute
    units|units|coins|diamonds|neurons|searches|money|minutes)\b|(prepaid|allotted|included|purchased)
    (tokens|usage|requests|minutes|runs|amount)|(credits?|balance|pack|tokens|funds) (\w+
    )?(depleted|ran out|drained)|total request limit
  unless: per.?min|worker local|reasoning|thinking
  cause: quota
  layer: capability
  examples:
    - Your team has exhausted its prepaid tokens.

- name: wording.billing-is-off
  regex: >-
    billing (\w+ ){0,4}(disabled|not enabled|not
    active|inactive|closed|required|issue|error)|billing_disabled|billing to be
    enabled|(subscription|trial|plan) (\w+ ){0,2}(expired|ended|inactive|required)|(no|an) active
    subscription|requires? a (paid |pro )?subscription
  unless: invalid subscription key
  cause: quota
  layer: capability
  advice: >-
    The account has no active plan or billing. Set that up with the provider, then resume the task.
  examples:
    - {status: 403, message: This method requires billing to be enabled.}

- name: chinese.out-of-money
  keywords:
    [余额, 欠费, 充值, 额度不足, 额度已用, 额度用, 额度耗尽, 额度已耗尽, 配额不足, 配额已用,
     配额耗尽, 配额已耗尽, 资源包, 积分不足, 点数不足, 套餐已, 免费额度, 订阅已, 次数已用,
     无可用额度, 额度已达, 使用上限, 用量上限, 用量已, 续费, 续订, 已到期, 欠款, 额度已满, 额度超,
     预扣费, 点数已, 积分已, 账单]
  unless: 每分钟|每秒|并发|频率|令牌已|密钥已
  cause: quota
  layer: capability
  examples:
    - {status: 403, message: 账户余额不足}

- name: wording.long-wait
  keywords: [limit, quota, 429, exhausted, too many, capacity]
  regex: >-
    (retry|try again|retrying|resets?|wait|available) (in|after):? (about |~)?(\d{5,} ?s|[2-9]\d\d\d
    ?s|\d+ ?(h\b|h\d|hours?|days?|d\b)|\d{3,} min)|try again (on|at)
    (jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)|wait (about |for )?\d+
    (hours?|days?)|resets?_in_seconds\W{1,4}\d{4,}|retry.after\W{1,4}\d{5,}(\W|$)
  unless: \d{5,} ?(ms|milli)
  cause: quota
  layer: capability
  advice: >-
    The service asks you to wait for hours. Resume the task after that time, or use another account
    or model.
  examples:
    - {status: 429, message: Rate limit exceeded. Please retry after 86400 seconds.}

- name: wording.short-window
  keywords:
    [rate limit, rate-limit, rate_limit, ratelimit, quota, too many, limit exceeded, limit reached,
     frequency, throttl, limited to, requests per, calls per, tokens per, tpm limit, rpm limit, qps,
     request limit, per 1 minute, per 1 second, calls / min, requests/min, tokens/min, req/min,
     req/s, requests/s, requests every, requests in, requests within,
     credits for the current minute, rpm exceeded, tpm exceeded, rpm exhausted, tpm exhausted,
     maximum of]
  regex: >-
    (per|/|every|each|in|within)[ _-]?(1 |one |a |\d+
    )?(min|minute|second|sec)s?\b|\b(tpm|rpm|qps|qpm|rps|itpm|otpm)\b
  unless: >-
    per.day \(|\b(tpd|rpd)\b|(daily|monthly|weekly|usage) (\w+ )?(limit|quota)|per.day\W{0,3}
    (limit|of service)|-per-day|retrying in \d+ sec.{0,20}attempt|overloaded|exceeded your current
    quota
  cause: rate_limit
  examples:
    - {status: 429, message: Quota exceeded for requests per minute.}

- name: wording.long-window
  keywords:
    [limit, quota, exceed, exhausted, too many, allowance, used up, reached, rejected, used all]
  regex: >-
    daily|for one day|in (a|one) day|monthly|weekly|per[ _-](day|month|week)|/
    ?(day|month)\b|\b(tpd|rpd)\b|for (today|the day|this month|the month)|today.s|24
    ?hours?|24-hour|24h|86400s|\d.hour (\w+ )?(limit|window|quota)|billing
    (cycle|period)|tomorrow|per \d+ (day|month)|this (week|month|cycle)|next
    (month|cycle|week)|midnight
  unless: daily-\w+
  cause: quota
  layer: capability
  advice: >-
    The daily, weekly or monthly quota is used up. Wait for it to reset or raise it, then resume the
    task.
  examples:
    - {status: 429, message: Rate limit reached on tokens per day (TPD).}

- name: wording.resets-on-a-date
  keywords: [limit, quota, 限制, 上限, 限额]
  regex: >-
    resets? (at|on) (\d{4}-\d\d-\d\d|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*
    \d)|将[在于].{0,36}(重置|恢复|刷新)
  unless: 'per.?min|\b[rt]pm\b|limit type: |秒|分钟'
  cause: quota
  layer: capability
  advice: >-
    The daily, weekly or monthly quota is used up. Wait for it to reset or raise it, then resume the
    task.
  examples:
    - Limit reached. It resets on 2030-01-01 00:00.

- name: chinese.long-window
  regex: >-
    (今日|今天|当日|每日|每天|单日|本月|每月|当月|本周|每周|小时|日调用|日请求).{0,24}(上限|限额|用完|用尽|超限|限制|耗尽|超过)|明[天日]再
  cause: quota
  layer: capability
  advice: >-
    The daily, weekly or monthly quota is used up. Wait for it to reset or raise it, then resume the
    task.
  examples:
    - 今日调用次数已达上限

- name: wording.too-concurrent
  regex: >-
    too many (\w+ )?(concurrent|simultaneous|parallel)|concurren\w+[ _](\w+[
    _])?(limit|quota|exceeded)|max\w* (\w+ ){0,2}concurren|concurrent \w+ (has )?exceeded
  cause: rate_limit
  advice: Too many calls are running at once. If this continues, limit the dependency's concurrency.
  examples:
    - {status: 429, message: Concurrency limit exceeded.}

- name: wording.allowance-spent
  keywords:
    [usage limit, usage_limit, usagelimit, usage cap, usage exceeded, current quota, plan limit,
     plan's limit, hit your limit, session limit, limit will reset, free tier limit, free usage,
     free limit, free quota, trial limit, trial key, trial request, premium request,
     run out of searches, exhausted your capacity, upgrade your plan, upgrade to a paid,
     reached your limit, allowance, out of free, used up, credits remaining, purchase more,
     add credits, buy more, top up, storage quota, usage quota, usage allowance,
     free tier exhausted, free tier has, free trial, free plan, free credits, trial quota,
     plan quota, plan allows, current plan, upgrade to pro, upgrade for higher, upgrade to continue,
     subscription limit, subscription quota, message limit, hit the limit, reached the limit.,
     credits used, no remaining, quota remaining, included usage, free allocated, request cap,
     limit for this period, limit of your plan, limit for your plan, execution limit,
     tokens have been used, requests have been used, used all of your, used all your, used your,
     limit for free, limit for the free, free users can, paid plan, paid account, paid tier,
     lifetime limit, usage has been exhausted, inference limit, fair usage, fair use polic]
  unless: >-
    userratelimit|\bratelimitexceeded|too many requests in|temporarily|model.{0,40}(not
    (available|supported|included)|only available)|try again in \d\d?
    ?s|rate.?limit.{0,200}(retry|try again) (in|after) \d\d?(\.\d+)? ?m?s
  cause: quota
  layer: capability
  advice: The plan's quota is used up. Wait for it to reset or raise it, then resume the task.
  examples:
    - {status: 429, message: You have hit your usage limit.}

- name: wording.quota-exceeded
  regex: >-
    quota.{0,30}(exceeded|exhausted|reached|depleted)|(exceeded|exceeds?|exhausted|reached|over|insufficient).{0,30}quota|limit
    (\w+ )?exhausted|limit.{0,20}\bresets? (at |on )?\d+(:\d\d)? ?[ap]m|(no|zero) (\w+
    )?quota|quota.{0,12}(used|is
    full|limit)|quota_?(error|failure)|(tokens|searches|requests|calls|usage|package) (\w+
    ){0,2}exhausted
  unless: rate.?limit (exceeded|reached)|(retry|try again) (in|after) \d\d? ?s|disk quota|increase
  cause: quota
  layer: capability
  examples:
    - {status: 429, message: Quota exceeded.}
