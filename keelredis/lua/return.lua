-- Puts tokens back. If others have been promised later ones, that would let two
-- calls go at one time, so it does nothing.
-- KEYS: bucket. ARGV: receipt, count.
local bucket = KEYS[1]
local tokens, at = balance(bucket)
if tokens and redis.call('GET', bucket) == ARGV[1] then
  local life = math.max(1, redis.call('PTTL', bucket))
  redis.call('SET', bucket, decimal(tokens + ARGV[2]) .. ' ' .. digits(at), 'PX', digits(life))
end
return {}
