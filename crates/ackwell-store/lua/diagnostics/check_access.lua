-- Checks commands against the user's ACL, and runs none of them.
-- keys: main
-- ARGV[1..]  sample calls, with K in place of a key
-- Returns { the denied commands, the commands that the server does not have }.
local denied, unsupported = {}, {}
for _, sample in ipairs(ARGV) do
  local words = {}
  for word in string.gmatch(sample, '%S+') do words[#words + 1] = word == 'K' and main or word end
  local is_supported, is_allowed = pcall(redis.acl_check_cmd, unpack(words))
  if not is_supported then
    unsupported[#unsupported + 1] = string.lower(words[1])
  elseif not is_allowed then
    denied[#denied + 1] = string.lower(words[1])
  end
end
return { denied, unsupported }
