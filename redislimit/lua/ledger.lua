
-- Every algorithm but the log keeps a key in a ledger of two numbers, x and y,
-- which only the functions above interpret. The key is a string of doubles:
--
--   count, per, burst    the limit that wrote it
--   since                when it began under that limit; older grants cannot be undone
--   at, x, y             the ledger, as of its last change
--   returned             the running total of refunds and cancellations, modulo MAX_NUMBER
--
-- and then, only while there is any:
--
--   hidden, hiddenUntil  spending that did not fit in a smaller burst. It counts
--                        again under a larger one, or else two limits taking
--                        turns in a rolling deploy would wipe it out each time.
local LEDGER, LEDGER_SIZE = '<dddddddd', 64

local since, now, x, y, returned, hidden, hiddenUntil = clock, clock, 0, 0, 0, 0, 0
local changed = false

local state = call('GET', key)
if state then
  local oldCount, oldPer, oldBurst, at
  oldCount, oldPer, oldBurst, since, at, x, y, returned = unpack(LEDGER, state)
  if at > now then now = at end -- a clock that steps back refills nothing
  x, y = age(x, y, at, now, oldCount, oldPer)
  if #state > LEDGER_SIZE then
    hidden, hiddenUntil = unpack('<dd', state, LEDGER_SIZE + 1)
    if hiddenUntil <= now then hidden = 0 end
  end

  if oldCount ~= count or oldPer ~= per or oldBurst ~= burst then
    if op == CANCEL then return NO_REPLY end
    local spent, idleAt = used(x, y, now, oldPer), now + timeUntil(0, x, y, now, oldCount, oldPer)
    x, y = convert(x, y, now, oldPer, oldBurst)
    local cut = spent - used(x, y, now, per)
    if cut > 0 then
      hidden, hiddenUntil = min(hidden + cut, MAX_NUMBER), max(hiddenUntil, idleAt)
    else
      local shown = min(hidden, max(burst - used(x, y, now, per), 0))
      x, hidden = x + shown, hidden - shown
    end
    since, changed = now, true
  end
end

local granted, wait = 0, 0
if op <= BOOK then
  wait = timeUntil(paced and 0 or burst - n, x, y, now, count, per)
  local fits = wait == 0
  if op == BOOK and not fits and wait <= arg then
    fits = charge(x, y, n) == x + n and (not paced or used(x, y) + n <= burst)
  end
  if fits then
    granted = n
    if op ~= PEEK then x, changed = x + n, true end
  end
elseif op == LEASE then
  local room = max(burst - used(x, y), 0)
  granted = min(room - room % n, arg)
  x, changed = x + granted, changed or granted > 0
  wait = timeUntil(burst - n, x, y, now, count, per)
elseif op == CHARGE then
  changed, x, y = true, charge(x, y, n, now)
elseif op == REFUND or arg >= since then
  local before, part = x, y
  if op == REFUND then
    x, y = refund(x, y, n)
  else
    local thenX, thenY, thenReturned = unpack('<ddd', ARGV[1], REQUEST_SIZE + 1)
    x, y = cancel(x, y, arg, now, thenX, thenY, (returned - thenReturned) % MAX_NUMBER)
  end
  changed, returned = true, (returned + before - x + (y < part and 1 or 0)) % MAX_NUMBER
end

local reset = timeUntil(0, x, y, now, count, per)
if changed and reset == 0 and hidden == 0 then
  call('DEL', key)
elseif changed then
  local idleAt = now + reset
  state = pack(LEDGER, count, per, burst, since, now, x, y, returned)
  if hidden > 0 then
    state, idleAt = state .. pack('<dd', hidden, hiddenUntil), max(idleAt, hiddenUntil)
  end
  call('SET', key, state, 'PXAT', text(ceil(idleAt / 1000)))
end

local spent = used(x, y, now, per)
local remaining = burst - spent
if remaining < 0 or paced and spent > 0 then remaining = 0 end
return pack(REPLY, granted, spent, remaining, wait, reset, now, clock, x, y, returned)
