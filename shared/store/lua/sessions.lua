-- Appends under a run's lease or, with no run given, only while the session is idle.
function ops.append(a)
  local log = key('log', a.session)
  if a.run then
    if not holds_lease(a.run, a.token) then return false end
  elseif exists(key('turns', a.session)) then
    return false
  end
  local length = call('LLEN', log)
  if length ~= a.length then
    return length == a.length + #a.events and call('LINDEX', log, -1) == a.events[#a.events]
  end
  for _, event in ipairs(a.events) do call('RPUSH', log, event) end
  if a.run then call('DEL', key('partial', a.run)) end
  for _, packed in ipairs(a.reports) do publish(a.job, a.session, packed) end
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
    if job ~= ahead then announce(job, 'job.queued', nil, nil, {behind = ahead, reason = reason}) end
  end
end

-- What the reader knows may be of a deleted namesake, or of events that a failover has undone.
function ops.read_log(a)
  local log, born = key('log', a.session), call('HGET', key('session', a.session), 'born')
  local last = born == a.born and a.length > 0 and call('LINDEX', log, a.length - 1)
  local start = last and redis.sha1hex(last) == a.last and a.length or 0
  return {born, start, call('LRANGE', log, start, start + a.limit - 1)}
end

-- The session of a task or a step is its job's tenant's.
function ops.session_party(a)
  local name = key('session', a.session)
  if not exists(name) then return false end
  local tenant, agent, caps, job = unpack(call('HMGET', name, 'tenant', 'agent', 'caps', 'job'))
  return {tenant, agent, caps, job and call('HGET', key('job', job), 'spec')}
end

function ops.close_session(a)
  local name = key('session', a.session)
  if not exists(name) then return end
  call('HSET', name, 'closed', 1, 'sequel', 'nothing')
  for _, index in ipairs(session_indexes(a.session)) do call('ZADD', index, now_ms, a.session) end
  local queue, waits, wait = unpack(call('HMGET', name, 'timers', 'waits', 'wait'))
  if wait then call('ZREM', key('waits', waits), wait) end
  if queue and not exists(key('turns', a.session)) then
    call('ZREM', key('timers', queue), a.session)
  end
end

local function delete_session(session)
  local queue = call('HGET', key('session', session), 'timers')
  if queue then call('ZREM', key('timers', queue), session) end
  for _, index in ipairs(session_indexes(session)) do call('ZREM', index, session) end
  call('UNLINK', key('session', session), key('log', session), key('trace', session),
    key('turns', session), key('session-jobs', session))
  release_blobs('session:' .. session)
end

function ops.delete_session(a)
  if exists(key('session-jobs', a.session)) then return false end
  delete_session(a.session)
  return true
end

-- Deletes part of an ended job, so that a large one does not hold Redis up. Returns what is left.
function ops.delete_job(a)
  local name = key('job', a.job)
  local status, indexes, chat = unpack(call('HMGET', name, 'status', 'indexes', 'session'))
  if not status then return 'nothing' end
  if status == 'running' then return 'running' end
  call('HSET', name, 'deleting', 1)
  for _, run in ipairs(call('SPOP', key('runs', a.job), 200)) do
    local session = call('HGET', key('run', run), 'session')
    if session ~= chat then delete_session(session) end
    call('UNLINK', key('run', run))
  end
  if exists(key('runs', a.job)) then return 'more' end
  for _, index in ipairs(cmsgpack.unpack(indexes)) do call('ZREM', key('index', index), a.job) end
  call('ZREM', key('index', 'status=' .. status), a.job)
  call('ZREM', ended_index(a.job), a.job)
  call('ZREM', PREFIX .. 'to-pack', a.job)
  if chat then call('ZREM', key('session-jobs', chat), a.job) end
  for _, page in ipairs(call('ZRANGE', key('packed', a.job), 0, -1)) do call('UNLINK', page) end
  for _, kind in ipairs({'job', 'steps', 'events', 'packed', 'breaks', 'decisions', 'done'}) do
    call('UNLINK', key(kind, a.job))
  end
  call('UNLINK', key('ledger', 'job:' .. a.job))
  release_blobs('job:' .. a.job)
  return 'nothing'
end
