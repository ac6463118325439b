-- Lengthens pauses, and lists them all.
-- KEYS: pauses. ARGV, and what it returns: a key and the time left, for each.
local pauses = KEYS[1]
local longest = 3601 * second -- no pause of ours is longer
expect(pauses, 'zset')

for i = 1, #ARGV, 2 do
  local key, left = ARGV[i], tonumber(ARGV[i + 1])
  local known = tonumber(redis.call('ZSCORE', pauses, key) or '0') or 0
  if now + left > known or known > now + longest then redis.call('ZADD', pauses, digits(now + left), key) end
  keep(pauses, left + second)
end
if #ARGV > 0 then redis.call('ZREMRANGEBYSCORE', pauses, '-inf', digits(now)) end

local answer = redis.call('ZRANGEBYSCORE', pauses, digits(now + 1), digits(now + longest), 'WITHSCORES')
for i = 2, #answer, 2 do answer[i] = digits(math.floor(tonumber(answer[i]) - now)) end
return answer
