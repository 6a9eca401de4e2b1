-- Spending by the hour, in pages. A page is a hash with a line for each payer, model, tier and
-- kind of call, beside the fields `charges`, `changed` and `unsaved`.

local SPENDING_PAGES, PAGE_LINES = PREFIX .. 'spending', 1000

local function open_page(hour, seed)
  local page = call('ZREVRANGEBYSCORE', SPENDING_PAGES, hour, hour, 'LIMIT', 0, 1)[1]
  if page and call('HLEN', key('spending', page)) < PAGE_LINES then return page end
  page = string.format('%d-%d-%s', hour, now_ms, string.sub(redis.sha1hex(seed), 1, 8))
  call('ZADD', SPENDING_PAGES, hour, page)
  return page
end

local function record_spending(held, counters)
  if not (held.payer and next(counters)) then return end
  local hour = math.floor((held.minute or held.began_ms / 60000) / 60)
  local page = key('spending', open_page(hour, held.id))
  local line = cmsgpack.pack({held.payer, held.model, held.tier or 'live', held.kind})
  local packed = call('HGET', page, line)
  local sums = packed and cmsgpack.unpack(packed) or {}
  for counter, amount in pairs(counters) do sums[counter] = (sums[counter] or 0) + amount end
  call('HSET', page, line, cmsgpack.pack(sums), 'changed', now_ms)
  call('HSETNX', page, 'unsaved', now_ms)
  call('HINCRBY', page, 'charges', 1)
end

-- The pages that the archive has lacked for too long, and those that have been quiet long enough.
function ops.spending_due(a)
  local due = {}
  for _, page in ipairs(call('ZRANGE', SPENDING_PAGES, 0, a.limit - 1)) do
    local unsaved, changed = unpack(call('HMGET', key('spending', page), 'unsaved', 'changed'))
    if unsaved and now_ms - unsaved >= a.lag_ms or now_ms - (changed or 0) >= a.quiet_ms then
      due[#due + 1] = page
    end
  end
  return due
end

function ops.drop_spending(a)
  call('DEL', key('spending', a.page))
  call('ZREM', SPENDING_PAGES, a.page)
end

-- The archive has the page as it was after so many charges.
function ops.saved_spending(a)
  local page = key('spending', a.page)
  local charges, changed = unpack(call('HMGET', page, 'charges', 'changed'))
  if not charges or charges == a.charges and now_ms - changed >= a.quiet_ms then
    ops.drop_spending(a)
  elseif charges == a.charges then
    call('HDEL', page, 'unsaved')
  else
    call('HSET', page, 'unsaved', now_ms)
  end
end
