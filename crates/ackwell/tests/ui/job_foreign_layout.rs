use ackwell::prelude::*;

#[derive(Message, serde::Serialize, serde::Deserialize)]
#[message(stream = "exports", name = "export", output = (), format = "fields")]
struct Export;

fn main() {}
