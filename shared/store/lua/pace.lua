-- One pace for each account and model. Each limit is a bucket that refills evenly, and a call
-- takes its likely use from all of them, into debt if its turn is near. Later turns wait in a line.
--
-- A limit is stated by the user, told by the provider's headers, or learned from refusals. The
-- provider's own bucket is empty at each refusal, so the calls that it took between two of them
-- give its rate. From there the pace rises, slowly at first, until it is refused or forgotten.

local PACE_TTL_MS = 600000
local PACED = PREFIX .. 'paced'
local NEAR_MS, URGENT_MS, TURN_LASTS_MS = 500, 2000, 2000
local RELEASED_AT_ONCE = 500
local HEADROOM = 0.1
local FIRST_DOUBLING_MS, STEADY_DOUBLING_MS, LONGEST_DOUBLING_MS = 3000, 20000, 240000
local CALLS_TO_DOUBLE, FORGET_AT = 120, 64
local RARE_SHARE, REMEMBERED = 0.035, 0.8
local AVERAGE_OVER, BURST_MS = 10, 1000

local function pace_line(endpoint)
  return 'pace:' .. endpoint
end

local function learned_growth(learned)
  return 2 ^ math.min(20, (math.max(0, now_ms - learned.resumes) / learned.doubling_ms) ^ 2)
end

-- Rates are per millisecond. `input_share` is the part of a prompt's ceiling that counts.
local function load_pace(endpoint)
  local packed = call('GET', key('pace', endpoint))
  local pace = packed and cmsgpack.unpack(packed)
    or {buckets = {}, at = now_ms, input_share = 0.3, output = 200, answers = 0,
      calls = 0, since = now_ms, burst = 0}
  pace.burst = pace.burst * math.exp(math.min(0, pace.at - now_ms) / BURST_MS)
  local is_outgrown = pace.learned and learned_growth(pace.learned) > FORGET_AT
  if is_outgrown and not exists(key('lined', pace_line(endpoint))) then
    pace.learned, pace.buckets.learned = nil, nil
  elseif pace.learned then
    local bucket = pace.buckets.learned
    bucket.rate = pace.learned.rate * learned_growth(pace.learned)
    bucket.size = math.max(1, bucket.rate * NEAR_MS)
  end
  for _, bucket in pairs(pace.buckets) do
    local refilled_ms = math.max(0, now_ms - math.max(pace.at, bucket.from or 0))
    bucket.level = math.min(bucket.size, bucket.level + bucket.rate * refilled_ms)
  end
  pace.at = now_ms
  return pace
end

local function save_pace(endpoint, pace)
  local held_ms = math.max(0, call('PTTL', key('backoff', endpoint)))
  call('SET', key('pace', endpoint), cmsgpack.pack(pace), 'PX', PACE_TTL_MS + held_ms)
end

local function set_limit(pace, name, unit, per_minute, size)
  local level = pace.buckets[name] and pace.buckets[name].level or size
  pace.buckets[name] = {unit = unit, rate = per_minute / 60000, size = size, level = math.min(level, size)}
  return pace.buckets[name]
end

-- A stated limit may be enforced by the second, so it allows no larger burst.
local function state_limits(pace, stated)
  for name, bucket in pairs(pace.buckets) do
    if name == 'stated ' .. bucket.unit and not stated[bucket.unit] then pace.buckets[name] = nil end
  end
  for unit, per_minute in pairs(stated) do
    set_limit(pace, 'stated ' .. unit, unit, per_minute, math.max(1, per_minute / 60))
  end
end

local function use_of(requests, input, output)
  return {requests = requests, input_tokens = input, output_tokens = output, tokens = input + output}
end

local function likely_use(pace, ceiling, max_tokens)
  return use_of(1, ceiling * pace.input_share, math.min(max_tokens, pace.output))
end

-- Only the first rank may empty a bucket, so that a message finds room in it.
local function wait_for(pace, endpoint, use, rank)
  local wait_ms = math.max(0, call('PTTL', key('backoff', endpoint)))
  for _, bucket in pairs(pace.buckets) do
    local kept = rank > 1 and bucket.size * HEADROOM or 0
    local lacking = math.min(use[bucket.unit] + kept, bucket.size) - bucket.level
    if lacking > 0 then
      wait_ms = math.max(wait_ms, math.max(0, (bucket.from or 0) - now_ms) + lacking / bucket.rate)
    end
  end
  return math.ceil(wait_ms)
end

-- Returns how many ordinary calls this is worth, by the limit that it takes most of.
local function take(pace, use)
  local longest_ms, usual_ms = 0, 0
  local usual = use_of(1, pace.input or use.input_tokens, pace.output)
  for _, bucket in pairs(pace.buckets) do
    bucket.level = math.min(bucket.size, bucket.level - use[bucket.unit])
    longest_ms = math.max(longest_ms, use[bucket.unit] / bucket.rate)
    usual_ms = math.max(usual_ms, usual[bucket.unit] / bucket.rate)
  end
  return usual_ms > 0 and longest_ms / usual_ms or 1
end

-- The turn that the line gave this run, unless it has come too late to use it.
local function turn_from_line(run, endpoint)
  local name = key('run', run)
  local due, wants = unpack(call('HMGET', name, 'turn', 'wants'))
  if not wants then return end
  call('HDEL', name, 'turn', 'wants')
  if due and cmsgpack.unpack(wants)[1] == endpoint then
    return now_ms - due < TURN_LASTS_MS and due - now_ms, true
  end
end

-- What keeps a call from going now, if anything: a better claim to its slot, a turn that is near
-- and now its own, or the line. A call that cannot park goes ahead of the line, or not at all.
local function pace_obstacle(a)
  local asked, endpoint = a.pace, a.endpoint
  local is_held = exists(key('backoff', endpoint))
  if asked.has_turn and not is_held then return end
  local rank, due_in, was_first = 1, nil, true
  if asked.parks then
    rank = party_of(a.run)
    due_in, was_first = turn_from_line(a.run, endpoint)
    if due_in and not is_held then return due_in > 0 and {'near', due_in} end
    if not was_first and should_yield(a.run) then return {'yield', 0} end
  end
  local pace = load_pace(endpoint)
  state_limits(pace, asked.stated)
  if not next(pace.buckets) then return end
  local use = likely_use(pace, asked.ceiling, asked.max_tokens)
  local wait_ms = wait_for(pace, endpoint, use, rank)
  local _, first_rank = first_in(pace_line(endpoint))
  local is_next = was_first or not first_rank or first_rank > rank
  local goes = is_next and not is_held and wait_ms <= (rank == 1 and URGENT_MS or NEAR_MS)
  if goes then take(pace, use) end
  save_pace(endpoint, pace)
  if goes then return wait_ms > 0 and {'near', wait_ms} end
  if not asked.parks then return {'backoff', wait_ms} end
  call('HSET', key('run', a.run), 'wants', cmsgpack.pack({endpoint, asked.ceiling, asked.max_tokens}))
  return {'line', now_ms - (pace.refused_since or now_ms)}
end

-- The calls of the last minute or so, or of the last second, give the first guess at a limit.
local function count_call(endpoint)
  local pace = load_pace(endpoint)
  if not pace.learned and now_ms - pace.since > 60000 then
    pace.calls, pace.since = pace.calls * 30000 / (now_ms - pace.since), now_ms - 30000
  end
  pace.calls, pace.burst = pace.calls + 1, pace.burst + 1
  save_pace(endpoint, pace)
end

-- After `park`, so that the run is asleep before it can be woken.
function ops.wait_for_turn(a)
  local state, wants = unpack(call('HMGET', key('run', a.run), 'state', 'wants'))
  if state ~= 'sleeping' or not wants then return end
  local endpoint = cmsgpack.unpack(wants)[1]
  join_line(pace_line(endpoint), a.run)
  call('SADD', PACED, endpoint)
end

local function release_turns(endpoint)
  local line, pace = pace_line(endpoint), load_pace(endpoint)
  for _ = 1, RELEASED_AT_ONCE do
    local run, rank = first_in(line)
    if not run then
      call('SREM', PACED, endpoint)
      break
    end
    local _, _, queue = party_of(run)
    local _, ceiling, max_tokens = unpack(cmsgpack.unpack(call('HGET', key('run', run), 'wants')))
    local use = likely_use(pace, ceiling, max_tokens)
    local wait_ms = wait_for(pace, endpoint, use, rank)
    if wait_ms > NEAR_MS or exists(key('backoff', endpoint)) then break end
    if live_workers(queue) > 0 then
      serve(line, run, take(pace, use))
      call('HSET', key('run', run), 'turn', now_ms + wait_ms)
      make_ready(run)
    else
      -- It would waste the turn. Whichever worker comes for it wakes it at once.
      leave_line(run)
      call('ZADD', key('watch', queue), now_ms, 'run:' .. run)
    end
  end
  save_pace(endpoint, pace)
end

local function release_all_turns()
  for _, endpoint in ipairs(call('SMEMBERS', PACED)) do release_turns(endpoint) end
end

-- What a response's headers said, `age_ms` ago.
local function hear_limits(pace, told, age_ms)
  for unit, limit in pairs(told) do
    local per_minute, remaining = unpack(limit)
    -- A minute's limit may be enforced by the second, so a burst is no more than was ever left.
    local known = pace.buckets['told ' .. unit]
    local size = math.max(known and known.size or 0, remaining + 1, per_minute / 60)
    local bucket = set_limit(pace, 'told ' .. unit, unit, per_minute, math.min(size, per_minute))
    bucket.level = math.min(bucket.level, remaining + bucket.rate * age_ms)
  end
end

-- The provider took a call. Once its use is known, that takes the place of the guess.
function ops.pace_answered(a)
  local pace = load_pace(a.endpoint)
  pace.refused_since = nil
  if a.input then
    local guess = likely_use(pace, a.ceiling, a.max_tokens)
    take(pace, use_of(0, a.input - guess.input_tokens, a.output - guess.output_tokens))
    pace.answers = math.min(pace.answers + 1, AVERAGE_OVER)
    local seen = {input = a.input, output = a.output, input_share = a.input / math.max(1, a.ceiling)}
    for name, value in pairs(seen) do
      pace[name] = (pace[name] or value) + (value - (pace[name] or value)) / pace.answers
    end
  end
  hear_limits(pace, a.told, a.age_ms)
  save_pace(a.endpoint, pace)
end

-- What is known at a refusal that ends a stretch of calls.
local function measure(pace, wait_ms)
  local before = pace.learned
  local learned = {at = now_ms, resumes = now_ms + wait_ms, calls = 0,
    taken = (before and before.taken * REMEMBERED or 0) + math.min(pace.calls, CALLS_TO_DOUBLE),
    refused = before and before.refused * REMEMBERED or 0,
    span_ms = math.max(now_ms - pace.since, wait_ms, before and 1 or BURST_MS)}
  if before then
    learned.earlier, learned.earlier_doubling_ms = before.rate, before.doubling_ms
    -- We may have had too little to send, so a rate that was measured falls by half at most.
    learned.least = before.earlier and before.rate / 2
  else
    learned.doubling_ms = math.max(FIRST_DOUBLING_MS, wait_ms)
    local burst_ms = math.max(BURST_MS, wait_ms)
    if pace.burst / burst_ms > pace.calls / learned.span_ms then
      pace.calls, learned.span_ms = pace.burst, burst_ms
    end
  end
  return learned
end

function ops.pace_refused(a)
  if repeated then return end
  local pace = load_pace(a.endpoint)
  local learned = pace.learned
  -- Calls that were on their way at the first refusal only correct the count that it went by.
  if not learned or now_ms > math.max(learned.resumes, learned.at + NEAR_MS) then
    learned = measure(pace, a.wait_ms)
  end
  learned.calls, pace.calls, pace.since = learned.calls + pace.calls - 1, 0, learned.at
  learned.rate = math.max(math.max(1, learned.calls) / learned.span_ms, learned.least or 0)
  learned.refused = learned.refused + 1
  -- A provider that takes nothing is shut, and rare refusals may come at any pace. Neither slows it.
  local says_little = learned.calls < 1 or learned.refused < learned.taken * RARE_SHARE
  if learned.earlier and says_little then
    learned.rate = learned.calls < 1 and learned.earlier or math.max(learned.rate, learned.earlier)
    learned.doubling_ms = learned.earlier_doubling_ms
  elseif learned.earlier then
    learned.doubling_ms = learned.earlier_doubling_ms * 2
  end
  local slowest_ms = math.min(CALLS_TO_DOUBLE / learned.rate, LONGEST_DOUBLING_MS)
  learned.doubling_ms = math.min(learned.doubling_ms, math.max(STEADY_DOUBLING_MS, slowest_ms))
  pace.learned, pace.refused_since = learned, pace.refused_since or now_ms
  pace.buckets.learned = {unit = 'requests', rate = learned.rate, size = 1, level = 1, from = learned.resumes}
  save_pace(a.endpoint, pace)
end

function ops.read_pace(a)
  local found = {}
  for name, bucket in pairs(load_pace(a.endpoint).buckets) do
    found[#found + 1] = {string.match(name, '^%a+'), bucket.unit, math.floor(bucket.rate * 60000 + 0.5)}
  end
  return found
end
