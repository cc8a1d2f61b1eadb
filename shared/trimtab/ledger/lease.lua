-- Takes, renews or (with a duration of 0) gives up a lease. Returns its fencing token or 0, and the head.
-- The fence outlives the lease, so that the next holder's token is higher.
local lease, fences, head = unpack(KEYS)
local name, holder, duration_ms = unpack(ARGV)

-- A supervised holder is SEAT/START/RANDOM, and a seat is started again only once it is empty.
local function succeeds(earlier)
  local seat, start = string.match(holder, '^(%x+)/(%d+)/')
  local earlier_seat, earlier_start = string.match(earlier, '^(%x+)/(%d+)/')
  return seat and seat == earlier_seat and tonumber(start) > tonumber(earlier_start)
end

local function claim()
  local current = redis.call('GET', lease)
  if current and current ~= holder and not succeeds(current) then return 0 end
  if duration_ms == '0' then
    redis.call('DEL', lease)
    return 0
  end
  redis.call('SET', lease, holder, 'PX', duration_ms)

  local token, last_holder = string.match(redis.call('HGET', fences, name) or '0 ', '^(%d+) (.*)$')
  token = tonumber(token)
  if last_holder ~= holder then
    token = token + 1
    redis.call('HSET', fences, name, token .. ' ' .. holder)
  end
  return token
end

return {claim(), redis.call('HGETALL', head)}
