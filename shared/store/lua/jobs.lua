local function set_deadline(job, timeout_ms)
  if timeout_ms then call('ZADD', watch_key(job), now_ms + timeout_ms, 'deadline:' .. job) end
end

-- The session of a task or a step takes none, nor does an id that one of them may come to have.
local function takes_messages(session)
  if is_of_a_job(session) then return false end
  require_in_redis('session:' .. session)
  local closed, job = unpack(call('HMGET', key('session', session), 'closed', 'job'))
  return not (closed or job)
end

local function session_indexes(session)
  local owner, more = unpack(call('HMGET', key('session', session), 'owner', 'indexes'))
  local indexes = {key('index', 'sessions'), key('index', 'sessions=' .. (owner or ''))}
  for n, name in ipairs(more and cmsgpack.unpack(more) or {}) do
    indexes[n + 2] = key('index', name)
  end
  return indexes
end

local function job_indexes(job)
  local status, names = unpack(call('HMGET', key('job', job), 'status', 'indexes'))
  local indexes = {ended_index(job), key('index', 'status=' .. status)}
  for n, name in ipairs(cmsgpack.unpack(names)) do indexes[n + 2] = key('index', name) end
  return indexes
end

-- Stops the batch, before anything is written, if the job cannot or need not be created.
function ops.admit(a)
  require_in_redis('job:' .. a.job)
  local request = call('HGET', key('job', a.job), 'request')
  if request then error({err = request == a.request and 'REPEATED job' or 'CONFLICT job'}) end
  if a.session and not takes_messages(a.session) then error({err = 'CLOSED session'}) end
  if not (a.session and exists(key('session', a.session))) then return end
  local tenant, agent = unpack(call('HMGET', key('session', a.session), 'tenant', 'agent'))
  if tenant ~= (a.tenant or false) then error({err = 'FOREIGN session'}) end
  if agent and agent ~= a.agent and not a.repin then error({err = 'STRANGER session'}) end
end

function ops.create_job(a)
  call('HSET', key('job', a.job), 'spec', a.spec, 'kind', a.kind, 'queue', a.queue,
    'owner', a.owner, 'request', a.request, 'created', now_ms, 'indexes', cmsgpack.pack(a.indexes))
  call('HSET', key('job', a.job), 'rank', a.rank, 'tenant', a.tenant or '')
  for _, index in ipairs(a.indexes) do call('ZADD', key('index', index), now_ms, a.job) end
  set_status(a.job, 'running')
  call('XADD', key('events', a.job), '*', 'e',
    cmsgpack.pack({type = 'job.submitted', at = now_ms / 1000}))
  if a.session then
    call('HSET', key('job', a.job), 'session', a.session)
    local session = key('session', a.session)
    call('HSETNX', session, 'created', now_ms)
    call('HSETNX', session, 'owner', a.owner)
    call('HSET', session, 'agent', a.agent)
    if a.tenant then call('HSET', session, 'tenant', a.tenant) end
    if a.caps then call('HSET', session, 'caps', a.caps) end
    call('ZADD', key('session-jobs', a.session), now_ms, a.job)
  end
  set_deadline(a.job, a.timeout_ms)
  if a.kind == 'pipeline' then request_advance(a.job, false) end
end

function ops.stop_job(a)
  if call('HGET', key('job', a.job), 'status') ~= 'running' then return false end
  for _, run in ipairs(call('SMEMBERS', key('open', a.job))) do
    close_run(run, 'failed', a.outcome, 'nothing')
  end
  end_job(a.job, a.status, a.failure)
  return true
end

function ops.reopen_job(a)
  local name = key('job', a.job)
  local status, kind, session = unpack(call('HMGET', name, 'status', 'kind', 'session'))
  if status ~= 'failed' and status ~= 'cancelled' then return false end
  if call('HGET', name, 'deleting') then return false end
  if session and not takes_messages(session) then error({err = 'CLOSED session'}) end
  -- It would be asked again from its start, and its tools would run a second time.
  if session and call('HGET', key('run', a.run), 'started') then
    local latest = call('HGET', key('session', session), 'run')
    if latest ~= a.run or exists(key('turns', session)) then error({err = 'SUPERSEDED turn'}) end
  end
  call('HSET', name, 'queue', a.queue)
  if a.budget then call('HSET', name, 'budget', a.budget) end
  if a.repeat_interrupted then add(name, 'repeats', 1) end
  call('HDEL', name, 'failure', 'ended')
  call('DEL', key('done', a.job))
  call('ZREM', ended_index(a.job), a.job)
  call('ZREM', PREFIX .. 'to-pack', a.job)
  set_status(a.job, 'running')
  set_deadline(a.job, a.timeout_ms)
  announce(a.job, 'job.resumed')
  if kind == 'pipeline' then
    call('HSET', name, 'resumed', 1)
    request_advance(a.job, true)
  else
    open_run(a.run)
  end
  return true
end

function ops.respecify(a)
  return exists(key('job', a.job)) and call('HSET', key('job', a.job), 'spec', a.spec) == 0
end

function ops.jobs_to_pack(a)
  return call('ZRANGEBYSCORE', PREFIX .. 'to-pack', 0, now_ms - a.age_ms, 'LIMIT', 0, a.limit)
end

-- Moves the oldest events of an ended job into a page, unless another worker just has.
function ops.pack_events(a)
  local stream = key('events', a.job)
  local oldest = call('XRANGE', stream, '-', '+', 'COUNT', 1)[1]
  if oldest and oldest[1] == a.first then
    local page = key('page', a.job .. ':' .. a.first)
    call('SET', page, a.page)
    call('ZADD', key('packed', a.job), a.score, page)
    call('XTRIM', stream, 'MINID', a.rest)
  end
  if call('XLEN', stream) == 0 then call('ZREM', PREFIX .. 'to-pack', a.job) end
end

local function live_workers(queue)
  return call('ZCOUNT', key('workers', queue), now_ms, '+inf')
end

function ops.live_workers(a)
  return live_workers(a.queue)
end

-- Moves a running job to another queue, if its own has no worker. False means to try again.
function ops.adopt(a)
  local status, queue = unpack(call('HMGET', key('job', a.job), 'status', 'queue'))
  if status ~= 'running' or queue == a.queue then return true end
  if live_workers(queue) > 0 then return false end
  call('HSET', key('job', a.job), 'queue', a.queue)
  local watched = {'advance:' .. a.job, 'deadline:' .. a.job}
  for _, run in ipairs(call('SMEMBERS', key('open', a.job))) do
    local state = call('HGET', key('run', run), 'state')
    if state == 'ready' or state == 'running' then
      call('ZREM', key('watch', queue), 'run:' .. run)
      free_slot(run, queue)
      make_ready(run)
    else
      watched[#watched + 1] = 'run:' .. run
    end
  end
  for _, member in ipairs(watched) do
    local due = call('ZSCORE', key('watch', queue), member)
    if due then
      call('ZREM', key('watch', queue), member)
      call('ZADD', key('watch', a.queue), due, member)
    end
  end
  return true
end

-- A pipeline is advanced by one caller at a time, and only between waves.
function ops.begin_advance(a)
  local name = key('job', a.job)
  local status, lock, locked_until = unpack(call('HMGET', name, 'status', 'lock', 'locked_until'))
  if status ~= 'running' then return false end
  if not wave_is_over(a.job) then
    call('HDEL', name, 'chord')
    call('ZREM', watch_key(a.job), 'advance:' .. a.job)
    return false
  end
  if lock and lock ~= a.token and (tonumber(locked_until) > now_ms or holder_is_busy(lock)) then
    call('HSET', name, 'again', 1)
    call('ZADD', watch_key(a.job), locked_until, 'advance:' .. a.job)
    return false
  end
  call('HSET', name, 'lock', a.token, 'locked_until', now_ms + LEASE_MS)
  call('HDEL', name, 'again')
  request_advance(a.job, false)
  return {call('HKEYS', key('parked-steps', a.job)),
    unpack(call('HMGET', name, 'spec', 'budget', 'resumed', 'frontier', 'stopping'))}
end

function ops.keep_advancing(a)
  local name = key('job', a.job)
  if call('HGET', name, 'lock') ~= a.token then error({err = 'SUPERSEDED advance'}) end
  call('HSET', name, 'locked_until', now_ms + LEASE_MS)
end

function ops.end_advance(a)
  local name = key('job', a.job)
  for step, state in pairs(a.steps) do call('HSET', key('steps', a.job), step, state) end
  call('HSET', name, 'frontier', a.frontier)
  local again = call('HGET', name, 'again')
  call('HDEL', name, 'lock', 'resumed', 'again')
  if a.status then return end_job(a.job, a.status, a.failure) end
  local waits = exists(key('approvals', a.job)) or exists(key('open', a.job))
  if not wave_is_over(a.job) then
    call('HSET', name, 'chord', 1)
  elseif again or a.began or not waits then
    return request_advance(a.job, true)
  end
  call('ZREM', watch_key(a.job), 'advance:' .. a.job)
end

-- Returns the decision, or records that one is needed.
function ops.seek_approval(a)
  local decision = call('HGET', key('decisions', a.job), a.id)
  local status, created = unpack(call('HMGET', key('job', a.job), 'status', 'created'))
  if decision or status ~= 'running' then return decision end
  if call('HSETNX', key('approvals', a.job), a.id, a.approval) == 1 then
    call('ZADD', key('index', 'status=waiting'), created, a.job)
    if a.run then
      local name = key('run', a.run)
      call('HSET', name, 'asked', (call('HGET', name, 'asked') or '') .. ' ' .. a.id)
    end
    announce(a.job, 'approval.requested', a.step, a.run, {id = a.id, tool = a.tool})
  end
  return false
end

function ops.forget_decision(a)
  call('HDEL', key('decisions', a.job), a.id)
end

function ops.decide(a)
  if not withdraw_approval(a.job, a.id) then
    return call('HGET', key('decisions', a.job), a.id) == a.decision
  end
  call('HSET', key('decisions', a.job), a.id, a.decision)
  local data = {id = a.id, approved = a.approved, by = a.by}
  announce(a.job, 'approval.decided', a.step, a.run, data)
  if a.run then wake(a.run) else request_advance(a.job, true) end
  return true
end
