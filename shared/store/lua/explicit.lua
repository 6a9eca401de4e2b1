-- Gemini's explicit caches. A record begins as one run's claim, which lasts as long as that run's
-- lease, and gets a name once the provider has made the cache. `now` is the caller's clock.

local CACHE_RECORD_MS = 3600000
local CACHE_SPARE_SECONDS = 10
local CACHE_DEMAND_SECONDS = 300

-- False, unless the cache can be used or is being made.
local function read_cache(id, now)
  local label, name, expires, tokens, position, blocks, run, token = unpack(call('HMGET',
    key('cache', id), 'label', 'name', 'until', 'tokens', 'position', 'blocks', 'run', 'token'))
  if not label then return false end
  local usable = name and tonumber(expires) > now + CACHE_SPARE_SECONDS
  if not (usable or not name and holds_lease(run, token)) then return false end
  return {id, label, name or '', expires or 0, tokens or 0, position, blocks}
end

-- The provider may have a cache with this label. Its request may also still be on its way.
local function note_stray(account, label, now)
  local strays = key('cache-strays', account)
  call('ZADD', strays, now, label, now + 60, label .. ' again')
  call('PEXPIRE', strays, CACHE_RECORD_MS)
end

local function drop_cache(account, id)
  call('DEL', key('cache', id), key('cache-holders', id))
  call('SREM', key('caches', account), id)
end

local function keep_cache_records(account, id)
  for _, name in ipairs({key('cache', id), key('cache-holders', id), key('caches', account)}) do
    call('PEXPIRE', name, CACHE_RECORD_MS)
  end
end

function ops.survey_caches(a)
  local held = call('HGET', key('session', a.session), 'cache')
  local found = {}
  if held then a.ids[#a.ids + 1] = held end
  for _, id in ipairs(a.ids) do found[#found + 1] = read_cache(id, a.now) or nil end
  local jobs = 0
  if a.job then
    local period, demand = math.floor(a.now / CACHE_DEMAND_SECONDS), key('cache-demand', a.head)
    call('PFADD', demand .. period, a.job)
    call('EXPIRE', demand .. period, 2 * CACHE_DEMAND_SECONDS)
    jobs = call('PFCOUNT', demand .. period, demand .. (period - 1))
  end
  local lookups = key('implicit', a.model)
  return {found, held or '', exists(key('cache-pause', a.head)), jobs,
    number_in(lookups, 'hits'), number_in(lookups, 'chances')}
end

-- Returns the cache, someone's claim on it, or the caller's new claim.
function ops.claim_cache(a)
  local name = key('cache', a.id)
  if not read_cache(a.id, a.now) then
    local label, made = unpack(call('HMGET', name, 'label', 'name'))
    if label and not made then note_stray(a.account, label, a.now) end
    call('DEL', name)
    call('HSET', name, 'label', a.label, 'run', a.run, 'token', a.token, 'position', a.position,
      'blocks', a.blocks, 'keep', a.keep)
    call('SADD', key('caches', a.account), a.id)
  end
  if exists(key('session', a.session)) then call('HSET', key('session', a.session), 'cache', a.id) end
  call('HSET', key('cache-holders', a.id), a.session, a.job)
  keep_cache_records(a.account, a.id)
  return read_cache(a.id, a.now)
end

function ops.leave_cache(a)
  call('HDEL', key('session', a.session), 'cache')
end

-- Runs just before the payment is settled, and keeps whom to refund if the cache goes early.
function ops.record_cache(a)
  local payment, receipts = call('HGET', RESERVATIONS, a.payment), key('cache-paid', a.label)
  if payment then
    call('RPUSH', receipts, cmsgpack.pack({a.since, a.expires, a.nanousd_per_second, payment}))
    call('LTRIM', receipts, -16, -1)
    call('PEXPIRE', receipts, CACHE_RECORD_MS)
  end
  if call('HGET', key('cache', a.id), 'label') == a.label then
    call('HSET', key('cache', a.id), 'name', a.name, 'until', a.expires, 'tokens', a.tokens)
    keep_cache_records(a.account, a.id)
  else
    note_stray(a.account, a.label, a.now)
  end
  signal(key('signal', a.label), 2000)
end

function ops.forget_cache(a)
  if call('HGET', key('cache', a.id), 'label') == a.label then drop_cache(a.account, a.id) end
  if a.stray then note_stray(a.account, a.label, a.now) end
  signal(key('signal', a.label), 2000)
end

function ops.pause_caching(a)
  call('SET', key('cache-pause', a.head), 1, 'PX', a.wait_ms)
end

function ops.refund_cache(a)
  local receipts = key('cache-paid', a.label)
  for _, packed in ipairs(call('LRANGE', receipts, 0, -1)) do
    local since, expires, rate, payment = unpack(cmsgpack.unpack(packed))
    local usd = math.floor((expires - math.max(since, a.now)) * rate + 0.5)
    if usd > 0 then
      local held = cmsgpack.unpack(payment)
      held.amounts = {tokens = 0, usd = 0}
      charge(held, {tokens = 0, usd = -usd}, {usd = -usd, usd_saved_caching = usd},
        held.minute and math.floor(a.now / 60))
      announce(false, 'cache.released', held.step, held.run,
        {model = held.model, usd = -usd / 1e9}, held.session)
    end
  end
  call('DEL', receipts)
end

local function wants_cache(id, keep, session, job)
  local running = call('HGET', key('job', job), 'status') == 'running'
  local held, sequel, closed =
    unpack(call('HMGET', key('session', session), 'cache', 'sequel', 'closed'))
  local may_return = sequel == 'person' and not closed or sequel == 'turn' and running
  return keep == 'job' and running or held == id and (exists(key('turns', session)) or may_return)
end

-- One holder is enough. Those who have left are struck off, a bounded number at a time.
local function cache_is_held(id, keep)
  local holders = key('cache-holders', id)
  for _ = 1, 200 do
    local session, job = unpack(call('HRANDFIELD', holders, 1, 'WITHVALUES'))
    if not session then return keep == 'lifetime' end
    if wants_cache(id, keep, session, job) then return true end
    call('HDEL', holders, session)
  end
  return true
end

-- One page of the account's caches. Those that it returns can no longer be found or claimed.
function ops.take_unused_caches(a)
  local cursor, ids = unpack(call('SSCAN', key('caches', a.account), a.cursor, 'COUNT', 100))
  local unused = {}
  for _, id in ipairs(ids) do
    local label, name, expires, keep, run, token =
      unpack(call('HMGET', key('cache', id), 'label', 'name', 'until', 'keep', 'run', 'token'))
    if not label or name and tonumber(expires) <= a.now then
      drop_cache(a.account, id)
    elseif not name and not holds_lease(run, token) then
      note_stray(a.account, label, a.now)
      drop_cache(a.account, id)
    elseif name and not cache_is_held(id, keep) then
      unused[#unused + 1] = {label, name}
      drop_cache(a.account, id)
    end
  end
  return {cursor, unused}
end

function ops.take_stray_caches(a)
  local strays = key('cache-strays', a.account)
  local due = call('ZRANGEBYSCORE', strays, '-inf', a.now)
  if #due > 0 then call('ZREMRANGEBYSCORE', strays, '-inf', a.now) end
  return due
end

-- Old lookups count for less and less.
function ops.record_lookup(a)
  local name = key('implicit', a.model)
  add(name, 'hits', a.hit and 1 or 0)
  if call('HINCRBY', name, 'chances', 1) >= 400 then
    call('HSET', name, 'chances', 200, 'hits', math.floor(number_in(name, 'hits') / 2))
  end
  call('PEXPIRE', name, 24 * CACHE_RECORD_MS)
end
