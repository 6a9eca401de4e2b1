-- A line holds the runs that wait for a slot or for a rate limit. The first rank goes first,
-- tenants of one rank take turns, and a tenant's own runs go by their place.

local RANKS, DEFAULT_RANK = 3, 2
local PLACE_MS = 1000
local TENANTS_COMPARED = 32

local function party_of(run)
  local job = call('HGET', key('run', run), 'job')
  local rank, tenant, queue = unpack(call('HMGET', key('job', job), 'rank', 'tenant', 'queue'))
  return tonumber(rank) or DEFAULT_RANK, tenant or '', queue, job
end

local function tenants_in(line, rank)
  return key('line', rank .. ':' .. line)
end

-- No name holds a tab.
local function runs_in(line, rank, tenant)
  return tenants_in(line, rank) .. '\t' .. tenant
end

local function leave_line(run)
  local line = call('HGET', key('run', run), 'line')
  if not line then return end
  local rank, tenant = party_of(run)
  call('HDEL', key('run', run), 'line')
  call('SREM', key('lined', line), run)
  call('ZREM', runs_in(line, rank, tenant), run)
  if not exists(runs_in(line, rank, tenant)) then call('ZREM', tenants_in(line, rank), tenant) end
end

-- A run keeps its first place, so one that has begun ends before its cache does. The more runs
-- its job has open, the later that place is, so a small job passes a large one.
local function join_line(line, run)
  leave_line(run)
  local name, rank, tenant, _, job = key('run', run), party_of(run)
  call('HSETNX', name, 'place', now_us + call('SCARD', key('open', job)) * PLACE_MS * 1000)
  call('HSET', name, 'line', line)
  call('SADD', key('lined', line), run)
  call('ZADD', runs_in(line, rank, tenant), call('HGET', name, 'place'), run)
  local front = call('ZRANGE', tenants_in(line, rank), 0, 0, 'WITHSCORES')[2]
  call('ZADD', tenants_in(line, rank), 'NX', (tonumber(front) or 0) + 0.5, tenant)
end

-- The run that is next, with its rank and tenant. With `held`, a hash of counts, the tenant that
-- holds least goes first.
local function first_in(line, held)
  if not exists(key('lined', line)) then return end
  for rank = 1, RANKS do
    local chosen, least
    for _, tenant in ipairs(call('ZRANGE', tenants_in(line, rank), 0, held and TENANTS_COMPARED or 0)) do
      local count = held and tonumber(call('HGET', held, tenant)) or 0
      if not least or count < least then chosen, least = tenant, count end
    end
    if chosen then return call('ZRANGE', runs_in(line, rank, chosen), 0, 0)[1], rank, chosen end
  end
end

-- Takes the run out, and moves its tenant back by what it used: 1 for an ordinary turn.
local function serve(line, run, used)
  local rank, tenant = party_of(run)
  call('ZINCRBY', tenants_in(line, rank), used, tenant)
  leave_line(run)
end
