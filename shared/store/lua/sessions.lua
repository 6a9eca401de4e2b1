-- Appends under a run's lease or, with no run given, only while the session is idle.
function ops.append(a)
  local log = key('log', a.session)
  if a.run then
    if not holds_lease(a.run, a.token) then return false end
  elseif exists(key('turns', a.session)) then
    return false
  end
  local length = log_length(a.session)
  if length ~= a.length then
    return length == a.length + #a.events and call('LINDEX', log, -1) == a.events[#a.events]
  end
  for _, event in ipairs(a.events) do call('RPUSH', log, event) end
  if a.run then call('DEL', key('partial', a.run)) end
  for _, packed in ipairs(a.reports) do publish(a.job, a.session, packed) end
  if a.opens_turn then
    local name = key('run', a.run)
    call('HSETNX', name, 'log_at', length)
    local stop = call('HGET', name, 'interrupt')
    if stop then
      call('HDEL', name, 'interrupt')
      ops.stop_job(cmsgpack.unpack(stop))
    end
  end
  return true
end

function ops.replace_message(a)
  if not holds_lease(a.run, a.token) then return false end
  call('HSET', key('run', a.run), 'spec', a.spec)
  return true
end

function ops.tell_queue(a)
  local turns = call('LRANGE', key('turns', a.session), a.newest and -1 or 1, -1)
  local first = call('LINDEX', key('turns', a.session), 0)
  if not turns[1] or turns[1] == first then return end
  local ahead = call('HGET', key('run', first), 'job')
  local reason = exists(key('approvals', ahead)) and 'approval' or 'turn'
  for _, run in ipairs(turns) do
    local job = call('HGET', key('run', run), 'job')
    local data = {behind = ahead, reason = reason}
    if job ~= ahead then announce(job, 'job.queued', nil, nil, data) end
  end
end

-- Ends the open turns. One that has not logged its message yet does so first, so that is kept.
function ops.interrupt(a)
  for _, run in ipairs(call('LRANGE', key('turns', a.session), 0, -1)) do
    local job, log_at, state = unpack(call('HMGET', key('run', run), 'job', 'log_at', 'state'))
    local stop = {job = job, status = a.status, failure = a.failure, outcome = a.outcome}
    if log_at or state == 'waiting' then
      ops.stop_job(stop)
    else
      call('HSET', key('run', run), 'interrupt', cmsgpack.pack(stop))
    end
  end
end

local function mark_used(session)
  call('HSET', key('session', session), 'used', now_ms)
  for _, index in ipairs(session_indexes(session)) do call('ZADD', index, now_ms, session) end
end

-- Lists the session as just used, by its tenant and by the labels, if any are given.
function ops.list_session(a)
  local name = key('session', a.session)
  if a.labels or not call('HGET', name, 'indexes') then
    for _, index in ipairs(session_indexes(a.session)) do call('ZREM', index, a.session) end
    call('HSET', name, 'indexes', cmsgpack.pack(a.indexes))
  end
  if a.labels then call('HSET', name, 'labels', a.labels) end
  call('HDEL', name, 'idle')
  mark_used(a.session)
end

-- Stops the batch unless the id is free, or `origin` shows that this request has taken it.
local function create_session(session, origin, token)
  local name = key('session', session)
  require_in_redis('session:' .. session)
  if exists(name) then
    error({err = call('HGET', name, 'origin') == origin and 'REPEATED session' or 'CONFLICT session'})
  end
  if not takes_messages(session) then error({err = 'CLOSED session'}) end
  call('HSET', name, 'created', now_ms, 'born', token, 'origin', origin)
end

function ops.import_session(a)
  create_session(a.session, a.origin, a.token)
  for field, value in pairs(a.fields) do call('HSET', key('session', a.session), field, value) end
  for _, event in ipairs(a.events) do call('RPUSH', key('log', a.session), event) end
end

-- With no cut given, it is at the end, or before the turn in progress.
function ops.fork_session(a)
  require_in_redis('session:' .. a.parent)
  local parent, name = key('session', a.parent), key('session', a.session)
  local turn, length = call('LINDEX', key('turns', a.parent), 0), log_length(a.parent)
  local cut = a.cut or turn and tonumber(call('HGET', key('run', turn), 'log_at')) or length
  if not exists(parent) or cut > length then return false end
  create_session(a.session, a.token, a.token)
  for _, field in ipairs({'tenant', 'agent', 'caps', 'owner', 'labels', 'indexes', 'warm_until'}) do
    local value = call('HGET', parent, field)
    if value and (field ~= 'warm_until' or cut == length) then call('HSET', name, field, value) end
  end
  share_log(a.session, a.parent, cut)
  ops.list_session({session = a.session, indexes = {}})
  return true
end

-- An idle session is a closed one that the next message opens again.
function ops.close_session(a)
  require_in_redis('session:' .. a.session)
  local name = key('session', a.session)
  if not exists(name) then return end
  call('HSET', name, a.idle and 'idle' or 'closed', 1, 'sequel', 'nothing')
  if not a.idle then mark_used(a.session) end
  local queue, waits, wait = unpack(call('HMGET', name, 'timers', 'waits', 'wait'))
  if wait then call('ZREM', key('waits', waits), wait) end
  if queue and not exists(key('turns', a.session)) then
    call('ZREM', key('timers', queue), a.session)
  end
end
