//! A real PgBouncer that lives as long as one test.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, path};

use rustix::process::geteuid;
use tempfile::TempDir;

use crate::port::Port;
use crate::postgres::{MAX_PORT_ATTEMPTS, NOBODY_ID, START_TIMEOUT};
use crate::{Postgres, Process};

/// A temporary PgBouncer in transaction mode, in front of a [`Postgres`].
///
/// The program is `$ACKWELL_PGBOUNCER`, or else on `PATH` or in `/usr/sbin`.
#[derive(Debug)]
pub struct PgBouncer {
    process: Process,
    port: Port,
    password: String,
    directory: TempDir,
}

impl PgBouncer {
    /// Starts a pooler that rotates transactions over at most `pool_size` server connections, and
    /// waits until it is ready.
    pub async fn start(server: &Postgres, pool_size: u32) -> io::Result<Self> {
        let mut attempt = 1;
        loop {
            let mut pooler = Self::spawn(server, pool_size)?;
            match pooler.wait_until_ready().await {
                Err(error)
                    if error.kind() == ErrorKind::AddrInUse && attempt < MAX_PORT_ATTEMPTS =>
                {
                    attempt += 1;
                }
                result => return result.map(|()| pooler),
            }
        }
    }

    /// The address of the `postgres` database, with the superuser's name and password.
    pub fn url(&self) -> String {
        format!("postgres://postgres:{}@{}/postgres", self.password, self.port.address())
    }

    fn spawn(server: &Postgres, pool_size: u32) -> io::Result<Self> {
        let directory = tempfile::Builder::new().prefix("ackwell-").tempdir()?;
        fs::set_permissions(&directory, Permissions::from_mode(0o700))?;
        let port = Port::reserve()?;
        let password = server.password.clone();
        let configuration = format!(
            "[databases]\n\
             * = host=127.0.0.1 port={server_port}\n\
             [pgbouncer]\n\
             listen_addr = 127.0.0.1\n\
             listen_port = {listen_port}\n\
             unix_socket_dir =\n\
             auth_type = plain\n\
             auth_file = users.txt\n\
             pool_mode = transaction\n\
             default_pool_size = {pool_size}\n\
             server_round_robin = 1\n\
             ignore_startup_parameters = extra_float_digits\n",
            server_port = server.port.number(),
            listen_port = port.number(),
        );
        fs::write(directory.path().join("pgbouncer.ini"), configuration)?;
        fs::write(directory.path().join("users.txt"), format!("\"postgres\" \"{password}\"\n"))?;

        let log = File::create(directory.path().join("server.log"))?;
        let mut command = Command::new(find_program()?);
        command.current_dir(&directory).env("LC_ALL", "C");
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // PgBouncer refuses to run as root.
        if geteuid().is_root() {
            chown(&directory, Some(NOBODY_ID), Some(NOBODY_ID))?;
            command.args(["-u", "nobody"]);
        }
        command.arg("pgbouncer.ini");
        Ok(Self { process: Process::spawn(command)?, port, password, directory })
    }

    async fn wait_until_ready(&mut self) -> io::Result<()> {
        let started_at = Instant::now();
        loop {
            let has_exited = self.process.exit_status()?.is_some();
            let log = fs::read_to_string(self.directory.path().join("server.log"))?;
            if has_exited || started_at.elapsed() > START_TIMEOUT {
                let is_port_bound = log.contains("already in use");
                let kind = if is_port_bound { ErrorKind::AddrInUse } else { ErrorKind::Other };
                let text = format!("PgBouncer did not start. Its log:\n{log}");
                return Err(io::Error::new(kind, text));
            }
            if log.contains("process up") {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

fn find_program() -> io::Result<PathBuf> {
    if let Some(program) = env::var_os("ACKWELL_PGBOUNCER").filter(|program| !program.is_empty()) {
        return path::absolute(program);
    }
    let program = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin".into()])
        .map(|directory| directory.join("pgbouncer"))
        .find(|program| program.is_file());
    let text = "pgbouncer is neither on PATH nor in /usr/sbin. Install it (`apt install \
                pgbouncer`), or set ACKWELL_PGBOUNCER to its path.";
    path::absolute(program.ok_or(io::Error::new(ErrorKind::NotFound, text))?)
}
