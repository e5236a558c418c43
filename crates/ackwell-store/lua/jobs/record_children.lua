-- Records the results of one step's children, each by its index, and resumes the parent after the last.
-- flags: allow-oom
-- requires: get_job, job_values, resume_job, save_job, write_noop
-- ARGV[1]   the parent's name
-- ARGV[2]   its generation
-- ARGV[3]   the step's name
-- ARGV[4..] for each child: its index, revision, state, and output or error
local name, step_name = ARGV[1], ARGV[3]
write_noop()
local job = get_job(name)
local step = job and job.generation == tonumber(ARGV[2]) and job_values.get_step(job, step_name)
-- The results freeze when the parent resumes.
if not step or step.state ~= 'started' then return end

local function add_count(state, change)
  local counter = state .. '_count'
  if not step[counter] then return end
  step[counter], job.ended_child_count = step[counter] + change, (job.ended_child_count or 0) + change
end

local prefix = string.format('child:%d:', step.index)
for index = 4, #ARGV, 4 do
  local suffix, revision, state = prefix .. ARGV[index], tonumber(ARGV[index + 1]), ARGV[index + 2]
  local previous = job_values.get(job, suffix)
  local previous_revision, previous_state = 0, 'queued'
  if previous then previous_revision, previous_state = cmsgpack.unpack(previous) end
  if revision > previous_revision then
    job_values.set(job, suffix, cmsgpack.pack(revision, state, ARGV[index + 3]))
    add_count(previous_state, -1)
    add_count(state, 1)
  end
end
job_values.set_step(job, step_name, step)
job.progress = { job.ended_child_count or 0, job.child_count }
resume_job(name, job, step_name, step)
save_job(name, job)
