-- Moving a subject to the archive and back. It is claimed, read, written to SQL, and removed only
-- if it has not changed since the claim. Nothing here knows a key's fields.

local RESTORE_MS, RESTORED_GRACE_MS = 60000, 2000
local READ_BYTES, LIST_PAGE, LONGEST_STREAM, WORDS_AT_ONCE = 4000000, 200, 1000, 1000
local LENGTH_OF = {list = 'LLEN', set = 'SCARD', zset = 'ZCARD', stream = 'XLEN', string = 'STRLEN'}

local function type_of(name)
  return call('TYPE', name).ok
end

local function top_keys(subject)
  local kind, id = kind_and_id(subject)
  return keys_of(kind == 'job' and JOB_KINDS or SESSION_KINDS, id)
end

-- Redis changes the order of a hash's fields as it reads them, until it has finished resizing it.
local function sorted_fields(name)
  local fields = call('HKEYS', name)
  table.sort(fields)
  for n, field in ipairs(fields) do fields[n] = {field, call('HGET', name, field)} end
  return fields
end

-- Whatever changes an ended job's run also changes one of the job's own keys.
local function fingerprint(subject)
  local state = {}
  for number, name in ipairs(top_keys(subject)) do
    local kind = type_of(name)
    state[number] = kind == 'hash' and sorted_fields(name)
      or kind ~= 'none' and call(LENGTH_OF[kind], name)
  end
  return redis.sha1hex(cmsgpack.pack(state))
end

local function indexes_of(subject)
  local kind, id = kind_and_id(subject)
  return kind == 'job' and job_indexes(id) or session_indexes(id)
end

local function has_call_in_flight(job)
  local tokens, usd = unpack(call('HMGET', key('job', job), 'held_tokens', 'held_usd'))
  if exists(key('job-batches', job)) then return true end
  return (tonumber(tokens) or 0) > 0 or (tonumber(usd) or 0) > 0
end

-- False while it is in use.
local function last_used(subject)
  local kind, id = kind_and_id(subject)
  if kind == 'job' then
    local ended, deleting = unpack(call('HMGET', PREFIX .. subject, 'ended', 'deleting'))
    local is_packed = call('XLEN', key('events', id)) <= LONGEST_STREAM
    return ended and is_packed and not deleting and not has_call_in_flight(id) and tonumber(ended)
  end
  local used = call('ZSCORE', key('index', 'sessions'), id)
  if not (used and exists(PREFIX .. subject)) or exists(key('turns', id)) then return false end
  -- Its forks move first, each with a copy of what it shares.
  if is_of_a_job(id) or exists(key('forks', id)) then return false end
  local run = call('HGET', PREFIX .. subject, 'run')
  local job, ended = unpack(run and call('HMGET', key('run', run), 'job', 'ended') or {})
  return not (job and has_call_in_flight(job)) and math.max(used, ended or 0)
end

local function is_due(subject, after_ms)
  local used = last_used(subject)
  if not used or is_being_erased(subject) then return false end
  -- Whoever brought it back is about to use it.
  local restored = tonumber(call('HGET', PREFIX .. subject, 'restored')) or 0
  if restored > used then return now_ms - restored >= math.max(after_ms, RESTORED_GRACE_MS) end
  return now_ms - used >= after_ms
end

-- How many of the index's oldest were looked at, and those that are due.
function ops.due_to_move(a)
  local index, due = key('index', a.index), {}
  local ids = call('ZRANGEBYSCORE', index, 0, a.before_ms, 'LIMIT', a.offset, a.limit)
  for _, id in ipairs(ids) do
    if is_due(a.kind .. ':' .. id, a.after_ms) then due[#due + 1] = a.kind .. ':' .. id end
  end
  return {#ids, due}
end

-- For the database's one writer. A claim voids any earlier one, so nothing is removed while it is
-- being read. What the writer before has just stored is left for that writer to remove.
function ops.claim_to_move(a)
  local root, places = PREFIX .. a.subject, {}
  if not is_due(a.subject, a.after_ms) then return false end
  if tonumber(call('HGET', root, 'moving')) == a.version - 1 then return false end
  if call('HEXISTS', root, 'parent') == 1 then return 'fork' end
  call('HSET', root, 'moving', a.version)
  call('SADD', copied_key(a.subject), a.subject)
  for _, index in ipairs(indexes_of(a.subject)) do
    local moment = call('ZSCORE', index, (select(2, kind_and_id(a.subject))))
    if moment then places[#places + 1] = {string.sub(index, #key('index', '') + 1), moment} end
  end
  return {fingerprint(a.subject), places}
end

function ops.unclaim(a)
  local root = PREFIX .. a.subject
  if tonumber(call('HGET', root, 'moving')) == a.version then call('HDEL', root, 'moving') end
end

local function read_key(name, kind, offset)
  if kind == 'hash' then return call('HGETALL', name) end
  if kind == 'list' then return call('LRANGE', name, offset, offset + LIST_PAGE - 1) end
  if kind == 'set' then return call('SMEMBERS', name) end
  if kind == 'zset' then return call('ZRANGE', name, 0, -1, 'WITHSCORES') end
  if kind == 'string' then return {call('GET', name)} end
  local items = {}
  for _, entry in ipairs(call('XRANGE', name, '-', '+')) do
    for _, item in ipairs({entry[1], unpack(entry[2])}) do items[#items + 1] = item end
  end
  return items
end

-- Stops early rather than hold Redis up. Returns how many keys are done, the offset to go on from
-- in the next, and the name, type and items of each that exists.
function ops.read_keys(a)
  local found, bytes, done, offset = {}, 0, 0, a.offset
  while done < #a.names and bytes < READ_BYTES do
    local name = a.names[done + 1]
    local kind = type_of(name)
    local items = kind == 'none' and {} or read_key(name, kind, offset)
    if kind ~= 'none' then found[#found + 1] = {name, kind, items} end
    for _, item in ipairs(items) do bytes = bytes + #item end
    offset = kind == 'list' and #items == LIST_PAGE and offset + LIST_PAGE or 0
    if offset == 0 then done = done + 1 end
  end
  return {done, offset, found}
end

local function raise_horizon(moment)
  if moment > (tonumber(call('HGET', LINK, 'newest')) or 0) then
    call('HSET', LINK, 'newest', moment)
  end
end

function ops.raise_horizon(a)
  raise_horizon(a.moment)
end

-- Returns whether the job's runs are all gone. Those of a job that is back, or on its way, stay.
local function clear_leftovers(job)
  if exists(key('restoring', 'job:' .. job)) then return true end
  if not exists(key('job', job)) and remove_some_runs(job) then return false end
  call('SREM', LEFTOVERS, job)
  return true
end

function ops.clear_leftovers(a)
  return clear_leftovers(a.job)
end

-- The archive has the subject as it was claimed. Returns whether it has left Redis.
function ops.remove_moved(a)
  local kind, id = kind_and_id(a.subject)
  if not last_used(a.subject) or fingerprint(a.subject) ~= a.fingerprint then return false end
  if a.marked then add_mark(a.subject) end
  raise_horizon(tonumber(call('ZSCORE', key('index', kind == 'job' and 'all' or 'sessions'), id)))
  call('SREM', copied_key(a.subject), a.subject)
  if kind == 'job' then
    remove_job(id)
    call('SADD', LEFTOVERS, id)
    clear_leftovers(id)
  else
    remove_session(id)
  end
  return true
end

-- Returns the token that all who bring it back share. The first to finish ends it, as a deletion
-- does, so nobody writes what is out of date.
function ops.begin_restore(a)
  if whereabouts(a.subject) ~= 'archive' then return false end
  local kind, id = kind_and_id(a.subject)
  if kind == 'job' then call('SADD', LEFTOVERS, id) end
  call('SET', key('restoring', a.subject), a.token, 'NX', 'PX', RESTORE_MS)
  return call('GET', key('restoring', a.subject))
end

function ops.keep_restoring(a)
  local name = key('restoring', a.subject)
  if call('GET', name) ~= a.token then error({err = 'SUPERSEDED restore'}) end
  call('PEXPIRE', name, RESTORE_MS)
end

local function write_items(command, name, items, first)
  for start = first, #items, WORDS_AT_ONCE do
    call(command, name, unpack(items, start, math.min(start + WORDS_AT_ONCE - 1, #items)))
  end
end

-- A key that is there already has the same content, or the start of it.
function ops.put_keys(a)
  for _, one in ipairs(a.keys) do
    local name, kind, items = unpack(one)
    if kind == 'zset' then
      for at = 1, #items, 2 do items[at], items[at + 1] = items[at + 1], items[at] end
    end
    if kind == 'list' then
      write_items('RPUSH', name, items, call('LLEN', name) + 1)
    elseif kind ~= 'stream' then
      write_items(({hash = 'HSET', set = 'SADD', zset = 'ZADD', string = 'SET'})[kind], name, items, 1)
    elseif not exists(name) then
      for at = 1, #items, 3 do call('XADD', name, unpack(items, at, at + 2)) end
      if #items == 0 then call('XADD', name, 'MAXLEN', 0, '*', 'e', '') end
    end
  end
end

function ops.end_restore(a)
  local kind, id = kind_and_id(a.subject)
  for index, moment in pairs(a.places) do call('ZADD', key('index', index), moment, id) end
  call('HDEL', PREFIX .. a.subject, 'moving')
  call('HSET', PREFIX .. a.subject, 'restored', now_ms)
  call('SADD', copied_key(a.subject), a.subject)
  call('DEL', key('restoring', a.subject))
  if kind == 'job' then call('SREM', LEFTOVERS, id) end
end

-- The archive does not have it, so its id is free.
function ops.give_up_restoring(a)
  mark('SREM', a.subject)
  call('DEL', key('restoring', a.subject))
  local kind, id = kind_and_id(a.subject)
  if kind == 'job' then clear_leftovers(id) end
end

-- For retention, by the database's one writer.
function ops.expire_archived(a)
  if not exists(PREFIX .. a.subject) then return queue_erasure(a.subject) end
end

-- The archive no longer has it. If it was deleted again meanwhile, that deletion stays queued.
function ops.erased(a)
  if a.chat then
    call('ZREM', key('session-jobs', a.chat), (select(2, kind_and_id(a.subject))))
    call('DEL', key('restoring', 'session:' .. a.chat))
  end
  if call('HGET', TO_ERASE, a.subject) ~= a.queued then return end
  call('HDEL', TO_ERASE, a.subject)
  mark('SREM', a.subject)
end
