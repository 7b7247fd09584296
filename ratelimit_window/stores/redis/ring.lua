-- The ring of core/ring.py, which explains it, for Redis.
--
-- A counter is one string: a 24-byte header, then the closed slots, oldest first, of 8 bytes each.
--
-- The one argument holds a letter for the operation, the caller's time, whether to prefer that
-- to the server's, and five numbers for each key. The answer is a string of packed numbers.
-- Only keys in KEYS are touched, since proxies and managed servers route by them.
--
-- Redis builds every function and table anew on each call. So a hit uses few of either.

local HIT, PEEK, REFUND, DELETE, LIST_SLOTS, COUNT = 'h', 'p', 'r', 'd', 's', 'c'
local BOOK, SAVE, LOAD = 'b', 'w', 'l'
local SLOTS, MAX_CAPACITY, MAX_COUNT = 60, 192, 4294967295

local operation, now, faked = struct.unpack('<c1i8B', ARGV[1])
if faked == 0 then
  local time = redis.pcall('TIME') -- an ACL may deny it
  if time[1] then
    local microseconds = time[2] + 0
    now = time[1] * 1000 + (microseconds - microseconds % 1000) / 1000
  end
end

-- Stamp and count of the closed slot that starts at byte `at`.
local function closed_slot(closed, at, newest, period)
  local ticks, count = struct.unpack('<I4I4', closed, at)
  local tick = math.floor(period / 4000000000) + 1
  local top = math.ceil(newest / tick)
  return (top - (top - ticks) % 2 ^ 32) * tick, count
end

-- The ring as it is now, without the slots that have left: stamp and count of the newest slot,
-- end of the ban, total, latest quota, closed slots, and stamp of the oldest.
local function load(value, period)
  if not value or #value < 24 or #value % 8 ~= 0 then return 0, 0, 0, 0, 0, '', 0 end
  local stamp, count, banned, total, quota = struct.unpack('<I6I4I6I4I4', value)
  if stamp + period <= now then return stamp, 0, banned, 0, quota, '', stamp end
  if stamp > now + period then -- the clock went back a long way
    return now, total, banned, total, quota, '', now
  end
  for at = 25, #value, 8 do
    local oldest, hits = closed_slot(value, at, stamp, period)
    if oldest + period > now then
      return stamp, count, banned, total, quota, value:sub(at), oldest
    end
    total = math.max(total - hits, count)
  end
  return stamp, count, banned, count, quota, '', stamp
end

local function save(key, stamp, count, banned, total, quota, closed, period)
  -- Redis expires by the real clock, which runs on while a test's stands still.
  local life = math.max(stamp + period, banned, now + 1) - now + faked * 600000
  local value = struct.pack('<I6I4I6I4I4', stamp, count, banned, total, quota) .. closed
  redis.call('SET', key, value, 'PX', string.format('%d', life))
  return value
end

-- Charge a ring if the cost fits. Returns used, wait, reset and stamp. A peek writes nothing.
-- With no `ban` given the hit is forced: it is charged whatever the quota, and leaves a ban alone.
local function hit(key, value, peek, quota, period, cost, ban)
  local stamp, count, was_banned, total, last_quota, closed, oldest = load(value, period)
  local banned, wait, booked = 0, 0, 0
  if was_banned > 0 and ban and ban > 0 and quota <= last_quota then
    banned = math.min(was_banned, now + ban)
    wait = math.max(banned - now, 0)
  end

  if not ban then
    cost = math.min(cost, MAX_COUNT - total)
    if was_banned > 0 then quota = last_quota end
  elseif cost > quota then
    wait = -1
  elseif total + cost > quota then
    local freed, excess = stamp, total + cost - quota
    for at = 1, #closed, 8 do
      local its_stamp, hits = closed_slot(closed, at, stamp, period)
      excess = excess - hits
      if excess <= 0 then
        freed = its_stamp
        break
      end
    end
    wait = math.max(wait, freed + period - now)
    if ban > 0 and banned == 0 and not peek then wait, banned = math.max(wait, ban), now + ban end
  end

  if cost > 0 and wait == 0 and not peek then
    if now > stamp then -- else the hit joins the newest slot, also if the clock went back
      -- Is the newest slot full, or was its last hit made before this sixtieth began?
      if count > 0 and (count * SLOTS >= quota or (now - stamp) * SLOTS > now * SLOTS % period) then
        if #closed >= MAX_CAPACITY * 8 then
          -- Join the first of the smallest pairs of neighbours within one sixtieth.
          local place, least
          for at = 1, #closed - 8, 8 do
            local first, first_hits = closed_slot(closed, at, stamp, period)
            local second, second_hits = closed_slot(closed, at + 8, stamp, period)
            local apart = math.floor(first * SLOTS / period) ~= math.floor(second * SLOTS / period)
            local harm = (apart and 2 ^ 32 or 0) + first_hits + second_hits
            if not least or harm < least then place, least = at, harm end
          end
          closed = closed:sub(1, place - 1) .. closed:sub(place + 8, place + 11)
                   .. struct.pack('<I4', least % 2 ^ 32) .. closed:sub(place + 16)
        end
        local ticks = math.ceil(stamp / (math.floor(period / 4000000000) + 1))
        closed, count = closed .. struct.pack('<I4I4', ticks % 2 ^ 32, count), 0
        oldest = closed_slot(closed, 1, stamp, period)
      end
      stamp = now
    end
    if closed == '' then oldest = stamp end
    count, total, banned, booked = count + cost, total + cost, ban and 0 or was_banned, stamp
  end

  -- A refusal is written only if it changes the terms, or the clock has gone back.
  local changed = banned ~= was_banned or quota ~= last_quota or stamp == now
  if booked > 0 or (wait > 0 and changed and not peek) then
    save(key, stamp, count, banned, total, quota, closed, period)
  end
  return total, wait, total > 0 and oldest + period - now or 0, booked
end

local TERMS, VERDICT = '<i8i8i8i8i8', '<i8i8i8i8' -- the terms of key i start at byte i * 40 - 29

if operation == HIT and #KEYS == 1 then
  local value = redis.call('GET', KEYS[1])
  return struct.pack(VERDICT, hit(KEYS[1], value, false, struct.unpack(TERMS, ARGV[1], 11)))
end

local answer = {}

if operation == HIT or operation == PEEK then
  local values, full, stopped = {}, {}, {}
  for i, key in ipairs(KEYS) do
    local quota, period, cost, ban, group = struct.unpack(TERMS, ARGV[1], i * 40 - 29)
    values[i] = redis.call('GET', key)
    local _, wait = hit(key, values[i], true, quota, period, cost, ban)
    if wait ~= 0 then full[i], stopped[group] = true, true end
  end
  for i, key in ipairs(KEYS) do
    local quota, period, cost, ban, group = struct.unpack(TERMS, ARGV[1], i * 40 - 29)
    -- A full counter is hit too: that charges nothing, and starts its ban.
    local peek = operation == PEEK or (not full[i] and (stopped[0] or stopped[group]))
    answer[i] = struct.pack(VERDICT, hit(key, values[i], peek, quota, period, cost, ban))
  end

elseif operation == REFUND or operation == BOOK then
  for i, key in ipairs(KEYS) do
    local its_quota, period, cost, booked = struct.unpack(TERMS, ARGV[1], i * 40 - 29)
    local value = redis.call('GET', key)
    local stamp, count, _, total, quota, closed = load(booked > 0 and value, period)
    local place, its_stamp, its_count = nil, stamp, count
    for at = #closed - 7, 1, -8 do -- from the newest, since most charges are recent
      local when, hits = closed_slot(closed, at, stamp, period)
      if when < booked then break end
      place, its_stamp, its_count = at, when, hits
    end
    local given = math.min(cost, its_count)
    -- A slot of a later sixtieth is not the charge's: the counter has been reset since.
    local earliest = its_stamp - math.floor(period / 4000000000)
    local later = math.floor(earliest * SLOTS / period) > math.floor(booked * SLOTS / period)
    if given > 0 and its_stamp >= booked and not later and booked + period > now then
      if place then
        local rest = closed:sub(place, place + 3) .. struct.pack('<I4', its_count - given)
        if its_count == given then rest = '' end
        closed = closed:sub(1, place - 1) .. rest .. closed:sub(place + 8)
      else
        count = count - given
      end
      value = save(key, stamp, count, 0, math.max(total - given, count), quota, closed, period)
    end
    if operation == BOOK then
      answer[i] = struct.pack('<i8', (select(4, hit(key, value, false, its_quota, period, cost))))
    end
  end

elseif operation == DELETE then
  for _, key in ipairs(KEYS) do redis.call('DEL', key) end

elseif operation == LIST_SLOTS then
  local _, period = struct.unpack(TERMS, ARGV[1], 11)
  local stamp, count, _, _, _, closed = load(redis.call('GET', KEYS[1]), period)
  for at = 1, #closed, 8 do
    local when, hits = closed_slot(closed, at, stamp, period)
    answer[#answer + 1] = struct.pack('<i8i8', when + period - now, hits)
  end
  answer[#answer + 1] = struct.pack('<i8i8', stamp + period - now, count)

elseif operation == COUNT then -- quota, used and wait, on the terms of the latest hit
  for i, key in ipairs(KEYS) do
    local _, period = struct.unpack(TERMS, ARGV[1], i * 40 - 29)
    local value = redis.call('GET', key)
    local _, _, banned, used, quota = load(value, period)
    local wait = 0
    if banned > now or used >= quota then
      used, wait = hit(key, value, true, quota, period, 1, math.huge)
    end
    answer[i] = struct.pack('<i8i8i8', quota, used, wait)
  end

elseif operation == SAVE then -- a document, which follows its time to live in place of the terms
  local life = struct.unpack('<i8', ARGV[1], 11) + faked * 600000
  redis.call('SET', KEYS[1], ARGV[1]:sub(19), 'PX', string.format('%d', life))

elseif operation == LOAD then -- documents, with a zero byte between them
  for i, key in ipairs(KEYS) do answer[i] = redis.call('GET', key) or '' end
  return table.concat(answer, string.char(0))
end

return table.concat(answer)
