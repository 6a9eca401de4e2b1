-- The files of this folder are joined into one script. Its argument is a msgpack list of
-- {operation, arguments}; it runs them in order, atomically, and returns their results and the
-- tickets for the Celery tasks that they made due. Every operation is safe to repeat, because
-- a caller that loses its connection sends the batch again, with a second argument to say so.
-- keys.py describes the keys, and gives the constants that are set ahead of this file.

local call = redis.call
local ops, tickets = {}, {}
local repeated = ARGV[2] ~= nil

local RESERVATIONS, RESERVATION_EXPIRY = PREFIX .. 'reservations', PREFIX .. 'reservation-expiry'
local REPAIR_MS = 4000
local RECENT_EVENTS = 2000

local function key(kind, name)
  return PREFIX .. kind .. ':' .. name
end

local time = call('TIME')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)
local now_us = time[1] * 1000000 + time[2]

local function exists(name)
  return call('EXISTS', name) == 1
end

local function add(name, field, amount)
  if amount ~= 0 then call('HINCRBY', name, field, amount) end
end

-- Nothing is written for a job or a session that has been deleted meanwhile.
local function publish(job, session, packed)
  if job then call('XADD', key('events', job), 'NOMKSTREAM', '*', 'e', packed) end
  if session and exists(key('session', session)) then
    call('RPUSH', key('trace', session), packed)
  end
end

local function announce(job, kind, step, run, data, session)
  local event = {type = kind, at = now_ms / 1000, step = step, run = run, data = data}
  publish(job, session, cmsgpack.pack(event))
end

-- After an outage of Redis every lease looks expired. Their holders get a moment to renew them.
local function recovering()
  local pulse = call('HMGET', PREFIX .. 'pulse', 'at', 'grace')
  local grace = tonumber(pulse[2]) or 0
  if pulse[1] and now_ms - pulse[1] > 3000 then grace = now_ms + 3000 end
  call('HSET', PREFIX .. 'pulse', 'at', now_ms, 'grace', grace)
  return now_ms < grace
end

local function watch_key(job)
  return key('watch', call('HGET', key('job', job), 'queue'))
end

local function holds_lease(run, token)
  return call('HGET', key('run', run), 'token') == token
end

-- Whether the worker that took this lease, lock or reservation is alive, and cannot say so itself.
local function holder_is_busy(token)
  return token and exists(key('busy', string.sub(token, 1, HOLDER_CHARS)))
end

local function was_published(job, packed)
  for _, entry in ipairs(call('XREVRANGE', key('events', job), '+', '-', 'COUNT', RECENT_EVENTS)) do
    if entry[2][2] == packed then return true end
  end
end

-- With a token, only while it is the lease on the run.
function ops.publish(a)
  if a.token and not holds_lease(a.run, a.token) then return end
  if repeated and a.events[1] and was_published(a.job, a.events[1]) then return end
  for _, packed in ipairs(a.events) do publish(a.job, a.session, packed) end
  if a.partial then call('APPEND', key('partial', a.run), a.partial) end
end

-- Blocking readers rotate this one-item list, so that every one of them wakes.
local function signal(name, expire_ms)
  call('DEL', name)
  call('RPUSH', name, 1)
  if expire_ms then call('PEXPIRE', name, expire_ms) end
end

function ops.signal(a)
  signal(key('signal', a.name), 60000)
end
