-- The ring of core/ring.py, which explains it, for Redis.
--
-- A counter is one string: a 24-byte header, then the closed slots, oldest first, of
-- 8 bytes each.
--
-- The one argument holds a letter for the operation, the caller's time, whether to prefer that
-- to the server's, and five numbers for each key. The answer is a string of packed numbers.
-- Only keys in KEYS are touched, since proxies and managed servers route by them.

local HEADER, SLOT, WRAP = '<I6I4I6I4I4', '<I4I4', 4294967296
local SLOTS, MAX_CAPACITY = 60, 192
local floor, ceil, max, min = math.floor, math.ceil, math.max, math.min
local HIT, PEEK, REFUND, DELETE, LIST_SLOTS, COUNT = 'h', 'p', 'r', 'd', 's', 'c'

local operation, now, faked = struct.unpack('<c1i8B', ARGV[1])
if faked == 0 then
  local time = redis.pcall('TIME') -- an ACL may deny it
  if time[1] then now = time[1] * 1000 + floor(time[2] / 1000) end
end

local function tick_of(period) return floor(period / 4000000000) + 1 end
local function number_of(stamp, period) return floor(stamp * SLOTS / period) end

-- Stamp and count of the closed slot that starts at byte `at`.
local function closed_slot(ring, at)
  local ticks, count = struct.unpack(SLOT, ring.closed, at)
  local tick = tick_of(ring.period)
  local top = ceil(ring.stamp / tick)
  return (top - (top - ticks) % WRAP) * tick, count
end

-- The ring as it is now, without the slots that have left.
local function load(key, period)
  local ring = {period = period, stamp = 0, count = 0, banned = 0, total = 0, quota = 0,
                closed = '', oldest = 0, changed = false, cost = 0, group = 0, wait = 0}
  local value = redis.call('GET', key)
  if not value or #value < 24 or #value % 8 ~= 0 then return ring end
  ring.stamp, ring.count, ring.banned, ring.total, ring.quota = struct.unpack(HEADER, value)
  ring.oldest = ring.stamp
  if ring.stamp + period <= now then
    ring.count, ring.total = 0, 0
  elseif ring.stamp > now + period then -- the clock went back a long way
    ring.stamp, ring.oldest, ring.count, ring.changed = now, now, ring.total, true
  elseif #value > 24 then
    ring.closed = value
    local at = 25
    while at < #value do
      local stamp, count = closed_slot(ring, at)
      if stamp + period > now then
        ring.oldest = stamp
        break
      end
      ring.total, at = max(ring.total - count, ring.count), at + 8
    end
    ring.closed = value:sub(at)
  end
  return ring
end

local function save(key, ring)
  local header = struct.pack(HEADER, ring.stamp, ring.count, ring.banned, ring.total, ring.quota)
  -- Redis expires by the real clock, which runs on while a test's stands still.
  local life = max(ring.stamp + ring.period, ring.banned, now + 1) - now + faked * 600000
  redis.call('SET', key, header .. ring.closed, 'PX', string.format('%d', life))
end

-- The time until the cost fits: 0 if it does, -1 if it never will.
local function wait_for(ring, quota, cost)
  if cost > quota then return -1 end
  local wait, excess = max(ring.banned - now, 0), ring.total + cost - quota
  if excess <= 0 then return wait end
  for at = 1, #ring.closed, 8 do
    local stamp, count = closed_slot(ring, at)
    excess = excess - count
    if excess <= 0 then return max(wait, stamp + ring.period - now) end
  end
  return max(wait, ring.stamp + ring.period - now)
end

-- One slot fewer: the first of the smallest pairs of neighbours within one sixtieth.
local function join(ring)
  local place, least
  for at = 1, #ring.closed - 8, 8 do
    local first, first_count = closed_slot(ring, at)
    local second, second_count = closed_slot(ring, at + 8)
    local apart = number_of(first, ring.period) ~= number_of(second, ring.period)
    local harm = (apart and WRAP or 0) + first_count + second_count
    if not least or harm < least then place, least = at, harm end
  end
  ring.closed = ring.closed:sub(1, place - 1) .. ring.closed:sub(place + 8, place + 11)
                .. struct.pack('<I4', least % WRAP) .. ring.closed:sub(place + 16)
end

local function book(ring, cost)
  if now > ring.stamp then
    if ring.count > 0 and (ring.count * SLOTS >= ring.quota
        or number_of(now, ring.period) ~= number_of(ring.stamp, ring.period)) then
      if #ring.closed >= MAX_CAPACITY * 8 then join(ring) end
      local ticks = ceil(ring.stamp / tick_of(ring.period)) % WRAP
      ring.closed, ring.count = ring.closed .. struct.pack(SLOT, ticks, ring.count), 0
      ring.oldest = closed_slot(ring, 1)
    end
    ring.stamp = now
  end
  if #ring.closed == 0 then ring.oldest = ring.stamp end
  ring.count, ring.total, ring.banned = ring.count + cost, ring.total + cost, 0
end

local function terms(i) return struct.unpack('<i8i8i8i8i8', ARGV[1], i * 40 - 29) end

local answer = {}

if operation == HIT or operation == PEEK then
  local rings, stopped = {}, {}
  for i = 1, #KEYS do
    local quota, period, cost, ban, group = terms(i)
    local ring = load(KEYS[i], period)
    local lifted = ban == 0 or quota > ring.quota
    local was = ring.banned
    ring.banned = lifted and 0 or min(was, now + ban)
    ring.wait = wait_for(ring, quota, cost)
    if ring.wait > 0 and ring.banned == 0 and ban > 0 and operation == HIT then
      ring.wait, ring.banned = max(ring.wait, ban), now + ban
    end
    ring.changed = ring.changed or ring.banned ~= was or quota ~= ring.quota
    ring.quota, ring.cost, ring.group = quota, cost, group
    if ring.wait ~= 0 then stopped[group] = true end
    rings[i] = ring
  end
  for i = 1, #KEYS do
    local ring, booked = rings[i], 0
    if operation == HIT then
      if ring.cost > 0 and not stopped[0] and not stopped[ring.group] then
        book(ring, ring.cost)
        booked = ring.stamp
      end
      if booked > 0 or (ring.wait > 0 and ring.changed) then save(KEYS[i], ring) end
    end
    local reset = ring.total > 0 and ring.oldest + ring.period - now or 0
    answer[i] = struct.pack('<i8i8i8i8', ring.total, ring.wait, reset, booked)
  end

elseif operation == REFUND then
  for i = 1, #KEYS do
    local _, period, cost, booked = terms(i)
    local ring = load(KEYS[i], period)
    local place, stamp, count = nil, ring.stamp, ring.count
    for at = 1, #ring.closed, 8 do
      local its_stamp, its_count = closed_slot(ring, at)
      if its_stamp >= booked then
        place, stamp, count = at, its_stamp, its_count
        break
      end
    end
    local given = min(cost, count)
    -- A slot of a later sixtieth is not the charge's: the counter has been reset since.
    local later = number_of(stamp - tick_of(period) + 1, period) > number_of(booked, period)
    if given > 0 and stamp >= booked and not later and booked + period > now then
      if place then
        local rest = count > given
            and ring.closed:sub(place, place + 3) .. struct.pack('<I4', count - given) or ''
        ring.closed = ring.closed:sub(1, place - 1) .. rest .. ring.closed:sub(place + 8)
      else
        ring.count = count - given
      end
      ring.total, ring.banned = max(ring.total - given, ring.count), 0
      save(KEYS[i], ring)
    end
  end

elseif operation == DELETE then
  for i = 1, #KEYS do redis.call('DEL', KEYS[i]) end

elseif operation == LIST_SLOTS then
  local _, period = terms(1)
  local ring = load(KEYS[1], period)
  for at = 1, #ring.closed, 8 do
    local stamp, count = closed_slot(ring, at)
    answer[#answer + 1] = struct.pack('<i8i8', stamp + period - now, count)
  end
  answer[#answer + 1] = struct.pack('<i8i8', ring.stamp + period - now, ring.count)

elseif operation == COUNT then
  for i = 1, #KEYS do
    local _, period = terms(i)
    local ring = load(KEYS[i], period)
    answer[i] = struct.pack('<i8i8i8', ring.quota, ring.total, wait_for(ring, ring.quota, 1))
  end
end

return table.concat(answer)
