-- Times are microseconds on Redis's clock.
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local second = 1e6

-- digits writes a whole number in full, where tostring would round it.
local function digits(n) return string.format('%d', n) end

-- whole reads what digits wrote, or returns nil.
local function whole(text)
  local n = text and string.match(text, '^%d+$') and tonumber(text)
  return n and n < 2^53 and n or nil
end

-- expect removes a key that is of another type, so that it reads as empty.
local function expect(key, kind)
  local found = redis.call('TYPE', key).ok
  if found ~= kind and found ~= 'none' then redis.call('DEL', key) end
end

local function milliseconds(time) return digits(math.ceil(math.min(time, 2^50) / 1000)) end

-- keep makes a key last for at least a time.
local function keep(key, time)
  if redis.call('PTTL', key) * 1000 < time then redis.call('PEXPIRE', key, milliseconds(time)) end
end

-- balance reads a bucket: its tokens, and when it had them.
local function balance(key)
  expect(key, 'string')
  local tokens, at = string.match(redis.call('GET', key) or '', '^(%-?%d+%.%d+) (%d+)$')
  tokens, at = tokens and tonumber(tokens), whole(at)
  if tokens and at and math.abs(tokens) < 2^53 then return tokens, at end
end

local function decimal(x) return string.format('%.9f', x) end

