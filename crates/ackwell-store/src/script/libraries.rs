//! The files of `lua/lib`. Each defines the one name that it is filed under.

macro_rules! libraries {
    ($($name:literal,)+) => {
        &[$(($name, include_str!(concat!("../../lua/lib/", $name, ".lua"))),)+]
    };
}

pub(super) const LIBRARIES: &[(&str, &str)] = libraries![
    "add_dead_letter",
    "add_entry",
    "bridge_move",
    "bridge_source",
    "build_patch",
    "check_format",
    "check_types",
    "copy_fields",
    "create_group",
    "declare_partitions",
    "delete_letters",
    "describe_pending",
    "expected_partitions",
    "find_large_entry",
    "format_integer",
    "get_capacity",
    "get_field",
    "get_flow",
    "get_groups",
    "get_last_id",
    "get_live_consumers",
    "get_partition_limit",
    "get_pending",
    "get_run_bounds",
    "get_tries",
    "lanes",
    "lanes_by_name",
    "mark_published",
    "notify_timer",
    "now",
    "pack_timer",
    "pad_id",
    "read_range",
    "record_size",
    "refuse_partitions",
    "remove_expired",
    "reset_delivery_state",
    "set_due",
    "store_run",
    "sum_sizes",
    "to_map",
    "write_noop",
];
