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
    call('ZADD', 'wf:reservation-expiry', 'XX', now_ms + LEASE_MS, id)
  end
  for hash, token in pairs(a.leads) do
    if call('GET', key('lead', hash)) == token then
      call('PEXPIRE', key('lead', hash), LEASE_MS)
    end
  end
  for _, tag in ipairs(a.deliveries) do
    call('ZADD', 'wf:celery:unacked_index', 'XX', now_ms / 1000, tag)
  end
  local workers = key('workers', a.queue)
  call('ZADD', workers, now_ms + LEASE_MS, a.worker)
  call('ZREMRANGEBYSCORE', workers, '-inf', now_ms)
  call('PEXPIRE', workers, LEASE_MS)
  return lost
end

-- The queue is first in, first out: a task is lost if it is empty, or a later task has begun.
local function is_lost(queue, sent)
  local reached = tonumber(call('GET', key('reached', queue))) or 0
  return call('LLEN', 'wf:celery:' .. queue) == 0 or reached > sent + REPAIR_MS
end

-- Repairs from our own state whatever a crash or the broker lost. Returns the overdue jobs.
function ops.sweep(a)
  local overdue = {}
  if recovering() then return overdue end
  for _, id in ipairs(call('ZRANGEBYSCORE', 'wf:reservation-expiry', 0, now_ms, 'LIMIT', 0, 500)) do
    charge_in_full(id)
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
      local state, sent = unpack(call('HMGET', key('run', id), 'state', 'sent'))
      if state ~= 'ready' or is_lost(a.queue, tonumber(sent)) then
        make_ready(id)
      else
        call('ZADD', watch, now_ms + REPAIR_MS, member)
      end
    end
  end
  return overdue
end

function ops.retire(a)
  call('ZREM', key('workers', a.queue), a.worker)
  if a.private then
    call('DEL', key('timers', a.queue), key('reached', a.queue), 'wf:celery:' .. a.queue,
      'wf:celery:_kombu.binding.' .. a.queue)
  end
end

local results = {}
for number, request in ipairs(cmsgpack.unpack(ARGV[1])) do
  results[number] = ops[request[1]](request[2]) or false
end
return cmsgpack.pack({results, tickets})
