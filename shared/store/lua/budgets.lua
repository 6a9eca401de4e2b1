-- Amounts are whole tokens and whole nanodollars. A run's or a job's spending is counted in its
-- own hash. Any other scope has a hash of one-minute buckets with a running sum for each window.

local UNITS = {'tokens', 'usd'}
local WINDOW_MINUTES = {hour = 60, day = 1440}
local WINDOW_TTL_MS = 26 * 3600 * 1000
local ESTIMATE_MS = 600000
local this_minute = math.floor(now_ms / 60000)

-- After faults of so many runs and no success, one call at a time probes the provider.
local OUTAGE_RUNS = 3
local OUTAGE_TTL_MS, LONGEST_PROBE_GAP_MS, PROBE_MS, PARK_MS = 120000, 15000, 5000, 2100

local function number_in(name, field)
  return tonumber(call('HGET', name, field)) or 0
end

-- Moves the windows on to `minute`, or to Redis's own, and returns the minute that spending now goes into.
local function roll(name, minute)
  minute = minute or this_minute
  local latest = tonumber(call('HGET', name, 'minute'))
  if latest and latest >= minute then return latest end
  -- The hour first, since the day deletes the buckets that it leaves.
  for _, window in ipairs({'hour', 'day'}) do
    local length = WINDOW_MINUTES[window]
    for leaving = (latest or minute) - length, math.min(minute - length - 1, latest or -1) do
      for _, unit in ipairs(UNITS) do
        add(name, window .. '_' .. unit, -number_in(name, leaving .. unit))
        if window == 'day' then call('HDEL', name, leaving .. unit) end
      end
    end
  end
  call('HSET', name, 'minute', minute)
  call('PEXPIRE', name, WINDOW_TTL_MS)
  return minute
end

-- The first minute at which `excess` will have left the window, if it ever does.
local function frees_at(name, window, unit, excess, minute)
  local length = WINDOW_MINUTES[window]
  if not length then return false end
  for spent_in = minute - length, minute do
    excess = excess - number_in(name, spent_in .. unit)
    if excess <= 0 then return spent_in + length + 1 end
  end
  return false
end

-- The first cap that spending alone would pass, or else whether reservations are in the way.
local function obstacle(scopes, amounts, minute)
  local held = false
  for number, scope in ipairs(scopes) do
    local current = scope.rolling and roll(scope.key, minute)
    for _, cap in ipairs(scope.caps) do
      local unit, window, limit = unpack(cap)
      local spent = number_in(scope.key, window .. '_' .. unit)
      local excess = spent + amounts[unit] - limit
      if excess > 0 then
        return {'spent', number, unit, window, spent,
          frees_at(scope.key, window, unit, excess, current)}
      end
      held = held or excess + number_in(scope.key, 'held_' .. unit) > 0
    end
  end
  return held and {'held'}
end

function ops.check_budget(a)
  return obstacle(a.scopes, {tokens = 1, usd = 1}, a.minute)
end

function ops.read_budget(a)
  if not exists(a.key) then return {} end
  roll(a.key, a.minute)
  return call('HMGET', a.key, 'hour_tokens', 'hour_usd', 'day_tokens', 'day_usd',
    'held_tokens', 'held_usd', 'caps')
end

function ops.reserve(a)
  if a.token and not holds_lease(a.run, a.token) then return {'lost'} end
  if call('HEXISTS', RESERVATIONS, a.id) == 1 then return false end
  local paced = a.pace and pace_obstacle(a)
  if paced then return paced end
  local backoff_ms = call('PTTL', key('backoff', a.endpoint))
  local outage = key('outage', a.endpoint)
  local probe_at = tonumber(call('HGET', outage, 'probe_at'))
  if probe_at and probe_at > now_ms then
    backoff_ms = math.max(backoff_ms, probe_at - now_ms, PARK_MS)
  end
  if backoff_ms > 0 then return {'backoff', backoff_ms} end
  local blocked = obstacle(a.scopes, a.amounts, a.minute)
  if blocked then return blocked end
  if probe_at then call('HSET', outage, 'probe_at', now_ms + PROBE_MS, 'prober', a.run) end
  for _, scope in ipairs(a.scopes) do
    if scope.rolling then
      call('HSET', scope.key, 'caps', scope.stated)
      call('ZADD', PREFIX .. 'index:budgets', now_ms, scope.key)
    end
    if exists(scope.key) then
      for _, unit in ipairs(UNITS) do add(scope.key, 'held_' .. unit, a.amounts[unit]) end
    end
    scope.caps, scope.stated = nil, nil
  end
  for _, account in ipairs(a.accounts) do
    if account[4] then account[1] = account[1] .. math.floor((a.minute or this_minute) / 60) end
  end
  if a.pace then count_call(a.endpoint) end
  a.began_ms, a.pace = now_ms, nil
  call('HSET', RESERVATIONS, a.id, cmsgpack.pack(a))
  call('ZADD', RESERVATION_EXPIRY, now_ms + LEASE_MS, a.id)
  return false
end

local function charge(held, amounts, counters, minute)
  for _, scope in ipairs(held.scopes) do
    local current = scope.rolling and roll(scope.key, minute)
    if exists(scope.key) then
      for _, unit in ipairs(UNITS) do
        add(scope.key, 'held_' .. unit, -held.amounts[unit])
        for _, field in ipairs(current and {'hour_', 'day_', current} or {'run_'}) do
          add(scope.key, field .. unit, amounts[unit])
        end
      end
    end
  end
  record_spending(held, counters)
  for _, account in ipairs(held.accounts) do
    local name, prefix, owner, ttl_ms = unpack(account)
    if not owner or exists(owner) then
      for counter, amount in pairs(counters) do add(name, prefix .. counter, amount) end
      if ttl_ms then call('PEXPIRE', name, ttl_ms) end
    else
      charge_later(owner, name, prefix, counters)
    end
  end
end

local function take_reservation(id)
  local packed = call('HGET', RESERVATIONS, id)
  call('HDEL', RESERVATIONS, id)
  call('ZREM', RESERVATION_EXPIRY, id)
  return packed and cmsgpack.unpack(packed)
end

-- A worker that was only paused knows what its call cost, and that takes the estimate's place.
local function take_back_estimate(id, minute)
  local packed = call('GETDEL', key('estimate', id))
  if not packed then return false end
  local held, amounts, counters = unpack(cmsgpack.unpack(packed))
  for _, charged in ipairs({amounts, counters}) do
    for name, amount in pairs(charged) do charged[name] = -amount end
  end
  held.amounts = {tokens = 0, usd = 0}
  charge(held, amounts, counters, minute)
  return held
end

function ops.settle(a)
  if a.answered then call('DEL', key('outage', a.answered)) end
  local held = take_reservation(a.id) or take_back_estimate(a.id, a.minute)
  if not held then return false end
  held.tier = a.tier
  if a.pace then ops.pace_answered(a.pace) end
  if not a.answered then call('DEL', key('partial', held.run)) end
  charge(held, a.amounts, a.counters, a.minute)
  for _, packed in ipairs(a.reports) do publish(held.job, held.session, packed) end
  if a.latency then
    add(key('count', 'latency'), held.model .. '|' .. a.latency, 1)
    add(key('count', 'latency'), held.model .. '|ms', a.elapsed_ms)
  end
  return true
end

function ops.tighten(a)
  local packed = call('HGET', RESERVATIONS, a.id)
  if not packed then return end
  local held = cmsgpack.unpack(packed)
  held.most = a.amounts
  call('HSET', RESERVATIONS, a.id, cmsgpack.pack(held))
end

-- Its worker died, so it is charged for all that the provider could have billed by now.
local function charge_as_lost(id)
  local held = take_reservation(id)
  if not held then return end
  local most, began_ms = held.most or held.amounts, held.began_ms or now_ms
  local output, top_rate, usd_per_output = unpack(held.output or {0, 0, 0})
  local unwritten = math.max(0, output - math.ceil((now_ms - began_ms) / 1000 * top_rate))
  local usd = math.ceil(most.usd - unwritten * usd_per_output)
  local amounts = {tokens = most.tokens - unwritten, usd = usd}
  local counters = {calls = 1, usd = usd, usd_estimated = usd, usd_without_cache = usd}
  local minute = held.minute and held.minute + this_minute - math.floor(began_ms / 60000)
  charge(held, amounts, counters, minute)
  call('SET', key('estimate', id), cmsgpack.pack({held, amounts, counters}), 'PX', ESTIMATE_MS)
  announce(held.job, 'model.request.lost', held.step, held.run,
    {model = held.model, kind = held.kind, usd = usd / 1e9}, held.session)
end

function ops.back_off(a)
  local name = key('backoff', a.endpoint)
  if call('PTTL', name) < a.wait_ms then call('SET', name, 1, 'PX', a.wait_ms) end
end

function ops.record_fault(a)
  local name = key('outage', a.endpoint)
  local is_first = not exists(name)
  local probe_at, prober = unpack(call('HMGET', name, 'probe_at', 'prober'))
  if not probe_at then call('HSET', name, 'run:' .. a.run, 1) end
  -- Calls that were in flight when the outage began say nothing new.
  if (not probe_at and call('HLEN', name) >= OUTAGE_RUNS) or prober == a.run then
    local gap_ms = 250 * 2 ^ math.min(call('HINCRBY', name, 'probes', 1), 10)
    call('HSET', name, 'probe_at', now_ms + math.min(gap_ms, LONGEST_PROBE_GAP_MS), 'prober', '')
  end
  call('PEXPIRE', name, OUTAGE_TTL_MS)
  return is_first
end

function ops.read_usage(a)
  local name, found = key('run', a.run), {}
  for _, field in ipairs(call('HKEYS', name)) do
    if string.find(field, '|', 1, true) then
      found[#found + 1] = field
      found[#found + 1] = call('HGET', name, field)
    end
  end
  return found
end
