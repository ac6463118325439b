-- Stores a cache entry, unless its resource was dropped while it was being fetched.
-- KEYS: generation, entry. ARGV: value, milliseconds to keep it, time since its request.
local generationKey, entry = KEYS[1], KEYS[2]
expect(generationKey, 'string')

-- A generation is "d" if a drop began it, or "s" if an entry did, and the time.
local generation = redis.call('GET', generationKey) or ''
local cause, began = string.match(generation, '^([ds])(%d+)$')
if not whole(began) then
  generation = 's' .. digits(now)
  redis.call('SET', generationKey, generation)
elseif cause == 'd' and whole(began) >= now - ARGV[3] and whole(began) <= now then
  return {}
end

keep(generationKey, ARGV[2] * 1000)
redis.call('SET', entry, generation .. ' ' .. ARGV[1], 'PX', ARGV[2])
return {}
