-- Taking a job or a session out of Redis, because it is deleted or has moved to the archive.

local RUNS_AT_ONCE = 200

-- Its timer stays, and brings it back if it has only moved.
local function remove_session(session)
  for _, index in ipairs(session_indexes(session)) do call('ZREM', index, session) end
  release_blobs('session:' .. session)
  call('UNLINK', key('turns', session), unpack(keys_of(SESSION_KINDS, session)))
end

local function delete_session(session)
  leave_parent(session)
  local queue = call('HGET', key('session', session), 'timers')
  if queue then call('ZREM', key('timers', queue), session) end
  remove_session(session)
end

-- Only some, so that a large job does not hold Redis up. Returns whether any are left.
local function remove_some_runs(job)
  for _, run in ipairs(call('SPOP', key('runs', job), RUNS_AT_ONCE)) do
    local session = call('HGET', key('run', run), 'session')
    if session and is_of_a_job(session) then delete_session(session) end
    call('UNLINK', unpack(keys_of(RUN_KINDS, run)))
  end
  return exists(key('runs', job))
end

-- All but its runs.
local function remove_job(job)
  for _, index in ipairs(job_indexes(job)) do call('ZREM', index, job) end
  call('ZREM', PREFIX .. 'to-pack', job)
  for _, page in ipairs(call('ZRANGE', key('packed', job), 0, -1)) do call('UNLINK', page) end
  release_blobs('job:' .. job)
  for _, name in ipairs(keys_of(JOB_KINDS, job)) do
    if name ~= key('runs', job) then call('UNLINK', name) end
  end
end

-- These two return what is left: 'more' to call again, or 'a copy' that the archive must erase.
function ops.delete_session(a)
  local subject = 'session:' .. a.session
  require_in_redis(subject)
  if exists(key('session-jobs', a.session)) then return 'jobs' end
  if release_forks(a.session) then return 'more' end
  local has_copy = exists(PREFIX .. subject) and not is_of_a_job(a.session) and queue_erasure(subject)
  delete_session(a.session)
  return has_copy and 'a copy' or 'nothing'
end

function ops.delete_job(a)
  local name, subject = key('job', a.job), 'job:' .. a.job
  local status, chat = unpack(call('HMGET', name, 'status', 'session'))
  if status == 'running' then return 'running' end
  if status then call('HSET', name, 'deleting', 1) end
  call('DEL', key('restoring', subject))
  if remove_some_runs(a.job) then return 'more' end
  chat = chat or a.chat
  local has_copy = queue_erasure(subject, chat)
  if chat then call('ZREM', key('session-jobs', chat), a.job) end
  if status then remove_job(a.job) end
  return has_copy and 'a copy' or 'nothing'
end
