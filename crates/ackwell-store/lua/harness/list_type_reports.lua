-- Returns `{type, expiry}` for each type that a worker of the group has reported a handler for.
-- keys: handled_types
local rows, reports = redis.call('ZRANGE', handled_types, 0, -1, 'WITHSCORES'), {}
for i = 1, #rows, 2 do reports[#reports + 1] = { rows[i], tonumber(rows[i + 1]) } end
return reports
