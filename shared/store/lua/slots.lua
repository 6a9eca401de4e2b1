-- Celery is given no more runs than the live workers have slots, and the rest wait in a line.
-- Its own priorities would not do: they know no tenants, and a worker takes every task that has
-- a countdown, however busy it is.

local SLOTS_WITH_NO_WORKER = 10
local LONG_COUNTDOWN_MS = 2000
local SLOTS_CHECKED = 20
local queues_to_fill = {}

local function slot_line(queue)
  return 'slots:' .. queue
end

local function take_slot(run)
  leave_line(run)
  local _, tenant, queue = party_of(run)
  if call('HSETNX', key('slots', queue), run, tenant) == 1 then
    call('HINCRBY', key('shares', queue), tenant, 1)
  end
end

local function free_slot(run, queue)
  local tenant = call('HGET', key('slots', queue), run)
  if not tenant then return end
  call('HDEL', key('slots', queue), run)
  if call('HINCRBY', key('shares', queue), tenant, -1) <= 0 then
    call('HDEL', key('shares', queue), tenant)
  end
  queues_to_fill[queue] = true
end

-- The run neither holds a slot nor waits for anything.
local function stand_down(run)
  local _, _, queue = party_of(run)
  leave_line(run)
  free_slot(run, queue)
end

local function send_task(run, queue)
  local label, due = unpack(call('HMGET', key('run', run), 'label', 'sent'))
  local delay_ms = math.max(0, due - now_ms)
  call('HSET', key('run', run), 'queued', now_ms)
  call('ZADD', key('watch', queue), now_ms + delay_ms + REPAIR_MS, 'run:' .. run)
  tickets[#tickets + 1] = {'run', run, queue, label, delay_ms, now_ms}
end

local function seek_slot(run, delay_ms)
  local _, _, queue = party_of(run)
  stand_down(run)
  if delay_ms > LONG_COUNTDOWN_MS then return send_task(run, queue) end
  call('ZREM', key('watch', queue), 'run:' .. run)
  join_line(slot_line(queue), run)
  queues_to_fill[queue] = true
end

local function free_slots(queue)
  local all = tonumber(call('HGET', key('capacity', queue), '')) or SLOTS_WITH_NO_WORKER
  return all - call('HLEN', key('slots', queue))
end

-- At the end of a batch, when all that it freed and made ready is known.
local function fill_slots()
  for queue in pairs(queues_to_fill) do
    for _ = 1, free_slots(queue) do
      local run = first_in(slot_line(queue), key('shares', queue))
      if not run then break end
      serve(slot_line(queue), run, 1)
      take_slot(run)
      send_task(run, queue)
    end
  end
end

-- The field with no name is the sum over the live workers.
local function offer_slots(queue, worker, slots)
  local name, all = key('capacity', queue), 0
  call('HSET', name, worker, slots)
  for _, other in ipairs(call('HKEYS', name)) do
    if call('ZSCORE', key('workers', queue), other) then
      all = all + call('HGET', name, other)
    else
      call('HDEL', name, other)
    end
  end
  if all > 0 then call('HSET', name, '', all) end
  call('PEXPIRE', name, LEASE_MS)
  queues_to_fill[queue] = true
end

-- A slot that was somehow never given back would be lost for good.
local function check_slots(queue)
  if not exists(key('lined', slot_line(queue))) then return end
  for _, run in ipairs(call('HRANDFIELD', key('slots', queue), SLOTS_CHECKED)) do
    local state = call('HGET', key('run', run), 'state')
    if state ~= 'ready' and state ~= 'running' then free_slot(run, queue) end
  end
end

-- Whether a run that waits has the better claim to this one's slot.
local function should_yield(run)
  local rank, tenant, queue = party_of(run)
  local shares = key('shares', queue)
  local other, other_rank, other_tenant = first_in(slot_line(queue), shares)
  if not other then return false end
  if other_rank ~= rank then return other_rank < rank end
  local own, others = unpack(call('HMGET', shares, tenant, other_tenant))
  return (tonumber(others) or 0) + 1 < (tonumber(own) or 0)
end
