//! Reads one direction of a connection, with an optional delay.

use std::io::{ErrorKind, Read};
use std::net::TcpStream;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const READ_BUFFER_BYTES: usize = 64 * 1024;
/// When this many reads are queued the sender blocks, as with a full TCP window.
const MAX_DELAYED_READS: usize = 4_096;

pub(super) struct SocketReader {
    source: Source,
    buffer: Vec<u8>,
}

enum Source {
    Socket(Arc<TcpStream>),
    /// Bytes with the time when they are due, from a thread that keeps reading meanwhile.
    Delayed(mpsc::Receiver<(Instant, Vec<u8>)>),
}

impl SocketReader {
    pub fn new(socket: &Arc<TcpStream>, delay: Duration) -> Self {
        let mut direct =
            Self { source: Source::Socket(socket.clone()), buffer: vec![0; READ_BUFFER_BYTES] };
        if delay.is_zero() {
            return direct;
        }
        let (sender, receiver) = mpsc::sync_channel(MAX_DELAYED_READS);
        // With no thread the sender is dropped, which reads as a closed socket.
        let _ = thread::Builder::new().spawn(move || {
            while let Some(bytes) = direct.read() {
                if sender.send((Instant::now() + delay, bytes.to_vec())).is_err() {
                    return;
                }
            }
        });
        Self { source: Source::Delayed(receiver), buffer: Vec::new() }
    }

    /// The next bytes, or `None` once the socket has closed or failed.
    pub fn read(&mut self) -> Option<&[u8]> {
        match &self.source {
            Source::Socket(socket) => loop {
                match (&**socket).read(&mut self.buffer) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Ok(0) | Err(_) => return None,
                    Ok(length) => return Some(&self.buffer[..length]),
                }
            },
            Source::Delayed(receiver) => {
                let due;
                (due, self.buffer) = receiver.recv().ok()?;
                thread::sleep(due.saturating_duration_since(Instant::now()));
                Some(&self.buffer)
            }
        }
    }
}
