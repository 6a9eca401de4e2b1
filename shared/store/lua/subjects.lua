-- What belongs to a job or a session, and whether it has left for the archive (see subjects.py).

local TO_ERASE, LEFTOVERS, LATE_CHARGES =
  PREFIX .. 'to-erase', PREFIX .. 'leftovers', PREFIX .. 'late-charges'

local function keys_of(kinds, id)
  local names = {}
  for kind in string.gmatch(kinds, '%S+') do names[#names + 1] = key(kind, id) end
  return names
end

local function kind_and_id(subject)
  return string.match(subject, '^(%a+):(.*)$')
end

local function is_of_a_job(session)
  return string.find(session, '^' .. string.rep('%x', JOB_ID_CHARS) .. '%.%d+%.') ~= nil
end

local function session_is_in_redis(session)
  if is_of_a_job(session) then return exists(key('job', string.sub(session, 1, JOB_ID_CHARS))) end
  return exists(key('session', session))
end

-- The subjects that are in Redis and may be in the archive too.
local function copied_key(subject)
  return key('copied', (kind_and_id(subject)))
end

-- Redis remembers each archived id that a user may use again, so new work never needs the
-- database. A mark is part of a hash, in one of the sets that the start of that hash names: the
-- first with room, since Redis keeps a set of up to 512 numbers in 8 bytes each.
local function mark(command, subject)
  local hash = redis.sha1hex(subject)
  local number = string.format('%.0f', tonumber(string.sub(hash, 6, 18), 16))
  for digits = 1, 5 do
    local name = key('archived', string.sub(hash, 1, digits))
    local is_full = command == 'SADD' and digits < 5 and call('SCARD', name) >= 512
    if not is_full and call(command, name, number) == 1 then return true end
  end
  return false
end

local function add_mark(subject)
  if not mark('SISMEMBER', subject) then mark('SADD', subject) end
end

local function is_being_erased(subject)
  return call('HEXISTS', TO_ERASE, subject) == 1
end

local function is_marked(subject)
  return exists(LINK) and mark('SISMEMBER', subject) and not is_being_erased(subject)
end

-- Stops the batch, which the caller sends again once it has brought the subject back.
local function require_in_redis(subject)
  if not exists(PREFIX .. subject) and is_marked(subject) then
    error({err = 'ARCHIVED ' .. string.gsub(subject, '.', function(character)
      return string.format('%02x', string.byte(character))
    end)})
  end
end

local function whereabouts(subject)
  if exists(PREFIX .. subject) then return 'redis' end
  if kind_and_id(subject) == 'session' then return is_marked(subject) and 'archive' or 'nowhere' end
  return exists(LINK) and not is_being_erased(subject) and 'archive' or 'nowhere'
end

-- Call it while the subject's root, if in Redis, is still there. Returns whether the archive is
-- thought to hold any of it. `chat` is the session of a job that is a turn.
local function queue_erasure(subject, chat)
  if not exists(LINK) then return false end
  local is_archived = call('SREM', copied_key(subject), subject) == 1 or not exists(PREFIX .. subject)
  call('HSET', TO_ERASE, subject, cmsgpack.pack({time[1] .. '.' .. time[2], chat or ''}))
  call('DEL', key('restoring', subject))
  return is_archived or chat and whereabouts('session:' .. chat) == 'archive'
end

-- A refund, or a paused worker's report, may come after the job or the session has moved.
local function charge_later(owner, name, prefix, counters)
  if exists(LINK) and next(counters) then
    call('RPUSH', LATE_CHARGES, cmsgpack.pack({owner, name, prefix, counters}))
  end
end

function ops.charge_late(a)
  if call('LINDEX', LATE_CHARGES, 0) ~= a.charge then return end
  local owner, name, prefix, counters = unpack(cmsgpack.unpack(call('LPOP', LATE_CHARGES)))
  if not exists(owner) then return end
  for counter, amount in pairs(counters) do add(name, prefix .. counter, amount) end
end

function ops.whereabouts(a)
  local places = {}
  for number, subject in ipairs(a.subjects) do places[number] = whereabouts(subject) end
  return places
end

function ops.knows_id(a)
  return exists(PREFIX .. a.subject) or is_marked(a.subject)
end

function ops.mark_archived(a)
  for _, subject in ipairs(a.subjects) do add_mark(subject) end
end
