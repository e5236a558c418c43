# Extracts release 0.1, the baseline for compatibility and speed. Source it after packages.sh.

baseline_commit=6207976
checkout=$(dirname -- "$tools")

# extract_baseline DIRECTORY [PATH...]: replaces DIRECTORY with those paths of the baseline. The
# files have the commit's modification time, so Cargo does not rebuild them.
extract_baseline() (
    output_directory=$1
    shift
    git -C "$checkout" cat-file -e "$baseline_commit^{commit}" 2>/dev/null ||
        die "Commit $baseline_commit (release 0.1) is not in this checkout. Use a full git clone."
    rm -rf -- "$output_directory"
    mkdir -p -- "$output_directory"
    git -C "$checkout" archive "$baseline_commit" "$@" | tar -xf - -C "$output_directory"
)
