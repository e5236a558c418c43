-- Reads a page of a job's steps, in the order of their names.
-- flags: allow-oom
-- requires: get_job_field
-- keys: job_data, job_fields
-- ARGV[1]  the job's generation
-- ARGV[2]  the name to read after, or ''
-- Returns `{record, name, error}` for each.
local PAGE_SIZE, generation = 500, tonumber(ARGV[1])
local prefix, page = get_job_field(generation, 'step:'), {}
local fields = redis.call('ZRANGEBYLEX', job_fields, '(' .. prefix .. ARGV[2], '(' .. prefix .. '\255', 'LIMIT', 0, PAGE_SIZE)
for _, field in ipairs(fields) do
  local step_name, packed = string.sub(field, #prefix + 1), redis.call('HGET', job_data, field)
  local has_failed = cmsgpack.unpack(packed).state == 'failed'
  local cause = has_failed and redis.call('HGET', job_data, get_job_field(generation, 'value:' .. step_name))
  page[#page + 1] = { packed, step_name, cause }
end
return page
