-- The `version` in `meta`, once `check_format` has read it.
local stored_version
