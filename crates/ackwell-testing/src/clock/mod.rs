//! A wall clock offset for one server, applied by a preloaded library.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

const SHIM_SOURCE: &str = include_str!("shim.c");
/// The layout of `struct offset_file` in `shim.c`.
const OFFSET_FILE_BYTES: u64 = 24;
const OFFSET_BYTES: u64 = 8;
const ACTIVE_INDEX_POSITION: u64 = 16;
/// Valkey 9 reads the wall clock once a millisecond, and uses the monotonic clock in between.
const SERVER_TIME_CACHE_DURATION: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub(crate) struct AdjustableClock {
    library_path: PathBuf,
    offset_path: PathBuf,
    offset_file: File,
    state: Mutex<OffsetState>,
}

#[derive(Debug, Default)]
struct OffsetState {
    offset_ms: i64,
    active_index: u8,
}

impl AdjustableClock {
    /// Compiles the library and creates the offset file, both in `directory`.
    pub(crate) fn create(directory: &Path) -> io::Result<Self> {
        if !cfg!(target_os = "linux") {
            return Err(io::Error::new(ErrorKind::Unsupported, "an adjustable clock needs Linux"));
        }
        let library_path = compile_shim(directory)?;
        let offset_path = directory.join("clock-offset");
        let offset_file = File::create(&offset_path)?;
        offset_file.set_len(OFFSET_FILE_BYTES)?;
        Ok(Self { library_path, offset_path, offset_file, state: Mutex::default() })
    }

    pub(crate) fn preload_into(&self, command: &mut Command) {
        command.env("LD_PRELOAD", &self.library_path);
        command.env("ACKWELL_CLOCK_OFFSET_FILE", &self.offset_path);
    }

    pub(crate) fn step_by(&self, step_ms: i64) -> io::Result<()> {
        let mut state = self.state.lock();
        let offset_ms = state.offset_ms.saturating_add(step_ms);
        let active_index = 1 - state.active_index;
        let offset_position = u64::from(active_index) * OFFSET_BYTES;
        self.offset_file.write_all_at(&offset_ms.to_ne_bytes(), offset_position)?;
        self.offset_file.write_all_at(&[active_index], ACTIVE_INDEX_POSITION)?;
        *state = OffsetState { offset_ms, active_index };
        thread::sleep(SERVER_TIME_CACHE_DURATION);
        Ok(())
    }
}

fn compile_shim(directory: &Path) -> io::Result<PathBuf> {
    let source_path = directory.join("clock-shim.c");
    let library_path = directory.join("clock-shim.so");
    fs::write(&source_path, SHIM_SOURCE)?;
    let output = Command::new("cc")
        .args(["-shared", "-fPIC", "-O1", "-o"])
        .args([&library_path, &source_path])
        .output()
        .map_err(|error| {
            let message = format!("cannot run cc, which an adjustable clock needs: {error}");
            io::Error::new(error.kind(), message)
        })?;
    if !output.status.success() {
        let diagnostics = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("cc failed on the clock shim: {diagnostics}")));
    }
    Ok(library_path)
}
