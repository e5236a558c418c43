use ackwell::prelude::*;

#[derive(Message, serde::Serialize, serde::Deserialize)]
#[message(stream = "exports", name = "export", job_retention = "7d")]
struct Export;

fn main() {}
