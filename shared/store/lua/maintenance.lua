-- Renews all that a worker holds. Returns the runs whose lease it has lost.
function ops.renew(a)
  recovering()
  local lost = {}
  for token, run in pairs(a.leases) do
    if holds_lease(run, token) then
      call('ZADD', key('watch', a.queue), now_ms + LEASE_MS, 'run:' .. run)
    else
      lost[#lost + 1] = token
    end
  end
  for _, id in ipairs(a.reservations) do
    call('ZADD', RESERVATION_EXPIRY, 'XX', now_ms + LEASE_MS, id)
  end
  for hash, token in pairs(a.leads) do
    if call('GET', key('lead', hash)) == token then
      call('PEXPIRE', key('lead', hash), LEASE_MS)
    end
  end
  for _, job in ipairs(a.advancing) do
    local lock = call('HGET', key('job', job), 'lock')
    if lock and string.sub(lock, 1, HOLDER_CHARS) == a.holder then
      call('HSET', key('job', job), 'locked_until', now_ms + LEASE_MS)
    end
  end
  for _, tag in ipairs(a.deliveries) do
    call('ZADD', CELERY_PREFIX .. 'unacked_index', 'XX', now_ms / 1000, tag)
  end
  local workers = key('workers', a.queue)
  call('ZADD', workers, now_ms + LEASE_MS, a.worker)
  call('ZREMRANGEBYSCORE', workers, '-inf', now_ms)
  call('PEXPIRE', workers, LEASE_MS)
  offer_slots(a.queue, a.worker, a.slots)
  if a.private then call('SADD', PREFIX .. 'private-queues', a.queue) end
  return lost
end

-- The queue is first in, first out, so a task that was queued well before its oldest has left it.
local function queue_begins_at(queue)
  local oldest = call('LINDEX', CELERY_PREFIX .. queue, -1)
  if not oldest then return math.huge end
  return (tonumber(string.match(oldest, '"queued_ms": ?(%d+)')) or 0) - REPAIR_MS
end

-- Repairs from our own state whatever a crash or the broker lost. Returns the overdue jobs.
function ops.sweep(a)
  local overdue, lenient, begins = {}, recovering(), nil
  for _, id in ipairs(call('ZRANGEBYSCORE', RESERVATION_EXPIRY, 0, now_ms, 'LIMIT', 0, 500)) do
    if not (lenient or holder_is_busy(id)) then charge_as_lost(id) end
  end
  local watch = key('watch', a.queue)
  for _, member in ipairs(call('ZRANGEBYSCORE', watch, 0, now_ms, 'LIMIT', 0, 1000)) do
    local kind, id = string.match(member, '^(%a+):(.*)$')
    if not exists(key(kind == 'run' and 'run' or 'job', id)) then
      call('ZREM', watch, member)
    elseif kind == 'deadline' then
      overdue[#overdue + 1] = id
    elseif kind == 'advance' then
      request_advance(id, true)
    else
      local state, queued, token = unpack(call('HMGET', key('run', id), 'state', 'queued', 'token'))
      begins = begins or queue_begins_at(a.queue)
      if state == 'ready' and tonumber(queued) >= begins then
        -- Less often as it waits, so that a long backlog does not keep the sweep busy.
        local pause = math.min(math.floor((now_ms - queued) / 4), 15 * REPAIR_MS)
        call('ZADD', watch, now_ms + math.max(REPAIR_MS, pause), member)
      elseif state == 'waiting' and delegate_awaits_tier(id) then
        call('ZADD', watch, now_ms + REPAIR_MS, member)
      elseif not (state == 'running' and (lenient or holder_is_busy(token))) then
        make_ready(id)
      end
    end
  end
  check_slots(a.queue)
  release_all_turns()
  return overdue
end

-- Another worker would put them back, into a queue that nobody reads.
local function drop_deliveries(queue)
  for _, tag in ipairs(call('HKEYS', UNACKED_KEY)) do
    if cjson.decode(call('HGET', UNACKED_KEY, tag))[3] == queue then
      call('HDEL', UNACKED_KEY, tag)
      call('ZREM', CELERY_PREFIX .. 'unacked_index', tag)
    end
  end
end

-- An embedded worker's queue goes with it, and so do those of scripts that were killed.
function ops.retire(a)
  call('ZREM', key('workers', a.queue), a.worker)
  for _, queue in ipairs(call('SMEMBERS', PREFIX .. 'private-queues')) do
    if live_workers(queue) == 0 then
      call('DEL', key('timers', queue), CELERY_PREFIX .. queue, CELERY_PREFIX .. '_kombu.binding.' .. queue,
        CELERY_PREFIX .. '_kombu.binding_permanent.' .. queue)
      drop_deliveries(queue)
      call('SREM', PREFIX .. 'private-queues', queue)
    end
  end
end

function ops.claim_chore(a)
  return call('SET', key('chore', a.chore), 1, 'NX', 'PX', a.every_ms) ~= false
end

-- A full Redis refuses a script at its first write, unless that write frees memory. So no new
-- job, run, wave or paid call begins, while what was paid for is stored and deletion works.
local BEGINS_WORK = {admit = 1, reopen_job = 1, begin_advance = 1, claim = 1, reserve = 1,
  join_batch = 1}

local requests, results = cmsgpack.unpack(ARGV[1]), {}
-- In every batch, since a later release may migrate the store while this one is still running.
local format = call('GET', PREFIX .. 'format')
if format and format ~= FORMAT then error({err = 'FORMAT ' .. format}) end
if requests[1] and not BEGINS_WORK[requests[1][1]] then call('DEL', PREFIX .. 'nothing') end
if not format then call('SET', PREFIX .. 'format', FORMAT) end
for number, request in ipairs(requests) do
  results[number] = ops[request[1]](request[2]) or false
end
fill_slots()
return cmsgpack.pack({results, tickets})
