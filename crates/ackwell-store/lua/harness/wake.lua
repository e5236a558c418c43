-- Makes a partition's workers read their due times again.
-- requires: wake_workers
wake_workers()
