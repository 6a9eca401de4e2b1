-- A run's states: new; queued behind an earlier turn of its session; ready, in line for a slot or
-- with a task sent; running, under a lease; sleeping until a time; waiting to be woken; succeeded; failed.
-- Each sent, running or sleeping run is in its queue's watch set, scored by when to look again.

-- A pipeline's run that parks for longer than this leaves its wave, and does not join another.
local BRIEF_PARK_MS = 2000

-- A run's first few hundred pauses are kept for its timeline, each as REASON:FROM:UNTIL.
local PAUSES_BYTES = 8000

local function begin_pause(run, reason, from_ms)
  local name = key('run', run)
  local pauses = call('HGET', name, 'pauses') or ''
  if #pauses < PAUSES_BYTES then call('HSET', name, 'pauses', pauses .. ' ' .. reason .. ':' .. from_ms .. ':') end
end

local function end_pause(run)
  local pauses = call('HGET', key('run', run), 'pauses')
  if pauses and string.sub(pauses, -1) == ':' then call('HSET', key('run', run), 'pauses', pauses .. now_ms) end
end

local function leave_wave(job, run)
  while run and call('SADD', key('parked', job), run) == 1 do
    local step, parent = unpack(call('HMGET', key('run', run), 'step', 'parent'))
    add(key('parked-steps', job), step, 1)
    run = parent
  end
end

local function has_left_wave(job, run)
  return call('SISMEMBER', key('parked', job), run) == 1
end

local function wave_is_over(job)
  return call('SCARD', key('open', job)) == call('SCARD', key('parked', job))
end

-- A run that gave its place in a lane up takes a free one, or queues for the next.
local function retake_place(job, lane, run)
  local lanes = key('lanes', job)
  call('HDEL', key('run', run), 'placeless')
  if tonumber(call('HGET', lanes, lane .. ':free') or 0) > 0 then
    add(lanes, lane .. ':free', -1)
    return true
  end
  call('HSET', lanes, lane .. ':back:' .. call('HINCRBY', lanes, lane .. ':returned', 1), run)
  call('HSET', key('run', run), 'state', 'queued')
  call('ZREM', watch_key(job), 'run:' .. run)
end

local function make_ready(run, delay_ms)
  local name = key('run', run)
  local job, lane, placeless = unpack(call('HMGET', name, 'job', 'lane', 'placeless'))
  if placeless and not retake_place(job, lane, run) then return end
  call('HSET', name, 'state', 'ready', 'sent', now_ms + (delay_ms or 0))
  call('HDEL', name, 'token', 'woken')
  call('DEL', key('partial', run))
  seek_slot(run, delay_ms or 0)
end

local function request_advance(job, send)
  local queue = call('HGET', key('job', job), 'queue')
  call('ZADD', key('watch', queue), now_ms + REPAIR_MS, 'advance:' .. job)
  if send then tickets[#tickets + 1] = {'advance', job, queue, 'job=' .. job, 0, now_ms} end
end

local function wake(run)
  local state = call('HGET', key('run', run), 'state')
  if state == 'waiting' then
    make_ready(run)
  elseif state == 'running' then
    call('HSET', key('run', run), 'woken', 1)
  end
end

function ops.create_run(a)
  local name = key('run', a.run)
  if not exists(key('job', a.job)) then return end
  local state, input, ended = unpack(call('HMGET', name, 'state', 'input', 'ended'))
  local stands = input == a.input and (state == 'succeeded' or state == 'skipped')
  if a.wave and not stands then call('HSET', name, 'wave', a.wave) end
  if state and input == a.input then return end
  if state then
    -- Its input has changed, so what it did before does not count.
    call('HDEL', name, 'outcome', 'ended', 'barred')
    if ended then call('HSET', name, 'last_ended', ended) end
    call('HINCRBY', name, 'attempt', 1)
  end
  call('HSET', name, 'spec', a.spec, 'job', a.job, 'step', a.step, 'session', a.session,
    'label', a.label, 'sequel', a.sequel, 'input', a.input, 'state', 'new')
  if a.parent then call('HSET', name, 'parent', a.parent) end
  call('SADD', key('runs', a.job), a.run)
  if a.outcome then
    call('HSET', name, 'state', a.state, 'outcome', a.outcome, 'ended', now_ms)
    announce(a.job, 'run.' .. a.state, a.step, a.run)
  end
end

function ops.move_run(a)
  local name = key('run', a.run)
  local state, job, step = unpack(call('HMGET', name, 'state', 'job', 'step'))
  if not state then return end
  call('HSET', name, 'spec', a.spec)
  if state ~= 'succeeded' and state ~= 'skipped' then return end
  call('HSET', name, 'moved', now_ms)
  announce(job, 'run.moved', step, a.run)
end

-- Begins a new run, or a failed one again. Returns whether it did.
local function open_run(run, lane, delay_ms, outside_wave)
  local name = key('run', run)
  local state, job, session, parent, sequel, started, ended, last_ended = unpack(call('HMGET', name,
    'state', 'job', 'session', 'parent', 'sequel', 'started', 'ended', 'last_ended'))
  if state ~= 'new' and state ~= 'failed' then return false end
  if started and (ended or last_ended) then begin_pause(run, 'resume', ended or last_ended) end
  if state == 'failed' then
    call('HINCRBY', name, 'attempt', 1)
    call('HDEL', name, 'outcome', 'ended', 'trouble', 'retried', 'since', 'declined')
  end
  if lane then call('HSET', name, 'lane', lane) end
  if parent then call('SADD', key('children', parent), run) end
  call('SADD', key('open', job), run)
  if outside_wave or (parent and has_left_wave(job, parent)) then leave_wave(job, run) end
  local owner = key('session', session)
  call('HSETNX', owner, 'born', run .. '@' .. now_ms)
  if sequel ~= 'person' then call('HSET', owner, 'job', job) end
  if call('RPUSH', key('turns', session), run) == 1 then
    make_ready(run, delay_ms)
  else
    call('HSET', name, 'state', 'queued')
  end
  return true
end

local function open_next(job, lane, delay_ms, outside_wave)
  local lanes = key('lanes', job)
  local number, count, listed =
    unpack(call('HMGET', lanes, lane, lane .. ':count', lane .. ':listed'))
  if not number then return false end
  number, count = tonumber(number), tonumber(count)
  local opened = false
  while number < count and not opened do
    local ending = listed and call('HGET', lanes, lane .. ':at:' .. number) or number
    opened = open_run(lane .. '.' .. ending, lane, delay_ms, outside_wave)
    number = number + 1
  end
  call('HSET', lanes, lane, number)
  return opened
end

-- A place in a lane goes to a run that has come back, or else to the next that has not begun.
local function pass_place(job, lane, outside_wave)
  local lanes = key('lanes', job)
  local field = lane .. ':back:' .. (call('HGET', lanes, lane .. ':seated') or 0) + 1
  local returned = call('HGET', lanes, field)
  if returned then
    add(lanes, lane .. ':seated', 1)
    call('HDEL', lanes, field)
    make_ready(returned)
  elseif not open_next(job, lane, nil, outside_wave) then
    add(lanes, lane .. ':free', 1)
  end
end

-- The job will fail. Its runs in progress may end, and their lanes open no more.
local function begin_stopping(job, failure)
  if call('HSETNX', key('job', job), 'stopping', failure) == 0 then return end
  for _, field in ipairs(call('HKEYS', key('lanes', job))) do
    if string.find(field, ':count$') then call('HSET', key('lanes', job), field, 0) end
  end
end

-- After a run has ended or left its wave. `news` is whether that may let the pipeline go on.
local function advance_if_due(job, news, in_chord)
  local name = key('job', job)
  local chord, lock, stopping = unpack(call('HMGET', name, 'chord', 'lock', 'stopping'))
  if not (news or (stopping and exists(key('approvals', job)))) then return end
  if lock then call('HSET', name, 'again', 1) end
  -- The chord's callback is on its way, unless this task is outside the chord or it has fired.
  if wave_is_over(job) then request_advance(job, not (in_chord and chord)) end
end

-- Opens a step's runs from `first`, one for each delay. Each that ends opens the next.
function ops.start_lane(a)
  call('HSET', key('lanes', a.job), a.lane, a.first, a.lane .. ':count', a.count,
    a.lane .. ':free', 0)
  if a.listed then call('HSET', key('lanes', a.job), a.lane .. ':listed', 1) end
  for place, ending in ipairs(a.listed or {}) do
    call('HSET', key('lanes', a.job), a.lane .. ':at:' .. place - 1, ending)
  end
  for _, delay_ms in ipairs(a.delays_ms) do
    if not open_next(a.job, a.lane, delay_ms) then break end
  end
end

local function set_status(job, status)
  local before, created = unpack(call('HMGET', key('job', job), 'status', 'created'))
  if before then call('ZREM', key('index', 'status=' .. before), job) end
  call('HSET', key('job', job), 'status', status)
  call('ZADD', key('index', 'status=' .. status), created, job)
end

local function ended_index(job)
  return key('index', 'ended=' .. (call('HGET', key('job', job), 'owner') or ''))
end

local function end_job(job, status, failure)
  local name = key('job', job)
  set_status(job, status)
  call('HSET', name, 'ended', now_ms)
  if failure then call('HSET', name, 'failure', failure) end
  call('HDEL', name, 'lock', 'chord', 'stopping')
  call('ZREM', watch_key(job), 'advance:' .. job, 'deadline:' .. job)
  call('DEL', key('lanes', job), key('approvals', job))
  call('ZREM', key('index', 'status=waiting'), job)
  call('ZADD', ended_index(job), now_ms, job)
  call('ZADD', PREFIX .. 'to-pack', now_ms, job)
  add(key('count', 'jobs'), status, 1)
  announce(job, 'job.' .. status, nil, nil, failure and cmsgpack.unpack(failure) or nil)
  signal(key('done', job))
end

local function withdraw_approval(job, id)
  local was_pending = call('HDEL', key('approvals', job), id) == 1
  if not exists(key('approvals', job)) then call('ZREM', key('index', 'status=waiting'), job) end
  return was_pending
end

-- Ends an open run, takes its lease away, and starts the next turn of its session.
local function close_run(run, state, outcome, sequel)
  local name = key('run', run)
  local job, step, session, asked = unpack(call('HMGET', name, 'job', 'step', 'session', 'asked'))
  call('HSET', name, 'state', state, 'outcome', outcome, 'ended', now_ms)
  stand_down(run)
  end_pause(run)
  call('HDEL', name, 'token', 'woken', 'asked', 'placeless', 'place', 'wants', 'turn')
  for approval in string.gmatch(asked or '', '%S+') do withdraw_approval(job, approval) end
  call('SREM', key('open', job), run)
  if call('SREM', key('parked', job), run) == 1 then
    local steps = key('parked-steps', job)
    if call('HINCRBY', steps, step, -1) == 0 then call('HDEL', steps, step) end
  end
  call('ZREM', watch_key(job), 'run:' .. run)
  local partial = call('GET', key('partial', run))
  if partial and string.find(partial, '%S') then
    call('RPUSH', key('log', session), cmsgpack.pack({type = 'interrupted', text = partial}))
  end
  call('DEL', key('children', run), key('partial', run))
  announce(job, 'run.' .. state, step, run)

  local turns, owner = key('turns', session), key('session', session)
  local was_first = call('LINDEX', turns, 0) == run
  call('LREM', turns, 1, run)
  if not was_first then return end
  if call('HGET', owner, 'closed') or call('HGET', owner, 'idle') then sequel = 'nothing' end
  call('HSET', owner, 'sequel', sequel)
  local following = call('LINDEX', turns, 0)
  if following then
    make_ready(following)
  elseif sequel == 'nothing' then
    call('ZREM', key('timers', call('HGET', key('job', job), 'queue')), session)
  end
end

function ops.is_overdue(a)
  local due = exists(key('job', a.job)) and call('ZSCORE', watch_key(a.job), 'deadline:' .. a.job)
  return due and tonumber(due) <= now_ms
end

-- A sub-agent's wait for a batch or for flex does not count towards its step's time-out.
local function delegate_awaits_tier(run)
  for _, child in ipairs(call('SMEMBERS', key('children', run))) do
    if call('HEXISTS', key('run', child), 'awaits_tier') == 1 or delegate_awaits_tier(child) then
      return true
    end
  end
  return false
end

local function restart_time_outs(run)
  while run do
    call('HSET', key('run', run), 'since', now_ms)
    run = call('HGET', key('run', run), 'parent')
  end
end

function ops.claim(a)
  local name = key('run', a.run)
  local state, job, token = unpack(call('HMGET', name, 'state', 'job', 'token'))
  if state ~= 'ready' and state ~= 'running' then return false end
  local queue, job_spec, budget = unpack(call('HMGET', key('job', job), 'queue', 'spec', 'budget'))
  if queue ~= a.queue or ops.is_overdue({job = job}) then return false end
  local watch = key('watch', queue)
  if state == 'running' and token ~= a.token then
    local expires = tonumber(call('ZSCORE', watch, 'run:' .. a.run)) or 0
    if expires > now_ms or holder_is_busy(token) or recovering() then return false end
    call('DEL', key('partial', a.run))
  end
  call('HSET', name, 'state', 'running', 'token', a.token)
  take_slot(a.run)
  end_pause(a.run)
  call('HSETNX', name, 'started', now_ms)
  call('HSETNX', name, 'since', now_ms)
  if call('HDEL', name, 'awaits_tier') == 1 or delegate_awaits_tier(a.run) then
    restart_time_outs(a.run)
  end
  call('ZADD', watch, now_ms + LEASE_MS, 'run:' .. a.run)
  local spec, step, session, attempt, retried, trouble, since =
    unpack(call('HMGET', name, 'spec', 'step', 'session', 'attempt', 'retried', 'trouble', 'since'))
  call('HSET', key('session', session), 'run', a.run)
  if token ~= a.token then announce(job, 'run.started', step, a.run) end
  trouble = trouble and cmsgpack.unpack(trouble) or {0, 0, now_ms}
  trouble[3] = now_ms - trouble[3]
  return {spec, job_spec, budget, tonumber(attempt) or 0, tonumber(retried) or 0,
    trouble, now_ms - since}
end

-- Only a run that waits to be woken gives up its place in a map: the next item would meet the
-- same outage or cap as one that sleeps.
local function step_aside(job, run, until_woken)
  if call('HGET', key('job', job), 'kind') ~= 'pipeline' then return end
  local lane, had_left = call('HGET', key('run', run), 'lane'), has_left_wave(job, run)
  if lane and until_woken then
    call('HSET', key('run', run), 'placeless', 1)
    pass_place(job, lane, had_left)
  end
  leave_wave(job, run)
  advance_if_due(job, not had_left, false)
end

-- Gives the slot up: until `sleep_ms` have passed, or else until woken or `limit_ms` have passed.
function ops.park(a)
  local name = key('run', a.run)
  if not holds_lease(a.run, a.token) then return false end
  local job, step, woken = unpack(call('HMGET', name, 'job', 'step', 'woken'))
  call('DEL', key('partial', a.run))
  call('HDEL', name, 'trouble')
  if a.trouble then
    a.trouble[3] = now_ms - a.trouble[3]
    call('HSET', name, 'trouble', cmsgpack.pack(a.trouble))
  end
  if a.retry then
    call('HINCRBY', name, 'attempt', 1)
    call('HINCRBY', name, 'retried', 1)
    call('HDEL', name, 'since')
  end
  begin_pause(a.run, a.reason, now_ms)
  announce(job, 'run.waiting', step, a.run, {reason = a.reason})
  if a.sleep_ms == 0 or (woken and not a.sleep_ms) then return make_ready(a.run) end
  stand_down(a.run)
  call('HSET', name, 'state', a.sleep_ms and 'sleeping' or 'waiting')
  call('HDEL', name, 'token', 'woken')
  local wait_ms = a.sleep_ms or a.limit_ms
  if wait_ms then
    call('ZADD', watch_key(job), now_ms + wait_ms, 'run:' .. a.run)
  else
    call('ZREM', watch_key(job), 'run:' .. a.run)
  end
  local is_long = not a.sleep_ms or a.sleep_ms > BRIEF_PARK_MS
  if is_long and not exists(key('children', a.run)) then step_aside(job, a.run, not a.sleep_ms) end
end

-- A worker lacks the run's code. Returns whether one that has not said so is live, or may come.
function ops.decline(a)
  local name = key('run', a.run)
  local job, packed = unpack(call('HMGET', name, 'job', 'declined'))
  if not job then return false end
  local declined = packed and cmsgpack.unpack(packed) or {since = now_ms}
  declined[a.worker] = true
  call('HSET', name, 'declined', cmsgpack.pack(declined))
  local workers = key('workers', call('HGET', key('job', job), 'queue'))
  for _, worker in ipairs(call('ZRANGEBYSCORE', workers, now_ms, '+inf')) do
    if not declined[worker] then return true end
  end
  return now_ms < declined.since + a.patience_ms
end

local function close_children(run, outcome)
  for _, child in ipairs(call('SMEMBERS', key('children', run))) do
    close_children(child, outcome)
    close_run(child, 'failed', outcome, 'nothing')
  end
end

function ops.finish(a)
  if not holds_lease(a.run, a.token) then return false end
  local job, step, parent, lane, sequel =
    unpack(call('HMGET', key('run', a.run), 'job', 'step', 'parent', 'lane', 'sequel'))
  local had_left = has_left_wave(job, a.run)
  close_children(a.run, a.outcome)
  close_run(a.run, a.failure and 'failed' or 'succeeded', a.outcome, sequel)
  if parent then
    call('SREM', key('children', parent), a.run)
    if not exists(key('children', parent)) then wake(parent) end
    return advance_if_due(job, not had_left, false)
  end
  if call('HGET', key('job', job), 'kind') ~= 'pipeline' then
    return end_job(job, a.failure and 'failed' or 'succeeded', a.failure)
  end
  if a.stops_job then begin_stopping(job, a.failure) end
  pass_place(job, lane, had_left)
  local step_is_over = call('HEXISTS', key('parked-steps', job), step) == 0
  advance_if_due(job, not had_left or step_is_over or a.stops_job, a.in_chord)
end

-- A job that will fail asks nobody for anything. Returns the steps that are still going.
function ops.wind_down(a)
  begin_stopping(a.job, a.failure)
  for _, packed in ipairs(call('HVALS', key('approvals', a.job))) do
    local approval = cmsgpack.unpack(packed)
    local run = approval.run
    if not run then
      withdraw_approval(a.job, approval.id)
    elseif call('HGET', key('run', run), 'state') == 'waiting' then
      while call('HEXISTS', key('run', run), 'parent') == 1 do
        run = call('HGET', key('run', run), 'parent')
      end
      local lane, placeless = unpack(call('HMGET', key('run', run), 'lane', 'placeless'))
      close_children(run, a.outcome)
      close_run(run, 'failed', a.outcome, 'nothing')
      if not placeless then pass_place(a.job, lane, true) end
    end
  end
  return call('HKEYS', key('parked-steps', a.job))
end

-- Whether a function may be called: not if another worker began to in this attempt, and from
-- then on not until a resume has asked for interrupted calls to be repeated.
function ops.begin_call(a)
  if not holds_lease(a.run, a.token) then return 'lost' end
  local name = key('run', a.run)
  local job, attempt, caller, barred = unpack(call('HMGET', name, 'job', 'called', 'caller', 'barred'))
  local repeats = call('HGET', key('job', job), 'repeats') or '0'
  if barred == repeats or (tonumber(attempt) == a.attempt and caller ~= a.token) then
    call('HSET', name, 'barred', repeats)
    return 'interrupted'
  end
  call('HSET', name, 'called', a.attempt, 'caller', a.token)
  return 'begun'
end

-- These sessions get no more turns, so their caches are not worth keeping warm.
function ops.end_turns(a)
  for _, session in ipairs(a.sessions) do
    local name = key('session', session)
    if exists(name) then call('HSET', name, 'sequel', 'nothing') end
  end
end

function ops.spawn(a)
  if not holds_lease(a.run, a.token) then return end
  for _, child in ipairs(a.children) do
    local name = key('run', child)
    -- A child that failed runs again only when its parent does.
    if tonumber(call('HGET', name, 'spawned') or -1) < a.attempt then
      call('HSET', name, 'spawned', a.attempt)
      open_run(child)
    end
  end
end
