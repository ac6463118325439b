-- Takes in one member's orders and votes, and returns how the fleet stands.
-- KEYS: orders, votes. ARGV: member, version, the number of orders, then key, 1 to
-- isolate or 0 to reset, and time for each order, then key and time left for each vote.
-- Returns now, the epoch, the version, the outages, then the orders if they are news.
local ordersKey, votesKey, member, seen = KEYS[1], KEYS[2], ARGV[1], ARGV[2]
local firstVote = 4 + 3 * ARGV[3]
local all, votersKept = '', 4
local resetLife, epochLife, summaryLife = 24 * 3600 * second, 60 * second, second / 10
expect(ordersKey, 'hash')
expect(votesKey, 'hash')

-- fields reads a hash. It removes the fields that read rejects, except for those spared.
local function fields(key, spared, read)
  local flat, values = redis.call('HGETALL', key), {}
  for i = 1, #flat, 2 do
    if not spared[flat[i]] then
      values[flat[i]] = read(flat[i + 1])
      if not values[flat[i]] then redis.call('HDEL', key, flat[i]) end
    end
  end
  return values
end

local function readOrder(text)
  local isolate, at = string.match(text, '^([01]) (%d+)$')
  return whole(at) and {isolate = isolate, at = whole(at)}
end

-- A tally is when its outage began, or 0, and the votes that last longest, in that order.
local function readTally(text)
  local tally = {began = whole(string.match(text, '^%d+'))}
  for voter, ends in string.gmatch(text, ' (%w+)=(%d+)') do
    if (whole(ends) or 0) > now then tally[#tally + 1] = {voter = voter, ends = whole(ends)} end
  end
  return tally.began and #tally > 0 and tally or nil
end

local function tallies() return fields(votesKey, {epoch = true, summary = true}, readTally) end

local version = redis.call('HGET', ordersKey, 'version') or ''
local orders = {}
if version ~= seen or firstVote > 4 then orders = fields(ordersKey, {version = true}, readOrder) end

local function clearVotes(key) redis.call('HDEL', votesKey, key, 'summary') end

local function takeOrder(key, isolate, at)
  local latest = orders[key] or orders[all]
  if latest and latest.at >= at then return false end
  orders[key] = {isolate = isolate, at = at}
  redis.call('HSET', ordersKey, key, isolate .. ' ' .. digits(at))
  if isolate == '0' and key ~= all then clearVotes(key) end
  if isolate == '0' and key == all then
    for voted in pairs(tallies()) do clearVotes(voted) end
  end
  return true
end

-- tidyOrders removes the orders that no longer matter. Only an isolation keeps the rest for ever.
local function tidyOrders()
  local general, isolates = orders[all], false
  for key, order in pairs(orders) do
    local overruled = key ~= all and general and order.at <= general.at
    local exception = general and general.isolate == '1'
    if overruled or order.isolate == '0' and not exception and order.at + resetLife <= now then
      orders[key] = nil
      redis.call('HDEL', ordersKey, key)
    else
      isolates = isolates or order.isolate == '1'
    end
  end
  version = digits(math.max(now, (whole(version) or 0) + 1))
  redis.call('HSET', ordersKey, 'version', version)
  if isolates then redis.call('PERSIST', ordersKey) else redis.call('PEXPIRE', ordersKey, milliseconds(resetLife)) end
end

local function takeVote(key, left)
  local old = readTally(redis.call('HGET', votesKey, key) or '') or {}
  local tally = {}
  for _, vote in ipairs(old) do
    if vote.voter ~= member then tally[#tally + 1] = vote end
  end
  if left > 0 then tally[#tally + 1] = {voter = member, ends = now + math.min(left, 2^50)} end
  if #tally == 0 then return clearVotes(key) end
  table.sort(tally, function(a, b) return a.ends > b.ends end)
  tally[votersKept + 1] = nil
  tally.began = #tally < 2 and 0 or #old >= 2 and old.began or now

  local text = digits(tally.began)
  for _, vote in ipairs(tally) do text = text .. ' ' .. vote.voter .. '=' .. digits(vote.ends) end
  redis.call('HSET', votesKey, key, text)
  if (#old >= 2) ~= (#tally >= 2) then redis.call('HDEL', votesKey, 'summary') end
  keep(votesKey, left)
end

-- outages returns the key, beginning and end of each, with spaces between. The text is
-- kept for a moment, so that a large fleet does not have every tally read for each member.
local function outages()
  local summary = redis.call('HGET', votesKey, 'summary')
  local madeAt = summary and whole(string.match(summary, '^%d+'))
  if madeAt and madeAt <= now and now < madeAt + summaryLife then return string.sub(summary, #digits(madeAt) + 2) end

  local words, counted = {}, tallies()
  for key, tally in pairs(counted) do
    if #tally >= 2 and string.match(key, '^%x+$') then
      words[#words + 1] = key .. ' ' .. digits(tally.began) .. ' ' .. digits(tally[2].ends)
    end
  end
  local text = table.concat(words, ' ')
  if next(counted) then
    redis.call('HSET', votesKey, 'summary', digits(now) .. ' ' .. text)
  elseif summary then
    redis.call('HDEL', votesKey, 'summary')
  end
  return text
end

local changed = false
for i = 4, firstVote - 1, 3 do
  changed = takeOrder(ARGV[i], ARGV[i + 1], tonumber(ARGV[i + 2])) or changed
end
if changed then tidyOrders() end

for i = firstVote, #ARGV, 2 do
  local left = tonumber(ARGV[i + 1])
  if left == 0 or version == seen then takeVote(ARGV[i], left) end
end

local epoch = redis.call('HGET', votesKey, 'epoch')
if not epoch then
  epoch = digits(now)
  redis.call('HSET', votesKey, 'epoch', epoch)
end
-- Renewed only now and then, so that a healthy fleet's exchanges write nothing.
if redis.call('PTTL', votesKey) * 1000 < epochLife then keep(votesKey, 2 * epochLife) end

local answer = {digits(now), epoch, version, outages()}
for key, order in pairs(orders) do
  for _, word in ipairs({key, order.isolate, digits(order.at)}) do answer[#answer + 1] = word end
end
return answer
