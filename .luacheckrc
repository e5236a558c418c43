std = "lua51"
max_line_length = 150
read_globals = { "KEYS", "ARGV", "redis", "cmsgpack", "bit" }
