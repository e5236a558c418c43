use ackwell::prelude::*;

#[derive(Message, serde::Serialize, serde::Deserialize)]
#[message(stream = "exports", name = "export", output = (), job_retention = "1ms")]
struct Export;

fn main() {}
