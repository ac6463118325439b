-- Takes tokens from a bucket.
-- KEYS: bucket, members. ARGV: member, rate, burst, count, ahead, within.
-- Returns the tokens taken, the balance, the number of members, whether this one
-- was known, and a receipt.
local bucket, members, member = KEYS[1], KEYS[2], ARGV[1]
local rate, burst = tonumber(ARGV[2]) / second, tonumber(ARGV[3])
local count, ahead, within = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local memberLife = 30 * second

local tokens, at = balance(bucket)
tokens = tokens and math.min(burst, tokens + math.max(0, now - at) * rate) or burst

local ready = math.max(0, math.floor(tokens))
local taken = math.max(0, math.min(count, ready + ahead, math.floor(tokens + within * rate)))
tokens = tokens - taken
local receipt = decimal(tokens) .. ' ' .. digits(now)
if taken > 0 or at and at > now then -- or the clock was set back
  redis.call('SET', bucket, receipt, 'PX', milliseconds((burst - tokens) / rate + second))
end

local life = memberLife + math.min(math.max(0, -tokens) / rate, within)
expect(members, 'zset')
redis.call('ZREMRANGEBYSCORE', members, '-inf', digits(now))
local known = 1 - redis.call('ZADD', members, digits(now + math.min(life, 2^50)), member)
keep(members, life)

return {digits(taken), decimal(tokens), digits(redis.call('ZCARD', members)), digits(known), receipt}
