-- A batch goes from gathering to sealed, creating, running, perhaps cancelling, and collected.
-- A call's id is its reservation's, which does not lapse. Times are by the caller's clock.

local BATCH_TIMERS, TIER_WAITS = PREFIX .. 'batch-timers', PREFIX .. 'tier-waits'
local TIER_NEWS_MS = 7 * 86400 * 1000
local GATHERED_MS = 3600 * 1000
local BATCH_LOOKUPS_KEPT = 500

local function batch_jobs(batch)
  local jobs = {}
  for _, place in ipairs(call('HKEYS', key('batch-steps', batch))) do
    jobs[string.sub(place, 1, JOB_ID_CHARS)] = true
  end
  return jobs
end

local function tell_jobs(batch, event)
  for job in pairs(event and batch_jobs(batch) or {}) do publish(job, nil, event) end
end

-- The wait does not count towards the step's time-out.
local function park_for_tier(a, reason, sleep_ms)
  call('HDEL', key('run', a.run), 'since')
  call('HSET', key('run', a.run), 'awaits_tier', 1)
  ops.park({run = a.run, token = a.token, reason = reason, sleep_ms = sleep_ms})
end

local function seal(batch)
  local group = call('HGET', key('batch', batch), 'group')
  if call('GET', group) == batch then call('DEL', group) end
  call('HSET', key('batch', batch), 'state', 'sealed')
end

-- A batch keeps its reservations for hours, so it leaves part of each shared cap to live calls.
local function crowds_out(wanted, share)
  for _, scope in ipairs(wanted.scopes) do
    if scope.rolling then roll(scope.key, wanted.minute) end
    for _, cap in ipairs(scope.caps) do
      local unit, window, limit = unpack(cap)
      local held = number_in(scope.key, 'held_' .. unit)
      local room = limit - number_in(scope.key, window .. '_' .. unit)
      local amount = wanted.amounts[unit]
      if held > 0 and amount <= room and held + amount > room * share then return true end
    end
  end
end

local function gathering_batch(a)
  local group = key('gathering', a.group)
  local batch = call('GET', group)
  if batch then
    local size, bytes = unpack(call('HMGET', key('batch', batch), 'size', 'bytes'))
    if size + 1 <= a.max_requests and bytes + a.bytes <= a.max_bytes then return batch end
    seal(batch)
    call('ZADD', BATCH_TIMERS, a.now, batch)
  end
  call('SET', group, a.id)
  -- Calls that trickle in would each get a batch, and providers limit batches and polls.
  local last = tonumber(call('SET', key('gathered', a.group), a.now, 'GET', 'PX', GATHERED_MS))
  local quiet = last and a.now - last < 2 * a.longest and a.longest or a.quiet
  call('HSET', key('batch', a.id), 'quiet', quiet, 'spec', a.spec, 'provider', a.provider, 'account', a.account,
    'group', group, 'state', 'gathering', 'opened', a.now, 'live_at', a.live_at)
  return a.id
end

-- Reserves the call, logs it, puts it in a batch and parks its run. Returns what is in the way.
function ops.join_batch(a)
  if call('HGET', key('run', a.run), 'batch_call') == a.id then return false end
  if not holds_lease(a.run, a.token) then return {'lost'} end
  if crowds_out(a.reserve, a.share) then return {'held'} end
  local blocked = ops.reserve(a.reserve)
  if blocked then return blocked end
  call('ZREM', RESERVATION_EXPIRY, a.id)
  ops.append(a.append)

  local batch = gathering_batch(a)
  local name = key('batch', batch)
  local opened, live_at, quiet = unpack(call('HMGET', name, 'opened', 'live_at', 'quiet'))
  add(name, 'size', 1)
  add(name, 'bytes', a.bytes)
  call('HSET', name, 'live_at', math.min(tonumber(live_at), a.live_at))
  call('HSET', key('batch-calls', batch), a.id, a.call)
  call('HSET', key('batch-lines', batch), a.id, a.line)
  add(key('batch-steps', batch), a.job .. a.step, 1)
  call('SADD', key('job-batches', a.job), batch)
  call('ZADD', BATCH_TIMERS, math.min(a.now + quiet, opened + a.longest), batch)

  call('HSET', key('run', a.run), 'batch_call', a.id, 'attempts', a.attempts)
  call('HDEL', key('run', a.run), 'returned')
  -- No ping can keep its cache until the batch has ended.
  call('ZREM', key('timers', call('HGET', key('job', a.job), 'queue')), a.append.session)
  park_for_tier(a, 'batch')
  return false
end

-- Parks the run again if its call is still in a batch. Returns whether it did.
function ops.await_batch(a)
  if call('HEXISTS', key('run', a.run), 'batch_call') == 0 then return false end
  if holds_lease(a.run, a.token) then park_for_tier(a, 'batch') end
  return true
end

-- Until that time, or until a batch frees its reservations. The run keeps its place in a map.
function ops.wait_for_tier(a)
  if not holds_lease(a.run, a.token) then return end
  call('ZADD', TIER_WAITS, a.wake_at, a.run)
  park_for_tier(a, a.reason, a.sleep_ms)
end

local function end_tier_waits(now)
  for _, run in ipairs(call('ZRANGEBYSCORE', TIER_WAITS, '-inf', now, 'LIMIT', 0, 2000)) do
    call('ZREM', TIER_WAITS, run)
    if call('HGET', key('run', run), 'state') == 'sleeping' then make_ready(run) end
  end
end

-- The run has dealt with what was returned. What it saved is known only now, and joins its cost.
function ops.note_attempts(a)
  if not holds_lease(a.run, a.token) then return end
  local name = key('run', a.run)
  local settled = a.saved and call('HGET', name, 'settled')
  if settled then charge(cmsgpack.unpack(settled), {tokens = 0, usd = 0}, a.saved, a.minute) end
  call('HDEL', name, 'attempts', 'returned', 'settled')
  if a.attempts then call('HSET', name, 'attempts', a.attempts) end
end

function ops.tell_choice(a)
  local told = key('tiers-told', a.job)
  if call('HSETNX', told, a.choice, a.event) == 1 then publish(a.job, nil, a.event) end
  call('PEXPIRE', told, TIER_NEWS_MS)
end

local function is_tended_elsewhere(batch, worker)
  local tender, queue = unpack(call('HMGET', key('batch', batch), 'tender', 'queue'))
  if not tender or tender == worker then return false end
  return tonumber(call('ZSCORE', key('workers', queue), tender) or 0) > now_ms or recovering()
end

-- After a key has been changed, no worker has the batch's account. Its jobs' workers then try.
local function is_ours(batch, a, due)
  local provider, account = unpack(call('HMGET', key('batch', batch), 'provider', 'account'))
  if a.accounts[provider] == account then return true end
  for job in pairs(due + a.orphan_seconds <= a.now and batch_jobs(batch) or {}) do
    if call('HGET', key('job', job), 'queue') == a.queue then return true end
  end
end

-- Each batch that is due goes to one worker, for as long as that worker lives.
function ops.take_batches(a)
  end_tier_waits(a.now)
  local taken = {}
  local due = call('ZRANGEBYSCORE', BATCH_TIMERS, '-inf', a.now, 'WITHSCORES', 'LIMIT', 0, 1000)
  for number = 1, #due, 2 do
    local batch = due[number]
    if #taken == a.limit then break end
    if is_ours(batch, a, due[number + 1]) and not is_tended_elsewhere(batch, a.worker) then
      local name, is_unwanted = key('batch', batch), false
      if call('HGET', name, 'state') == 'gathering' then seal(batch) end
      call('HSET', name, 'tender', a.worker, 'queue', a.queue)
      for job in pairs(batch_jobs(batch)) do
        is_unwanted = is_unwanted or call('HGET', key('job', job), 'status') ~= 'running'
      end
      taken[#taken + 1] = {batch, call('HGETALL', name), is_unwanted}
    end
  end
  return taken
end

function ops.hurry_batches(a)
  local batches = call('SMEMBERS', key('job-batches', a.job))
  for _, batch in ipairs(batches) do call('ZADD', BATCH_TIMERS, 'XX', 'LT', a.now, batch) end
  return #batches
end

function ops.hurry_gathering(a)
  for _, batch in ipairs(call('ZRANGEBYSCORE', BATCH_TIMERS, a.now, a.now + a.seconds)) do
    if call('HGET', key('batch', batch), 'state') == 'gathering' then
      call('ZADD', BATCH_TIMERS, a.now, batch)
    end
  end
end

local function require_tender(a)
  if call('HGET', key('batch', a.batch), 'tender') ~= a.worker then
    error({err = 'SUPERSEDED batch'})
  end
end

function ops.update_batch(a)
  require_tender(a)
  local name = key('batch', a.batch)
  local is_unsent = a.fields.state == 'sealed' or a.fields.state == 'creating'
  if is_unsent and call('HEXISTS', name, 'provider_id') == 1 then
    error({err = 'SUPERSEDED batch'})
  end
  local is_news = a.fields.state ~= call('HGET', name, 'state')
  for field, value in pairs(a.fields) do call('HSET', name, field, value) end
  if is_news then tell_jobs(a.batch, a.event) end
end

-- The receipt counts whoever brings it. Returns false if the batch has gone on without it.
function ops.batch_created(a)
  local name = key('batch', a.batch)
  local state, known = unpack(call('HMGET', name, 'state', 'provider_id'))
  if known or (state ~= 'creating' and state ~= 'sealed') then return known == a.provider_id end
  call('HSET', name, 'state', 'running', 'provider_id', a.provider_id, 'faults', 0)
  call('UNLINK', key('batch-lines', a.batch))
  tell_jobs(a.batch, a.event)
  return true
end

function ops.release_batch(a)
  if call('HGET', key('batch', a.batch), 'tender') ~= a.worker then return end
  call('HDEL', key('batch', a.batch), 'tender', 'queue')
  call('ZADD', BATCH_TIMERS, a.due, a.batch)
end

local function record_lookup(model, hit)
  local name = key('batch-hits', model)
  add(name, 'hits', hit)
  if call('HINCRBY', name, 'lookups', 1) >= BATCH_LOOKUPS_KEPT then
    for _, field in ipairs({'hits', 'lookups'}) do
      call('HSET', name, field, math.floor(number_in(name, field) / 2))
    end
  end
  call('PEXPIRE', name, TIER_NEWS_MS)
end

-- Settles a call once, whatever has become of its job, and keeps the result for its run.
function ops.end_batch_call(a)
  if call('HDEL', key('batch-calls', a.batch), a.id) == 0 then return end
  call('HDEL', key('batch-lines', a.batch), a.id)
  local held = call('HGET', RESERVATIONS, a.id)
  ops.settle(a.settle)
  if a.hit then record_lookup(a.model, a.hit) end
  local name = key('run', a.run)
  if call('HGET', name, 'batch_call') ~= a.id then return end
  call('HDEL', name, 'batch_call')
  call('HSET', name, 'returned', a.returned)
  if held then
    held = cmsgpack.unpack(held)
    held.scopes, held.tier = {}, a.settle.tier
    call('HSET', name, 'settled', cmsgpack.pack(held))
  end
  wake(a.run)
end

local function forget_jobs(batch, staying)
  for _, place in ipairs(call('HKEYS', key('batch-steps', batch))) do
    local job = string.sub(place, 1, JOB_ID_CHARS)
    if not staying[job] then
      call('SREM', key('job-batches', job), batch)
      call('HDEL', key('batch-steps', batch), place)
    end
  end
end

function ops.leave_batch(a)
  require_tender(a)
  forget_jobs(a.batch, a.staying)
end

-- Every call has been settled. The record stays while the provider has a copy to delete.
function ops.end_batch(a)
  require_tender(a)
  tell_jobs(a.batch, a.event)
  forget_jobs(a.batch, {})
  end_tier_waits('+inf')
  call('HSET', key('batch', a.batch), 'state', 'collected')
  if a.forget then
    call('DEL', key('batch', a.batch))
    call('ZREM', BATCH_TIMERS, a.batch)
  end
end
