-- A session's log. A fork stores only its own events: the first `base` are read from its `parent`.

local COPIED_AT_ONCE = 500

local function log_length(session)
  local base = tonumber(call('HGET', key('session', session), 'base')) or 0
  return base + call('LLEN', key('log', session))
end

-- The events from `first` to `last`, inclusive.
local function log_range(session, first, last)
  local parts, events = {}, {}
  while session and first <= last do
    local parent, base = unpack(call('HMGET', key('session', session), 'parent', 'base'))
    base = tonumber(base) or 0
    if last >= base then
      parts[#parts + 1] = call('LRANGE', key('log', session), math.max(first - base, 0), last - base)
      last = base - 1
    end
    session = parent
  end
  for n = #parts, 1, -1 do
    for _, event in ipairs(parts[n]) do events[#events + 1] = event end
  end
  return events
end

-- These three answer false if the session is not in Redis. One in the archive shares no events.
function ops.log_length(a)
  return session_is_in_redis(a.session) and log_length(a.session)
end

function ops.log_range(a)
  return session_is_in_redis(a.session) and log_range(a.session, a.first, a.last)
end

-- What the reader knows may be of a deleted namesake, or of events that a failover has undone.
function ops.read_log(a)
  if not session_is_in_redis(a.session) then return false end
  local born = call('HGET', key('session', a.session), 'born')
  local last = born == a.born and a.length > 0 and log_range(a.session, a.length - 1, a.length - 1)[1]
  local start = last and redis.sha1hex(last) == a.last and a.length or 0
  return {born, start, log_range(a.session, start, start + a.limit - 1)}
end

local function leave_parent(fork)
  local parent = call('HGET', key('session', fork), 'parent')
  if parent then call('SREM', key('forks', parent), fork) end
  call('HDEL', key('session', fork), 'parent', 'base')
end

-- The fork reads its first `base` events from the nearest session that stores any of them.
local function share_log(fork, session, base)
  leave_parent(fork)
  while base > 0 do
    local parent, inherited = unpack(call('HMGET', key('session', session), 'parent', 'base'))
    if base > (tonumber(inherited) or 0) then
      call('HSET', key('session', fork), 'parent', session, 'base', base)
      return call('SADD', key('forks', session), fork)
    end
    session = parent
  end
end

-- Copies a page of what a fork shares into its own log, with the blobs that those events name.
local function copy_shared_page(fork)
  local parent, base = unpack(call('HMGET', key('session', fork), 'parent', 'base'))
  local inherited = tonumber(call('HGET', key('session', parent), 'base')) or 0
  local first = math.max(inherited, base - COPIED_AT_ONCE)
  local events = log_range(parent, first, base - 1)
  for n = #events, 1, -1 do call('LPUSH', key('log', fork), events[n]) end
  local text = table.concat(events)
  for _, ref in ipairs(call('SMEMBERS', key('holds', 'session:' .. parent))) do
    if string.find(text, ref, 1, true) then
      call('SADD', key('holders', ref), 'session:' .. fork)
      call('SADD', key('holds', 'session:' .. fork), ref)
    end
  end
  share_log(fork, parent, first)
end

-- Returns whether there was anything to do. Once there is not, no fork reads the session's log.
local function release_forks(session)
  local fork = call('SRANDMEMBER', key('forks', session))
  if fork then copy_shared_page(fork) end
  return fork and true
end

-- A part of making the session stand alone. Returns whether to call again.
function ops.detach(a)
  if release_forks(a.session) then return true end
  if not call('HGET', key('session', a.session), 'parent') then return false end
  copy_shared_page(a.session)
  return true
end
