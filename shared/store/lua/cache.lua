-- Which prefixes the provider has cached, who is writing one, and what each agent's sessions do.
-- `now` is the caller's clock, in seconds.

local LEARNED_TTL_MS = 30 * 86400 * 1000
local WAITS_KEPT = 1000

local function warm_ttl(hash, now)
  local expires, ttl = unpack(call('HMGET', key('warm', hash), 'until', 'ttl'))
  return expires and tonumber(expires) > now and tonumber(ttl)
end

function ops.warm_ttls(a)
  local ttls = {}
  for number, hash in ipairs(a.hashes) do ttls[number] = warm_ttl(hash, a.now) or 0 end
  return ttls
end

-- Each hash extends the one before. Returns the token of the leader, if any is cold.
function ops.lead(a)
  local first_cold = 1
  for number, hash in ipairs(a.hashes) do
    if warm_ttl(hash, a.now) then first_cold = number + 1 end
  end
  for number = first_cold, #a.hashes do
    local leader = call('GET', key('lead', a.hashes[number]))
    if leader and leader ~= a.token then return leader end
  end
  for number = first_cold, #a.hashes do
    call('SET', key('lead', a.hashes[number]), a.token, 'PX', LEASE_MS)
  end
  return first_cold <= #a.hashes and a.token
end

function ops.step_down(a)
  local led = false
  for _, hash in ipairs(a.hashes) do
    if call('GET', key('lead', hash)) == a.token then
      led = true
      call('DEL', key('lead', hash))
    end
  end
  if led then signal(key('signal', a.token), 2000) end
end

function ops.mark_warm(a)
  for _, entry in ipairs(a.entries) do
    local hash, ttl = unpack(entry)
    -- A read renews an entry at the lifetime that it was written with.
    ttl = warm_ttl(hash, a.now) or ttl
    local name = key('warm', hash)
    call('HSET', name, 'until', math.max(a.now + ttl, number_in(name, 'until')), 'ttl', ttl)
    call('EXPIRE', name, ttl + 60)
  end
end

function ops.set_timer(a)
  local name = key('session', a.session)
  if not exists(name) then return end
  call('HSET', name, 'warm_until', a.warm_until, 'pings', a.pings, 'timers', a.queue)
  if a.due then
    call('ZADD', key('timers', a.queue), a.due, a.session)
  else
    call('ZREM', key('timers', a.queue), a.session)
  end
end

-- Each due timer goes to one caller. A ping that a crash loses only costs a cache write.
function ops.take_timers(a)
  local name = key('timers', a.queue)
  local due = call('ZRANGEBYSCORE', name, '-inf', a.now, 'LIMIT', 0, a.limit)
  if #due > 0 then call('ZREM', name, unpack(due)) end
  return due
end

function ops.idle_state(a)
  local run, sequel, warm_until, pings =
    unpack(call('HMGET', key('session', a.session), 'run', 'sequel', 'warm_until', 'pings'))
  if not run then return false end
  local spec, job = unpack(call('HMGET', key('run', run), 'spec', 'job'))
  if not spec then return false end
  local job_spec, budget, status = unpack(call('HMGET', key('job', job), 'spec', 'budget', 'status'))
  return {spec, job_spec, budget, status == 'running', exists(key('turns', a.session)), sequel,
    warm_until, pings}
end

-- A wait for a person is recorded when it begins, so that those who never return count too.
function ops.begin_wait(a)
  local owner, name = key('session', a.session), key('waits', a.agent)
  if not exists(owner) or call('HGET', owner, 'closed') then return end
  call('HSET', owner, 'waits', a.agent, 'wait', a.wait)
  call('ZADD', name, a.since, a.wait)
  call('ZREMRANGEBYRANK', name, 0, -WAITS_KEPT - 1)
  call('PEXPIRE', name, LEARNED_TTL_MS)
end

function ops.end_wait(a)
  local owner = key('session', a.session)
  local agent, wait = unpack(call('HMGET', owner, 'waits', 'wait'))
  if not wait then return end
  call('HDEL', owner, 'waits', 'wait')
  local name = key('waits', agent)
  local since = call('ZSCORE', name, wait)
  if not since then return end
  call('ZADD', name, since, wait .. '|' .. math.max(0, math.floor(a.now - since)))
  call('ZREM', name, wait)
end

-- Counts the calls that use a prefix by the gap before each, halving old counts now and then.
function ops.record_call(a)
  if repeated then return end
  local name = key('prefix', a.prefix)
  local used = tonumber(call('HGET', name, 'used'))
  if used then
    local gap = a.now - used
    call('HINCRBY', name, gap < a.short and 'within_5m' or gap < a.long and 'within_1h' or 'later', 1)
  end
  call('HSET', name, 'used', math.max(a.now, used or 0))
  if call('HINCRBY', name, 'calls', 1) % 256 == 0 then
    for _, field in ipairs({'within_5m', 'within_1h', 'later'}) do
      call('HSET', name, field, math.floor(number_in(name, field) / 2))
    end
  end
  call('PEXPIRE', name, used and PREFIX_USE_MS or 2000 * a.long)

  local habits = key('habits', a.agent)
  if a.read then
    call('HDEL', habits, 'unread')
  elseif a.wrote then
    call('HINCRBY', habits, 'unread', 1)
  end
  call('PEXPIRE', habits, LEARNED_TTL_MS)
end

-- Returns the agent's previous prefix, and how many sessions in a row have had a new one.
function ops.record_prefix(a)
  local habits = key('habits', a.agent)
  local previous, session = unpack(call('HMGET', habits, 'prefix', 'session'))
  if session ~= a.session then
    local is_new = previous and previous ~= a.prefix and not exists(key('prefix', a.base))
    call('HSET', habits, 'prefix', a.prefix, 'session', a.session,
      'changes', is_new and number_in(habits, 'changes') + 1 or 0)
    call('PEXPIRE', habits, LEARNED_TTL_MS)
  end
  return {previous, number_in(habits, 'changes')}
end

function ops.record_tool_use(a)
  if repeated then return end
  local name = key('tool-use', a.agent)
  for _, tool in ipairs(a.tools) do call('HINCRBY', name, 'tool:' .. tool, 1) end
  if a.favourites then call('HSET', name, 'favourites', a.favourites) end
  if a.new_session and call('HINCRBY', name, 'sessions', 1) >= 400 then
    local fields = call('HGETALL', name)
    for number = 1, #fields, 2 do
      local count = fields[number] ~= 'favourites' and tonumber(fields[number + 1])
      if count then call('HSET', name, fields[number], math.floor(count / 2)) end
    end
  end
  call('PEXPIRE', name, LEARNED_TTL_MS)
end

function ops.record_break(a)
  if repeated and call('LPOS', key('breaks', a.job), a.event) then return end
  add(key('count', 'breaks'), a.cause, 1)
  if exists(key('job', a.job)) then call('RPUSH', key('breaks', a.job), a.event) end
end
