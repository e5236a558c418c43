//! Tests a `Process`'s signals and cleanup.

use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use ackwell_testing::{Process, eventually};
use rustix::process::{Pid, Signal, test_kill_process};

fn spawn_sleep() -> io::Result<Process> {
    let mut command = Command::new("sleep");
    command.arg("600");
    Process::spawn(command)
}

#[test]
fn kill_reaps_even_a_frozen_process() {
    let mut process = spawn_sleep().unwrap();
    process.freeze().unwrap();
    process.freeze().unwrap();
    assert_eq!(process.exit_status().unwrap(), None);
    process.kill().unwrap();
    process.kill().unwrap();
    assert_eq!(process.exit_status().unwrap().unwrap().signal(), Some(Signal::KILL.as_raw()));
    assert!(process.thaw().unwrap_err().to_string().contains("already exited"));
}

#[tokio::test]
async fn resumed_process_can_be_terminated() {
    let mut process = spawn_sleep().unwrap();
    process.freeze().unwrap();
    process.thaw().unwrap();
    process.terminate().unwrap();
    eventually("the exit", async || process.exit_status().unwrap().is_some()).await;
    assert_eq!(process.exit_status().unwrap().unwrap().signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn drop_kills_process() {
    let process = spawn_sleep().unwrap();
    let pid = Pid::from_raw(process.id().try_into().unwrap()).unwrap();
    assert!(test_kill_process(pid).is_ok());
    drop(process);
    assert!(test_kill_process(pid).is_err());
}

#[test]
fn stdout_redirection_is_kept() {
    let (mut reader, writer) = io::pipe().unwrap();
    let mut command = Command::new("echo");
    command.arg("hello").stdout(writer);
    let _process = Process::spawn(command).unwrap();
    let mut output = String::new();
    reader.read_to_string(&mut output).unwrap();
    assert_eq!(output, "hello\n");
}

#[test]
fn spawn_error_names_missing_program() {
    let error = Process::spawn(Command::new("/no/such/program")).unwrap_err();
    assert!(error.to_string().contains("/no/such/program"), "{error}");
}
