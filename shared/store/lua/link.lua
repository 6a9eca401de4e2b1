-- Which database this Redis's history is in. The hash has its `identity`, the latest `version` of
-- it that Redis has seen, the time of its `newest` entry, and whether it has `lost` any.

local LINK = PREFIX .. 'archive'

-- Called by the database's one writer. Returns the version known before, or false for a stranger.
function ops.link(a)
  local identity, known = unpack(call('HMGET', LINK, 'identity', 'version'))
  if identity and identity ~= a.identity and not a.anew then return false end
  if a.anew or not identity then
    call('HDEL', LINK, 'lost')
    call('HSET', LINK, 'identity', a.identity, 'version', 0)
    return 0
  end
  if a.went_back then call('HSET', LINK, 'lost', 1, 'version', a.version - 1) end
  return tonumber(known)
end

function ops.linked_up_to(a)
  if a.version > (tonumber(call('HGET', LINK, 'version')) or math.huge) then
    call('HSET', LINK, 'version', a.version)
  end
end

function ops.report_archive_failure()
  call('SET', PREFIX .. 'archive-failing', 1, 'PX', 45000)
end
